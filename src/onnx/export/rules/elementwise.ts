// Elementwise ops that have an operator of their own. The others are written from their formulas.

import { isFloat } from "../../../tensor/dtype.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import type { TensorOrNumber } from "../../../ops/elementwise.ts";
import { scalar } from "../builder.ts";
import type { Attributes, Value } from "../graph.ts";
import type { Emitter, Rules } from "./rule.ts";

function unary(type: string, attributes?: Attributes) {
  return (g: Emitter, y: Tensor, x: Tensor): Value | undefined =>
    isFloat(y.dtype) ? g.node(type, [g.wide(x, y)], attributes) : undefined;
}

function float(g: Emitter, x: TensorOrNumber): Value {
  return typeof x === "number" ? scalar(x, "f32") : g.value(x, "f32");
}

/** True for -0 too. */
function isNegative(g: Emitter, x: Value): Value {
  return g.node("Less", [g.node("Add", [x, g.node("Reciprocal", [x])]), 0]);
}

export const elementwiseRules: Rules<
  | ("relu" | "sigmoid" | "softplus" | "elu" | "hardSigmoid" | "hardSwish" | "mish" | "leakyRelu" | "gelu" | "silu")
  | ("tan" | "asin" | "acos" | "atan" | "sinh" | "cosh" | "asinh" | "acosh" | "atanh" | "atan2")
  | ("sign" | "reciprocal" | "isInf" | "clamp" | "mod")
> = {
  ...{ relu: unary("Relu"), sigmoid: unary("Sigmoid"), softplus: unary("Softplus"), elu: unary("Elu") },
  ...{ hardSigmoid: unary("HardSigmoid", { alpha: 1 / 6 }), hardSwish: unary("HardSwish"), mish: unary("Mish") },
  ...{ tan: unary("Tan"), asin: unary("Asin"), acos: unary("Acos"), atan: unary("Atan"), sign: unary("Sign") },
  ...{ sinh: unary("Sinh"), cosh: unary("Cosh"), asinh: unary("Asinh"), acosh: unary("Acosh"), atanh: unary("Atanh") },
  reciprocal: unary("Reciprocal"),
  isInf: (g, _y, x) => g.node("IsInf", [float(g, x)]),
  leakyRelu: (g, _y, x, slope = 0.01) => g.node("LeakyRelu", [float(g, x)], { alpha: slope }),
  gelu(g, _y, x, { approximate } = {}) {
    return g.node("Gelu", [float(g, x)], approximate === true || approximate === "tanh" ? { approximate: "tanh" } : {});
  },
  silu: (g, _y, x) => g.node("Mul", [float(g, x), g.node("Sigmoid", [float(g, x)])]),
  clamp(g, y, x, min, max) {
    if (!isFloat(y.dtype) || typeof min !== "number" || typeof max !== "number") return undefined;
    return g.node("Clip", [float(g, x), min, max]);
  },
  mod(g, y, a, b) {
    if (isFloat(y.dtype) || typeof a === "number" || typeof b !== "number") return undefined;
    return g.node("Mod", [g.wide(a, y), b]);
  },
  atan2(g, _angle, ...point) {
    const [y, x] = point.map((each) => float(g, each)), [height, width] = [y, x].map((each) => g.node("Abs", [each]));
    // Two zeros, or two infinities, have no quotient.
    const tied = g.node("Sign", [height]);
    const slope = g.node("Where", [g.node("Equal", [height, width]), tied, g.node("Div", [height, width])]);
    const acute = g.node("Atan", [slope]);
    const angle = g.node("Where", [isNegative(g, x), g.node("Sub", [Math.PI, acute]), acute]);
    return g.node("Where", [isNegative(g, y), g.node("Neg", [angle]), angle]);
  },
};
