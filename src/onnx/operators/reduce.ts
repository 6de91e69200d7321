// Reductions, running totals, and picking the largest.

import { axesOf, shifted } from "../../ops/axes.ts";
import * as ops from "../../ops/mod.ts";
import { integerDiv } from "../../ops/remainder.ts";
import { inStorageOrder } from "../../ops/storage_order.ts";
import { type Dtype, integerRange, isFloat } from "../../tensor/dtype.ts";
import { sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { flag, ignored, int, ints } from "../graph/attributes.ts";
import { type Operator, operator, type Operators } from "../graph/operator.ts";

/** It keeps the axes, with size 1. */
export type Reduce = (x: Tensor, axes: number[]) => Tensor;

export const keepDims = { keepDims: true };
const wide = (x: Tensor) => isFloat(x.dtype) ? ops.cast(x, "f32") : x;
const sum: Reduce = (x, axes) => ops.sum(x, axes, keepDims);

export function reduceOver(x: Tensor, axes: readonly number[], reduce: Reduce): Tensor {
  return inStorageOrder([x], ([stored], place) => ops.cast(reduce(stored, axes.map(place)), x.dtype));
}

function reduction(reduce: Reduce): Operator {
  const attributes = { axes: ints(undefined), keepdims: flag(true), noop_with_empty_axes: flag(false) };
  return operator(attributes, (call, { axes: given, keepdims, noop_with_empty_axes }) => {
    const x = call.input(0), listed = given ?? call.optionalNumbers(1) ?? [];
    const axes = listed.length > 0 || noop_with_empty_axes
      ? [...new Set(listed.map((axis) => call.axis(axis)))]
      : axesOf(x);
    const y = reduceOver(x, axes, reduce);
    return keepdims ? y : ops.squeeze(y, axes);
  });
}

/** The least and the greatest of a dtype, which are the maximum and minimum of nothing. */
function limitsOf(dtype: Dtype): (number | bigint)[] {
  if (isFloat(dtype)) return [-Infinity, Infinity];
  return dtype === "bool" ? [0, 1] : [BigInt(integerRange[dtype][0]), BigInt(integerRange[dtype][1]) - 1n];
}

function extreme(pick: typeof ops.max, limit: number): Reduce {
  return (x, axes) => {
    if (axes.every((axis) => x.shape[axis] > 0)) return pick(x, axes, keepDims);
    const identity = ops.tensor(limitsOf(x.dtype)[limit], { dtype: x.dtype, device: x.device });
    return ops.broadcastTo(identity, x.shape.map((size, axis) => axes.includes(axis) ? 1 : size));
  };
}

function running(scan: (x: Tensor, axis: number) => Tensor, identity: number): Operator {
  return operator({ exclusive: flag(false), reverse: flag(false) }, (call, { exclusive, reverse }) => {
    const axis = call.axis(call.number(1)), turn = (x: Tensor) => reverse ? ops.flip(x, axis) : x;
    const x = turn(call.input(0));
    return turn(ops.cast(scan(exclusive ? shifted(x, axis, 1, identity) : x, axis), x.dtype));
  });
}

function position(find: typeof ops.argMax): Operator {
  return operator({ axis: int(0), keepdims: flag(true), select_last_index: flag(false) }, (call, given) => {
    const x = call.input(0), axis = call.axis(given.axis), options = { keepDims: given.keepdims };
    const last = () => ops.sub(x.shape[axis] - 1, find(ops.flip(x, axis), axis, options));
    return ops.cast(given.select_last_index ? last() : find(x, axis, options), "i64");
  });
}

export const reductions: Operators = {
  ReduceSum: reduction(sum),
  ReduceMean: reduction((x, axes) => {
    return isFloat(x.dtype)
      ? x.mean(axes, keepDims)
      : integerDiv(sum(x, axes), sizeOf(axes.map((axis) => x.shape[axis])));
  }),
  ReduceMax: reduction(extreme(ops.max, 0)),
  ReduceMin: reduction(extreme(ops.min, 1)),
  ReduceProd: reduction((x, axes) => ops.prod(x, axes, keepDims)),
  ReduceL1: reduction((x, axes) => sum(ops.abs(x), axes)),
  ReduceL2: reduction((x, axes) => ops.norm(x.cast("f32"), axes, keepDims)),
  ReduceSumSquare: reduction((x, axes) => sum(ops.square(wide(x)), axes)),
  ReduceLogSum: reduction((x, axes) => ops.log(sum(ops.cast(x, "f32"), axes))),
  ReduceLogSumExp: reduction((x, axes) => {
    return x.size === 0 ? ops.log(sum(x, axes)) : ops.logSumExp(ops.cast(x, "f32"), axes, keepDims);
  }),
  ArgMax: position(ops.argMax),
  ArgMin: position(ops.argMin),
  CumSum: running(ops.cumsum, 0),
  CumProd: running(ops.cumprod, 1),
  // The results are always sorted, which is also right when they need not be.
  TopK: operator({ axis: int(-1), k: int(undefined), largest: flag(true), sorted: ignored }, (call, given) => {
    const { axis, largest, k = call.number(1) } = given,
      { values, indices } = ops.topK(call.input(0), k, { axis, largest });
    return [values, indices.cast("i64")];
  }),
};
