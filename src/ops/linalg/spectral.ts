// Eigenvalues, singular values and principal components.

import { record } from "../../autograd/tape.ts";
import { checkInteger, invalidArgument, shapeMismatch, shown } from "../../tensor/arguments.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { add, div, equal, mul, sub, where } from "../binary.ts";
import { runOp } from "../call.ts";
import { logicalAnd } from "../logic.ts";
import { matmul } from "../matmul.ts";
import { onCpu } from "../on_cpu.ts";
import { mean } from "../reduce.ts";
import { narrow, unsqueeze } from "../shape.ts";
import { square } from "../unary.ts";
import { asRow, checkMatrices, checkSquare, factor, fromRows, identity, sumOf, transposed } from "./factor.ts";

/** `x / y`, but 0 for 0 / 0: equal values do no harm to the gradient of a loss that ignores their vectors. */
function quotient(x: Tensor, y: Tensor): Tensor {
  return div(x, where(logicalAnd(equal(x, 0), equal(y, 0)), 1, y));
}

/** Element (i, j) is value j less value i. */
function gaps(values: Tensor): Tensor {
  return sub(asRow(values), unsqueeze(values, -1));
}

/** `basis' * g`, less its transpose: how a gradient would turn the vectors among themselves. */
function turning(basis: Tensor, g: Tensor): Tensor {
  const overlaps = matmul(transposed(basis), g);
  return sub(overlaps, transposed(overlaps));
}

function diagonalMatrix(values: Tensor): Tensor {
  return mul(asRow(values), identity(values.shape.at(-1) as number));
}

/** The result of {@linkcode eigh}. */
export interface Eigh {
  /** `[..., n]`, from the least to the greatest. */
  values: Tensor;
  /** `[..., n, n]`. Column i belongs to value i, and has length 1. Its largest element is positive. */
  vectors: Tensor;
}

function eigenpairs(op: string, a: Tensor): Tensor[] {
  const n = a.shape.at(-1) as number, [values, rows] = factor(op, "eigh", [a], [[n], [n, n]]), vectors = fromRows(rows);
  record(op, [values, vectors], [a], [values, vectors], ([ofValues, ofVectors]) => {
    const turned = ofVectors && mul(quotient(turning(vectors, ofVectors), gaps(values)), 0.5);
    return [matmul(vectors, matmul(sumOf(ofValues && diagonalMatrix(ofValues), turned), transposed(vectors)))];
  });
  return [values, vectors];
}

/**
 * The eigenvalues and eigenvectors of each symmetric matrix of `[..., n, n]`. Only the lower triangle is read. Vectors
 * that share a value have no finite gradient.
 *
 * @example
 * ```ts
 * gb.linalg.eigh(gb.tensor([[2, 1], [1, 2]])).values; // [1, 3]
 * ```
 */
export function eigh(a: Tensor): Eigh {
  return runOp("linalg.eigh", arguments, [a], (op) => {
    const [values, vectors] = onCpu(op, [checkSquare(op, a)], (a) => eigenpairs(op, a));
    return { values, vectors };
  });
}

/** The result of {@linkcode svd}, where k is the smaller of m and n. */
export interface Svd {
  /** `[..., m, k]`, with orthonormal columns. */
  u: Tensor;
  /** `[..., k]`, from the greatest to the least. */
  s: Tensor;
  /** `[..., k, n]`, with orthonormal rows. The largest element of each is positive. */
  vh: Tensor;
}

function singularTriples(op: string, a: Tensor): Tensor[] {
  const [m, n] = a.shape.slice(-2), k = Math.min(m, n);
  const [rows, s, vh] = factor(op, "svd", [a], [[k, m], [k], [k, n]]), u = fromRows(rows);
  record(op, [u, s, vh], [a], [u, s, vh], ([ofU, ofS, ofVh]) => {
    const v = transposed(vh), ofV = ofVh && transposed(ofVh), column = unsqueeze(s, -1);
    const turns = (ofU || ofV) && sumOf(ofU && mul(turning(u, ofU), asRow(s)), ofV && mul(column, turning(v, ofV)));
    const turned = turns && quotient(quotient(turns, add(asRow(s), column)), gaps(s));
    // The vectors of the longer side can also leave their span.
    const outward = (basis: Tensor, g: Tensor): Tensor =>
      quotient(sub(g, matmul(basis, matmul(transposed(basis), g))), asRow(s));
    const left = sumOf(matmul(u, sumOf(ofS && diagonalMatrix(ofS), turned)), m > k && ofU && outward(u, ofU));
    return [sumOf(matmul(left, vh), n > k && ofV && matmul(u, transposed(outward(v, ofV))))];
  });
  return [u, s, vh];
}

/**
 * The reduced singular value decomposition of each matrix of `[..., m, n]`.
 *
 * @example
 * ```ts
 * const { u, s, vh } = gb.linalg.svd(gb.randn([5, 3]));
 * u.mul(s).matmul(vh); // the matrix again
 * ```
 */
export function svd(a: Tensor): Svd {
  return runOp("linalg.svd", arguments, [a], (op) => {
    const [u, s, vh] = onCpu(op, [checkMatrices(op, a)], (a) => singularTriples(op, a));
    return { u, s, vh };
  });
}

/** The result of {@linkcode pca}. */
export interface Pca {
  /** `[..., k, d]`: the directions of most variance, as orthonormal rows. The largest element of each is positive. */
  components: Tensor;
  /** `[..., k]`: the variance along each, with n - 1 as its divisor. */
  variances: Tensor;
  /** `[..., d]` */
  mean: Tensor;
}

/**
 * The first `k` principal components of `[..., n, d]`: n samples of d features.
 *
 * @example
 * ```ts
 * const x = gb.randn([100, 8]), { components, mean } = gb.linalg.pca(x, 2);
 * x.sub(mean).matmul(components.transpose()); // shape [100, 2]
 * ```
 */
export function pca(x: Tensor, k: number): Pca {
  return runOp("linalg.pca", arguments, [x, k], (op) => {
    const { shape } = checkMatrices(op, x), [n, d] = shape.slice(-2), axis = shape.length - 2;
    if (n < 2) throw shapeMismatch(op, `a variance needs at least 2 samples, not shape ${shown(shape)}`);
    if (checkInteger(op, "k", k, 1) > Math.min(n, d)) {
      throw invalidArgument(op, `${n} samples of ${d} features have at most ${Math.min(n, d)} components, not ${k}`);
    }
    const [components, variances, centre] = onCpu(op, [x], (x) => {
      const centre = mean(x, axis), [, s, vh] = singularTriples(op, sub(x, asRow(centre)));
      return [narrow(op, vh, axis, 0, k), div(square(narrow(op, s, axis, 0, k)), n - 1), centre];
    });
    return { components, variances, mean: centre };
  });
}
