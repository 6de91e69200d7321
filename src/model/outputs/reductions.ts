// What is known after ops that combine cells: along axes, in windows, or with weights.

import type { OpCall } from "../../ops/call.ts";
import type { Axes } from "../../ops/reduce.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { productOrigin } from "./elementwise.ts";
import {
  axesFromEnd,
  countAlong,
  type Derived,
  each,
  type Facts,
  type Known,
  type Rules,
  scores,
  sumAlong,
  type Total,
  weightsBit,
  withUnknownSums,
} from "./facts.ts";
import { hull, intersection, type Interval, isUnit, plus, point, times, unbounded, unit } from "./interval.ts";
import { tensorsAmong } from "./record.ts";

/** The totals that are left, along the axes of `y`. */
function remaining(totals: readonly Total[], reduced: readonly number[], x: Tensor, y: Tensor): Total[] {
  const place = (axis: number) =>
    y.shape.length === x.shape.length ? axis : axis + reduced.filter((other) => other > axis).length;
  return totals.map((total) => ({ ...total, axes: total.axes.filter((axis) => !reduced.includes(axis)).map(place) }));
}

function summed(x: Tensor, axis: Axes, y: Tensor, known: Known): Required<Omit<Derived, "gates">> {
  const facts = known.of(x), reduced = axesFromEnd(axis, x.shape), count = countAlong(reduced, x.shape);
  // Padding is left out, so there may be fewer terms.
  const terms = (most: number): Interval => [x.masks ? 0 : most, most];
  let bounds = times(facts.bounds, terms(count));
  const totals = facts.totals.map((total) => {
    const shared = total.axes.filter((each) => reduced.includes(each));
    const sum = times(total.sum, terms(count / countAlong(shared, x.shape)));
    if (shared.length === total.axes.length) bounds = intersection(bounds, sum);
    else if (facts.bounds[0] >= 0) bounds = intersection(bounds, [0, sum[1]]);
    return { ...total, sum };
  });
  // Along the last axis that is a dense layer. Along another it may be a mean of heads.
  const origin = facts.origin !== "rescaled" ? facts.origin : reduced.includes(-1) ? "scores" : "probabilities";
  return { origin, bounds, totals: remaining(totals, reduced, x, y) };
}

/** For an op that gives one of the cells along some axes, plus a margin. */
function extreme(x: Tensor, axis: Axes, y: Tensor, known: Known, margin: (count: number) => Interval): Derived {
  const { origin, bounds, totals } = known.of(x), reduced = axesFromEnd(axis, x.shape);
  const widened = plus(bounds, margin(countAlong(reduced, x.shape)));
  return { origin, bounds: widened, totals: withUnknownSums(remaining(totals, reduced, x, y)) };
}

/** For an op that picks or averages cells, each channel of the last axis on its own. */
function keepingChannels({ origin, bounds, totals }: Facts): Derived {
  return { origin, bounds, totals: withUnknownSums(totals.filter(({ axes }) => axes[0] === -1)) };
}

function meanWithZeros(facts: Facts): Derived {
  return keepingChannels({ ...facts, bounds: hull([facts.bounds, point(0)]) });
}

function choice(x: Tensor, axis: number, sum: Interval): Total[] {
  return [{ axes: axesFromEnd(axis, x.shape), sum, isChoice: true }];
}

function isWeight({ origin, sources, bounds }: Facts): boolean {
  return origin === "scores" && sources === weightsBit && !isUnit(bounds);
}

function matrixProduct({ args: [left, right] }: OpCall<"matmul">, _y: Tensor, known: Known): Derived {
  const [a, b] = [known.of(left), known.of(right)], origin = productOrigin(a, b);
  if (isWeight(a) || isWeight(b)) return scores;
  const weighed = (shares: Facts, { shape }: Tensor, axis: number, values: Facts): Interval =>
    shares.bounds[0] >= 0 ? times(sumAlong(shares, [axis], shape), values.bounds) : unbounded;
  const isVector = right.shape.length === 1;
  const bounds = intersection(weighed(a, left, -1, b), weighed(b, right, isVector ? -1 : -2, a));
  const along = ({ totals }: Facts, axis: number) => totals.filter(({ axes }) => axes.length === 1 && axes[0] === axis);
  const rows = along(a, -2).map((total) => isVector ? { ...total, axes: [-1] } : total);
  return { origin, bounds, totals: withUnknownSums([...rows, ...isVector ? [] : along(b, -1)]) };
}

