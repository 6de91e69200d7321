// Arithmetic, logic and casts.

import * as bits from "../../ops/logic.ts";
import * as ops from "../../ops/mod.ts";
import { fmod, integerDiv } from "../../ops/remainder.ts";
import { inStorageOrder, withoutRepeats } from "../../ops/storage_order.ts";
import { powerOrRoot } from "../../ops/vector_norm.ts";
import { dtypeBytes, isFloat } from "../../tensor/dtype.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { dtype, flag, float, ignored, oneOf } from "../graph/attributes.ts";
import { type AttributesOf, type Call, type Operator, operator, type Operators } from "../graph/operator.ts";

const isPointwise = true;

/** `fn` of the first `count` inputs, or of all. */
function pointwise(call: Call, fn: (...inputs: Tensor[]) => Tensor, count?: number): Tensor {
  const inputs = count ? Array.from({ length: count }, (_, input) => call.input(input)) : call.inputs();
  return withoutRepeats(inputs, (distinct) => inStorageOrder(distinct, (permuted) => fn(...permuted)));
}

export function plain(count: number | undefined, fn: (...inputs: Tensor[]) => Tensor): Operator {
  return operator({}, (call) => pointwise(call, fn, count), { isPointwise });
}

/** An operator of `count` inputs whose attributes choose its function. */
export function chosen<Declared extends Operator["attributes"]>(
  count: number,
  attributes: Declared,
  choose: (attributes: AttributesOf<Declared>) => (...inputs: Tensor[]) => Tensor,
): Operator {
  return operator(attributes, (call, given) => pointwise(call, choose(given), count), { isPointwise });
}

const variadic = (combine: typeof ops.add) => plain(undefined, (...all) => all.reduce((a, b) => combine(a, b)));

/** In the base's dtype. An f32 has too few digits for the whole powers of an integer. */
function power(base: Tensor, exponent: Tensor): Tensor {
  if (isFloat(base.dtype) || !isFloat(exponent.dtype)) return base.pow(exponent).cast(base.dtype);
  const rough = base.cast("f32").pow(exponent).cast(base.dtype);
  return ops.where(exponent.floor().equal(exponent), power(base, exponent.cast("i64")), rough);
}

/** Only 8-bit floats are affected by these. */
const castAttributes = { saturate: ignored, round_mode: ignored };

export const elementwise: Operators = {
  Abs: plain(1, ops.abs),
  Neg: plain(1, ops.neg),
  // Exporters spell out norms and deviations, whose gradients at 0 are 0 in the model that they came from.
  Sqrt: plain(1, (x) => powerOrRoot(x, 0.5)),
  Exp: plain(1, ops.exp),
  Log: plain(1, ops.log),
  Erf: plain(1, (x) => x.erf().cast(x.dtype)),
  Floor: plain(1, ops.floor),
  Ceil: plain(1, ops.ceil),
  Round: plain(1, ops.round),
  Sign: plain(1, (x) => ops.where(x.isNaN(), x, x.sign())),
  Reciprocal: plain(1, ops.reciprocal),
  Sin: plain(1, ops.sin),
  Cos: plain(1, ops.cos),
  Tan: plain(1, ops.tan),
  Asin: plain(1, ops.asin),
  Acos: plain(1, ops.acos),
  Atan: plain(1, ops.atan),
  Sinh: plain(1, ops.sinh),
  Cosh: plain(1, ops.cosh),
  Asinh: plain(1, ops.asinh),
  Acosh: plain(1, ops.acosh),
  Atanh: plain(1, ops.atanh),

  Add: plain(2, ops.add),
  Sub: plain(2, ops.sub),
  Mul: plain(2, ops.mul),
  Div: plain(2, (a, b) => isFloat(a.dtype) ? a.div(b) : integerDiv(a, b)),
  Mod: chosen(2, { fmod: flag(false) }, (given) => given.fmod ? fmod : ops.mod),
  Pow: operator({}, (call) => {
    const { dtype, shape } = call.value(0), exponent = call.knownNumber(1);
    // A plain number lets `pow` square and take roots exactly.
    if (exponent === undefined || !isFloat(dtype)) return pointwise(call, power, 2);
    const added = Array(Math.max(0, call.value(1).shape.length - shape.length)).fill(1);
    return pointwise(call, (base) => powerOrRoot(base, exponent), 1).reshape([...added, ...shape]);
  }, { isPointwise, settings: [1] }),
  Max: variadic(ops.maximum),
  Min: variadic(ops.minimum),
  Sum: variadic(ops.add),
  Mean: plain(undefined, (...all) => all.reduce((a, b) => a.add(b)).div(all.length)),
  Clip: operator({ min: float(undefined), max: float(undefined) }, (call, { min, max }) => {
    const [low, high] = [1, 2].map((input) => call.optional(input)?.reshape([]));
    return pointwise(call, (x) => x.clamp(low ?? min, high ?? max), 1);
  }, { isPointwise, settings: [1, 2] }),
  Where: plain(3, ops.where),

  Equal: plain(2, ops.equal),
  Less: plain(2, ops.less),
  LessOrEqual: plain(2, ops.lessEqual),
  Greater: plain(2, ops.greater),
  GreaterOrEqual: plain(2, ops.greaterEqual),
  IsNaN: plain(1, ops.isNaN),
  IsInf: chosen(1, { detect_negative: flag(true), detect_positive: flag(true) }, (given) => (x) => {
    if (given.detect_negative && given.detect_positive) return ops.isInf(x);
    return x.equal(given.detect_negative ? -Infinity : given.detect_positive ? Infinity : NaN);
  }),
  Not: plain(1, ops.logicalNot),
  And: plain(2, ops.logicalAnd),
  Or: plain(2, ops.logicalOr),
  Xor: plain(2, ops.logicalXor),
  BitwiseAnd: plain(2, bits.bitwiseAnd),
  BitwiseOr: plain(2, bits.bitwiseOr),
  BitwiseXor: plain(2, bits.bitwiseXor),
  BitwiseNot: plain(1, bits.bitwiseNot),
  BitShift: chosen(
    2,
    { direction: oneOf("LEFT", "RIGHT") },
    ({ direction }) => direction === "LEFT" ? bits.shiftLeft : bits.shiftRight,
  ),

  Cast: chosen(1, { to: dtype(), ...castAttributes }, ({ to }) => (x) => x.cast(to)),
  CastLike: operator(castAttributes, (call) => pointwise(call, (x) => x.cast(call.value(1).dtype), 1)),
  BitCast: operator({ to: dtype() }, (call, { to }) => {
    const x = call.input(0), widths = [x.dtype, to].map((each) => dtypeBytes[each]);
    if (x.dtype === to || widths.every((width) => width === 1)) return x.cast(to);
    return widths.every((width) => width === 4) ? bits.bitCast(x) : call.refuse(`${x.dtype} to ${to}`);
  }),
};
