// Layers that change each image `[n, height, width, channels]` at random in training. They are ordinary ops, so they
// run on the device, inside the step.

import { asFloat } from "../../ops/create.ts";
import * as ops from "../../ops/mod.ts";
import { imageAxes, type PerAxis, perAxis } from "../../ops/window.ts";
import {
  checkArguments,
  checkChoice,
  checkInteger,
  checkNumber,
  invalidArgument,
  shapeMismatch,
  shown,
} from "../../tensor/arguments.ts";
import { checkUnmasked } from "../../tensor/mask.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { Layer, LayerOptions } from "../layer.ts";
import { checkLayerOptions, stateless } from "./builtin.ts";

type Change = (images: Tensor) => Tensor;
type Bounds = readonly [low: number, high: number];

function augmentation(kind: string, options: LayerOptions, inTraining: Change, otherwise: Change): Layer {
  return stateless(kind, options, (x, { training }) => {
    if (!training) return otherwise(x);
    // Each row takes a draw, so padding would shift those of the real ones.
    checkUnmasked(kind, x);
    return inTraining(x);
  }, imageAxes);
}

/** An f32 for each image, as `[n, 1, 1, 1]`. */
function drawFor(images: Tensor, [low, high]: Bounds): Tensor {
  return ops.rand([images.shape[0], 1, 1, 1], { dtype: "f32" }).mul(high - low).add(low);
}

function checkBounds(kind: string, name: string, given: readonly number[]): Bounds {
  if (!Array.isArray(given) || given.length !== 2) {
    throw invalidArgument(kind, `${name} must be [low, high], not ${shown(given)}`);
  }
  const low = checkNumber(kind, `the low end of ${name}`, given[0]);
  return [low, checkNumber(kind, `the high end of ${name}`, given[1], low)];
}

const flippedAxes = { horizontal: [2], vertical: [1], horizontalAndVertical: [2, 1] };

/** Options of {@linkcode randomFlip}. */
export interface RandomFlipOptions extends LayerOptions {
  /** `"horizontal"` swaps left and right. Both ways unless given, as in Keras. */
  mode?: "horizontal" | "vertical" | "horizontalAndVertical";
}

/**
 * In training, mirrors half of the images.
 *
 * @example
 * ```ts
 * gb.layers.randomFlip({ mode: "horizontal" }).apply(gb.rand([4, 8, 8, 3]), { training: true });
 * ```
 */
export function randomFlip(options: RandomFlipOptions = {}): Layer {
  const kind = "randomFlip";
  checkArguments(kind, arguments, 1);
  const { mode = "horizontalAndVertical" } = checkLayerOptions(kind, options, ["mode"]);
  const axes = flippedAxes[checkChoice(kind, "mode", mode, Object.keys(flippedAxes) as typeof mode[])];
  const flip = (x: Tensor, axis: number) => ops.where(drawFor(x, [0, 1]).less(0.5), x.flip(axis), x);
  return augmentation(kind, options, (x) => axes.reduce(flip, x), (x) => x);
}

/** Options of {@linkcode randomCrop}. */
export interface RandomCropOptions extends LayerOptions {
  /** Of the output; the input's unless given. */
  height?: number;
  /** Of the output; the input's unless given. */
  width?: number;
  /** Rows and columns of zeros to add on every side first. Alone, it shifts each image by up to that many. */
  padding?: PerAxis;
}

/** Cuts a window out of each image: in training at a random place, and otherwise in the middle. */
export function randomCrop(options: RandomCropOptions): Layer {
  const kind = "randomCrop";
  checkArguments(kind, arguments, 1);
  const { height, width, padding } = checkLayerOptions(kind, options, ["height", "width", "padding"]);
  if ((height ?? width ?? padding) === undefined) throw invalidArgument(kind, "give height and width, or padding");
  for (const [name, size] of Object.entries({ height, width })) checkInteger(kind, name, size ?? 1, 1);
  const margins = perAxis(kind, "padding", padding ?? 0, 2, 0);
  const cropping = (crop: (padded: Tensor, size: number[], spare: number[]) => Tensor) => (x: Tensor) => {
    const size = [height ?? x.shape[1], width ?? x.shape[2]];
    const spare = size.map((cells, axis) => x.shape[axis + 1] + 2 * margins[axis] - cells);
    if (spare.some((cells) => cells < 0)) {
      throw shapeMismatch(kind, `a window of ${shown(size)} does not fit in images of ${shown(x.shape.slice(1, 3))}`);
    }
    return crop(padding ? ops.pad(x, [0, ...margins, 0].map((cells) => [cells, cells])) : x, size, spare);
  };
  return augmentation(kind, options, cropping(cropAtRandom), cropping(cropMiddle));
}

function cropMiddle(x: Tensor, [height, width]: number[], spare: number[]): Tensor {
  const [top, left] = spare.map((cells) => Math.floor(cells / 2));
  return x.slice([0, top, left], [null, top + height, left + width]);
}

function cropAtRandom(x: Tensor, size: number[], spare: number[]): Tensor {
  const [n, height, width, channels] = x.shape;
  const [top, left] = spare.map((cells) => drawFor(x, [0, cells + 1]).cast("i32").minimum(cells).squeeze(3));
  const rows = ops.arange(n).reshape([n, 1, 1]).mul(height).add(top).add(ops.arange(size[0]).unsqueeze(1));
  return x.reshape([n * height * width, channels]).take(rows.mul(width).add(left).add(ops.arange(size[1])));
}

