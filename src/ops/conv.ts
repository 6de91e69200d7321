// Convolution, channels last. Its three primitives are each other's gradients.

import { type InputRule, withGradient } from "../autograd/tape.ts";
import { composite } from "../graph/composite.ts";
import { copy, input, primitive } from "../graph/dispatch.ts";
import { checkInteger, checkOptions, shapeMismatch, shown } from "../tensor/arguments.ts";
import { type Dtype, isFloat, promote } from "../tensor/dtype.ts";
import { isRowMajor, type Shape } from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";
import { cast } from "./convert.ts";
import { floatDtype } from "./elementwise.ts";
import { squeeze, unsqueeze, withShape } from "./shape.ts";
import { slidingWindows } from "./unfold.ts";
import {
  checkRank,
  imageAxes,
  type PerAxis,
  perAxis,
  sequenceAxes,
  type Slide,
  slides,
  slidesText,
  transposedSlides,
  type Window,
  windowOf,
  type WindowOptions,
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
  return [a, rowMajorKernel(b), dtype] as const;
}

/** The planner would copy it in any case. As a node of the trace, the copy is one that jit can keep. */
function rowMajorKernel(kernel: Tensor): Tensor {
  if (!modes.trace || isRowMajor(kernel)) return kernel;
  return withGradient("conv", copy("conv", kernel), { of: kernel, gradient: (g) => g });
}

/** The three tensors that a convolution relates. Each is a product of the other two, or of their gradients. */
type Part = "images" | "kernel" | "output";

const products = {
  output: { primitive: "conv", of: ["images", "kernel"] },
  images: { primitive: "conv_input_grad", of: ["output", "kernel"] },
  kernel: { primitive: "conv_kernel_grad", of: ["images", "output"] },
} as const;

function shapeOf(part: Part, window: Window): Shape {
  if (part === "images") return [window.batch, window.inH, window.inW, window.inChannels];
  if (part === "output") return [window.batch, window.outH, window.outW, window.outChannels];
  return [window.kernelH, window.kernelW, window.inChannels / window.groups, window.outChannels];
}

function windowProduct(
  op: string,
  window: Window,
  wanted: Part,
  given: Partial<Record<Part, Tensor>>,
  dtype: Dtype,
): Tensor {
  const { primitive: name, of: parts } = products[wanted];
  const factors = parts.map((part) => given[part] as Tensor);
  const rules = parts.map((part, i): InputRule => {
    const other = factors[1 - i], own = factors[i].dtype;
    const gradient = (g: Tensor) => windowProduct(op, window, part, { [wanted]: g, [parts[1 - i]]: other }, own);
    return { of: factors[i], keeps: [other], gradient };
  });
  return withGradient(op, primitive(op, name, factors, window, shapeOf(wanted, window), dtype), ...rules);
}

export function checkChannels(op: string, x: Tensor, kernel: Tensor, groups: number): void {
  const channels = x.shape[x.shape.length - 1], [perGroup, filters] = kernel.shape.slice(-2);
  if (perGroup * checkInteger(op, "groups", groups, 1) === channels && filters % groups === 0) return;
  const expected = groups === 1
    ? `${perGroup}`
    : `${perGroup} for each of ${groups} groups, which must also divide its ${filters} filters`;
  throw shapeMismatch(op, `the input has ${channels} channels, but the kernel takes ${expected}`);
}

function convolve(
  op: string,
  images: Tensor,
  weights: Tensor,
  along: readonly Slide[],
  { groups = 1 }: ConvOptions,
): Tensor {
  const [x, kernel, dtype] = floats(images, weights);
  const [batch, , , channels] = x.shape, filters = kernel.shape[3];
  checkChannels(op, x, kernel, groups);
  const window = windowOf(batch, along, channels, filters, groups);
  return windowProduct(op, window, "output", { images: x, kernel }, dtype);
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
  return runOp("conv2d", arguments, [x, kernel, options], (op) => {
    const image = checkRank(op, "the input", input(op, x), imageAxes).slice(1, 3);
    const window = checkRank(op, "the kernel", input(op, kernel), ["kh", "kw", "in / groups", "out"]).slice(0, 2);
    return tidy(() =>
      convolve(op, x, kernel, slides(op, image, window, checkOptions(op, options, convOptions)), options)
    );
  });
}

/** An axis of size 1 that a window leaves alone. */
const still: Slide = { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, before: 0, after: 0 };

/** Convolves sequences `[n, steps, in]` with a kernel `[k, in / groups, out]`. */
export function conv1d(x: Tensor, kernel: Tensor, options: ConvOptions = {}): Tensor {
  return runOp("conv1d", arguments, [x, kernel, options], (op) => {
    const [, steps] = checkRank(op, "the input", input(op, x), sequenceAxes);
    const [size] = checkRank(op, "the kernel", input(op, kernel), ["k", "in / groups", "out"]);
    const [along] = slides(op, [steps], [size], checkOptions(op, options, convOptions));
    return tidy(() => squeeze(convolve(op, unsqueeze(x, 1), unsqueeze(kernel, 0), [still, along], options), 1));
  });
}

/**
 * The transpose of {@linkcode conv2d}, which enlarges images `[n, height, width, in]` with a kernel
 * `[kh, kw, out / groups, in]`. With `"same"`, the output is the input's size times the stride.
 */
export function convTranspose2d(x: Tensor, kernel: Tensor, options: ConvTransposeOptions = {}): Tensor {
  return runOp("convTranspose2d", arguments, [x, kernel, options], (op) => {
    const [batch, height, width, channels] = checkRank(op, "the input", input(op, x), imageAxes);
    const [kh, kw, perGroup, taken] = checkRank(op, "the kernel", input(op, kernel), [
      "kh",
      "kw",
      "out / groups",
      "in",
    ]);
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
    const window = windowOf(batch, along, perGroup * groups, channels, groups);
    return tidy(() => {
      const [small, weights, dtype] = floats(x, kernel);
      return windowProduct(op, window, "images", { output: small, kernel: weights }, dtype);
    });
  });
}

/** Options of {@linkcode im2col1d}. */
export interface Im2colOptions extends WindowOptions {
  /** The steps in each window. */
  kernelSize: number;
}

/** The windows of sequences `[n, steps, channels]`, each as a row: `[n, windows, kernelSize * channels]`. */
export function im2col1d(x: Tensor, options: Im2colOptions): Tensor {
  return runOp("im2col1d", arguments, [x, options], (op) => {
    const [batch, steps, channels] = checkRank(op, "the input", input(op, x), sequenceAxes);
    checkOptions(op, options, ["kernelSize", "stride", "padding", "dilation"]);
    const [along] = slides(op, [steps], perAxis(op, "kernelSize", options.kernelSize, 1), options);
    const { kernel, output } = along;
    return composite(op, slidesText([along]), [x], (x) => {
      const windows = slidingWindows(op, x, along);
      const rows = withGradient(op, copy(op, windows), { of: windows, gradient: (g) => g });
      return withShape(op, rows, [batch, output, kernel * channels]);
    });
  });
}
