// Elementwise ops of two or three operands. They broadcast as in NumPy, and promote as in PyTorch.

import { input, map } from "../graph/dispatch.ts";
import { constant, type Expression, Formula } from "../graph/formula.ts";
import { Scalar } from "../graph/node.ts";
import { invalidArgument } from "../tensor/arguments.ts";
import { type Dtype, fitsDtype, integerRange, isFloat } from "../tensor/dtype.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";
import { asSource, Elementwise, promoted, resultDtype, type TensorOrNumber } from "./elementwise.ts";

const sum = new Elementwise((a, b) => a.add(b), (g) => g, (g) => g);
/**
 * `a + b`.
 *
 * @example
 * ```ts
 * gb.add(gb.ones([2, 3]), gb.tensor([1, 2, 3])); // broadcasts over the rows
 * ```
 */
export function add(a: TensorOrNumber, b: TensorOrNumber): Tensor {
  return runOp("add", arguments, [a, b], (op) => promoted(op, sum, [a, b]));
}

const difference = new Elementwise((a, b) => a.sub(b), (g) => g, (g) => g.neg());
/** `a - b`. */
export function sub(a: TensorOrNumber, b: TensorOrNumber): Tensor {
  return runOp("sub", arguments, [a, b], (op) => {
    if (resultDtype(op, [a, b]) === "bool") {
      throw invalidArgument(op, "bools cannot be subtracted; use notEqual, or cast them");
    }
    return promoted(op, difference, [a, b]);
  });
}

const product = new Elementwise((a, b) => a.mul(b), (g, _y, _a, b) => g.mul(b), (g, _y, a) => g.mul(a));
/** `a * b`. */
export function mul(a: TensorOrNumber, b: TensorOrNumber): Tensor {
  return runOp("mul", arguments, [a, b], (op) => promoted(op, product, [a, b]));
}

const quotient = new Elementwise(
  (a, b) => a.to("f32").div(b),
  (g, _y, _a, b) => g.div(b),
  (g, _y, a, b) => g.neg().mul(a.to("f32").div(b).div(b)),
);
/** `a / b`. Integers give a float. */
export function div(a: TensorOrNumber, b: TensorOrNumber): Tensor {
  return runOp("div", arguments, [a, b], (op) => promoted(op, quotient, [a, b], true));
}

const floatPower = new Elementwise(
  (a, b) => a.pow(b),
  (g, _y, a, b) => b.eq(0).select(0, g.mul(b.mul(a.pow(b.to("f32").sub(1))))),
  (g, y, a, b) => a.eq(0).and(b.ge(0)).select(0, g.mul(y.mul(a.log()))),
);

/** Common exponents, which are both quicker and more exact this way. */
const fixedPowers = new Map([
  [2, new Elementwise((x) => x.square(), (g, _y, x) => g.mul(x.mul(2)))],
  [3, new Elementwise((x) => x.square().mul(x), (g, _y, x) => g.mul(x.square().mul(3)))],
  [0.5, new Elementwise((x) => x.sqrt(), (g, y) => g.div(y.mul(2)))],
]);

/** By squaring, so that it is exact. Past 63, any base but 0, 1 and -1 has overflowed, and only parity matters. */
const integerPower = new Elementwise((a, b) => {
  const exponent = b.lt(0).or(b.gt(63)).select(b.and(1).add(62), b);
  let square = b.type === "i64" ? a.to("i64") : a;
  let power: Expression = constant(1, square.type);
  for (let bit = 1; bit < 64; bit *= 2, square = square.square()) {
    power = exponent.and(bit).select(power.mul(square), power);
  }
  return b.lt(0).and(a.abs().ne(1)).select(0, power);
});

/** `a` to the power `b`. Integers give an exact integer. */
export function pow(a: TensorOrNumber, b: TensorOrNumber): Tensor {
  return runOp("pow", arguments, [a, b], (op) => {
    const dtype = resultDtype(op, [a, b]);
    if (!isFloat(dtype) && typeof b === "number" && b < 0) {
      throw invalidArgument(op, `an integer tensor cannot have the negative power ${b}; cast it to "f32"`);
    }
    const fixed = typeof b === "number" ? fixedPowers.get(b) : undefined;
    if (fixed) return fixed.apply(op, [asSource(op, a, dtype)], dtype);
    return promoted(op, isFloat(dtype) ? floatPower : integerPower, [a, b]);
  });
}

/** Arithmetic on 8-bit integers wraps, but a number that an op picks must arrive as it is. */
function checkPicked(op: string, operands: readonly TensorOrNumber[], floors: unknown[], ceilings: unknown[]): void {
  const dtype = resultDtype(op, operands);
  if (dtype !== "u8" && dtype !== "i8") return;
  const [least, end] = integerRange[dtype];
  const beyond = floors.find((each) => typeof each === "number" && each >= end) ??
    ceilings.find((each) => typeof each === "number" && each < least);
  if (beyond !== undefined) throw invalidArgument(op, `${dtype} cannot hold ${beyond}; cast the tensor to "i32"`);
}

/** All of the gradient goes to the winner, and half of it to each side of a tie. */
const unlessBelow = (g: Expression, own: Expression, other: Expression) =>
  own.lt(other).select(0, own.eq(other).select(g.mul(0.5), g));

const larger = new Elementwise(
  (a, b) => a.max(b),
  (g, _y, a, b) => unlessBelow(g, a, b),
  (g, _y, a, b) => unlessBelow(g, b, a),
);
/** The larger of each pair; NaN if either is. */
export function maximum(a: TensorOrNumber, b: TensorOrNumber): Tensor {
  return runOp("maximum", arguments, [a, b], (op) => {
    checkPicked(op, [a, b], [a, b], []);
    return promoted(op, larger, [a, b]);
  });
}

