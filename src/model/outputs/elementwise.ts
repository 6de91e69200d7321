// What is known after ops that make values, or that take each cell on its own.

import type { OpCall } from "../../ops/call.ts";
import { hostData } from "../../ops/values.ts";
import { isFloat } from "../../tensor/dtype.ts";
import { sameShape } from "../../tensor/layout.ts";
import { Tensor } from "../../tensor/tensor.ts";
import {
  axesFromEnd,
  combinedTotals,
  type Derived,
  each,
  type Facts,
  type Gate,
  holdsProbabilities,
  inputsBit,
  isOfInputs,
  isSameGate,
  joinedOrigin,
  type Known,
  type Origin,
  type Rule,
  type Rules,
  sumAlong,
  totalAlong,
  withUnknownSums,
} from "./facts.ts";
import {
  hull,
  intersection,
  type Interval,
  isBounded,
  isPoint,
  isUnit,
  larger,
  magnitude,
  mapped,
  minus,
  plus,
  point,
  reciprocal,
  slack,
  smaller,
  times,
  unbounded,
  unit,
} from "./interval.ts";
import { logNormalized, normalized, normalizedProduct } from "./ratios.ts";

type Operand = Tensor | number;

/** The values of a larger constant are not looked at. */
const mostConstants = 1 << 16;
const mostGates = 24;

/** The gates in which `x` is linear. Any value from 0 to 1 is one itself. */
export function gatesOf(x: Operand, known: Known): readonly Gate[] {
  const { bounds, gates } = known.of(x);
  if (typeof x === "number" || !isUnit(bounds) || isPoint(bounds)) return gates;
  return [...gates, { id: known.record.signatureOf(x), shape: x.shape, corners: bounds.map(point) }];
}

/** The bounds of an op that is linear in each operand, narrowed by the gates that they share. */
function gated(
  [a, b]: readonly Operand[],
  known: Known,
  combine: (a: Interval, b: Interval) => Interval,
  isLinearInBoth: boolean,
): Pick<Derived, "bounds" | "gates"> {
  const [left, right] = [known.of(a).bounds, known.of(b).bounds], bounds = combine(left, right);
  if (!isBounded(bounds)) return { bounds };
  const [ofA, ofB] = [gatesOf(a, known), gatesOf(b, known)];
  const twin = (gate: Gate, among: readonly Gate[]) => among.find((other) => isSameGate(other, gate));
  const gates = [...ofA, ...ofB.filter((gate) => !twin(gate, ofA))].map((gate) => {
    const [inA, inB] = [twin(gate, ofA)?.corners, twin(gate, ofB)?.corners];
    // A product is linear in the gate through only one of its factors: the one that is the share itself.
    const skips = isLinearInBoth || !inA || !inB ? undefined : inB.every(isPoint) ? "a" : "b";
    const corners = gate.corners.map((_, i) => {
      return combine(skips === "a" ? left : inA?.[i] ?? left, skips === "b" ? right : inB?.[i] ?? right);
    });
    return { ...gate, corners };
  });
  const narrowed = gates.reduce((all, { corners }) => intersection(all, hull(corners)), bounds);
  // Those that say the most come first.
  const widthOf = ({ corners }: Gate) => Math.min(...corners.map(([low, high]) => high - low));
  const telling = gates.filter((gate) => widthOf(gate) < narrowed[1] - narrowed[0]);
  return { bounds: narrowed, gates: telling.sort((x, y) => widthOf(x) - widthOf(y)).slice(0, mostGates) };
}

function sumOrigin(a: Facts, b: Facts, [low, high]: Interval): Origin {
  if (a.origin === "rescaled" && b.origin === "rescaled") return "probabilities";
  const origin = joinedOrigin([a, b]), [own, other] = a.origin === origin ? [a, b] : [b, a];
  if (origin === "probabilities") {
    const isBias = other.origin === "scores" && other.sources !== 0 && !(isOfInputs(own) && isOfInputs(other));
    return isBias && !isUnit(other.bounds) ? "scores" : origin;
  }
  // As `log(p) - log(1 - p)` is.
  const isLogit = origin === "logProbabilities" && other.origin === origin && low < 0 && high > slack;
  return isLogit || (other.origin === "scores" && other.sources !== 0) ? "scores" : origin;
}

