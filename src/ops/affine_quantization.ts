// Linear quantisation to bytes, and products of what it gives.

import { integerRange } from "../tensor/dtype.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { add, clamp, div, equal, maximum, minimum, mul, sub, where } from "./binary.ts";
import type { Bytes } from "./byte_kernels.ts";
import { byteMatmul } from "./byte_products.ts";
import { cast, detach } from "./convert.ts";
import { zeros } from "./create.ts";
import type { TensorOrNumber } from "./elementwise.ts";
import { max, min } from "./reduce.ts";
import { inStorageOrder } from "./storage_order.ts";
import { neg, round } from "./unary.ts";

/** Integers that stand for `(values - zero) * scale`. The scale broadcasts against them, as the zero point does. */
export interface Quantized extends Bytes {
  readonly scale: Tensor;
}

/**
 * Rounds, shifts and saturates a number of steps. Limits on integers are cheaper, as they need not mind NaN. That is
 * cast to 0, so counting from the least byte makes it the least, as in onnxruntime.
 */
export function toBytes(steps: Tensor, zero: TensorOrNumber, dtype: "i8" | "u8"): Tensor {
  const [least, end] = integerRange[dtype];
  const origin = typeof zero === "number" ? zero - least : least === 0 ? zero : sub(cast(zero, "f32"), least);
  const counted = clamp(cast(add(round(cast(steps, "f32")), origin), "i32"), 0, end - 1 - least);
  return cast(least === 0 ? counted : add(counted, least), dtype);
}

/** The bytes nearest to `x`, laid out as it is. */
export function quantizeTo(x: Tensor, scale: Tensor, zero: Tensor, dtype: "i8" | "u8"): Tensor {
  return inStorageOrder([x, scale, zero], ([x, scale, zero]) => toBytes(div(x, scale), zero, dtype));
}

/** In f32, laid out as the integers are. No gradient reaches the scale. */
export function dequantized({ values, scale, zero }: Quantized): Tensor {
  return inStorageOrder(
    [values, scale, zero],
    ([values, scale, zero]) => mul(sub(cast(values, "i32"), zero), cast(detach(scale), "f32")),
  );
}

/** As u8, with the one scale and zero point that cover the elements of `x`, and 0. */
export function quantizeToRange(x: Tensor): Quantized {
  const seen = x.size > 0 ? x : zeros([], { dtype: x.dtype, device: x.device });
  const least = minimum(min(seen), 0), range = sub(maximum(max(seen), 0), least);
  const scale = where(equal(range, 0), 1, div(range, 255)), zero = toBytes(div(neg(least), scale), 0, "u8");
  return { values: quantizeTo(x, scale, zero, "u8"), scale, zero };
}

/** What an integer sum of products of the two stands for, in f32. No gradient reaches the scales. */
export function scaleOfSums(a: Quantized, b: Quantized): Tensor {
  return mul(cast(detach(a.scale), "f32"), cast(detach(b.scale), "f32"));
}

/** The f32 `matmul` of what the two stand for. Neither scale varies along the axis that is summed over. */
export function quantizedMatmul(op: string, a: Quantized, b: Quantized): Tensor {
  return mul(byteMatmul(op, a, b), scaleOfSums(a, b));
}
