import { definedAs } from "../autograd/fused.ts";
import { withGradient } from "../autograd/tape.ts";
import { input, primitive, view } from "../graph/dispatch.ts";
import type { Dtype } from "../tensor/dtype.ts";
import { checkAxis, rowMajor, sizeOf } from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { mul, sub } from "./binary.ts";
import { runOp } from "./call.ts";
import { cast } from "./convert.ts";
import { asFloat } from "./create.ts";
import { sum } from "./reduce.ts";
import { swapAxes } from "./shape.ts";
import { exp } from "./unary.ts";

/** The rows and columns of a tensor seen as a matrix of its last axis. */
export function rowsOf({ shape }: Tensor): { rows: number; columns: number } {
  return { rows: sizeOf(shape, 0, shape.length - 1), columns: shape[shape.length - 1] };
}

/** The planes of a primitive's statistics, each shaped to broadcast against the rows of `x`. Not taped. */
export function planesOf(op: string, statistics: Tensor, x: Tensor): Tensor[] {
  const [planes, rows] = statistics.shape, column = rowMajor(x.shape.with(-1, 1));
  return Array.from({ length: planes }, (_, plane) => view(op, statistics, { ...column, start: plane * rows }));
}

/** Over the last axis of a float tensor. */
export function rowSoftmax(op: string, x: Tensor, log: boolean, dtype: Dtype = x.dtype): Tensor {
  const attributes = { shape: rowsOf(x), log };
  const y = primitive(op, "softmax", [x], attributes, x.shape, dtype);
  modes.exporter?.saw(op, log ? "logSoftmax" : "softmax", [x, -1], y);
  const inputDtype = x.dtype;
  const gradient = (g: Tensor) => {
    const fused = () => [primitive(op, "softmax_grad", [y, g], attributes, y.shape, inputDtype)];
    return definedAs(op, [y, g], fused, (both) => [softmaxGradient(both as Tensor[], log)])[0] as Tensor;
  };
  return withGradient(op, y, { of: x, keeps: [y], gradient });
}

/** What the primitive `softmax_grad` computes, from the result and its gradient. */
function softmaxGradient(both: readonly Tensor[], log: boolean): Tensor {
  const [y, g] = both.map((each) => cast(each, "f32"));
  const rowSums = (x: Tensor) => sum(x, -1, { keepDims: true });
  return log ? sub(g, mul(exp(y), rowSums(g))) : mul(y, sub(g, rowSums(mul(g, y))));
}

function overAxis(op: string, x: Tensor, axis: number, log: boolean): Tensor {
  const along = checkAxis(op, axis, input(op, x).shape);
  const last = x.shape.length - 1;
  return tidy(() => {
    if (along === last) return rowSoftmax(op, asFloat(x), log);
    return swapAxes(rowSoftmax(op, swapAxes(asFloat(x), along, last), log), along, last);
  });
}

/**
 * Exponentials that sum to 1 along an axis.
 *
 * @example
 * ```ts
 * gb.softmax(gb.tensor([[1, 2, 3], [0, 0, 0]]));
 * ```
 */
export function softmax(x: Tensor, axis = -1): Tensor {
  return runOp("softmax", arguments, [x, axis], (op) => overAxis(op, x, axis, false));
}

/** The logarithm of {@linkcode softmax}, without its underflow. */
export function logSoftmax(x: Tensor, axis = -1): Tensor {
  return runOp("logSoftmax", arguments, [x, axis], (op) => overAxis(op, x, axis, true));
}