function sum(combine: typeof plus): Rule<"add" | "sub"> {
  return ({ args }, { shape }, known) => {
    const [a, b] = args.map((x) => known.of(x)), { bounds, gates } = gated(args, known, combine, true);
    const totals = combinedTotals([a, b], (axes) => combine(sumAlong(a, axes, shape), sumAlong(b, axes, shape)));
    return { origin: sumOrigin(a, b, bounds), bounds, gates, totals };
  };
}

/** Probabilities that weigh or gate scores are used up, and so are those that weights multiply. */
export function productOrigin(a: Facts, b: Facts): Origin {
  const origin = joinedOrigin([a, b]), other = a.origin === origin ? b : a;
  if (origin === "probabilities" && other.origin === "logProbabilities") return other.origin;
  if (other.origin === origin || other.sources === 0 || isUnit(other.bounds)) return origin;
  if (isOfInputs(other)) return "scores";
  return origin === "probabilities" ? "rescaled" : origin;
}

/** Whether `factor` is data that may be a mask on the probabilities, rather than values that they gate. */
function mayMask(factor: Operand, probabilities: Operand, known: Known): boolean {
  const [data, own] = [known.of(factor), known.of(probabilities)];
  if (own.origin !== "probabilities" || !isOfInputs(own) || data.origin !== "scores" || data.sources !== inputsBit) {
    return false;
  }
  return totalAlong(own, [-1])?.isChoice || !known.shareAnInput(factor as Tensor, probabilities as Tensor);
}

/** `b` is what is known of the second factor, which for a quotient is a reciprocal. */
function product(
  [left, right]: readonly Operand[],
  known: Known,
  { bounds, gates }: Pick<Derived, "bounds" | "gates">,
  b: Facts = known.of(right),
): Derived {
  const a = known.of(left);
  const weighed = (shares: Facts, values: Facts, axes: readonly number[]): Interval => {
    const total = shares.bounds[0] >= 0 || isPoint(values.bounds) ? totalAlong(shares, axes) : undefined;
    return total ? times(total.sum, values.bounds) : unbounded;
  };
  if (sameShape(bounds, point(0))) return { origin: "scores", bounds };
  const origin = mayMask(left, right, known) || mayMask(right, left, known) ? "probabilities" : productOrigin(a, b);
  const totals = combinedTotals([a, b], (axes) => intersection(weighed(a, b, axes), weighed(b, a, axes)));
  return { origin, bounds, gates, totals };
}

function quotient(call: OpCall<"div">, known: Known): Derived {
  const [a, b] = call.args.map((x) => known.of(x)), inverse = { ...b, bounds: reciprocal(b.bounds), totals: [] };
  const scale = (above: Interval, below: Interval) => times(above, reciprocal(below));
  const plain = isPoint(b.bounds) ? gated(call.args, known, scale, false) : { bounds: scale(a.bounds, b.bounds) };
  const found = product(call.args, known, plain, inverse), ratio = normalized(...call.args, known);
  if (ratio) return ratio;
  // Such a ratio may be a sigmoid or a softmax in some other spelling.
  const isShare = a.bounds[0] >= 0 && b.bounds[0] >= 0 && isOfInputs(b);
  return isShare ? { ...found, origin: "probabilities" } : found;
}

/** For a result that has each cell from one of the operands. */
function picked(operands: readonly Derived[], bounds: Interval, { shape }: Tensor): Derived {
  const atMost = (axes: readonly number[]) => operands.reduce((all, x) => all + sumAlong(x, axes, shape)[1], 0);
  const isPositive = operands.every((x) => x.bounds[0] >= 0);
  const totals = combinedTotals(operands, (axes) => isPositive ? [0, atMost(axes)] : unbounded);
  return { origin: joinedOrigin(operands), bounds, totals };
}

