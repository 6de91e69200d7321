// Elementwise ops of one operand. Those that have no integer form give the default dtype for integers.

import { input, map } from "../graph/dispatch.ts";
import { constant, type Expression, Formula } from "../graph/formula.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";
import { type Derivative, Elementwise, promoted } from "./elementwise.ts";

const signOf = (x: Expression) => x.gt(0).sub(x.lt(0));
/** The derivative of a step function, wherever it has one. */
const zero: Derivative = () => constant(0, "f32");

const negated = new Elementwise((x) => x.neg(), (g) => g.neg());
/** `-x`. */
export function neg(x: Tensor): Tensor {
  return runOp("neg", arguments, [x], (op) => promoted(op, negated, [x]));
}

const magnitude = new Elementwise((x) => x.abs(), (g, _y, x) => g.mul(signOf(x)));
/** `|x|`. */
export function abs(x: Tensor): Tensor {
  return runOp("abs", arguments, [x], (op) => promoted(op, magnitude, [x]));
}

const signum = new Elementwise(signOf, zero);
/** -1, 0 or 1. NaN gives 0, as in PyTorch. */
export function sign(x: Tensor): Tensor {
  return runOp("sign", arguments, [x], (op) => promoted(op, signum, [x]));
}

const squared = new Elementwise((x) => x.square(), (g, _y, x) => g.mul(x.mul(2)));
/** `x * x`. */
export function square(x: Tensor): Tensor {
  return runOp("square", arguments, [x], (op) => promoted(op, squared, [x]));
}

const root = new Elementwise((x) => x.sqrt(), (g, y) => g.div(y.mul(2)));
/** The square root. */
export function sqrt(x: Tensor): Tensor {
  return runOp("sqrt", arguments, [x], (op) => promoted(op, root, [x], true));
}

const inverse = new Elementwise((x) => x.reciprocal(), (g, y) => g.mul(y.square()).neg());
/** `1 / x`. */
export function reciprocal(x: Tensor): Tensor {
  return runOp("reciprocal", arguments, [x], (op) => promoted(op, inverse, [x], true));
}

const inverseRoot = new Elementwise((x) => x.sqrt().reciprocal(), (g, y) => g.mul(-0.5).mul(y.square().mul(y)));
/** `1 / sqrt(x)`. */
export function rsqrt(x: Tensor): Tensor {
  return runOp("rsqrt", arguments, [x], (op) => promoted(op, inverseRoot, [x], true));
}

const exponential = new Elementwise((x) => x.exp(), (g, y) => g.mul(y));
/** `e` to the power `x`. */
export function exp(x: Tensor): Tensor {
  return runOp("exp", arguments, [x], (op) => promoted(op, exponential, [x], true));
}

const exponentialLessOne = new Elementwise((x) => x.expm1(), (g, _y, x) => g.mul(x.exp()));
/** `exp(x) - 1`, accurate for small `x`. */
export function expm1(x: Tensor): Tensor {
  return runOp("expm1", arguments, [x], (op) => promoted(op, exponentialLessOne, [x], true));
}

const logarithm = new Elementwise((x) => x.log(), (g, _y, x) => g.div(x));
/** The natural logarithm. */
export function log(x: Tensor): Tensor {
  return runOp("log", arguments, [x], (op) => promoted(op, logarithm, [x], true));
}

const logarithmOfOnePlus = new Elementwise((x) => x.log1p(), (g, _y, x) => g.div(x.add(1)));
/** `log(1 + x)`, accurate for small `x`. */
export function log1p(x: Tensor): Tensor {
  return runOp("log1p", arguments, [x], (op) => promoted(op, logarithmOfOnePlus, [x], true));
}

/** A quotient within a rounding or two of a whole number is that number, so that the base's powers come out exact. */
function logarithmTo(base: number): Elementwise {
  return new Elementwise((x) => {
    const y = x.log().mul(1 / Math.log(base)), whole = y.round();
    return y.sub(whole).abs().le(whole.abs().mul(2 ** -23)).select(whole, y);
  }, (g, _y, x) => g.div(x.mul(Math.log(base))));
}

const binaryLogarithm = logarithmTo(2);
/** The logarithm to base 2. */
export function log2(x: Tensor): Tensor {
  return runOp("log2", arguments, [x], (op) => promoted(op, binaryLogarithm, [x], true));
}

const commonLogarithm = logarithmTo(10);
/** The logarithm to base 10. */
export function log10(x: Tensor): Tensor {
  return runOp("log10", arguments, [x], (op) => promoted(op, commonLogarithm, [x], true));
}

const sine = new Elementwise((x) => x.sin(), (g, _y, x) => g.mul(x.cos()));
/** The sine of radians. */
export function sin(x: Tensor): Tensor {
  return runOp("sin", arguments, [x], (op) => promoted(op, sine, [x], true));
}

const cosine = new Elementwise((x) => x.cos(), (g, _y, x) => g.mul(x.sin()).neg());
/** The cosine of radians. */
export function cos(x: Tensor): Tensor {
  return runOp("cos", arguments, [x], (op) => promoted(op, cosine, [x], true));
}

const errorFunction = new Elementwise(
  (x) => x.erf(),
  (g, _y, x) => g.mul(x.square().neg().exp().mul(2 / Math.sqrt(Math.PI))),
);
/** The error function. */
export function erf(x: Tensor): Tensor {
  return runOp("erf", arguments, [x], (op) => promoted(op, errorFunction, [x], true));
}

const roundedDown = new Elementwise((x) => x.floor(), zero);
/** Rounds down. */
export function floor(x: Tensor): Tensor {
  return runOp("floor", arguments, [x], (op) => promoted(op, roundedDown, [x]));
}

const roundedUp = new Elementwise((x) => x.ceil(), zero);
/** Rounds up. */
export function ceil(x: Tensor): Tensor {
  return runOp("ceil", arguments, [x], (op) => promoted(op, roundedUp, [x]));
}

const rounded = new Elementwise((x) => x.round(), zero);
/** Rounds to the nearest whole number, and halves to the even one. */
export function round(x: Tensor): Tensor {
  return runOp("round", arguments, [x], (op) => promoted(op, rounded, [x]));
}

const truncated = new Elementwise((x) => x.lt(0).select(x.ceil(), x.floor()), zero);
/** Rounds towards 0. */
export function trunc(x: Tensor): Tensor {
  return runOp("trunc", arguments, [x], (op) => promoted(op, truncated, [x]));
}

const notItself = new Formula((x) => x.isNaN());
/** Whether each element is NaN, as bools. */
export function isNaN(x: Tensor): Tensor {
  return runOp("isNaN", arguments, [x], (op) => map(op, notItself, [input(op, x)], "bool"));
}
