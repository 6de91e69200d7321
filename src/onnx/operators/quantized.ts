// Quantised operators. Integer products are exact, but are no quicker than those of floats.

import { along, sliceAxis } from "../../ops/axes.ts";
import { byteProduct } from "../../ops/matmul.ts";
import * as ops from "../../ops/mod.ts";
import { byteConvolution, byteRangeOf, fromIntegers, toBytes } from "../../ops/affine_quantization.ts";
import { inStorageOrder } from "../../ops/storage_order.ts";
import type { Dtype } from "../../tensor/dtype.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { dtypeIfAny, ignored, int } from "../graph/attributes.ts";
import { type AttributesOf, type Call, operator, type Operators } from "../graph/operator.ts";
import { convAttributes, kernelLast } from "./conv.ts";
import { channelsFirst, channelsLast } from "./layout.ts";
import { slidesOf } from "./window.ts";

/** A scale or zero point that is one for the whole tensor, or a vector along `axis`, or already shaped to broadcast. */
function perEntry(values: Tensor, axis: number, { shape: { length: rank } }: Tensor): Tensor {
  if (values.size === 1) return values.reshape([]);
  return values.shape.length === 1 ? along(values, (axis + rank) % rank, rank) : values;
}

/** `x` less the zero point that is the input `zero`, as f32. */
function centered(call: Call, x: Tensor, zero: number, axis: number): Tensor {
  return call.has(zero) ? x.cast("f32").sub(perEntry(call.input(zero), axis, x)) : x.cast("f32");
}

/** The inputs are named by position: the data, its zero point, the weights and theirs. */
function integerProduct(call: Call, [a, aZero, b, bZero]: number[]): Tensor {
  return byteProduct(centered(call, call.input(a), aZero, -2), centered(call, call.input(b), bZero, -1));
}

function integerConv(call: Call, [x, xZero, w, wZero]: number[], given: AttributesOf<typeof convAttributes>): Tensor {
  const images = centered(call, channelsLast(call.input(x)), xZero, -1);
  const kernel = centered(call, kernelLast(call.input(w)), wZero, -1);
  return byteConvolution(images, kernel, slidesOf(call, kernel.shape.slice(0, -2), given), given.group);
}

function checkBytes(call: Call, dtype: Dtype): "i8" | "u8" {
  return dtype === "i8" || dtype === "u8" ? dtype : call.refuse(`quantising to ${dtype}`);
}

/** From the sums of the QLinear operators to their outputs. `axis` is that of the first input's scale. */
function requantized(call: Call, sums: Tensor, axis: number): Tensor {
  const [a, b, y, zero] = [1, 4, 6, 7].map((input) => perEntry(call.input(input), input === 1 ? axis : -1, sums));
  return toBytes(sums.cast("f32").mul(a.cast("f32").mul(b).div(y)), zero, checkBytes(call, zero.dtype));
}

const linearAttributes = { axis: int(1), block_size: int(0), output_dtype: dtypeIfAny };

/** `fn` of the data, its scale and its zero point, whether those are for the tensor, an axis or blocks. */
function withScales(
  call: Call,
  given: AttributesOf<typeof linearAttributes>,
  fn: (...inputs: Tensor[]) => Tensor,
): Tensor {
  const x = call.input(0), zero = call.optional(2) ?? ops.zeros([], { dtype: "i32", device: x.device });
  const scales = [call.input(1), zero].map((values) => {
    if (values.size === 1) return values.reshape([]);
    const axis = call.axis(given.axis);
    if (given.block_size === 0) return perEntry(values, axis, x);
    return sliceAxis(ops.repeat(values, Math.min(given.block_size, x.shape[axis]), axis), axis, 0, x.shape[axis]);
  });
  return inStorageOrder([x, ...scales], (stored) => fn(...stored));
}

const scales = { settings: [1, 4, 6] };

export const quantized: Operators = {
  QuantizeLinear: operator({ ...linearAttributes, precision: dtypeIfAny, saturate: ignored }, (call, given) => {
    const dtype = checkBytes(call, call.has(2) ? call.value(2).dtype : given.output_dtype ?? "u8");
    const precision = given.precision ?? call.value(1).dtype;
    return withScales(
      call,
      given,
      (x, scale, zero) => toBytes(x.cast(precision).div(scale.cast(precision)), zero, dtype),
    );
  }, scales),
  DequantizeLinear: operator(linearAttributes, (call, given) => {
    return withScales(
      call,
      given,
      (x, scale, zero) => fromIntegers(x, scale, zero).cast(given.output_dtype ?? scale.dtype),
    );
  }, scales),
  DynamicQuantizeLinear: operator({}, (call) => {
    const [scale, zero] = byteRangeOf(call.input(0));
    return [inStorageOrder([call.input(0)], ([x]) => toBytes(x.div(scale), zero, "u8")), scale, zero];
  }),
  MatMulInteger: operator({}, (call) => integerProduct(call, [0, 2, 1, 3])),
  ConvInteger: operator(convAttributes, (call, given) => channelsFirst(integerConv(call, [0, 2, 1, 3], given))),
  QLinearMatMul: operator({}, (call) => requantized(call, integerProduct(call, [0, 2, 3, 5]), -2), scales),
  QLinearConv: operator(convAttributes, (call, given) => {
    const sums = integerConv(call, [0, 2, 3, 5], given);
    return channelsFirst(requantized(call, call.has(8) ? sums.add(call.input(8)) : sums, -1));
  }, scales),
};