function summedProduct(call: OpCall<"einsum">, y: Tensor, known: Known): Derived | undefined {
  const [equation, ...operands] = call.args, [a, b] = operands.map((x) => known.of(x));
  const [, ...parts] = /^(\w+),(\w+)->(\w*)$/.exec(equation.replaceAll(" ", "")) ?? [];
  if (parts.length === 0) return withWeights(call, y, known);
  if (isWeight(a) || isWeight(b)) return scores;
  const summed = [...new Set(parts[0] + parts[1])].filter((letter) => !parts[2].includes(letter));
  const weighed = (shares: Facts, side: number, values: Facts): Interval => {
    const letters = parts[side], { shape } = operands[side];
    const axes = summed.map((letter) => letters.indexOf(letter) - letters.length).sort((x, y) => x - y);
    const isWhole = new Set(letters).size === letters.length && axes.every((axis) => (shape.at(axis) ?? 1) > 1);
    return isWhole && shares.bounds[0] >= 0 ? times(sumAlong(shares, axes, shape), values.bounds) : unbounded;
  };
  return { origin: productOrigin(a, b), bounds: intersection(weighed(a, 0, b), weighed(b, 1, a)) };
}

/** For an op that multiplies its first argument by the others. With weights, or scores, that makes scores. */
function withWeights({ args }: OpCall, _y: Tensor, known: Known): Derived | undefined {
  const [x, ...others] = tensorsAmong(args).map((each) => known.of(each));
  return others.some((other) => isWeight(other) || productOrigin(x, other) === "scores") ? scores : undefined;
}

export const reductionRules: Rules = {
  softmax: ({ args: [x, axis = -1] }) => ({
    origin: "probabilities",
    bounds: x.shape.at(axis) === 1 && !x.masks ? point(1) : unit,
    totals: choice(x, axis, point(1)),
  }),
  logSoftmax: ({ args: [x, axis = -1] }) => ({
    origin: "logProbabilities",
    bounds: x.shape.at(axis) === 1 && !x.masks ? point(0) : [-Infinity, 0],
    totals: choice(x, axis, unbounded),
  }),

  sum: ({ args: [x, axis] }, y, known) => summed(x, axis, y, known),
  mean({ args: [x, axis] }, y, known) {
    const { origin, totals } = summed(x, axis, y, known), share = point(y.size / x.size);
    const scaled = totals.map((total) => ({ ...total, sum: times(total.sum, share) }));
    return { origin, bounds: known.of(x).bounds, totals: x.masks ? withUnknownSums(totals) : scaled };
  },
  ...each(["max", "min", "median"], ({ args: [x, axis] }, y, known) => extreme(x, axis, y, known, () => point(0))),
  logSumExp: ({ args: [x, axis] }, y, known) => extreme(x, axis, y, known, (count) => [0, Math.log(count)]),
  cumsum({ args: [x, axis = 0] }, _y, known) {
    const facts = known.of(x), axes = axesFromEnd(axis, x.shape);
    return facts.bounds[0] >= 0 ? { origin: facts.origin, bounds: [0, sumAlong(facts, axes, x.shape)[1]] } : undefined;
  },

  ...each(["prod", "cumprod"], ({ args: [x] }, _y, known) => {
    const { origin, bounds } = known.of(x);
    return bounds[0] >= 0 && bounds[1] <= 1 ? { origin, bounds: unit } : undefined;
  }),

  ...each(["maxPool2d", "maxPool3d"], ({ args: [x] }, _y, known) => keepingChannels(known.of(x))),
  ...each(["avgPool2d", "avgPool3d"], ({ args: [x] }, _y, known) => meanWithZeros(known.of(x))),
  // Bicubic weights may be negative.
  resize: ({ args: [x, , options] }, _y, known) =>
    options?.mode === "bicubic" ? undefined : keepingChannels(known.of(x)),
  gridSample: ({ args: [x, , options] }, _y, known) =>
    options?.mode === "bicubic" ? undefined : meanWithZeros(known.of(x)),

  matmul: matrixProduct,
  einsum: summedProduct,
  // As for `dropout`, the scaling up of the weights that are kept is left out.
  attention: ({ args: [, , values] }, _y, known) => meanWithZeros(known.of(values)),
  ...each(["conv1d", "conv2d", "conv3d", "convTranspose2d", "linear", "expertMatmul"], withWeights),
  ...each(["batchNorm", "layerNorm", "rmsNorm", "groupNorm"], withWeights),
};
