// Products along an axis. They are defined as trees of multiplications, whose gradients are right where a factor is 0.

import { definedAs, type Definition, recordFused } from "../autograd/fused.ts";
import { composite } from "../graph/composite.ts";
import { input, map, primitive } from "../graph/dispatch.ts";
import { Formula } from "../graph/formula.ts";
import { isFloat } from "../tensor/dtype.ts";
import { checkAxis } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { padAxis, shifted } from "./axes.ts";
import { mul } from "./binary.ts";
import { runOp } from "./call.ts";
import { cast } from "./convert.ts";
import { split } from "./join.ts";
import { aroundAxis, cumsum } from "./order.ts";
import { type Axes, checkReduction, type ReduceOptions, sum } from "./reduce.ts";
import { reduce, settingsOf } from "./reduction.ts";
import { flip, reshape } from "./shape.ts";

/** Runs `fn` in f32 or i64. */
function widely(op: string, settings: string, x: Tensor, fn: (wide: Tensor) => Tensor): Tensor {
  return composite(op, settings, [x], (x) => isFloat(x.dtype) ? cast(fn(cast(x, "f32")), x.dtype) : fn(cast(x, "i64")));
}

function productAlong(x: Tensor, axis: number): Tensor {
  const size = x.shape[axis], half = Math.max(1, Math.ceil(size / 2));
  if (size === 1) return x;
  const [first, second] = split(padAxis(x, axis, 0, 2 * half - size, 1), [half, half], axis);
  return productAlong(mul(first, second), axis);
}

/** The product along an axis, several, or all. Integers and bools give i64. */
export function prod(x: Tensor, axis?: Axes, options: ReduceOptions = {}): Tensor {
  return runOp("prod", arguments, [x, axis, options], (op) => {
    const reduction = checkReduction(op, x, axis, options), { axes, shape } = reduction;
    const tree: Definition = ([factors]) => [reshape(axes.reduce(productAlong, factors as Tensor), shape)];
    return widely(
      op,
      settingsOf(reduction),
      x,
      (wide) => definedAs(op, [wide], () => [reduce("product", wide, reduction, wide.dtype)], tree)[0] as Tensor,
    );
  });
}

/** The definition of `cumprod`, by doubling. */
function plainRunningProducts(x: Tensor, axis: number): Tensor {
  let y = x;
  for (let reach = 1; reach < x.shape[axis]; reach *= 2) y = mul(y, shifted(y, axis, reach, 1));
  return y;
}

function runningProducts(op: string, x: Tensor, axis: number): Tensor {
  return primitive(op, "product_scan", [x], aroundAxis(x.shape, axis), x.shape, x.dtype);
}

const isZero = new Formula((x) => x.eq(0));
const firstZeroAsOne = new Formula((x, zeros) => x.eq(0).and(zeros.eq(1)).select(1, x));
const termsBefore = new Formula((g, y, zeros) => zeros.eq(0).select(g.mul(y), 0));
const termsAfter = new Formula((g, y, zeros) => zeros.eq(0).select(0, g.mul(y)));
const slopes = new Formula((x, zeros, later, atZero) => {
  return zeros.eq(0).select(later.div(x), x.eq(0).and(zeros.eq(1)).select(atZero, 0));
});

/**
 * Before the first zero, a factor's gradient is the later products over that factor. At that zero it is the later
 * products without it, and after it 0.
 */
function runningGradient(op: string, x: Tensor, g: Tensor, axis: number): Tensor {
  const zeros = cumsum(map(op, isZero, [x], "f32"), axis);
  const sources = [g, runningProducts(op, map(op, firstZeroAsOne, [x, zeros], "f32"), axis), zeros];
  const later = flip(cumsum(flip(map(op, termsBefore, sources, "f32"), axis), axis), axis);
  const atZero = sum(map(op, termsAfter, sources, "f32"), axis, { keepDims: true });
  return map(op, slopes, [x, zeros, later, atZero], "f32");
}

/** Running products along an axis. Integers and bools give i64. */
export function cumprod(x: Tensor, axis = 0): Tensor {
  return runOp("cumprod", arguments, [x, axis], (op) => {
    const along = checkAxis(op, axis, input(op, x).shape);
    return widely(op, `${along}`, x, (wide) => {
      const y = runningProducts(op, wide, along);
      const definition: Definition = ([factors]) => [plainRunningProducts(factors as Tensor, along)];
      recordFused(op, [y], [wide], [], ([g]) => [runningGradient(op, wide, g as Tensor, along)], definition);
      return y;
    });
  });
}
