// Resizing works on one axis at a time. Where each output reads, and with what weights, is worked out on the host.

import * as ops from "../../ops/mod.ts";
import { isFloat } from "../../tensor/dtype.ts";
import { checkShape } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { flag, float, floats, ints, oneOf } from "../graph/attributes.ts";
import { type AttributesOf, type Call, operator, type Operators } from "../graph/operator.ts";
import { along, axesOf, inStorageOrder } from "./layout.ts";

interface Stretch {
  readonly axis: number;
  readonly input: number;
  readonly output: number;
  /** The output's size before it was rounded: the input's times the scale. */
  readonly exact: number;
  /** The region of the input to take, as fractions of it. */
  readonly from: number;
  readonly to: number;
}

/** The tables take up to 100 bytes for each place on an axis, which no device's limit on memory counts. */
const longestAxis = 2 ** 22;

const halfPixel = (i: number, { input, exact }: Stretch) => (i + 0.5) * input / exact - 0.5;

/** The place in the input of output `i`. Each multiplies before it divides, so that a tie is exact. */
const placings = {
  half_pixel: halfPixel,
  half_pixel_symmetric: (i: number, s: Stretch) => s.input / 2 * (1 - s.output / s.exact) + halfPixel(i, s),
  pytorch_half_pixel: (i: number, s: Stretch) => s.output > 1 ? halfPixel(i, s) : 0,
  tf_half_pixel_for_nn: (i: number, s: Stretch) => (i + 0.5) * s.input / s.exact,
  align_corners: (i: number, { input, output }: Stretch) => output === 1 ? 0 : i * (input - 1) / (output - 1),
  asymmetric: (i: number, { input, exact }: Stretch) => i * input / exact,
  tf_crop_and_resize: (i: number, { input, output, from, to }: Stretch) =>
    (from + (to - from) * (output === 1 ? 0.5 : i / (output - 1))) * (input - 1),
};

const roundings = {
  round_prefer_floor: (place: number) => Math.ceil(place - 0.5),
  round_prefer_ceil: (place: number) => Math.floor(place + 0.5),
  floor: Math.floor,
  ceil: Math.ceil,
};

const resizeAttributes = {
  mode: oneOf("nearest", "linear", "cubic", "bilinear"),
  coordinate_transformation_mode: oneOf(...Object.keys(placings) as (keyof typeof placings)[]),
  nearest_mode: oneOf(...Object.keys(roundings) as (keyof typeof roundings)[]),
  keep_aspect_ratio_policy: oneOf("stretch", "not_larger", "not_smaller"),
  cubic_coeff_a: float(-0.75),
  exclude_outside: flag(false),
  antialias: flag(false),
  extrapolation_value: float(0),
  axes: ints(undefined),
  scales: floats(undefined),
};
type Settings = AttributesOf<typeof resizeAttributes>;

/** Keys's cubic: the weight of a cell at a distance of at most 1, and of one from 1 to 2 away. */
export const cubicPieces = (
  a: number,
): [near: number[], far: number[]] => [[a + 2, -a - 3, 0, 1], [a, -5 * a, 8 * a, -4 * a]];

function weightAt(distance: number, { mode, cubic_coeff_a }: Settings): number {
  if (mode !== "cubic") return Math.max(0, 1 - distance);
  return distance >= 2
    ? 0
    : cubicPieces(cubic_coeff_a)[Number(distance > 1)].reduce((sum, term) => sum * distance + term);
}

