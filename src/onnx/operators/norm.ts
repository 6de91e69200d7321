// Normalisations. Their statistics are taken in f32, whatever `stash_type` asks for.

import { Elementwise } from "../../ops/elementwise.ts";
import * as ops from "../../ops/mod.ts";
import { narrow } from "../../ops/shape.ts";
import { checkInteger } from "../../tensor/arguments.ts";
import { sizeOf } from "../../tensor/layout.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { flag, float, ignored, int, ints, oneOf } from "../graph/attributes.ts";
import { type Call, operator, type Operators } from "../graph/operator.ts";
import { formula } from "./elementwise.ts";
import { along, axesOf, channelsFirst, channelsLast, inStorageOrder } from "./layout.ts";
import { reduceOver } from "./reduce.ts";

const epsilon = float(1e-5);
const perChannelOnly = oneOf(1);
const population = { keepDims: true, correction: 0 };

const affine = formula(
  new Elementwise(
    (x, scale, shift) => x.mul(scale).add(shift),
    (g, _y, _x, scale) => g.mul(scale),
    (g, _y, x) => g.mul(x),
    (g) => g,
  ),
);

function batchNormalization(
  call: Call,
  given: { epsilon: number; momentum: number; training_mode: boolean },
): Tensor[] {
  const x = call.input(0), { epsilon: eps, momentum } = given;
  const [runningMean, runningVar] = [call.value(3), call.value(4)];
  const wantsStatistics = call.wants(1) || call.wants(2);
  const canLearn = (value: unknown): value is Tensor => value instanceof Tensor && call.evaluation.isStatistic(value);
  if (call.evaluation.training && canLearn(runningMean) && canLearn(runningVar) && !wantsStatistics) {
    const options = { weight: call.input(1), bias: call.input(2), runningMean, runningVar, eps };
    return [channelsFirst(ops.batchNorm(channelsLast(x), { ...options, training: true, momentum: 1 - momentum }))];
  }
  // Before opset 14, asking for the statistics is what says so.
  if (given.training_mode || (call.opset < 14 && call.step.outputs.length > 1)) {
    const last = channelsLast(x), others = axesOf(x).slice(0, -1);
    const y = channelsFirst(ops.batchNorm(last, { weight: call.input(1), bias: call.input(2), eps }));
    const batch = [ops.mean(last, others), ops.variance(last, others, { correction: 0 })];
    return [
      y,
      ...batch.map((own, i) =>
        ops.cast(call.input(3 + i).mul(momentum).add(own.mul(1 - momentum)), call.value(3).dtype)
      ),
    ];
  }
  // Folded to a scale and a shift, it is part of the epilogue of the convolution before it.
  const factors = call.prepare("affine", [1, 2, 3, 4], (...statistics) => {
    const [weight, bias, mean, variance] = statistics.map((each) => ops.cast(each, "f32"));
    const scale = weight.div(ops.sqrt(variance.add(eps)));
    return [scale, bias.sub(mean.mul(scale))];
  });
  const perChannel = factors.map((each) => along(each, Math.min(1, x.shape.length - 1), x.shape.length));
  return [inStorageOrder([x, ...perChannel], (stored) => affine(...stored))];
}

/** Normalises the axes from `axis` on as one row, and scales and shifts the result. */
function overRows(call: Call, axis: number, normalize: (rows: Tensor) => Tensor): Tensor {
  const x = call.input(0), rows = x.reshape([...x.shape.slice(0, axis), sizeOf(x.shape, axis)]);
  const y = normalize(rows).reshape(x.shape);
  return call.has(2) ? affine(y, call.input(1), call.input(2)) : y.mul(call.input(1));
}

function inGroups(call: Call, groups: number, eps: number): Tensor {
  const x = channelsLast(call.input(0)), channels = x.shape[x.shape.length - 1];
  // Opset 18 has a scale and a bias for each group, and later ones for each channel.
  const [weight, bias] = [1, 2].map((input) => {
    const own = call.input(input);
    return ops.broadcastTo(ops.unsqueeze(own, 1), [own.size, channels / own.size]).reshape([channels]);
  });
  return channelsFirst(ops.groupNorm(x, { groups, weight, bias, eps }));
}

export const norms: Operators = {
  BatchNormalization: operator(
    { epsilon, momentum: float(0.9), training_mode: flag(false), spatial: perChannelOnly },
    batchNormalization,
    { statistics: [3, 4] },
  ),
  LayerNormalization: operator({ axis: int(-1), epsilon, stash_type: ignored }, (call, { axis, epsilon: eps }) => {
    const first = call.axis(axis), y = overRows(call, first, (rows) => ops.layerNorm(rows, { eps }));
    if (!call.wants(1) && !call.wants(2)) return y;
    const x = ops.cast(call.input(0), "f32"), axes = axesOf(x).slice(first);
    return [y, ops.mean(x, axes, { keepDims: true }), ops.rsqrt(ops.variance(x, axes, population).add(eps))];
  }),
  RMSNormalization: operator({ axis: int(-1), epsilon, stash_type: ignored }, (call, { axis, epsilon: eps }) => {
    return ops.cast(overRows(call, call.axis(axis), (rows) => ops.rmsNorm(rows, { eps })), call.value(1).dtype);
  }),
  InstanceNormalization: operator({ epsilon }, (call, { epsilon }) => inGroups(call, call.value(0).shape[1], epsilon)),
  GroupNormalization: operator({ num_groups: int(), epsilon, stash_type: ignored }, (call, { num_groups, epsilon }) => {
    return inGroups(call, num_groups, epsilon);
  }),
  MeanVarianceNormalization: operator({ axes: ints([0, 2, 3]) }, (call, { axes }) => {
    const x = call.input(0);
    return x.sub(ops.mean(x, axes, { keepDims: true })).div(ops.sqrt(ops.variance(x, axes, population)).add(1e-9));
  }),
  LpNormalization: operator({ axis: int(-1), p: oneOf(2, 1) }, (call, { axis, p }) => {
    const x = call.input(0);
    const norms = reduceOver(ops.cast(x, "f32"), [call.axis(axis)], (stored, axes) => {
      const sums = ops.sum(p === 1 ? ops.abs(stored) : ops.square(stored), axes, { keepDims: true });
      const safe = ops.where(ops.equal(sums, 0), 1, sums);
      return p === 1 ? safe : ops.sqrt(safe);
    });
    return inStorageOrder([x, norms], ([stored, by]) => ops.cast(stored.div(by), x.dtype));
  }),
  LRN: operator(
    { size: int(), alpha: float(1e-4), beta: float(0.75), bias: float(1) },
    (call, { size, alpha, beta, bias }) => {
      const x = channelsLast(call.input(0)), last = x.shape.length - 1, channels = x.shape[last];
      const reach = checkInteger("LRN", "size", size, 1) - 1;
      const [before, after] = [Math.floor(reach / 2), Math.ceil(reach / 2)].map((cells) => Math.min(cells, channels));
      const squares = ops.pad(
        ops.square(ops.cast(x, "f32")),
        x.shape.map((_, axis) => axis === last ? [before, after] : [0, 0]),
      );
      const neighbours = Array.from(
        { length: before + after + 1 },
        (_, first) => narrow("LRN", squares, last, first, channels),
      );
      const sums = neighbours.reduce((sum, each) => sum.add(each));
      return channelsFirst(ops.cast(x.mul(ops.pow(sums.mul(alpha / size).add(bias), -beta)), x.dtype));
    },
  ),
};
