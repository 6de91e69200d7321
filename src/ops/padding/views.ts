// What the rules for padding share: masks seen in a tensor's own shape, moved with its axes, and merged.
// All of it runs inside an op, where other ops ignore masks.

import { filled, view } from "../../graph/dispatch.ts";
import { integerRange, isFloat } from "../../tensor/dtype.ts";
import { broadcast, type Shape } from "../../tensor/layout.ts";
import { DependsOnPadding, type Mask, type Place } from "../../tensor/mask.ts";
import { withMode } from "../../tensor/modes.ts";
import { outsideScopes } from "../../tensor/scope.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { maximum, mul, sub, where } from "../binary.ts";
import type { OpArguments, OpName, Ops } from "../call.ts";
import { cast } from "../convert.ts";
import { cumsum } from "../order.ts";
import { sum } from "../reduce.ts";
import { broadcastTo, transpose, withShape } from "../shape.ts";

export interface Call<Result = Tensor> {
  readonly op: string;
  /** The op as it was called, which ignores masks. */
  run(): Result;
}

/** How an op follows masks. It throws `DependsOnPadding`, before it changes any state, if it cannot. */
export type Rule<Name extends OpName> = (
  call: Call<ReturnType<Ops[Name]>>,
  ...args: OpArguments<Name>
) => ReturnType<Ops[Name]>;

export type Rules<Names extends OpName> = { readonly [Name in Names]: Rule<Name> };

const op = "mask";
export const whole = (axis: number): Place => ({ axis, inner: 1 });

/** The `real` that each tensor is, or is a view of. Masks that share one are known to be equal. */
const origins = new WeakMap<Tensor, Tensor>();

/** Bools `[n, steps]` as the `real` of a mask, which lasts as long as any tensor that has it. */
export function kept(real: Tensor): Tensor {
  const origin = origins.get(real);
  if (origin && real.version === 0) return origin;
  const own = withMode("insideOp", true, () => outsideScopes(() => view(op, real, real)));
  origins.set(own, own);
  return own;
}

/** A mask's `real` as a tensor that the user may assign or dispose. */
export function lend(real: Tensor): Tensor {
  const lent = view(op, real, real);
  origins.set(lent, real);
  return lent;
}

/** The mask of sequences `[n, steps, ...]`. */
export function sequenceMask(real: Tensor): Mask {
  return { real: kept(real), batch: whole(0), steps: whole(1) };
}

/** Returns `y`, which is new, with these masks. */
export function marked(y: Tensor, masks: readonly Mask[] | undefined): Tensor {
  y.masks = masks?.length && y.size > 0 ? masks : undefined;
  return y;
}

export function masksOf(x: unknown): readonly Mask[] {
  return (x instanceof Tensor && x.masks) || [];
}

/** A batch of one is anywhere. */
export function isBatchOn({ real, batch }: Mask, axis: number): boolean {
  return real.shape[0] === 1 || (batch.axis === axis && batch.inner === 1);
}

export function hasBatchIn({ real, batch }: Mask, axis: number): boolean {
  return real.shape[0] > 1 && batch.axis === axis;
}

/** The masks that vary along any of the axes. */
export function masksAcross(x: Tensor, axes: readonly number[]): Mask[] {
  return masksOf(x).filter((mask) => axes.some((axis) => mask.steps.axis === axis || hasBatchIn(mask, axis)));
}

/** The masks of a result whose axes are those of the input, moved. */
export function moved(masks: readonly Mask[], to: (axis: number) => number): Mask[] {
  return masks.map(({ real, batch, steps }) => {
    const place = { ...steps, axis: to(steps.axis) };
    return { real, steps: place, batch: real.shape[0] === 1 ? place : { ...batch, axis: to(batch.axis) } };
  });
}

/** The masks of an operand, as those of the shape to which it broadcasts. */
export function aligned(x: unknown, rank: number): readonly Mask[] {
  const lead = x instanceof Tensor ? rank - x.shape.length : 0;
  return lead === 0 ? masksOf(x) : moved(masksOf(x), (axis) => axis + lead);
}

const samePlace = (a: Place, b: Place): boolean => a.axis === b.axis && a.inner === b.inner;

/** One mask for each place. Where several mark the same steps, a step is real if any says so: no data is lost. */
export function merged(masks: readonly Mask[]): Mask[] {
  const found: Mask[] = [];
  for (const mask of masks) {
    const { real, batch, steps } = mask;
    const at = found.findIndex((other) =>
      other.real.shape[1] === real.shape[1] && samePlace(other.steps, steps) &&
      (real.shape[0] === 1 || other.real.shape[0] === 1 || samePlace(other.batch, batch))
    );
    if (at < 0) found.push(mask);
    else if (found[at].real !== real) {
      found[at] = { ...real.shape[0] === 1 ? found[at] : mask, real: kept(maximum(found[at].real, real)) };
    }
  }
  return found;
}

