// Ops that tell a matrix's elements apart by their diagonal.

import { withGradient } from "../autograd/tape.ts";
import { composite } from "../graph/composite.ts";
import { filled, input, view } from "../graph/dispatch.ts";
import { checkInteger, isRecord, shapeMismatch, shown } from "../tensor/arguments.ts";
import { checkShape, type Layout, rowMajor, type Shape } from "../tensor/layout.ts";
import { checkUnmasked } from "../tensor/mask.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { add, clamp, greaterEqual, lessEqual, where } from "./binary.ts";
import { runOp } from "./call.ts";
import { cast } from "./convert.ts";
import { arange, creation, type CreationOptions, zeros } from "./create.ts";
import type { TensorOrNumber } from "./elementwise.ts";
import { embed } from "./join.ts";
import { unsqueeze } from "./shape.ts";

/** The identity matrix of `n` rows and columns. */
export function eye(n: number, options?: CreationOptions): Tensor;
/** `n` rows and `m` columns, with ones on the main diagonal. */
export function eye(n: number, m?: number, options?: CreationOptions): Tensor;
export function eye(n: number, m?: number | CreationOptions, options: CreationOptions = {}): Tensor {
  return runOp("eye", arguments, isRecord(m) ? [n, m] : [n, m, options], (op) => {
    const [dtype, device] = creation(op, isRecord(m) ? m : options);
    const [rows, columns] = checkShape(op, [n, isRecord(m) || m === undefined ? n : m as number]);
    return composite(op, `${rows} ${columns} ${dtype} ${device}`, [], () => {
      return putDiagonal(op, filled(op, [Math.min(rows, columns)], 1, dtype, device), [rows, columns], 0);
    });
  });
}

/** `tril` or `triu`, from a diagonal that may be a tensor. */
export function triangle(op: "tril" | "triu", x: Tensor, diagonal: TensorOrNumber): Tensor {
  const { shape, dtype, device } = input(op, x), [rows, columns] = shape.slice(-2);
  if (shape.length < 2) throw shapeMismatch(op, `it needs a matrix, or a batch of them, not ${shown(shape)}`);
  checkUnmasked(op, x);
  const keeps = op === "triu" ? greaterEqual : lessEqual;
  const isGiven = typeof diagonal === "number";
  return composite(op, isGiven ? `${diagonal}` : "", isGiven ? [x] : [x, diagonal], (x, from) => {
    // Past the matrix all diagonals are alike, and within it no sum can overflow.
    const shift = isGiven ? Math.max(-rows, Math.min(columns, diagonal)) : cast(clamp(from, -rows, columns), "i32");
    const edges = unsqueeze(add(arange(rows, { device }), shift), 1);
    return where(keeps(arange(columns, { device }), edges), x, zeros([], { dtype, device }));
  });
}

/** Zeroes what lies above a diagonal of the last two axes. 0 is the main one, and 1 the one above it. */
export function tril(x: Tensor, diagonal = 0): Tensor {
  return runOp("tril", arguments, [x, diagonal], (op) => triangle(op, x, checkInteger(op, "the diagonal", diagonal)));
}

/** Zeroes what lies below a diagonal of the last two axes. 0 is the main one, and 1 the one above it. */
export function triu(x: Tensor, diagonal = 0): Tensor {
  return runOp("triu", arguments, [x, diagonal], (op) => triangle(op, x, checkInteger(op, "the diagonal", diagonal)));
}

function diagonalOf({ shape: [rows, columns], strides: [down, across], start }: Layout, diagonal: number): Layout {
  const row = Math.max(0, -diagonal), column = Math.max(0, diagonal);
  const count = Math.max(0, Math.min(rows - row, columns - column));
  return { shape: [count], strides: [down + across], start: count > 0 ? start + row * down + column * across : start };
}

function takeDiagonal(op: string, x: Tensor, diagonal: number): Tensor {
  const { shape } = input(op, x), gradient = (g: Tensor) => putDiagonal(op, g, shape, diagonal);
  return withGradient(op, view(op, x, diagonalOf(x, diagonal)), { of: x, gradient });
}

function putDiagonal(op: string, x: Tensor, shape: Shape, diagonal: number): Tensor {
  const matrix = embed(op, input(op, x), shape, diagonalOf(rowMajor(shape), diagonal), 0);
  return withGradient(op, matrix, { of: x, gradient: (g) => takeDiagonal(op, g, diagonal) });
}

/**
 * A diagonal of a matrix, or the square matrix that has a vector there and zeros elsewhere. 0 is the main diagonal, and
 * 1 the one above it.
 *
 * @example
 * ```ts
 * gb.diag(gb.tensor([1, 2])); // [[1, 0], [0, 2]]
 * ```
 */
export function diag(x: Tensor, diagonal = 0): Tensor {
  return runOp("diag", arguments, [x, diagonal], (op) => {
    const { shape, size } = input(op, x), side = size + Math.abs(checkInteger(op, "the diagonal", diagonal));
    if (shape.length === 2) return takeDiagonal(op, x, diagonal);
    if (shape.length !== 1) throw shapeMismatch(op, `it needs a vector or a matrix, not ${shown(shape)}`);
    return putDiagonal(op, x, checkShape(op, [side, side]), diagonal);
  });
}
