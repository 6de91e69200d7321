// Division with a remainder. Remainders of floats are exact, however large the quotient.

import type { Expression } from "../graph/formula.ts";
import { invalidArgument } from "../tensor/arguments.ts";
import { isFloat } from "../tensor/dtype.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";
import { cast } from "./convert.ts";
import { asSource, Elementwise, promoted, resultDtype, type TensorOrNumber } from "./elementwise.ts";

const integerRest = (a: Expression, b: Expression) => a.sub(a.div(b).mul(b));
const powerOfTwo = (exponent: Expression) => exponent.add(127).mul(2 ** 23).bits();

/** A float that is not negative, as `digits * 2 ** (exponent - 150)`. */
function decompose(x: Expression): { digits: Expression; exponent: Expression } {
  const exponent = x.bits().div(2 ** 23).max(1);
  return { digits: x.bits().sub(exponent.sub(1).mul(2 ** 23)), exponent };
}

/** Of magnitudes, where `a` is at least `b`. The power of two between them is raised by squaring, modulo `b`. */
function floatRest(a: Expression, b: Expression): Expression {
  const above = decompose(a), below = decompose(b), gap = above.exponent.sub(below.exponent);
  const modulus = below.digits.to("i64"), eighth = gap.div(8);
  let power = powerOfTwo(eighth).to("i64");
  for (let squarings = 0; squarings < 3; squarings++) power = integerRest(power.square(), modulus);
  const scaled = above.digits.to("f32").mul(powerOfTwo(gap.and(7))).to("i64");
  return integerRest(scaled.mul(power), modulus).to("f32").mul(2 ** -23).mul(below.exponent.mul(2 ** 23).bits());
}

/** With the sign of `a`, as JavaScript's `%`. */
function truncatedRest(a: Expression, b: Expression): Expression {
  if (a.type !== "f32" && b.type !== "f32") return integerRest(a, b);
  const [size, divisor] = [a, b].map((x) => x.to("f32").abs());
  const rest = size.lt(divisor).select(size, floatRest(size, divisor));
  return size.lt(Infinity).and(divisor.gt(0)).select(a.lt(0).select(rest.neg(), rest), NaN);
}

/** The formulas of floats are too long for a program to convert integers in them as well. */
function remainder(op: string, definition: Elementwise, operands: readonly TensorOrNumber[]): Tensor {
  const dtype = resultDtype(op, operands);
  if (!isFloat(dtype) && operands[1] === 0) throw invalidArgument(op, `${dtype} has no remainder by 0`);
  if (!isFloat(dtype)) return promoted(op, definition, operands);
  const convert = (x: TensorOrNumber) => typeof x === "number" || isFloat(x.dtype) ? x : cast(x, "f32");
  return tidy(() => definition.apply(op, operands.map((x) => asSource(op, convert(x), dtype)), dtype));
}

const floored = new Elementwise(
  (a, b) => {
    const rest = truncatedRest(a, b);
    return rest.ne(0).and(rest.lt(0).ne(b.lt(0))).select(rest.add(b), rest);
  },
  (g) => g,
  (g, y, a, b) => g.mul(y.sub(a).div(b).round()),
);
/** The remainder of `a / b`, with the sign of `b`, as in Python and PyTorch. An integer is its own remainder by a 0 in `b`. */
export function mod(a: TensorOrNumber, b: TensorOrNumber): Tensor {
  return runOp("mod", arguments, [a, b], (op) => remainder(op, floored, [a, b]));
}

const truncated = new Elementwise(truncatedRest, (g) => g, (g, y, a, b) => g.mul(y.sub(a).div(b).round()));
/** The remainder with the sign of `a`. */
export function fmod(a: TensorOrNumber, b: TensorOrNumber): Tensor {
  return remainder("fmod", truncated, [a, b]);
}

const quotient = new Elementwise((a, b) => a.div(b));
/** Of integers, rounded towards 0. */
export function integerDiv(a: TensorOrNumber, b: TensorOrNumber): Tensor {
  return promoted("integerDiv", quotient, [a, b]);
}
