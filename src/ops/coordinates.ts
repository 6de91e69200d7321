// Indexing by whole coordinates, each a tuple along the last axis of an integer tensor.

import { map } from "../graph/dispatch.ts";
import { Formula } from "../graph/formula.ts";
import { shapeMismatch, shown } from "../tensor/arguments.ts";
import { type Shape, sizeOf } from "../tensor/layout.ts";
import { checkUnmasked } from "../tensor/mask.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { add, mul } from "./binary.ts";
import { arange } from "./create.ts";
import { indexTensor, take } from "./indexing.ts";
import { split } from "./join.ts";
import { broadcastTo, reshape, squeeze } from "./shape.ts";

/** As i32, from 0 to `extent - 1`. A negative index counts from the end, and one out of range is an error. */
export function checkedIndices(op: string, indices: Tensor, extent: number): Tensor {
  const wrap = new Formula((index) =>
    index.lt(0).and(index.ge(-extent)).select(index.add(extent), index).bound(extent)
  );
  return map(op, wrap, [indexTensor(op, indices)], "i32");
}

/** The row-major positions of the tuples within `sizes`. */
function flatPositions(op: string, tuples: Tensor, sizes: Shape): Tensor {
  if (sizes.length === 0) throw shapeMismatch(op, `indices of shape ${shown(tuples.shape)} name no axis`);
  const parts = split(tuples, sizes.map(() => 1), -1).map((part, axis) => checkedIndices(op, part, sizes[axis]));
  return squeeze(parts.reduce((flat, part, axis) => add(mul(flat, sizes[axis]), part)), -1);
}

/** The entries that the tuples name. The first `batchAxes` axes of both line up, and the tuples index those after. */
export function takeAt(op: string, x: Tensor, tuples: Tensor, batchAxes: number): Tensor {
  checkUnmasked(op, x);
  const end = batchAxes + (tuples.shape.at(-1) ?? 0), sizes = x.shape.slice(batchAxes, end);
  const rows = flatPositions(op, tuples, sizes), batches = x.shape.slice(0, batchAxes);
  const firstRows = mul(arange(sizeOf(batches), { device: x.device }), sizeOf(sizes));
  const flat = add(rows, reshape(firstRows, rows.shape.map((_, axis) => batches[axis] ?? 1)));
  return take(reshape(x, [sizeOf(x.shape, 0, end), ...x.shape.slice(end)]), flat);
}

/** A scatter along an axis, with the arguments of `scatter`. */
export type Scatter = (x: Tensor, indices: Tensor, source: Tensor, axis: number) => Tensor;

/** Writes the entries that the tuples name. */
export function scatterAt(op: string, scatter: Scatter, x: Tensor, tuples: Tensor, entries: Tensor): Tensor {
  const depth = tuples.shape.at(-1) ?? 0, rows = flatPositions(op, tuples, x.shape.slice(0, depth));
  const source = reshape(entries, [rows.size, sizeOf(x.shape, depth)]);
  const base = reshape(x, [sizeOf(x.shape, 0, depth), source.shape[1]]);
  return reshape(scatter(base, broadcastTo(reshape(rows, [rows.size, 1]), source.shape), source, 0), x.shape);
}
