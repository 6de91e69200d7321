// The windows of a channels-last tensor as a tensor of their own, and back. They serve where no kernel does.

import { untaped, withGradient } from "../autograd/tape.ts";
import { input, view } from "../graph/dispatch.ts";
import { classOf } from "../tensor/dtype.ts";
import { checkShape, type Shape, sizeOf } from "../tensor/layout.ts";
import { checkUnmasked } from "../tensor/mask.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { add, mul } from "./binary.ts";
import { cast } from "./convert.ts";
import { tensor, zeros } from "./create.ts";
import { scatterAdd, take } from "./indexing.ts";
import { padOrCrop } from "./pad.ts";
import { broadcastTo, reshape, slice } from "./shape.ts";
import type { Slide } from "./window.ts";

export function spanOf({ kernel, dilation }: Pick<Slide, "kernel" | "dilation">): number {
  return (kernel - 1) * dilation + 1;
}

/** The padding that the windows really reach into. */
export function reachOf(slide: Slide): [before: number, after: number] {
  return [slide.before, Math.max(0, (slide.output - 1) * slide.stride + spanOf(slide) - slide.before - slide.input)];
}

/** For each window and each of its cells, the place in the padded input. */
export function cellsOf({ output, kernel, stride, dilation }: Slide): Int32Array {
  const cells = new Int32Array(sizeOf(checkShape("a window", [output, kernel])));
  return cells.map((_, i) => Math.floor(i / kernel) * stride + i % kernel * dilation);
}

/** `[...outputs, cells]`: the flat place of each cell of each window, within a padded input of those sizes. */
function placesOf(slides: readonly Slide[], padded: Shape, device: string): Tensor {
  const places = slides.map((slide, axis) => {
    const own = (size: number) => slides.map((_, each) => each === axis ? size : 1);
    return tensor(cellsOf(slide), { shape: [...own(slide.output), ...own(slide.kernel)], device });
  }).reduce((flat, place, axis) => add(mul(flat, padded[axis]), place));
  return reshape(places, [...slides.map(({ output }) => output), sizeOf(slides.map(({ kernel }) => kernel))]);
}

/** From `[n, ...inputs, channels]` to `[n, ...outputs, cells, channels]`. */
export function unfold(x: Tensor, slides: readonly Slide[], fill = 0): Tensor {
  checkUnmasked("unfold", x);
  const padded = padOrCrop(x, [[0, 0], ...slides.map(reachOf), [0, 0]], { value: fill });
  const sizes = padded.shape.slice(1, -1);
  return take(reshape(padded, x.shape.toSpliced(1, sizes.length, sizeOf(sizes))), placesOf(slides, sizes, x.device), 1);
}

/** `unfold` along one axis, as a view whose windows overlap in memory. */
export function slidingWindows(op: string, x: Tensor, slide: Slide): Tensor {
  const { output, kernel, stride, dilation } = slide, reach = reachOf(slide);
  const windows = untaped(() => {
    const padded = reach[0] === 0 && reach[1] === 0 ? x : padOrCrop(x, [[0, 0], reach, [0, 0]]);
    const { shape, strides, start } = input(op, padded);
    const steps = [output > 1 ? stride * strides[1] : 0, kernel > 1 ? dilation * strides[1] : 0];
    const layout = { shape: shape.toSpliced(1, 1, output, kernel), strides: strides.toSpliced(1, 1, ...steps), start };
    return view(op, padded, layout);
  });
  return withGradient(op, windows, { of: x, gradient: (g) => fold(g, [slide]) });
}

/** If more windows than this overlap, a scatter is as quick as their sum. */
const mostOverlaps = 16;

/** `fold` along one axis of that padded size. A window is cut into strides, and each is added where it falls. */
function overlapAdd(windows: Tensor, stride: number, size: number): Tensor {
  const [batch, count, cells, channels] = windows.shape, overlaps = Math.ceil(cells / stride), margin = overlaps - 1;
  const padded = padOrCrop(windows, [[0, 0], [margin, margin], [0, overlaps * stride - cells], [0, 0]]);
  const length = (count + margin) * stride, dtype = classOf(windows.dtype);
  const sums = Array.from({ length: overlaps }, (_, i) => {
    const piece = slice(padded, [0, i, (margin - i) * stride], [batch, i + count + margin, (overlaps - i) * stride]);
    return cast(piece, dtype);
  }).reduce((sum, piece) => add(sum, piece));
  return padOrCrop(reshape(cast(sums, windows.dtype), [batch, length, channels]), [[0, 0], [0, size - length], [0, 0]]);
}

function scatterWindows(windows: Tensor, slides: readonly Slide[], padded: Shape): Tensor {
  const { shape: [batch, count, cells, channels], dtype, device } = windows;
  const values = reshape(windows, [batch, count * cells, channels]);
  const places = broadcastTo(reshape(placesOf(slides, padded, device), [count * cells, 1]), values.shape);
  return scatterAdd(zeros([batch, sizeOf(padded), channels], { dtype, device }), places, values, 1);
}

/** The transpose of `unfold`, from `[n, windows, cells, channels]`: cells that overlap are summed. */
export function fold(windows: Tensor, slides: readonly Slide[]): Tensor {
  checkUnmasked("fold", windows);
  const [batch, , cells, channels] = windows.shape, reaches = slides.map(reachOf), [{ stride, dilation }] = slides;
  const padded = slides.map(({ input }, axis) => reaches[axis][0] + input + reaches[axis][1]);
  const isOverlapAdd = slides.length === 1 && dilation === 1 && cells <= mostOverlaps * stride && cells >= stride;
  const sums = isOverlapAdd ? overlapAdd(windows, stride, padded[0]) : scatterWindows(windows, slides, padded);
  const crops = reaches.map(([before, after]) => [-before, -after]);
  return padOrCrop(reshape(sums, [batch, ...padded, channels]), [[0, 0], ...crops, [0, 0]]);
}
