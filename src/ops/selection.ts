// Ops whose result's size depends on the contents. The host must learn that size, so they cannot be traced.

import { composite } from "../graph/composite.ts";
import { input, map, primitive } from "../graph/dispatch.ts";
import { Formula } from "../graph/formula.ts";
import { shapeMismatch, shown } from "../tensor/arguments.ts";
import { rowMajor, sameShape, sizeOf } from "../tensor/layout.ts";
import { tidy } from "../tensor/scope.ts";
import { checkTensor, Tensor } from "../tensor/tensor.ts";
import { equal, notEqual } from "./binary.ts";
import { runOp } from "./call.ts";
import { cast, to } from "./convert.ts";
import { arange, tensor } from "./create.ts";
import { gather, takeEntries } from "./indexing.ts";
import { logicalOr } from "./logic.ts";
import { data } from "./read.ts";
import { reshape, slice, unsqueeze } from "./shape.ts";
import { ranking, searchSorted } from "./sorting.ts";
import { roll } from "./tiling.ts";
import { hostData, type Values } from "./values.ts";

type Contents = ArrayLike<number | bigint>;

/** In a typed array, since a plain one of a hundred million would end the process. */
function truePositions(flags: Uint8Array): Int32Array {
  const positions = new Int32Array(flags.length);
  let count = 0;
  // Without a branch, which would be mispredicted half the time.
  for (let position = 0; position < flags.length; position++) {
    positions[count] = position;
    count += flags[position];
  }
  return positions.subarray(0, count);
}

/** Positions rise, so all but the last coordinate change only from row to row. */
function coordinatesOf(positions: Int32Array, sizes: Int32Array): Int32Array {
  const rank = sizes.length, last = rank - 1, columns = sizes[last] | 0;
  const coordinates = new Int32Array(positions.length * rank), row = new Int32Array(rank);
  for (let i = 0, at = 0, start = -columns; at < coordinates.length; i++) {
    if (positions[i] - start >= columns) {
      let rest = positions[i] / columns | 0;
      start = rest * columns;
      for (let axis = last - 1; axis >= 0; rest = rest / sizes[axis--] | 0) row[axis] = rest % sizes[axis];
    }
    for (let axis = 0; axis < last; axis++) coordinates[at++] = row[axis];
    coordinates[at++] = positions[i] - start;
  }
  return coordinates;
}

const flagsOf = (op: string, x: Tensor): Uint8Array => data(x, "bool", op) as Uint8Array;

/** A GPU finds the positions itself in a tensor of this size, rather than wait for the host. */
const leastSearchedSize = 2 ** 16;

const isSearched = (x: Tensor): boolean => x.device !== "cpu" && x.size >= leastSearchedSize;

/** The flat positions of the elements that are not 0. The n-th is where their running count reaches n. */
function positionsIn(op: string, x: Tensor): Tensor | Int32Array {
  if (!isSearched(checkTensor(op, x))) return truePositions(flagsOf(op, x));
  const { size, device } = x, flags = cast(cast(x, "bool"), "i32");
  const counts = primitive(op, "scan", [flags], { outer: 1, size, inner: 1 }, [size], "i32");
  const [count] = data(slice(counts, [-1]), "i32", op) as Int32Array;
  return searchSorted(counts, arange(1, count + 1, { device }));
}

const coordinate = new Formula((position, stride, size) => {
  const line = position.div(stride);
  return line.sub(line.div(size).mul(size));
});

/**
 * The i32 coordinates `[count, rank]` of the elements that are not 0, in row-major order. It cannot be used in `jit`.
 *
 * @example
 * ```ts
 * gb.nonzero(gb.tensor([[0, 5], [7, 0]])); // [[0, 1], [1, 0]]
 * ```
 */
export function nonzero(x: Tensor): Tensor {
  return runOp("nonzero", arguments, [x], (op) => {
    return tidy(() => {
      const found = positionsIn(op, x), { shape, device } = x, sizes = Int32Array.from(shape);
      if (found instanceof Int32Array) {
        return tensor(coordinatesOf(found, sizes), { shape: [found.length, shape.length], device });
      }
      const axes = [Int32Array.from(rowMajor(shape).strides), sizes].map((each) => tensor(each, { device }));
      return map(op, coordinate, [unsqueeze(found, 1), ...axes], "i32");
    });
  });
}

/**
 * The entries of `x` where the mask is true or not 0, as NumPy's `x[mask]`. The mask covers the first axes, which
 * become one. In `jit` it must be plain values.
 *
 * @example
 * ```ts
 * const x = gb.tensor([3, -1, 4]);
 * gb.booleanMask(x, x.greater(0)); // [3, 4]
 * ```
 */
