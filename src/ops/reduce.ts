// Reductions over any set of axes. 16-bit floats are summed in f32, and integers in i64, as in PyTorch.

import { withGradient } from "../autograd/tape.ts";
import { composite, fusedIfEager } from "../graph/composite.ts";
import { filled, input, map } from "../graph/dispatch.ts";
import { Formula } from "../graph/formula.ts";
import { checkBoolean, checkNumber, checkOptions, invalidArgument, isRecord, shown } from "../tensor/arguments.ts";
import { isFloat } from "../tensor/dtype.ts";
import { checkAxes } from "../tensor/layout.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { add, div, mul, sub } from "./binary.ts";
import { runOp } from "./call.ts";
import { cast, detach } from "./convert.ts";
import { floatDtype } from "./elementwise.ts";
import { reduce, type Reduction, reductionOver, settingsOf, total } from "./reduction.ts";
import { slice, withShape } from "./shape.ts";
import { exp, log, square } from "./unary.ts";

/** One axis, several, or undefined for all. */
export type Axes = number | readonly number[] | undefined;

/** Options of the reductions. */
export interface ReduceOptions {
  /** Keeps each reduced axis, with size 1. */
  keepDims?: boolean;
}

/** Options of {@linkcode variance} and {@linkcode std}. */
export interface VarianceOptions extends ReduceOptions {
  /** The divisor is the count less this. It is 1 unless given, as in PyTorch; NumPy's is 0. */
  correction?: number;
}

export function checkReduction(
  op: string,
  x: Tensor,
  axis: Axes,
  options: VarianceOptions,
  extra: "correction"[] = [],
): Reduction {
  if (isRecord(axis)) {
    throw invalidArgument(op, `the options come third: ${op}(x, undefined, options) reduces every axis`);
  }
  const { keepDims = false } = checkOptions(op, options, ["keepDims", ...extra]);
  return reductionOver(op, input(op, x).shape, checkAxes(op, axis, x.shape), checkBoolean(op, "keepDims", keepDims));
}

/**
 * The sum along an axis, several, or all. Integers and bools give i64.
 *
 * @example
 * ```ts
 * gb.sum(gb.ones([2, 3]), 1, { keepDims: true }); // [[3], [3]]
 * ```
 */
export function sum(x: Tensor, axis?: Axes, options: ReduceOptions = {}): Tensor {
  return runOp("sum", arguments, [x, axis, options], (op) => {
    const reduction = checkReduction(op, x, axis, options);
    return isFloat(x.dtype) ? total(x, reduction, x.dtype) : tidy(() => total(cast(x, "i64"), reduction, "i64"));
  });
}

/** In f32. */
export function average(x: Tensor, reduction: Reduction): Tensor {
  return div(total(isFloat(x.dtype) ? x : cast(x, "f32"), reduction, "f32"), reduction.count);
}

/** The mean along an axis, several, or all. Integers and bools give a float. */
export function mean(x: Tensor, axis?: Axes, options: ReduceOptions = {}): Tensor {
  return runOp("mean", arguments, [x, axis, options], (op) => {
    const reduction = checkReduction(op, x, axis, options);
    return composite(op, settingsOf(reduction), [x], (x) => cast(average(x, reduction), floatDtype(x.dtype)));
  });
}

export function checkNotEmpty(x: Tensor, { op, count }: Reduction): void {
  if (count === 0) throw invalidArgument(op, `there is nothing to choose from: ${shown(x.shape)} has an empty axis`);
}

const isChosen = new Formula((x, y) => x.eq(y).or(x.isNaN()));

function extreme(kind: "max" | "min", x: Tensor, axis: Axes, options: ReduceOptions): Tensor {
  const reduction = checkReduction(kind, x, axis, options);
  checkNotEmpty(x, reduction);
  const y = reduce(kind, x, reduction, x.dtype);
  const shared = (x: Tensor, y: Tensor, g: Tensor): Tensor => {
    const { kept } = reduction;
    const chosen = map(kind, isChosen, [x, withShape(kind, y, kept)], "f32");
    return mul(chosen, div(withShape(kind, g, kept), reduce("sum", chosen, { ...reduction, shape: kept }, "f32")));
  };
  const gradient = (g: Tensor) => fusedIfEager(`${kind}'s gradient`, settingsOf(reduction), [x, y, g], shared);
  return withGradient(kind, y, { of: x, keeps: [x, y], gradient });
}

