// Arithmetic, logic and casts.

import { constant, type Expression } from "../../graph/formula.ts";
import { Elementwise } from "../../ops/elementwise.ts";
import * as ops from "../../ops/mod.ts";
import { type Dtype, dtypeBytes, isFloat } from "../../tensor/dtype.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { dtype, flag, float, ignored, oneOf } from "../graph/attributes.ts";
import { type Call, type Operator, operator, type Operators } from "../graph/operator.ts";
import { inStorageOrder } from "./layout.ts";

/** `fn` of the first `count` inputs, or of all. */
export function pointwise(call: Call, fn: (...inputs: Tensor[]) => Tensor, count?: number): Tensor {
  const inputs = count ? Array.from({ length: count }, (_, input) => call.input(input)) : call.inputs();
  return inStorageOrder(inputs, (permuted) => fn(...permuted));
}

export function plain(count: number, fn: (...inputs: Tensor[]) => Tensor): Operator {
  return operator({}, (call) => pointwise(call, fn, count));
}

/** A formula as a function of tensors, whose result has the first one's dtype unless told otherwise. */
export function formula(definition: Elementwise, result?: Dtype): (...inputs: Tensor[]) => Tensor {
  return (...inputs) => definition.apply("run", inputs, result ?? inputs[0].dtype);
}

/** From a function and its derivative. */
export function unary(value: (x: Expression) => Expression, slope: typeof value): Operator {
  return plain(1, formula(new Elementwise(value, (g, _y, x) => g.mul(slope(x)))));
}

function variadic(combine: (a: Tensor, b: Tensor) => Tensor): Operator {
  return operator({}, (call) => pointwise(call, (...inputs) => inputs.reduce((a, b) => combine(a, b))));
}

const one = constant(1, "f32");
const withSignOf = (x: Expression, magnitude: Expression) => x.lt(0).select(magnitude.neg(), magnitude);

/** The angle is brought below π/8, where nine terms of the series are exact in f32. */
function arctangent(x: Expression): Expression {
  const isLarge = x.abs().gt(1), ratio = isLarge.select(x.abs().reciprocal(), x.abs());
  const t = ratio.div(ratio.square().add(1).sqrt().add(1)), square = t.square();
  let series = constant(2 / 17);
  for (let odd = 15; odd > 0; odd -= 2) series = constant(2 / odd, "f32").sub(square.mul(series));
  const angle = series.mul(t);
  return withSignOf(x, isLarge.select(constant(Math.PI / 2).sub(angle), angle));
}

const cosineFromSine = (x: Expression) => one.sub(x).mul(one.add(x)).sqrt();
/** Half the exponential, which overflows later than the exponential does. */
function halfExp(x: Expression): Expression {
  const root = x.mul(0.5).exp();
  return root.mul(0.5).mul(root);
}
const sinh = (x: Expression) =>
  x.abs().gt(20).select(withSignOf(x, halfExp(x.abs())), x.expm1().sub(x.neg().expm1()).mul(0.5));
const cosh = (x: Expression) => halfExp(x).add(halfExp(x.neg()));
/** `log(2x)`, where the square of `x` could overflow. */
const unlessHuge = (x: Expression, usual: Expression) => x.gt(1e9).select(x.log().add(Math.LN2), usual);

const truncated = (x: Expression) => x.lt(0).select(x.ceil(), x.floor());

/** `a - n * b` with no rounding, from halves of 12 bits, and then within 0 to `b`. Neither is negative. */
function reduceBy(a: Expression, b: Expression): Expression {
  const n = a.div(b).floor();
  const [nHigh, bHigh] = [n, b].map((x) => x.bits().and(-4096).bits());
  const nLow = n.sub(nHigh), bLow = b.sub(bHigh), product = n.mul(b);
  const lost = nHigh.mul(bHigh).sub(product).add(nHigh.mul(bLow)).add(nLow.mul(bHigh)).add(nLow.mul(bLow));
  return a.sub(product).sub(lost);
}

