// Ops for which the order along an axis matters.

import { withGradient } from "../autograd/tape.ts";
import type { Attributes } from "../graph/attributes.generated.ts";
import { composite } from "../graph/composite.ts";
import { input, primitive } from "../graph/dispatch.ts";
import { checkInteger } from "../tensor/arguments.ts";
import { isFloat } from "../tensor/dtype.ts";
import { checkAxis, type Shape, sizeOf } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";
import { cast } from "./convert.ts";
import { checkNotEmpty, checkReduction, type ReduceOptions } from "./reduce.ts";
import { reduce } from "./reduction.ts";
import { flip } from "./shape.ts";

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
    return composite(op, `${along}`, [x], (x) => {
      const wide = cast(x, isFloat(x.dtype) ? "f32" : "i64");
      const sums = primitive(op, "scan", [wide], aroundAxis(x.shape, along), x.shape, wide.dtype);
      withGradient(op, sums, { of: wide, gradient: (g) => flip(cumsum(flip(g, along), along), along) });
      return isFloat(x.dtype) ? cast(sums, x.dtype) : sums;
    });
  });
}
