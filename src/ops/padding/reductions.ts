// Padding through ops that combine the cells along an axis. They see the real ones alone.

import { checkNumber } from "../../tensor/arguments.ts";
import { checkAxes, checkAxis } from "../../tensor/layout.ts";
import { DependsOnPadding, type Mask } from "../../tensor/mask.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { div, greater, less, maximum, sub } from "../binary.ts";
import { cast, detach } from "../convert.ts";
import { arange } from "../create.ts";
import { floatDtype } from "../elementwise.ts";
import { gather } from "../indexing.ts";
import { normalizeBatch, normalizeGroups } from "../norm.ts";
import { argMax, argMin, cumsum } from "../order.ts";
import { cumprod, prod } from "../product.ts";
import { categorical } from "../random.ts";
import {
  all,
  any,
  type Axes,
  checkReduction,
  logSumExp,
  max,
  min,
  type ReduceOptions,
  sum,
  type VarianceOptions,
} from "../reduce.ts";
import { broadcastTo } from "../shape.ts";
import { logSoftmax, softmax } from "../softmax.ts";
import { argSort, checkSort, type SortOptions, type TopK, topK, type TopKOptions } from "../sorting.ts";
import { square } from "../unary.ts";
import { norm, powerOrRoot } from "../vector_norm.ts";
import { checkRowsAreReal } from "./elementwise.ts";
import {
  type Call,
  chosen,
  filledWith,
  hasBatchIn,
  kept,
  lengthsOf,
  limitsOf,
  lowest,
  marked,
  masksAcross,
  masksOf,
  moved,
  partition,
  realCells,
  type Rules,
  stepsAlong,
} from "./views.ts";

/** The masks that are left when axes are reduced. Over the batch alone, a step is real if it is in any sequence. */
export function masksAfter(x: Pick<Tensor, "masks">, axes: readonly number[], keepDims: boolean): Mask[] {
  const left = (x.masks ?? []).filter(({ steps }) => !axes.includes(steps.axis)).map((mask) =>
    axes.some((axis) => hasBatchIn(mask, axis)) ? { ...mask, real: kept(max(mask.real, 0, { keepDims: true })) } : mask
  );
  return moved(left, (axis) => keepDims ? axis : axis - axes.filter((each) => each < axis).length);
}

/** The real cells of a reduction's input. */
export class RealCells {
  constructor(
    readonly x: Tensor,
    readonly masks: readonly Mask[],
    readonly axes: readonly number[],
    readonly options: ReduceOptions,
  ) {}

  /** In f32. */
  count(options: ReduceOptions = this.options): Tensor {
    const cells = realCells(this.masks, this.x.shape);
    const shape = cells.shape.map((size, axis) => this.axes.includes(axis) ? this.x.shape[axis] : size);
    return sum(cast(broadcastTo(cells, shape), "f32"), this.axes, options);
  }

  sum(values: Tensor, options: ReduceOptions = this.options): Tensor {
    return sum(filledWith(values, 0, this.masks), this.axes, options);
  }

  /** In f32, and 0 if there are none. */
  mean(values: Tensor, options: ReduceOptions = this.options): Tensor {
    return div(this.sum(cast(values, "f32"), options), maximum(this.count(options), 1));
  }

  /** `reduce` with padding that cannot win. A result with no real cell is 0. */
  extreme(reduce: typeof max, loser: number): Tensor {
    const y = reduce(filledWith(this.x, loser, this.masks), this.axes, this.options);
    return chosen(greater(this.count(), 0), y, 0);
  }
}

function reduction<Axis extends Axes>(compute: (cells: RealCells, axis: Axis, options: VarianceOptions) => Tensor) {
  return ({ op, run }: Call, x: Tensor, axis?: Axis, options: VarianceOptions = {}): Tensor => {
    const { axes } = checkReduction(op, x, axis, options, op === "variance" || op === "std" ? ["correction"] : []);
    const masks = masksAcross(x, axes), keepDims = options.keepDims ?? false;
    const y = masks.length === 0 ? run() : compute(new RealCells(x, masks, axes, { keepDims }), axis as Axis, options);
    return marked(y, masksAfter(x, axes, keepDims));
  };
}

/** In f32. */
function realVariance(cells: RealCells, { correction = 1 }: VarianceOptions): Tensor {
  const rows = { keepDims: true };
  const wide = cast(cells.x, "f32"), shifted = sub(wide, detach(cells.mean(wide, rows)));
  const squares = cells.sum(square(sub(shifted, cells.mean(shifted, rows))));
  const count = cells.count(), divisor = maximum(sub(count, checkNumber("variance", "correction", correction, 0)), 0);
  return div(squares, chosen(greater(count, 0), divisor, 1));
}

function spread(finish: (variance: Tensor) => Tensor) {
  return reduction((cells, _axis, options) => cast(finish(realVariance(cells, options)), floatDtype(cells.x.dtype)));
}

/** For a reduction that can only take axes without padding. `added` is the number of axes that it puts in front. */
function quantileRule({ op, run }: Call, x: Tensor, axis: Axes, options: ReduceOptions = {}, added = 0): Tensor {
  const y = run(), axes = checkAxes(op, axis, x.shape);
  if (masksAcross(x, axes).length > 0) throw new DependsOnPadding("it would rank the padding among the real steps");
  return marked(y, moved(masksAfter(x, axes, options.keepDims ?? false), (each) => each + added));
}

