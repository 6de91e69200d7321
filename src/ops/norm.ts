// Normalisations. Statistics are taken in f32, and the result has the input's dtype.

import { type Definition, recordFused } from "../autograd/fused.ts";
import { type Rule, untaped } from "../autograd/tape.ts";
import { composite, fusedIfEager } from "../graph/composite.ts";
import { input, map, primitive } from "../graph/dispatch.ts";
import { type Expression, Formula } from "../graph/formula.ts";
import { Scalar, type Source } from "../graph/node.ts";
import {
  checkBoolean,
  checkInteger,
  checkNumber,
  checkOptions,
  invalidArgument,
  shapeMismatch,
  shown,
} from "../tensor/arguments.ts";
import { checkAxis, sameShape, type Shape, sizeOf } from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import type { BatchShare } from "../tensor/share.ts";
import { tidy } from "../tensor/scope.ts";
import { checkFloatTensor, type Tensor } from "../tensor/tensor.ts";
import { assign } from "./assign.ts";
import { sliceAxis, unstack } from "./axes.ts";
import { add, div, greater, maximum, mul, sub, where } from "./binary.ts";
import { runOp } from "./call.ts";
import { cast, detach } from "./convert.ts";
import { Elementwise, type TensorOrNumber } from "./elementwise.ts";
import { stack } from "./join.ts";
import { pivotOf, sum } from "./reduce.ts";
import { reduce, type Reduction, reductionOver, sumTo } from "./reduction.ts";
import { broadcastTo, unsqueeze, withShape } from "./shape.ts";
import { planesOf, rowsOf } from "./softmax.ts";
import { rsqrt, square } from "./unary.ts";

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
const timesCentered = new Formula((g, x, pivot, offset, scale) => x.sub(pivot).sub(offset).mul(scale).mul(g));
const timesScaled = new Formula((g, x, _pivot, _offset, scale) => x.mul(scale).mul(g));

function affine(op: string, x: Tensor, { weight, bias }: NormOptions, dtype = x.dtype): Tensor {
  if (!weight && !bias) return cast(x, dtype);
  return scaleAndShift.apply(op, [x, weight ?? new Scalar(1), bias ?? new Scalar(0)], dtype);
}

/** The other ranks of a group, who hold the rest of the batch. */
interface Pool {
  readonly op: string;
  readonly share: BatchShare;
}

export interface Statistics {
  /** The input less the mean, over the root of the variance. */
  readonly y: Tensor;
  readonly mean: Tensor;
  readonly variance: Tensor;
  /** How many values each is of. */
  readonly count: TensorOrNumber;
}

/**
 * The definition of every norm, in f32. Without `center` the mean counts as 0. Where `real` is false, nothing counts.
 * With `pool`, so do the values of the other ranks of a group.
 */
export function plainNorm(
  x: Tensor,
  axes: readonly number[],
  eps: number,
  center: boolean,
  real?: Tensor,
  pool?: Pool,
): Statistics {
  const total = (values: Tensor) => sum(values, axes, { keepDims: true });
  const shape = real?.shape.map((size, axis) => axes.includes(axis) ? x.shape[axis] : size) ?? [];
  const counted = real && total(cast(broadcastTo(real, shape), "f32"));
  const count = counted ? maximum(counted, 1) : sizeOf(axes.map((axis) => x.shape[axis]));
  const meanOf = (values: Tensor) => div(total(real ? where(real, values, 0) : values), count);
  const wide = cast(x, "f32");
  // Measured from a first estimate, so that a large mean costs no accuracy.
  const estimate = center ? detach(meanOf(wide)) : 0;
  const shifted = sub(wide, estimate);
  const offset = center ? meanOf(shifted) : 0;
  const deviations = sub(shifted, offset);
  const variance = meanOf(square(deviations));
  if (!pool) return { y: mul(deviations, rsqrt(add(variance, eps))), mean: add(estimate, offset), variance, count };
  const all = pool.share.moments(pool.op, { count: counted ?? count, estimate, offset, variance });
  const y = mul(sub(sub(wide, all.estimate), all.offset), rsqrt(add(all.variance, eps)));
  return { y, mean: add(all.estimate, all.offset), variance: all.variance, count: all.count };
}