/** Options of {@linkcode randomRotation}. */
export interface RandomRotationOptions extends LayerOptions {
  /** The most either way, in whole turns: 0.1 is 36 degrees. Or `[low, high]`, where positive is counter-clockwise. */
  factor: number | readonly number[];
  /** What fills the corners: `"reflect"` unless given, the `"nearest"` cell, or a `"constant"` 0. */
  fillMode?: "reflect" | "nearest" | "constant";
  /** `"bilinear"` unless given. */
  interpolation?: "bilinear" | "nearest";
}

const paddings = { reflect: "reflection", nearest: "border", constant: "zeros" } as const;

/** In training, turns each image about its centre by a random angle. */
export function randomRotation(options: RandomRotationOptions): Layer {
  const kind = "randomRotation";
  checkArguments(kind, arguments, 1);
  checkLayerOptions(kind, options, ["factor", "fillMode", "interpolation"]);
  const { factor, fillMode = "reflect", interpolation = "bilinear" } = options;
  const turns = Array.isArray(factor) ? factor : [-checkNumber(kind, "factor", factor, 0, 1), factor];
  const bounds = checkBounds(kind, "factor", turns);
  const sampling = {
    padding: paddings[checkChoice(kind, "fillMode", fillMode, Object.keys(paddings) as typeof fillMode[])],
    mode: checkChoice(kind, "interpolation", interpolation, ["bilinear", "nearest"] as const),
  };
  const rotate = (images: Tensor) => {
    const [, height, width] = images.shape, angle = drawFor(images, bounds).mul(2 * Math.PI);
    const fromCentre = (size: number) => ops.arange(size, { dtype: "f32" }).sub((size - 1) / 2);
    const x = fromCentre(width).reshape([width, 1]), y = fromCentre(height).reshape([height, 1, 1]);
    const [cos, sin] = [angle.cos(), angle.sin()];
    const grid = [x.mul(cos).sub(y.mul(sin)).mul(2 / width), x.mul(sin).add(y.mul(cos)).mul(2 / height)];
    return ops.gridSample(asFloat(images), ops.concat(grid, 3), sampling);
  };
  return augmentation(kind, options, rotate, asFloat);
}

/** Options of {@linkcode randomColor}. With none of the first four, all but `hue` are 0.2. */
export interface RandomColorOptions extends LayerOptions {
  /** Multiplies each image by 1 plus or minus at most this. */
  brightness?: number;
  /** Likewise for the distance from the image's mean grey. */
  contrast?: number;
  /** Likewise for the distance from each pixel's own grey. */
  saturation?: number;
  /** The most to turn the hue either way, in whole turns, up to 0.5. */
  hue?: number;
  /** `[low, high]`: the values of black and of white, to which results are clamped. Without it black is 0. */
  valueRange?: readonly number[];
}

const colorChanges = ["brightness", "contrast", "saturation", "hue"] as const;

function greyOf(x: Tensor): Tensor {
  if (x.shape[3] !== 3) return x.mean(3, { keepDims: true });
  const [red, green, blue] = ops.split(x, [1, 1, 1], 3);
  return red.mul(0.299).add(green.mul(0.587)).add(blue.mul(0.114));
}

/** Through hue, saturation and value. The hue is in sixths of a turn. */
function turnHue(x: Tensor, turns: Tensor): Tensor {
  const [red, green, blue] = ops.split(x, [1, 1, 1], 3);
  const value = red.maximum(green).maximum(blue), chroma = value.sub(red.minimum(green).minimum(blue));
  const between = (a: Tensor, b: Tensor, base: number) => a.sub(b).div(chroma.maximum(1e-12)).add(base);
  const notRed = ops.where(green.equal(value), between(blue, red, 2), between(red, green, 4));
  const hue = ops.where(red.equal(value), between(green, blue, 0), notRed).add(turns.mul(6));
  const place = ops.mod(hue.add(ops.arange(3).mul(-2).add(5)), 6);
  return value.sub(chroma.mul(place.minimum(ops.sub(4, place)).clamp(0, 1)));
}

/** In training, changes each image's brightness, contrast, saturation and hue at random, as torchvision does. */
export function randomColor(options: RandomColorOptions = {}): Layer {
  const kind = "randomColor";
  checkArguments(kind, arguments, 1);
  const { valueRange } = checkLayerOptions(kind, options, [...colorChanges, "valueRange"]);
  const usual = colorChanges.some((name) => options[name] !== undefined) ? 0 : 0.2;
  const [brightness, contrast, saturation, hue] = colorChanges.map((name) =>
    checkNumber(kind, name, options[name] ?? (name === "hue" ? 0 : usual), 0, name === "hue" ? 0.5 : 1)
  );
  const range = valueRange === undefined ? undefined : checkBounds(kind, "valueRange", valueRange);
  const recolor = (images: Tensor) => {
    const channels = images.shape[3];
    if (channels !== 1 && channels !== 3 && saturation + hue > 0) {
      throw shapeMismatch(kind, `saturation and hue need images of 1 or 3 channels, not ${channels}`);
    }
    const stretch = (x: Tensor, most: number, from: (x: Tensor) => ops.TensorOrNumber) => {
      if (most === 0) return x;
      const origin = from(x), stretched = x.sub(origin).mul(drawFor(x, [1 - most, 1 + most])).add(origin);
      return range ? stretched.clamp(...range) : stretched;
    };
    let x = stretch(images.cast("f32"), brightness, () => range?.[0] ?? 0);
    x = stretch(x, contrast, (x) => greyOf(x).mean([1, 2], { keepDims: true }));
    if (channels === 3) x = stretch(x, saturation, greyOf);
    if (channels === 3 && hue > 0) x = turnHue(x, drawFor(x, [-hue, hue]));
    return x.cast(images.dtype);
  };
  return augmentation(kind, options, (x) => recolor(asFloat(x)), asFloat);
}
