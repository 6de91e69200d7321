// Padding through ops that pick cells by position, or add to them.

import { checkAxis, sameShape } from "../../tensor/layout.ts";
import { DependsOnPadding, type Mask, noteMaskDropped, type Place } from "../../tensor/mask.ts";
import { modes } from "../../tensor/modes.ts";
import { Quantized } from "../../tensor/quantized.ts";
import { checkTensor, Tensor } from "../../tensor/tensor.ts";
import { add, greaterEqual, less, mul, sub } from "../binary.ts";
import { zeros } from "../create.ts";
import { gather, indexTensor, scatterAdd, take } from "../indexing.ts";
import { slice, withShape } from "../shape.ts";
import { hostData } from "../values.ts";
import { atRanks } from "./packing.ts";
import {
  filledWith,
  hasBatchIn,
  kept,
  lengthsOf,
  marked,
  masksOf,
  merged,
  moved,
  partition,
  ranksOf,
  type Rules,
  stepsAlong,
  withRows,
} from "./views.ts";

/**
 * Steps that may be padding are not picked in a layer or for a gradient, where they would be taken for data. Elsewhere
 * results are only being read, as in a decoding loop, and a position is one of the tensor.
 */
function checkOnlyReads(problem: string): void {
  if (modes.maskUse !== "noLayer" || modes.taping) throw new DependsOnPadding(problem);
}

const middleStep = (position: number): string =>
  `step ${position} may be part of it; only the first and the last step can be picked`;

/** The first or the last real step of each sequence, still as an axis. Undefined for any other position. */
function endStep(x: Tensor, mask: Mask, position: number): Tensor | undefined {
  const [rows, steps] = mask.real.shape;
  if (position !== 0 && position !== steps - 1) return undefined;
  // A layer that loops over the steps picks no others from short sequences.
  if (modes.maskUse === "read") noteMaskDropped();
  const first = (): Tensor => zeros([rows, 1], { dtype: "i32", device: x.device });
  return atRanks(x, mask, position === 0 ? first() : sub(lengthsOf(mask.real), 1));
}

interface Range {
  readonly start: number | null;
  readonly end: number | null;
  readonly step: number;
}

function cut(x: Tensor, axis: number, { start, end, step }: Range): Tensor {
  const before = Array<null>(axis).fill(null);
  return slice(x, [...before, start], [...before, end], [...before.map(() => 1), step]);
}

/** A range of one axis. A single step is the first or the last real one, and a negative end counts from the last. */
function sliced(x: Tensor, axis: number, range: Range): Tensor {
  const { start, end, step } = range;
  const y = cut(x, axis, range), size = x.shape[axis], count = y.shape[axis];
  if (count === 0 || (count === size && step === 1)) return marked(y, x.masks);
  const [along, rest] = partition(masksOf(x), axis);
  const others = rest.map((mask) => withRows(x, mask, axis, (real) => cut(real, 0, range)));
  if (along.length === 0) return marked(y, others);

  const mask = stepsAlong(x, axis, along);
  const from = start ?? (step > 0 ? 0 : size - 1);
  const dropsFirst = step === 1 && from === 1 && (end === null || end < 0 || end >= size);
  const dropsLast = step > 0 && end !== null && end < 0;
  // `x[1:]` and `x[:-1]` are ranges even if they leave one step.
  if (count === 1 && step === 1 && !dropsLast && !(dropsFirst && end === null)) {
    const position = from < 0 ? Math.max(0, from + size) : from, picked = endStep(x, mask, position);
    if (!picked) checkOnlyReads(middleStep(position));
    return marked(picked ?? y, others);
  }
  if (from < 0 && count < size) checkOnlyReads("steps that are counted from the end may be part of it");
  let { real } = mask;
  if (dropsLast) real = mul(real, less(ranksOf(mask.real), add(lengthsOf(mask.real), end)));
  if (dropsFirst) real = mul(real, greaterEqual(ranksOf(mask.real), 1));
  return marked(y, [...others, { ...mask, real: kept(cut(real, 1, range)) }]);
}

