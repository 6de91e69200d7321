// The grammar of the numbers in a range. Only a number with no bounds may have an exponent.

import { characters, choice, type Grammar, optional, repeat, sequence } from "./grammar.ts";

export interface Bounds {
  readonly minimum?: number;
  readonly maximum?: number;
  readonly exclusiveMinimum?: number;
  readonly exclusiveMaximum?: number;
}

/** Fifteen digits are exact in a double. A limit also means that a number ends. */
const usualDigits = 15, mostPlaces = 40;

/** A number's shortest decimal, as digits times a power of ten. */
function decimal(value: number): [digits: bigint, exponent: number] {
  const [mantissa, exponent] = value.toExponential().split("e"), [whole, fraction = ""] = mantissa.split(".");
  return [BigInt(whole + fraction), Number(exponent) - fraction.length];
}

/** The least multiple of 10^-places that is not below `value`, in those units. */
function ceiling(value: number, places: number): bigint {
  const [digits, exponent] = decimal(value), shift = exponent + places, power = 10n ** BigInt(Math.abs(shift));
  return shift >= 0 ? digits * power : digits / power + (digits % power > 0n ? 1n : 0n);
}

/** A decimal just above a bound could be read as the bound itself, so the next double is the one to keep to. */
function nextAbove(value: number): number {
  if (value === 0) return Number.MIN_VALUE;
  const floats = Float64Array.of(value);
  new BigInt64Array(floats.buffer)[0] += value > 0 ? 1n : -1n;
  return Math.min(floats[0], Number.MAX_VALUE);
}

/** The bounds as two that are themselves allowed. */
export function closedRange({ minimum, maximum, exclusiveMinimum, exclusiveMaximum }: Bounds): [number, number] {
  const least = (closed = -Infinity, open?: number) => Math.max(closed, open === undefined ? closed : nextAbove(open));
  const negated = (value?: number) => value === undefined ? value : -value;
  return [least(minimum, exclusiveMinimum), -least(negated(maximum), negated(exclusiveMaximum))];
}

const digit = (from: number, to: number): Grammar => choice(characters([48 + from, 48 + to]));
const digits = (least: number, most: number): Grammar => repeat(digit(0, 9), least, most);
const anyFraction = (places: number): Grammar => places > 0 ? optional(".", digits(1, places)) : sequence();

/** The rest of a number whose digits lie between `low` and `high`. The last `places` follow the point, if at all. */
function between(low: string, high: string, places: number): Grammar {
  const { length } = low, whole = length - places, mayEnd = /^0*$/.test(low);
  if (mayEnd && /^9*$/.test(high)) {
    return whole >= 0 ? sequence(digits(whole, whole), anyFraction(places)) : digits(0, length);
  }
  const [first, last] = [Number(low[0]), Number(high[0])], choices: Grammar[] = [];
  const [zeros, nines] = ["0".repeat(length - 1), "9".repeat(length - 1)];
  const add = (from: number, to: number, restLow: string, restHigh: string): void => {
    if (from <= to) choices.push(sequence(digit(from, to), between(restLow, restHigh, places)));
  };
  add(first, first, low.slice(1), first === last ? high.slice(1) : nines);
  add(first + 1, last - 1, zeros, nines);
  if (first < last) add(last, last, zeros, high.slice(1));
  const rest = sequence(whole === 0 ? "." : "", choice(choices));
  return mayEnd && whole <= 0 ? optional(rest) : rest;
}

/** From `low` to `high`, which are in units of 10^-places and not negative. */
function magnitudes(low: bigint, high: bigint, places: number): Grammar {
  const [from, to] = [low, high].map((value) => String(value).padStart(places + 1, "0"));
  if (from.length === to.length) return between(from, to, places);
  const middle = to.length - from.length > 1
    ? [sequence(digit(1, 9), digits(from.length - places, to.length - places - 2), anyFraction(places))]
    : [];
  const longest = between("1".padEnd(to.length, "0"), to, places);
  return choice([between(from, "9".repeat(from.length), places), ...middle, longest]);
}

const anyNumber = sequence(
  optional("-"),
  choice(["0", sequence(digit(1, 9), digits(0, usualDigits - 1))]),
  anyFraction(usualDigits),
  optional(choice(["e", "E"]), choice(["+", "-", ""]), digits(1, 2)),
);

/** Undefined if there are no such numbers. */
export function numberGrammar(bounds: Bounds, isInteger: boolean): Grammar | undefined {
  const [least, most] = closedRange(bounds);
  if (!isInteger && least === -Infinity && most === Infinity) return anyNumber;
  const given = [bounds.minimum, bounds.maximum, bounds.exclusiveMinimum, bounds.exclusiveMaximum];
  const needed = Math.max(usualDigits, ...given.map((bound) => 2 - decimal(bound ?? 0)[1]));
  const places = isInteger ? 0 : Math.min(mostPlaces, needed);
  const largest = Math.min(Math.max(10 ** usualDigits - 1, 10 * least, -10 * most), 10 ** mostPlaces);
  if (least > largest || most < -largest) return undefined;
  const low = ceiling(Math.max(least, -largest), places), high = -ceiling(-Math.min(most, largest), places);
  if (low > high) return undefined;
  return choice([
    ...high >= 0n ? [magnitudes(low > 0n ? low : 0n, high, places)] : [],
    ...low < 0n ? [sequence("-", magnitudes(high < 0n ? -high : 1n, -low, places))] : [],
  ]);
}
