// The circular and hyperbolic functions that no opcode computes, and their inverses.

import { constant, type Expression } from "../graph/formula.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";
import { Elementwise, promoted, type TensorOrNumber } from "./elementwise.ts";

type Curve = (x: Expression) => Expression;

function withSlope(value: Curve, slope: Curve): Elementwise {
  return new Elementwise((x) => value(x.to("f32")), (g, _y, x) => g.mul(slope(x.to("f32"))));
}

const one = constant(1, "f32");
/** True for -0 too. */
const isNegative: Curve = (x) => x.bits().lt(0);
const withSignOf = (x: Expression, magnitude: Expression) => isNegative(x).select(magnitude.neg(), magnitude);
const turnedIfNegative = (x: Expression, angle: Expression) =>
  isNegative(x).select(constant(Math.PI).sub(angle), angle);

/** The terms of (atan(t) - t) / t³ in t², highest first: a minimax fit from 0 to 1, good to 2e-8 of the angle. */
const arctangentTerms = [
  0.00292068779,
  -0.0163679116,
  0.0432118364,
  -0.0755221241,
  0.106660039,
  -0.142110551,
  0.199937728,
  -0.333331527,
];

/** Of a right triangle with sides that are not negative. `tied` is the tangent if they are equal, as for two zeros. */
function acuteAngle(opposite: Expression, adjacent: Expression, tied?: Expression): Expression {
  const ratio = opposite.min(adjacent).div(opposite.max(adjacent));
  const t = tied ? opposite.eq(adjacent).select(tied, ratio) : ratio, square = t.square();
  const series = arctangentTerms.map((term) => constant(term)).reduce((sum, term) => sum.mul(square).add(term));
  const angle = series.mul(square).mul(t).add(t);
  return opposite.gt(adjacent).select(constant(Math.PI / 2).sub(angle), angle);
}

const tangent = withSlope((x) => x.sin().div(x.cos()), (x) => x.cos().square().reciprocal());
/** The tangent of radians. */
export function tan(x: Tensor): Tensor {
  return runOp("tan", arguments, [x], (op) => promoted(op, tangent, [x], true));
}

const cosineFromSine: Curve = (x) => one.sub(x).mul(one.add(x)).sqrt();

const arcsine = withSlope(
  (x) => withSignOf(x, acuteAngle(x.abs(), cosineFromSine(x))),
  (x) => cosineFromSine(x).reciprocal(),
);
/** The inverse sine, from -π/2 to π/2. NaN outside -1 to 1. */
export function asin(x: Tensor): Tensor {
  return runOp("asin", arguments, [x], (op) => promoted(op, arcsine, [x], true));
}

const arccosine = withSlope(
  (x) => turnedIfNegative(x, acuteAngle(cosineFromSine(x), x.abs())),
  (x) => cosineFromSine(x).reciprocal().neg(),
);
/** The inverse cosine, from 0 to π. NaN outside -1 to 1. */
export function acos(x: Tensor): Tensor {
  return runOp("acos", arguments, [x], (op) => promoted(op, arccosine, [x], true));
}

const arctangent = withSlope((x) => withSignOf(x, acuteAngle(x.abs(), one)), (x) => x.square().add(1).reciprocal());
/** The inverse tangent, from -π/2 to π/2. */
export function atan(x: Tensor): Tensor {
  return runOp("atan", arguments, [x], (op) => promoted(op, arctangent, [x], true));
}

/** At the origin it is 1, which makes the gradient there 0. */
function squaredRadius(y: Expression, x: Expression): Expression {
  const sum = y.to("f32").square().add(x.to("f32").square());
  return sum.eq(0).select(1, sum);
}

const polarAngle = new Elementwise(
  (...point) => {
    const [y, x] = point.map((each) => each.to("f32")), [height, width] = [y.abs(), x.abs()];
    return withSignOf(y, turnedIfNegative(x, acuteAngle(height, width, height.ne(0))));
  },
  (g, _angle, y, x) => g.mul(x).div(squaredRadius(y, x)),
  (g, _angle, y, x) => g.mul(y).neg().div(squaredRadius(y, x)),
);
/** The angle of the point (`x`, `y`), from -π to π, as `Math.atan2`. */
export function atan2(y: TensorOrNumber, x: TensorOrNumber): Tensor {
  return runOp("atan2", arguments, [y, x], (op) => promoted(op, polarAngle, [y, x], true));
}

/** Half the exponential, which overflows later than the exponential does. */
function halfExp(x: Expression): Expression {
  const root = x.mul(0.5).exp();
  return root.mul(0.5).mul(root);
}
// As slopes. The values below take fewer exponentials, but have a kink at 0 that higher derivatives would meet.
const sinhOf: Curve = (x) =>
  x.abs().gt(20).select(halfExp(x).sub(halfExp(x.neg())), x.expm1().sub(x.neg().expm1()).mul(0.5));
const coshOf: Curve = (x) => halfExp(x).add(halfExp(x.neg()));

const hyperbolicSine = withSlope((x) => {
  const size = x.abs(), isLarge = size.gt(20), grown = isLarge.select(size.mul(0.5), size).expm1(), exp = grown.add(1);
  return withSignOf(x, isLarge.select(exp.mul(0.5).mul(exp), grown.add(grown.div(exp)).mul(0.5)));
}, coshOf);
/** The hyperbolic sine. */
export function sinh(x: Tensor): Tensor {
  return runOp("sinh", arguments, [x], (op) => promoted(op, hyperbolicSine, [x], true));
}

const hyperbolicCosine = withSlope((x) => {
  const half = halfExp(x.abs());
  return half.add(constant(0.25).div(half));
}, sinhOf);
/** The hyperbolic cosine. */
export function cosh(x: Tensor): Tensor {
  return runOp("cosh", arguments, [x], (op) => promoted(op, hyperbolicCosine, [x], true));
}

/** `log1p(usual)`, or `log(2x)` where the square of `x` could overflow. */
function unlessHuge(x: Expression, usual: Expression): Expression {
  const isHuge = x.gt(1e9);
  return isHuge.select(x, usual).log1p().add(isHuge.select(Math.LN2, 0));
}

const areaSine = withSlope(
  (x) => withSignOf(x, unlessHuge(x.abs(), x.abs().add(x.square().div(x.square().add(1).sqrt().add(1))))),
  (x) => x.square().add(1).sqrt().reciprocal(),
);
/** The inverse of {@linkcode sinh}. */
export function asinh(x: Tensor): Tensor {
  return runOp("asinh", arguments, [x], (op) => promoted(op, areaSine, [x], true));
}

const areaCosine = withSlope(
  (x) => unlessHuge(x, x.sub(1).add(x.sub(1).mul(x.add(1).abs()).sqrt())),
  (x) => x.sub(1).sqrt().mul(x.add(1).sqrt()).reciprocal(),
);
/** The inverse of {@linkcode cosh}. NaN below 1. */
export function acosh(x: Tensor): Tensor {
  return runOp("acosh", arguments, [x], (op) => promoted(op, areaCosine, [x], true));
}

const areaTangent = withSlope(
  (x) => withSignOf(x, x.abs().mul(2).div(one.sub(x.abs())).log1p().mul(0.5)),
  (x) => one.sub(x).mul(one.add(x)).reciprocal(),
);
/** The inverse of {@linkcode tanh}. NaN outside -1 to 1. */
export function atanh(x: Tensor): Tensor {
  return runOp("atanh", arguments, [x], (op) => promoted(op, areaTangent, [x], true));
}
