// The gradient of `take` or `slice` is zero outside what was read. It travels as a part, and the parts that reach one
// tensor are added together, so that a loop of slices costs what they hold rather than a whole tensor each.

import { copy, filled, map, mapTo, primitive, view } from "../graph/dispatch.ts";
import { Formula, position } from "../graph/formula.ts";
import { type Operand, operand } from "../graph/node.ts";
import { embed } from "../ops/join.ts";
import type { Dtype } from "../tensor/dtype.ts";
import { type Layout, narrowed, reshaped, rowMajor, type Shape, sizeOf } from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import { Tensor } from "../tensor/tensor.ts";
import { record, sameAs, untaped } from "./tape.ts";

export type Range = readonly [first: number, count: number, step: number];

/** Some entries of the axes from `from` up to `to`, which count as one axis. */
export interface Place {
  readonly from: number;
  readonly to: number;
  /** Their i32 indices, or a range of every axis of the tensor. */
  readonly entries: Tensor | readonly Range[];
}

export class Part {
  /** `read` is the taped op that took the place from a whole tensor. */
  constructor(readonly values: Tensor, readonly place: Place, readonly read: (whole: Tensor) => Tensor) {}

  /** The same, with values that outlive the gradient that they came from. */
  owned(op: string): Part {
    return new Part(sameAs(op, view(op, this.values, this.values), this.values), this.place, this.read);
  }
}

export function withinRanges(layout: Layout, ranges: readonly Range[]): Layout {
  return ranges.reduce((part, range, axis) => narrowed(part, axis, ...range), layout);
}

/** Undefined if the ranges are all of the shape, as it is. */
export function placeOfRanges(shape: Shape, ranges: readonly Range[]): Place | undefined {
  const isCut = ranges.map(([, count, step], axis) => count < shape[axis] || step < 0);
  return isCut.includes(true)
    ? { from: isCut.indexOf(true), to: isCut.lastIndexOf(true) + 1, entries: ranges }
    : undefined;
}

const plus = new Formula((a, b) => a.add(b));

/** The taped sum, in f32, or a view of `gradient` if there is nothing before it. */
export function added(op: string, before: Tensor | undefined, gradient: Tensor): Tensor {
  const total = before ? map(op, plus, [before, gradient], "f32") : view(op, gradient, gradient);
  if (modes.taping) record(op, [total], [before, gradient], [], ([g]) => [g, g]);
  return total;
}

/** This many slices are padded and added, which fuses with the work around them. */
const fewSlices = 4;
/** Scattering one run of neighbouring elements costs about as much as padding and adding this many. */
const elementsPerRun = 16;

function areBetterPadded(shape: Shape, parts: readonly Part[]): boolean {
  if (parts.some(({ place }) => place.entries instanceof Tensor)) return false;
  const runs = parts.reduce((total, { place }) => total + sizeOf(shape, 0, place.from) * countOf(place), 0);
  return parts.length <= fewSlices || parts.length * sizeOf(shape) <= elementsPerRun * runs;
}

/** The taped sum of `base` and the parts, as a tensor of that shape. Each element's terms are added in order. */
export function sumOfParts(op: string, shape: Shape, base: Tensor | undefined, parts: readonly Part[]): Tensor {
  return tidy(() => {
    let total = base;
    for (const alike of Map.groupBy(parts, ({ place }) => `${place.from} ${place.to}`).values()) {
      if (areBetterPadded(shape, alike)) {
        for (const part of alike) {
          using whole = padded(op, shape, part), _spent = total === base ? undefined : total;
          total = added(op, total, whole);
        }
      } else total = scattered(op, shape, total, alike);
    }
    return total as Tensor;
  });
}

function padded(op: string, shape: Shape, { values, place, read }: Part): Tensor {
  const whole = embed(op, values, shape, withinRanges(rowMajor(shape), place.entries as Range[]), 0);
  record(op, [whole], [values], [], ([g]) => [read(g as Tensor)]);
  return whole;
}

