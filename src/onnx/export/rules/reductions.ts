// Ops that combine or rank the cells along some axes, and the norms.

import { moveAxis } from "../../../ops/axes.ts";
import { repeat } from "../../../ops/loop.ts";
import * as ops from "../../../ops/mod.ts";
import { classOf } from "../../../tensor/dtype.ts";
import { checkAxes } from "../../../tensor/layout.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import { scalar } from "../builder.ts";
import type { Value } from "../graph.ts";
import { axisOf, type Emitter, type Rules } from "./rule.ts";

const reducers = { sum: "ReduceSum", product: "ReduceProd", max: "ReduceMax", min: "ReduceMin" };

function reduced(g: Emitter, type: string, y: Tensor, x: Value, rank: number, axes: readonly number[]): Value {
  if (axes.length === 0) return g.reshape(x, y.shape);
  const keepdims = Number(y.shape.length === rank), result = g.node(type, [x, axes], { keepdims });
  return keepdims || y.shape.length === rank - axes.length ? result : g.reshape(result, y.shape);
}

/** The values and their positions. In ONNX too, ties keep their order. */
function topK(g: Emitter, x: Tensor, axis: number, k: number, largest: boolean): Value[] {
  const outputs = [{ dtype: classOf(x.dtype) }, { dtype: "i64" }] as const;
  return g.many("TopK", [g.wide(x), [k]], { axis: axisOf(axis, x), largest: Number(largest) }, outputs);
}

/** A vector with an entry for each channel of `x`. */
function perChannel(g: Emitter, x: Tensor, given: Tensor | undefined, otherwise: number): Value {
  return given ? g.wide(given) : g.expand(scalar(otherwise, "f32"), x.shape.slice(-1));
}

function affine(g: Emitter, x: Value, { weight, bias }: ops.NormOptions): Value {
  const scaled = weight ? g.node("Mul", [x, g.wide(weight)]) : x;
  return bias ? g.node("Add", [scaled, g.wide(bias)]) : scaled;
}

export const reductionRules: Rules<
  | ("reduce" | "mean" | "softmax" | "logSoftmax" | "cumsum" | "cumprod" | "ranking" | "topK" | "sort")
  | ("layerNorm" | "rmsNorm" | "batchNorm" | "groupNorm")
> = {
  reduce(g, y, kind, x, axes) {
    if (kind !== "arg_max" && kind !== "arg_min") {
      return reduced(g, reducers[kind], y, g.wide(x, y), x.shape.length, axes);
    }
    const type = kind === "arg_max" ? "ArgMax" : "ArgMin", like = { dtype: "i64" } as const;
    if (axes.length === 1) {
      return g.node(type, [g.wide(x)], { axis: axes[0], keepdims: Number(y.shape.length === x.shape.length) }, like);
    }
    const others = x.shape.map((_, axis) => axis).filter((axis) => !axes.includes(axis));
    const rows = g.node("Reshape", [g.transpose(g.wide(x), [...others, ...axes]), [y.size, -1]]);
    return g.reshape(g.node(type, [rows], { axis: 1 }, like), y.shape);
  },
  mean: (g, y, x, axis) => reduced(g, "ReduceMean", y, g.wide(x, y), x.shape.length, checkAxes(g.op, axis, x.shape)),
  softmax: (g, y, x, axis = -1) => g.node("Softmax", [g.wide(x, y)], { axis }),
  logSoftmax: (g, y, x, axis = -1) => g.node("LogSoftmax", [g.wide(x, y)], { axis }),
  cumsum: (g, y, x, axis = 0) => g.node("CumSum", [g.wide(x, y), scalar(axisOf(axis, x), "i64")]),
  cumprod(g, y, x, axis = 0) {
    const dtype = classOf(y.dtype), factors = moveAxis(ops.cast(x, dtype), axisOf(axis, x), 0);
    const [, [products]] = repeat(
      g.op,
      ([before], [factor]) => {
        const product = ops.mul(before, factor);
        return [[product], [product]];
      },
      [ops.ones(factors.shape.slice(1), { dtype, device: x.device })],
      [factors],
    );
    return moveAxis(products, 0, axis);
  },
  ranking: (g, _y, x, axis, k, descending) => topK(g, x, axis, k, descending)[1],
  topK: (g, _y, x, k, { axis = -1, largest = true } = {}) => topK(g, x, axis, k, largest),
  sort: (g, _y, x, { axis = -1, descending = false } = {}) => topK(g, x, axis, x.shape[axisOf(axis, x)], descending),

  layerNorm(g, _y, x, { weight, bias, eps = 1e-5 } = {}) {
    return g.node("LayerNormalization", [g.wide(x), perChannel(g, x, weight, 1), bias && g.wide(bias)], {
      epsilon: eps,
    });
  },
  rmsNorm(g, _y, x, options = {}) {
    const rows = g.wide(x), meanSquare = g.node("ReduceMean", [g.node("Pow", [rows, 2]), [-1]]);
    return affine(
      g,
      g.node("Div", [rows, g.node("Sqrt", [g.node("Add", [meanSquare, options.eps ?? 1e-5])])]),
      options,
    );
  },
  batchNorm(g, _y, x, { weight, bias, runningMean, runningVar, training, eps = 1e-5 } = {}) {
    const rank = x.shape.length;
    if (training || !runningMean || !runningVar || rank < 2) return undefined;
    const vectors = [perChannel(g, x, weight, 1), perChannel(g, x, bias, 0), g.wide(runningMean), g.wide(runningVar)];
    const y = g.node("BatchNormalization", [g.channelsFirst(g.wide(x), rank), ...vectors], { epsilon: eps });
    return g.channelsLast(y, rank);
  },
  // Each group is an instance. GroupNormalization subtracts two squares, which loses the variance of large numbers.
  groupNorm(g, _y, x, { groups, eps = 1e-5, ...options }) {
    const rank = x.shape.length, planes = g.channelsFirst(g.wide(x), rank);
    const vectors = [1, 0].map((value) => g.expand(scalar(value, "f32"), [groups]));
    const grouped = g.node("Reshape", [planes, [0, groups, -1]]);
    const y = g.node("InstanceNormalization", [grouped, ...vectors], { epsilon: eps });
    const restored = g.node("Reshape", [y, g.node("Shape", [planes], {}, { dtype: "i64" })]);
    return affine(g, g.channelsLast(restored, rank), options);
  },
};
