// Convolution over any number of axes, channels last. The window along each axis past the second is laid out as
// further channels, so that the kernels for images do the work.

import { composite } from "../graph/composite.ts";
import { input } from "../graph/dispatch.ts";
import { checkOptions } from "../tensor/arguments.ts";
import { promote } from "../tensor/dtype.ts";
import { sizeOf } from "../tensor/layout.ts";
import { checkUnmasked } from "../tensor/mask.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { moveAxis, padAxis, sliceAxis, unstack } from "./axes.ts";
import { runOp } from "./call.ts";
import { checkChannels, conv1d, conv2d, type ConvOptions, convTranspose2d } from "./conv.ts";
import { cast } from "./convert.ts";
import { floatDtype } from "./elementwise.ts";
import { concat, stack } from "./join.ts";
import { reshape, squeeze, unsqueeze } from "./shape.ts";
import { fold } from "./unfold.ts";
import { checkRank, type Slide, slides, slidesText, transposedSlides, type WindowOptions } from "./window.ts";

export const volumeAxes: readonly string[] = ["n", "depth", "height", "width", "channels"];

function optionsOf(along: readonly Slide[]): WindowOptions {
  return {
    stride: along.map(({ stride }) => stride),
    dilation: along.map(({ dilation }) => dilation),
    padding: along.map(({ before, after }) => [before, after]),
  };
}

/** Runs `fn` with the first spatial axis as part of the batch. */
export function overSlices(x: Tensor, fn: (slices: Tensor) => Tensor): Tensor {
  checkUnmasked("a window over three axes", x);
  const y = fn(reshape(x, [sizeOf(x.shape, 0, 2), ...x.shape.slice(2)]));
  return reshape(y, [...x.shape.slice(0, 2), ...y.shape.slice(1)]);
}

/** `x` is `[n, ...sizes, in]`, and the kernel `[...window, in / groups, out]`. */
export function convolveAxes(op: string, x: Tensor, kernel: Tensor, options: ConvOptions): Tensor {
  if (x.shape.length <= 4) return (x.shape.length === 3 ? conv1d : conv2d)(x, kernel, options);
  checkChannels(op, x, kernel, options.groups ?? 1);
  const [outer, ...inner] = slides(op, x.shape.slice(1, -1), kernel.shape.slice(0, -2), options);
  const { groups = 1 } = options, [perGroup, filters] = kernel.shape.slice(-2);
  const padded = padAxis(x, 1, outer.before, outer.after), sizes = x.shape.slice(0, -1).with(1, outer.output);
  const taps = Array.from({ length: outer.kernel }, (_, tap) => {
    const start = tap * outer.dilation;
    const read = sliceAxis(padded, 1, start, start + outer.output * outer.stride, outer.stride);
    return reshape(read, [sizes[0], outer.output, sizeOf(sizes, 2), groups, perGroup]);
  });
  const deep = outer.kernel * perGroup, joined = reshape(concat(taps, -1), [...sizes, groups * deep]);
  const weights = reshape(moveAxis(kernel, 0, -3), [...kernel.shape.slice(1, -2), deep, filters]);
  return overSlices(joined, (each) => convolveAxes(op, each, weights, { ...optionsOf(inner), groups }));
}

/**
 * Convolves volumes `[n, depth, height, width, in]` with a kernel `[kd, kh, kw, in / groups, out]`.
 *
 * @example
 * ```ts
 * gb.conv3d(gb.randn([1, 8, 8, 8, 2]), gb.randn([3, 3, 3, 2, 4]), { padding: "same" }); // [1, 8, 8, 8, 4]
 * ```
 */
export function conv3d(x: Tensor, kernel: Tensor, options: ConvOptions = {}): Tensor {
  return runOp("conv3d", arguments, [x, kernel, options], (op) => {
    checkRank(op, "the input", input(op, x), volumeAxes);
    checkRank(op, "the kernel", input(op, kernel), ["kd", "kh", "kw", "in / groups", "out"]);
    const { groups = 1 } = checkOptions(op, options, ["stride", "padding", "dilation", "groups"]);
    checkChannels(op, x, kernel, groups);
    const along = slides(op, x.shape.slice(1, -1), kernel.shape.slice(0, -2), options);
    return composite(op, `${slidesText(along)} ${groups}`, [x, kernel], (x, kernel) => {
      return convolveAxes(op, x, kernel, { ...optionsOf(along), groups });
    });
  });
}

/** The transpose of `convolveAxes`, with a kernel `[...window, out / groups, in]`. `extra` lengthens each axis. */
export function convolveTransposed(
  op: string,
  x: Tensor,
  kernel: Tensor,
  options: ConvOptions,
  extra: readonly number[],
): Tensor {
  const along = transposedSlides(op, x.shape.slice(1, -1), kernel.shape.slice(0, -2), options, extra);
  const { groups } = options, [outer, ...inner] = along;
  if (along.length === 2) return convTranspose2d(x, kernel, { ...options, outputPadding: extra });
  if (along.length === 1) {
    const asRow = { ...optionsOf([{ ...outer, stride: 1, before: 0, after: 0 }, outer]), groups };
    return squeeze(convolveTransposed(op, unsqueeze(x, 1), unsqueeze(kernel, 0), asRow, [0, ...extra]), 1);
  }
  const wide = cast(x, "f32"), innerOptions = { ...optionsOf(inner), groups };
  const terms = unstack(kernel).map((slice) =>
    overSlices(wide, (each) => convolveTransposed(op, each, slice, innerOptions, extra.slice(1)))
  );
  const [batch, count, ...rest] = terms[0].shape;
  const y = fold(reshape(stack(terms, 2), [batch, count, outer.kernel, sizeOf(rest)]), [outer]);
  return cast(reshape(y, [batch, outer.input, ...rest]), floatDtype(promote(x.dtype, kernel.dtype)));
}
