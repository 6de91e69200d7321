// Ops that rank the elements along an axis, or look values up in such a ranking. NaN counts as larger than Infinity.

import { composite } from "../graph/composite.ts";
import { commonDevice, filled, input, map, mapTo, primitive } from "../graph/dispatch.ts";
import { type Expression, Formula } from "../graph/formula.ts";
import { operand } from "../graph/node.ts";
import { checkBoolean, checkChoice, checkInteger, checkOptions, shapeMismatch, shown } from "../tensor/arguments.ts";
import { classOf } from "../tensor/dtype.ts";
import { checkAxis, sameShape } from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import { Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";
import { cast } from "./convert.ts";
import { tensorLike } from "./create.ts";
import { gather } from "./indexing.ts";
import { swapAxes } from "./shape.ts";
import { rowsOf } from "./softmax.ts";
import type { Values } from "./values.ts";

/** What {@linkcode topK} and {@linkcode sort} give. */
export interface TopK {
  /** In order. */
  values: Tensor;
  /** Their i32 positions along the axis. */
  indices: Tensor;
}

/** Options of {@linkcode topK}. */
export interface TopKOptions {
  /** The last unless given. */
  axis?: number;
  /** False gives the smallest. */
  largest?: boolean;
}

/** Turns the order round, with NaN still beyond Infinity. The least integer has no negative, but has a complement. */
const reversed = new Formula((x) => {
  if (x.type !== "f32") return x.xor(-1);
  const magnitude = x.abs().bits();
  return x.isNaN().select(-(2 ** 31), x.lt(0).select(magnitude, magnitude.neg()));
});

/** The i32 positions of the `k` first along an axis, which is counted from the front. */
export function ranking(op: string, x: Tensor, axis: number, k: number, descending: boolean): Tensor {
  const last = x.shape.length - 1, swapped = (y: Tensor) => axis === last ? y : swapAxes(y, axis, last);
  const rows = swapped(x);
  const keys = descending ? cast(rows, classOf(x.dtype)) : map(op, reversed, [rows], x.dtype === "i64" ? "i64" : "i32");
  const order = swapped(primitive(op, "top_k", [keys], { shape: rowsOf(rows), k }, rows.shape.with(last, k), "i32"));
  modes.exporter?.saw(op, "ranking", [x, axis, k, descending], order);
  return order;
}

function ranked(op: string, x: Tensor, axis: number, k: number, descending: boolean): TopK {
  const [values, indices] = composite(op, `${axis} ${k} ${descending}`, [x], (x) => {
    const indices = ranking(op, x, axis, k, descending);
    return [gather(x, indices, axis), indices];
  });
  return { values, indices };
}

/**
 * The `k` largest along an axis, or the smallest. Ties keep their order, and NaN counts as largest.
 *
 * @example
 * ```ts
 * const { values, indices } = gb.topK(gb.tensor([3, 9, 1, 7]), 2); // [9, 7] and [1, 3]
 * ```
 */
export function topK(x: Tensor, k: number, options: TopKOptions = {}): TopK {
  return runOp("topK", arguments, [x, k, options], (op) => {
    const { axis = -1, largest = true } = checkOptions(op, options, ["axis", "largest"]);
    const along = checkAxis(op, axis, input(op, x).shape);
    return ranked(op, x, along, checkInteger(op, "k", k, 0, x.shape[along]), checkBoolean(op, "largest", largest));
  });
}

/** Options of {@linkcode sort} and {@linkcode argSort}. */
export interface SortOptions {
  /** The last unless given. */
  axis?: number;
  /** True puts the largest first. */
  descending?: boolean;
}

export function checkSort(op: string, x: Tensor, options: SortOptions): Required<SortOptions> {
  const { axis = -1, descending = false } = checkOptions(op, options, ["axis", "descending"]);
  return { axis: checkAxis(op, axis, input(op, x).shape), descending: checkBoolean(op, "descending", descending) };
}

/**
 * Sorts along an axis. Ties keep their order, in either direction, and NaN counts as largest.
 *
 * @example
 * ```ts
 * const { values, indices } = gb.sort(gb.tensor([3, 1, 2])); // [1, 2, 3] and [1, 2, 0]
 * ```
 */
export function sort(x: Tensor, options: SortOptions = {}): TopK {
  return runOp("sort", arguments, [x, options], (op) => {
    const { axis, descending } = checkSort(op, x, options);
    return ranked(op, x, axis, x.shape[axis], descending);
  });
}

/** The i32 `indices` of {@linkcode sort}. */
export function argSort(x: Tensor, options: SortOptions = {}): Tensor {
  return runOp("argSort", arguments, [x, options], (op) => {
    const { axis, descending } = checkSort(op, x, options);
    return composite(op, `${axis} ${descending}`, [x], (x) => ranking(op, x, axis, x.shape[axis], descending));
  });
}

/** Options of {@linkcode searchSorted}. */
export interface SearchOptions {
  /** Whether a value goes before the elements that equal it, as it does unless told otherwise, or after them. */
  side?: "left" | "right";
}

/** Whether an element of a sorted row lies before the place of a value. */
const liesBefore = {
  left(value: Expression) {
    const everyNumber = value.isNaN().select(Infinity, NaN);
    return (element: Expression) => element.lt(value).or(element.le(everyNumber));
  },
  right(value: Expression) {
    const isLast = value.isNaN();
    return (element: Expression) => element.le(value).or(isLast);
  },
};

/** As many halvings as one program holds. */
const probesPerMap = 6;

/** A binary search without branches. Each probe moves a place on by its distance if all before there lies before. */
function search(op: string, sorted: Tensor, values: Tensor, side: keyof typeof liesBefore): Tensor {
  const { shape } = values, device = commonDevice(op, [sorted, values]);
  const extent = sorted.shape[sorted.shape.length - 1], step = sorted.strides[sorted.shape.length - 1];
  const strides = sorted.shape.length === 1 ? shape.map(() => 0) : sorted.strides.with(-1, 0);
  const rows = operand(sorted, { shape, strides, start: sorted.start }), distances: number[] = [];
  for (let left = extent; left > 0; left -= distances[distances.length - 1]) distances.push(Math.max(1, left >> 1));
  let places = filled(op, shape, 0, "i32", device);
  while (distances.length > 0) {
    const some = distances.splice(0, probesPerMap);
    const probes = new Formula((row, value, start) => {
      const isBefore = liesBefore[side](value);
      return some.reduce((place, distance) => {
        const moved = place.add(distance);
        return isBefore(row.gather(moved.sub(1).bound(extent), step)).select(moved, place);
      }, start);
    });
    places = mapTo(op, probes, [rows, values, places], shape, "i32", device);
  }
  return places;
}

/**
 * For each value, the i32 place at which it would keep a rising vector in order. `sorted` may also be a row for each
 * row of `values`.
 *
 * @example
 * ```ts
 * gb.searchSorted(gb.tensor([10, 20, 30]), [5, 20, 99]); // [0, 1, 3]
 * ```
 */
export function searchSorted(sorted: Tensor, values: Tensor | Values, options: SearchOptions = {}): Tensor {
  return runOp("searchSorted", arguments, [sorted, values, options], (op) => {
    const { shape } = input(op, sorted), { side = "left" } = checkOptions(op, options, ["side"]);
    checkChoice(op, "side", side, ["left", "right"]);
    const find = (wanted: Tensor): Tensor => {
      const hasRows = shape.length > 1 && sameShape(shape.slice(0, -1), wanted.shape.slice(0, -1));
      if (shape.length === 1 || hasRows) return composite(op, side, [sorted, wanted], (a, b) => search(op, a, b, side));
      throw shapeMismatch(op, `${shown(shape)} is neither a vector nor a row for each row of ${shown(wanted.shape)}`);
    };
    return values instanceof Tensor ? find(input(op, values)) : tidy(() => find(tensorLike(op, values, sorted)));
  });
}
