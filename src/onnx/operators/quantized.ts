// Quantised operators, on the exact products of bytes.

import {
  dequantized,
  type Quantized,
  quantizeTo,
  quantizeToRange,
  scaleOfSums,
  toBytes,
} from "../../ops/affine_quantization.ts";
import { along } from "../../ops/axes.ts";
import { type Bytes, withoutZero } from "../../ops/byte_kernels.ts";
import { byteConvolution, byteMatmul } from "../../ops/byte_products.ts";
import * as ops from "../../ops/mod.ts";
import { asPacked, type Blocked, type Packed, spread, unpacked } from "../../ops/packed_integers.ts";
import { castInOrder } from "../../ops/storage_order.ts";
import { shown } from "../../tensor/arguments.ts";
import type { Dtype } from "../../tensor/dtype.ts";
import { canBroadcast, sameShape, type Shape, sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { packingKey } from "../file/narrow_integers.ts";
import { dtypeIfAny, flag, ignored, int, ints } from "../graph/attributes.ts";
import { type AttributesOf, type Call, operator, type Operators } from "../graph/operator.ts";
import { convAttributes, kernelLast } from "./conv.ts";
import { channelsFirst, channelsLast } from "./layout.ts";
import { slidesOf } from "./window.ts";

export function isBytes(dtype: Dtype): dtype is "i8" | "u8" {
  return dtype === "i8" || dtype === "u8";
}

export function checkBytes(call: Call, dtype: Dtype): "i8" | "u8" {
  return isBytes(dtype) ? dtype : call.refuse(`quantising to ${dtype}`);
}

/** A scale or zero point that is one for all of `x`, or a vector along `axis`, or already shaped to broadcast. */
export function perEntry(call: Call, given: Tensor, axis: number, x: { shape: Shape }): Tensor {
  if (given.size === 1) return given.reshape([]);
  const rank = x.shape.length, isVector = given.shape.length === 1 && axis >= -rank;
  const shaped = isVector ? along(given, (axis + rank) % rank, rank) : given;
  if (canBroadcast(shaped.shape, x.shape)) return shaped;
  return call.fail(`a scale or zero point of shape ${shown(given.shape)} does not suit ${shown(x.shape)}`);
}

/** `values` with the zero point that is the input `zero`, if the node has it. */
export function bytesOf(call: Call, values: Tensor, zero: number, axis = -1): Bytes {
  if (!isBytes(values.dtype)) call.fail(`it takes i8 or u8, not ${values.dtype}`);
  if (!call.has(zero)) return withoutZero(values);
  const given = call.input(zero);
  if (given.dtype !== values.dtype) call.fail(`the zero point of ${values.dtype} data is ${given.dtype}`);
  return { values, zero: perEntry(call, given, axis, values) };
}

/** The same with a scale. Most operators take the zero point just after it. */
export function quantizedOf(call: Call, values: Tensor, scale: number, zero = scale + 1, axis = -1): Quantized {
  return { ...bytesOf(call, values, zero, axis), scale: perEntry(call, call.input(scale), axis, values) };
}

/** From integer sums, each step of which is `unit`, to the scale at input `scale` and the zero point after it. */
export function requantized(call: Call, sums: Tensor, unit: Tensor, scale: number): Tensor {
  const [step, zero] = [scale, scale + 1].map((input) => perEntry(call, call.input(input), -1, sums));
  return toBytes(sums.cast("f32").mul(unit.div(step)), zero, checkBytes(call, zero.dtype));
}

/** Both are channels last. */
export function convolveBytes(call: Call, x: Bytes, kernel: Bytes, given: AttributesOf<typeof convAttributes>): Tensor {
  const slides = slidesOf(call, kernel.values.shape.slice(0, -2), given, false, x.values.shape.slice(1, -1));
  return byteConvolution(call.step.type, x, kernel, slides, given.group);
}

/** The attribute that the reader adds where the file has integers of 2 or 4 bits. */
export const packing = { [packingKey]: ints(undefined) };

/** An input whose bytes must hold integers of this shape. */
export function packedAt(call: Call, input: number, bits: number, shape: Shape): Packed {
  const bytes = call.input(input);
  if (isBytes(bytes.dtype) && bytes.size === Math.ceil(sizeOf(shape) * bits / 8)) return { bytes, bits, shape };
  return call.fail(`input ${input} is ${bytes.dtype} ${shown(bytes.shape)}, not ${shown(shape)} of ${bits} bits each`);
}

/** The first input, or else zero points of that shape, which are packed alike. */
export function integersAt(call: Call, input: number, given: AttributesOf<typeof packing>, shape?: Shape): Packed {
  const [bits, ...own] = given[packingKey] ?? [];
  return bits === 2 || bits === 4 ? packedAt(call, input, bits, shape ?? own) : asPacked(call.input(input));
}

export function checkBlocks(call: Call, scales: Shape, shape: Shape, axis: number, blockSize: number): void {
  if (blockSize > 0 && sameShape(scales, shape.with(axis, Math.ceil(shape[axis] / blockSize)))) return;
  call.fail(`${shown(scales)} scales do not suit blocks of ${blockSize} along axis ${axis} of ${shown(shape)}`);
}

export const linearAttributes = { axis: int(1), block_size: int(0), output_dtype: dtypeIfAny, ...packing };

/** The inputs of QuantizeLinear or DequantizeLinear, whose scales may be for the tensor, an axis or blocks. */
export function withScales(call: Call, given: AttributesOf<typeof linearAttributes>): Blocked {
  const integers = integersAt(call, 0, given), { shape } = integers, { block_size: blockSize } = given;
  const origin = call.has(2)
    ? unpacked(integersAt(call, 2, given, call.value(1).shape))
    : ops.zeros([], { dtype: "i32", device: call.device });
  const [scale, zero] = [call.input(1), origin].map((each) => {
    if (each.size === 1) return each.reshape([]);
    const axis = call.axis(given.axis, shape.length);
    if (blockSize === 0) return perEntry(call, each, axis, integers);
    checkBlocks(call, each.shape, shape, axis, blockSize);
    return each;
  });
  return { integers, scale, zero, blockSize };
}

const scales = { settings: [1, 4, 6] };

export const quantized: Operators = {
  QuantizeLinear: operator({ ...linearAttributes, precision: dtypeIfAny, saturate: ignored }, (call, given) => {
    const dtype = checkBytes(call, call.has(2) ? call.value(2).dtype : given.output_dtype ?? "u8");
    const { values, scale, zero } = spread(withScales(call, given)), precision = given.precision ?? scale.dtype;
    return quantizeTo(castInOrder(values, precision), scale.cast(precision), zero, dtype);
  }, scales),
  DequantizeLinear: operator(linearAttributes, (call, given) => {
    return castInOrder(dequantized(spread(withScales(call, given))), given.output_dtype ?? call.value(1).dtype);
  }, scales),
  DynamicQuantizeLinear: operator({}, (call) => {
    const { values, scale, zero } = quantizeToRange(call.input(0));
    return [values, scale, zero];
  }),
  MatMulInteger: operator({}, (call) => {
    return byteMatmul(call.step.type, bytesOf(call, call.input(0), 2, -2), bytesOf(call, call.input(1), 3));
  }),
  ConvInteger: operator(convAttributes, (call, given) => {
    const x = bytesOf(call, channelsLast(call.input(0)), 2), kernel = bytesOf(call, kernelLast(call.input(1)), 3);
    return channelsFirst(convolveBytes(call, x, kernel, given));
  }),
  QLinearMatMul: operator({}, (call) => {
    const a = quantizedOf(call, call.input(0), 1, 2, -2), b = quantizedOf(call, call.input(3), 4);
    return requantized(call, byteMatmul(call.step.type, a, b), scaleOfSums(a, b), 6);
  }, scales),
  // Only the operator of com.microsoft has `channels_last`.
  QLinearConv: operator({ ...convAttributes, channels_last: flag(false) }, (call, given) => {
    const x = quantizedOf(call, given.channels_last ? call.input(0) : channelsLast(call.input(0)), 1);
    const kernel = quantizedOf(call, kernelLast(call.input(3)), 4), sums = convolveBytes(call, x, kernel, given);
    const y = requantized(call, call.has(8) ? sums.add(call.input(8)) : sums, scaleOfSums(x, kernel), 6);
    return given.channels_last ? y : channelsFirst(y);
  }, scales),
};
