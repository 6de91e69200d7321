// Ops on truth values, and on the bits of integers.

import { input, map } from "../graph/dispatch.ts";
import { type Expression, Formula } from "../graph/formula.ts";
import type { Dtype } from "../tensor/dtype.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";

function apply(op: string, formula: Formula, operands: readonly Tensor[], dtype: Dtype): Tensor {
  return map(op, formula, operands.map((x) => input(op, x)), dtype);
}

const isZero = new Formula((x) => x.eq(0));
/** Whether each element is false or 0, as bools. */
export function logicalNot(x: Tensor): Tensor {
  return runOp("logicalNot", arguments, [x], (op) => apply(op, isZero, [x], "bool"));
}

const both = new Formula((a, b) => a.ne(0).and(b.ne(0)));
/** Whether both are true or not 0, as bools. */
export function logicalAnd(a: Tensor, b: Tensor): Tensor {
  return runOp("logicalAnd", arguments, [a, b], (op) => apply(op, both, [a, b], "bool"));
}

const either = new Formula((a, b) => a.ne(0).or(b.ne(0)));
/** Whether at least one is true or not 0, as bools. */
export function logicalOr(a: Tensor, b: Tensor): Tensor {
  return runOp("logicalOr", arguments, [a, b], (op) => apply(op, either, [a, b], "bool"));
}

const justOne = new Formula((a, b) => a.ne(0).xor(b.ne(0)));
/** Whether exactly one is true or not 0, as bools. */
export function logicalXor(a: Tensor, b: Tensor): Tensor {
  return runOp("logicalXor", arguments, [a, b], (op) => apply(op, justOne, [a, b], "bool"));
}

const infinite = new Formula((x) => x.to("f32").abs().eq(Infinity));
/** Whether each element is Infinity or -Infinity, as bools. */
export function isInf(x: Tensor): Tensor {
  return runOp("isInf", arguments, [x], (op) => apply(op, infinite, [x], "bool"));
}

const finite = new Formula((x) => x.to("f32").abs().lt(Infinity));
/** Whether each element is neither infinite nor NaN, as bools. */
export function isFinite(x: Tensor): Tensor {
  return runOp("isFinite", arguments, [x], (op) => apply(op, finite, [x], "bool"));
}

/** An op on integers of one dtype. */
function onBits(op: string, build: (...operands: Expression[]) => Expression): (...operands: Tensor[]) => Tensor {
  const formula = new Formula(build);
  return (...operands) => apply(op, formula, operands, operands[0].dtype);
}

export const bitwiseAnd: (a: Tensor, b: Tensor) => Tensor = onBits("bitwiseAnd", (a, b) => a.and(b));
export const bitwiseOr: (a: Tensor, b: Tensor) => Tensor = onBits("bitwiseOr", (a, b) => a.or(b));
export const bitwiseXor: (a: Tensor, b: Tensor) => Tensor = onBits("bitwiseXor", (a, b) => a.xor(b));
export const bitwiseNot: (x: Tensor) => Tensor = onBits("bitwiseNot", (x) => x.xor(-1));

/** `2 ** places`, wrapping round. The exponent field of an f32 gives a quarter of the places at a time. */
function factorOf(places: Expression): Expression {
  const capped = places.min(64).to("i32"), quarter = capped.div(4);
  const power = (bits: Expression) => bits.add(127).mul(2 ** 23).bits().to(places.type);
  const step = power(quarter);
  return step.mul(step).mul(step).mul(power(capped.sub(quarter.mul(3))));
}

/** For integers that are not negative. */
export const shiftLeft: (x: Tensor, by: Tensor) => Tensor = onBits("shiftLeft", (x, by) => x.mul(factorOf(by)));
export const shiftRight: (x: Tensor, by: Tensor) => Tensor = onBits("shiftRight", (x, by) => {
  const factor = factorOf(by);
  return factor.gt(0).select(x.div(factor.max(1)), 0);
});

const sameBits = new Formula((x) => x.bits());
/** The bits of an f32 as an i32, or the reverse. */
export function bitCast(x: Tensor): Tensor {
  return apply("bitCast", sameBits, [x], x.dtype === "f32" ? "i32" : "f32");
}
