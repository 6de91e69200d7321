// Ops for which the order along an axis matters.

import { withGradient } from "../autograd/tape.ts";
import type { Attributes } from "../graph/attributes.generated.ts";
import { input, map, primitive } from "../graph/dispatch.ts";
import { Formula } from "../graph/formula.ts";
import { checkBoolean, checkInteger, checkOptions } from "../tensor/arguments.ts";
import { classOf, isFloat } from "../tensor/dtype.ts";
import { checkAxis, type Shape, sizeOf } from "../tensor/layout.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";
import { cast } from "./convert.ts";
import { gather } from "./indexing.ts";
import { checkNotEmpty, checkReduction, type ReduceOptions } from "./reduce.ts";
import { reduce } from "./reduction.ts";
import { flip, swapAxes } from "./shape.ts";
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
  return runOp("argMax", arguments, [x, axis, options], (op) => find(op, "arg_max", x, axis, options));
}

/** The i32 position of the first smallest element along an axis, or in the flattened tensor. NaN counts as smallest. */
export function argMin(x: Tensor, axis?: number, options: ReduceOptions = {}): Tensor {
  return runOp("argMin", arguments, [x, axis, options], (op) => find(op, "arg_min", x, axis, options));
}

/** A shape seen as three axes, of which the given one is the middle. */
export function aroundAxis(shape: Shape, axis: number): Attributes["scan"] {
  return { outer: sizeOf(shape, 0, axis), size: shape[axis], inner: sizeOf(shape, axis + 1) };
}

/** Running sums along an axis. Integers and bools give i64. */
export function cumsum(x: Tensor, axis = 0): Tensor {
  return runOp("cumsum", arguments, [x, axis], (op) => {
    const along = checkAxis(op, axis, input(op, x).shape);
    return tidy(() => {
      const wide = cast(x, isFloat(x.dtype) ? "f32" : "i64");
      const sums = primitive(op, "scan", [wide], aroundAxis(x.shape, along), x.shape, wide.dtype);
      withGradient(op, sums, { of: wide, gradient: (g) => flip(cumsum(flip(g, along), along), along) });
      return isFloat(x.dtype) ? cast(sums, x.dtype) : sums;
    });
  });
}

/** What {@linkcode topK} gives. */
export interface TopK {
  /** The most extreme first. */
  values: Tensor;
  /** Their i32 positions along the axis. */
  indices: Tensor;
}

/** Options of {@linkcode topK}. */
export interface TopKOptions {
  /** The last unless given. */
  axis?: number;
  /** False gives the smallest. */
  largest?: boolean;
}

/** Turns the order round, with NaN still beyond Infinity. The least integer has no negative, but has a complement. */
const reversed = new Formula((x) => {
  if (x.type !== "f32") return x.xor(-1);
  const magnitude = x.abs().bits();
  return x.isNaN().select(-(2 ** 31), x.lt(0).select(magnitude, magnitude.neg()));
});

/**
 * The `k` largest along an axis, or the smallest. Ties keep their order, and NaN counts as largest.
 *
 * @example
 * ```ts
 * const { values, indices } = gb.topK(gb.tensor([3, 9, 1, 7]), 2); // [9, 7] and [1, 3]
 * ```
 */
export function topK(x: Tensor, k: number, options: TopKOptions = {}): TopK {
  return runOp("topK", arguments, [x, k, options], (op) => {
    const { axis = -1, largest = true } = checkOptions(op, options, ["axis", "largest"]);
    const along = checkAxis(op, axis, input(op, x).shape), last = x.shape.length - 1;
    checkInteger(op, "k", k, 0, x.shape[along]);
    const swapped = (y: Tensor) => along === last ? y : swapAxes(y, along, last);
    return tidy(() => {
      const rows = swapped(x),
        keys = checkBoolean(op, "largest", largest)
          ? cast(rows, classOf(x.dtype))
          : map(op, reversed, [rows], x.dtype === "i64" ? "i64" : "i32");
      const indices = swapped(
        primitive(op, "top_k", [keys], { shape: rowsOf(rows), k }, rows.shape.with(last, k), "i32"),
      );
      return { values: gather(x, indices, along), indices };
    });
  });
}
