// Padding through ops that only move or repeat cells. The mask goes where its steps go.

import { checkAxes, checkAxis, type Shape, sizeOf } from "../../tensor/layout.ts";
import { DependsOnPadding, type Mask, type Place } from "../../tensor/mask.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { axesOf } from "../axes.ts";
import { to } from "../convert.ts";
import { flip } from "../shape.ts";
import { aligned, kept, marked, masksAcross, masksOf, moved, type Rules } from "./views.ts";

/** Where a run of `size` cells lies after a reshape, unless that cuts it across axes. */
function placeAfter({ axis, inner }: Place, size: number, from: Shape, shape: Shape, open: number): Place | undefined {
  const stride = inner * sizeOf(from, axis + 1);
  const places = shape.flatMap((_, each) => {
    const [below, within] = [sizeOf(shape, each + 1), sizeOf(shape, each)];
    return stride % below === 0 && within % (stride * size) === 0 ? [{ axis: each, inner: stride / below }] : [];
  });
  // Only a single step fits in several. It goes where more steps most likely would.
  const exact = places.filter((place) => shape[place.axis] === size);
  return exact.find((place) => place.axis === axis) ?? exact.find((place) => place.axis > 0) ??
    places.find((place) => place.axis === open) ?? places[0];
}

/** The masks of `x` in another shape, or undefined if that cuts one. `open` is the axis that was asked for as -1. */
export function masksInShape(x: Tensor, shape: Shape, open: number): Mask[] | undefined {
  const masks = masksOf(x).map(({ real, ...places }) => {
    const steps = placeAfter(places.steps, real.shape[1], x.shape, shape, open);
    const batch = real.shape[0] === 1 ? steps : placeAfter(places.batch, real.shape[0], x.shape, shape, open);
    return steps && batch && { real, batch, steps };
  });
  return shape.length === 0 ? [] : masks.every((mask) => mask !== undefined) ? masks : undefined;
}

function reshapedFrom(x: Tensor, y: Tensor, open: number): Tensor {
  const masks = masksInShape(x, y.shape, open);
  if (!masks) throw new DependsOnPadding("the new shape cuts its steps, or its batch, across axes");
  return marked(y, masks);
}

export function masksOn(x: Tensor, device: string): Mask[] {
  return masksOf(x).map((mask) => ({ ...mask, real: kept(to(mask.real, device)) }));
}

export const reshapingRules: Rules<
  | "reshape"
  | "flatten"
  | "roll"
  | "squeeze"
  | "unsqueeze"
  | "transpose"
  | "broadcastTo"
  | "tile"
  | "repeat"
  | "flip"
  | "to"
> = {
  reshape: ({ run }, x, shape) => reshapedFrom(x, run(), shape.indexOf(-1)),
  flatten: ({ run }, x) => reshapedFrom(x, run(), -1),
  roll({ op, run }, x, _shift, axis) {
    const y = run(), axes = axis === undefined ? axesOf(x) : [axis].flat().map((each) => checkAxis(op, each, x.shape));
    if (masksAcross(x, axes).length > 0) throw new DependsOnPadding("it would move steps into the padding");
    return marked(y, x.masks);
  },
  // To drop an axis of one step is to pick that step, which leaves no steps to mark.
  squeeze({ op, run }, x, axis) {
    const y = run(), dropped = checkAxes(op, axis, x.shape).filter((each) => x.shape[each] === 1);
    const left = masksOf(x).filter(({ steps }) => !dropped.includes(steps.axis));
    return marked(y, moved(left, (each) => each - dropped.filter((other) => other < each).length));
  },
  unsqueeze({ op, run }, x, axis) {
    const y = run(), added = checkAxis(op, axis, y.shape);
    return marked(y, moved(masksOf(x), (each) => each < added ? each : each + 1));
  },
  transpose({ op, run }, x, order) {
    const y = run(), axes = order?.map((axis) => checkAxis(op, axis, x.shape));
    return marked(y, moved(masksOf(x), (axis) => axes ? axes.indexOf(axis) : x.shape.length - 1 - axis));
  },
  broadcastTo({ run }, x) {
    const y = run();
    return marked(y, aligned(x, y.shape.length));
  },
  tile({ run }, x) {
    const y = run();
    return marked(y, aligned(x, y.shape.length));
  },
  repeat({ op, run }, x, count, axis) {
    const y = run(), along = checkAxis(op, axis ?? 0, y.shape);
    const masks = axis === undefined ? masksInShape(x, [x.size], 0) : masksOf(x);
    const widened = (place: Place): Place => place.axis === along ? { ...place, inner: place.inner * count } : place;
    return marked(y, masks?.map(({ real, batch, steps }) => ({ real, batch: widened(batch), steps: widened(steps) })));
  },
  flip({ op, run }, x, axis) {
    const y = run(), axes = checkAxes(op, axis, x.shape);
    const masks = masksOf(x).map((mask) => {
      const flipped = [mask.batch, mask.steps].flatMap((place, i) => axes.includes(place.axis) ? [i] : []);
      return flipped.length > 0 ? { ...mask, real: kept(flip(mask.real, flipped)) } : mask;
    });
    return marked(y, masks);
  },
  to({ run }, x) {
    const y = run();
    return y === x ? y : marked(y, masksOn(x, y.device));
  },
};