function atLeast(a: Derived, b: Derived, y: Tensor): Derived {
  if (a.bounds[0] >= b.bounds[1] && b.origin === "scores") return a;
  return picked([a, b], larger(a.bounds, b.bounds), y);
}

function atMost(a: Derived, b: Derived, { shape }: Tensor): Derived {
  if (a.bounds[1] <= b.bounds[0] && b.origin === "scores") return a;
  const sumOf = (axes: readonly number[]): Interval => {
    return [-Infinity, Math.min(sumAlong(a, axes, shape)[1], sumAlong(b, axes, shape)[1])];
  };
  return { origin: joinedOrigin([a, b]), bounds: smaller(a.bounds, b.bounds), totals: combinedTotals([a, b], sumOf) };
}

function through(x: Facts, bounds: Interval, origin: Origin = x.origin): Derived {
  return { origin, bounds, totals: withUnknownSums(x.totals) };
}

function power(x: Facts, exponent: Interval): Derived | undefined {
  if (x.origin === "logProbabilities") return undefined;
  const base = isPoint(exponent) && exponent[0] % 2 === 0 ? magnitude(x.bounds) : x.bounds;
  return base[0] < 0 ? undefined : through(x, mapped(times(mapped(base, Math.log), exponent), Math.exp));
}

function logarithm(of: Tensor, added: number, known: Known): Derived {
  const x = known.of(of), bounds = plus(x.bounds, point(added));
  // The logarithm of odds is a logit.
  const isLogit = bounds[0] >= 0 && (bounds[1] === Infinity || known.record.producerOf(of)?.name === "div") &&
    !isUnit(bounds);
  const origin = holdsProbabilities({ origin: x.origin, bounds }) && !isLogit ? "logProbabilities" : "scores";
  return through(x, mapped(larger(bounds, point(0)), Math.log), origin);
}

/** For a function that makes no sense of probabilities, but whose bounds may go into a sigmoid of one's own. */
function ofScores(boundsOf: (x: Interval) => Interval): Rule<"tanh" | "erf" | "sin" | "cos" | "softplus" | "elu"> {
  return ({ args: [x] }, _y, known) => {
    const { origin, bounds } = known.of(x);
    return origin === "scores" || origin === "rescaled" ? { origin: "scores", bounds: boundsOf(bounds) } : undefined;
  };
}

function constant({ args: [values] }: OpCall<"tensor">, y: Tensor, known: Known): Derived | undefined {
  if (values instanceof Tensor) return through(known.of(values), known.of(values).bounds);
  if (y.size === 0 || y.size > mostConstants || !isFloat(y.dtype)) return undefined;
  let low = Infinity, high = -Infinity, total = 0;
  for (const value of hostData("tensor", values, "f32").bytes as Float32Array) {
    [low, high, total] = [Math.min(low, value), Math.max(high, value), total + value];
  }
  const totals = [{ axes: axesFromEnd(undefined, y.shape), sum: point(total), isChoice: false }];
  return Number.isNaN(low) ? undefined : { origin: "scores", bounds: [low, high], totals };
}

const logistic = (x: number): number => 1 / (1 + Math.exp(-x));
const fixed = (bounds: Interval) => (): Derived => ({ origin: "scores", bounds });

