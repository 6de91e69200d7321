// Padding through convolution, pooling and resizing. Each sequence gives what it would alone and unpadded.

import { isRecord } from "../../tensor/arguments.ts";
import { DependsOnPadding, type Mask } from "../../tensor/mask.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { add, div, greater, greaterEqual, less, lessEqual, maximum, minimum, mul, sub } from "../binary.ts";
import { conv1d, conv2d, type ConvOptions, convTranspose2d, im2col1d } from "../conv.ts";
import { cast } from "../convert.ts";
import { arange, ones } from "../create.ts";
import { floatDtype } from "../elementwise.ts";
import { avgPool2d, maxPool2d, poolSlides } from "../pool.ts";
import { resize } from "../resize.ts";
import { broadcastTo, narrow, unsqueeze, withShape } from "../shape.ts";
import { checkRank, imageAxes, perAxis, sequenceAxes, type Slide, slides, type WindowOptions } from "../window.ts";
import { checkRowsAreReal } from "./elementwise.ts";
import { atRanks, packed, realOrder, unpacked } from "./packing.ts";
import { type Call, chosen, lengthsOf, limitsOf, marked, masksOf, ranksOf, type Rules, stepsAlong } from "./views.ts";

const op = "mask";

/** The mask whose steps a window isSlidOver over, if any, and those of the batch and the channels, which it leaves alone. */
function slidingMask(x: Tensor): [mask: Mask | undefined, others: Mask[]] {
  const isSlidOver = ({ steps }: Mask): boolean => steps.axis > 0 && steps.axis < x.shape.length - 1;
  const inner = masksOf(x).filter(isSlidOver), others = masksOf(x).filter((mask) => !isSlidOver(mask));
  const axis = inner[0]?.steps.axis;
  const isStray = (mask: Mask): boolean => mask.real.shape[0] > 1 && mask.batch.axis !== 0;
  if (inner.some(({ steps }) => steps.axis !== axis) || masksOf(x).some(isStray)) {
    throw new DependsOnPadding("its steps are not along one axis over which the window slides");
  }
  return [inner.length > 0 ? stepsAlong(x, axis, inner) : undefined, others];
}

const countUp = (count: number, { device }: Tensor): Tensor => arange(count, { device });

/**
 * How many windows each sequence has, and how much of the op's own padding comes before it. Each is `[n, 1]`. One that is
 * shorter than the window still has the first, or all of it would be lost.
 */
function geometry(lengths: Tensor, slide: Slide, isSame: boolean): { windows: Tensor; before: Tensor | number } {
  const span = (slide.kernel - 1) * slide.dilation + 1;
  // Counted rather than divided, which a GPU need not do exactly.
  const starts = mul(countUp(slide.output, lengths), slide.stride);
  const fits = isSame ? less(starts, lengths) : lessEqual(starts, add(lengths, slide.before + slide.after - span));
  const windows = lengthsOf(mul(maximum(fits, less(starts, 1)), greater(lengths, 0)));
  if (!isSame) return { windows, before: slide.before };
  const overhang = maximum(sub(add(mul(sub(windows, 1), slide.stride), span), lengths), 0);
  return { windows, before: cast(mul(cast(overhang, "f32"), 0.5), "i32") };
}

/** Where each sequence's results go: as near as can be to where the op would put them if it ignored the mask. */
function placement(real: Tensor, windows: Tensor, { input, output, stride }: Slide): Tensor {
  if (stride === 1 && output === input) return real;
  const places = countUp(output, real);
  if (stride === 1 && output < input) {
    // A sequence that is shorter than the window may start after the last result.
    const starts = narrow(op, real, 1, 0, output);
    const head = maximum(starts, mul(less(lengthsOf(starts), 1), greaterEqual(places, output - 1)));
    return mul(head, less(ranksOf(head), windows));
  }
  const first = narrow(op, realOrder(real), 1, 0, 1);
  const offset = minimum(lengthsOf(lessEqual(mul(add(places, 1), stride), first)), sub(output, windows));
  return mul(greaterEqual(places, offset), less(places, add(offset, windows)));
}

/**
 * Runs a window op on packed sequences. `apply` gets a function that packs them, with the op's own padding written
 * out, and the paddings that are left.
 */
function slid(
  run: () => Tensor,
  x: Tensor,
  along: readonly Slide[],
  { padding }: WindowOptions,
  apply: (pack: (x: Tensor, standIn: number) => Tensor, padding: number[][]) => Tensor,
): Tensor {
  const [mask, others] = slidingMask(x);
  if (!mask) return marked(run(), others);
  const slide = along[mask.steps.axis - 1];
  if (slide.kernel === 1 && slide.stride === 1 && slide.input === slide.output) return marked(run(), x.masks);
  const { windows, before } = geometry(lengthsOf(mask.real), slide, padding === "same");
  const size = (slide.output - 1) * slide.stride + (slide.kernel - 1) * slide.dilation + 1;
  const paddings = along.map((each) => each === slide ? [0, 0] : [each.before, each.after]);
  const y = apply((values, standIn) => packed(values, mask, { size, before, standIn }), paddings);
  return unpacked(y, mask, placement(mask.real, windows, slide), others);
}

