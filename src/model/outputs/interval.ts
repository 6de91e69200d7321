// Interval arithmetic. An infinite end means that there is no bound.

export type Interval = readonly [low: number, high: number];

export const unbounded: Interval = [-Infinity, Infinity];
export const unit: Interval = [0, 1];

export const point = (value: number): Interval => Number.isNaN(value) ? unbounded : [value, value];
export const isPoint = ([low, high]: Interval): boolean => low === high;
export const isBounded = ([low, high]: Interval): boolean => low > -Infinity && high < Infinity;

/** How far past 1 a probability may be: shares are rounded, and people add a small number before a logarithm. */
export const slack = 1e-3;
export const isUnit = ([low, high]: Interval): boolean => low >= -slack && high <= 1 + slack;

function spanning(ends: readonly number[]): Interval {
  return ends.some(Number.isNaN) ? unbounded : [Math.min(...ends), Math.max(...ends)];
}

export const hull = (all: readonly Interval[]): Interval =>
  all.reduce((a, b) => [Math.min(a[0], b[0]), Math.max(a[1], b[1])]);

/** Of two intervals that both hold a value, and that only rounding can keep apart. */
export function intersection(a: Interval, b: Interval): Interval {
  return spanning([Math.max(a[0], b[0]), Math.min(a[1], b[1])]);
}

/** Through a function that only rises or only falls. */
export const mapped = (a: Interval, fn: (x: number) => number): Interval => spanning([fn(a[0]), fn(a[1])]);

export const plus = (a: Interval, b: Interval): Interval => spanning([a[0] + b[0], a[1] + b[1]]);
export const negated = ([low, high]: Interval): Interval => [0 - high, 0 - low];
export const minus = (a: Interval, b: Interval): Interval => plus(a, negated(b));

const product = (a: number, b: number): number => a === 0 || b === 0 ? 0 : a * b;

export function times(a: Interval, b: Interval): Interval {
  return spanning([product(a[0], b[0]), product(a[0], b[1]), product(a[1], b[0]), product(a[1], b[1])]);
}

export function reciprocal([low, high]: Interval): Interval {
  return low >= 0 ? [1 / Math.abs(high), 1 / Math.abs(low)] : high < 0 ? [1 / high, 1 / low] : unbounded;
}

export const larger = (a: Interval, b: Interval): Interval => [Math.max(a[0], b[0]), Math.max(a[1], b[1])];
export const smaller = (a: Interval, b: Interval): Interval => [Math.min(a[0], b[0]), Math.min(a[1], b[1])];
export const magnitude = (a: Interval): Interval => larger(larger(a, negated(a)), point(0));
