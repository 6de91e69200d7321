// Normalisations. Statistics are taken in f32, and the result has the input's dtype.

import { record, untaped, withGradient } from "../autograd/tape.ts";
import { input, map, primitive } from "../graph/dispatch.ts";
import { type Expression, Formula } from "../graph/formula.ts";
import { Scalar, type Source } from "../graph/node.ts";
import { floatWord } from "../graph/words.ts";
import {
  checkBoolean,
  checkInteger,
  checkNumber,
  checkOptions,
  invalidArgument,
  shapeMismatch,
  shown,
} from "../tensor/arguments.ts";
import { checkAxis, sameShape, sizeOf } from "../tensor/layout.ts";
import { tidy } from "../tensor/scope.ts";
import { checkFloatTensor, type Tensor } from "../tensor/tensor.ts";
import { assign } from "./assign.ts";
import { add, mul, sub } from "./binary.ts";
import { cast } from "./convert.ts";
import { Elementwise } from "./elementwise.ts";
import { average, pivotOf } from "./reduce.ts";
import { reduce, type Reduction, reductionOver, sumTo } from "./reduction.ts";
import { withShape } from "./shape.ts";
import { rowsOf } from "./softmax.ts";
import { rsqrt } from "./unary.ts";

/** Options of {@linkcode rmsNorm}. */
export interface RmsNormOptions {
  /** A scale for each entry of the last axis. */
  weight?: Tensor;
  /** Added to the variance; 1e-5 unless given. */
  eps?: number;
}

/** Options of {@linkcode layerNorm}. */
export interface NormOptions extends RmsNormOptions {
  /** An offset for each entry of the last axis. */
  bias?: Tensor;
}

/** Options of {@linkcode groupNorm}. */
export interface GroupNormOptions extends NormOptions {
  /** How many groups the channels form. */
  groups: number;
}

/** Options of {@linkcode batchNorm}. */
export interface BatchNormOptions extends NormOptions {
  /** One for each channel. Training updates it in place. */
  runningMean?: Tensor;
  /** One for each channel. Training updates it in place, with the unbiased variance. */
  runningVar?: Tensor;
  /** Uses the batch's own statistics. False unless given, or unless there are no running statistics. */
  training?: boolean;
  /** The batch's share in the new running statistics; 0.1 unless given. */
  momentum?: number;
}

/** Checks the input and each per-channel tensor, and returns eps. */
function checkNorm(op: string, x: Tensor, perChannel: Record<string, Tensor | undefined>, eps = 1e-5): number {
  const { shape } = checkFloatTensor(op, input(op, x), "the input");
  const channels = shape[checkAxis(op, -1, shape)];
  for (const [name, each] of Object.entries(perChannel)) {
    if (each === undefined || sameShape(checkFloatTensor(op, each, name).shape, [channels])) continue;
    throw shapeMismatch(
      op,
      `${name} has shape ${shown(each.shape)}, but the input ${shown(x.shape)} needs [${channels}]`,
    );
  }
  return checkNumber(op, "eps", eps, 0);
}

const scaleAndShift = new Elementwise(
  (x, scale, shift) => x.mul(scale).add(shift),
  (g, _y, _x, scale) => g.mul(scale),
  (g, _y, x) => g.mul(x),
  (g) => g,
);

const product = new Formula((a, b) => a.mul(b));

function affine(op: string, x: Tensor, { weight, bias }: NormOptions, dtype = x.dtype): Tensor {
  if (!weight && !bias) return cast(x, dtype);
  return scaleAndShift.apply(op, [x, weight ?? new Scalar(1), bias ?? new Scalar(0)], dtype);
}

function rowNorm(op: string, x: Tensor, center: boolean, options: NormOptions): Tensor {
  const { weight, bias } = options;
  const eps = checkNorm(op, x, { weight, bias }, options.eps);
  const attributes = [...rowsOf(x), Number(center), floatWord(eps)];
  // Worked out again for the weight's gradient, which costs less than keeping it.
  const normalized = () => primitive(op, "norm", [x], attributes, x.shape, "f32");
  const ofInput = (g: Tensor) =>
    primitive(op, "norm_grad", [x, weight ? map(op, product, [g, weight], g.dtype) : g], attributes, x.shape, x.dtype);
  const channels = x.shape.slice(-1);
  return withGradient(
    op,
    untaped(() => tidy(() => affine(op, normalized(), options, x.dtype))),
    { of: x, keeps: weight ? [x, weight] : [x], gradient: ofInput },
    { of: weight, keeps: [x], gradient: (g) => sumTo(map(op, product, [g, normalized()], "f32"), channels) },
    { of: bias, gradient: (g) => sumTo(g, channels) },
  );
}

/**
 * Gives the last axis mean 0 and variance 1, then scales and shifts it.
 *
 * @example
 * ```ts
 * gb.layerNorm(gb.randn([4, 16]), { weight: gb.ones([16]), bias: gb.zeros([16]) });
 * ```
 */
export function layerNorm(x: Tensor, options: NormOptions = {}): Tensor {
  return rowNorm("layerNorm", x, true, checkOptions("layerNorm", options, ["weight", "bias", "eps"]));
}

/** Divides the last axis by its root mean square, then scales it. */
export function rmsNorm(x: Tensor, options: RmsNormOptions = {}): Tensor {
  return rowNorm("rmsNorm", x, false, checkOptions("rmsNorm", options, ["weight", "eps"]));
}

