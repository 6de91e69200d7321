import { definedAs, type Definition } from "../autograd/fused.ts";
import { withGradient } from "../autograd/tape.ts";
import { composite } from "../graph/composite.ts";
import { input, primitive } from "../graph/dispatch.ts";
import { operand } from "../graph/node.ts";
import {
  checkChoice,
  checkInteger,
  checkList,
  checkOptions,
  invalidArgument,
  shapeMismatch,
  shown,
} from "../tensor/arguments.ts";
import { fitsDtype } from "../tensor/dtype.ts";
import { checkShape, type Layout, narrowed, rowMajor, type Shape, sizeOf } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { where } from "./binary.ts";
import { runOp } from "./call.ts";
import { ones } from "./create.ts";
import type { TensorOrNumber } from "./elementwise.ts";
import { take } from "./indexing.ts";
import { concat, embed } from "./join.ts";
import { broadcastTo, flip, narrow, reshape, slice } from "./shape.ts";

/** Options of {@linkcode pad}. */
export interface PadOptions {
  /** What the new cells hold; 0 unless given. */
  value?: number;
  /**
   * `"constant"` unless given. The others fill the new cells from the tensor: with its mirror image about the last cell,
   * with that cell, or from the opposite end.
   */
  mode?: "constant" | "reflect" | "replicate" | "circular";
}

/** The entry that each mode reads for a place outside 0 to `size - 1`. */
const outside = {
  reflect: (place: number, size: number) => size - 1 - Math.abs(Math.abs(place) % (2 * size - 2 || 1) - (size - 1)),
  replicate: (place: number, size: number) => Math.max(0, Math.min(size - 1, place)),
  circular: (place: number, size: number) => (place % size + size) % size,
};

function extend(x: Tensor, starts: Shape, shape: Shape, mode: keyof typeof outside): Tensor {
  return shape.reduce((y, length, axis) => {
    const size = x.shape[axis];
    if (length === size) return y;
    if (size === 0) throw shapeMismatch("pad", `axis ${axis} of ${shown(x.shape)} has no cells for "${mode}" to copy`);
    return take(y, new Int32Array(length).map((_, i) => outside[mode](i - starts[axis], size)), axis);
  }, reshape(x, x.shape));
}

/** Entries of an axis that follow one another in the result. */
interface Run {
  readonly place: number;
  readonly first: number;
  readonly count: number;
  readonly step: number;
}

/** The tensor itself, and the margin on each side. A margin that is as wide as the tensor would wrap again. */
function runsAlong(size: number, before: number, length: number, mode: keyof typeof outside): Run[] {
  const step = { reflect: -1, replicate: 0, circular: 1 }[mode], end = before + size;
  return [
    { place: 0, first: outside[mode](-before, size), count: before, step },
    { place: before, first: 0, count: size, step: 1 },
    { place: end, first: outside[mode](size, size), count: length - end, step },
  ].filter(({ count }) => count > 0);
}

/** What `extend` gives, as one copy of each block. */
function extendByBlocks(x: Tensor, starts: Shape, shape: Shape, mode: keyof typeof outside): Tensor {
  const blocks = shape.reduce(
    (outer: { from: Layout; to: Layout }[], length, axis) =>
      runsAlong(x.shape[axis], starts[axis], length, mode).flatMap(({ place, first, count, step }) =>
        outer.map(({ from, to }) => ({
          from: narrowed(from, axis, first, count, step),
          to: narrowed(to, axis, place, count),
        }))
      ),
    [{ from: x, to: rowMajor(shape) }],
  );
  const attributes = { count: sizeOf(shape), places: blocks.map(({ to }) => to) };
  return primitive("pad", "assemble", blocks.map(({ from }) => operand(x, from)), attributes, shape, x.dtype);
}

/** The same by slices, an axis at a time, whose gradient is a few sums rather than a scatter. */
function extendBySlices(x: Tensor, starts: Shape, shape: Shape, mode: keyof typeof outside): Tensor {
  return shape.reduce((y, length, axis) => {
    const runs = runsAlong(x.shape[axis], starts[axis], length, mode).map(({ first, count, step }) => {
      if (step === 0) return broadcastTo(narrow("pad", y, axis, first, 1), y.shape.with(axis, count));
      const run = narrow("pad", y, axis, step < 0 ? first - count + 1 : first, count);
      return step < 0 ? flip(run, axis) : run;
    });
    return runs.length > 1 ? concat(runs, axis) : y;
  }, x);
}

