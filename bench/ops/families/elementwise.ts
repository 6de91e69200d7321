// Ops that work on each element alone, and those that make tensors.

import * as gb from "gabbro";
import { type Op, op, snakeCase } from "../op.ts";

type Names<Fn> = { [Name in keyof typeof gb]: (typeof gb)[Name] extends Fn ? Name : never }[keyof typeof gb];
type Unary = (x: gb.Tensor) => gb.Tensor;
type Binary = (a: gb.Tensor, b: gb.Tensor) => gb.Tensor;

function unary(owner: string, input: string, names: Names<Unary>[]): Op[] {
  return names.map((name) => {
    const fn: Unary = gb[name];
    return op(name, `${owner}.${name.toLowerCase()}(${input})`, (t) => fn(t[input]));
  });
}

function binary(a: string, b: string, names: Names<Binary>[]): Op[] {
  return names.map((name) => {
    const fn: Binary = gb[name], twin = name === "equal" ? "eq" : snakeCase(name);
    return op(name, `torch.${twin}(${a}, ${b})`, (t) => fn(t[a], t[b]));
  });
}

const made = "dtype=dtype, device=device", drawn = { isUnchecked: true };

export const elementwise: Op[] = [
  ...unary("torch", "x", ["neg", "abs", "sign", "square", "exp", "expm1", "erf", "floor", "ceil", "round", "trunc"]),
  ...unary("torch", "x", ["sin", "cos", "atan", "sinh", "cosh", "asinh", "isNaN", "isInf", "isFinite"]),
  ...unary("torch", "u", ["sqrt", "rsqrt", "reciprocal", "log", "log1p", "log2", "log10"]),
  ...unary("torch", "u", ["tan", "asin", "acos", "atanh"]),
  ...unary("torch", "over1", ["acosh"]),
  ...unary("torch", "x", ["relu", "sigmoid", "tanh"]),
  ...unary("F", "x", ["silu", "softplus", "elu", "gelu", "hardSigmoid", "hardSwish", "mish"]),
  op("gelu tanh", 'F.gelu(x, approximate="tanh")', ({ x }) => gb.gelu(x, { approximate: true })),
  op("leakyRelu", "F.leaky_relu(x)", ({ x }) => gb.leakyRelu(x)),
  op("logicalNot", "flags.logical_not()", ({ flags }) => gb.logicalNot(flags)),
  op("clamp", "x.clamp(-0.9, 0.9)", ({ x }) => gb.clamp(x, -0.9, 0.9)),
  op("cast", "x.int()", ({ x }) => gb.cast(x, "i32")),
  op("cast to a float", "x.to(other)", ({ x }) => gb.cast(x, x.dtype === "f32" ? "bf16" : "f32"), {
    setup: "other = torch.bfloat16 if dtype == torch.float32 else torch.float32",
  }),

  ...binary("x", "y", ["add", "sub", "mul", "maximum", "minimum", "atan2", "logicalAnd", "logicalOr", "logicalXor"]),
  ...binary("x", "y", ["equal", "notEqual", "less", "lessEqual", "greater", "greaterEqual"]),
  ...binary("x", "u", ["div"]),
  ...binary("u", "x", ["pow"]),
  op("pow cube", "x ** 3", ({ x }) => gb.pow(x, 3)),
  op("mod", "x % u", ({ x, u }) => gb.mod(x, u)),
  op("floorDiv", "x // u", ({ x, u }) => gb.floorDiv(x, u)),
  op("where", "torch.where(flags, x, y)", ({ flags, x, y }) => gb.where(flags, x, y)),
  op("add row", "x + row", ({ x, row }) => x.add(row)),
  op("add integers", "whole + whole", ({ whole }) => whole.add(whole), { setup: "whole = whole.int()" }),
  op("mul number", "x * 3", ({ x }) => x.mul(3)),
  op("mul column", "x * column", ({ x, column }) => x.mul(column)),
  op("mul column of short rows", "slim * scales", ({ slim, scales }) => slim.mul(scales)),
  op("mul outer", "column * row", ({ column, row }) => column.mul(row)),

  op("zeros", `torch.zeros(n, n, ${made})`, (_, { n, dtype }) => gb.zeros([n, n], { dtype })),
  op("ones", `torch.ones(n, n, ${made})`, (_, { n, dtype }) => gb.ones([n, n], { dtype })),
  op("full", `torch.full((n, n), 2, ${made})`, (_, { n, dtype }) => gb.full([n, n], 2, { dtype })),
  op("zerosLike", "torch.zeros_like(x)", ({ x }) => gb.zerosLike(x)),
  op("onesLike", "torch.ones_like(x)", ({ x }) => gb.onesLike(x)),
  op("fullLike", "torch.full_like(x, 2)", ({ x }) => gb.fullLike(x, 2)),
  op("eye", `torch.eye(n, ${made})`, (_, { n, dtype }) => gb.eye(n, { dtype })),
  op("arange", "torch.arange(n * n, dtype=torch.int32, device=device)", (_, { n }) => gb.arange(n * n)),
  op("linspace", `torch.linspace(0, 1, n * n, ${made})`, (_, { n, dtype }) => gb.linspace(0, 1, n * n, { dtype })),
  op("rand", `torch.rand(n, n, ${made})`, (_, { n, dtype }) => gb.rand([n, n], { dtype }), drawn),
  op("randn", `torch.randn(n, n, ${made})`, (_, { n, dtype }) => gb.randn([n, n], { dtype }), drawn),
  op("randInt", "torch.randint(0, 99, (n, n), device=device)", (_, { n }) => gb.randInt(0, 99, [n, n]), drawn),
  op("randPerm", "torch.randperm(n * n, device=device)", (_, { n }) => gb.randPerm(n * n), drawn),
  op("dropout", "F.dropout(x, 0.1)", ({ x }) => gb.dropout(x, 0.1), drawn),
  op("categorical", "torch.multinomial(x.softmax(1), 1)", ({ x }) => gb.categorical(x), drawn),
];
