// Ops that put a tensor together from parts, or take one apart.

import { record } from "../autograd/tape.ts";
import { filled, input, primitive, view } from "../graph/dispatch.ts";
import { operand, Scalar } from "../graph/node.ts";
import { checkInteger, checkList, invalidArgument, shapeMismatch, shown } from "../tensor/arguments.ts";
import { promote } from "../tensor/dtype.ts";
import {
  broadcast,
  checkAxis,
  type Layout,
  narrowed,
  rowMajor,
  sameShape,
  type Shape,
  sizeOf,
  withSize,
} from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";
import { cast } from "./convert.ts";
import { unsqueeze } from "./shape.ts";

/** A tensor of `shape` that holds `x` at `place` and `value` elsewhere. Not taped. */
export function embed(op: string, x: Tensor, shape: Shape, place: Layout, value: number): Tensor {
  if (x.size === sizeOf(shape)) {
    return primitive(op, "assemble", [x], { count: x.size, places: [place] }, shape, x.dtype);
  }
  const background = new Scalar(value, x.dtype);
  const attributes = { count: sizeOf(shape), places: [rowMajor(shape), place] };
  return primitive(op, "assemble", [operand(background, broadcast(background, shape)), x], attributes, shape, x.dtype);
}

/** The layout of each consecutive range of an axis. */
function ranges(whole: Layout, axis: number, sizes: readonly number[]): Layout[] {
  let end = 0;
  return sizes.map((size) => narrowed(whole, axis, (end += size) - size, size));
}

/** Puts each part in its place, in the dtype that holds them all. `apart` takes a gradient back to the parts. */
function assembled(
  op: string,
  parts: Tensor[],
  shape: Shape,
  places: Layout[],
  apart: (g: Tensor) => Tensor[],
): Tensor {
  let { dtype } = parts[0];
  for (const part of parts) dtype = promote(dtype, part.dtype);
  if (parts.some((part) => part.dtype !== dtype)) {
    return tidy(() => assembled(op, parts.map((part) => cast(part, dtype)), shape, places, apart));
  }
  const joined = primitive(op, "assemble", parts, { count: sizeOf(shape), places }, shape, dtype);
  record(op, [joined], parts, [], ([g]) => apart(g as Tensor));
  return joined;
}

/** The reverse of `stack`. */
function entriesOf(op: string, x: Tensor, axis: number): Tensor[] {
  const { dtype, device } = input(op, x), [shape, strides] = [x.shape, x.strides].map((all) => all.toSpliced(axis, 1));
  const entries = Array.from({ length: x.shape[axis] }, (_, i) => {
    return view(op, x, { shape, strides, start: x.size > 0 ? x.start + i * x.strides[axis] : x.start });
  });
  record(op, entries, [x], [], (gradients) => {
    return [stack(entries.map((_, i) => gradients[i] ?? filled(op, shape, 0, dtype, device)), axis)];
  });
  return entries;
}

function checkTensors(op: string, xs: readonly Tensor[]): Tensor[] {
  if (checkList(op, "the first argument", xs).length === 0) throw invalidArgument(op, "it needs at least one tensor");
  // Not `map`, which passes over holes.
  const parts: Tensor[] = [];
  for (let i = 0; i < xs.length; i++) parts.push(input(op, xs[i], "each entry"));
  return parts;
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
  return runOp("concat", arguments, [xs, axis], (op) => {
    const parts = checkTensors(op, xs);
    const first = parts[0].shape;
    const along = checkAxis(op, axis, first);
    const sizes = parts.map(({ shape }) => {
      if (sameShape(withSize(first, along, shape[along]), shape)) return shape[along];
      throw shapeMismatch(
        op,
        `cannot join ${shown(first)} and ${shown(shape)} along axis ${along}: their other axes differ`,
      );
    });
    const shape = withSize(first, along, sizes.reduce((total, size) => total + size));
    return assembled(op, parts, shape, ranges(rowMajor(shape), along, sizes), (g) => split(g, sizes, along));
  });
}

/** Joins tensors of one shape along a new axis. */
export function stack(xs: readonly Tensor[], axis = 0): Tensor {
  return runOp("stack", arguments, [xs, axis], (op) => {
    const parts = checkTensors(op, xs);
    const { shape } = parts[0];
    const odd = parts.find((part) => !sameShape(part.shape, shape));
    if (odd) throw shapeMismatch(op, `the shapes ${shown(shape)} and ${shown(odd.shape)} differ`);
    const along = checkAxis(op, axis, shape, shape.length + 1);
    // ONNX has no such operator.
    if (modes.exporter) return concat(parts.map((part) => unsqueeze(part, along)), along);
    const whole = rowMajor(shape.toSpliced(along, 0, parts.length)), strides = whole.strides.toSpliced(along, 1);
    const places = parts.map((_, i) => ({ shape, strides, start: sizeOf(shape) && i * whole.strides[along] }));
    return assembled(op, parts, whole.shape, places, (g) => entriesOf(op, g, along));
  });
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
  return runOp("split", arguments, [x, sizes, axis], (op) => {
    const { shape, dtype, device } = input(op, x);
    const along = checkAxis(op, axis, shape);
    const lengths = Array.from(checkList(op, "the sizes", sizes), (size) => checkInteger(op, "each size", size, 0));
    if (lengths.reduce((total, size) => total + size, 0) !== shape[along]) {
      throw shapeMismatch(op, `the sizes ${shown(sizes)} do not add up to axis ${along} of ${shown(shape)}`);
    }
    const parts = ranges(x, along, lengths).map((layout) => view(op, x, layout));
    // One node for all the parts: the gradient is then one concatenation, not a sum of padded tensors.
    record(op, parts, [x], [], (gradients) => [
      concat(
        lengths.map((length, i) => gradients[i] ?? filled(op, shape.with(along, length), 0, dtype, device)),
        along,
      ),
    ]);
    return parts;
  });
}
