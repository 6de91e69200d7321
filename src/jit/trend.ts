// Along a line of sizes, such as the lengths of a growing cache, each word of a program is a polynomial in the place on
// that line. A trend is fitted at three places in a row, and is trusted only between places at which it has been
// checked. That is enough, because what makes a program right for its sizes is of three kinds: an identity of sizes,
// which holds everywhere if it does at enough places; divisibility, which does if it holds at places in a row; and a
// limit, which holds between two places that keep to it.

/** The sizes of all the arguments, one after another. */
export type Point = readonly number[];

/** What shows that nothing takes a turn between two places. */
export interface Evidence {
  /** The sizes of all the values, and the numbers that are worked out from them. They must lie on lines. */
  readonly linear: readonly number[];
  /** These must not change. */
  readonly steady: readonly number[];
}

export interface Sample extends Evidence {
  readonly words: Int32Array;
}

/** A word that changes: `value + slope * t + bend * t * (t - 1) / 2` at the place `t`. */
interface Curve {
  readonly position: number;
  readonly value: number;
  readonly slope: number;
  readonly bend: number;
  /** The word holds its value as an f32. */
  readonly isFloat: boolean;
}

/** Any word that is larger is taken for the bits of a float. */
const largestSize = 2 ** 29;
/** Up to here a float holds every whole number. */
const largestExact = 2 ** 24;
/** A sample costs as much as many calls, so each is taken far beyond the place that is wanted. */
const firstLookAhead = 256;
/** Sizes of 0 and 1 have layouts of their own. */
const leastUsualSize = 2;

function greatestDivisor(a: number, b: number): number {
  return b === 0 ? Math.abs(a) : greatestDivisor(b, a % b);
}

export class Line {
  private constructor(readonly origin: Point, readonly step: Point) {}

  /** In the shortest whole steps, and the way in which sizes grow. Undefined if some grow while others shrink. */
  static through(origin: Point, other: Point): Line | undefined {
    const gaps = origin.map((size, i) => size - other[i]), unit = gaps.reduce(greatestDivisor, 0);
    const isOneWay = gaps.every((gap) => gap >= 0) || gaps.every((gap) => gap <= 0);
    return unit > 0 && isOneWay ? new Line(origin, gaps.map((gap) => Math.abs(gap) / unit)) : undefined;
  }

  at(place: number): Point {
    return this.origin.map((size, i) => size + place * this.step[i]);
  }

  /** The first place at which every size that changes is a usual one. */
  get start(): number {
    return Math.max(
      ...this.step.map((step, i) => step ? Math.ceil((leastUsualSize - this.origin[i]) / step) : -Infinity),
    );
  }

  placeOf(point: Point): number | undefined {
    const { origin, step } = this, moving = step.findIndex(Boolean);
    const place = (point[moving] - origin[moving]) / step[moving];
    return Number.isInteger(place) && point.every((size, i) => size === origin[i] + place * step[i])
      ? place
      : undefined;
  }
}

export class Trend {
  /** It holds from the first place to the second, and is known to fail at the two outer ones. */
  readonly #checked = [0, 2];
  readonly #failing = [-Infinity, Infinity];
  #lookAhead = firstLookAhead;

  private constructor(readonly first: Sample, readonly second: Evidence, readonly curves: readonly Curve[]) {}

  static fit(sampleAt: (place: number) => Sample | undefined): Trend | undefined {
    const first = sampleAt(0), second = first && sampleAt(1), third = second && sampleAt(2);
    if (!first || !second || !third || !agrees(first, second, second, 1)) return undefined;
    const words = [first, second, third].map(({ words }) => words), curves: Curve[] = [];
    const floats = words.map(({ buffer, byteOffset, length }) => new Float32Array(buffer, byteOffset, length));
    for (let position = 0; position < first.words.length; position++) {
      if (words[0][position] === words[1][position] && words[0][position] === words[2][position]) continue;
      const isFloat = Math.abs(words[0][position]) > largestSize;
      const [value, next, last] = (isFloat ? floats : words).map((each) => each[position]);
      if (![value, next, last].every(Number.isInteger)) return undefined;
      curves.push({ position, value, slope: next - value, bend: last - 2 * next + value, isFloat });
    }
    const trend = new Trend(first, second, curves);
    return trend.#matches(second, 1) && trend.#matches(third, 2) ? trend : undefined;
  }

  isCheckedAt(place: number): boolean {
    return place >= this.#checked[0] && place <= this.#checked[1];
  }

  /** Whether it holds at that place, which may take a sample or two to find out. `start` is its line's. */
  reaches(place: number, start: number, sampleAt: (place: number) => Sample | undefined): boolean {
    const [, most] = this.#checked, [below, above] = this.#failing;
    if (this.isCheckedAt(place)) return true;
    if (place <= below || place >= above) return false;
    const check = (place: number): boolean => {
      const holds = this.#matches(sampleAt(place), place);
      (holds ? this.#checked : this.#failing)[Number(place > most)] = place;
      return holds;
    };
    const beyond = place > most
      ? place + Math.min(this.#lookAhead, Math.floor((above - place) / 2))
      : Math.min(place, Math.max(start, Math.ceil((below + place) / 2)));
    if (place > most) this.#lookAhead *= 2;
    return (beyond !== place && check(beyond)) || check(place);
  }

  /** Undefined if a word would leave its range. */
  wordsAt(place: number): Int32Array | undefined {
    const words = this.first.words.slice(), floats = new Float32Array(words.buffer), bent = place * (place - 1) / 2;
    for (const { position, value, slope, bend, isFloat } of this.curves) {
      const word = value + slope * place + bend * bent;
      if (Math.abs(word) > (isFloat ? largestExact : largestSize)) return undefined;
      (isFloat ? floats : words)[position] = word;
    }
    return words;
  }

  #matches(sample: Sample | undefined, place: number): boolean {
    const words = sample && agrees(this.first, this.second, sample, place) ? this.wordsAt(place) : undefined;
    return words !== undefined && words.length === sample?.words.length &&
      words.every((word, position) => word === sample.words[position]);
  }
}

function agrees(first: Evidence, second: Evidence, found: Evidence, place: number): boolean {
  const isOnLine = (value: number, i: number): boolean => {
    const start = first.linear[i], next = second.linear[i];
    if (Object.is(start, next)) return Object.is(start, value);
    return Number.isInteger(value) && Math.abs(value) <= largestExact && value === start + place * (next - start);
  };
  return found.steady.length === first.steady.length && found.linear.length === first.linear.length &&
    found.steady.every((value, i) => Object.is(value, first.steady[i])) && found.linear.every(isOnLine);
}
