// Layers with one input and no weights.

import { asFloat } from "../../ops/create.ts";
import * as ops from "../../ops/mod.ts";
import { withShape } from "../../ops/shape.ts";
import { sequenceAxes } from "../../ops/window.ts";
import { checkInteger, checkList, checkNumber, invalidArgument, shapeMismatch, shown } from "../../tensor/arguments.ts";
import { type Shape, sizeOf } from "../../tensor/layout.ts";
import { type Activation, checkActivation } from "../activations.ts";
import type { Layer, LayerOptions } from "../layer.ts";
import { withMask } from "../masks.ts";
import { checkLayerOptions, rearranging, stateless } from "./builtin.ts";

/** Options of {@linkcode activation}. */
export interface ActivationOptions extends LayerOptions {
  /** A name or a function. */
  activation: Activation;
}

/** An activation as a layer of its own. */
export function activation(options: ActivationOptions): Layer {
  const kind = "activation";
  const activate = checkActivation(kind, checkLayerOptions(kind, options, ["activation"]).activation);
  return stateless(kind, options, (x) => activate(x));
}

/** Options of {@linkcode dropout}. */
export interface DropoutOptions extends LayerOptions {
  /** The share of elements to zero, from 0 up to but not including 1. */
  rate: number;
}

/** In training, zeroes elements at random and scales up the rest. Otherwise it changes nothing. */
export function dropout(options: DropoutOptions): Layer {
  const kind = "dropout";
  const rate = checkNumber(kind, "rate", checkLayerOptions(kind, options, ["rate"]).rate, 0, 1);
  if (rate === 1) throw invalidArgument(kind, "rate must be below 1, or nothing would pass");
  return rearranging(kind, options, (x, { training }) => training && rate > 0 ? ops.dropout(asFloat(x), rate) : x);
}

/** Makes each sample one row. */
export function flatten(options: LayerOptions = {}): Layer {
  checkLayerOptions("flatten", options, []);
  return rearranging("flatten", options, (x) => ops.reshape(x, [x.shape[0] ?? 1, sizeOf(x.shape, 1)]));
}

/** Options of {@linkcode reshape}. */
export interface ReshapeOptions extends LayerOptions {
  /** The new shape of one sample. One size may be -1, to be worked out. */
  targetShape: Shape;
}

/** Gives each sample another shape. */
export function reshape(options: ReshapeOptions): Layer {
  const kind = "reshape";
  const { targetShape } = checkLayerOptions(kind, options, ["targetShape"]);
  const sizes = Array.from(
    checkList(kind, "targetShape", targetShape),
    (size) => size === -1 ? size : checkInteger(kind, "each size but -1", size, 1),
  );
  return rearranging(kind, options, (x) => {
    const elements = sizeOf(x.shape, 1);
    const shape = sizes.map((size) => size === -1 ? elements / -sizeOf(sizes) : size);
    if (shape.every((size) => Number.isInteger(size) && size >= 0) && sizeOf(shape) === elements) {
      return withShape(kind, x, [x.shape[0], ...shape]);
    }
    throw shapeMismatch(kind, `cannot give a sample of shape ${shown(x.shape.slice(1))} the shape ${shown(sizes)}`);
  });
}

/** Options of {@linkcode rescaling}. */
export interface RescalingOptions extends LayerOptions {
  /** 1 / 255 brings bytes into 0 to 1. */
  scale: number;
  /** Added after scaling; 0 unless given. */
  offset?: number;
}

/** `x * scale + offset`, so that a saved model takes raw pixels and the data can stay in bytes. */
export function rescaling(options: RescalingOptions): Layer {
  const kind = "rescaling";
  const { scale, offset = 0 } = checkLayerOptions(kind, options, ["scale", "offset"]);
  checkNumber(kind, "scale", scale);
  checkNumber(kind, "offset", offset);
  return stateless(kind, options, (x) => asFloat(x).mul(scale).add(offset));
}

/** Options of {@linkcode masking}. */
export interface MaskingOptions extends LayerOptions {
  /** 0 unless given. */
  maskValue?: number;
}

/** Marks as padding, and zeroes, each step of `[n, steps, features]` whose features all equal `maskValue`. */
export function masking(options: MaskingOptions = {}): Layer {
  const kind = "masking";
  const value = checkNumber(kind, "maskValue", checkLayerOptions(kind, options, ["maskValue"]).maskValue ?? 0);
  return stateless(kind, options, (x) => {
    const mask = x.notEqual(value).cast("f32").max(2).cast("bool");
    return withMask(ops.where(mask.unsqueeze(2), x, 0), mask);
  }, sequenceAxes);
}
