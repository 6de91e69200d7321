// Ops that only look at the same storage in another way.

import { Part, placeOfRanges, type Range, withinRanges } from "../autograd/parts.ts";
import { withGradient } from "../autograd/tape.ts";
import { copy, input, view } from "../graph/dispatch.ts";
import { checkInteger, checkList, invalidArgument, shapeMismatch, shown } from "../tensor/arguments.ts";
import {
  broadcast,
  canBroadcast,
  checkAxes,
  checkAxis,
  checkShape,
  type Layout,
  narrowed,
  permuted,
  reshaped,
  rowMajor,
  type Shape,
  sizeOf,
} from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";
import { sumTo } from "./reduction.ts";

/** `reshape` to a shape that is known to fit, and that nobody will change. */
export function withShape(op: string, x: Tensor, shape: Shape): Tensor {
  const layout = reshaped(input(op, x), shape);
  using dense = layout ? undefined : copy(op, x);
  const before = x.shape, y = view(op, dense ?? x, layout ?? rowMajor(shape));
  modes.exporter?.saw(op, "reshape", [x], y);
  return withGradient(op, y, { of: x, gradient: (g) => withShape(op, g, before) });
}

/**
 * The same elements in another shape. One size may be -1, to be worked out.
 *
 * @example
 * ```ts
 * gb.reshape(gb.arange(6), [2, -1]); // shape [2, 3]
 * ```
 */
export function reshape(x: Tensor, shape: Shape): Tensor {
  return runOp("reshape", arguments, [x, shape], (op) => {
    const { size } = input(op, x);
    const open = checkList(op, "the shape", shape).indexOf(-1);
    if (open !== shape.lastIndexOf(-1)) throw invalidArgument(op, `${shown(shape)} has more than one -1`);
    const sizes = checkShape(op, open < 0 ? shape : shape.with(open, 1));
    if (open >= 0) sizes[open] = size / sizeOf(sizes);
    if (!sizes.every(Number.isInteger) || sizeOf(sizes) !== size) {
      throw shapeMismatch(op, `cannot give the ${size} elements of ${shown(x.shape)} the shape ${shown(shape)}`);
    }
    return withShape(op, x, sizes);
  });
}

/** Joins the axes from `from` to `to`, both included, into one. Without them, it gives a vector. */
export function flatten(x: Tensor, from = 0, to = -1): Tensor {
  return runOp("flatten", arguments, [x, from, to], (op) => {
    const { shape } = input(op, x), rank = Math.max(1, shape.length);
    const first = checkAxis(op, from, shape, rank), count = checkAxis(op, to, shape, rank) - first + 1;
    if (count < 1) throw invalidArgument(op, `axis ${from} of ${shown(shape)} comes after axis ${to}`);
    return withShape(op, x, shape.toSpliced(first, count, sizeOf(shape, first, Math.min(shape.length, first + count))));
  });
}

/** Reorders the axes: axis i of the result is axis `order[i]`. Without an order, reverses them. */
export function transpose(x: Tensor, order?: readonly number[]): Tensor {
  return runOp("transpose", arguments, [x, order], (op) => {
    const { shape } = input(op, x);
    const axes = order === undefined
      ? shape.map((_, axis) => shape.length - 1 - axis)
      : Array.from(checkList(op, "the order", order), (axis) => checkAxis(op, axis, shape));
    if (axes.length !== shape.length || new Set(axes).size !== shape.length) {
      throw invalidArgument(op, `${shown(order)} does not name each axis of ${shown(shape)} once`);
    }
    const back = axes.map((_, axis) => axes.indexOf(axis));
    return withGradient(op, view(op, x, permuted(x, axes)), { of: x, gradient: (g) => transpose(g, back) });
  });
}

export function swapAxes(x: Tensor, a: number, b: number): Tensor {
  return transpose(x, x.shape.map((_, axis) => axis === a ? b : axis === b ? a : axis));
}

/** A view that takes each element at most once. */
function select(op: string, x: Tensor, ranges: readonly Range[]): Tensor {
  const { shape } = x;
  return withGradient(op, view(op, x, withinRanges(x, ranges)), {
    of: x,
    gradient(g): Tensor | Part {
      const place = placeOfRanges(shape, ranges);
      return place ? new Part(g, place, (whole) => select(op, input(op, whole), ranges)) : g;
    },
  });
}

