// Directions of vectors, and how far apart vectors lie. All are worked out in f32.

import { composite } from "../graph/composite.ts";
import { input, map } from "../graph/dispatch.ts";
import { Formula } from "../graph/formula.ts";
import { Scalar } from "../graph/node.ts";
import { checkNumber, checkOptions, shapeMismatch, shown } from "../tensor/arguments.ts";
import { promote } from "../tensor/dtype.ts";
import { broadcastShapes, checkAxis } from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { moveAxis } from "./axes.ts";
import { clamp, div, mul, sub } from "./binary.ts";
import { runOp } from "./call.ts";
import { cast, detach } from "./convert.ts";
import { Elementwise, floatDtype } from "./elementwise.ts";
import { matmul } from "./matmul.ts";
import { sum } from "./reduce.ts";
import { broadcastTo, narrow, swapAxes, unsqueeze } from "./shape.ts";
import { square } from "./unary.ts";
import { checkOrder, norm } from "./vector_norm.ts";

/** Options of {@linkcode cosineSimilarity}. */
export interface CosineOptions {
  /** The axis along which the vectors lie; the last unless given. */
  axis?: number;
  /** The least length by which a vector is divided: 1e-8 unless given, or for `normalize`, 1e-12. */
  eps?: number;
}

/** Options of {@linkcode cdist}. */
export interface DistanceOptions {
  /** The order of the norm: a number above 0, or `Infinity`. 2 unless given. */
  p?: number;
}

/** Options of {@linkcode normalize}. */
export interface NormalizeOptions extends CosineOptions, DistanceOptions {}

function unitVectors(x: Tensor, axis: number, p: number, eps: number): Tensor {
  const wide = cast(x, "f32");
  return div(wide, clamp(norm(wide, axis, { p, keepDims: true }), eps));
}

/**
 * Scales each vector along an axis to length 1. A vector of zeros stays as it is.
 *
 * @example
 * ```ts
 * gb.normalize(gb.tensor([[3, 4], [0, 0]])); // [[0.6, 0.8], [0, 0]]
 * ```
 */
export function normalize(x: Tensor, options: NormalizeOptions = {}): Tensor {
  return runOp("normalize", arguments, [x, options], (op) => {
    const { axis = -1, p = 2, eps = 1e-12 } = checkOptions(op, options, ["axis", "p", "eps"]);
    const along = checkAxis(op, axis, input(op, x).shape);
    const settings = `${along} ${checkOrder(op, p)} ${checkNumber(op, "eps", eps, 0)}`;
    return composite(op, settings, [x], (x) => cast(unitVectors(x, along, p, eps), floatDtype(x.dtype)));
  });
}

/** The cosine of the angle between vectors along an axis, which it drops. The operands broadcast, and zeros give 0. */
export function cosineSimilarity(a: Tensor, b: Tensor, options: CosineOptions = {}): Tensor {
  return runOp("cosineSimilarity", arguments, [a, b, options], (op) => {
    const { axis = -1, eps = 1e-8 } = checkOptions(op, options, ["axis", "eps"]);
    const shape = broadcastShapes(op, input(op, a).shape, input(op, b).shape), along = checkAxis(op, axis, shape);
    return composite(op, `${along} ${checkNumber(op, "eps", eps, 0)}`, [a, b], (...both) => {
      const [u, v] = both.map((x) => {
        const own = shape.map((size, each) => each === along ? size : x.shape.at(each - shape.length) ?? 1);
        return unitVectors(broadcastTo(x, own), along, 2, eps);
      });
      return cast(sum(mul(u, v), along), floatDtype(promote(a.dtype, b.dtype)));
    });
  });
}

/** With this few rows on one side, or numbers in a row, differences cost little more than a product. */
const fewRows = 4, fewColumns = 4;
/** So do this few differences in all. */
const fewDifferences = 2 ** 16;

function byDifferences(a: Tensor, b: Tensor, p: number): Tensor {
  // Vector instructions run along the last axis, so short rows are laid across it.
  if (a.shape[a.shape.length - 1] > fewColumns) return norm(sub(unsqueeze(a, -2), unsqueeze(b, -3)), -1, { p });
  return norm(sub(unsqueeze(moveAxis(a, -1, -2), -1), unsqueeze(moveAxis(b, -1, -2), -2)), -3, { p });
}

/** The median of three, which one stray row cannot move. */
const middle = new Formula((a, b, c) => {
  const found = a.min(b).max(a.max(b).min(c));
  return found.abs().lt(Infinity).select(found, 0);
});

/** A square that is lost in the rounding of its terms counts as 0, so that equal rows are no distance apart. */
const lawOfCosines = new Elementwise(
  (product, first, second, noise) => {
    const lengths = first.add(second), squared = lengths.sub(product.mul(2));
    return squared.lt(lengths.mul(noise)).select(0, squared).sqrt();
  },
  (g, y) => y.eq(0).select(0, g.div(y).neg()),
  (g, y) => y.eq(0).select(0, g.div(y.mul(2))),
  (g, y) => y.eq(0).select(0, g.div(y.mul(2))),
);

/** Rows are measured from a point among them, so that an offset that they share costs no accuracy. */
function byProduct(op: string, a: Tensor, b: Tensor): Tensor {
  const [rows, columns] = b.shape.slice(-2), fixed = detach(b);
  const samples = [0, rows >> 1, rows - 1].map((row) => narrow(op, fixed, b.shape.length - 2, row, 1));
  const centre = map(op, middle, samples, "f32"), [u, v] = [a, b].map((x) => sub(x, centre));
  const [first, second] = [u, v].map((x) => sum(square(x), -1));
  const noise = new Scalar(2 ** -23 * Math.sqrt(columns + 16));
  const terms = [
    matmul(u, swapAxes(v, v.shape.length - 2, v.shape.length - 1)),
    unsqueeze(first, -1),
    unsqueeze(second, -2),
  ];
  return lawOfCosines.apply(op, [...terms, noise], "f32");
}

/**
 * The distance from each row of `[..., n, width]` to each row of `[..., m, width]`, as `[..., n, m]`. Its gradient at a
 * distance of 0 is 0. As in PyTorch, many Euclidean distances come from a matrix product, which cannot resolve those
 * below about a thousandth of the rows' spread. It gives them as 0.
 *
 * @example
 * ```ts
 * gb.cdist(gb.tensor([[0, 0]]), gb.tensor([[3, 4], [0, 1]])); // [[5, 1]]
 * ```
 */
export function cdist(a: Tensor, b: Tensor, options: DistanceOptions = {}): Tensor {
  return runOp("cdist", arguments, [a, b, options], (op) => {
    const [n, columns] = input(op, a).shape.slice(-2), [m, others] = input(op, b).shape.slice(-2);
    if (columns === undefined || columns !== others) {
      throw shapeMismatch(op, `${shown(a.shape)} and ${shown(b.shape)} are not like [n, width] and [m, width]`);
    }
    broadcastShapes(op, a.shape.slice(0, -2), b.shape.slice(0, -2));
    const { p = 2 } = checkOptions(op, options, ["p"]);
    const isLarge = Math.min(n, m) > fewRows && columns > fewColumns && n * m * columns > fewDifferences;
    return composite(op, `${checkOrder(op, p)}`, [a, b], (...both) => {
      const [u, v] = both.map((x) => cast(x, "f32"));
      // An exported graph must be the same at every size.
      const distances = p === 2 && isLarge && !modes.exporter ? byProduct(op, u, v) : byDifferences(u, v, p);
      return cast(distances, floatDtype(promote(a.dtype, b.dtype)));
    });
  });
}
