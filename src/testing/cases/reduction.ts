// Reductions, scans and the row kernels.

import { reduce, reductionOver } from "../../ops/reduction.ts";
import * as gb from "../../ops/mod.ts";
import { type Case, forward, integers, normal, repeating, uniform, withBackward } from "../case.ts";

const rowShapes = { "": [33, 100], _short: [301, 5], _long: [3, 5003] };

export const reductionCases: readonly Case[] = [
  withBackward("sum_all", [uniform([100_003], 0, 1)], (x) => x.sum()),
  withBackward("sum_rows", [normal([300, 1000])], (x) => x.sum(1)),
  withBackward("sum_columns", [normal([5001, 37])], (x) => x.sum(0)),
  withBackward(
    "sum_axes",
    [normal([5, 6, 7, 8])],
    (x) => [x.sum([0, 2]), x.mean([1, 2], { keepDims: true }), x.transpose().sum(3)],
  ),
  withBackward("max_min", [integers([9, 130, 11], -20, 20, "f32")], (x) => [x.max(1), x.min(2), x.max()]),
  forward(
    "product",
    [uniform([7, 40, 3], 0.8, 1.25)],
    (x) => reduce("product", x, reductionOver("product", x.shape, [1], false), "f32"),
  ),
  forward(
    "arg_max_min",
    [integers([9, 2100, 3], -50, 50, "f32")],
    (x) => [x.argMax(1), x.argMin(2), x.argMax(0), x.argMin()],
  ),
  {
    ...forward("reduce_non_finite", [repeating([6, 70], [...Array(100).keys(), NaN, Infinity, -Infinity])], (x) => {
      return [0, 1].flatMap((axis) => [x.max(axis), x.min(axis), x.argMax(axis), x.argMin(axis), x.sum(axis)]).concat(
        gb.topK(x, 4).indices,
      );
    }),
    expectsNonFinite: true,
  },
  forward(
    "reduce_integers",
    [integers([37, 301], -(2 ** 30), 2 ** 30)],
    (x) => [x.sum(1), x.max(0), x.cast("i64").mul(x).min(), x.less(0).sum()],
  ),
  withBackward("variance", [uniform([17, 301], 1e4, 1e4 + 1)], (x) => x.variance(1)),
  withBackward("log_sum_exp", [uniform([17, 45], -100, 100)], (x) => x.logSumExp(0)),
  withBackward("cumsum", [normal([5, 301, 3])], (x) => [x.cumsum(1), x.cumsum(2)]),
  forward(
    "cumsum_long",
    [uniform([2, 20_011], 0, 1), integers([3001], -1e9, 1e9)],
    (x, whole) => [x.cumsum(1), whole.cumsum(0)],
  ),
  withBackward("top_k", [integers([7, 1001], 0, 300, "f32")], (x) => Object.values(gb.topK(x, 20))),
  forward(
    "top_k_all",
    [integers([3, 70], -9, 9), integers([2, 70], -1e12, 1e12, "i64")],
    (...rows) => rows.map((x) => gb.topK(x, 70).indices),
  ),
  ...Object.entries(rowShapes).flatMap(([suffix, shape]) => [
    withBackward(`soft_max${suffix}`, [uniform(shape, -8, 8)], (x) => x.softmax()),
    withBackward(`log_soft_max${suffix}`, [uniform(shape, -50, 50)], (x) => x.logSoftmax()),
    withBackward(
      `layer_norm${suffix}`,
      [uniform(shape, 99, 101), normal([shape[1]]), normal([shape[1]])],
      (x, weight, bias) => {
        return gb.layerNorm(x, { weight, bias });
      },
    ),
    withBackward(`rms_norm${suffix}`, [normal(shape), normal([shape[1]])], (x, weight) => gb.rmsNorm(x, { weight })),
  ]),
  withBackward("soft_max_inner_axis", [normal([4, 19, 6])], (x) => x.softmax(1)),
  withBackward(
    "cross_entropy",
    [normal([37, 11]), integers([37], 0, 11)],
    (logits, labels) => gb.crossEntropy(logits, labels),
  ),
  withBackward(
    "cross_entropy_soft",
    [normal([37, 11]), uniform([37, 11], 0, 0.2)],
    (logits, shares) => gb.crossEntropy(logits, shares),
  ),
  withBackward("batch_norm_infer", [
    normal([4, 5, 7, 19]),
    normal([19]),
    normal([19]),
    normal([19]),
    uniform([19], 0.5, 2),
  ], (x, weight, bias, runningMean, runningVar) => {
    return gb.batchNorm(x, { weight, bias, runningMean, runningVar });
  }),
  withBackward("batch_norm_train", [normal([8, 9, 7, 19]), normal([19]), normal([19])], (x, weight, bias) => {
    const [runningMean, runningVar] = [0, 1].map((value) => gb.full([19], value, { dtype: "f32", device: x.device }));
    return [gb.batchNorm(x, { weight, bias, runningMean, runningVar, training: true }), runningMean, runningVar];
  }),
  withBackward(
    "group_norm",
    [normal([3, 5, 7, 12]), normal([12]), normal([12])],
    (x, weight, bias) => gb.groupNorm(x, { groups: 4, weight, bias }),
  ),
  ...(["f16", "bf16"] as const).flatMap((dtype) => [
    withBackward(`sum_as_${dtype}`, [uniform([5, 4001], 0, 1, dtype)], (x) => [x.sum(1), x.mean(0)]),
    withBackward(`soft_max_as_${dtype}`, [normal([33, 101], dtype)], (x) => x.softmax()),
    withBackward(
      `layer_norm_as_${dtype}`,
      [normal([33, 101], dtype), normal([101], dtype)],
      (x, weight) => gb.layerNorm(x, { weight }),
    ),
  ]),
];
