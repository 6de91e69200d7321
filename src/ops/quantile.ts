// Medians and quantiles, which interpolate between the two nearest elements as NumPy does.

import { composite } from "../graph/composite.ts";
import { constant } from "../graph/formula.ts";
import { Scalar } from "../graph/node.ts";
import { checkNumber, invalidArgument } from "../tensor/arguments.ts";
import { sizeOf } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { axesOf } from "./axes.ts";
import { where } from "./binary.ts";
import { runOp } from "./call.ts";
import { Elementwise, floatDtype } from "./elementwise.ts";
import { gather } from "./indexing.ts";
import { stack } from "./join.ts";
import { type Axes, checkNotEmpty, checkReduction, type ReduceOptions } from "./reduce.ts";
import type { Reduction } from "./reduction.ts";
import { settingsOf } from "./reduction.ts";
import { narrow, reshape, transpose } from "./shape.ts";
import { ranking } from "./sorting.ts";
import { isNaN } from "./unary.ts";

/** A weighted sum, since a difference could overflow. Between equal ends it is exact. */
const blend = new Elementwise(
  (low, high, share) => low.eq(high).select(low, constant(1).sub(share).mul(low).add(share.mul(high))),
  (g, _y, _low, _high, share) => g.mul(constant(1).sub(share)),
  (g, _y, _low, _high, share) => g.mul(share),
);

function quantiles(x: Tensor, levels: readonly number[], { op, axes, count, shape }: Reduction): Tensor[] {
  const others = axesOf(x).filter((axis) => !axes.includes(axis));
  const rows = reshape(transpose(x, [...others, ...axes]), [sizeOf(shape), count]);
  const order = ranking(op, rows, 1, count, false), placeOf = (rank: number) => narrow(op, order, 1, rank, 1);
  const last = placeOf(count - 1), hasNaN = isNaN(gather(rows, last, 1));
  const ranked = (rank: number) => gather(rows, where(hasNaN, last, placeOf(rank)), 1);
  return levels.map((level) => {
    const rank = level * (count - 1), ends = [Math.floor(rank), Math.ceil(rank)].map(ranked);
    return reshape(blend.apply(op, [...ends, new Scalar(rank % 1)], floatDtype(x.dtype)), shape);
  });
}

function quantileOf(op: string, x: Tensor, q: number | readonly number[], axis: Axes, options: ReduceOptions): Tensor {
  const reduction = checkReduction(op, x, axis, options), isList = Array.isArray(q);
  const levels = Array.from(isList ? q : [q], (level) => checkNumber(op, "q", level, 0, 1));
  if (levels.length === 0) throw invalidArgument(op, "it needs at least one q");
  checkNotEmpty(x, reduction);
  return composite(op, `${levels} ${isList} ${settingsOf(reduction)}`, [x], (x) => {
    const found = quantiles(x, levels, reduction);
    return isList ? stack(found) : found[0];
  });
}

/**
 * The value below which the share `q` of the elements lies, along an axis, several, or all; NaN if there is one.
 * A list of shares adds a first axis.
 *
 * @example
 * ```ts
 * gb.quantile(gb.tensor([1, 2, 3, 4, 5]), [0.25, 0.875]); // [2, 4.5]
 * ```
 */
export function quantile(x: Tensor, q: number | readonly number[], axis?: Axes, options: ReduceOptions = {}): Tensor {
  return runOp("quantile", arguments, [x, q, axis, options], (op) => quantileOf(op, x, q, axis, options));
}

/** The middle element along an axis, several, or all. Of an even count it is the mean of two, as in NumPy. */
export function median(x: Tensor, axis?: Axes, options: ReduceOptions = {}): Tensor {
  return runOp("median", arguments, [x, axis, options], (op) => quantileOf(op, x, 0.5, axis, options));
}
