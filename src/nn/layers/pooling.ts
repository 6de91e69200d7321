// Layers that shrink or enlarge the steps of a sequence, or the height and width of an image.

import { asFloat } from "../../ops/create.ts";
import { imageAxes, type PerAxis, perAxis, sequenceAxes, slides } from "../../ops/window.ts";
import { checkArguments, checkChoice } from "../../tensor/arguments.ts";
import { modes } from "../../tensor/modes.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { Layer, LayerOptions } from "../layer.ts";
import { checkLayerOptions, stateless } from "./builtin.ts";
import { either, type SlidingOptions } from "./linear.ts";
import * as ops from "../../ops/mod.ts";

/** Options of the pooling layers. The stride is the pool's size unless given. */
export interface PoolingOptions extends LayerOptions, SlidingOptions {
  /** 2 unless given. */
  poolSize?: PerAxis;
}

function pooling(kind: string, options: PoolingOptions, rank: 1 | 2, pool: typeof ops.maxPool2d): Layer {
  const { poolSize = 2, padding } = checkLayerOptions(kind, options, ["poolSize", "stride", "strides", "padding"]);
  const size = perAxis(kind, "poolSize", poolSize, rank);
  const stride = either(kind, options, "stride", "strides") as PerAxis | undefined ?? size;
  const [along] = slides(kind, size.map(() => Infinity), size, { stride, padding });
  const window = structuredClone({ poolSize: size, stride, padding });
  if (rank === 2) return stateless(kind, options, (x) => pool(x, window), imageAxes);
  const asImage = {
    poolSize: [1, along.kernel],
    stride: [1, along.stride],
    padding: padding === "same" ? padding : [0, [along.before, along.after]],
  };
  return stateless(kind, options, (x) => pool(x.unsqueeze(1), asImage).squeeze(1), sequenceAxes);
}

/** The largest of each window of sequences `[n, steps, channels]`. */
export function maxPool1d(options: PoolingOptions = {}): Layer {
  checkArguments("maxPool1d", arguments, 1);
  return pooling("maxPool1d", options, 1, ops.maxPool2d);
}

/** The largest of each window of images `[n, height, width, channels]`. */
export function maxPool2d(options: PoolingOptions = {}): Layer {
  checkArguments("maxPool2d", arguments, 1);
  return pooling("maxPool2d", options, 2, ops.maxPool2d);
}

/** The mean of each window of sequences `[n, steps, channels]`. */
export function avgPool1d(options: PoolingOptions = {}): Layer {
  checkArguments("avgPool1d", arguments, 1);
  return pooling("avgPool1d", options, 1, ops.avgPool2d);
}

/** The mean of each window of images `[n, height, width, channels]`. */
export function avgPool2d(options: PoolingOptions = {}): Layer {
  checkArguments("avgPool2d", arguments, 1);
  return pooling("avgPool2d", options, 2, ops.avgPool2d);
}

function globalPooling(
  kind: string,
  options: LayerOptions,
  axes: readonly string[],
  pool: (x: Tensor) => Tensor,
): Layer {
  checkLayerOptions(kind, options, []);
  return stateless(kind, options, (x) => pool(asFloat(x)), axes);
}

/** The mean over the steps that are not padding: `[n, steps, channels]` becomes `[n, channels]`. */
export function globalAvgPool1d(options: LayerOptions = {}): Layer {
  checkArguments("globalAvgPool1d", arguments, 1);
  return globalPooling("globalAvgPool1d", options, sequenceAxes, (x) => x.mean(1));
}

/** The largest over the steps that are not padding, and 0 if all are. */
export function globalMaxPool1d(options: LayerOptions = {}): Layer {
  checkArguments("globalMaxPool1d", arguments, 1);
  return globalPooling("globalMaxPool1d", options, sequenceAxes, (x) => x.max(1));
}

/** The mean over each image: `[n, height, width, channels]` becomes `[n, channels]`. */
export function globalAvgPool2d(options: LayerOptions = {}): Layer {
  checkArguments("globalAvgPool2d", arguments, 1);
  return globalPooling("globalAvgPool2d", options, imageAxes, (x) => x.mean([1, 2]));
}

/** The largest over each image: `[n, height, width, channels]` becomes `[n, channels]`. */
export function globalMaxPool2d(options: LayerOptions = {}): Layer {
  checkArguments("globalMaxPool2d", arguments, 1);
  return globalPooling("globalMaxPool2d", options, imageAxes, (x) => x.max([1, 2]));
}

/** Options of {@linkcode upsampling1d} and {@linkcode upsampling2d}. */
export interface UpsamplingOptions extends LayerOptions {
  /** How many times larger; 2 unless given. */
  size?: PerAxis;
  /** `"nearest"` unless given. */
  interpolation?: "nearest" | "bilinear";
}

function upsampler(kind: string, options: UpsamplingOptions, rank: 1 | 2): (images: Tensor) => Tensor {
  const { size = 2, interpolation = "nearest" } = checkLayerOptions(kind, options, ["size", "interpolation"]);
  const [rows, columns = 1] = perAxis(kind, "size", size, rank);
  checkChoice(kind, "interpolation", interpolation, ["nearest", "bilinear"]);
  return (x) => {
    const [n, height, width, channels] = x.shape;
    const resizes = interpolation === "bilinear" || (modes.exporter && !x.masks);
    if (resizes) return ops.resize(x, [height * rows, width * columns], { mode: interpolation });
    // As a broadcast, whose gradient is a plain sum rather than a scatter.
    return x.reshape([n, height, 1, width, 1, channels]).broadcastTo([n, height, rows, width, columns, channels])
      .reshape([n, x.size > 0 ? -1 : height * rows, width * columns, channels]);
  };
}

/** Lengthens sequences `[n, steps, channels]` by a whole factor. */
export function upsampling1d(options: UpsamplingOptions = {}): Layer {
  checkArguments("upsampling1d", arguments, 1);
  const enlarge = upsampler("upsampling1d", options, 1);
  return stateless("upsampling1d", options, (x) => enlarge(x.unsqueeze(2)).squeeze(2), sequenceAxes);
}

/** Enlarges images `[n, height, width, channels]` by whole factors. */
export function upsampling2d(options: UpsamplingOptions = {}): Layer {
  checkArguments("upsampling2d", arguments, 1);
  return stateless("upsampling2d", options, upsampler("upsampling2d", options, 2), imageAxes);
}
