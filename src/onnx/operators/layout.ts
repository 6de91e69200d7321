// ONNX puts channels first and Gabbro's kernels put them last. An image between two nodes is a transposed view of
// channels-last storage, which costs nothing. Ops that write a tensor work in the order in which their input is
// stored, so the layout carries on through them and the transposes between convolutions cancel.

import { transpose, withShape } from "../../ops/shape.ts";
import type { Shape } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";

export function axesOf({ shape }: { shape: Shape }): number[] {
  return shape.map((_, axis) => axis);
}

export function moveAxis(x: Tensor, from: number, to: number): Tensor {
  const axes = axesOf(x), [moved] = axes.splice(from, 1);
  return transpose(x, axes.toSpliced(to < 0 ? to + x.shape.length : to, 0, moved));
}

export function channelsLast(x: Tensor): Tensor {
  return moveAxis(x, 1, -1);
}

export function channelsFirst(x: Tensor): Tensor {
  return moveAxis(x, -1, 1);
}

/** A vector, shaped to broadcast along one axis of a tensor of that rank. */
export function along(vector: Tensor, axis: number, rank: number): Tensor {
  return vector.reshape([vector.size, ...Array(rank - axis - 1).fill(1)]);
}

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
  const rank = tensors.reduce((most, { shape }) => Math.max(most, shape.length), 0);
  const size = tensors.reduce((most, x) => Math.max(most, x.size), 0);
  const order = tensors.filter((x) => x.size === size && x.shape.length === rank).map(storageOrder).find(Boolean);
  if (!order) return fn([...tensors], (axis) => axis);
  const place = (axis: number) => order.indexOf(axis);
  const permuted = tensors.map((x) => {
    const lead = Array(rank - x.shape.length).fill(1);
    return lead.length === rank ? x : transpose(withShape("run", x, [...lead, ...x.shape]), order);
  });
  return transpose(fn(permuted, place), order.map((_, axis) => place(axis)));
}
