// Turning queries and keys by their positions.

import { concat, split, type Tensor, tensor, where } from "../../../mod.ts";
import { rotatePairs } from "../../ops/position.ts";
import type { Rotary } from "./config.ts";

/** The angle of one unit of a 32-bit integer that wraps at a whole turn. */
const unit = 2 * Math.PI / 2 ** 32;

/**
 * An f32 product would be off by 0.004 at position 100,000. So a frequency is a whole number of units, whose product
 * sheds whole turns exactly by wrapping, and a remainder too small for its rounding to matter.
 */
function anglesAt(positions: Tensor, frequencies: readonly number[]): Tensor {
  const { device } = positions, units = frequencies.map((frequency) => Math.round(frequency / unit));
  const whole = tensor(Int32Array.from(units), { device });
  const remainders = tensor(Float32Array.from(frequencies, (each, i) => each - units[i] * unit), {
    dtype: "f32",
    device,
  });
  return positions.mul(whole).cast("f32").mul(unit).add(positions.cast("f32").mul(remainders));
}

/** Turns `[n, steps, heads, width]`. */
export type Rotate = (x: Tensor) => Tensor;

/** `positions` are `[n, steps]`, and `lengths` those of the whole sequences, `[n]`. */
export function rotation(rotary: Rotary, isInterleaved: boolean, positions: Tensor, lengths?: Tensor): Rotate {
  const { frequencies, magnitude, long } = rotary, places = positions.reshape([...positions.shape, 1, 1]);
  let angles = anglesAt(places, frequencies);
  if (long) {
    const isLong = (lengths ?? positions.max(1).add(1)).greater(long.after).reshape([-1, 1, 1, 1]);
    angles = where(isLong, anglesAt(places, long.frequencies), angles);
  }
  const [cosines, sines] = [angles.cos(), angles.sin()].map((each) => magnitude === 1 ? each : each.mul(magnitude));
  return (x) => {
    const turned = 2 * frequencies.length, still = x.shape[3] - turned;
    if (still === 0) return rotatePairs(x, cosines, sines, isInterleaved);
    const [first, rest] = split(x, [turned, still], -1);
    return concat([rotatePairs(first, cosines, sines, isInterleaved), rest], -1);
  };
}
