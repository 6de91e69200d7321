// Layers with one input and no weights.

import { fusedIfEager } from "../../graph/composite.ts";
import { asFloat } from "../../ops/create.ts";
import { maskOf } from "../../ops/mask.ts";
import { packed } from "../../ops/padding/packing.ts";
import { masksInShape } from "../../ops/padding/reshaping.ts";
import { lengthsOf, sequenceMask } from "../../ops/padding/views.ts";
import { sequenceAxes } from "../../ops/window.ts";
import { checkArguments, checkInteger, checkList, checkNumber, shapeMismatch, shown } from "../../tensor/arguments.ts";
import { type Shape, sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { type Activation, checkActivation } from "../activations.ts";
import type { Layer, LayerOptions } from "../layer.ts";
import { checkLayerOptions, checkRate, stateless } from "./builtin.ts";
import * as ops from "../../ops/mod.ts";

/** Options of {@linkcode activation}. */
export interface ActivationOptions extends LayerOptions {
  /** A name or a function. */
  activation: Activation;
}

/** An activation as a layer of its own. */
export function activation(options: ActivationOptions): Layer {
  const kind = "activation";
  checkArguments(kind, arguments, 1);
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
  checkArguments(kind, arguments, 1);
  const rate = checkRate(kind, "rate", checkLayerOptions(kind, options, ["rate"]).rate);
  return stateless(kind, options, (x, { training }) => training && rate > 0 ? ops.dropout(asFloat(x), rate) : x);
}

/** Makes each sample one row. */
export function flatten(options: LayerOptions = {}): Layer {
  checkArguments("flatten", arguments, 1);
  checkLayerOptions("flatten", options, []);
  return stateless("flatten", options, (x) => reshapeSamples(x, [x.shape[0] ?? 1, sizeOf(x.shape, 1)]));
}

/** Options of {@linkcode reshape}. */
export interface ReshapeOptions extends LayerOptions {
  /** The new shape of one sample. One size may be -1, to be worked out. */
  targetShape: Shape;
}

/** Gives each sample another shape. */
export function reshape(options: ReshapeOptions): Layer {
  const kind = "reshape";
  checkArguments(kind, arguments, 1);
  const { targetShape } = checkLayerOptions(kind, options, ["targetShape"]);
  const sizes = Array.from(
    checkList(kind, "targetShape", targetShape),
    (size) => size === -1 ? size : checkInteger(kind, "each size but -1", size, 1),
  );
  return stateless(kind, options, (x) => {
    const elements = sizeOf(x.shape, 1);
    const shape = sizes.map((size) => size === -1 ? elements / -sizeOf(sizes) : size);
    if (shape.every((size) => Number.isInteger(size) && size >= 0) && sizeOf(shape) === elements) {
      return reshapeSamples(x, [x.shape[0], ...shape], sizes[0] === -1);
    }
    throw shapeMismatch(kind, `cannot give a sample of shape ${shown(x.shape.slice(1))} the shape ${shown(sizes)}`);
  });
}

/** `regroups` says that the first size of a sample was left open, so that it is a number of steps. */
function reshapeSamples(x: Tensor, shape: Shape, regroups = false): Tensor {
  if (!x.masks || shape.length < 2) return ops.reshape(x, shape);
  const masks = masksInShape(x, shape, 1), real = regroups ? maskOf(x) : undefined;
  if (masks && !(real && masks.some(({ steps }) => steps.axis > 1))) return ops.reshape(x, shape.with(1, -1));
  // Steps that are cut in any other way have a fixed number, and are features.
  const values = ops.withMask(x, null);
  if (!real) return values.reshape(shape);
  // As in frame stacking. The last group is filled up with zeros.
  const starts = ops.arange(shape[1]).mul(sizeOf(shape, 2)), ends = lengthsOf(real).mul(sizeOf(x.shape, 2));
  return ops.withMask(packed(values, sequenceMask(real)).reshape(shape), starts.less(ends));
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
  checkArguments(kind, arguments, 1);
  const { scale, offset = 0 } = checkLayerOptions(kind, options, ["scale", "offset"]);
  checkNumber(kind, "scale", scale);
  checkNumber(kind, "offset", offset);
  const rescale = (x: Tensor) => asFloat(x).mul(scale).add(offset), settings = `${scale} ${offset}`;
  return stateless(kind, options, (x) => fusedIfEager(kind, settings, [x], rescale));
}

/** Options of {@linkcode masking}. */
export interface MaskingOptions extends LayerOptions {
  /** 0 unless given. */
  maskValue?: number;
}

/** Marks as padding, and zeroes, each step of `[n, steps, features]` whose features all equal `maskValue`. */
export function masking(options: MaskingOptions = {}): Layer {
  const kind = "masking";
  checkArguments(kind, arguments, 1);
  const value = checkNumber(kind, "maskValue", checkLayerOptions(kind, options, ["maskValue"]).maskValue ?? 0);
  return stateless(kind, options, (x) => {
    const isData = ops.withMask(x, null).notEqual(value).max(2), given = maskOf(x);
    return ops.withMask(x, given ? isData.mul(given) : isData);
  }, sequenceAxes);
}
