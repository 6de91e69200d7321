// Small rearrangements that composite ops share. Each is made of public ops.

import type { Shape } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { arange } from "./create.ts";
import { split } from "./join.ts";
import { pad } from "./pad.ts";
import { reshape, slice, squeeze, transpose } from "./shape.ts";

export function axesOf({ shape }: { shape: Shape }): number[] {
  return shape.map((_, axis) => axis);
}

export function moveAxis(x: Tensor, from: number, to: number): Tensor {
  const axes = axesOf(x), [moved] = axes.splice(from, 1);
  return transpose(x, axes.toSpliced(to < 0 ? to + x.shape.length : to, 0, moved));
}

/** A vector, shaped to broadcast along one axis of a tensor of that rank. */
export function along(vector: Tensor, axis: number, rank: number): Tensor {
  return reshape(vector, [vector.size, ...Array(rank - axis - 1).fill(1)]);
}

/** Each element's i32 place along an axis, shaped to broadcast. */
export function placesAlong({ shape, device }: Tensor, axis: number): Tensor {
  return along(arange(shape[axis], { device }), axis, shape.length);
}

/** `start:end:step` of one axis. */
export function sliceAxis(x: Tensor, axis: number, start: number, end: number, step = 1): Tensor {
  const after = <Item>(skipped: Item, last: Item) => [...Array<Item>(axis).fill(skipped), last];
  return slice(x, after(null, start), after(null, end), after(1, step));
}

export function padAxis(x: Tensor, axis: number, before: number, after: number, value = 0): Tensor {
  return before + after === 0
    ? x
    : pad(x, x.shape.map((_, each) => each === axis ? [before, after] : [0, 0]), { value });
}

/** Moves the entries of an axis `by` places on, and fills the gap. */
export function shifted(x: Tensor, axis: number, by: number, value: number): Tensor {
  return sliceAxis(padAxis(x, axis, by, 0, value), axis, 0, x.shape[axis]);
}

/** The entries along the first axis. */
export function unstack(x: Tensor): Tensor[] {
  return split(x, Array(x.shape[0]).fill(1)).map((entry) => squeeze(entry, 0));
}