function realTopK(op: string, x: Tensor, k: number, options: TopKOptions = {}): TopK {
  const axis = checkAxis(op, options?.axis ?? -1, x.shape), [own, others] = partition(masksOf(x), axis);
  if (others.some((mask) => hasBatchIn(mask, axis))) throw new DependsOnPadding("it would mix the sequences");
  const { values, indices } = topK(filledWith(x, limitsOf(x)[options?.largest === false ? 1 : 0], own), k, options);
  const masks = own.length === 0 ? others : [...others, firstSteps(stepsAlong(x, axis, own), k)];
  return { values: marked(filledWith(values, 0, masks), masks), indices: marked(indices, masks) };
}

/** The real steps come first, in order. A second sort moves padding behind them, since no stand-in loses to NaN. */
function realSort({ op }: Call<unknown>, x: Tensor, options: SortOptions = {}): TopK {
  const { axis } = checkSort(op, x, options), [own, others] = partition(masksOf(x), axis);
  if (others.some((mask) => hasBatchIn(mask, axis))) throw new DependsOnPadding("it would mix the sequences");
  let indices = argSort(x, options), masks = others;
  if (own.length > 0) {
    const isReal = gather(broadcastTo(realCells(own, x.shape), x.shape), indices, axis);
    indices = gather(indices, argSort(isReal, { axis, descending: true }), axis);
    masks = [...others, firstSteps(stepsAlong(x, axis, own), x.shape[axis])];
  }
  return { values: marked(filledWith(gather(x, indices, axis), 0, masks), masks), indices: marked(indices, masks) };
}

/** For an op that keeps the shape, and mixes one axis. */
function along(apply: (x: Tensor, axis: number) => Tensor, standIn: (x: Tensor) => number) {
  return ({ op }: Call, x: Tensor, axis?: number): Tensor => {
    const masks = masksAcross(x, [checkAxis(op, axis, x.shape)]);
    return marked(apply(filledWith(x, standIn(x), masks), axis as number), x.masks);
  };
}

export const reductionRules: Rules<
  | "sum"
  | "mean"
  | "max"
  | "min"
  | "variance"
  | "std"
  | "any"
  | "all"
  | "median"
  | "quantile"
  | "sort"
  | "argSort"
  | "prod"
  | "norm"
  | "cumprod"
  | "logSumExp"
  | "argMax"
  | "argMin"
  | "categorical"
  | "topK"
  | "softmax"
  | "logSoftmax"
  | "cumsum"
  | "batchNorm"
  | "groupNorm"
> = {
  sum: reduction((cells) => cells.sum(cells.x)),
  mean: reduction((cells) => cast(cells.mean(cells.x), floatDtype(cells.x.dtype))),
  max: reduction((cells) => cells.extreme(max, limitsOf(cells.x)[0])),
  min: reduction((cells) => cells.extreme(min, limitsOf(cells.x)[1])),
  variance: spread((variance) => variance),
  std: spread((variance) => powerOrRoot(variance, 0.5)),
  any: reduction(({ x, masks, axes, options }) => any(filledWith(x, 0, masks), axes, options)),
  all: reduction(({ x, masks, axes, options }) => all(filledWith(x, 1, masks), axes, options)),
  median: quantileRule,
  quantile: (call, x, q, axis, options) => quantileRule(call, x, axis, options, Number(Array.isArray(q))),
  sort: realSort,
  argSort: (call, x, options) => realSort(call, x, options).indices,
  prod: reduction(({ x, masks, axes, options }) => prod(filledWith(x, 1, masks), axes, options)),
  norm({ op }, x, axis, options = {}) {
    const axes = checkAxes(op, axis, x.shape), y = norm(filledWith(x, 0), axis, options);
    return marked(y, masksAfter(x, axes, options.keepDims ?? false));
  },
  logSumExp: reduction((cells) => cells.extreme(logSumExp, lowest(cells.x))),
  argMax: reduction<number>(({ x, masks, options }, axis) =>
    argMax(filledWith(x, limitsOf(x)[0], masks), axis, options)
  ),
  argMin: reduction<number>(({ x, masks, options }, axis) =>
    argMin(filledWith(x, limitsOf(x)[1], masks), axis, options)
  ),
  categorical: (call, logits) =>
    reduction(({ x, masks }) => categorical(filledWith(x, lowest(x), masks)))(call, logits, -1),
  softmax: along(softmax, lowest),
  logSoftmax: along(logSoftmax, lowest),
  cumsum: along(cumsum, () => 0),
  cumprod: along(cumprod, () => 1),
  topK: ({ op }, x, k, options) => realTopK(op, x, k, options),
  batchNorm({ op, run }, x, options = {}) {
    if (!x.masks) return run();
    checkRowsAreReal(x);
    return marked(normalizeBatch(op, x, options, realCells(x.masks, x.shape)), x.masks);
  },
  groupNorm({ op, run }, x, options) {
    if (!x.masks) return run();
    checkRowsAreReal(x);
    return marked(normalizeGroups(op, x, options, realCells(x.masks, x.shape)), x.masks);
  },
};

/** The mask of `count` steps that hold the real ones first. */
function firstSteps(mask: Mask, count: number): Mask {
  return { ...mask, real: kept(less(arange(count, { device: mask.real.device }), lengthsOf(mask.real))) };
}
