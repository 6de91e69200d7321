// Factorisations with a triangular factor.

import { record, withGradient } from "../../autograd/tape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { add, mul, sub } from "../binary.ts";
import { runOp } from "../call.ts";
import { zeros } from "../create.ts";
import { concat, split } from "../join.ts";
import { matmul } from "../matmul.ts";
import { onCpu } from "../on_cpu.ts";
import { tril, triu } from "../triangle.ts";
import { checkMatrices, checkSquare, factor, transposed } from "./factor.ts";
import { solution } from "./systems.ts";

/** The symmetric matrix that has the upper triangle of `a`. */
function mirrored(a: Tensor): Tensor {
  return add(triu(a), tril(transposed(a), -1));
}

function lowerFactor(op: string, a: Tensor): Tensor {
  const [l] = factor(op, "cholesky", [a], [a.shape.slice(-2)]);
  const gradient = (g: Tensor): Tensor => {
    const upper = transposed(l), inner = mul(mirrored(matmul(transposed(g), l)), 0.5);
    return solution(op, upper, transposed(solution(op, upper, inner)));
  };
  return withGradient(op, l, { of: a, keeps: [l], gradient });
}

/**
 * The lower triangular `l` for which `l` times its transpose is `a`, for each matrix of `[..., n, n]`. Only the lower
 * triangle of `a` is read. A matrix that is not positive definite is an error.
 *
 * @example
 * ```ts
 * gb.linalg.cholesky(gb.tensor([[4, 2], [2, 10]])); // [[2, 0], [1, 3]]
 * ```
 */
export function cholesky(a: Tensor): Tensor {
  return runOp("linalg.cholesky", arguments, [a], (op) => {
    return onCpu(op, [checkSquare(op, a)], (a) => [lowerFactor(op, a)])[0];
  });
}

/** The result of {@linkcode qr}, where k is the smaller of m and n. */
export interface Qr {
  /** `[..., m, k]`, with orthonormal columns. */
  q: Tensor;
  /** `[..., k, n]`, upper triangular. */
  r: Tensor;
}

/** Where `r` is square. */
function tallGradient(op: string, q: Tensor, r: Tensor, ofQ: Tensor, ofR: Tensor): Tensor {
  const inner = mirrored(sub(matmul(ofR, transposed(r)), matmul(transposed(q), ofQ)));
  return transposed(solution(op, r, transposed(add(ofQ, matmul(q, inner)))));
}

function orthogonalFactors(op: string, a: Tensor): Tensor[] {
  const [m, n] = a.shape.slice(-2), k = Math.min(m, n), factors = factor(op, "qr", [a], [[m, k], [k, n]]);
  const [q, r] = factors;
  record(op, factors, [a], factors, (gradients) => {
    const [ofQ, ofR] = factors.map(({ shape, dtype, device }, i) => gradients[i] ?? zeros(shape, { dtype, device }));
    if (m >= n) return [tallGradient(op, q, r, ofQ, ofR)];
    // The first m columns decide q, and the rest of r is the other columns in that basis.
    const [square, rest] = split(r, [m, n - m], -1), [ofSquare, ofRest] = split(ofR, [m, n - m], -1);
    const throughRest = matmul(q, matmul(rest, transposed(ofRest)));
    return [concat([tallGradient(op, q, square, add(ofQ, throughRest), ofSquare), matmul(q, ofRest)], -1)];
  });
  return factors;
}

/**
 * The reduced QR factorisation of each matrix of `[..., m, n]`, with PyTorch's signs. Any matrix has one, but its
 * gradient needs full rank.
 *
 * @example
 * ```ts
 * const { q, r } = gb.linalg.qr(gb.randn([5, 3])); // shapes [5, 3] and [3, 3]
 * ```
 */
export function qr(a: Tensor): Qr {
  return runOp("linalg.qr", arguments, [a], (op) => {
    const [q, r] = onCpu(op, [checkMatrices(op, a)], (a) => orthogonalFactors(op, a));
    return { q, r };
  });
}