const smaller = new Elementwise(
  (a, b) => a.min(b),
  (g, _y, a, b) => unlessBelow(g, b, a),
  (g, _y, a, b) => unlessBelow(g, a, b),
);
/** The smaller of each pair; NaN if either is. */
export function minimum(a: TensorOrNumber, b: TensorOrNumber): Tensor {
  return runOp("minimum", arguments, [a, b], (op) => {
    checkPicked(op, [a, b], [], [a, b]);
    return promoted(op, smaller, [a, b]);
  });
}

const between = new Elementwise(
  (x, low, high) => x.max(low).min(high),
  (g, _y, x, low, high) => x.ge(low).and(x.le(high)).select(g, 0),
  (g, _y, x, low, high) => x.lt(low).and(low.lt(high)).select(g, 0),
  (g, _y, x, low, high) => x.gt(high).or(high.lt(low)).select(g, 0),
);
const atLeast = new Elementwise(
  (x, low) => x.max(low),
  (g, _y, x, low) => x.ge(low).select(g, 0),
  (g, _y, x, low) => x.lt(low).select(g, 0),
);
const atMost = new Elementwise(
  (x, high) => x.min(high),
  (g, _y, x, high) => x.le(high).select(g, 0),
  (g, _y, x, high) => x.gt(high).select(g, 0),
);

/** Limits `x` to a range. Leave out, or pass null for, a side with no limit. A value on a limit keeps its gradient. */
export function clamp(x: Tensor, min?: TensorOrNumber | null, max?: TensorOrNumber | null): Tensor {
  return runOp("clamp", arguments, [x, min, max], (op) => {
    input(op, x);
    // An infinite limit is none, and must not turn an integer tensor into a float one.
    const low = min === -Infinity ? undefined : min ?? undefined;
    const high = max === Infinity ? undefined : max ?? undefined;
    checkPicked(op, [x, low ?? x, high ?? x], [low], [high]);
    if (low === undefined) return promoted(op, atMost, [x, high ?? x]);
    return high === undefined ? promoted(op, atLeast, [x, low]) : promoted(op, between, [x, low, high]);
  });
}

const choice = new Elementwise(
  (a, b, condition) => condition.select(a, b),
  (g, _y, _a, _b, condition) => condition.select(g, 0),
  (g, _y, _a, _b, condition) => condition.select(0, g),
);

/**
 * `a` where the condition is true or not 0, else `b`.
 *
 * @example
 * ```ts
 * const x = gb.tensor([-1, 2, -3]);
 * gb.where(x.greater(0), x, 0); // [0, 2, 0]
 * ```
 */
export function where(condition: Tensor, a: TensorOrNumber, b: TensorOrNumber): Tensor {
  return runOp("where", arguments, [condition, a, b], (op) => {
    const dtype = resultDtype(op, [a, b]);
    checkPicked(op, [a, b], [a, b], [a, b]);
    return choice.apply(
      op,
      [asSource(op, a, dtype), asSource(op, b, dtype), input(op, condition, "the condition")],
      dtype,
    );
  });
}

/** A number is rounded as the float tensor beside it was, so that a stored 0.1 equals 0.1. */
function compared(value: TensorOrNumber, dtype: Dtype): Tensor | Scalar {
  if (typeof value !== "number") return value;
  return new Scalar(value, isFloat(dtype) ? dtype : (["i32", "i64"] as const).find((wide) => fitsDtype(value, wide)));
}

const hasFloats = (value: TensorOrNumber) => typeof value !== "number" && isFloat(value.dtype);

function compare(op: string, formula: Formula, a: TensorOrNumber, b: TensorOrNumber): Tensor {
  const dtype = resultDtype(op, [a, b]);
  // Integers are not rounded to a 16-bit default dtype, so neither is a fraction beside them.
  const precision = isFloat(dtype) && !hasFloats(a) && !hasFloats(b) ? "f32" : dtype;
  return map(op, formula, [compared(a, precision), compared(b, precision)], "bool");
}

const isEqual = new Formula((a, b) => a.eq(b));
const isNotEqual = new Formula((a, b) => a.ne(b));
const isLess = new Formula((a, b) => a.lt(b));
const isLessOrEqual = new Formula((a, b) => a.le(b));

/** `a === b`, as bools. */
export function equal(a: TensorOrNumber, b: TensorOrNumber): Tensor {
  return runOp("equal", arguments, [a, b], (op) => compare(op, isEqual, a, b));
}

/** `a !== b`, as bools. */
export function notEqual(a: TensorOrNumber, b: TensorOrNumber): Tensor {
  return runOp("notEqual", arguments, [a, b], (op) => compare(op, isNotEqual, a, b));
}

/** `a < b`, as bools. */
export function less(a: TensorOrNumber, b: TensorOrNumber): Tensor {
  return runOp("less", arguments, [a, b], (op) => compare(op, isLess, a, b));
}

/** `a <= b`, as bools. */
export function lessEqual(a: TensorOrNumber, b: TensorOrNumber): Tensor {
  return runOp("lessEqual", arguments, [a, b], (op) => compare(op, isLessOrEqual, a, b));
}

/** `a > b`, as bools. */
export function greater(a: TensorOrNumber, b: TensorOrNumber): Tensor {
  return runOp("greater", arguments, [a, b], (op) => compare(op, isLess, b, a));
}

/** `a >= b`, as bools. */
export function greaterEqual(a: TensorOrNumber, b: TensorOrNumber): Tensor {
  return runOp("greaterEqual", arguments, [a, b], (op) => compare(op, isLessOrEqual, b, a));
}
