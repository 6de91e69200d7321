// Differentiates expressions. An op's first derivative is written by hand, and those after it come from here.

import { constant, type Expression } from "./formula.ts";

/** Undefined stands for 0, so that no product with it can make a NaN. */
type Tangent = Expression | undefined;

const knownSlopes = new WeakMap<Expression, { readonly of: Expression; readonly slope: Expression }>();

/** Returns `y`, whose derivative by `of` is `slope`: for a formula whose steps overflow where its value does not. */
export function withSlope(y: Expression, of: Expression, slope: Expression): Expression {
  knownSlopes.set(y, { of, slope });
  return y;
}

/** `upstream` times the derivative of an expression by one of its formula's operands; undefined if that is 0. */
export function derivative(root: Expression, operand: number, upstream: Expression): Tangent {
  const tangents = new Map<Expression, Tangent>();
  const tangentOf = (y: Expression): Tangent => {
    if (y.type !== "f32") return undefined;
    if (y.opcode === "load") return y.low === operand ? upstream : undefined;
    if (!tangents.has(y)) {
      const known = knownSlopes.get(y);
      tangents.set(y, known ? tangentOf(known.of)?.mul(known.slope) : chainRule(y, y.operands.map(tangentOf)));
    }
    return tangents.get(y);
  };
  return tangentOf(root);
}

const sum = (a: Tangent, b: Tangent): Tangent => a && b ? a.add(b) : a ?? b;
const either = (condition: Expression, a: Tangent, b: Tangent): Tangent =>
  a || b ? condition.select(a ?? 0, b ?? 0) : undefined;

function chainRule(y: Expression, [da, db, dc]: readonly Tangent[]): Tangent {
  const [a, b] = y.operands;
  switch (y.opcode) {
    case "select":
      return either(a, db, dc);
    case "narrow":
      return da;
    case "add":
      return sum(da, db);
    case "sub":
      return sum(da, db?.neg());
    case "mul":
      return sum(da?.mul(b), db?.mul(a));
    case "div":
      return sum(da, db?.mul(y).neg())?.div(b);
    case "pow":
      return sum(
        either(b.eq(0), undefined, da?.mul(b.mul(a.pow(b.sub(1))))),
        either(a.eq(0).and(b.ge(0)), undefined, db?.mul(y.mul(a.log()))),
      );
    case "rem":
      return sum(da, db?.mul(y.sub(a).div(b).round()));
    case "max":
      return either(a.ge(b), da, db);
    case "min":
      return either(a.le(b), da, db);
    case "neg":
      return da?.neg();
    case "abs":
      return da?.mul(a.gt(0).sub(a.lt(0)));
    case "sqrt":
      return da?.div(y.mul(2));
    case "exp":
      return da?.mul(y);
    case "expm1":
      return da?.mul(a.exp());
    case "log":
      return da?.div(a);
    case "log1p":
      return da?.div(a.add(1));
    case "sin":
      return da?.mul(a.cos());
    case "cos":
      return da?.mul(a.sin()).neg();
    case "tanh":
      return da?.mul(constant(1).sub(y.square()));
    case "erf":
      return da?.mul(a.square().neg().exp().mul(2 / Math.sqrt(Math.PI)));
    // Steps, and what comes from integers or from nothing. An op that gathers has a rule of its own.
    case "floor":
    case "ceil":
    case "round":
    case "convert":
    case "bitcast":
    case "random":
    case "gather":
    case "load":
    case "constant":
    case "position":
    case "result":
    case "bound":
    case "eq":
    case "ne":
    case "lt":
    case "le":
    case "bit_and":
    case "bit_or":
    case "bit_xor":
      return undefined;
  }
}
