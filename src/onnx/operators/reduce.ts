// Reductions, running totals, and picking the largest.

import { Elementwise } from "../../ops/elementwise.ts";
import * as ops from "../../ops/mod.ts";
import { narrow } from "../../ops/shape.ts";
import { type Dtype, integerRange, isFloat } from "../../tensor/dtype.ts";
import { sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { flag, ignored, int, ints } from "../graph/attributes.ts";
import { type Operator, operator, type Operators } from "../graph/operator.ts";
import { Known } from "../graph/value.ts";
import { formula } from "./elementwise.ts";
import { axesOf, inStorageOrder, moveAxis } from "./layout.ts";

/** It keeps the axes, with size 1. */
type Reduce = (x: Tensor, axes: number[]) => Tensor;

const keepDims = { keepDims: true };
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
    const identity = Known.of(limitsOf(x.dtype)[limit], x.dtype).upload(x.device);
    return ops.broadcastTo(identity, x.shape.map((size, axis) => axes.includes(axis) ? 1 : size));
  };
}

/** Moves the entries of an axis `by` places on, and fills the gap. */
function shifted(x: Tensor, axis: number, by: number, value: number): Tensor {
  return narrow(
    "run",
    ops.pad(x, x.shape.map((_, each) => [each === axis ? by : 0, 0]), { value }),
    axis,
    0,
    x.shape[axis],
  );
}

/** By halving, so that it is differentiable even where a factor is 0. */
function productAlong(x: Tensor, axis: number): Tensor {
  const size = x.shape[axis], half = Math.max(1, Math.ceil(size / 2));
  if (size === 1) return x;
  const even = ops.pad(x, x.shape.map((_, each) => [0, each === axis ? 2 * half - size : 0]), { value: 1 });
  const [first, second] = ops.split(even, [half, half], axis);
  return productAlong(first.mul(second), axis);
}

function runningProduct(x: Tensor, axis: number): Tensor {
  let y = wide(x);
  for (let reach = 1; reach < x.shape[axis]; reach *= 2) y = y.mul(shifted(y, axis, reach, 1));
  return y;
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

const integerMean = formula(new Elementwise((total, count) => total.div(count)));
/** Turns the order round. For integers that is the complement, as the least has no negative. */
const reversed = formula(new Elementwise((x) => x.type === "f32" ? x.neg() : x.xor(-1)));

export const reductions: Operators = {
  ReduceSum: reduction(sum),
  ReduceMean: reduction((x, axes) => {
    if (isFloat(x.dtype)) return ops.mean(x, axes, keepDims);
    const count = sizeOf(axes.map((axis) => x.shape[axis]));
    return integerMean(sum(x, axes), ops.full([], count, { dtype: "i64", device: x.device }));
  }),
  ReduceMax: reduction(extreme(ops.max, 0)),
  ReduceMin: reduction(extreme(ops.min, 1)),
  ReduceProd: reduction((x, axes) => axes.reduce(productAlong, wide(x))),
  ReduceL1: reduction((x, axes) => sum(ops.abs(x), axes)),
  ReduceL2: reduction((x, axes) => ops.sqrt(sum(ops.square(ops.cast(x, "f32")), axes))),
  ReduceSumSquare: reduction((x, axes) => sum(ops.square(wide(x)), axes)),
  ReduceLogSum: reduction((x, axes) => ops.log(sum(ops.cast(x, "f32"), axes))),
  ReduceLogSumExp: reduction((x, axes) => {
    return x.size === 0 ? ops.log(sum(x, axes)) : ops.logSumExp(ops.cast(x, "f32"), axes, keepDims);
  }),
  ArgMax: position(ops.argMax),
  ArgMin: position(ops.argMin),
  CumSum: running(ops.cumsum, 0),
  CumProd: running(runningProduct, 1),
  // The results are always sorted, which is also right when they need not be.
  TopK: operator({ axis: int(-1), k: int(undefined), largest: flag(true), sorted: ignored }, (call, given) => {
    const axis = call.axis(given.axis), rows = moveAxis(call.input(0), axis, -1);
    const { indices } = ops.topK(given.largest ? rows : reversed(ops.detach(rows)), given.k ?? call.number(1));
    return [ops.gather(rows, indices, -1), ops.cast(indices, "i64")].map((x) => moveAxis(x, -1, axis));
  }),
};