/** Blocks triple with each padded axis. */
const mostBlockAxes = 3;

function padFromItself(x: Tensor, starts: Shape, shape: Shape, mode: keyof typeof outside): Tensor {
  const margins = shape.map((length, axis) => Math.max(starts[axis], length - starts[axis] - x.shape[axis]));
  const fitsBlocks = margins.every((margin, axis) => margin < x.shape[axis]) &&
    margins.filter((margin) => margin > 0).length <= mostBlockAxes;
  if (!fitsBlocks) return extend(x, starts, shape, mode);
  const definition: Definition = ([given]) => [extendBySlices(given as Tensor, starts, shape, mode)];
  return definedAs("pad", [x], () => [extendByBlocks(x, starts, shape, mode)], definition)[0] as Tensor;
}

/**
 * Adds cells before and after each axis.
 *
 * @example
 * ```ts
 * gb.pad(gb.ones([2, 2]), [[0, 0], [1, 2]], { value: -1 }); // shape [2, 5]
 * ```
 */
export function pad(x: Tensor, paddings: readonly (readonly number[])[], options: PadOptions = {}): Tensor {
  return runOp("pad", arguments, [x, paddings, options], (op) => {
    const inner = input(op, x).shape;
    const { value = 0, mode = "constant" } = checkOptions(op, options, ["value", "mode"]);
    if (checkChoice(op, "mode", mode, ["constant", ...Object.keys(outside)]) !== "constant" && value !== 0) {
      throw invalidArgument(op, `the mode "${mode}" takes no value`);
    }
    if (typeof value !== "number" || !fitsDtype(value, x.dtype)) {
      throw invalidArgument(op, `${x.dtype} cannot hold ${shown(value)}`);
    }
    const pairs = Array.from(checkList(op, "the paddings", paddings));
    if (pairs.length !== inner.length || pairs.some((pair) => !Array.isArray(pair) || pair.length !== 2)) {
      throw shapeMismatch(op, `${shown(inner)} needs a [before, after] for each axis, not ${shown(paddings)}`);
    }
    const starts = pairs.map(([before]) => checkInteger(op, "each padding", before, 0));
    const ends = starts.map((start, axis) => start + inner[axis]);
    const shape = pairs.map(([, after], axis) => ends[axis] + checkInteger(op, "each padding", after, 0));
    if (mode !== "constant") {
      return composite(op, `${mode} ${pairs}`, [x], (x) => padFromItself(x, starts, checkShape(op, shape), mode));
    }
    const place = starts.reduce((layout, start, axis) => narrowed(layout, axis, start, inner[axis]), rowMajor(shape));
    const padded = embed(op, x, shape, place, x.dtype === "bool" ? Number(value !== 0) : value);
    return withGradient(op, padded, { of: x, gradient: (g) => slice(g, starts, ends) });
  });
}

/** `pad`, where a negative amount crops first, and the value may be a tensor of one element. */
export function padOrCrop(
  x: Tensor,
  pairs: readonly (readonly number[])[],
  { mode = "constant", value = 0 }: Pick<PadOptions, "mode"> & { value?: TensorOrNumber } = {},
): Tensor {
  const ends = pairs.map(([, after], axis) => Math.max(0, x.shape[axis] + Math.min(0, after)));
  const cropped = slice(x, pairs.map(([before]) => Math.max(0, -before)), ends);
  const shape = checkShape("pad", pairs.map(([before, after], axis) => before + x.shape[axis] + after));
  // A crop that passes the far end goes on into the padding there.
  const amounts = shape.map((size, axis) => {
    const before = Math.min(size, Math.max(0, pairs[axis][0]));
    return [before, size - before - cropped.shape[axis]];
  });
  if (amounts.every(([before, after]) => before + after === 0)) return cropped;
  if (mode !== "constant") return pad(cropped, amounts, { mode });
  if (typeof value === "number") return pad(cropped, amounts, { value });
  const isInside = pad(ones(cropped.shape, { dtype: "bool", device: x.device }), amounts);
  return where(isInside, pad(cropped, amounts), reshape(value, []));
}