/** `count` entries of one axis, known to be in range. */
export function narrow(op: string, x: Tensor, axis: number, first: number, count: number): Tensor {
  const y = select(op, x, input(op, x).shape.map((size, each) => each === axis ? [first, count, 1] : [0, size, 1]));
  modes.exporter?.saw(op, "slice", [x, ...[first, first + count].map((end) => [...Array(axis).fill(null), end])], y);
  return y;
}

/**
 * A range of each leading axis, as Python's `start:end:step`: a negative bound counts from the end, a bound past
 * the end is cut, null means as far as it goes, and a step may be negative.
 *
 * @example
 * ```ts
 * const x = gb.arange(12).reshape([3, 4]);
 * gb.slice(x, [1, 0], [3, null], [1, 2]); // x[1:3, ::2]
 * ```
 */
export function slice(
  x: Tensor,
  starts: readonly (number | null)[],
  ends: readonly (number | null)[] = [],
  steps: readonly number[] = [],
): Tensor {
  return runOp("slice", arguments, [x, starts, ends, steps], (op) => {
    const { shape } = input(op, x);
    for (const [name, list] of Object.entries({ starts, ends, steps })) {
      if (checkList(op, name, list).length <= shape.length) continue;
      throw shapeMismatch(op, `${name} ${shown(list)} has more entries than ${shown(shape)} has axes`);
    }
    const ranges = shape.map((size, axis): Range => {
      const step = checkInteger(op, "each step", steps[axis] ?? 1);
      if (step === 0) throw invalidArgument(op, "a step cannot be 0");
      const [least, most] = step > 0 ? [0, size] : [-1, size - 1];
      const place = (bound: number) => {
        if (bound !== Infinity && bound !== -Infinity) checkInteger(op, "each start and end", bound);
        return Math.min(most, Math.max(least, bound < 0 ? bound + size : bound));
      };
      const first = place(starts[axis] ?? -step * Infinity);
      return [first, Math.max(0, Math.ceil((place(ends[axis] ?? step * Infinity) - first) / step)), step];
    });
    return select(op, x, ranges);
  });
}

/** Reverses an axis or several; all of them if none is given. */
export function flip(x: Tensor, axis?: number | readonly number[]): Tensor {
  return runOp("flip", arguments, [x, axis], (op) => {
    const { shape } = input(op, x);
    const axes = checkAxes(op, axis, shape);
    const layout = axes.reduce<Layout>((flipped, each) => narrowed(flipped, each, shape[each] - 1, shape[each], -1), x);
    return withGradient(op, view(op, x, layout), { of: x, gradient: (g) => flip(g, axes) });
  });
}

/** Repeats `x` to fill a shape, without copying it. */
export function broadcastTo(x: Tensor, shape: Shape): Tensor {
  return runOp("broadcastTo", arguments, [x, shape], (op) => {
    const from = input(op, x).shape;
    const target = checkShape(op, shape);
    if (!canBroadcast(from, target)) throw shapeMismatch(op, `cannot broadcast ${shown(from)} to ${shown(target)}`);
    return withGradient(op, view(op, x, broadcast(x, target)), { of: x, gradient: (g) => sumTo(g, from) });
  });
}

/** Drops an axis of size 1, or several; all of them if none is given. */
export function squeeze(x: Tensor, axis?: number | readonly number[]): Tensor {
  return runOp("squeeze", arguments, [x, axis], (op) => {
    const { shape } = input(op, x);
    const axes = checkAxes(op, axis, shape);
    const long = axes.find((each) => shape[each] !== 1);
    if (axis !== undefined && long !== undefined) {
      throw shapeMismatch(op, `axis ${long} of ${shown(shape)} does not have size 1`);
    }
    return withShape(op, x, shape.filter((size, each) => size !== 1 || !axes.includes(each)));
  });
}

/** Inserts an axis of size 1, which is `axis` in the result. */
export function unsqueeze(x: Tensor, axis: number): Tensor {
  return runOp("unsqueeze", arguments, [x, axis], (op) => {
    const { shape } = input(op, x);
    return withShape(op, x, shape.toSpliced(checkAxis(op, axis, shape, shape.length + 1), 0, 1));
  });
}