function interpolate(
  call: Call,
  x: Tensor,
  axis: number,
  places: Float64Array,
  stretch: Stretch,
  settings: Settings,
): Tensor {
  const { input, output, exact } = stretch, inside = (cell: number) => Math.max(0, Math.min(input - 1, cell));
  if (settings.mode === "nearest") {
    // The oldest form rounds down when it enlarges, and up when it shrinks.
    const rounding = call.opset >= 11 ? settings.nearest_mode : exact < input ? "ceil" : "floor";
    // In f32, as the scale is: 3 over 0.6 must come to 5.
    return ops.take(x, Int32Array.from(places, (place) => inside(roundings[rounding](Math.fround(place)))), axis);
  }
  const widening = settings.antialias ? Math.max(1, input / exact) : 1;
  const reach = Math.ceil((settings.mode === "cubic" ? 2 : 1) * widening);
  const taps = Array.from({ length: 2 * reach }, (_, tap) => {
    const cells = places.map((place) => Math.floor(place) + tap + 1 - reach);
    const weights = cells.map((cell, i) => {
      return settings.exclude_outside && cell !== inside(cell)
        ? 0
        : weightAt(Math.abs(cell - places[i]) / widening, settings);
    });
    return { cells, weights };
  });
  const totals = places.map((_, i) => taps.reduce((total, { weights }) => total + weights[i], 0));
  return taps.map(({ cells, weights }) => {
    const shares = call.constant([output], "f32", Float32Array.from(weights, (weight, i) => weight / (totals[i] || 1)));
    return ops.take(x, Int32Array.from(cells, inside), axis).mul(along(shares, axis, x.shape.length));
  }).reduce((sum, term) => sum.add(term));
}

function stretchesOf(call: Call, settings: Settings): Stretch[] {
  const x = call.value(0), axes = settings.axes?.map((axis) => call.axis(axis)) ?? axesOf(x);
  const listed = (input: number) => call.has(input) && call.value(input).size > 0 ? call.numbers(input) : undefined;
  const sizes = listed(3), scales = settings.scales ?? listed(call.opset < 11 || call.step.type === "Upsample" ? 1 : 2);
  const roi = settings.coordinate_transformation_mode === "tf_crop_and_resize" ? listed(1) : undefined;
  const given = sizes ?? scales ?? [];
  if (given.length !== axes.length || !given.every((each, i) => each > 0 || each === x.shape[axes[i]])) {
    call.fail("it needs a size or a scale above 0 for each axis");
  }
  const policy = sizes ? settings.keep_aspect_ratio_policy : "stretch";
  const common = (policy === "not_larger" ? Math.min : Math.max)(...axes.map((axis, i) => given[i] / x.shape[axis]));
  const stretches = axes.map((axis, i) => {
    const input = x.shape[axis], exact = policy !== "stretch" ? input * common : sizes ? given[i] : input * given[i];
    // A scale is an f32, and so is its product: 10 times 0.7 must come to 7.
    const output = sizes ? Math.round(exact) : Math.floor(Math.fround(exact));
    return { axis, input, exact, output, from: roi?.[i] ?? 0, to: roi?.[i + axes.length] ?? 1 };
  });
  checkShape("Resize", stretches.reduce((shape, { axis, output }) => shape.with(axis, output), x.shape));
  const changed = stretches.filter(({ input, exact, from, to }) => exact !== input || from !== 0 || to !== 1);
  if (changed.some(({ output }) => output > longestAxis)) call.refuse(`resizing an axis to more than ${longestAxis}`);
  return changed;
}

function resize(call: Call, settings: Settings): Tensor {
  const x = call.input(0), stretches = stretchesOf(call, settings);
  const placing = call.opset < 11 || call.step.type === "Upsample"
    ? "asymmetric"
    : settings.coordinate_transformation_mode;
  return inStorageOrder([x], ([stored], place) => {
    const masks: Tensor[] = [];
    const resized = stretches.reduce((y, stretch) => {
      const axis = place(stretch.axis),
        places = new Float64Array(stretch.output).map((_, i) => placings[placing](i, stretch));
      if (placing === "tf_crop_and_resize") {
        const isInside = Uint8Array.from(places, (at) => Number(at >= 0 && at <= stretch.input - 1));
        masks.push(along(call.constant([stretch.output], "bool", isInside), axis, x.shape.length));
      }
      return interpolate(call, y, axis, places, stretch, settings);
    }, stored);
    const y = masks.reduce((kept, mask) => ops.where(mask, kept, settings.extrapolation_value), resized);
    // A cubic overshoots.
    const [least, most] = x.dtype === "u8" ? [0, 255] : x.dtype === "i8" ? [-128, 127] : [];
    return ops.cast(isFloat(x.dtype) || y.dtype === x.dtype ? y : ops.clamp(ops.round(y), least, most), x.dtype);
  });
}

export const resizing: Operators = {
  Resize: operator(resizeAttributes, resize, { settings: [1, 2, 3] }),
  Upsample: operator(resizeAttributes, resize, { settings: [1] }),
};
