// Lengths of vectors. A length has no slope at 0, and its gradient there is taken as 0, as in PyTorch.

import { isTaped } from "../autograd/tape.ts";
import { composite } from "../graph/composite.ts";
import { checkOptions, invalidArgument, shown } from "../tensor/arguments.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { padAxis, sliceAxis } from "./axes.ts";
import { add, equal, mul, pow, where } from "./binary.ts";
import { runOp } from "./call.ts";
import { cast } from "./convert.ts";
import { floatDtype } from "./elementwise.ts";
import { type Axes, checkReduction, max, type ReduceOptions, spreadOf, sum, type VarianceOptions } from "./reduce.ts";
import { settingsOf } from "./reduction.ts";
import { abs, sqrt, square } from "./unary.ts";

/** Options of {@linkcode norm}. */
export interface VectorNormOptions extends ReduceOptions {
  /** The order: a number above 0, or `Infinity` for the largest magnitude. 2 unless given. */
  p?: number;
}

/** `pow`, but a root has the gradient 0 at 0, where its slope is infinite. */
export function powerOrRoot(x: Tensor, exponent: number): Tensor {
  const raise = (base: Tensor) => exponent === 0.5 ? sqrt(base) : pow(base, exponent);
  if (!(exponent > 0 && exponent < 1 && isTaped([x]))) return raise(x);
  const isZero = equal(x, 0);
  return where(isZero, 0, raise(where(isZero, 1, x)));
}

/** The `p`-norms of the groups that `total` adds up, in f32. */
export function normsOver(x: Tensor, p: number, total: (powers: Tensor) => Tensor): Tensor {
  const wide = cast(x, "f32");
  if (p === 1) return total(abs(wide));
  return powerOrRoot(total(p === 2 ? square(wide) : powerOrRoot(abs(wide), p)), 1 / p);
}

export function checkOrder(op: string, p: unknown): number {
  if (typeof p === "number" && p > 0) return p;
  throw invalidArgument(op, `p must be above 0, not ${shown(p)}`);
}

/**
 * The length of the vectors along an axis, several, or all. Its gradient at a vector of zeros is 0.
 *
 * @example
 * ```ts
 * gb.norm(gb.tensor([[3, 4], [1, -1]]), 1, { p: 1 }); // [7, 2]
 * ```
 */
export function norm(x: Tensor, axis?: Axes, options: VectorNormOptions = {}): Tensor {
  return runOp("norm", arguments, [x, axis, options], (op) => {
    const { p = 2, ...others } = checkOptions(op, options, ["p", "keepDims"]);
    const reduction = checkReduction(op, x, axis, others);
    return composite(op, `${settingsOf(reduction)} ${checkOrder(op, p)}`, [x], (x) => {
      const norms = p === Infinity
        ? max(abs(cast(x, "f32")), reduction.axes, others)
        : normsOver(x, p, (y) => sum(y, reduction.axes, others));
      return cast(norms, floatDtype(x.dtype));
    });
  });
}

/** The root of the {@linkcode variance}. Its gradient is 0 where all the elements are equal. */
export function std(x: Tensor, axis?: Axes, options: VarianceOptions = {}): Tensor {
  return runOp(
    "std",
    arguments,
    [x, axis, options],
    (op) => spreadOf(op, x, axis, options, (y) => powerOrRoot(y, 0.5)),
  );
}

/** AlexNet's normalisation of each channel, the last axis, by the squares of the `size` channels around it. */
export function localResponseNorm(
  x: Tensor,
  { size, alpha, beta, bias }: { size: number; alpha: number; beta: number; bias: number },
): Tensor {
  const last = x.shape.length - 1, channels = x.shape[last];
  const [before, after] = [Math.floor, Math.ceil].map((round) => Math.min(round((size - 1) / 2), channels));
  const squares = padAxis(square(cast(x, "f32")), last, before, after);
  const neighbours = Array.from({ length: before + after + 1 }, (_, i) => sliceAxis(squares, last, i, i + channels));
  const sums = neighbours.reduce((total, each) => add(total, each));
  return cast(mul(x, pow(add(mul(sums, alpha / size), bias), -beta)), x.dtype);
}
