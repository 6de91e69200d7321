import { withGradient } from "../autograd/tape.ts";
import { input, primitive } from "../graph/dispatch.ts";
import type { Dtype } from "../tensor/dtype.ts";
import { checkAxis, sizeOf } from "../tensor/layout.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { asFloat } from "./create.ts";
import { noteLogits } from "./logits.ts";
import { swapAxes } from "./shape.ts";

/** The rows and columns of a tensor seen as a matrix of its last axis. */
export function rowsOf({ shape }: Tensor): [rows: number, columns: number] {
  return [sizeOf(shape, 0, shape.length - 1), shape[shape.length - 1]];
}

/** Over the last axis of a float tensor. */
export function rowSoftmax(op: string, x: Tensor, log: boolean, dtype: Dtype = x.dtype): Tensor {
  const attributes = [...rowsOf(x), Number(log)];
  const y = primitive(op, "softmax", [x], attributes, x.shape, dtype);
  const inputDtype = x.dtype;
  return withGradient(op, y, {
    of: x,
    keeps: [y],
    gradient: (g) => primitive(op, "softmax_grad", [y, g], attributes, y.shape, inputDtype),
  });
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
  const y = overAxis("softmax", x, axis, false);
  return noteLogits(axis === -1 || axis === x.shape.length - 1 ? "softmax" : "other", x, y);
}

/** The logarithm of {@linkcode softmax}, without its underflow. */
export function logSoftmax(x: Tensor, axis = -1): Tensor {
  return overAxis("logSoftmax", x, axis, true);
}
