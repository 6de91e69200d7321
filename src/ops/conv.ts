// Convolution, channels last. Its three primitives are each other's gradients.

import { withGradient } from "../autograd/tape.ts";
import { input, primitive } from "../graph/dispatch.ts";
import { checkInteger, checkOptions, shapeMismatch, shown } from "../tensor/arguments.ts";
import { isFloat, promote } from "../tensor/dtype.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { cast } from "./convert.ts";
import { floatDtype } from "./elementwise.ts";
import { take } from "./indexing.ts";
import { pad } from "./join.ts";
import { squeeze, unsqueeze, withShape } from "./shape.ts";
import {
  checkRank,
  imageAxes,
  type PerAxis,
  perAxis,
  sequenceAxes,
  type Slide,
  slides,
  transposedSlides,
  type WindowOptions,
  windowWords,
} from "./window.ts";

/** Options of {@linkcode conv2d} and {@linkcode conv1d}. */
export interface ConvOptions extends WindowOptions {
  /** Splits the channels into this many independent groups; as many as there are channels is depthwise. */
  groups?: number;
}

/** Options of {@linkcode convTranspose2d}. */
export interface ConvTransposeOptions extends ConvOptions {
  /** Cells added to the end of each axis of the output. */
  outputPadding?: PerAxis;
}

const convOptions = ["stride", "padding", "dilation", "groups"] as const;

/** The two as floats, and their result's dtype. */
function floats(x: Tensor, kernel: Tensor) {
  const dtype = floatDtype(promote(x.dtype, kernel.dtype));
  const [a, b] = [x, kernel].map((each) => isFloat(each.dtype) ? each : cast(each, dtype));
  return [a, b, dtype] as const;
}

function convolve(
  op: string,
  images: Tensor,
  weights: Tensor,
  along: readonly Slide[],
  { groups = 1 }: ConvOptions,
): Tensor {
  const [x, kernel, dtype] = floats(images, weights);
  const [batch, , , channels] = x.shape, [, , perGroup, filters] = kernel.shape;
  if (perGroup * checkInteger(op, "groups", groups, 1) !== channels || filters % groups !== 0) {
    const expected = groups === 1
      ? `${perGroup}`
      : `${perGroup} for each of ${groups} groups, which must also divide its ${filters} filters`;
    throw shapeMismatch(op, `the input has ${channels} channels, but the kernel takes ${expected}`);
  }
  const window = windowWords(batch, along, channels, filters, groups);
  const y = primitive(op, "conv", [x, kernel], window, [batch, along[0].output, along[1].output, filters], dtype);
  return withGradient(
    op,
    y,
    {
      of: x,
      keeps: [kernel],
      gradient: (g) => primitive(op, "conv_input_grad", [g, kernel], window, x.shape, x.dtype),
    },
    {
      of: kernel,
      keeps: [x],
      gradient: (g) => primitive(op, "conv_kernel_grad", [x, g], window, kernel.shape, kernel.dtype),
    },
  );
}

/**
 * Convolves images `[n, height, width, in]` with a kernel `[kh, kw, in / groups, out]`. The kernel is not flipped.
 *
 * @example
 * ```ts
 * gb.conv2d(gb.randn([1, 28, 28, 3]), gb.randn([3, 3, 3, 16]), { stride: 2, padding: "same" }); // [1, 14, 14, 16]
 * ```
 */
export function conv2d(x: Tensor, kernel: Tensor, options: ConvOptions = {}): Tensor {
  const op = "conv2d";
  const image = checkRank(op, "the input", input(op, x), imageAxes).slice(1, 3);
  const window = checkRank(op, "the kernel", input(op, kernel), ["kh", "kw", "in / groups", "out"]).slice(0, 2);
  return tidy(() =>
    convolve(op, x, kernel, slides(op, image, window, checkOptions(op, options, convOptions)), options)
  );
}

/** An axis of size 1 that a window leaves alone. */
const still: Slide = { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, before: 0, after: 0 };

/** Convolves sequences `[n, steps, in]` with a kernel `[k, in / groups, out]`. */
export function conv1d(x: Tensor, kernel: Tensor, options: ConvOptions = {}): Tensor {
  const op = "conv1d";
  const [, steps] = checkRank(op, "the input", input(op, x), sequenceAxes);
  const [size] = checkRank(op, "the kernel", input(op, kernel), ["k", "in / groups", "out"]);
  const [along] = slides(op, [steps], [size], checkOptions(op, options, convOptions));
  return tidy(() => squeeze(convolve(op, unsqueeze(x, 1), unsqueeze(kernel, 0), [still, along], options), 1));
}

/**
 * The transpose of {@linkcode conv2d}, which enlarges images `[n, height, width, in]` with a kernel
 * `[kh, kw, out / groups, in]`. With `"same"`, the output is the input's size times the stride.
 */
export function convTranspose2d(x: Tensor, kernel: Tensor, options: ConvTransposeOptions = {}): Tensor {
  const op = "convTranspose2d";
  const [batch, height, width, channels] = checkRank(op, "the input", input(op, x), imageAxes);
  const [kh, kw, perGroup, taken] = checkRank(op, "the kernel", input(op, kernel), ["kh", "kw", "out / groups", "in"]);
  const { groups = 1, outputPadding = 0 } = checkOptions(op, options, [...convOptions, "outputPadding"]);
  if (taken !== channels || channels % checkInteger(op, "groups", groups, 1) !== 0) {
    throw shapeMismatch(
      op,
      `the input's ${channels} channels in ${groups} groups do not fit the kernel ${shown(kernel.shape)}`,
    );
  }
  const along = transposedSlides(
    op,
    [height, width],
    [kh, kw],
    options,
    perAxis(op, "outputPadding", outputPadding, 2, 0),
  );
  const window = windowWords(batch, along, perGroup * groups, channels, groups);
  return tidy(() => {
    const [small, weights, dtype] = floats(x, kernel);
    const y = primitive(op, "conv_input_grad", [small, weights], window, [
      batch,
      along[0].input,
      along[1].input,
      perGroup * groups,
    ], dtype);
    return withGradient(
      op,
      y,
      {
        of: small,
        keeps: [weights],
        gradient: (g) => primitive(op, "conv", [g, weights], window, small.shape, small.dtype),
      },
      {
        of: weights,
        keeps: [small],
        gradient: (g) => primitive(op, "conv_kernel_grad", [g, small], window, weights.shape, weights.dtype),
      },
    );
  });
}

/** Options of {@linkcode im2col1d}. */
export interface Im2colOptions extends WindowOptions {
  /** The steps in each window. */
  kernelSize: number;
}

/** The windows of sequences `[n, steps, channels]`, each as a row: `[n, windows, kernelSize * channels]`. */
export function im2col1d(x: Tensor, options: Im2colOptions): Tensor {
  const op = "im2col1d";
  const [batch, steps, channels] = checkRank(op, "the input", input(op, x), sequenceAxes);
  checkOptions(op, options, ["kernelSize", "stride", "padding", "dilation"]);
  const [{ output, kernel, stride, dilation, before, after }] = slides(
    op,
    [steps],
    perAxis(op, "kernelSize", options.kernelSize, 1),
    options,
  );
  const cells = new Int32Array(output * kernel).map((_, i) => Math.floor(i / kernel) * stride + i % kernel * dilation);
  return tidy(() =>
    withShape(op, take(pad(x, [[0, 0], [before, after], [0, 0]]), cells, 1), [batch, output, kernel * channels])
  );
}
