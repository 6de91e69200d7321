// Normalising, written by hand. Bounds alone cannot show that a quotient is at most 1: that takes seeing the numerator
// again in the denominator.

import type { OpCall } from "../../ops/call.ts";
import { checkAxes, sameShape, type Shape } from "../../tensor/layout.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { axesAfterReshape, axesFromEnd, type Derived, type Known, withUnknownSums } from "./facts.ts";
import { hull, point, unbounded, unit } from "./interval.ts";
import { reshapes } from "./record.ts";

type Operand = Tensor | number;
type Reduction = OpCall<"sum" | "logSumExp">;

/** The terms of a sum, to a depth that covers what anyone writes out. */
function termsOf(x: Operand, known: Known, depth = 16): Operand[] {
  const call = typeof x === "number" || depth === 0 ? undefined : known.record.producerOf(known.record.before(x));
  return call?.name === "add" ? call.args.flatMap((term) => termsOf(term, known, depth >> 1)) : [x];
}

/** The reduction that `x` is, or that it is at least: a denominator is often kept away from 0. */
function reductionBehind(x: Operand, name: Reduction["name"], known: Known): Reduction | undefined {
  if (typeof x === "number") return undefined;
  const call = known.record.producerOf(known.record.before(x, [...reshapes, "detach"]));
  if (call?.name === name || (name === "sum" && call?.name === "norm" && call.args[2]?.p === 1)) {
    return call as Reduction;
  }
  const isFloor = call?.name === "maximum" || (call?.name === "clamp" && (call.args[2] ?? Infinity) === Infinity) ||
    (call?.name === "add" && typeof call.args[1] === "number" && call.args[1] >= 0);
  return isFloor && known.record.producerOf(call.args[0])?.name !== call.name
    ? reductionBehind(call.args[0] as Operand, name, known)
    : undefined;
}

const withoutLeadingOnes = (shape: Shape): Shape => shape.slice(shape.findIndex((size) => size !== 1) >>> 0);

/** The axes along which `whole` is the reduction of `x`, lined up with it. */
function axesOfWhole(x: Operand, whole: Operand, name: Reduction["name"], known: Known): number[] | undefined {
  if (typeof x === "number" || typeof whole === "number") return undefined;
  const spread = known.record.before(whole, ["broadcastTo"]), call = reductionBehind(spread, name, known);
  if (!call || !known.record.isSame(call.args[0], x)) return undefined;
  const axes = checkAxes(name, call.args[1], x.shape), kept = x.shape.map((size, i) => axes.includes(i) ? 1 : size);
  return sameShape(withoutLeadingOnes(kept), withoutLeadingOnes(spread.shape)) ? axesFromEnd(axes, x.shape) : undefined;
}

/** The two factors of a product, or of `where(mask, x, 0)`. */
function factorsOf(call: OpCall | undefined): readonly Operand[] {
  if (call?.name === "mul") return call.args;
  return call?.name === "where" && call.args[2] === 0 ? [call.args[0], call.args[1]] : [];
}

/** `sum(w * x) / sum(w)`, where both sums are of the same cells and line up. */
function weightedMean(above: Operand, below: Operand, known: Known): Derived | undefined {
  if (typeof above === "number" || typeof below === "number") return undefined;
  const { record } = known, summed = record.producerOf(record.before(above));
  const divisor = reductionBehind(below, "sum", known);
  if (summed?.name !== "sum" || !divisor || known.of(divisor.args[0]).bounds[0] < 0) return undefined;
  const [terms, axis] = summed.args, [counted, countedAxis] = divisor.args;
  const factors = factorsOf(record.producerOf(record.before(terms))), original = record.before(counted, reshapes);
  const at = factors.findIndex((x) => x instanceof Tensor && record.isSame(record.before(x, reshapes), original));
  if (at < 0) return undefined;

  const { shape } = factors[at] as Tensor, axes = axesFromEnd(axis, terms.shape);
  const isLong = (each: number) => terms.shape.at(each) !== 1;
  const own = axesAfterReshape(axesFromEnd(countedAxis, counted.shape), counted.shape, shape);
  const linedUp = axesFromEnd(undefined, terms.shape).flatMap((each) => {
    return !axes.includes(each) ? [shape.at(each) ?? 1] : above.shape.length === terms.shape.length ? [1] : [];
  });
  const isMean = sameShape(own.filter((each) => shape.at(each) !== 1), axes.filter(isLong)) &&
    sameShape(withoutLeadingOnes(linedUp), withoutLeadingOnes(below.shape));
  const { origin, bounds } = known.of(factors[1 - at]);
  return isMean
    ? { origin, bounds: hull([bounds, point(0)]), totals: withUnknownSums(known.of(above).totals) }
    : undefined;
}

/** `x / sum(x)`, `a / (a + b)` or a weighted mean. */
export function normalized(above: Operand, below: Operand, known: Known): Derived | undefined {
  const isPositive = (x: Operand) => known.of(x).bounds[0] >= 0, axes = axesOfWhole(above, below, "sum", known);
  if (axes) {
    // Values that sum to 1 are no logits, even if some may be negative.
    if (!isPositive(above)) return { origin: "probabilities", bounds: unbounded };
    return { origin: "probabilities", bounds: unit, totals: [{ axes, sum: unit, isChoice: true }] };
  }
  const terms = isPositive(above) && isPositive(below) ? termsOf(below, known) : [];
  const isPart = terms.length > 1 && terms.every(isPositive) && terms.some((x) => known.record.isSame(x, above));
  return isPart ? { origin: "probabilities", bounds: unit } : weightedMean(above, below, known);
}

/** The same, with the denominator as a reciprocal. */
export function normalizedProduct(factors: readonly Operand[], known: Known): Derived | undefined {
  return factors.map((factor, i) => {
    const call = known.record.producerOf(factor);
    if (call?.name === "div" && call.args[0] === 1) return normalized(factors[1 - i], call.args[1], known);
    return call?.name === "pow" && call.args[1] === -1 ? normalized(factors[1 - i], call.args[0], known) : undefined;
  }).find((found) => found);
}

/** `x - logSumExp(x)`, or `x - log(sum(exp(x)))`. */
export function logNormalized(x: Operand, whole: Operand, known: Known): Derived | undefined {
  if (typeof x === "number" || typeof whole === "number") return undefined;
  const { record } = known, logarithm = record.producerOf(whole);
  const summed = logarithm?.name === "log" ? reductionBehind(logarithm.args[0], "sum", known)?.args[0] : undefined;
  const powers = record.producerOf(summed);
  const axes = logarithm?.name === "log" && powers?.name === "exp" && record.isSame(powers.args[0], x)
    ? axesOfWhole(powers.result, logarithm.args[0], "sum", known)
    : axesOfWhole(x, whole, "logSumExp", known);
  const totals = axes && [{ axes, sum: unbounded, isChoice: true }];
  return totals && { origin: "logProbabilities", bounds: [-Infinity, 0], totals };
}