/** A table `[n, steps]` laid along a mask's places, with size 1 on the other axes of `shape`. */
export function spread(table: Tensor, { batch, steps }: Pick<Mask, "batch" | "steps">, shape: Shape): Tensor {
  const digits = [{ ...batch, size: table.shape[0] }, { ...steps, size: table.shape[1] }];
  const inOrder = digits.filter(({ size }) => size !== 1).sort((a, b) => a.axis - b.axis || b.inner - a.inner);
  // An axis that holds digits is cut into them and the runs between them, along which the table repeats.
  const runs: { size: number; isDigit: boolean }[] = [];
  const sizes = shape.map((size, axis) => {
    const own = inOrder.filter((digit) => digit.axis === axis);
    let left = size;
    for (const { size: count, inner } of own) {
      runs.push({ size: left / (count * inner), isDigit: false }, { size: count, isDigit: true });
      left = inner;
    }
    if (own.length > 0) runs.push({ size: left, isDigit: false });
    return own.length > 0 ? size : 1;
  });
  const ordered = inOrder.length === 2 && inOrder[0] === digits[1] ? transpose(table) : table;
  if (runs.every(({ size, isDigit }) => isDigit || size === 1)) return withShape(op, ordered, sizes);
  const cut = withShape(op, ordered, runs.map(({ size, isDigit }) => isDigit ? size : 1));
  return withShape(op, broadcastTo(cut, runs.map(({ size }) => size)), sizes);
}

/** Bools that broadcast to `shape`, true where all the masks are. There is at least one. */
export function realCells(masks: readonly Mask[], shape: Shape): Tensor {
  return masks.map((mask) => spread(mask.real, mask, shape)).reduce((a, b) => mul(a, b));
}

/** `x` with a number in place of its padding, through which no gradient passes. It is `x` if there are no masks. */
export function filledWith(x: Tensor, value: number, masks: readonly Mask[] = masksOf(x)): Tensor {
  return masks.length === 0 ? x : chosen(realCells(masks, x.shape), x, value);
}

/** `where`, in the dtype of `x`. */
export function chosen(condition: Tensor, x: Tensor, value: number): Tensor {
  return where(condition, x, filled(op, [], value, x.dtype, x.device));
}

/** A finite number that loses to every real score, so that no row of padding makes a NaN. */
export function lowest({ dtype }: Tensor): number {
  return isFloat(dtype) ? dtype === "f16" ? -65504 : -1e30 : dtype === "bool" ? 0 : integerRange[dtype][0];
}

/** The least and the greatest value of the dtype. That of i64 is the last that is exact as a number. */
export function limitsOf({ dtype }: Tensor): readonly [number, number] {
  if (isFloat(dtype)) return [-Infinity, Infinity];
  return dtype === "bool" ? [0, 1] : [integerRange[dtype][0], Math.min(integerRange[dtype][1] - 1, 2 ** 63 - 1024)];
}

/** The masks whose steps lie in an axis, and the rest. */
export function partition(masks: readonly Mask[], axis: number): [along: Mask[], others: Mask[]] {
  return [masks.filter(({ steps }) => steps.axis === axis), masks.filter(({ steps }) => steps.axis !== axis)];
}

/** Masks whose steps lie in an axis of `x`, as one that has a step for each entry of that axis. */
export function stepsAlong(x: Tensor, axis: number, masks: readonly Mask[]): Mask {
  const [first] = masks, size = x.shape[axis];
  const { batch, real: { shape: [rows] } } = masks.find(({ real }) => real.shape[0] > 1) ?? first;
  if (masks.some((mask) => hasBatchIn(mask, axis) || (mask.real.shape[0] > 1 && !samePlace(mask.batch, batch)))) {
    throw new DependsOnPadding("a reshape has joined the steps of several sequences in one axis");
  }
  if (masks.length === 1 && first.real.shape[1] === size) return first;
  const tables = masks.map(({ real, steps }) => ({ real, batch: whole(0), steps: { ...steps, axis: 1 } }));
  const real = realCells(tables, [rows, size]);
  return { real: kept(view(op, real, broadcast(real, [rows, size]))), batch, steps: whole(axis) };
}

/** A mask's table with a row for each entry of an axis of `x`, which holds its batch and perhaps copies of it. */
export function rowsAlong(x: Tensor, { real, batch }: Mask, axis: number): Tensor {
  const shape = [x.shape[axis], real.shape[1]];
  return broadcastTo(spread(real, { batch: { ...batch, axis: 0 }, steps: whole(1) }, shape), shape);
}

/** A mask whose steps lie in another axis, with the rows that `pick` leaves of this one. */
export function withRows(x: Tensor, mask: Mask, axis: number, pick: (real: Tensor) => Tensor): Mask {
  return hasBatchIn(mask, axis) ? { ...mask, real: kept(pick(rowsAlong(x, mask, axis))), batch: whole(axis) } : mask;
}

/** A table that follows from a mask. Many ops ask for the same ones, so a trace computes each once. */
export function tableOf(compute: (real: Tensor) => Tensor): (real: Tensor) => Tensor {
  const tables = new WeakMap<Tensor, Tensor>();
  return (real) => {
    if (!real.traced) return compute(real);
    const table = tables.get(real) ?? compute(real);
    tables.set(real, table);
    return table;
  };
}

/** For each step, i32: how many real ones come before it. That of a step of padding is one less. */
export const ranksOf: (real: Tensor) => Tensor = tableOf((real) => sub(cast(cumsum(cast(real, "f32"), -1), "i32"), 1));

/** How many steps of each row are real: i32 `[n, 1]`. */
export const lengthsOf: (real: Tensor) => Tensor = tableOf((real) =>
  cast(sum(cast(real, "f32"), -1, { keepDims: true }), "i32")
);
