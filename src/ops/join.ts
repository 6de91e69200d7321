// Ops that put a tensor together from parts, or take one apart.

import { record, withGradient } from "../autograd/tape.ts";
import { filled, input, primitive, view } from "../graph/dispatch.ts";
import { operand, Scalar } from "../graph/node.ts";
import { layoutWords } from "../graph/words.ts";
import { checkInteger, checkList, checkOptions, invalidArgument, shapeMismatch, shown } from "../tensor/arguments.ts";
import { fitsDtype, promote } from "../tensor/dtype.ts";
import {
  broadcast,
  checkAxis,
  type Layout,
  narrowed,
  rowMajor,
  sameShape,
  type Shape,
  sizeOf,
} from "../tensor/layout.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { cast } from "./convert.ts";
import { slice, unsqueeze } from "./shape.ts";

/** A tensor of `shape` that holds `x` at `place` and `value` elsewhere. Not taped. */
export function embed(op: string, x: Tensor, shape: Shape, place: Layout, value: number): Tensor {
  if (x.size === sizeOf(shape)) {
    return primitive(op, "assemble", [x], [x.size, 1, ...layoutWords(place)], shape, x.dtype);
  }
  const background = new Scalar(value, x.dtype);
  const attributes = [sizeOf(shape), 2, ...layoutWords(rowMajor(shape)), ...layoutWords(place)];
  return primitive(op, "assemble", [operand(background, broadcast(background, shape)), x], attributes, shape, x.dtype);
}

/** The layout of each consecutive range of an axis. */
function ranges(whole: Layout, axis: number, sizes: readonly number[]): Layout[] {
  let end = 0;
  return sizes.map((size) => narrowed(whole, axis, (end += size) - size, size));
}

function checkTensors(op: string, xs: readonly Tensor[]): Tensor[] {
  if (checkList(op, "the first argument", xs).length === 0) throw invalidArgument(op, "it needs at least one tensor");
  return Array.from(xs, (x) => input(op, x, "each entry"));
}

/**
 * Joins tensors along an axis that they have.
 *
 * @example
 * ```ts
 * gb.concat([gb.zeros([2, 3]), gb.ones([2, 1])], 1); // shape [2, 4]
 * ```
 */
export function concat(xs: readonly Tensor[], axis = 0): Tensor {
  const op = "concat";
  const parts = checkTensors(op, xs);
  const first = parts[0].shape;
  const along = checkAxis(op, axis, first);
  const sizes = parts.map(({ shape }) => {
    if (sameShape(first.with(along, shape[along]), shape)) return shape[along];
    throw shapeMismatch(
      op,
      `cannot join ${shown(first)} and ${shown(shape)} along axis ${along}: their other axes differ`,
    );
  });
  const shape = first.with(along, sizes.reduce((total, size) => total + size));
  const dtype = parts.map((part) => part.dtype).reduce(promote);
  const attributes = [sizeOf(shape), parts.length, ...ranges(rowMajor(shape), along, sizes).flatMap(layoutWords)];
  return tidy(() => {
    const converted = parts.map((part) => cast(part, dtype));
    const joined = primitive(op, "assemble", converted, attributes, shape, dtype);
    record(op, [joined], converted, [], ([g]) => split(g as Tensor, sizes, along));
    return joined;
  });
}

/** Joins tensors of one shape along a new axis. */
export function stack(xs: readonly Tensor[], axis = 0): Tensor {
  const op = "stack";
  const parts = checkTensors(op, xs);
  const { shape } = parts[0];
  const odd = parts.find((part) => !sameShape(part.shape, shape));
  if (odd) throw shapeMismatch(op, `the shapes ${shown(shape)} and ${shown(odd.shape)} differ`);
  const along = checkAxis(op, axis, shape, shape.length + 1);
  return tidy(() => concat(parts.map((part) => unsqueeze(part, along)), along));
}

/**
 * Cuts an axis into parts of the given sizes.
 *
 * @example
 * ```ts
 * const [q, k, v] = gb.split(gb.randn([4, 96]), [32, 32, 32], -1);
 * ```
 */
export function split(x: Tensor, sizes: readonly number[], axis = 0): Tensor[] {
  const op = "split";
  const { shape, dtype, device } = input(op, x);
  const along = checkAxis(op, axis, shape);
  const lengths = Array.from(checkList(op, "the sizes", sizes), (size) => checkInteger(op, "each size", size, 0));
  if (lengths.reduce((total, size) => total + size, 0) !== shape[along]) {
    throw shapeMismatch(op, `the sizes ${shown(sizes)} do not add up to axis ${along} of ${shown(shape)}`);
  }
  const parts = ranges(x, along, lengths).map((layout) => view(op, x, layout));
  // One node for all the parts: the gradient is then one concatenation, not a sum of padded tensors.
  record(op, parts, [x], [], (gradients) => [
    concat(lengths.map((length, i) => gradients[i] ?? filled(op, shape.with(along, length), 0, dtype, device)), along),
  ]);
  return parts;
}

/** Options of {@linkcode pad}. */
export interface PadOptions {
  /** What the new cells hold; 0 unless given. */
  value?: number;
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
  const op = "pad";
  const inner = input(op, x).shape;
  const { value = 0 } = checkOptions(op, options, ["value"]);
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
  const place = starts.reduce((layout, start, axis) => narrowed(layout, axis, start, inner[axis]), rowMajor(shape));
  const padded = embed(op, x, shape, place, x.dtype === "bool" ? Number(value !== 0) : value);
  return withGradient(op, padded, { of: x, gradient: (g) => slice(g, starts, ends) });
}
