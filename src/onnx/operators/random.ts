// These draw from Gabbro's one random stream. A node's own seed could not give the numbers that it gives elsewhere.

import * as ops from "../../ops/mod.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { dtype, float, int, ints } from "../graph/attributes.ts";
import { type Call, operator, type Operators } from "../graph/operator.ts";

const isImpure = { isImpure: true };
const normal = { mean: float(0), scale: float(1) };
const uniform = { low: float(0), high: float(1) };
const shaped = { shape: ints(), dtype: dtype("f32") };
const alike = { dtype: dtype(undefined) };

type Form = { shape?: readonly number[]; dtype?: Tensor["dtype"] };

function draw(call: Call, sample: typeof ops.rand, form: Form, scale: number, shift: number): Tensor {
  const { shape = call.value(0).shape, dtype = call.value(0).dtype } = form;
  return ops.cast(sample(shape, { dtype: "f32", device: call.device }).mul(scale).add(shift), dtype);
}

const drawNormal = (call: Call, given: Form & { mean: number; scale: number }) =>
  draw(call, ops.randn, given, given.scale, given.mean);
const drawUniform = (call: Call, given: Form & { low: number; high: number }) =>
  draw(call, ops.rand, given, given.high - given.low, given.low);

export const random: Operators = {
  RandomNormal: operator({ ...normal, ...shaped }, drawNormal, isImpure),
  RandomNormalLike: operator({ ...normal, ...alike }, drawNormal, isImpure),
  RandomUniform: operator({ ...uniform, ...shaped }, drawUniform, isImpure),
  RandomUniformLike: operator({ ...uniform, ...alike }, drawUniform, isImpure),
  Bernoulli: operator(alike, (call, { dtype = call.value(0).dtype }) => {
    return draw(call, ops.rand, { dtype: "f32" }, 1, 0).less(call.input(0)).cast(dtype);
  }, isImpure),
  Dropout: operator({ ratio: float(0.5), seed: int(undefined) }, (call, { ratio, seed }) => {
    const x = call.input(0), { device } = call, { training } = call.evaluation;
    const rate = training || call.number(2, 0) ? call.number(1, ratio) : 0;
    const maskDtype = call.opset < 10 ? x.dtype : "bool";
    if (rate === 0) return [x, call.wants(1) ? ops.ones(x.shape, { dtype: maskDtype, device }) : undefined];
    if (seed !== undefined && !training) call.refuse("dropping with the attribute seed");
    const factors = ops.dropout(ops.ones(x.shape, { dtype: "f32", device }), rate);
    return [ops.cast(x.mul(factors), x.dtype), ops.cast(ops.notEqual(factors, 0), maskDtype)];
  }, { ...isImpure, settings: [1] }),
};
