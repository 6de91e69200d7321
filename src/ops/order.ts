// Ops for which the order along an axis matters.

import { withGradient } from "../autograd/tape.ts";
import { input, primitive } from "../graph/dispatch.ts";
import { checkInteger } from "../tensor/arguments.ts";
import { classOf, isFloat } from "../tensor/dtype.ts";
import { checkAxis, type Shape, sizeOf } from "../tensor/layout.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { cast } from "./convert.ts";
import { gather } from "./indexing.ts";
import { checkNotEmpty, checkReduction, type ReduceOptions } from "./reduce.ts";
import { reduce } from "./reduction.ts";
import { flip } from "./shape.ts";
import { rowsOf } from "./softmax.ts";

function find(
  op: string,
  kind: "arg_max" | "arg_min",
  x: Tensor,
  axis: number | undefined,
  options: ReduceOptions,
): Tensor {
  if (Array.isArray(axis)) checkInteger(op, "the axis", axis);
  const reduction = checkReduction(op, x, axis, options);
  checkNotEmpty(x, reduction);
  return reduce(kind, x, reduction, "i32");
}

/** The i32 position of the first largest element along an axis, or in the flattened tensor. NaN counts as largest. */
export function argMax(x: Tensor, axis?: number, options: ReduceOptions = {}): Tensor {
  return find("argMax", "arg_max", x, axis, options);
}

/** The i32 position of the first smallest element along an axis, or in the flattened tensor. NaN counts as smallest. */
export function argMin(x: Tensor, axis?: number, options: ReduceOptions = {}): Tensor {
  return find("argMin", "arg_min", x, axis, options);
}

/** A shape as the three numbers of the native `Axis`. */
export function aroundAxis(shape: Shape, axis: number): [outer: number, size: number, inner: number] {
  return [sizeOf(shape, 0, axis), shape[axis], sizeOf(shape, axis + 1)];
}

/** Running sums along an axis. Integers and bools give i64. */
export function cumsum(x: Tensor, axis = 0): Tensor {
  const op = "cumsum";
  const along = checkAxis(op, axis, input(op, x).shape);
  return tidy(() => {
    const wide = cast(x, isFloat(x.dtype) ? "f32" : "i64");
    const sums = primitive(op, "scan", [wide], aroundAxis(x.shape, along), x.shape, wide.dtype);
    withGradient(op, sums, { of: wide, gradient: (g) => flip(cumsum(flip(g, along), along), along) });
    return isFloat(x.dtype) ? cast(sums, x.dtype) : sums;
  });
}

/** What {@linkcode topK} gives. */
export interface TopK {
  /** Largest first. */
  values: Tensor;
  /** Their i32 positions along the last axis. */
  indices: Tensor;
}

/**
 * The `k` largest along the last axis. Ties keep their order, and NaN counts as largest.
 *
 * @example
 * ```ts
 * const { values, indices } = gb.topK(gb.tensor([3, 9, 1, 7]), 2); // [9, 7] and [1, 3]
 * ```
 */
export function topK(x: Tensor, k: number): TopK {
  const op = "topK";
  const last = checkAxis(op, -1, input(op, x).shape);
  const shape = x.shape.with(last, checkInteger(op, "k", k, 0, x.shape[last]));
  return tidy(() => {
    const indices = primitive(op, "top_k", [cast(x, classOf(x.dtype))], [...rowsOf(x), k], shape, "i32");
    return { values: gather(x, indices, last), indices };
  });
}