/** A norm of `[x, weight, bias]`. */
function normDefinition(op: string, axes: readonly number[], eps: number, center: boolean, pool?: Pool): Definition {
  return (
    [x, weight, bias],
  ) => [affine(op, plainNorm(x as Tensor, axes, eps, center, undefined, pool).y, { weight, bias })];
}

/** `composite` of some inputs, and of whichever of the weight and the bias there are. */
function compositeNorm<Result extends Tensor | Tensor[]>(
  op: string,
  settings: string,
  inputs: readonly Tensor[],
  { weight, bias }: NormOptions,
  body: (inputs: Tensor[], factors: NormOptions) => Result,
): Result {
  const all = [...inputs];
  if (weight) all.push(input(op, weight));
  if (bias) all.push(input(op, bias));
  return composite(op, weight ? `${settings} weighted` : settings, all, (...all) => {
    return body(all, { weight: weight && all[inputs.length], bias: bias && all.at(-1) });
  });
}

function rowNorm(op: string, x: Tensor, center: boolean, options: NormOptions): Tensor {
  const eps = checkNorm(op, x, { weight: options.weight, bias: options.bias }, options.eps);
  return compositeNorm(op, `${eps}`, [x], options, ([x], factors) => normalizeRows(op, x, center, eps, factors));
}

function normalizeRows(op: string, x: Tensor, center: boolean, eps: number, options: NormOptions): Tensor {
  const { weight, bias } = options;
  const attributes = { shape: rowsOf(x), center, eps };
  const normalized = () => primitive(op, "norm", [x], attributes, x.shape, "f32");
  const y = untaped(() => tidy(() => affine(op, normalized(), options, x.dtype)));
  const channels = x.shape.slice(-1);
  // The sum works the normalised rows out again from their statistics, so they are never stored.
  const ofWeight = (g: Tensor): Tensor => {
    const statistics = primitive(op, "norm_statistics", [x], attributes, [3, attributes.shape.rows], "f32");
    const terms = map(op, center ? timesCentered : timesScaled, [g, x, ...planesOf(op, statistics, x)], "f32");
    return sumTo(terms, channels);
  };
  const rule: Rule = ([upstream], needed) => {
    const g = upstream as Tensor;
    const scaled = () => weight ? map(op, product, [g, weight], g.dtype) : g;
    return [
      needed[0] ? primitive(op, "norm_grad", [x, scaled()], attributes, x.shape, x.dtype) : undefined,
      needed[1] ? ofWeight(g) : undefined,
      needed[2] ? sumTo(g, channels) : undefined,
    ];
  };
  recordFused(op, [y], [x, weight, bias], [], rule, normDefinition(op, [x.shape.length - 1], eps, center));
  return y;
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
  return runOp(
    "layerNorm",
    arguments,
    [x, options],
    (op) => rowNorm(op, x, true, checkOptions(op, options, ["weight", "bias", "eps"])),
  );
}

