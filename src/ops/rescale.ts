// Resizing along any axes, one at a time, by each of the conventions for where an output reads.

import { integerRange, isFloat } from "../tensor/dtype.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { along } from "./axes.ts";
import { clamp, where } from "./binary.ts";
import { cast } from "./convert.ts";
import { tensor } from "./create.ts";
import { interpolate, takeNearest } from "./interpolation.ts";
import { round } from "./unary.ts";

export interface Scaling {
  readonly axis: number;
  readonly input: number;
  readonly output: number;
  /** The output's size before it was rounded: the input's times the scale. */
  readonly exact: number;
  /** The region of the input to take, as fractions of it. */
  readonly from: number;
  readonly to: number;
}

const halfPixel = (i: number, { input, exact }: Scaling) => (i + 0.5) * input / exact - 0.5;

/** The place in the input of output `i`. Each multiplies before it divides, so that a tie is exact. */
export const placings = {
  half_pixel: halfPixel,
  half_pixel_symmetric: (i: number, s: Scaling) => s.input / 2 * (1 - s.output / s.exact) + halfPixel(i, s),
  pytorch_half_pixel: (i: number, s: Scaling) => s.output > 1 ? halfPixel(i, s) : 0,
  tf_half_pixel_for_nn: (i: number, s: Scaling) => (i + 0.5) * s.input / s.exact,
  align_corners: (i: number, { input, output }: Scaling) => output === 1 ? 0 : i * (input - 1) / (output - 1),
  asymmetric: (i: number, { input, exact }: Scaling) => i * input / exact,
  tf_crop_and_resize: (i: number, { input, output, from, to }: Scaling) =>
    (from + (to - from) * (output === 1 ? 0.5 : i / (output - 1))) * (input - 1),
};

export const roundings = {
  round_prefer_floor: (place: number) => Math.ceil(place - 0.5),
  round_prefer_ceil: (place: number) => Math.floor(place + 0.5),
  floor: Math.floor,
  ceil: Math.ceil,
};

export interface Sampling {
  readonly placing: keyof typeof placings;
  /** Picks the nearest cell for an axis. Without it, cells are blended. */
  readonly rounding?: (scaling: Scaling) => keyof typeof roundings;
  readonly cubic?: number;
  readonly antialias: boolean;
  readonly excludesOutside: boolean;
  /** What a crop holds beyond the input. */
  readonly fill: number;
}

function rescaleAxis(x: Tensor, scaling: Scaling, places: Float64Array, sampling: Sampling): Tensor {
  const { axis, input, exact } = scaling, { rounding, cubic, antialias, excludesOutside } = sampling;
  const widening = antialias ? Math.max(1, input / exact) : 1;
  if (!rounding) return interpolate(x, axis, places, { cubic, widening, excludesOutside });
  const nearest = roundings[rounding(scaling)];
  // In f32, as the scale is: 3 over 0.6 must come to 5.
  return takeNearest(x, axis, places.map((place) => nearest(Math.fround(place))));
}

/** In the dtype of `x`. */
export function rescale(x: Tensor, scalings: readonly Scaling[], sampling: Sampling): Tensor {
  const masks: Tensor[] = [];
  let y = x;
  for (const scaling of scalings) {
    const places = new Float64Array(scaling.output).map((_, i) => placings[sampling.placing](i, scaling));
    if (sampling.placing === "tf_crop_and_resize") {
      const isInside = Uint8Array.from(places, (at) => Number(at >= 0 && at <= scaling.input - 1));
      masks.push(along(tensor(isInside, { device: x.device }), scaling.axis, x.shape.length));
    }
    y = rescaleAxis(y, scaling, places, sampling);
  }
  for (const mask of masks) y = where(mask, y, sampling.fill);
  if (isFloat(x.dtype) || y.dtype === x.dtype) return cast(y, x.dtype);
  if (x.dtype !== "u8" && x.dtype !== "i8") return cast(round(y), x.dtype);
  // A cubic overshoots.
  const [least, end] = integerRange[x.dtype];
  return cast(clamp(round(y), least, end - 1), x.dtype);
}
