// Layers that are a product with a kernel, a bias and an activation.

import { fusedIfEager } from "../../graph/composite.ts";
import { volumeAxes } from "../../ops/conv_nd.ts";
import * as ops from "../../ops/mod.ts";
import { imageAxes, type Padding, type PerAxis, perAxis, sequenceAxes, slides } from "../../ops/window.ts";
import { checkArguments, checkBoolean, checkInteger, invalidArgument, shapeMismatch } from "../../tensor/arguments.ts";
import type { Shape } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { type Activation, checkActivation } from "../activations.ts";
import { checkInitializer, type Initializer } from "../initializers.ts";
import type { Layer, LayerContext, LayerOptions, WeightOptions } from "../layer.ts";
import { checkPenalty, type PenaltyOptions, penaltyOptions } from "../penalty.ts";
import { checkLayerOptions, UnaryLayer } from "./builtin.ts";

/** Options of the layers that have a kernel and a bias. */
export interface LinearOptions extends LayerOptions, PenaltyOptions {
  /** None unless given. */
  activation?: Activation;
  /** True unless given. */
  useBias?: boolean;
  /** `"glorotUniform"` unless given. */
  kernelInitializer?: Initializer;
  /** `"zeros"` unless given. */
  biasInitializer?: Initializer;
}

const linearOptions = ["activation", "useBias", "kernelInitializer", "biasInitializer", ...penaltyOptions] as const;

interface Product {
  readonly axes?: readonly string[];
  /** The shape of each kernel, by its name. */
  shapes(channels: number): { kernels: Record<string, Shape>; outputs: number };
  multiply(x: Tensor, ...kernels: Tensor[]): Tensor;
}

let linearLayers = 0;

class Linear extends UnaryLayer {
  readonly #product: Product;
  readonly #activation: (x: Tensor) => Tensor;
  readonly #kernelOptions: WeightOptions;
  /** Undefined without a bias. */
  readonly #biasInitializer: Initializer | undefined;
  /** Tells its work from other layers'. Undefined with a user's activation, which may do anything at each call. */
  readonly #key: string | undefined;
  #kernels!: Tensor[];
  #bias: Tensor | undefined;

  constructor(kind: string, options: LinearOptions, product: Product) {
    super(kind, options, { axes: product.axes, fixesChannels: true });
    const { activation = "linear", useBias = true, kernelInitializer, biasInitializer = "zeros" } = options;
    this.#product = product;
    this.#activation = checkActivation(kind, activation);
    if (typeof activation === "string") this.#key = `${kind} ${linearLayers++}`;
    this.#kernelOptions = { initializer: checkInitializer(kind, kernelInitializer), ...checkPenalty(kind, options) };
    if (checkBoolean(kind, "useBias", useBias)) this.#biasInitializer = checkInitializer(kind, biasInitializer);
  }

