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

/** Of a number that is not negative. The angle is brought below π/8, where nine terms of the series are exact in f32. */
function acuteAngle(tangent: Expression): Expression {
  const isLarge = tangent.gt(1), ratio = isLarge.select(tangent.reciprocal(), tangent);
  const t = ratio.div(ratio.square().add(1).sqrt().add(1)), square = t.square();
  let series = constant(2 / 17);
  for (let odd = 15; odd > 0; odd -= 2) series = constant(2 / odd, "f32").sub(square.mul(series));
  const angle = series.mul(t);
  return isLarge.select(constant(Math.PI / 2).sub(angle), angle);
}

const tangent = withSlope((x) => x.sin().div(x.cos()), (x) => x.cos().square().reciprocal());
/** The tangent of radians. */
export function tan(x: Tensor): Tensor {
  return runOp("tan", arguments, [x], (op) => promoted(op, tangent, [x], true));
}

const cosineFromSine: Curve = (x) => one.sub(x).mul(one.add(x)).sqrt();

const arcsine = withSlope(
  (x) => withSignOf(x, acuteAngle(x.abs().div(cosineFromSine(x)))),
  (x) => cosineFromSine(x).reciprocal(),
);
/** The inverse sine, from -π/2 to π/2. NaN outside -1 to 1. */
export function asin(x: Tensor): Tensor {
  return runOp("asin", arguments, [x], (op) => promoted(op, arcsine, [x], true));
}

const arccosine = withSlope(
  (x) => acuteAngle(one.sub(x).div(one.add(x)).sqrt()).mul(2),
  (x) => cosineFromSine(x).reciprocal().neg(),
);
/** The inverse cosine, from 0 to π. NaN outside -1 to 1. */
export function acos(x: Tensor): Tensor {
  return runOp("acos", arguments, [x], (op) => promoted(op, arccosine, [x], true));
}

const arctangent = withSlope((x) => withSignOf(x, acuteAngle(x.abs())), (x) => x.square().add(1).reciprocal());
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
    const angle = acuteAngle(height.eq(width).select(height.ne(0), height.div(width)));
    return withSignOf(y, isNegative(x).select(constant(Math.PI).sub(angle), angle));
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
const sinhOf: Curve = (x) =>
  x.abs().gt(20).select(halfExp(x).sub(halfExp(x.neg())), x.expm1().sub(x.neg().expm1()).mul(0.5));
const coshOf: Curve = (x) => halfExp(x).add(halfExp(x.neg()));

const hyperbolicSine = withSlope(sinhOf, coshOf);
/** The hyperbolic sine. */
export function sinh(x: Tensor): Tensor {
  return runOp("sinh", arguments, [x], (op) => promoted(op, hyperbolicSine, [x], true));
}

const hyperbolicCosine = withSlope(coshOf, sinhOf);
/** The hyperbolic cosine. */
export function cosh(x: Tensor): Tensor {
  return runOp("cosh", arguments, [x], (op) => promoted(op, hyperbolicCosine, [x], true));
}

/** `log(2x)`, where the square of `x` could overflow. */
const unlessHuge = (x: Expression, usual: Expression) => x.gt(1e9).select(x.log().add(Math.LN2), usual);

const areaSine = withSlope(
  (x) => withSignOf(x, unlessHuge(x.abs(), x.abs().add(x.square().div(x.square().add(1).sqrt().add(1))).log1p())),
  (x) => x.square().add(1).sqrt().reciprocal(),
);
/** The inverse of {@linkcode sinh}. */
export function asinh(x: Tensor): Tensor {
  return runOp("asinh", arguments, [x], (op) => promoted(op, areaSine, [x], true));
}

const sinhFromCosh: Curve = (x) => x.sub(1).sqrt().mul(x.add(1).sqrt());

const areaCosine = withSlope(
  (x) => unlessHuge(x, x.sub(1).add(sinhFromCosh(x)).log1p()),
  (x) => sinhFromCosh(x).reciprocal(),
);
/** The inverse of {@linkcode cosh}. NaN below 1. */
export function acosh(x: Tensor): Tensor {
  return runOp("acosh", arguments, [x], (op) => promoted(op, areaCosine, [x], true));
}

const areaTangent = withSlope(
  (x) => x.log1p().sub(x.neg().log1p()).mul(0.5),
  (x) => one.sub(x).mul(one.add(x)).reciprocal(),
);
/** The inverse of {@linkcode tanh}. NaN outside -1 to 1. */
export function atanh(x: Tensor): Tensor {
  return runOp("atanh", arguments, [x], (op) => promoted(op, areaTangent, [x], true));
}
