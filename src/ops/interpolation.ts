// Reads between the cells of one axis, at places that are known on the host.

import { checkUnmasked } from "../tensor/mask.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { along, sliceAxis } from "./axes.ts";
import { add, mul } from "./binary.ts";
import { tensor } from "./create.ts";
import { takeEntries } from "./indexing.ts";
import { squeeze } from "./shape.ts";

export interface Filter {
  /** The coefficient of Keys's cubic. Without one the filter is linear. */
  readonly cubic?: number;
  /** Stretches the filter over that many times the cells, which removes aliasing. */
  readonly widening?: number;
  /** Cells beyond the ends get no weight, rather than repeat the last. */
  readonly excludesOutside?: boolean;
}

/** The terms of Keys's cubic, highest first: for a cell at a distance of at most 1, and for one from 1 to 2 away. */
export function cubicPieces(a: number): [near: number[], far: number[]] {
  return [[a + 2, -a - 3, 0, 1], [a, -5 * a, 8 * a, -4 * a]];
}

function weightAt(distance: number, cubic: number | undefined): number {
  if (cubic === undefined) return Math.max(0, 1 - distance);
  return distance >= 2 ? 0 : cubicPieces(cubic)[Number(distance > 1)].reduce((sum, term) => sum * distance + term);
}

function within(x: Tensor, axis: number, cells: Float64Array): Int32Array {
  return Int32Array.from(cells, (cell) => Math.max(0, Math.min(x.shape[axis] - 1, cell)));
}

/** The entries at whole places, where one beyond an end reads that end. */
export function takeNearest(x: Tensor, axis: number, cells: Float64Array): Tensor {
  checkUnmasked("resize", x);
  return takeEntries("resize", x, within(x, axis, cells), axis, false);
}

/** In f32. */
export function interpolate(x: Tensor, axis: number, places: Float64Array, filter: Filter): Tensor {
  const { cubic, widening = 1, excludesOutside = false } = filter;
  const reach = Math.ceil((cubic === undefined ? 1 : 2) * widening);
  const counts = (cell: number) => !excludesOutside || (cell >= 0 && cell < x.shape[axis]);
  const taps = Array.from({ length: 2 * reach }, (_, tap) => {
    const cells = places.map((place) => Math.floor(place) + tap + 1 - reach);
    const weights = cells.map((cell, i) => counts(cell) ? weightAt(Math.abs(cell - places[i]) / widening, cubic) : 0);
    return { cells, weights };
  });
  const totals = places.map((_, i) => taps.reduce((total, { weights }) => total + weights[i], 0));
  // Two tables serve all the taps, since an eager call uploads each of them anew.
  const shape = [taps.length, places.length], { device } = x;
  const cells = tensor(taps.map(({ cells }) => within(x, axis, cells)), { shape, device });
  const shares = taps.map(({ weights }) => Float32Array.from(weights, (weight, i) => weight / (totals[i] || 1)));
  const weights = tensor(shares, { shape, device });
  checkUnmasked("resize", x);
  return taps.map((_, tap) => {
    const [at, share] = [cells, weights].map((table) => squeeze(sliceAxis(table, 0, tap, tap + 1), 0));
    return mul(takeEntries("resize", x, at, axis, false), along(share, axis, x.shape.length));
  }).reduce((sum, term) => add(sum, term));
}
