// The geometry of ONNX's sliding windows, over any number of axes.

import * as ops from "../../ops/mod.ts";
import { perAxis, type Slide } from "../../ops/window.ts";
import { shapeMismatch, shown } from "../../tensor/arguments.ts";
import { checkShape, type Shape, sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { type Attribute, ints, oneOf } from "../graph/attributes.ts";
import type { Call } from "../graph/operator.ts";
import { padWith } from "./shape.ts";

export interface WindowAttributes {
  readonly auto_pad: "NOTSET" | "" | "VALID" | "SAME_UPPER" | "SAME_LOWER";
  readonly pads: number[] | undefined;
  readonly strides: number[] | undefined;
  readonly dilations: number[] | undefined;
}

export const windowAttributes: { [Name in keyof WindowAttributes]: Attribute<WindowAttributes[Name]> } = {
  auto_pad: oneOf("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"),
  pads: ints(undefined),
  strides: ints(undefined),
  dilations: ints(undefined),
};

/** All but the output's size, with the padding as the attribute gives it. */
export function declaredSlides(
  call: Call,
  window: Shape,
  given: WindowAttributes,
  inputs: Shape = call.value(0).shape.slice(2),
): Omit<Slide, "output">[] {
  const op = call.step.type, count = inputs.length;
  if (count === 0 || window.length !== count) {
    throw shapeMismatch(op, `a window of ${shown(window)} does not suit an input of ${shown(call.value(0).shape)}`);
  }
  const kernels = perAxis(op, "the window", window, count);
  const strides = perAxis(op, "strides", given.strides ?? 1, count);
  const dilations = perAxis(op, "dilations", given.dilations ?? 1, count);
  const pads = perAxis(op, "pads", given.auto_pad === "VALID" ? 0 : given.pads ?? 0, 2 * count, 0);
  return inputs.map((input, axis) => {
    const [before, after] = [pads[axis], pads[axis + count]];
    return { input, kernel: kernels[axis], stride: strides[axis], dilation: dilations[axis], before, after };
  });
}

export function spanOf({ kernel, dilation }: Pick<Slide, "kernel" | "dilation">): number {
  return (kernel - 1) * dilation + 1;
}

/** With `roundsUp`, the last window may run past `after`, provided that it starts within the input. */
export function slidesOf(
  call: Call,
  window: Shape,
  given: WindowAttributes,
  roundsUp = false,
  inputs?: Shape,
): Slide[] {
  return declaredSlides(call, window, given, inputs).map((slide) => {
    const { input, stride, before, after } = slide;
    if (given.auto_pad.startsWith("SAME")) {
      const output = Math.ceil(input / stride), total = Math.max(0, (output - 1) * stride + spanOf(slide) - input);
      const first = (given.auto_pad === "SAME_UPPER" ? Math.floor : Math.ceil)(total / 2);
      return { ...slide, output, before: first, after: total - first };
    }
    const last = (roundsUp ? Math.ceil : Math.floor)((input + before + after - spanOf(slide)) / stride);
    if (last < 0) throw shapeMismatch(call.step.type, `a window of ${spanOf(slide)} does not fit in ${input} cells`);
    return { ...slide, output: roundsUp && last * stride >= input + before ? last : last + 1 };
  });
}

/** The padding that the windows really reach into. */
export function reachOf(slide: Slide): [before: number, after: number] {
  return [slide.before, Math.max(0, (slide.output - 1) * slide.stride + spanOf(slide) - slide.before - slide.input)];
}

/** For each window and each of its cells, the place in the padded input. */
export function cellsOf({ output, kernel, stride, dilation }: Slide): Int32Array {
  const cells = new Int32Array(sizeOf(checkShape("run", [output, kernel])));
  return cells.map((_, i) => Math.floor(i / kernel) * stride + i % kernel * dilation);
}

/** `[...outputs, cells]`: the flat place of each cell of each window, within a padded input of those sizes. */
export function placesOf(slides: readonly Slide[], padded: Shape, device: string): Tensor {
  const places = slides.map((slide, axis) => {
    const own = (size: number) => slides.map((_, each) => each === axis ? size : 1);
    return ops.tensor(cellsOf(slide), { shape: [...own(slide.output), ...own(slide.kernel)], device });
  }).reduce((flat, place, axis) => flat.mul(padded[axis]).add(place));
  return places.reshape([...slides.map(({ output }) => output), sizeOf(slides.map(({ kernel }) => kernel))]);
}

/** The windows of a channels-last tensor, as `[n, ...outputs, cells, channels]`. It serves where no kernel does. */
export function windowsOf(x: Tensor, slides: readonly Slide[], fill = 0): Tensor {
  const padded = padWith(x, [[0, 0], ...slides.map(reachOf), [0, 0]], "constant", fill),
    sizes = padded.shape.slice(1, -1);
  return ops.take(
    padded.reshape(x.shape.toSpliced(1, sizes.length, sizeOf(sizes))),
    placesOf(slides, sizes, x.device),
    1,
  );
}

/** Runs an op for images on channels-last sequences too, as images of one row. */
export function asImages(
  x: Tensor,
  slides: readonly Slide[],
  fn: (x: Tensor, slides: readonly Slide[]) => Tensor,
): Tensor {
  if (slides.length === 2) return fn(x, slides);
  const row = { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, before: 0, after: 0 };
  return ops.squeeze(fn(ops.unsqueeze(x, 1), [row, ...slides]), 1);
}

export function windowOptions(slides: readonly Slide[]): ops.WindowOptions {
  return {
    stride: slides.map(({ stride }) => stride),
    dilation: slides.map(({ dilation }) => dilation),
    padding: slides.map(reachOf),
  };
}