/** Divides the last axis by its root mean square, then scales it. */
export function rmsNorm(x: Tensor, options: RmsNormOptions = {}): Tensor {
  return runOp(
    "rmsNorm",
    arguments,
    [x, options],
    (op) => rowNorm(op, x, false, checkOptions(op, options, ["weight", "eps"])),
  );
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

/** How statistics are taken, in f32. They broadcast against the input. */
interface Gathering {
  pivotOf(x: Tensor): Tensor;
  sumOf(x: Tensor): Tensor;
}

function atOnce(reduction: Reduction): Gathering {
  return { pivotOf: (x) => pivotOf(x, reduction), sumOf: (x) => reduce("sum", x, reduction, "f32") };
}

/** With more channels to a group, its runs are long enough to be read where they lie. */
const mostNarrowChannels = 32;

/**
 * Of `[n, cells, groups, channels]`. Each channel is summed first, and then gets its group's total, so that every pass
 * runs along whole pixels.
 */
function byChannel(op: string, [n, , groups, channels]: Shape): Gathering {
  const pairs = [n, 1, groups, channels, channels];
  const pooled = (kind: "max" | "sum", own: Tensor) =>
    reduce(kind, broadcastTo(unsqueeze(own, 3), pairs), reductionOver(op, pairs, [4], false), "f32");
  return {
    pivotOf: (x) => pooled("max", sliceAxis(x, 1, 0, 1)),
    sumOf: (x) => pooled("sum", reduce("sum", x, reductionOver(op, x.shape, [1], true), "f32")),
  };
}

function ownMoments(
  x: Tensor,
  { op, count }: Reduction,
  { pivotOf, sumOf }: Gathering,
): Record<"estimate" | "offset" | "variance", Tensor> & { count: number } {
  const estimate = pivotOf(x), offset = div(sumOf(map(op, fromPivot, [x, estimate], "f32")), count);
  return {
    count,
    estimate,
    offset,
    variance: div(sumOf(map(op, squaredDeviation, [x, estimate, offset], "f32")), count),
  };
}

/** Standardizes over some axes. `weight` and `bias` must be the same all along those. The statistics are untaped. */
function standardize(
  x: Tensor,
  reduction: Reduction,
  eps: number,
  options: NormOptions,
  pool?: Pool,
  gathering: Gathering = atOnce(reduction),
): Statistics {
  const { op } = reduction, { weight, bias } = options;
  const { y, pivot, offset, variance, count, inverse, scale } = untaped(() => {
    const own = ownMoments(x, reduction, gathering),
      { estimate: pivot, offset, variance, count } = pool?.share.moments(op, own) ?? own;
    const inverse = rsqrt(add(variance, eps));
    const scale = weight ? mul(inverse, weight) : inverse;
    return {
      y: map(op, standardized, [x, pivot, offset, scale, bias ?? new Scalar(0)], x.dtype),
      pivot,
      offset,
      variance,
      count,
      inverse,
      scale,
    };
  });
  const rule: Rule = ([upstream], needed) => {
    const sources: Source[] = [x, pivot, offset, upstream as Tensor];
    const sumG = gathering.sumOf(upstream as Tensor);
    const ofWeight = mul(gathering.sumOf(map(op, timesDeviation, sources, "f32")), inverse);
    const ofInput = (): Tensor => {
      const [allG, allOfWeight] = pool ? unstack(pool.share.sum(op, stack([sumG, ofWeight]))) : [sumG, ofWeight];
      const each = typeof count === "number" ? 1 / count : div(1, count), slope = mul(mul(allOfWeight, inverse), each);
      return map(op, standardizedGradient, [...sources, scale, mul(allG, each), slope], x.dtype);
    };
    return [
      needed[0] ? ofInput() : undefined,
      weight && withShape(op, ofWeight, weight.shape),
      bias && withShape(op, sumG, bias.shape),
    ];
  };
  const definition = normDefinition(op, reduction.axes, eps, true, pool);
  const kept = [pivot, offset, inverse, scale, ...typeof count === "number" ? [] : [count]];
  recordFused(op, [y], [x, weight, bias], kept, rule, definition);
  return { y, mean: add(offset, pivot), variance, count };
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
  return runOp("batchNorm", arguments, [x, options], (op) => normalizeBatch(op, x, options));
}

/** `batchNorm`, whose statistics may be of only the cells where `real` is true. */
export function normalizeBatch(op: string, x: Tensor, options: BatchNormOptions, real?: Tensor): Tensor {
  checkOptions(op, options, ["weight", "bias", "runningMean", "runningVar", "training", "momentum", "eps"]);
  const { weight, bias, runningMean, runningVar, training = !runningMean, momentum = 0.1 } = options;
  const eps = checkNorm(op, x, { weight, bias, runningMean, runningVar }, options.eps);
  checkNumber(op, "momentum", momentum, 0, 1);
  if (!runningMean !== !runningVar || (!checkBoolean(op, "training", training) && !runningMean)) {
    throw invalidArgument(op, "give both runningMean and runningVar; only training can do without them");
  }
  return tidy(() => {
    if (!training && runningMean && runningVar) {
      const statistics = [runningMean, runningVar].map((each) => input(op, each));
      return compositeNorm(op, `${eps}`, [x, ...statistics], options, ([x, mean, variance], { weight, bias }) => {
        const inverse = rsqrt(add(cast(variance, "f32"), eps));
        return affine(
          op,
          sub(x, cast(mean, "f32")),
          { weight: weight ? mul(inverse, weight) : inverse, bias },
          x.dtype,
        );
      });
    }
    if (x.size === 0) return affine(op, mul(x, 1), options);
    const reduction = reductionOver(op, x.shape, x.shape.slice(1).map((_, axis) => axis), true);
    const pool = modes.share && { op, share: modes.share };
    const batch = real
      ? plainNorm(x, reduction.axes, eps, true, real, pool)
      : pool
      ? standardize(x, reduction, eps, options, pool)
      : standardizeAtOnce(x, reduction, eps, options);
    if (runningMean && runningVar) untaped(() => track(op, runningMean, runningVar, batch, momentum));
    return real ? affine(op, batch.y, options, x.dtype) : batch.y;
  });
}

/** `standardize` as a composite. */
function standardizeAtOnce(x: Tensor, reduction: Reduction, eps: number, options: NormOptions): Statistics {
  const [y, mean, variance] = compositeNorm(reduction.op, `${eps} training`, [x], options, ([x], factors) => {
    const { y, mean, variance } = standardize(x, reduction, eps, factors);
    return [y, mean, variance];
  });
  return { y, mean, variance, count: reduction.count };
}

/** Blends a batch's statistics into the running ones. One value says nothing of the variance, and little of a mean. */
function track(op: string, runningMean: Tensor, runningVar: Tensor, batch: Statistics, momentum: number): void {
  const { mean, variance, count } = batch;
  if (count === 1) return;
  const blend = (running: Tensor, found: Tensor, share: TensorOrNumber): void => {
    const blended = (running: Tensor, found: Tensor): Tensor => {
      const old = cast(running, "f32"), next = add(mul(old, 1 - momentum), mul(found, share));
      return withShape(op, typeof count === "number" ? next : where(greater(count, 1), next, old), running.shape);
    };
    const settings = typeof count === "number" && `tracked ${momentum} ${share}`;
    assign(running, settings ? fusedIfEager(op, settings, [running, found], blended) : blended(running, found));
  };
  blend(runningMean, mean, momentum);
  blend(
    runningVar,
    variance,
    typeof count === "number" ? momentum * count / (count - 1) : div(mul(count, momentum), sub(count, 1)),
  );
}

/** Normalises each sample's channels, the last axis, in groups, over all the axes between. */
export function groupNorm(x: Tensor, options: GroupNormOptions): Tensor {
  return runOp("groupNorm", arguments, [x, options], (op) => normalizeGroups(op, x, options));
}

/** `groupNorm`, whose statistics may be of only the cells where `real`, which is the same for all channels, is true. */
export function normalizeGroups(op: string, x: Tensor, options: GroupNormOptions, real?: Tensor): Tensor {
  const { groups, weight, bias } = checkOptions(op, options, ["groups", "weight", "bias", "eps"]);
  const eps = checkNorm(op, x, { weight, bias }, options.eps);
  const last = x.shape.length - 1;
  if (last === 0 || x.shape[last] % checkInteger(op, "groups", groups, 1) !== 0) {
    throw shapeMismatch(op, `${shown(x.shape)} is not [n, ..., channels] with channels that ${groups} groups divide`);
  }
  if (x.size === 0) return tidy(() => affine(op, mul(x, 1), options));
  const cells = [x.shape[0], sizeOf(x.shape, 1, last)], axes = [1, 3], channels = x.shape[last] / groups;
  const shape = [...cells, groups, channels];
  const isNarrow = x.device === "cpu" && channels <= Math.min(mostNarrowChannels, cells[1]);
  const gathering = isNarrow ? byChannel(op, shape) : undefined;
  const normalized = (x: Tensor, factors: NormOptions) => {
    const grouped = withShape(op, x, shape);
    const { y } = real
      ? plainNorm(grouped, axes, eps, true, withShape(op, broadcastTo(real, x.shape.with(last, 1)), [...cells, 1, 1]))
      : standardize(grouped, reductionOver(op, shape, axes, true), eps, {}, undefined, gathering);
    return affine(op, withShape(op, y, x.shape), factors, x.dtype);
  };
  if (real) return tidy(() => normalized(x, options));
  return compositeNorm(op, `${groups} ${eps}`, [x], options, ([x], factors) => normalized(x, factors));
}
