// Reads between the cells of one axis, at places that are known on the host.

import { isTaped, untaped, withGradient } from "../autograd/tape.ts";
import { limits } from "../native/table.generated.ts";
import { checkUnmasked } from "../tensor/mask.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { sliceAxis } from "./axes.ts";
import { add, equal, mul, where } from "./binary.ts";
import { tensor } from "./create.ts";
import { takeKnown } from "./indexing.ts";
import { sum } from "./reduce.ts";
import { reshape, squeeze, transpose } from "./shape.ts";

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

function within(x: Tensor, axis: number, cell: number): number {
  return Math.max(0, Math.min(x.shape[axis] - 1, cell));
}

/** For each tap, the cell that each output reads, and that cell's share of it. */
interface Taps {
  readonly cells: readonly Int32Array[];
  readonly shares: readonly Float32Array[];
}

/** More are summed along an axis of their own, since each of these is an op to trace and to plan. */
const mostUnrolledTaps = 16;

/** In f32. With `skipsZeros`, a cell with no share counts for nothing even if it is not finite. */
function weightedSum(x: Tensor, axis: number, taps: Taps, skipsZeros = false): Tensor {
  // Two tables serve all the taps, since an eager call uploads each of them anew.
  const options = { shape: [taps.cells.length, taps.cells[0].length], device: x.device };
  const tables = [tensor(taps.cells, options), tensor(taps.shares, options)];
  const terms = (at: Tensor, shares: Tensor, hasZeros: boolean): Tensor => {
    const read = takeKnown("resize", x, at, axis);
    const share = reshape(shares, [...shares.shape, ...x.shape.slice(axis + 1).fill(1)]);
    return mul(skipsZeros && hasZeros ? where(equal(share, 0), 0, read) : read, share);
  };
  if (taps.cells.length > mostUnrolledTaps && x.shape.length < limits.rank) {
    const [at, shares] = tables.map((table) => transpose(table));
    return sum(terms(at, shares, true), axis + 1);
  }
  return taps.shares.map((shares, tap) => {
    const [at, row] = tables.map((table) => squeeze(sliceAxis(table, 0, tap, tap + 1), 0));
    return terms(at, row, shares.includes(0));
  }).reduce((total, term) => add(total, term));
}

/** With more taps than this, a scatter is as quick. */
const mostGradientTaps = 16;

/** For each of so many cells, the outputs that read it. Undefined if some cell has too many. */
function transposed({ cells, shares }: Taps, size: number): Taps | undefined {
  const readers = Array.from({ length: size }, () => new Map<number, number>());
  for (let output = 0; output < cells[0].length; output++) {
    cells.forEach((each, tap) => {
      const own = readers[each[output]], share = shares[tap][output];
      if (share !== 0) own.set(output, (own.get(output) ?? 0) + share);
    });
  }
  const length = readers.reduce((most, own) => Math.max(most, own.size), 0), lists = readers.map((own) => [...own]);
  if (length === 0 || length > mostGradientTaps) return undefined;
  return {
    cells: Array.from({ length }, (_, tap) => Int32Array.from(lists, (list) => (list[tap] ?? list[0] ?? [0])[0])),
    shares: Array.from({ length }, (_, tap) => Float32Array.from(lists, (list) => list[tap]?.[1] ?? 0)),
  };
}

/** What `read` gives. The places are known, so its gradient need not scatter: each cell reads from its own outputs. */
function sampled(x: Tensor, axis: number, taps: Taps, read: () => Tensor): Tensor {
  checkUnmasked("resize", x);
  const back = isTaped([x]) && transposed(taps, x.shape[axis]);
  if (!back) return read();
  return withGradient("resize", untaped(read), { of: x, gradient: (g) => weightedSum(g, axis, back, true) });
}

/** The entries at whole places, where one beyond an end reads that end. */
export function takeNearest(x: Tensor, axis: number, places: Float64Array): Tensor {
  const cells = Int32Array.from(places, (place) => within(x, axis, place));
  const taps = { cells: [cells], shares: [new Float32Array(cells.length).fill(1)] };
  return sampled(x, axis, taps, () => takeKnown("resize", x, cells, axis));
}

/** In f32. */
export function interpolate(x: Tensor, axis: number, places: Float64Array, filter: Filter): Tensor {
  const { cubic, widening = 1, excludesOutside = false } = filter;
  const reach = Math.ceil((cubic === undefined ? 1 : 2) * widening);
  const cells = Array.from({ length: 2 * reach }, () => new Int32Array(places.length));
  const shares = cells.map(() => new Float32Array(places.length)), weights = new Float64Array(2 * reach);
  places.forEach((place, i) => {
    let total = 0;
    for (let tap = 0, cell = Math.floor(place) + 1 - reach; tap < weights.length; tap++, cell++) {
      cells[tap][i] = within(x, axis, cell);
      const counts = !excludesOutside || cells[tap][i] === cell;
      total += weights[tap] = counts ? weightAt(Math.abs(cell - place) / widening, cubic) : 0;
    }
    for (let tap = 0; tap < weights.length; tap++) shares[tap][i] = weights[tap] / (total || 1);
  });
  return sampled(x, axis, { cells, shares }, () => weightedSum(x, axis, { cells, shares }));
}
