// Ops that repeat or rotate a tensor's entries, or move them between space and channels.

import { composite } from "../graph/composite.ts";
import { input } from "../graph/dispatch.ts";
import { limits } from "../native/table.generated.ts";
import { checkInteger, checkList, invalidArgument, shown } from "../tensor/arguments.ts";
import { checkAxis, checkShape, sizeOf } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";
import { concat, split } from "./join.ts";
import { broadcastTo, reshape, transpose } from "./shape.ts";

/** Multiplies the size of `axis` by repeating all that lies from the axis `first` on. */
function copies(op: string, x: Tensor, count: number, axis: number, first: number): Tensor {
  const shape = checkShape(op, x.shape.with(axis, x.shape[axis] * count));
  const [outer, inner] = [sizeOf(x.shape, 0, first), sizeOf(x.shape, first)];
  if (count === 1) return reshape(x, shape);
  const rows = reshape(x, [outer, 1, inner]);
  // A broadcast of a few single elements would be copied in runs that are too short for vectors.
  const isInterleaved = inner === 1 && count > 1 && count <= 4;
  return reshape(isInterleaved ? concat(Array(count).fill(rows), 1) : broadcastTo(rows, [outer, count, inner]), shape);
}

/**
 * Copies of the whole tensor side by side, as NumPy's `tile`. The counts line up with the last axes.
 *
 * @example
 * ```ts
 * gb.tile(gb.tensor([1, 2]), [2, 2]); // [[1, 2, 1, 2], [1, 2, 1, 2]]
 * ```
 */
export function tile(x: Tensor, counts: readonly number[]): Tensor {
  return runOp("tile", arguments, [x, counts], (op) => {
    const given = Array.from(checkList(op, "the counts", counts), (n) => checkInteger(op, "each count", n, 0));
    const rank = Math.max(given.length, input(op, x).shape.length);
    const widened = (sizes: readonly number[]): number[] => [...Array(rank - sizes.length).fill(1), ...sizes];
    return composite(op, `${given}`, [x], (x) => {
      const sizes = widened(x.shape), all = widened(given);
      const shape = checkShape(op, sizes.map((size, axis) => size * all[axis]));
      // One pass, if each count can have an axis of its own.
      if (2 * rank <= limits.rank && sizes[rank - 1] > 1) {
        const spaced = reshape(x, sizes.flatMap((size) => [1, size]));
        return reshape(broadcastTo(spaced, sizes.flatMap((size, axis) => [all[axis], size])), shape);
      }
      return all.reduce((y, count, axis) => copies(op, y, count, axis, axis), reshape(x, sizes));
    });
  });
}

/**
 * Each entry of an axis `count` times in a row, as NumPy's `repeat`. Without an axis, it flattens the tensor first.
 *
 * @example
 * ```ts
 * gb.repeat(gb.tensor([1, 2]), 2, 0); // [1, 1, 2, 2]
 * ```
 */
export function repeat(x: Tensor, count: number, axis?: number): Tensor {
  return runOp("repeat", arguments, [x, count, axis], (op) => {
    const { size, shape } = input(op, x), along = axis === undefined ? 0 : checkAxis(op, axis, shape);
    return composite(op, `${checkInteger(op, "the count", count, 0)} ${axis}`, [x], (x) => {
      return copies(op, axis === undefined ? reshape(x, [size]) : x, count, along, along + 1);
    });
  });
}

function rolled(x: Tensor, shift: number, axis: number): Tensor {
  const size = x.shape[axis], moved = (shift % size + size) % size || 0;
  return concat(split(x, [size - moved, moved], axis).reverse(), axis);
}

/**
 * Moves the entries of an axis `shift` places on, and those that leave it come back in at the start. Both may be lists.
 * Without an axis, it moves the elements in row-major order.
 *
 * @example
 * ```ts
 * gb.roll(gb.tensor([1, 2, 3, 4]), 1, 0); // [4, 1, 2, 3]
 * ```
 */
export function roll(x: Tensor, shift: number | readonly number[], axis?: number | readonly number[]): Tensor {
  return runOp("roll", arguments, [x, shift, axis], (op) => {
    const { shape, size } = input(op, x), listed = (given: unknown) => Array.isArray(given) ? given : [given];
    const shifts = Array.from(listed(shift), (each) => checkInteger(op, "the shift", each));
    const axes = axis === undefined ? [0] : Array.from(listed(axis), (each) => checkAxis(op, each, shape));
    if (Array.isArray(shift) && shifts.length !== axes.length) {
      throw invalidArgument(op, `the shifts ${shown(shift)} need an axis each, not ${shown(axis)}`);
    }
    return composite(op, `${shifts} ${axis === undefined ? "flat" : axes}`, [x], (x) => {
      const source = axis === undefined ? reshape(x, [size]) : x;
      return reshape(axes.reduce((y, along, i) => rolled(y, shifts[i] ?? shifts[0], along), source), shape);
    });
  });
}

/** Spreads each cell's channels over a square of `block` cells. `channelsOutermost` is PyTorch's pixel shuffle. */
export function depthToSpace(images: Tensor, block: number, channelsOutermost: boolean): Tensor {
  const [batch, height, width, depth] = images.shape, channels = depth / block ** 2;
  const blocks = channelsOutermost
    ? transpose(reshape(images, [batch, height, width, channels, block, block]), [0, 1, 4, 2, 5, 3])
    : transpose(reshape(images, [batch, height, width, block, block, channels]), [0, 1, 3, 2, 4, 5]);
  return reshape(blocks, [batch, height * block, width * block, channels]);
}

export function spaceToDepth(images: Tensor, block: number): Tensor {
  const [batch, height, width, channels] = images.shape, rows = height / block, columns = width / block;
  const blocks = transpose(reshape(images, [batch, rows, block, columns, block, channels]), [0, 1, 3, 2, 4, 5]);
  return reshape(blocks, [batch, rows, columns, channels * block ** 2]);
}
