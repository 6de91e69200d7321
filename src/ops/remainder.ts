// Division with a remainder. Remainders of floats are exact, however large the quotient.

import { constant, type Expression } from "../graph/formula.ts";
import { invalidArgument } from "../tensor/arguments.ts";
import { isFloat } from "../tensor/dtype.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";
import { Elementwise, promoted, resultDtype, type TensorOrNumber } from "./elementwise.ts";

const areIntegers = (a: Expression, b: Expression) => a.type !== "f32" && b.type !== "f32";
/** With the sign of `a`, as JavaScript's `%`. */
const truncatedRest = (a: Expression, b: Expression) => areIntegers(a, b) ? a.sub(a.div(b).mul(b)) : a.rem(b);
/** Whether the quotient that leaves this remainder was rounded up. */
const overshoots = (rest: Expression, b: Expression) => rest.ne(0).and(rest.lt(0).ne(b.lt(0)));

function divided(op: string, definition: Elementwise, operands: readonly TensorOrNumber[]): Tensor {
  if (operands[1] === 0 && !isFloat(resultDtype(op, operands))) {
    throw invalidArgument(op, `${resultDtype(op, operands)} has no remainder by 0`);
  }
  return promoted(op, definition, operands);
}

const floored = new Elementwise(
  (a, b) => {
    const rest = truncatedRest(a, b);
    return overshoots(rest, b).select(rest.add(b), rest);
  },
  (g) => g,
  (g, y, a, b) => g.mul(y.sub(a).div(b).round()),
);
/** The remainder of `a / b`, with the sign of `b`, as in Python. An integer is its own remainder by a 0 in `b`. */
export function mod(a: TensorOrNumber, b: TensorOrNumber): Tensor {
  return runOp("mod", arguments, [a, b], (op) => divided(op, floored, [a, b]));
}

const flooredQuotient = new Elementwise(
  (a, b) => {
    const rest = truncatedRest(a, b);
    // From the exact remainder, since the quotient of floats may round up to a whole number that it does not reach.
    const whole = areIntegers(a, b) ? a.div(b) : a.sub(rest).div(b).round();
    return b.eq(0).select(a.div(b), whole.sub(overshoots(rest, b)));
  },
  () => constant(0, "f32"),
  () => constant(0, "f32"),
);
/** `a / b` rounded down, as Python's `//`, which goes with {@linkcode mod}. An integer over a 0 in `b` gives 0. */
export function floorDiv(a: TensorOrNumber, b: TensorOrNumber): Tensor {
  return runOp("floorDiv", arguments, [a, b], (op) => divided(op, flooredQuotient, [a, b]));
}

const truncated = new Elementwise(truncatedRest, (g) => g, (g, y, a, b) => g.mul(y.sub(a).div(b).round()));
/** The remainder with the sign of `a`. */
export function fmod(a: TensorOrNumber, b: TensorOrNumber): Tensor {
  return divided("fmod", truncated, [a, b]);
}

const quotient = new Elementwise((a, b) => a.div(b));
/** Of integers, rounded towards 0. */
export function integerDiv(a: TensorOrNumber, b: TensorOrNumber): Tensor {
  return promoted("integerDiv", quotient, [a, b]);
}