// The mean is held as a pivot and an offset from it. Every formula works from `x`, so no deviation is ever stored.
const deviation = (x: Expression, pivot: Expression, offset: Expression) => x.sub(pivot).sub(offset);
const fromPivot = new Formula((x, pivot) => x.sub(pivot));
const squaredDeviation = new Formula((x, pivot, offset) => deviation(x, pivot, offset).square());
const standardized = new Formula((x, pivot, offset, scale, shift) => deviation(x, pivot, offset).mul(scale).add(shift));
const timesDeviation = new Formula((x, pivot, offset, g) => deviation(x, pivot, offset).mul(g));
const standardizedGradient = new Formula((x, pivot, offset, g, scale, meanG, slope) => {
  return g.sub(meanG).sub(deviation(x, pivot, offset).mul(slope)).mul(scale);
});

/** Standardizes over some axes. `weight` and `bias` must be the same all along those. The statistics are untaped. */
function standardize(x: Tensor, reduction: Reduction, eps: number, { weight, bias }: NormOptions) {
  const { op, count } = reduction;
  const { y, pivot, offset, variance, inverse, scale } = untaped(() => {
    const pivot = pivotOf(x, reduction);
    const offset = average(map(op, fromPivot, [x, pivot], "f32"), reduction);
    const variance = average(map(op, squaredDeviation, [x, pivot, offset], "f32"), reduction);
    const inverse = rsqrt(add(variance, eps));
    const scale = weight ? mul(inverse, weight) : inverse;
    return {
      y: map(op, standardized, [x, pivot, offset, scale, bias ?? new Scalar(0)], x.dtype),
      pivot,
      offset,
      variance,
      inverse,
      scale,
    };
  });
  record(op, [y], [x, weight, bias], [x, pivot, offset, inverse, scale], ([upstream], needed) => {
    const sources: Source[] = [x, pivot, offset, upstream as Tensor];
    const sumG = reduce("sum", upstream as Tensor, reduction, "f32");
    const ofWeight = mul(reduce("sum", map(op, timesDeviation, sources, "f32"), reduction, "f32"), inverse);
    const slope = mul(mul(ofWeight, inverse), 1 / count);
    return [
      needed[0] ? map(op, standardizedGradient, [...sources, scale, mul(sumG, 1 / count), slope], x.dtype) : undefined,
      weight && withShape(op, ofWeight, weight.shape),
      bias && withShape(op, sumG, bias.shape),
    ];
  });
  return { y, mean: add(offset, pivot), variance };
}

/**
 * Normalises each channel, the last axis, over all the other axes, with PyTorch's formulas.
 *
 * @example
 * ```ts
 * const statistics = { runningMean: gb.zeros([3]), runningVar: gb.ones([3]) };
 * gb.batchNorm(gb.randn([8, 4, 4, 3]), { ...statistics, training: true }); // updates the statistics
 * gb.batchNorm(gb.randn([1, 4, 4, 3]), statistics); // uses them
 * ```
 */
export function batchNorm(x: Tensor, options: BatchNormOptions = {}): Tensor {
  const op = "batchNorm";
  checkOptions(op, options, ["weight", "bias", "runningMean", "runningVar", "training", "momentum", "eps"]);
  const { weight, bias, runningMean, runningVar, training = !runningMean, momentum = 0.1 } = options;
  const eps = checkNorm(op, x, { weight, bias, runningMean, runningVar }, options.eps);
  checkNumber(op, "momentum", momentum, 0, 1);
  if (!runningMean !== !runningVar || (!checkBoolean(op, "training", training) && !runningMean)) {
    throw invalidArgument(op, "give both runningMean and runningVar; only training can do without them");
  }
  return tidy(() => {
    if (!training && runningMean && runningVar) {
      const inverse = rsqrt(add(cast(runningVar, "f32"), eps));
      return affine(
        op,
        sub(x, cast(runningMean, "f32")),
        { weight: weight ? mul(inverse, weight) : inverse, bias },
        x.dtype,
      );
    }
    if (x.size === 0) return affine(op, mul(x, 1), options);
    const reduction = reductionOver(op, x.shape, x.shape.slice(1).map((_, axis) => axis), true);
    const { y, mean, variance } = standardize(x, reduction, eps, options);
    const { count } = reduction;
    const blend = (running: Tensor, batch: Tensor, share: number) =>
      untaped(() =>
        assign(running, add(mul(cast(running, "f32"), 1 - momentum), mul(withShape(op, batch, running.shape), share)))
      );
    if (runningMean) blend(runningMean, mean, momentum);
    // One sample says nothing about the variance.
    if (runningVar && count > 1) blend(runningVar, variance, momentum * count / (count - 1));
    return y;
  });
}

/** Normalises each sample's channels, the last axis, in groups, over all the axes between. */
export function groupNorm(x: Tensor, options: GroupNormOptions): Tensor {
  const op = "groupNorm";
  const { groups, weight, bias } = checkOptions(op, options, ["groups", "weight", "bias", "eps"]);
  const eps = checkNorm(op, x, { weight, bias }, options.eps);
  const last = x.shape.length - 1;
  if (last === 0 || x.shape[last] % checkInteger(op, "groups", groups, 1) !== 0) {
    throw shapeMismatch(op, `${shown(x.shape)} is not [n, ..., channels] with channels that ${groups} groups divide`);
  }
  return tidy(() => {
    if (x.size === 0) return affine(op, mul(x, 1), options);
    const grouped = withShape(op, x, [x.shape[0], sizeOf(x.shape, 1, last), groups, x.shape[last] / groups]);
    const { y } = standardize(grouped, reductionOver(op, grouped.shape, [1, 3], true), eps, {});
    return affine(op, withShape(op, y, x.shape), options);
  });
}
