// An op writes its result in row-major order. Run on a transposed view's own storage, it keeps that layout instead.

import type { Dtype } from "../tensor/dtype.ts";
import { broadcastShapes, isRowMajor } from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { axesOf } from "./axes.ts";
import { cast } from "./convert.ts";
import { broadcastTo, reshape, slice, transpose } from "./shape.ts";

/** The axes from outermost to innermost in memory; undefined if that is their own order, or one is broadcast. */
function storageOrder(x: Tensor): number[] | undefined {
  const long = axesOf(x).filter((axis) => x.shape[axis] > 1);
  const sorted = long.toSorted((a, b) => Math.abs(x.strides[b]) - Math.abs(x.strides[a]));
  if (long.some((axis) => x.strides[axis] === 0) || sorted.every((axis, i) => axis === long[i])) return undefined;
  return axesOf(x).map((axis) => sorted[long.indexOf(axis)] ?? axis);
}

/**
 * Runs `fn` on the tensors with their axes in the order in which the largest is stored, and gives its result, which
 * has the same rank, in their own order. `place` says where an axis went.
 */
export function inStorageOrder(
  tensors: readonly Tensor[],
  fn: (tensors: Tensor[], place: (axis: number) => number) => Tensor,
): Tensor {
  if (tensors.every(isRowMajor)) return fn([...tensors], (axis) => axis);
  const rank = tensors.reduce((most, { shape }) => Math.max(most, shape.length), 0);
  const size = tensors.reduce((most, x) => Math.max(most, x.size), 0);
  const order = tensors.filter((x) => x.size === size && x.shape.length === rank).map(storageOrder).find(Boolean);
  if (!order) return fn([...tensors], (axis) => axis);
  const place = (axis: number) => order.indexOf(axis);
  const permuted = tensors.map((x) => {
    const lead = Array(rank - x.shape.length).fill(1);
    return lead.length === rank ? x : transpose(reshape(x, [...lead, ...x.shape]), order);
  });
  return transpose(fn(permuted, place), order.map((_, axis) => place(axis)));
}

/**
 * Runs an elementwise `fn` once for each axis along which all the tensors only repeat, and broadcasts its result. So a
 * padding mask that was expanded for every query stays one row. On a tape, each repeat needs its own gradient.
 */
export function withoutRepeats(tensors: readonly Tensor[], fn: (tensors: readonly Tensor[]) => Tensor): Tensor {
  const repeats = (x: Tensor, axis: number) => x.shape[axis] > 1 && x.strides[axis] === 0;
  const isPlain = modes.trace && !modes.taping && !modes.exporter && tensors.every((x) => !x.masks);
  if (!isPlain || !tensors.some((x) => x.shape.some((_, axis) => repeats(x, axis)))) return fn(tensors);
  const shape = tensors.reduce((common, x) => broadcastShapes("broadcast", common, x.shape), tensors[0].shape);
  const distinct = tensors.map((x) => {
    return slice(x, x.shape.map(() => 0), x.shape.map((size, axis) => repeats(x, axis) ? 1 : size));
  });
  return broadcastTo(fn(distinct), shape);
}

/** `cast`, with a result that is laid out as `x` is. */
export function castInOrder(x: Tensor, dtype: Dtype): Tensor {
  return x.dtype === dtype ? x : inStorageOrder([x], ([stored]) => cast(stored, dtype));
}
