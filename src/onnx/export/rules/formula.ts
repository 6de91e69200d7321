// A formula as nodes. It serves every elementwise op that has no operator of its own, and the rules of gradients.

import type { Expression } from "../../../graph/formula.ts";
import { Operand, Scalar } from "../../../graph/node.ts";
import { DtypeCode } from "../../../native/table.generated.ts";
import { classOf, dtypes } from "../../../tensor/dtype.ts";
import { broadcastShapes, type Shape } from "../../../tensor/layout.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import type { InnerSteps } from "../../../ops/exporter.ts";
import { type Builder, scalar } from "../builder.ts";
import { op, type Value } from "../graph.ts";
import { type Emitter, refused, Unexportable } from "./rule.ts";

const operators = {
  ...{ add: "Add", sub: "Sub", mul: "Mul", pow: "Pow", max: "Max", min: "Min", neg: "Neg", abs: "Abs" },
  ...{ sqrt: "Sqrt", exp: "Exp", log: "Log", sin: "Sin", cos: "Cos", tanh: "Tanh", erf: "Erf" },
  ...{ floor: "Floor", ceil: "Ceil", round: "Round", lt: "Less", le: "LessOrEqual" },
  ...{ bit_and: "BitwiseAnd", bit_or: "BitwiseOr", bit_xor: "BitwiseXor" },
};

/** What an opcode does to two truth values. */
const logical: Partial<Record<Expression["opcode"], string>> = {
  ...{ bit_and: "And", mul: "And", min: "And", bit_or: "Or", max: "Or", bit_xor: "Xor", ne: "Xor" },
};

function numberIn({ type, low, high }: Expression): number {
  const { buffer } = Int32Array.of(low, high);
  return type === "f32" ? new Float32Array(buffer)[0] : type === "i32" ? low : Number(new BigInt64Array(buffer)[0]);
}

/** Gabbro's quotient of integers by 0 is 0, where a runtime would fail. */
function quotient(g: Builder, a: Value, b: Value): Value {
  if (a.dtype === "f32" || b.table?.shape.length === 0 && Number(b.table.values[0]) !== 0) return g.node("Div", [a, b]);
  const isZero = g.node("Equal", [b, 0]);
  return g.node("Where", [isZero, 0, g.node("Div", [a, g.node("Where", [isZero, 1, b])])]);
}

/** Near 0, the logarithm is corrected by what the sum with 1 rounded away. */
function log1p(g: Builder, x: Value): Value {
  const sum = g.node("Add", [x, 1]), plain = g.node("Log", [sum]);
  const error = g.node("Div", [g.node("Sub", [g.node("Sub", [sum, 1]), x]), sum]);
  return g.node("Where", [g.node("Less", [g.node("Abs", [x]), 0.5]), g.node("Sub", [plain, error]), plain]);
}

export function formula(g: Emitter, y: Tensor, ...[given, sources]: InnerSteps["map"]): Value {
  const values = new Map<Expression, Value>();
  /** That of the operands read so far, which the result's may exceed. */
  let shape: Shape = [];
  const reaching = (value: Value, own: Shape): Value => {
    shape = broadcastShapes(op, shape, own);
    return value;
  };

  function load(index: number): Value {
    const source = sources[index];
    if (source instanceof Operand) refused();
    if (!(source instanceof Scalar)) return reaching(g.value(source), source.shape);
    if (typeof source.value !== "number") throw new Unexportable("it reads a number that changes between calls");
    const number = scalar(source.value, classOf(source.dtype));
    return g.cast(number, source.dtype);
  }

  /** A comparison stays a bool until something computes with it. */
  function valueOf(expression: Expression): Value {
    const value = values.get(expression) ?? translate(expression);
    values.set(expression, value);
    return value;
  }

  function translate(expression: Expression): Value {
    const { opcode, type, operands, low } = expression, [a, b, c] = operands;
    const number = (operand: Expression): Value => g.cast(valueOf(operand), operand.type);
    const areBools = (...some: Expression[]): boolean => some.every((each) => valueOf(each).dtype === "bool");
    const connective = logical[opcode];
    if (connective && areBools(a, b)) return g.node(connective, [valueOf(a), valueOf(b)]);
    const isWithZero = b?.opcode === "constant" && numberIn(b) === 0;
    switch (opcode) {
      case "load":
        return load(low);
      case "constant":
        return scalar(numberIn(expression), type);
      case "position":
        return reaching(g.reshape(g.cast(g.range(y.size), "i32"), y.shape), y.shape);
      case "random":
        return reaching(g.node("RandomUniformLike", [g.expand(scalar(0, "f32"), y.shape)]), y.shape);
      case "bound":
      case "convert":
        return g.cast(valueOf(a), type);
      case "narrow":
        return g.cast(number(a), dtypes.find((dtype) => DtypeCode[dtype] === low) ?? type);
      case "select":
        return g.node("Where", [g.cast(valueOf(a), "bool"), number(b), number(c)]);
      case "eq":
        return isWithZero && areBools(a) ? g.node("Not", [valueOf(a)]) : g.node("Equal", [number(a), number(b)]);
      case "ne":
        if (isWithZero && areBools(a)) return valueOf(a);
        if (a === b && a.type === "f32") return g.node("IsNaN", [number(a)]);
        return g.node("Not", [g.node("Equal", [number(a), number(b)])]);
      case "div":
        return quotient(g, number(a), number(b));
      case "rem":
        return g.node("Mod", [number(a), number(b)], { fmod: 1 });
      case "log1p":
        return log1p(g, number(a));
      case "expm1":
        // tanh(x / 2) (exp(x) + 1), in which nothing cancels.
        return g.node("Mul", [
          g.node("Tanh", [g.node("Mul", [number(a), 0.5])]),
          g.node("Add", [g.node("Exp", [number(a)]), 1]),
        ]);
      case "result":
      case "gather":
      case "bitcast":
        return refused();
      default:
        return g.node(operators[opcode], operands.map(number));
    }
  }

  const result = valueOf(given.program(sources, y.dtype).expression);
  result.shape ??= shape;
  return g.expand(result, y.shape);
}
