// Padding through ops that join tensors, or add cells to one. A part that has no mask is real throughout.

import { filled } from "../../graph/dispatch.ts";
import { checkAxis, type Shape } from "../../tensor/layout.ts";
import { DependsOnPadding, type Mask } from "../../tensor/mask.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { add, greaterEqual, less, maximum, mul, sub } from "../binary.ts";
import { arange } from "../create.ts";
import { concat } from "../join.ts";
import { pad } from "../pad.ts";
import { broadcastTo, withShape } from "../shape.ts";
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
  rowsAlong,
  type Rules,
  stepsAlong,
  whole,
  withRows,
} from "./views.ts";

function allReal(shape: Shape, { device }: Tensor): Tensor {
  return filled("mask", shape, 1, "bool", device);
}

/** The mask of the steps that lie in an axis of `x`, if it has any. */
function maskAlong(x: Tensor, axis: number): Mask | undefined {
  const [own] = partition(masksOf(x), axis);
  return own.length > 0 ? stepsAlong(x, axis, own) : undefined;
}

/** The mask of sequences that are laid end to end. */
function joinedSteps(xs: readonly Tensor[], axis: number): Mask[] {
  const masks = xs.map((x) => maskAlong(x, axis));
  const widest = masks.find((mask) => mask && mask.real.shape[0] > 1) ?? masks.find((mask) => mask);
  if (!widest) return [];
  const tables = xs.map((x, i) => {
    const shape = [widest.real.shape[0], x.shape[axis]];
    return broadcastTo(masks[i]?.real ?? allReal(shape, x), shape);
  });
  return [{ ...widest, real: kept(concat(tables, 1)) }];
}

/** The mask of batches that are made one. */
function joinedRows(xs: readonly Tensor[], axis: number, stepAxis: number): Mask {
  const tables = xs.map((x) => {
    const mask = maskAlong(x, stepAxis), shape = [x.shape[axis], x.shape[stepAxis]];
    if (!mask) return allReal(shape, x);
    if (mask.real.shape[0] === 1 || hasBatchIn(mask, axis)) return rowsAlong(x, mask, axis);
    throw new DependsOnPadding("the parts' batches do not lie along the axis that is joined");
  });
  return { real: kept(concat(tables, 0)), batch: whole(axis), steps: whole(stepAxis) };
}

/** A mask of one sequence does not say where the batch is. It is taken to be the first axis that holds nothing else. */
function likelyBatchAxis({ steps }: Mask, rank: number): number | undefined {
  return steps.axis > 0 ? 0 : rank > 2 ? 1 : undefined;
}

/** `isBatchOfOne` says whether the axis is the batch of a mask that has one sequence. */
function joinedMasks(xs: readonly Tensor[], axis: number, isBatchOfOne: (mask: Mask) => boolean): Mask[] {
  const ofParts = xs.map((x) => partition(masksOf(x), axis)[1]), others = ofParts.flat();
  const isShared = ({ real }: Mask): boolean => ofParts.every((masks) => masks.some((mask) => mask.real === real));
  const joinsRows = others.some((mask) =>
    mask.real.shape[0] === 1 ? isBatchOfOne(mask) && !isShared(mask) : hasBatchIn(mask, axis)
  );
  const stepAxes = [...new Set(others.map(({ steps }) => steps.axis))];
  return [...joinedSteps(xs, axis), ...joinsRows ? stepAxes.map((each) => joinedRows(xs, axis, each)) : merged(others)];
}

/** The cells that `pad` adds are real, and lie beside the first and the last real step. */
function widened(real: Tensor, [before, after]: readonly number[]): Tensor {
  const ranks = ranksOf(real), places = arange(before + real.shape[1] + after, { device: real.device });
  const start = lengthsOf(less(ranks, 0)), end = add(lengthsOf(less(ranks, sub(lengthsOf(real), 1))), 1 + before);
  const within = (from: Tensor, count: number): Tensor =>
    mul(greaterEqual(places, from), less(places, add(from, count)));
  return maximum(pad(real, [[0, 0], [before, after]]), maximum(within(start, before), within(end, after)));
}

export const joiningRules: Rules<"concat" | "stack" | "pad"> = {
  concat({ op, run }, xs, axis = 0) {
    const y = run(), along = checkAxis(op, axis, y.shape);
    return marked(y, joinedMasks(xs, along, (mask) => likelyBatchAxis(mask, y.shape.length) === along));
  },
  stack({ op, run }, xs, axis = 0) {
    const y = run(), along = checkAxis(op, axis, y.shape);
    const parts = xs.map((x) => {
      const part = withShape(op, x, y.shape.with(along, 1));
      return marked(part, moved(masksOf(x), (each) => each < along ? each : each + 1));
    });
    // Parts that have an axis for their batch of one are not its rows.
    const areRows = (mask: Mask): boolean =>
      likelyBatchAxis(mask, y.shape.length) === along && !(xs[0].shape[along] === 1 && mask.steps.axis !== along + 1);
    return marked(y, joinedMasks(parts, along, areRows));
  },
  pad({ run }, x, paddings, options = {}) {
    run();
    const grows = (axis: number): boolean => paddings[axis]?.some((amount) => amount > 0);
    const lengthened = masksOf(x).filter(({ steps }) => grows(steps.axis));
    const addsRows = masksOf(x).some((mask) => grows(mask.batch.axis) && hasBatchIn(mask, mask.batch.axis));
    if ((options.mode ?? "constant") !== "constant" && (lengthened.length > 0 || addsRows)) {
      throw new DependsOnPadding(`the mode "${options.mode}" would copy it into the new cells`);
    }
    const masks = paddings.reduce<readonly Mask[]>((masks, amounts, axis) => {
      if (!grows(axis)) return masks;
      const [along, rest] = partition(masks, axis);
      const others = rest.map((mask) => withRows(x, mask, axis, (real) => pad(real, [amounts, [0, 0]], { value: 1 })));
      if (along.length === 0) return others;
      const mask = stepsAlong(x, axis, along);
      return [...others, { ...mask, real: kept(widened(mask.real, amounts)) }];
    }, masksOf(x));
    return marked(pad(filledWith(x, options.value ?? 0, lengthened), paddings, options), masks);
  },
};
