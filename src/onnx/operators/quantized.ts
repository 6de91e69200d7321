// Quantised operators. Integer products are exact, but are no quicker than those of floats.

import { Elementwise } from "../../ops/elementwise.ts";
import * as ops from "../../ops/mod.ts";
import { narrow } from "../../ops/shape.ts";
import { type Dtype, integerRange } from "../../tensor/dtype.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { dtypeIfAny, ignored, int } from "../graph/attributes.ts";
import { type Call, operator, type Operators } from "../graph/operator.ts";
import { type ConvAttributes, convAttributes, convolveByProduct, kernelLast } from "./conv.ts";
import { formula } from "./elementwise.ts";
import { along, channelsFirst, channelsLast, inStorageOrder } from "./layout.ts";
import { slidesOf } from "./window.ts";

/** A sum of this many products of two differences of bytes stays below 2^24, so f32 holds it exactly. */
const exactTerms = 256;

/** Both hold whole numbers from -255 to 255, as f32. The result is i32. */
function exactProduct(a: Tensor, b: Tensor): Tensor {
  const inner = a.shape[a.shape.length - 1];
  return Array.from({ length: Math.max(1, Math.ceil(inner / exactTerms)) }, (_, part) => {
    const first = part * exactTerms, count = Math.min(exactTerms, inner - first);
    const left = narrow("run", a, a.shape.length - 1, first, count);
    return ops.cast(ops.matmul(left, narrow("run", b, Math.max(0, b.shape.length - 2), first, count)), "i32");
  }).reduce((sum, part) => sum.add(part));
}

/** A scale or zero point that is one for the whole tensor, or a vector along `axis`, or already shaped to broadcast. */
function perEntry(values: Tensor, axis: number, rank: number): Tensor {
  if (values.size === 1) return values.reshape([]);
  return values.shape.length === 1 ? along(values, (axis + rank) % rank, rank) : values;
}

/** An input less its zero point, as f32. For a weight that is worked out once. */
function centered(call: Call, input: number, zero: number, axis: number, arrange = (x: Tensor) => x): Tensor {
  return call.prepare(`input ${input}`, call.has(zero) ? [input, zero] : [input], (quantized, point) => {
    const x = ops.cast(arrange(quantized), "f32");
    return [point ? x.sub(ops.cast(perEntry(point, axis, x.shape.length), "f32")) : x];
  })[0];
}

/** The inputs are named by position: the data, its zero point, the weights and theirs. */
function integerProduct(call: Call, [a, aZero, b, bZero]: number[]): Tensor {
  return exactProduct(centered(call, a, aZero, -2), centered(call, b, bZero, -1));
}

/** Channels last. It avoids the convolution kernels, whose quicker methods round. */
function integerConv(call: Call, [x, xZero, w, wZero]: number[], given: ConvAttributes): Tensor {
  const slides = slidesOf(call, call.value(w).shape.slice(2), given);
  const images = centered(call, x, xZero, -1, channelsLast);
  return convolveByProduct(images, centered(call, w, wZero, -1, kernelLast), slides, given.group, exactProduct);
}

/** Rounds, shifts and saturates. */
function toInteger(call: Call, x: Tensor, zero: Tensor | number, dtype: Dtype): Tensor {
  if (dtype !== "i8" && dtype !== "u8") call.refuse(`quantising to ${dtype}`);
  const [least, end] = integerRange[dtype];
  return ops.cast(ops.clamp(ops.round(ops.cast(x, "f32")).add(zero), least, end - 1), dtype);
}

/** From the sums of the QLinear operators to their outputs. `axis` is that of the first input's scale. */
function requantized(call: Call, sums: Tensor, axis: number): Tensor {
  const [a, b, y] = [[1, axis], [4, -1], [6, -1]].map(([input, along]) => {
    return ops.cast(perEntry(call.input(input), along, sums.shape.length), "f32");
  });
  return toInteger(
    call,
    ops.cast(sums, "f32").mul(a.mul(b).div(y)),
    perEntry(call.input(7), -1, sums.shape.length),
    call.value(7).dtype,
  );
}

/** `fn` of the data, its scale and its zero point, whether those are for the tensor, an axis or blocks. */
function withScales(
  call: Call,
  given: { axis: number; block_size: number },
  fn: (...inputs: Tensor[]) => Tensor,
): Tensor {
  const x = call.input(0), rank = x.shape.length;
  const scales = [call.input(1), call.optional(2) ?? ops.zeros([], { dtype: "i32", device: x.device })].map(
    (values) => {
      if (values.size === 1) return values.reshape([]);
      const axis = call.axis(given.axis);
      if (given.block_size === 0) return along(values, axis, rank);
      return ops.take(values, new Int32Array(x.shape[axis]).map((_, i) => Math.floor(i / given.block_size)), axis);
    },
  );
  return inStorageOrder([x, ...scales], (stored) => fn(...stored));
}

const dequantize = new Elementwise((x, scale, zero) => x.sub(zero).mul(scale));
const linearAttributes = { axis: int(1), block_size: int(0), output_dtype: dtypeIfAny };
const scales = { settings: [1, 4, 6] };

export const quantized: Operators = {
  QuantizeLinear: operator({ ...linearAttributes, precision: dtypeIfAny, saturate: ignored }, (call, given) => {
    const dtype = call.has(2) ? call.value(2).dtype : given.output_dtype ?? "u8";
    const precision = given.precision ?? call.value(1).dtype;
    return withScales(call, given, (x, scale, zero) => {
      return toInteger(call, ops.cast(x, precision).div(ops.cast(scale, precision)), zero, dtype);
    });
  }, scales),
  DequantizeLinear: operator(linearAttributes, (call, given) => {
    return withScales(
      call,
      given,
      (x, scale, zero) => formula(dequantize, given.output_dtype ?? scale.dtype)(x, ops.detach(scale), zero),
    );
  }, scales),
  DynamicQuantizeLinear: operator({}, (call) => {
    const x = call.input(0), seen = x.size > 0 ? x : ops.zeros([], { dtype: x.dtype, device: x.device });
    const least = ops.minimum(ops.min(seen), 0), range = ops.maximum(ops.max(seen), 0).sub(least);
    const scale = ops.where(ops.equal(range, 0), 1, range.div(255));
    const zero = toInteger(call, ops.neg(least).div(scale), 0, "u8");
    return [inStorageOrder([x], ([stored]) => toInteger(call, stored.div(scale), zero, "u8")), scale, zero];
  }),
  MatMulInteger: operator({}, (call) => integerProduct(call, [0, 2, 1, 3])),
  ConvInteger: operator(convAttributes, (call, given) => channelsFirst(integerConv(call, [0, 2, 1, 3], given))),
  QLinearMatMul: operator({}, (call) => requantized(call, integerProduct(call, [0, 2, 3, 5]), -2), scales),
  QLinearConv: operator(convAttributes, (call, given) => {
    const sums = integerConv(call, [0, 2, 3, 5], given);
    return channelsFirst(requantized(call, call.has(8) ? sums.add(call.input(8)) : sums, -1));
  }, scales),
};
