// The grammar of the numbers in a range. Only a number with no bounds may have an exponent.

import { characters, choice, type Grammar, lazyRules, optional, repeat, sequence } from "./grammar.ts";
import { type Schema, unsupported } from "./keywords.ts";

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
export function closedRange({ minimum, maximum, exclusiveMinimum, exclusiveMaximum }: Schema): [number, number] {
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

/** As `magnitudes`, but only the multiples of `step`, which is in the same units. */
function multiples(low: bigint, high: bigint, places: number, step: bigint): Grammar {
  const ruleOf = lazyRules();
  /** The ways to write the last `left` digits of a number whose earlier ones make `base`. */
  function ways(base: bigint, left: number, firstDigit = 0): Grammar[] {
    const size = 10n ** BigInt(left - 1);
    return Array.from({ length: 10 - firstDigit }, (_, at) => firstDigit + at).flatMap((value) => {
      const from = base + BigInt(value) * size, to = from + size - 1n, last = to < high ? to : high;
      if (last - last % step < (from > low ? from : low)) return [];
      // Away from the bounds, only the remainder matters to what may follow.
      const key = from >= low && to <= high ? `${left} ${from % step}` : `${left} from ${from}`;
      const mayEnd = left - 1 <= places && from >= low && from % step === 0n;
      const rest = ruleOf(key, () => choice([...mayEnd ? [""] : [], ...left > 1 ? ways(from, left - 1) : []]));
      return sequence(left === places ? "." : "", String(value), rest);
    });
  }
  const lengths = Array.from({ length: Math.max(1, String(high).length - places) }, (_, at) => at + 1);
  return choice(lengths.flatMap((whole) => ways(0n, whole + places, whole > 1 ? 1 : 0)));
}

/** There may be a rule for each remainder. */
const mostStep = 10n ** 4n;

/** Undefined if there is none in the range. */
function multiplesGrammar(least: number, most: number, multipleOf: number, isInteger: boolean): Grammar | undefined {
  const places = Math.max(0, -decimal(multipleOf)[1]), step = ceiling(multipleOf, places);
  if (step > mostStep || places >= usualDigits || isInteger && places > 0) {
    throw unsupported(`the multipleOf ${multipleOf}`);
  }
  const largest = 10 ** (usualDigits - places) - 1;
  if (least > largest || most < -largest) throw unsupported("a multipleOf beside such large bounds");
  const stepsTo = (bound: number): bigint => {
    const units = ceiling(Math.max(bound, -largest), places);
    return units / step + (units % step > 0n ? 1n : 0n);
  };
  return signed(stepsTo(least) * step, -stepsTo(-most) * step, (low, high) => multiples(low, high, places, step));
}

/** Undefined if the range is empty. */
function signed(low: bigint, high: bigint, unsigned: (low: bigint, high: bigint) => Grammar): Grammar | undefined {
  if (low > high) return undefined;
  return choice([
    ...high >= 0n ? [unsigned(low > 0n ? low : 0n, high)] : [],
    ...low < 0n ? [sequence("-", unsigned(high < 0n ? -high : 1n, -low))] : [],
  ]);
}

const anyNumber = sequence(
  optional("-"),
  choice(["0", sequence(digit(1, 9), digits(0, usualDigits - 1))]),
  anyFraction(usualDigits),
  optional(choice(["e", "E"]), choice(["+", "-", ""]), digits(1, 2)),
);

/** Undefined if there are no such numbers. */
export function numberGrammar(bounds: Schema, isInteger: boolean): Grammar | undefined {
  const [least, most] = closedRange(bounds);
  const { multipleOf } = bounds;
  if (multipleOf !== undefined) return multiplesGrammar(least, most, multipleOf, isInteger);
  if (!isInteger && least === -Infinity && most === Infinity) return anyNumber;
  const given = [bounds.minimum, bounds.maximum, bounds.exclusiveMinimum, bounds.exclusiveMaximum];
  const needed = Math.max(usualDigits, ...given.map((bound) => 2 - decimal(bound ?? 0)[1]));
  const places = isInteger ? 0 : Math.min(mostPlaces, needed);
  const largest = Math.min(Math.max(10 ** usualDigits - 1, 10 * least, -10 * most), 10 ** mostPlaces);
  if (least > largest || most < -largest) return undefined;
  const low = ceiling(Math.max(least, -largest), places), high = -ceiling(-Math.min(most, largest), places);
  return signed(low, high, (from, to) => magnitudes(from, to, places));
}
