import { withSlope } from "../graph/derivative.ts";
import { constant, type Expression } from "../graph/formula.ts";
import { checkChoice, checkNumber, checkOptions } from "../tensor/arguments.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";
import { type Derivative, Elementwise, promoted } from "./elementwise.ts";

/** Where `exp` overflows, the quotient is the 0 that it should be. */
export function logistic(x: Expression): Expression {
  const y = x.to("f32").neg().exp().add(1).reciprocal();
  return withSlope(y, x, y.mul(constant(1).sub(y)));
}

const rectified = new Elementwise((x) => x.max(0), (g, y) => y.le(0).select(0, g));
/** `max(x, 0)`. NaN stays NaN, and no gradient passes at or below 0. */
export function relu(x: Tensor): Tensor {
  return runOp("relu", arguments, [x], (op) => promoted(op, rectified, [x]));
}

const leakySlope: Derivative = (g, _y, x, slope) => x.gt(0).select(g, g.mul(slope));
const leaky = new Elementwise((x, slope) => x.gt(0).select(x, x.mul(slope)), leakySlope);
/** The same in half the time, for a slope of at most 1 that is not 0 in f32. */
const gentlyLeaky = new Elementwise((x, slope) => x.mul(slope).max(x), leakySlope);
/** `x` above 0, and `slope * x` elsewhere. */
export function leakyRelu(x: Tensor, slope = 0.01): Tensor {
  return runOp("leakyRelu", arguments, [x, slope], (op) => {
    const isGentle = checkNumber(op, "the slope", slope) >= 2 ** -126 && slope <= 1;
    return promoted(op, isGentle ? gentlyLeaky : leaky, [x, slope], true);
  });
}

const squashed = new Elementwise(logistic, (g, y) => g.mul(constant(1).sub(y)).mul(y));
/** `1 / (1 + exp(-x))`. */
export function sigmoid(x: Tensor): Tensor {
  return runOp("sigmoid", arguments, [x], (op) => promoted(op, squashed, [x], true));
}

const hyperbolic = new Elementwise((x) => x.tanh(), (g, y) => g.mul(constant(1).sub(y.square())));
/** The hyperbolic tangent. */
export function tanh(x: Tensor): Tensor {
  return runOp("tanh", arguments, [x], (op) => promoted(op, hyperbolic, [x], true));
}

const swish = new Elementwise((x) => x.mul(logistic(x)), (g, _y, x) => {
  const gate = logistic(x);
  return g.mul(gate).mul(constant(1).sub(gate).mul(x).add(1));
});
/** `x * sigmoid(x)`, also called swish. */
export function silu(x: Tensor): Tensor {
  return runOp("silu", arguments, [x], (op) => promoted(op, swish, [x], true));
}

/** In the form that cannot overflow. */
export function softplusOf(x: Expression): Expression {
  return x.max(0).add(x.to("f32").abs().neg().exp().log1p());
}

const smooth = new Elementwise(softplusOf, (g, _y, x) => g.mul(logistic(x)));
/** `log(1 + exp(x))`. */
export function softplus(x: Tensor): Tensor {
  return runOp("softplus", arguments, [x], (op) => promoted(op, smooth, [x], true));
}

const exponentialLinear = new Elementwise(
  (x) => x.gt(0).select(x, x.expm1()),
  (g, _y, x) => x.gt(0).select(g, g.mul(x.exp())),
);
/** `x` above 0, and `exp(x) - 1` elsewhere. */
export function elu(x: Tensor): Tensor {
  return runOp("elu", arguments, [x], (op) => promoted(op, exponentialLinear, [x], true));
}

const normalCdf = (x: Expression) => x.mul(Math.SQRT1_2).erf().add(1).mul(0.5);
const exactGelu = new Elementwise((x) => x.mul(normalCdf(x)), (g, _y, x) => {
  const density = x.square().mul(-0.5).exp().mul(1 / Math.sqrt(2 * Math.PI));
  return g.mul(normalCdf(x).add(x.mul(density)));
});

// (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its accuracy for negative u.
const linear = 2 * Math.sqrt(2 / Math.PI), cubic = linear * 0.044715;
const tanhGate = (x: Expression) => logistic(x.to("f32").square().mul(cubic).add(linear).mul(x));
const tanhGelu = new Elementwise((x) => x.mul(tanhGate(x)), (g, _y, x) => {
  const gate = tanhGate(x);
  // The gate is flat long before the cap, which only keeps 0 * inf away.
  const slope = x.square().min(1e4).mul(3 * cubic).add(linear);
  return g.mul(gate.add(gate.mul(constant(1).sub(gate)).mul(x).mul(slope)));
});

/** Options of {@linkcode gelu}. */
export interface GeluOptions {
  /** `true` or `"tanh"` for the tanh form that GPT-2 uses. */
  approximate?: boolean | "tanh" | "none";
}

/** The Gaussian error linear unit, exact unless `approximate` is set. */
export function gelu(x: Tensor, options: GeluOptions = {}): Tensor {
  return runOp("gelu", arguments, [x, options], (op) => {
    const { approximate = false } = checkOptions(op, options, ["approximate"]);
    const form = checkChoice(op, "approximate", approximate, [false, true, "tanh", "none"]);
    return promoted(op, form === true || form === "tanh" ? tanhGelu : exactGelu, [x], true);
  });
}

const ramp = (x: Expression) => x.add(3).max(0).min(6).div(6);
const isOnRamp = (x: Expression) => x.abs().lt(3);

const piecewiseSigmoid = new Elementwise((x) => ramp(x.to("f32")), (g, _y, x) => isOnRamp(x).select(g.div(6), 0));
/** `x / 6 + 1 / 2`, limited to the range from 0 to 1. */
export function hardSigmoid(x: Tensor): Tensor {
  return runOp("hardSigmoid", arguments, [x], (op) => promoted(op, piecewiseSigmoid, [x], true));
}

const piecewiseSwish = new Elementwise(
  (x) => x.mul(ramp(x.to("f32"))),
  (g, _y, x) => g.mul(isOnRamp(x).select(x.div(3).add(0.5), x.gt(0))),
);
/** `x * hardSigmoid(x)`. */
export function hardSwish(x: Tensor): Tensor {
  return runOp("hardSwish", arguments, [x], (op) => promoted(op, piecewiseSwish, [x], true));
}

/** `tanh(softplus(x))`, from one exponential. */
function mishGate(x: Expression): Expression {
  const exp = x.to("f32").min(20).exp(), grown = exp.mul(exp.add(2));
  return grown.div(grown.add(2));
}

const selfGated = new Elementwise((x) => x.mul(mishGate(x)), (g, _y, x) => {
  const gate = mishGate(x);
  return g.mul(gate.add(constant(1).sub(gate.square()).mul(logistic(x)).mul(x)));
});
/** `x * tanh(softplus(x))`. */
export function mish(x: Tensor): Tensor {
  return runOp("mish", arguments, [x], (op) => promoted(op, selfGated, [x], true));
}
