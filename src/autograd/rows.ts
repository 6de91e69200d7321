// A parameter that was only read by `take` or `slice`, along one axis, has a gradient that knows which rows were used.
// It is an ordinary tensor to all but the optimizers, which can then leave the other rows alone.

import { composite } from "../graph/composite.ts";
import { asOneGraph, copy, filled, map, mapTo, primitive, view } from "../graph/dispatch.ts";
import { Formula, position } from "../graph/formula.ts";
import { operand } from "../graph/node.ts";
import type { Dtype } from "../tensor/dtype.ts";
import { rowMajor, type Shape, sizeOf } from "../tensor/layout.ts";
import { modes, withModes } from "../tensor/modes.ts";
import { outsideScopes } from "../tensor/scope.ts";
import { Tensor } from "../tensor/tensor.ts";
import { countOf, type Part, type Place, scatterEntries, valuesOf } from "./parts.ts";

const op = "backward";

export class Rows {
  readonly indices: Tensor;
  readonly values: Tensor | undefined;

  /**
   * `indices` are i32 `[count]`. With `values`, which are the gradient's rows, they are distinct, but for those that are
   * -1 and whose values are 0. Without, the gradient is dense and they may repeat.
   */
  constructor(readonly shape: Shape, readonly axis: number, indices: Tensor, values?: Tensor) {
    [this.indices, this.values] = outsideScopes(() => [view(op, indices, indices), values && view(op, values, values)]);
  }

  /** These rows of a tensor of the gradient's shape. */
  read(x: Tensor): Tensor {
    const { axis, indices } = this, extent = this.shape[axis], shape = this.shape.with(axis, indices.size);
    const first = operand(x, { shape, strides: x.strides.with(axis, 0), start: x.start });
    const strides = shape.map((_, each) => each === axis ? indices.strides[0] : 0);
    const formula = new Formula((from, at) => from.gather(at.max(0).min(extent - 1).bound(extent), x.strides[axis]));
    return mapTo(
      op,
      formula,
      [first, operand(indices, { shape, strides, start: indices.start })],
      shape,
      x.dtype,
      x.device,
    );
  }

  /** A copy of `x` with these rows replaced, or added to. */
  written(x: Tensor, rows: Tensor, mode: "set" | "add" = "set"): Tensor {
    return scatterEntries(op, mode, x, { from: this.axis, to: this.axis + 1 }, this.indices, rows);
  }

  /** The whole gradient, from `values`. */
  dense(): Tensor {
    const values = this.values as Tensor;
    const spread = () => [this.written(filled(op, this.shape, 0, values.dtype, values.device), values)];
    return withModes({ trace: values.traced?.trace, observer: undefined }, () => asOneGraph(op, spread)[0]);
  }

  dispose(): void {
    this.indices.dispose();
    this.values?.dispose();
  }
}

/** What is known of a gradient's rows. Nothing is, once it has been assigned or where jit would replay another. */
export function rowsOf(gradient: Tensor): Rows | undefined {
  return gradient.version === 0 && gradient.traced?.trace === modes.trace ? gradient.rows : undefined;
}

/** A tensor with all the elements of the gradient that may not be 0, each once. */
export function storedValues(gradient: Tensor): Tensor {
  return rowsOf(gradient)?.values ?? gradient;
}

/** A gradient like this one, with others in place of its `storedValues`. */
export function withStoredValues(gradient: Tensor, values: Tensor): Tensor {
  const rows = rowsOf(gradient);
  if (rows?.values) return gradientOf(new Rows(rows.shape, rows.axis, rows.indices, values));
  values.rows = rows && new Rows(rows.shape, rows.axis, rows.indices);
  return values;
}

/** A trace drops the dense form if nothing reads it. Outside one, `handleOf` makes it when something does. */
export function gradientOf(rows: Rows): Tensor {
  const { dtype, device } = rows.values as Tensor;
  const gradient = modes.trace ? rows.dense() : new Tensor(rowMajor(rows.shape), dtype, device, sizeOf(rows.shape));
  if (!modes.trace) modes.scope?.push(new WeakRef(gradient));
  gradient.rows = rows;
  return gradient;
}

/** Sorting an index costs about as much as passing over this many elements. */
const elementsPerIndex = 128;
/** And starting a sort's kernels as much as this many. */
const elementsPerSort = 2 ** 15;

/** Whether working on the rows alone is quicker than on the whole tensor. */
export function areFew(shape: Shape, places: readonly Place[]): boolean {
  const size = sizeOf(shape), count = places.reduce((total, place) => total + countOf(place), 0);
  return count > 0 && 4 * count * (size / shape[places[0].from] + elementsPerIndex) + elementsPerSort < size;
}

/** The parts' rows, with those of one index added up in order, as the dense gradient's would be. Not taped. */
export function summedRows(shape: Shape, dtype: Dtype, indices: Tensor, parts: readonly Part[]): Rows {
  const { place } = parts[0], { size: count, device } = indices;
  const inputs = [indices, valuesOf(op, shape, parts)], settings = `${shape} ${place.from} ${dtype}`;
  const [distinct, sums] = composite(op, settings, inputs, (indices, values) => {
    const dense = copy(op, indices), comparesPairs = device !== "cpu" && count <= mostCompared;
    const slots = comparesPairs ? firstEquals(dense) : slotsOf(dense);
    const zeros = filled(op, shape.with(place.from, count), 0, "f32", device);
    const totals = scatterEntries(op, "add", zeros, place, slots, values);
    const named = comparesPairs
      ? map(op, ifOwnSlot, [dense, slots], "i32")
      : scatterEntries(op, "set", filled(op, [count], -1, "i32", device), onlyAxis, slots, indices);
    return [named, dtype === "f32" ? totals : copy(op, totals, dtype)];
  });
  return new Rows(shape, place.from, distinct, sums);
}

const onlyAxis = { from: 0, to: 1 };

/** A GPU compares every pair of this many indices sooner than it starts the kernels of a sort. */
const mostCompared = 4096;
const ifOwnSlot = new Formula((index, slot) => slot.eq(position).select(index, -1));
const equal = new Formula((a, b) => a.eq(b));

/** For each of the dense indices, where the first that equals it stands. */
function firstEquals(indices: Tensor): Tensor {
  const { size: count, device } = indices, shape = [count, count];
  const pairs = [[1, 0], [0, 1]].map((strides) => operand(indices, { shape, strides, start: 0 }));
  const axis = { outer: count, size: count, inner: 1 };
  return primitive(
    op,
    "reduce",
    [mapTo(op, equal, pairs, shape, "i32", device)],
    { kind: "arg_max", axis },
    [count],
    "i32",
  );
}

/** For each of the dense indices, its number among those that are distinct. */
function slotsOf(indices: Tensor): Tensor {
  const { size: count, shape, device } = indices;
  const order = primitive(op, "top_k", [indices], { shape: { rows: 1, columns: count }, k: count }, shape, "i32");
  const differsFromLast = new Formula((all, ranked) => {
    const sorted = (back: number) =>
      all.gather(ranked.gather(position.sub(back).max(0).bound(count), 1).bound(count), 1);
    return sorted(0).ne(sorted(1));
  });
  const sources = [indices, order].map((x) => operand(x, { shape, strides: [0], start: 0 }));
  const changes = mapTo(op, differsFromLast, sources, shape, "i32", device);
  const numbers = primitive(op, "scan", [changes], { outer: 1, size: count, inner: 1 }, shape, "i32");
  return scatterEntries(op, "set", filled(op, shape, 0, "i32", device), onlyAxis, order, numbers);
}
