// Linear quantisation to bytes, and exact convolution of such integers.

import { integerRange } from "../tensor/dtype.ts";
import { sizeOf } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { add, clamp, div, equal, maximum, minimum, mul, sub, where } from "./binary.ts";
import { cast, detach } from "./convert.ts";
import { zeros } from "./create.ts";
import type { TensorOrNumber } from "./elementwise.ts";
import { byteProduct } from "./matmul.ts";
import { max, min } from "./reduce.ts";
import { reshape, transpose } from "./shape.ts";
import { neg, round } from "./unary.ts";
import { unfold } from "./unfold.ts";
import type { Slide } from "./window.ts";

/** Rounds, shifts and saturates a number of steps. */
export function toBytes(steps: Tensor, zero: TensorOrNumber, dtype: "i8" | "u8"): Tensor {
  const [least, end] = integerRange[dtype];
  return cast(clamp(add(round(cast(steps, "f32")), zero), least, end - 1), dtype);
}

/** In f32. No gradient reaches the scale. */
export function fromIntegers(x: Tensor, scale: Tensor, zero: Tensor): Tensor {
  return mul(sub(cast(x, "i32"), zero), cast(detach(scale), "f32"));
}

/** The scale and the u8 zero point that cover the elements of `x`, and 0. */
export function byteRangeOf(x: Tensor): [scale: Tensor, zero: Tensor] {
  const seen = x.size > 0 ? x : zeros([], { dtype: x.dtype, device: x.device });
  const least = minimum(min(seen), 0), range = sub(maximum(max(seen), 0), least);
  const scale = where(equal(range, 0), 1, div(range, 255));
  return [scale, toBytes(div(neg(least), scale), 0, "u8")];
}

/** A convolution with the operands and result of `byteProduct`. It avoids the kernels, whose quicker methods round. */
export function byteConvolution(x: Tensor, kernel: Tensor, slides: readonly Slide[], groups: number): Tensor {
  const windows = unfold(x, slides), places = windows.shape.slice(0, -2), rows = sizeOf(places);
  const [perGroup, filters] = kernel.shape.slice(-2), cells = sizeOf(kernel.shape.slice(0, -2));
  const patches = transpose(reshape(windows, [rows, cells, groups, perGroup]), [2, 0, 1, 3]);
  const matrices = transpose(reshape(kernel, [cells * perGroup, groups, filters / groups]), [1, 0, 2]);
  const sums = byteProduct(reshape(patches, [groups, rows, cells * perGroup]), matrices);
  return reshape(transpose(sums, [1, 0, 2]), [...places, filters]);
}
