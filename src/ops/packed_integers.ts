// Integers of 2 or 4 bits, several to a byte with the first in its lowest bits, and scales that serve blocks of them.

import { input, map } from "../graph/dispatch.ts";
import { Formula } from "../graph/formula.ts";
import { sameShape, type Shape, sizeOf } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { dequantized, type Quantized } from "./affine_quantization.ts";
import { sliceAxis } from "./axes.ts";
import { take } from "./indexing.ts";
import { stack } from "./join.ts";
import { floorDiv } from "./remainder.ts";
import { reshape } from "./shape.ts";
import { repeat } from "./tiling.ts";

export interface Packed {
  /** Of any shape, and i8 if the integers are signed. With 8 bits it is the integers themselves, of any dtype. */
  readonly bytes: Tensor;
  readonly bits: number;
  readonly shape: Shape;
}

/** The scale and the zero point each broadcast against the integers, but along an axis where they are for blocks. */
export interface Blocked {
  readonly integers: Packed;
  readonly scale: Tensor;
  readonly zero: Tensor;
  readonly blockSize: number;
}

export function asPacked(values: Tensor): Packed {
  return { bytes: values, bits: 8, shape: values.shape };
}

function fieldOf({ dtype }: Tensor, bits: number, place: number): Formula {
  const sign = dtype === "i8" ? 2 ** (bits - 1) : 0, unit = 2 ** (place * bits);
  return new Formula((byte) => byte.and((2 ** bits - 1) * unit).div(unit).xor(sign).sub(sign));
}

/** With a byte for each. */
export function unpacked({ bytes, bits, shape }: Packed): Tensor {
  if (bits === 8) return sameShape(bytes.shape, shape) ? bytes : reshape(bytes, shape);
  const op = "unpack", flat = input(op, reshape(bytes, [bytes.size]));
  const fields = Array.from({ length: 8 / bits }, (_, i) => map(op, fieldOf(bytes, bits, i), [flat], bytes.dtype));
  return reshape(sliceAxis(reshape(stack(fields, 1), [bytes.size * fields.length]), 0, 0, sizeOf(shape)), shape);
}

/** Whether scales or zero points are for blocks along that axis of a tensor of this shape. */
function hasBlocks(each: Tensor, shape: Shape, axis: number): boolean {
  return each.shape.length === shape.length && each.shape[axis] !== 1 && each.shape[axis] !== shape[axis];
}

/** With a byte for each integer, and scales and zero points that broadcast. */
export function spread({ integers, scale, zero, blockSize }: Blocked): Quantized {
  const { shape } = integers;
  const forEach = (each: Tensor): Tensor => {
    const axis = shape.findIndex((_, axis) => hasBlocks(each, shape, axis));
    return axis < 0 ? each : sliceAxis(repeat(each, blockSize, axis), axis, 0, shape[axis]);
  };
  return { values: unpacked(integers), scale: forEach(scale), zero: forEach(zero) };
}

/** Only what is taken is unpacked, if each entry of the axis is a run of whole bytes. */
function takePacked(integers: Packed, places: Tensor, axis: number): Packed {
  const { bytes, bits, shape } = integers, run = sizeOf(shape, axis + 1) * bits / 8;
  if (bits === 8 || !Number.isInteger(run)) return asPacked(take(unpacked(integers), places, axis));
  const runs = reshape(bytes, [sizeOf(shape, 0, axis), shape[axis], run]);
  return { bytes: take(runs, places, 1), bits, shape: shape.with(axis, places.size) };
}

/** `take` of what a table stands for, in f32. The indices are from 0 on. */
export function takeBlocked({ integers, scale, zero, blockSize }: Blocked, indices: Tensor, axis: number): Tensor {
  const { shape } = integers, places = reshape(indices, [indices.size]);
  const pick = (each: Tensor): Tensor => {
    const own = axis - shape.length + each.shape.length;
    if (own < 0 || each.shape[own] === 1) return each;
    return take(each, hasBlocks(each, shape, axis) ? floorDiv(places, blockSize) : places, own);
  };
  const taken = { integers: takePacked(integers, places, axis), scale: pick(scale), zero: pick(zero), blockSize };
  return reshape(dequantized(spread(taken)), shape.toSpliced(axis, 1, ...indices.shape));
}
