// What is known of a traced tensor without running it. Each op's rule works that out from what is known of its
// arguments. Every bound holds for all inputs and all weights, so what a model's output is never changes in training.

import type { OpCall, OpName } from "../../ops/call.ts";
import { checkAxes, sameShape, type Shape, sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { type Interval, isUnit, point, times, unbounded } from "./interval.ts";
import type { OpRecord } from "./record.ts";

/**
 * What has flowed into a tensor since the last layer with weights. `"rescaled"` is probabilities times a learned
 * factor: scores, unless several are added, which may be a mean whose weights are not known to sum to 1.
 */
export const origins = ["scores", "rescaled", "logProbabilities", "probabilities"] as const;
export type Origin = typeof origins[number];

/** What the cells along some axes add up to. Axes count from the end, so that broadcasting leaves them alone. */
export interface Total {
  readonly axes: readonly number[];
  readonly sum: Interval;
  /** A softmax or the like has made those cells alternatives to each other. */
  readonly isChoice: boolean;
}

/**
 * Shares that sum to 1, such as `w` and `1 - w` or a mixture's weights, in which a tensor is linear. It is then a mean
 * of what it would be if each share in turn were the whole, which is its bound at that corner.
 */
export interface Gate {
  readonly id: string;
  readonly shape: Shape;
  readonly corners: readonly Interval[];
}

export const isSameGate = (a: Gate, b: Gate): boolean => a.id === b.id && sameShape(a.shape, b.shape);

export interface Derived {
  readonly origin: Origin;
  readonly bounds: Interval;
  readonly totals?: readonly Total[];
  readonly gates?: readonly Gate[];
}

export interface Facts extends Required<Derived> {
  /** What it depends on: `weightsBit`, `inputsBit`, both or neither. */
  readonly sources: number;
  /** Since the last product with weights it has been through an op that may be part of a sigmoid or a softmax. */
  readonly isCurved: boolean;
  /** The op after which probabilities stopped being any, for the error. */
  readonly lostAt?: string;
}

export const weightsBit = 1, inputsBit = 2;
export const isOfInputs = ({ sources }: Facts): boolean => (sources & inputsBit) !== 0;

export const scores: Derived = { origin: "scores", bounds: unbounded };

export interface Known {
  readonly record: OpRecord;
  of(x: Tensor | number): Facts;
  /** Whether some input of the model has gone into both. */
  shareAnInput(a: Tensor, b: Tensor): boolean;
}

/** `y` is the call's result, or one of them. Undefined stands for no rule. */
export type Rule<Name extends OpName = OpName> = (call: OpCall<Name>, y: Tensor, known: Known) => Derived | undefined;
export type Rules = { readonly [Name in OpName]?: Rule<Name> };

export function each<Name extends OpName>(names: readonly Name[], rule: Rule<Name>): Rules {
  return Object.fromEntries(names.map((name) => [name, rule]));
}

/** Values from 0 to 1 count, however they came about. */
export function holdsProbabilities({ origin, bounds }: Derived): boolean {
  return origin === "probabilities" || isUnit(bounds);
}

/** Of a tensor whose cells come from these. */
export function joinedOrigin(parts: readonly Derived[]): Origin {
  return origins[parts.reduce((most, { origin }) => Math.max(most, origins.indexOf(origin)), 0)];
}

export function axesFromEnd(axis: number | readonly number[] | undefined, shape: Shape): number[] {
  return checkAxes("compile", axis, shape).map((each) => each - shape.length);
}

export function countAlong(axes: readonly number[], shape: Shape): number {
  return axes.reduce((count, axis) => count * (shape.at(axis) ?? 1), 1);
}

/** The axes of `to` that hold the same cells, unless the reshape cuts across them. */
export function axesAfterReshape(axes: readonly number[], from: Shape, to: Shape): number[] {
  const inner = sizeOf(from, from.length + axes[axes.length - 1] + 1), outer = sizeOf(from, from.length + axes[0]);
  const within = axesFromEnd(undefined, to)
    .filter((axis) => sizeOf(to, to.length + axis + 1) >= inner && sizeOf(to, to.length + axis) <= outer);
  return outer === inner * countAlong(axes, from) && outer === inner * countAlong(within, to) ? within : [];
}

export function totalAlong({ totals = [] }: Derived, axes: readonly number[]): Total | undefined {
  return totals.find((total) => sameShape(total.axes, axes));
}

/** The sum along axes of a shape, to which the tensor broadcasts. */
export function sumAlong(facts: Derived, axes: readonly number[], shape: Shape): Interval {
  return totalAlong(facts, axes)?.sum ?? times(facts.bounds, point(countAlong(axes, shape)));
}

/** A total for each set of axes along which any of the operands has one. */
export function combinedTotals(operands: readonly Derived[], sumOf: (axes: readonly number[]) => Interval): Total[] {
  const all = operands.flatMap(({ totals = [] }) => totals);
  const alike = (axes: readonly number[]) => all.filter((other) => sameShape(other.axes, axes));
  return all.filter((total) => alike(total.axes)[0] === total)
    .map(({ axes }) => ({ axes, sum: sumOf(axes), isChoice: alike(axes).some(({ isChoice }) => isChoice) }));
}

/** The same axes, with nothing known of their sums. */
export function withUnknownSums(totals: readonly Total[]): Total[] {
  return totals.map((total) => ({ ...total, sum: unbounded }));
}