export const pickingRules: Rules<"slice" | "split" | "take" | "gather" | "scatterAdd"> = {
  slice({ run }, x, starts, ends = [], steps = []) {
    const checked = run();
    if (checked.size === 0) return checked;
    const bound = (given: number | null | undefined): number | null => Number.isFinite(given) ? given as number : null;
    return x.shape.reduce((part, _, axis) => {
      return sliced(part, axis, { start: bound(starts[axis]), end: bound(ends[axis]), step: steps[axis] ?? 1 });
    }, x);
  },
  split({ op, run }, x, sizes, axis = 0) {
    const parts = run(), along = checkAxis(op, axis, x.shape);
    if (!masksOf(x).some((mask) => mask.steps.axis === along || hasBatchIn(mask, along))) {
      return parts.map((part) => marked(part, x.masks));
    }
    let end = 0;
    return sizes.map((size) => {
      end += size;
      return sliced(x, along, { start: end - size, end, step: 1 });
    });
  },
  take({ op }, x, indices, axis = 0) {
    if (x instanceof Quantized) {
      return marked(take(x, filledWith(indices as Tensor, 0), axis), (indices as Tensor).masks);
    }
    const along = checkAxis(op, axis, checkTensor(op, x).shape);
    const at = indexTensor(op, indices, x), rank = at.shape.length;
    const [own, rest] = partition(masksOf(x), along);
    if (rank > 1 && rest.some((mask) => hasBatchIn(mask, along))) {
      throw new DependsOnPadding("the indices would cut its batch across axes");
    }
    const flat = withShape(op, filledWith(at, 0), [at.size]), y = take(x, withShape(op, flat, at.shape), along);
    const others = rest.map((mask) => withRows(x, mask, along, (real) => take(real, flat)));
    const masks = [
      ...moved(others, (each) => each > along ? each + rank - 1 : each),
      ...moved(masksOf(at), (each) => each + along),
    ];
    if (own.length === 0) return marked(y, masks);
    // A tensor of positions is the user's own choice among the steps.
    if ((indices instanceof Tensor && rank !== 1) || own.some((mask) => hasBatchIn(mask, along))) {
      noteMaskDropped();
      return marked(y, masks);
    }

    const mask = stepsAlong(x, along, own);
    const positions = indices instanceof Tensor ? [] : hostData(op, indices, "i32").bytes as Int32Array;
    if (positions.length === 1) {
      const position = positions[0] < 0 ? positions[0] + x.shape[along] : positions[0];
      const picked = endStep(x, mask, position);
      if (!picked) checkOnlyReads(middleStep(position));
      return marked(picked ? withShape(op, picked, y.shape) : y, masks);
    }
    if (rank !== 1 || positions.some((position) => position < 0)) {
      checkOnlyReads("the steps at these positions may be part of it");
    }
    return marked(y, rank === 1 ? [...masks, { ...mask, real: kept(take(mask.real, flat, 1)) }] : masks);
  },
  gather({ op }, x, indices, axis = 0) {
    const along = checkAxis(op, axis, checkTensor(op, x).shape), at = indexTensor(op, indices, x);
    const [own, others] = partition(masksOf(x), along), y = gather(x, filledWith(at, 0), along);
    const isWhole = ({ axis: each }: Place): boolean => each !== along && y.shape[each] === x.shape[each];
    if (others.some((mask) => !isWhole(mask.steps) || (mask.real.shape[0] > 1 && !isWhole(mask.batch)))) {
      throw new DependsOnPadding("the indices cover only some of its steps or sequences");
    }
    if (own.length > 0) noteMaskDropped();
    return marked(y, merged([...others, ...masksOf(at)]));
  },
  scatterAdd({ op }, x, indices, source, axis = 0) {
    const along = checkAxis(op, axis, checkTensor(op, x).shape), at = indexTensor(op, indices, x);
    if (!sameShape(at.shape, checkTensor(op, source, "the source").shape)) {
      throw new DependsOnPadding("the indices cover only some of the source");
    }
    const added = merged([...masksOf(source), ...masksOf(at)]);
    const y = scatterAdd(x, filledWith(at, 0, added), filledWith(source, 0, added), along);
    const coversAll = sameShape(at.shape.with(along, 0), y.shape.with(along, 0));
    const carried = added.filter((mask) => coversAll && mask.steps.axis !== along && !hasBatchIn(mask, along));
    if (carried.length < added.length) noteMaskDropped();
    return marked(y, merged([...masksOf(x), ...carried]));
  },
};