function scattered(op: string, shape: Shape, base: Tensor | undefined, parts: readonly Part[]): Tensor {
  const places = parts.map(({ place }) => place), { device } = parts[0].values;
  const total = untaped(() => {
    const start = base ? inDtype(op, base, "f32") : filled(op, shape, 0, "f32", device);
    return scatterEntries(
      op,
      "add",
      start,
      places[0],
      indicesOf(op, shape, places, device),
      valuesOf(op, shape, parts),
    );
  });
  const indices = places.map(({ entries }) => entries).filter((entries) => entries instanceof Tensor);
  const reads = parts.map(({ read }) => read);
  record(op, [total], [base, ...parts.map(({ values }) => values)], indices, ([g], needed) => {
    return [g, ...reads.map((read, i) => needed[i + 1] ? read(g as Tensor) : undefined)];
  });
  return total;
}

function inDtype(op: string, x: Tensor, dtype: Dtype): Tensor {
  return x.dtype === dtype ? x : copy(op, x, dtype);
}

/** A copy of `base` with the entries at the `[count]` indices set or added to. An index out of range is skipped. */
export function scatterEntries(
  op: string,
  mode: "add" | "set",
  base: Tensor,
  { from, to }: Pick<Place, "from" | "to">,
  indices: Tensor,
  values: Tensor,
): Tensor {
  const { shape, dtype } = base, axis = { outer: sizeOf(shape, 0, from), size: indices.size, inner: sizeOf(shape, to) };
  const each = {
    shape: [axis.outer, axis.size, axis.inner],
    strides: [0, indices.strides[0], 0],
    start: indices.start,
  };
  const attributes = { mode, axis, extent: sizeOf(shape, from, to) };
  return primitive(op, "scatter", [base, operand(indices, each), values], attributes, shape, dtype);
}

export function countOf({ from, to, entries }: Place): number {
  return entries instanceof Tensor ? entries.size : sizeOf(entries.map(([, count]) => count), from, to);
}

const positions = new Formula(() => position);

/** The i32 indices of places along the same axes, end to end. */
export function indicesOf(op: string, shape: Shape, places: readonly Place[], device: string): Tensor {
  let all: Tensor | undefined;
  const pieces = places.filter((place) => countOf(place) > 0).map(({ from, to, entries }) => {
    if (entries instanceof Tensor) return operand(entries);
    all ??= mapTo(op, positions, [], shape.slice(from, to), "i32", device);
    return operand(all, withinRanges(all, entries.slice(from, to)));
  });
  return joined(op, pieces, [1, 1], pieces.map(({ layout }) => sizeOf(layout.shape)), "i32", device, true);
}

/** The values of parts along the same axes, in f32 and in the order of `[outer, entries, inner]`. Not taped. */
export function valuesOf(op: string, shape: Shape, parts: readonly Part[]): Tensor {
  const { from, to } = parts[0].place, { device } = parts[0].values;
  const present = parts.filter(({ values }) => values.size > 0);
  const pieces = present.map(({ values }) => operand(inDtype(op, values, "f32")));
  const counts = present.map(({ place }) => countOf(place));
  return joined(op, pieces, [sizeOf(shape, 0, from), sizeOf(shape, to)], counts, "f32", device, false);
}

/** Pieces of any shape that each hold `[outer, count, inner]`, joined along the middle axis. */
function joined(
  op: string,
  pieces: readonly Operand[],
  [outer, inner]: readonly [number, number],
  counts: readonly number[],
  dtype: Dtype,
  device: string,
  isFlat: boolean,
): Tensor {
  const whole = rowMajor([outer, counts.reduce((total, count) => total + count, 0), inner]),
    count = sizeOf(whole.shape);
  if (pieces.length === 0) return filled(op, [0], 0, dtype, device);
  if (pieces.length === 1) {
    const [{ source, layout }] = pieces, seen = isFlat ? reshaped(layout, [count]) : layout;
    if (seen) return view(op, source as Tensor, seen);
  }
  let end = 0;
  const places = pieces.map(({ layout }, i) => {
    return reshaped(narrowed(whole, 1, (end += counts[i]) - counts[i], counts[i]), layout.shape) as Layout;
  });
  return primitive(op, "assemble", pieces, { count, places }, [count], dtype);
}