export const elementwiseRules: Rules = {
  zeros: fixed(point(0)),
  ones: fixed(point(1)),
  full: ({ args: [, value] }) => fixed(point(Number(value)))(),
  zerosLike: fixed(point(0)),
  onesLike: fixed(point(1)),
  fullLike: ({ args: [, value] }) => fixed(point(Number(value)))(),
  rand: fixed(unit),
  tensor: constant,
  oneHot: () => ({ origin: "scores", bounds: unit, totals: [{ axes: [-1], sum: point(1), isChoice: true }] }),
  cast({ args: [x] }, y, known) {
    const facts = known.of(x);
    return isFloat(y.dtype) ? facts : isUnit(facts.bounds) ? through(facts, unit) : undefined;
  },
  ...each(["to", "detach", "withMask"], ({ args: [x] }, _y, known) => known.of(x)),
  // It leaves the mean as it is, and nothing at all once the model predicts.
  dropout: ({ args: [x] }, _y, known) => through(known.of(x), hull([known.of(x).bounds, point(0)])),

  add: sum(plus),
  sub: (call, y, known) => logNormalized(...call.args, known) ?? sum(minus)(call, y, known),
  mul({ args }, _y, known) {
    if (args[0] === args[1]) return power(known.of(args[0]), point(2));
    return normalizedProduct(args, known) ?? product(args, known, gated(args, known, times, false));
  },
  div: (call, _y, known) => quotient(call, known),
  neg({ args: [x] }, _y, known) {
    const found = product([x, -1], known, gated([x, -1], known, times, false));
    return known.record.producerOf(x)?.name === "softplus" ? { ...found, origin: "logProbabilities" } : found;
  },

  maximum: ({ args: [a, b] }, y, known) => atLeast(known.of(a), known.of(b), y),
  minimum: ({ args: [a, b] }, y, known) => atMost(known.of(a), known.of(b), y),
  relu: ({ args: [x] }, y, known) => atLeast(known.of(x), known.of(0), y),
  clamp: ({ args: [x, low, high] }, y, known) =>
    atMost(atLeast(known.of(x), known.of(low ?? -Infinity), y), known.of(high ?? Infinity), y),
  where({ args: [, a, b] }, y, known) {
    // An infinite number only takes cells out of a later maximum or softmax.
    const branches = (a === -Infinity ? [b] : b === -Infinity ? [a] : [a, b]).map((x) => known.of(x));
    const found = picked(branches, hull(branches.map(({ bounds }) => bounds)), y);
    return branches.length > 1 ? found : { ...found, totals: withUnknownSums(found.totals ?? []) };
  },

  ...each(
    ["tril", "triu", "diag"],
    ({ args: [x] }, _y, known) => through(known.of(x), hull([known.of(x).bounds, point(0)])),
  ),

  abs: ({ args: [x] }, _y, known) => through(known.of(x), magnitude(known.of(x).bounds)),
  square: ({ args: [x] }, _y, known) => power(known.of(x), point(2)),
  sqrt: ({ args: [x] }, _y, known) =>
    power({ ...known.of(x), bounds: larger(known.of(x).bounds, point(0)) }, point(0.5)),
  pow: ({ args: [x, exponent] }, _y, known) => power(known.of(x), known.of(exponent).bounds),
  ...each(["floor", "ceil", "round", "trunc"], ({ args: [x] }, _y, known) => {
    const facts = known.of(x);
    return through(facts, [Math.floor(facts.bounds[0]), Math.ceil(facts.bounds[1])]);
  }),
  log: ({ args: [x] }, _y, known) => logarithm(x, 0, known),
  log1p: ({ args: [x] }, _y, known) => logarithm(x, 1, known),
  exp({ args: [x] }, _y, known) {
    const facts = known.of(x), origin = facts.origin === "logProbabilities" ? "probabilities" : facts.origin;
    const found = through(facts, mapped(facts.bounds, Math.exp), origin);
    if (known.record.producerOf(known.record.before(x))?.name !== "logSoftmax") return found;
    return { ...found, totals: facts.totals.map((total) => ({ ...total, sum: point(1) })) };
  },

  sigmoid: ({ args: [x] }, _y, known) => ({ origin: "probabilities", bounds: mapped(known.of(x).bounds, logistic) }),
  hardSigmoid: () => ({ origin: "probabilities", bounds: unit }),
  tanh: ofScores((x) => mapped(x, Math.tanh)),
  ...each(["erf", "sin", "cos"], ofScores(() => [-1, 1])),
  softplus: ofScores((x) => mapped(x, (end) => Math.max(end, 0) + Math.log1p(Math.exp(-Math.abs(end))))),
  elu: ofScores((x) => mapped(x, (end) => end > 0 ? end : Math.expm1(end))),
};
