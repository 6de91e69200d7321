// Systems of equations, inverses and determinants. Each gradient is more of the same ops, so derivatives nest.

import { record, withGradient } from "../../autograd/tape.ts";
import { filled, input } from "../../graph/dispatch.ts";
import { shapeMismatch, shown } from "../../tensor/arguments.ts";
import { broadcastShapes, sameShape, sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { moveAxis } from "../axes.ts";
import { mul, sub } from "../binary.ts";
import { runOp } from "../call.ts";
import { matmul } from "../matmul.ts";
import { onCpu } from "../on_cpu.ts";
import { sum } from "../reduce.ts";
import { broadcastTo, reshape, squeeze, unsqueeze } from "../shape.ts";
import { neg } from "../unary.ts";
import { checkMatrices, checkSquare, factor, sumOf, transposed } from "./factor.ts";

type Solver = (op: string, a: Tensor, b: Tensor) => Tensor;

/** For matrices with the same batch axes. */
export function solution(op: string, a: Tensor, b: Tensor): Tensor {
  const [x] = factor(op, "solve", [a, b], [b.shape.slice(-2)]);
  record(op, [x], [a, b], [a, x], ([g], [needsA]) => {
    const ofB = solution(op, transposed(a), g as Tensor);
    return [needsA ? neg(matmul(ofB, transposed(x))) : undefined, ofB];
  });
  return x;
}

/** The pseudoinverse of `a` times `b`. Its gradient is Golub and Pereyra's, which holds while the rank does. */
function leastSquares(op: string, a: Tensor, b: Tensor): Tensor {
  const [x] = factor(op, "least_squares", [a, b], [[a.shape.at(-1) as number, b.shape.at(-1) as number]]);
  record(op, [x], [a, b], [a, b, x], ([upstream], [needsA]) => {
    const g = upstream as Tensor, ofB = leastSquares(op, transposed(a), g);
    if (!needsA) return [undefined, ofB];
    const residual = sub(b, matmul(a, x)), unseen = sub(g, matmul(transposed(a), ofB));
    const ofA = sumOf(
      matmul(residual, transposed(leastSquares(op, a, ofB))),
      matmul(leastSquares(op, transposed(a), x), transposed(unseen)),
    );
    return [sub(ofA, matmul(ofB, transposed(x))), ofB];
  });
  return x;
}

/** Takes `b` for vectors where PyTorch does, and broadcasts the batches. */
function solveWith(op: string, solver: Solver, a: Tensor, b: Tensor): Tensor {
  const [rows, columns] = a.shape.slice(-2), given = input(op, b, "b").shape;
  const areVectors = given.length === 1 || sameShape(given, a.shape.slice(0, -1));
  if (given.at(areVectors ? -1 : -2) !== rows) {
    const wanted = `[${rows}] or [..., ${rows}, k]`;
    throw shapeMismatch(op, `for a of shape ${shown(a.shape)}, b must have shape ${wanted}, not ${shown(given)}`);
  }
  const sides = areVectors ? 1 : given[given.length - 1];
  const batch = broadcastShapes(op, a.shape.slice(0, -2), given.slice(0, areVectors ? -1 : -2));
  const spread = (x: Tensor): Tensor =>
    sameShape(x.shape.slice(0, -2), batch) ? x : broadcastTo(x, [...batch, ...x.shape.slice(-2)]);
  return onCpu(op, [a, b], (a, b) => {
    const right = spread(areVectors ? unsqueeze(b, -1) : b);
    let x: Tensor;
    if (batch.length > 0 && sizeOf(a.shape.slice(0, -2)) === 1) {
      // Against one matrix, a batch is just more columns, and takes one factorisation.
      const together = reshape(moveAxis(right, -2, 0), [rows, sizeOf(batch) * sides]);
      x = moveAxis(reshape(solver(op, reshape(a, [rows, columns]), together), [columns, ...batch, sides]), 0, -2);
    } else x = solver(op, spread(a), right);
    return [areVectors ? squeeze(x, -1) : x];
  })[0];
}

/**
 * The `x` for which `a.matmul(x)` is `b`. `a` is `[..., n, n]`, and `b` is matrices `[..., n, k]`, a vector, or one
 * vector for each matrix of `a`. A singular matrix is an error.
 *
 * @example
 * ```ts
 * gb.linalg.solve(gb.tensor([[2, 1], [1, 3]]), gb.tensor([3, 4])); // [1, 1]
 * ```
 */
export function solve(a: Tensor, b: Tensor): Tensor {
  return runOp("linalg.solve", arguments, [a, b], (op) => solveWith(op, solution, checkSquare(op, a), b));
}

/**
 * The `x` that brings `a.matmul(x)` nearest to `b`, and the shortest if there are many. `a` is `[..., m, n]`, of any
 * rank, and `b` is as for {@linkcode solve}.
 *
 * @example
 * ```ts
 * gb.linalg.lstsq(gb.tensor([[0, 1], [1, 1], [2, 1]]), gb.tensor([1, 3, 5])); // slope and intercept: [2, 1]
 * ```
 */
export function lstsq(a: Tensor, b: Tensor): Tensor {
  return runOp("linalg.lstsq", arguments, [a, b], (op) => solveWith(op, leastSquares, checkMatrices(op, a), b));
}

function inverse(op: string, a: Tensor): Tensor {
  const [y] = factor(op, "inverse", [a], [a.shape.slice(-2)]);
  const gradient = (g: Tensor): Tensor => neg(matmul(transposed(y), matmul(g, transposed(y))));
  return withGradient(op, y, { of: a, keeps: [y], gradient });
}

/** The inverse of each matrix of `[..., n, n]`. A singular one is an error. */
export function inv(a: Tensor): Tensor {
  return runOp("linalg.inv", arguments, [a], (op) => onCpu(op, [checkSquare(op, a)], (a) => [inverse(op, a)])[0]);
}

/** The determinant times the inverse. Only its own gradient needs the inverse to exist. */
function adjugate(op: string, a: Tensor): Tensor {
  const [y] = factor(op, "adjugate", [a], [a.shape.slice(-2)]);
  const gradient = (g: Tensor): Tensor => {
    const back = transposed(inverse(op, a));
    return sub(mul(sum(mul(g, y), [-2, -1], { keepDims: true }), back), matmul(transposed(y), matmul(g, back)));
  };
  return withGradient(op, y, { of: a, keeps: [a, y], gradient });
}

function determinant(op: string, a: Tensor): Tensor {
  const batch = a.shape.slice(0, -2);
  const y = a.shape.at(-1) === 0 ? filled(op, batch, 1, "f32", a.device) : factor(op, "determinant", [a], [[]])[0];
  const gradient = (g: Tensor): Tensor => mul(reshape(g, [...batch, 1, 1]), transposed(adjugate(op, a)));
  return withGradient(op, y, { of: a, keeps: [a], gradient });
}

/** The determinant of each matrix: from `[..., n, n]` to `[...]`. */
export function det(a: Tensor): Tensor {
  return runOp("linalg.det", arguments, [a], (op) => onCpu(op, [checkSquare(op, a)], (a) => [determinant(op, a)])[0]);
}
