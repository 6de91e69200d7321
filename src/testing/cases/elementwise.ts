import { map } from "../../graph/dispatch.ts";
import { Formula } from "../../graph/formula.ts";
import * as gb from "../../ops/mod.ts";
import { dtypes } from "../../tensor/dtype.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { type Case, forward, integers, normal, repeating, uniform, withBackward } from "../case.ts";

const odd = [7, 147];
const special = [0, -0, 1, -1, 0.5, -2.5, 3, Infinity, -Infinity, NaN, 100, -100, 1e-30];
const anyReal = [gb.neg, gb.abs, gb.sign, gb.square, gb.exp, gb.sin, gb.cos, gb.erf, gb.floor, gb.ceil, gb.round];
const positive = [gb.sqrt, gb.rsqrt, gb.log, gb.log1p];
const activations = [gb.sigmoid, gb.tanh, gb.silu, gb.softplus, gb.elu, gb.leakyRelu, gb.gelu];
const comparisons = [gb.equal, gb.notEqual, gb.less, gb.lessEqual, gb.greater, gb.greaterEqual];

/** The opcodes that importers use, and no public op does. */
const bitwise = [
  new Formula((a, b) => a.div(b)),
  new Formula((a, b) => a.and(b).xor(a.or(b).mul(3))),
  new Formula((a) => a.to("f32").bits().and(0x7fc00000).bits()),
];

export const elementwiseCases: readonly Case[] = [
  withBackward("add", [normal(odd), normal(odd)], gb.add),
  withBackward("sub", [normal([5, 1, 33]), normal([9, 1])], gb.sub),
  withBackward("mul_broadcast", [normal([3, 17, 20]), normal([20])], gb.mul),
  withBackward("div", [normal(odd), uniform([7, 1], 0.5, 2)], gb.div),
  withBackward("pow", [uniform(odd, 0.1, 3), normal(odd)], gb.pow),
  withBackward("pow_negative_base", [uniform(odd, -3, -0.5)], (x) => [2, 3, 4, -1].map((power) => x.pow(power))),
  withBackward(
    "maximum_minimum",
    [integers(odd, -3, 3, "f32"), integers(odd, -3, 3, "f32")],
    (a, b) => [a.maximum(b), a.minimum(b)],
  ),
  withBackward("where_clamp", [normal(odd), normal([147])], (a, b) => gb.where(a.less(b), a.clamp(-0.5, 0.25), b)),
  withBackward("relu", [normal(odd)], gb.relu),
  ...[...anyReal, ...activations].map((op) => withBackward(nameOf(op), [uniform(odd, -6, 6)], (x) => op(x))),
  ...positive.map((op) => withBackward(nameOf(op), [uniform(odd, 0.01, 20)], op)),
  withBackward("gelu_tanh", [uniform(odd, -6, 6)], (x) => x.gelu({ approximate: true })),
  forward("sin_cos_large", [uniform(odd, -1e5, 1e5)], (x) => [x.sin(), x.cos()]),
  forward(
    "small_arguments",
    [uniform(odd, -1e-6, 1e-6)],
    (x) => [x.log1p(), x.tanh(), x.erf(), x.abs().neg().elu(), x.sin()],
  ),
  {
    ...forward("special_values_unary", [repeating([9 * special.length], special)], (x) => {
      return [...anyReal, ...positive, ...activations, gb.relu, gb.isNaN].map((op) => op(x));
    }),
    expectsNonFinite: true,
  },
  {
    ...forward(
      "special_values_binary",
      [repeating([special.length, 1], special), repeating([special.length], special)],
      (a, b) => {
        return [gb.add, gb.mul, gb.div, gb.maximum, gb.minimum, ...comparisons].map((op) => op(a, b)).concat(
          a.pow(b).clamp(-1e3, 1e3),
        );
      },
    ),
    expectsNonFinite: true,
  },
  ...(["i32", "i64", "i8", "u8"] as const).map((dtype) => {
    const wide = dtype === "i64" ? 2 ** 40 : dtype === "i32" ? 2 ** 20 : 128;
    const input = integers(odd, dtype === "u8" ? 0 : -wide, wide, dtype);
    return forward(`arithmetic_${dtype}`, [input, input], (a, b) => {
      const shared = [a.add(b), a.sub(b), a.mul(b), a.maximum(b), a.abs(), a.neg(), a.less(b), a.equal(a.minimum(b))];
      return [...shared, ...bitwise.map((formula) => map("bitwise", formula, [a, b.sub(3)], dtype))];
    });
  }),
  forward("pow_integers", [integers(odd, -5, 6), integers(odd, -2, 12)], gb.pow),
  ...dtypes.map((from) => {
    const input = from === "bool" ? integers(odd, 0, 2, from) : uniform(odd, from === "u8" ? 0 : -120, 120, from);
    return forward(`cast_from_${from}`, [input], (x) => dtypes.map((dtype) => x.cast(dtype)));
  }),
  {
    ...forward(
      "cast_out_of_range",
      [repeating([45], [NaN, Infinity, -Infinity, 3e9, -3e9, 1e19, 65520, 1e-7, 255.9])],
      (x) => {
        return dtypes.map((dtype) => x.cast(dtype));
      },
    ),
    expectsNonFinite: true,
  },
  ...(["f16", "bf16"] as const).map((dtype) =>
    withBackward(
      `fused_chain_as_${dtype}`,
      [normal(odd, dtype), normal([147], dtype)],
      (x, bias) => x.add(bias).gelu().mul(x).tanh(),
    )
  ),
  withBackward(
    "rank_8",
    [normal([2, 3, 1, 2, 3, 2, 1, 3]), normal([3, 2, 1, 1, 2, 2, 1])],
    (a, b) => a.mul(b).transpose().add(1),
  ),
  forward(
    "random",
    [normal([1])],
    ({ device }) => [gb.rand([1031], { dtype: "f32", device }), gb.randn([1031], { dtype: "f32", device })],
  ),
  withBackward("dropout", [normal(odd)], (x) => gb.dropout(x, 0.3)),
  forward("categorical", [normal([50, 7])], gb.categorical),
  ...[gb.mse, gb.mae, gb.huber].map((loss) =>
    withBackward(nameOf(loss), [normal(odd), normal(odd)], (a, b) => loss(a, b))
  ),
  withBackward(
    "binary_cross_entropy",
    [uniform(odd, -30, 30), uniform(odd, 0, 1)],
    (a, b) => gb.binaryCrossEntropy(a, b),
  ),
];

function nameOf(op: (...operands: never[]) => Tensor): string {
  return op.name.replace(/[A-Z]/g, (capital) => `_${capital.toLowerCase()}`);
}