/** The largest along an axis, several, or all; NaN if there is one. Ties share the gradient. */
export function max(x: Tensor, axis?: Axes, options: ReduceOptions = {}): Tensor {
  return runOp("max", arguments, [x, axis, options], (op) => extreme(op, x, axis, options));
}

/** The smallest along an axis, several, or all; NaN if there is one. Ties share the gradient. */
export function min(x: Tensor, axis?: Axes, options: ReduceOptions = {}): Tensor {
  return runOp("min", arguments, [x, axis, options], (op) => extreme(op, x, axis, options));
}

/** The first element of each group, untaped. Measured from there, a large mean costs no accuracy. */
export function pivotOf(x: Tensor, { axes }: Reduction): Tensor {
  return slice(detach(x), [], x.shape.map((_, axis) => axes.includes(axis) ? 1 : null));
}

/** What `finish` makes of the variance in f32. */
export function spreadOf(
  op: string,
  x: Tensor,
  axis: Axes,
  options: VarianceOptions,
  finish: (variance: Tensor) => Tensor,
): Tensor {
  const reduction = checkReduction(op, x, axis, options, ["correction"]);
  const divisor = Math.max(0, reduction.count - checkNumber(op, "correction", options.correction ?? 1, 0));
  return composite(op, `${settingsOf(reduction)} ${divisor}`, [x], (x) => {
    // Integers are shifted before they become floats, which would round large ones.
    const wide = cast(x, isFloat(x.dtype) ? "f32" : "i64");
    const shifted = cast(sub(wide, pivotOf(wide, reduction)), "f32");
    const deviations = sub(shifted, average(shifted, { ...reduction, shape: reduction.kept }));
    return cast(finish(div(total(square(deviations), reduction, "f32"), divisor)), floatDtype(x.dtype));
  });
}

/** The variance along an axis, several, or all. It is the unbiased one unless `correction` is 0. */
export function variance(x: Tensor, axis?: Axes, options: VarianceOptions = {}): Tensor {
  return runOp("variance", arguments, [x, axis, options], (op) => spreadOf(op, x, axis, options, (y) => y));
}

const isNotZero = new Formula((x) => x.ne(0));

function truthOver(op: "any" | "all", x: Tensor, axis: Axes, options: ReduceOptions): Tensor {
  const reduction = checkReduction(op, x, axis, options);
  if (reduction.count === 0) return filled(op, reduction.shape, Number(op === "all"), "bool", x.device);
  const kind = op === "any" ? "max" : "min";
  if (x.dtype === "bool") return reduce(kind, x, reduction, "bool");
  return composite(op, settingsOf(reduction), [x], (x) => {
    return reduce(kind, map(op, isNotZero, [x], "bool"), reduction, "bool");
  });
}

/** Whether any element along an axis, several, or all is true or not 0, as bools. Of none it is false. */
export function any(x: Tensor, axis?: Axes, options: ReduceOptions = {}): Tensor {
  return runOp("any", arguments, [x, axis, options], (op) => truthOver(op, x, axis, options));
}

/** Whether every element along an axis, several, or all is true or not 0, as bools. Of none it is true. */
export function all(x: Tensor, axis?: Axes, options: ReduceOptions = {}): Tensor {
  return runOp("all", arguments, [x, axis, options], (op) => truthOver(op, x, axis, options));
}

const finiteOrZero = new Formula((x) => x.abs().eq(Infinity).select(0, x));

/** `log(sum(exp(x)))` along an axis, several, or all, without overflow. */
export function logSumExp(x: Tensor, axis?: Axes, options: ReduceOptions = {}): Tensor {
  return runOp("logSumExp", arguments, [x, axis, options], (op) => {
    const reduction = checkReduction(op, x, axis, options);
    return composite(op, settingsOf(reduction), [x], (x) => {
      const wide = cast(x, "f32");
      const peak = map(op, finiteOrZero, [reduce("max", wide, reduction, "f32")], "f32");
      const exponentials = exp(sub(wide, withShape(op, peak, reduction.kept)));
      return cast(add(log(total(exponentials, reduction, "f32")), peak), floatDtype(x.dtype));
    });
  });
}