function checkConvolved(x: Tensor, kernel: Tensor | undefined): void {
  if (kernel?.masks) throw new DependsOnPadding("it is used as a kernel");
  checkRowsAreReal(x);
}

function convolution(convolve: typeof conv2d, axes: readonly string[]) {
  return ({ op, run }: Call, x: Tensor, kernel: Tensor, options: ConvOptions = {}): Tensor => {
    checkConvolved(x, kernel);
    if (x.shape.length !== axes.length || kernel?.shape?.length !== axes.length || !isRecord(options)) return run();
    const along = slides(op, x.shape.slice(1, -1), kernel.shape.slice(0, -2), options);
    return slid(run, x, along, options, (pack, padding) => convolve(pack(x, 0), kernel, { ...options, padding }));
  };
}

/** Each sequence's results come first, and there are as many as for the whole tensor less `factor` a missing step. */
function lengthened(y: Tensor, mask: Mask, factor: number, others: readonly Mask[]): Tensor {
  const { real } = mask, [rows, steps] = real.shape, size = y.shape[mask.steps.axis];
  if (size === steps * factor) {
    return unpacked(
      y,
      mask,
      withShape(op, broadcastTo(unsqueeze(real, 2), [rows, steps, factor]), [rows, size]),
      others,
    );
  }
  const lengths = lengthsOf(real), ends = sub(size, mul(sub(steps, lengths), factor));
  return unpacked(y, mask, mul(less(countUp(size, y), ends), greater(lengths, 0)), others);
}

export const windowRules: Rules<
  "conv1d" | "conv2d" | "im2col1d" | "maxPool2d" | "avgPool2d" | "convTranspose2d" | "resize"
> = {
  conv1d: convolution(conv1d, sequenceAxes),
  conv2d: convolution(conv2d, imageAxes),
  im2col1d({ op, run }, x, options) {
    checkRowsAreReal(x);
    const [, steps] = checkRank(op, "the input", x, sequenceAxes);
    const along = slides(op, [steps], perAxis(op, "kernelSize", options?.kernelSize, 1), options);
    return slid(run, x, along, options, (pack, padding) => im2col1d(pack(x, 0), { ...options, padding }));
  },
  maxPool2d({ op, run }, x, options = {}) {
    return slid(run, x, poolSlides(op, x, imageAxes, options), options, (pack, padding) => {
      return maxPool2d(pack(x, limitsOf(x)[0]), { ...options, padding });
    });
  },
  avgPool2d({ op, run }, x, options = {}) {
    const { countPadding = options.padding !== "same" } = options;
    return slid(run, x, poolSlides(op, x, imageAxes, options), options, (pack, padding) => {
      const pool = (values: Tensor): Tensor => avgPool2d(values, { ...options, padding, countPadding });
      if (countPadding) return pool(pack(x, 0));
      const share = pool(pack(ones(x.shape.with(3, 1), { dtype: "f32", device: x.device }), 0));
      return cast(div(pool(pack(cast(x, "f32"), 0)), chosen(greater(share, 0), share, 1)), floatDtype(x.dtype));
    });
  },
  convTranspose2d({ op, run }, x, kernel, options = {}) {
    checkConvolved(x, kernel);
    const [mask, others] = slidingMask(x);
    if (!mask) return marked(run(), others);
    const y = convTranspose2d(packed(x, mask), kernel, options);
    return lengthened(y, mask, perAxis(op, "stride", options.stride ?? 1, 2)[mask.steps.axis - 1], others);
  },
  resize({ op, run }, x, size, options = {}) {
    const [mask, others] = slidingMask(x);
    if (!mask || x.shape.length !== imageAxes.length) return marked(run(), others);
    const { axis } = mask.steps, factor = perAxis(op, "the size", size, 2)[axis - 1] / x.shape[axis];
    if (factor === 1) return marked(run(), x.masks);
    if (!Number.isInteger(factor) || options.alignCorners) {
      throw new DependsOnPadding("where it samples would depend on how much; scale steps by a whole factor");
    }
    if (options.antialias) throw new DependsOnPadding("antialiasing would take it for part of the image");
    // The last real step is repeated, as an edge is.
    const ranks = minimum(countUp(x.shape[axis], x), sub(lengthsOf(mask.real), 1));
    return lengthened(resize(atRanks(x, mask, ranks), size, options), mask, factor, others);
  },
};
