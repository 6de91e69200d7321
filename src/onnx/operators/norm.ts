// Normalisations. Their statistics are taken in f32, whatever `stash_type` asks for.

import { axesOf } from "../../ops/axes.ts";
import * as ops from "../../ops/mod.ts";
import { inStorageOrder } from "../../ops/storage_order.ts";
import { localResponseNorm } from "../../ops/vector_norm.ts";
import { checkInteger } from "../../tensor/arguments.ts";
import { sameShape, sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { flag, float, ignored, int, ints, oneOf } from "../graph/attributes.ts";
import { type AttributesOf, type Call, operator, type Operators } from "../graph/operator.ts";
import { channelsFirst, channelsLast } from "./layout.ts";
import { keepDims } from "./reduce.ts";

const epsilon = float(1e-5);
const population = { keepDims: true, correction: 0 };
const batchAttributes = { epsilon, momentum: float(0.9), training_mode: flag(false), spatial: oneOf(1) };
const rowAttributes = { axis: int(-1), epsilon, stash_type: ignored };

function batchNormalization(call: Call, given: AttributesOf<typeof batchAttributes>): Tensor[] {
  const [first, weight, bias, runningMean, runningVar] = call.inputs(5), { epsilon: eps, momentum } = given;
  const x = channelsLast(first.shape.length > 1 ? first : first.unsqueeze(1));
  const normalized = (options: ops.BatchNormOptions) =>
    channelsFirst(ops.batchNorm(x, { weight, bias, eps, ...options })).reshape(first.shape);
  const training = call.evaluation.training && !call.wants(1) && !call.wants(2) &&
    [runningMean, runningVar].every((each) => call.evaluation.isStatistic(each));
  // Before opset 14, asking for the statistics is what says that the batch's own are to be used.
  if (training || !(given.training_mode || (call.opset < 14 && call.step.outputs.length > 1))) {
    return [normalized({ runningMean, runningVar, training, momentum: 1 - momentum })];
  }
  const others = axesOf(x).slice(0, -1), own = [x.mean(others), x.cast("f32").variance(others, { correction: 0 })];
  const blended = [runningMean, runningVar].map((old, i) =>
    old.mul(momentum).add(own[i].mul(1 - momentum)).cast(old.dtype)
  );
  return [normalized({}), ...blended];
}

/** Normalises the axes from `axis` on as one row, and scales and shifts the result. */
function overRows(call: Call, axis: number, norm: typeof ops.layerNorm, eps: number): Tensor {
  const [x, weight] = call.inputs(2), bias = call.optional(2);
  const rows = x.reshape([...x.shape.slice(0, axis), sizeOf(x.shape, axis)]);
  if (
    axis === x.shape.length - 1 && [weight, bias ?? weight].every(({ shape }) => sameShape(shape, x.shape.slice(axis)))
  ) {
    return norm(rows, bias ? { weight, bias, eps } : { weight, eps });
  }
  const scaled = norm(rows, { eps }).reshape(x.shape).mul(weight);
  return bias ? scaled.add(bias) : scaled;
}

function inGroups(call: Call, groups: number, eps: number): Tensor {
  const x = channelsLast(call.input(0));
  // Opset 18 has a scale and a bias for each group, and later ones for each channel.
  const [weight, bias] = [1, 2].map((input) =>
    ops.repeat(call.input(input), call.value(0).shape[1] / call.value(input).size, 0)
  );
  return channelsFirst(ops.groupNorm(x, { groups, weight, bias, eps }));
}

/** The mean of each row, and the reciprocal of its spread about that. A norm that does not centre takes 0 for it. */
export function rowStatistics(given: Tensor, axis: number, eps: number, centres: boolean): Tensor[] {
  const x = given.cast("f32"), axes = axesOf(x).slice(axis), mean = x.mean(axes, keepDims);
  const spread = centres ? x.variance(axes, population) : x.square().mean(axes, keepDims);
  return [centres ? mean : ops.zerosLike(mean), spread.add(eps).rsqrt()];
}

const rmsNormalization = operator(rowAttributes, (call, { axis, epsilon }) => {
  const y = overRows(call, call.axis(axis), ops.rmsNorm, epsilon).cast(call.value(1).dtype);
  return call.wants(1) ? [y, rowStatistics(call.input(0), axis, epsilon, false)[1]] : y;
});

export const norms: Operators = {
  BatchNormalization: operator(batchAttributes, batchNormalization, { statistics: [3, 4] }),
  LayerNormalization: operator(rowAttributes, (call, { axis, epsilon }) => {
    const y = overRows(call, call.axis(axis), ops.layerNorm, epsilon);
    return call.wants(1) || call.wants(2) ? [y, ...rowStatistics(call.input(0), axis, epsilon, true)] : y;
  }),
  RMSNormalization: rmsNormalization,
  // onnxruntime's optimiser writes this in the standard domain, at any opset.
  SimplifiedLayerNormalization: rmsNormalization,
  InstanceNormalization: operator({ epsilon }, (call, { epsilon }) => inGroups(call, call.value(0).shape[1], epsilon)),
  GroupNormalization: operator({ num_groups: int(), epsilon, stash_type: ignored }, (call, { num_groups, epsilon }) => {
    return inGroups(call, num_groups, epsilon);
  }),
  MeanVarianceNormalization: operator({ axes: ints([0, 2, 3]) }, (call, { axes }) => {
    const x = call.input(0).cast("f32"), deviation = x.std(axes, population);
    return x.sub(x.mean(axes, keepDims)).div(deviation.add(1e-9)).cast(call.value(0).dtype);
  }),
  LpNormalization: operator({ axis: int(-1), p: oneOf(2, 1) }, (call, { axis, p }) => {
    return inStorageOrder([call.input(0)], ([x], place) => {
      const norms = ops.norm(x.cast("f32"), place(call.axis(axis)), { p, ...keepDims });
      return x.div(ops.where(norms.equal(0), 1, norms)).cast(x.dtype);
    });
  }),
  LRN: operator({ size: int(), alpha: float(1e-4), beta: float(0.75), bias: float(1) }, (call, given) => {
    checkInteger("LRN", "size", given.size, 1);
    return channelsFirst(localResponseNorm(channelsLast(call.input(0)), given));
  }),
};