/** With the sign of `a`, as C's `fmod`. NaN for a quotient that two rounds of `reduceBy` cannot bring down. */
function remainder(a: Expression, b: Expression): Expression {
  if (a.type !== "f32") return a.sub(a.div(b).mul(b));
  const size = b.abs(), rest = reduceBy(reduceBy(a.abs(), size), size);
  const magnitude = a.abs().div(size).gt(2 ** 44).select(NaN, rest.lt(0).select(rest.add(size), rest));
  return a.abs().lt(size).select(a, withSignOf(a, magnitude));
}

const truncatedModulo = formula(
  new Elementwise(remainder, (g) => g, (g, _y, a, b) => g.neg().mul(truncated(a.div(b)))),
);
const flooredModulo = formula(
  new Elementwise(
    (a, b) => {
      const rest = remainder(a, b);
      return rest.ne(0).and(rest.lt(0).ne(b.lt(0))).select(rest.add(b), rest);
    },
    (g) => g,
    (g, _y, a, b) => g.neg().mul(a.div(b).floor()),
  ),
);

const integerQuotient = formula(new Elementwise((a, b) => a.div(b)));
const bitAnd = formula(new Elementwise((a, b) => a.and(b)));
const bitOr = formula(new Elementwise((a, b) => a.or(b)));
const bitXor = formula(new Elementwise((a, b) => a.xor(b)));
const reinterpreted = new Elementwise((x) => x.bits());

/** Shifts are defined for unsigned integers alone, and u8 is the only one here. */
function shift(move: (x: Expression, factor: Expression) => Expression): (...inputs: Tensor[]) => Tensor {
  // The exponent field of an f32 gives the power of two.
  return formula(new Elementwise((x, by) => move(x, by.min(8).add(127).mul(2 ** 23).bits().to("i32"))));
}
const shifts = { LEFT: shift((x, factor) => x.mul(factor)), RIGHT: shift((x, factor) => x.div(factor)) };

/** In the base's dtype. An f32 has too few digits for the whole powers of an integer. */
function power(base: Tensor, exponent: Tensor): Tensor {
  if (isFloat(base.dtype) || !isFloat(exponent.dtype)) return ops.cast(ops.pow(base, exponent), base.dtype);
  const rough = ops.cast(ops.pow(ops.cast(base, "f32"), exponent), base.dtype);
  return ops.where(ops.equal(ops.floor(exponent), exponent), power(base, ops.cast(exponent, "i64")), rough);
}

/** Only 8-bit floats are affected by these. */
const castAttributes = { saturate: ignored, round_mode: ignored };