export function booleanMask(x: Tensor, mask: Tensor | Values): Tensor {
  return runOp("booleanMask", arguments, [x, mask], (op) => {
    const flags = mask instanceof Tensor ? checkTensor(op, mask) : hostData(op, mask, "bool"), { shape } = flags;
    if (!sameShape(shape, checkTensor(op, x).shape.slice(0, shape.length))) {
      throw shapeMismatch(op, `the mask ${shown(shape)} does not cover the first axes of ${shown(x.shape)}`);
    }
    const entries = [sizeOf(shape), ...x.shape.slice(shape.length)];
    return tidy(() => {
      const found = flags instanceof Tensor ? positionsIn(op, flags) : truePositions(flags.bytes as Uint8Array);
      return takeEntries(op, reshape(x, entries), found instanceof Tensor ? to(found, x.device) : found, 0, false);
    });
  });
}

export interface Distinct {
  /** For each distinct entry, where it first comes, and how often. */
  readonly firsts: Int32Array;
  readonly counts: Int32Array;
  /** For each entry, which of the distinct ones it is. */
  readonly inverse: Int32Array;
}

/** Among `count` entries of equal length. Unless `isSorted`, they are in the order in which they first come. */
export function distinctEntries(contents: Contents, count: number, isSorted: boolean): Distinct {
  const width = contents.length / count;
  // NaN comes last. It equals nothing, so each is an entry of its own.
  const compare = (i: number, j: number): number => {
    for (let k = 0; k < width; k++) {
      const a = contents[i * width + k], b = contents[j * width + k];
      if (a !== b) return a < b ? -1 : a > b ? 1 : Number(a !== a) - Number(b !== b) || i - j;
    }
    return 0;
  };
  const order = new Int32Array(count).map((_, i) => i).sort((i, j) => compare(i, j) || i - j);
  const firstOf = new Int32Array(count);
  order.forEach((at, i) => firstOf[at] = i > 0 && compare(order[i - 1], at) === 0 ? firstOf[order[i - 1]] : at);
  const firsts = order.filter((at) => firstOf[at] === at), numbers = new Int32Array(count);
  if (!isSorted) firsts.sort();
  firsts.forEach((at, number) => numbers[at] = number);
  const inverse = firstOf.map((first) => numbers[first]), counts = new Int32Array(firsts.length);
  for (const number of inverse) counts[number]++;
  return { firsts, counts, inverse };
}

/** The distinct elements, as a rising vector, with each NaN at the end. It cannot be used in `jit`. */
export function unique(x: Tensor): Tensor {
  return runOp("unique", arguments, [x], (op) => {
    return tidy(() => {
      const [sorted, differs] = composite(op, "", [input(op, x)], (x) => {
        const flat = reshape(x, [x.size]), sorted = gather(flat, ranking(op, flat, 0, x.size, false));
        const isFirst = equal(arange(x.size, { device: x.device }), 0);
        return [sorted, logicalOr(isFirst, notEqual(sorted, roll(sorted, 1)))];
      });
      return takeEntries(op, sorted, positionsIn(op, differs), 0, false);
    });
  });
}

type Box = readonly [top: number, left: number, bottom: number, right: number];

export interface Suppression {
  readonly areCentred: boolean;
  readonly most: number;
  readonly mostOverlap: number;
  readonly leastScore: number;
}

/** The intersection over the union. */
function overlap(a: Box, b: Box): number {
  const area = ([top, left, bottom, right]: Box) => Math.max(0, bottom - top) * Math.max(0, right - left);
  const shared = area([Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])]);
  return Math.fround(shared / (area(a) + area(b) - shared));
}

/** From two opposite corners, or from a centre and a size. */
function boxFrom([a, b, c, d]: Float32Array, isCentred: boolean): Box {
  if (isCentred) return [a - c / 2, b - d / 2, a + c / 2, b + d / 2];
  return [Math.min(a, c), Math.min(b, d), Math.max(a, c), Math.max(b, d)];
}

/** Non-maximum suppression: the positions of the best boxes, less those that overlap a better one too much. */
export function bestBoxes(
  boxes: Float32Array,
  scores: Float32Array,
  { areCentred, most, mostOverlap, leastScore }: Suppression,
): number[] {
  const candidates = scores.keys().filter((i) => scores[i] > leastScore).toArray().sort((a, b) =>
    scores[b] - scores[a]
  );
  const kept = new Map<number, Box>();
  for (const position of candidates) {
    if (kept.size >= most) break;
    const box = boxFrom(boxes.subarray(4 * position, 4 * position + 4), areCentred);
    if (!kept.values().some((other) => overlap(box, other) > mostOverlap)) kept.set(position, box);
  }
  return [...kept.keys()];
}
