// Shapes, and the arithmetic of strided views.

import { limits } from "../native/table.generated.ts";
import { checkInteger, checkList, invalidArgument, shapeMismatch, shown } from "./arguments.ts";

/** The size of each axis, outermost first. */
export type Shape = readonly number[];

/** Where a view's elements lie in their storage, counted in elements. */
export interface Layout {
  readonly shape: Shape;
  readonly strides: readonly number[];
  readonly start: number;
}

export function sizeOf(shape: Shape, from = 0, to: number = shape.length): number {
  let size = 1;
  for (let axis = from; axis < to; axis++) size *= shape[axis];
  return size;
}

export function sameShape(a: Shape, b: Shape): boolean {
  if (a === b) return true;
  if (a.length !== b.length) return false;
  for (let axis = 0; axis < a.length; axis++) if (a[axis] !== b[axis]) return false;
  return true;
}

/** As `with`, which is slow on a frozen array. */
export function withSize(shape: Shape, axis: number, size: number): number[] {
  const sizes: number[] = [];
  for (let each = 0; each < shape.length; each++) sizes.push(each === axis ? size : shape[each]);
  return sizes;
}

export function sameLayout(a: Layout, b: Layout): boolean {
  return a.start === b.start && sameShape(a.shape, b.shape) && sameShape(a.strides, b.strides);
}

/** A private copy of a shape that a user gave. */
export function checkShape(op: string, shape: Shape): number[] {
  const { length } = checkList(op, "the shape", shape), copy: number[] = [];
  for (let axis = 0; axis < length; axis++) copy.push(checkInteger(op, "each size in a shape", shape[axis], 0) + 0);
  checkLimits(op, copy);
  return copy;
}

export function checkLimits(op: string, shape: Shape): void {
  if (shape.length > limits.rank) throw invalidArgument(op, `${shown(shape)} has more than ${limits.rank} axes`);
  // Empty axes are left out, so that an empty tensor's strides stay in range too.
  let size = 1;
  for (let axis = 0; axis < shape.length; axis++) size *= shape[axis] || 1;
  if (size <= limits.elements) return;
  throw invalidArgument(op, `${shown(shape)} is too large: a tensor has at most ${limits.elements} elements`);
}

/** The axis counted from the front. */
export function checkAxis(op: string, axis: unknown, shape: Shape, rank: number = shape.length): number {
  const given = checkInteger(op, "the axis", axis);
  if (given < -rank || given >= rank) {
    throw invalidArgument(op, `axis ${given} is out of range for shape ${shown(shape)}`);
  }
  return given < 0 ? given + rank : given + 0;
}

/** Distinct axes in rising order; all of them if none is given. */
export function checkAxes(op: string, axis: number | readonly number[] | undefined, shape: Shape): number[] {
  if (axis === undefined) return shape.map((_, each) => each);
  if (!Array.isArray(axis)) return [checkAxis(op, axis, shape)];
  const named = [...axis].map((each) => checkAxis(op, each, shape)), axes: number[] = [];
  for (let each = 0; each < shape.length; each++) if (named.includes(each)) axes.push(each);
  if (axes.length < named.length) throw invalidArgument(op, `the axes ${shown(axis)} name one axis twice`);
  return axes;
}

/** A run of elementwise ops passes one shape along, and its tensors then share their strides too. */
let lastRowMajor: Layout = { shape: [], strides: [], start: 0 };

export function rowMajor(shape: Shape, start = 0): Layout {
  if (shape === lastRowMajor.shape && start === lastRowMajor.start) return lastRowMajor;
  // Not `slice`, which is slow on a frozen array.
  const strides: number[] = [];
  for (let axis = 0; axis < shape.length; axis++) strides.push(0);
  for (let axis = shape.length - 1, stride = 1; axis >= 0; axis--) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return lastRowMajor = { shape, strides, start };
}

export function isRowMajor({ shape, strides }: Layout): boolean {
  for (let axis = shape.length - 1, stride = 1; axis >= 0; axis--) {
    if (shape[axis] !== 1 && strides[axis] !== stride) return false;
    stride *= shape[axis];
  }
  return true;
}

export function broadcastShapes(op: string, a: Shape, b: Shape): Shape {
  if (b.length === 0 || sameShape(a, b)) return a;
  if (a.length === 0) return b;
  if (canBroadcast(b, a)) return a;
  const shape = [...a.length > b.length ? a : b];
  for (let back = 1; back <= Math.min(a.length, b.length); back++) {
    const left = a[a.length - back], right = b[b.length - back];
    if (left !== right && left !== 1 && right !== 1) {
      throw shapeMismatch(op, `cannot broadcast ${shown(a)} with ${shown(b)}: sizes ${left} and ${right} differ`);
    }
    shape[shape.length - back] = left === 1 ? right : left;
  }
  return shape;
}

export function canBroadcast(from: Shape, to: Shape): boolean {
  const lead = to.length - from.length;
  for (let axis = 0; axis < from.length; axis++) if (from[axis] !== 1 && from[axis] !== to[lead + axis]) return false;
  return lead >= 0;
}

/** The layout must be one that `canBroadcast`. */
export function broadcast(layout: Layout, shape: Shape): Layout {
  if (sameShape(layout.shape, shape)) return layout;
  const lead = shape.length - layout.shape.length;
  const strides: number[] = [];
  for (let axis = -lead; axis < layout.shape.length; axis++) {
    strides.push(axis < 0 || layout.shape[axis] === 1 ? 0 : layout.strides[axis]);
  }
  return { shape, strides, start: layout.start };
}

export function permuted({ shape, strides, start }: Layout, order: readonly number[]): Layout {
  return { shape: order.map((axis) => shape[axis]), strides: order.map((axis) => strides[axis]), start };
}

/** `count` entries along an axis: `first`, `first + step`, and so on. */
export function narrowed(
  { shape, strides, start }: Layout,
  axis: number,
  first: number,
  count: number,
  step = 1,
): Layout {
  return {
    shape: withSize(shape, axis, count),
    strides: count > 1 && step !== 1 ? strides.with(axis, strides[axis] * step) : strides,
    start: count > 0 ? start + first * strides[axis] : start,
  };
}

/** The same elements in the same order under another shape, if strides can express that. */
export function reshaped(layout: Layout, shape: Shape): Layout | undefined {
  if (isRowMajor(layout) || sizeOf(shape) === 0) return rowMajor(shape, layout.start);
  const strides = shape.map(() => 0);
  let source = layout.shape.length - 1;
  // What is left of a run of source axes that behave as one, and the stride at which it goes on.
  let room = 1, stride = 0;
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    while (room % shape[axis] !== 0) {
      while (layout.shape[source] === 1) source--;
      if (room === 1) stride = layout.strides[source];
      else if (layout.strides[source] !== stride * room) return undefined;
      room *= layout.shape[source--];
    }
    strides[axis] = shape[axis] === 1 ? 0 : stride;
    stride *= shape[axis];
    room /= shape[axis];
  }
  return { shape, strides, start: layout.start };
}