export const elementwise: Operators = {
  Abs: plain(1, ops.abs),
  Neg: plain(1, ops.neg),
  Sqrt: plain(1, ops.sqrt),
  Exp: plain(1, ops.exp),
  Log: plain(1, ops.log),
  Sin: plain(1, ops.sin),
  Cos: plain(1, ops.cos),
  Erf: plain(1, (x) => ops.cast(ops.erf(x), x.dtype)),
  Floor: plain(1, ops.floor),
  Ceil: plain(1, ops.ceil),
  Round: plain(1, ops.round),
  Sign: plain(1, (x) => ops.where(ops.isNaN(x), x, ops.sign(x))),
  Reciprocal: plain(1, (x) => ops.div(1, x)),
  Tan: unary((x) => x.sin().div(x.cos()), (x) => x.cos().square().reciprocal()),
  Sinh: unary(sinh, cosh),
  Cosh: unary(cosh, sinh),
  Atan: unary(arctangent, (x) => x.square().add(1).reciprocal()),
  Asin: unary((x) => arctangent(x.div(cosineFromSine(x))), (x) => cosineFromSine(x).reciprocal()),
  Acos: unary((x) => arctangent(one.sub(x).div(one.add(x)).sqrt()).mul(2), (x) => cosineFromSine(x).reciprocal().neg()),
  Asinh: unary(
    (x) => withSignOf(x, unlessHuge(x.abs(), x.abs().add(x.square().div(x.square().add(1).sqrt().add(1))).log1p())),
    (x) => x.square().add(1).sqrt().reciprocal(),
  ),
  Acosh: unary(
    (x) => unlessHuge(x, x.sub(1).add(x.sub(1).sqrt().mul(x.add(1).sqrt())).log1p()),
    (x) => x.square().sub(1).sqrt().reciprocal(),
  ),
  Atanh: unary((x) => x.log1p().sub(x.neg().log1p()).mul(0.5), (x) => one.sub(x.square()).reciprocal()),

  Add: plain(2, ops.add),
  Sub: plain(2, ops.sub),
  Mul: plain(2, ops.mul),
  Div: plain(2, (a, b) => isFloat(a.dtype) ? ops.div(a, b) : integerQuotient(a, b)),
  Mod: operator({ fmod: flag(false) }, (call, { fmod }) => pointwise(call, fmod ? truncatedModulo : flooredModulo, 2)),
  Pow: operator({}, (call) => {
    const { dtype } = call.value(0), exponent = call.knownNumber(1);
    // A plain number lets `pow` square and take roots exactly.
    const isPlain = exponent !== undefined && isFloat(dtype) &&
      call.value(1).shape.length <= call.value(0).shape.length;
    return isPlain ? pointwise(call, (base) => ops.pow(base, exponent), 1) : pointwise(call, power, 2);
  }, { settings: [1] }),
  Max: variadic(ops.maximum),
  Min: variadic(ops.minimum),
  Sum: variadic(ops.add),
  Mean: operator({}, (call) => pointwise(call, (...all) => ops.div(all.reduce((a, b) => ops.add(a, b)), all.length))),
  Clip: operator({ min: float(undefined), max: float(undefined) }, (call, { min, max }) => {
    const [low, high] = [1, 2].map((input) => call.optional(input)?.reshape([]));
    return pointwise(call, (x) => ops.clamp(x, low ?? min, high ?? max), 1);
  }, { settings: [1, 2] }),
  Where: plain(3, ops.where),

  Equal: plain(2, ops.equal),
  Less: plain(2, ops.less),
  LessOrEqual: plain(2, ops.lessEqual),
  Greater: plain(2, ops.greater),
  GreaterOrEqual: plain(2, ops.greaterEqual),
  IsNaN: plain(1, ops.isNaN),
  IsInf: operator({ detect_negative: flag(true), detect_positive: flag(true) }, (call, detects) => {
    const [low, high] = [detects.detect_negative ? -Infinity : NaN, detects.detect_positive ? Infinity : NaN];
    return pointwise(call, (x) => bitOr(ops.equal(x, low), ops.equal(x, high)), 1);
  }),
  Not: plain(1, (x) => ops.equal(x, 0)),
  And: plain(2, bitAnd),
  Or: plain(2, bitOr),
  Xor: plain(2, bitXor),
  BitwiseAnd: plain(2, bitAnd),
  BitwiseOr: plain(2, bitOr),
  BitwiseXor: plain(2, bitXor),
  BitwiseNot: plain(1, formula(new Elementwise((x) => x.xor(-1)))),
  BitShift: operator(
    { direction: oneOf("LEFT", "RIGHT") },
    (call, { direction }) => pointwise(call, shifts[direction], 2),
  ),

  Cast: operator({ to: dtype(), ...castAttributes }, (call, { to }) => pointwise(call, (x) => ops.cast(x, to), 1)),
  CastLike: operator(castAttributes, (call) => pointwise(call, (x) => ops.cast(x, call.value(1).dtype), 1)),
  BitCast: operator({ to: dtype() }, (call, { to }) => {
    const x = call.input(0), widths = [x.dtype, to].map((each) => dtypeBytes[each]);
    if (x.dtype === to || widths.every((width) => width === 1)) return ops.cast(x, to);
    return widths.every((width) => width === 4) ? formula(reinterpreted, to)(x) : call.refuse(`${x.dtype} to ${to}`);
  }),
};