  protected override build(shape: Shape): void {
    const { kernels, outputs } = this.#product.shapes(shape[shape.length - 1]);
    this.#kernels = Object.entries(kernels).map(([name, sizes]) => this.addWeight(name, sizes, this.#kernelOptions));
    if (this.#biasInitializer) this.#bias = this.addWeight("bias", [outputs], { initializer: this.#biasInitializer });
  }

  protected forward(x: Tensor, { dtype }: LayerContext): Tensor {
    const count = this.#kernels.length, inputs = [x, ...this.#kernels];
    if (this.#bias) inputs.push(this.#bias);
    const apply = (x: Tensor, ...weights: Tensor[]): Tensor => {
      const product = this.#product.multiply(x.cast(dtype), ...weights.slice(0, count).map((each) => each.cast(dtype)));
      return this.#activation(this.#bias ? product.add(weights[count].cast(dtype)) : product);
    };
    return this.#key === undefined
      ? apply(...inputs as [Tensor])
      : fusedIfEager(this.#key, String(dtype), inputs, apply);
  }
}

/** Options of {@linkcode dense}. */
export interface DenseOptions extends LinearOptions {
  /** The size of the output's last axis. */
  units: number;
}

/**
 * `activation(x @ kernel + bias)` on the last axis, with a kernel `[in, units]`.
 *
 * @example
 * ```ts
 * gb.layers.dense({ units: 4, activation: "relu" }).apply(gb.randn([2, 8])); // shape [2, 4]
 * ```
 */
export function dense(options: DenseOptions): Layer {
  const kind = "dense";
  checkArguments(kind, arguments, 1);
  const units = checkInteger(kind, "units", checkLayerOptions(kind, options, ["units", ...linearOptions]).units, 1);
  return new Linear(kind, options, {
    shapes: (channels) => ({ kernels: { kernel: [channels, units] }, outputs: units }),
    multiply: ops.matmul,
  });
}

/** How a layer's window moves. */
export interface SlidingOptions {
  /** The step between windows. */
  stride?: PerAxis;
  /** Keras's name for `stride`. */
  strides?: PerAxis;
  /** `"valid"` unless given. */
  padding?: Padding;
}

/** Options of {@linkcode depthwiseConv2d} and the other convolutions. */
export interface KernelOptions extends LinearOptions, SlidingOptions {
  /** The window. */
  kernelSize: PerAxis;
  /** The step between a window's cells; 1 unless given. */
  dilation?: PerAxis;
  /** Keras's name for `dilation`. */
  dilationRate?: PerAxis;
}

/** Options of {@linkcode conv2d}, {@linkcode conv3d} and {@linkcode convTranspose2d}. */
export interface Conv2dOptions extends KernelOptions {
  /** The channels of the output. */
  filters: number;
  /** Splits the channels into this many independent groups. */
  groups?: number;
}

/** Options of {@linkcode conv1d}. */
export interface Conv1dOptions extends Omit<Conv2dOptions, "padding"> {
  /** `"causal"` pads the start, so that no output sees a later step. */
  padding?: Padding | "causal";
}

const kernelOptions = ["kernelSize", "stride", "strides", "padding", "dilation", "dilationRate"] as const;
const convOptions = ["filters", "groups", ...kernelOptions, ...linearOptions] as const;

/** An option that has two names. */
export function either<Options>(kind: string, options: Options, name: keyof Options, alias: keyof Options) {
  if (options[name] === undefined || options[alias] === undefined) return options[name] ?? options[alias];
  throw invalidArgument(kind, `give ${String(name)} or ${String(alias)}, not both`);
}

function geometry(kind: string, options: KernelOptions, rank: number): { size: Shape; window: ops.WindowOptions } {
  const size = perAxis(kind, "kernelSize", options.kernelSize, rank);
  const window = {
    stride: either(kind, options, "stride", "strides") as PerAxis | undefined,
    dilation: either(kind, options, "dilation", "dilationRate") as PerAxis | undefined,
    padding: options.padding,
  };
  // Sliding over an endless input checks the options now, rather than at the first apply.
  slides(kind, size.map(() => Infinity), size, window);
  return structuredClone({ size, window });
}

/** `count` over the groups, which must divide it. */
function perGroup(kind: string, count: number, what: string, groups: number): number {
  if (count % checkInteger(kind, "groups", groups, 1) === 0) return count / groups;
  throw shapeMismatch(kind, `${groups} groups do not divide its ${count} ${what}`);
}

const inputAxes = { conv1d: sequenceAxes, conv2d: imageAxes, conv3d: volumeAxes };

function convolution(kind: keyof typeof inputAxes, options: Conv1dOptions, sliding: KernelOptions): Layer {
  const { filters, groups = 1 } = options;
  perGroup(kind, checkInteger(kind, "filters", filters, 1), "filters", groups);
  const { size, window } = geometry(kind, sliding, inputAxes[kind].length - 2);
  return new Linear(kind, options, {
    axes: inputAxes[kind],
    shapes: (channels) => ({
      kernels: { kernel: [...size, perGroup(kind, channels, "channels", groups), filters] },
      outputs: filters,
    }),
    multiply: (x, kernel) => ops[kind](x, kernel, { ...window, groups }),
  });
}

/** Convolves sequences `[n, steps, channels]` with a kernel `[kernelSize, channels / groups, filters]`. */
export function conv1d(options: Conv1dOptions): Layer {
  const kind = "conv1d";
  checkArguments(kind, arguments, 1);
  const { padding, kernelSize, dilationRate = 1, dilation = dilationRate } = checkLayerOptions(
    kind,
    options,
    convOptions,
  );
  const reach = (perAxis(kind, "kernelSize", kernelSize, 1)[0] - 1) * perAxis(kind, "dilation", dilation, 1)[0];
  return convolution(kind, options, { ...options, padding: padding === "causal" ? [[reach, 0]] : padding });
}

/**
 * Convolves images `[n, height, width, channels]` with a kernel `[kh, kw, channels / groups, filters]`.
 *
 * @example
 * ```ts
 * gb.layers.conv2d({ filters: 8, kernelSize: 3, padding: "same" }).apply(gb.randn([1, 28, 28, 1]));
 * ```
 */
export function conv2d(options: Conv2dOptions): Layer {
  checkArguments("conv2d", arguments, 1);
  return convolution("conv2d", checkLayerOptions("conv2d", options, convOptions), options);
}

/** Convolves volumes `[n, depth, height, width, channels]` with a kernel `[kd, kh, kw, channels / groups, filters]`. */
export function conv3d(options: Conv2dOptions): Layer {
  checkArguments("conv3d", arguments, 1);
  return convolution("conv3d", checkLayerOptions("conv3d", options, convOptions), options);
}

/** Options of {@linkcode depthwiseConv2d}. */
export interface DepthwiseOptions extends KernelOptions {
  /** The filters for each channel; 1 unless given. */
  depthMultiplier?: number;
}

/** Convolves each channel on its own, with a kernel `[kh, kw, 1, channels * depthMultiplier]`. */
export function depthwiseConv2d(options: DepthwiseOptions): Layer {
  const kind = "depthwiseConv2d";
  checkArguments(kind, arguments, 1);
  checkLayerOptions(kind, options, ["depthMultiplier", ...kernelOptions, ...linearOptions]);
  const multiplier = checkInteger(kind, "depthMultiplier", options.depthMultiplier ?? 1, 1);
  const { size, window } = geometry(kind, options, 2);
  return new Linear(kind, options, {
    axes: imageAxes,
    shapes: (channels) => ({
      kernels: { kernel: [...size, 1, channels * multiplier] },
      outputs: channels * multiplier,
    }),
    multiply: (x, kernel) => ops.conv2d(x, kernel, { ...window, groups: x.shape[3] }),
  });
}

/** Options of {@linkcode separableConv2d}. */
export interface SeparableOptions extends DepthwiseOptions {
  /** The channels of the output. */
  filters: number;
}

/** Convolves each channel of images on its own, and then mixes the channels, at far less cost than `conv2d`. */
export function separableConv2d(options: SeparableOptions): Layer {
  const kind = "separableConv2d";
  checkArguments(kind, arguments, 1);
  checkLayerOptions(kind, options, ["filters", "depthMultiplier", ...kernelOptions, ...linearOptions]);
  const filters = checkInteger(kind, "filters", options.filters, 1);
  const multiplier = checkInteger(kind, "depthMultiplier", options.depthMultiplier ?? 1, 1);
  const { size, window } = geometry(kind, options, 2);
  return new Linear(kind, options, {
    axes: imageAxes,
    shapes: (channels) => ({
      kernels: {
        depthwiseKernel: [...size, 1, channels * multiplier],
        pointwiseKernel: [1, 1, channels * multiplier, filters],
      },
      outputs: filters,
    }),
    multiply: (x, depthwise, pointwise) =>
      ops.conv2d(ops.conv2d(x, depthwise, { ...window, groups: x.shape[3] }), pointwise),
  });
}

/** Options of {@linkcode convTranspose2d}. */
export interface ConvTranspose2dOptions extends Conv2dOptions {
  /** Cells added to the end of each axis of the output. */
  outputPadding?: PerAxis;
}

/** Enlarges images with a kernel `[kh, kw, filters / groups, channels]`: by the stride, if padding is `"same"`. */
export function convTranspose2d(options: ConvTranspose2dOptions): Layer {
  const kind = "convTranspose2d";
  checkArguments(kind, arguments, 1);
  const { filters, groups = 1 } = checkLayerOptions(kind, options, [...convOptions, "outputPadding"]);
  const filtersPerGroup = perGroup(kind, checkInteger(kind, "filters", filters, 1), "filters", groups);
  const { size, window } = geometry(kind, options, 2);
  // As in Keras, a kernel that is smaller than its stride still gives a whole stride for the last cell.
  const gaps = slides(kind, size.map(() => Infinity), size, window)
    .map(({ kernel, stride, dilation }) => Math.max(0, stride - (kernel - 1) * dilation - 1));
  const { padding = "valid", outputPadding = padding === "valid" ? gaps : 0 } = options;
  const extra = perAxis(kind, "outputPadding", outputPadding, 2, 0);
  return new Linear(kind, options, {
    axes: imageAxes,
    shapes: (channels) => ({ kernels: { kernel: [...size, filtersPerGroup, channels] }, outputs: filters }),
    multiply: (x, kernel) => ops.convTranspose2d(x, kernel, { ...window, groups, outputPadding: extra }),
  });
}
