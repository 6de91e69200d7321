// Finds the formula of some tensors' sizes that gave a number in every tracing. Simple formulas are tried first, and
// each has far fewer constants than there are samples.

import type { Samples } from "../graph.ts";

/** By their names in ONNX. Numbers are i64 until a Cast makes them f32. */
const operators = {
  Add: (a: number, b: number) => a + b,
  Mul: (a: number, b: number) => a * b,
  Div: (a: number, b: number) => a / b,
  Quotient: (a: number, b: number) => Math.trunc(a / b),
  ...{ Min: Math.min, Max: Math.max, Pow: Math.pow, Sqrt: Math.sqrt, Log: Math.log, Exp: Math.exp },
  Cast: (a: number) => a,
  Floor: Math.floor,
};

/** A constant, the samples of a size, or an operator on formulas. */
export type Formula = number | Samples | { readonly type: keyof typeof operators; readonly operands: Formula[] };

export interface Fit {
  readonly formula: Formula;
  /** It has steps, and the samples leave open where. Tracing with `size` on both sides of each edge would tell more. */
  readonly doubt?: { readonly size: Samples; readonly edges: readonly number[] };
}

/** A formula with its samples. */
interface Term {
  readonly formula: Formula;
  readonly values: Samples;
}

const apply = (type: keyof typeof operators, ...operands: Formula[]): Formula => ({ type, operands });
const plus = (a: Formula, b: Formula): Formula => b === 0 ? a : apply("Add", a, b);
const times = (a: Formula, b: number): Formula => b === 1 ? a : apply("Mul", a, b);
const real = (a: Formula): Formula => apply("Cast", a);
const gcd = (a: number, b: number): number => b ? gcd(b, a % b) : Math.abs(a);

function evaluate(formula: Formula, sample: number): number {
  if (typeof formula === "number") return formula;
  if (!("type" in formula)) return formula[sample];
  const [a, b] = formula.operands.map((each) => evaluate(each, sample));
  return operators[formula.type](a, b);
}

/** Within the rounding of f32, unless `y` is whole. */
function gives(formula: Formula, y: Samples, tolerance = 0): boolean {
  return y.every((wanted, i) => {
    const found = evaluate(formula, i);
    return found === wanted || Number.isFinite(wanted) && Math.abs(found - wanted) <= tolerance * Math.abs(wanted);
  });
}

/** Where the values are least and greatest, among the samples that count. */
function extremes(values: Samples, counts: (sample: number) => boolean = () => true): [number, number] {
  const some = [...values.keys()].filter(counts);
  return [-1, 1].map((sign) => some.reduce((a, b) => sign * values[b] > sign * values[a] ? b : a, some[0])) as [
    number,
    number,
  ];
}

class Fitter {
  readonly sizes: readonly Term[];
  readonly products: readonly Term[];

  constructor(sizes: readonly Samples[], readonly canSteer: (size: Samples) => boolean) {
    this.sizes = sizes.map((size) => ({ formula: size, values: size }));
    this.products = this.#pairs("Mul");
  }

  term(formula: Formula): Term {
    return { formula, values: this.sizes[0].values.map((_, i) => evaluate(formula, i)) };
  }

  #pairs(type: keyof typeof operators): Term[] {
    return this.sizes.flatMap((a, i) =>
      this.sizes.slice(0, i + 1).map((b) => this.term(apply(type, b.formula, a.formula)))
    );
  }

  *#wholeTerms(): Generator<Term> {
    yield* this.sizes;
    yield* this.products;
    for (const a of this.sizes) for (const b of this.products) yield this.term(apply("Mul", b.formula, a.formula));
    yield* this.#pairs("Min");
    yield* this.#pairs("Max");
  }

  /** Each may or may not give `y`. */
  *#wholeFits(y: Samples): Generator<Fit | undefined> {
    const terms = [...this.sizes, ...this.products];
    for (const term of this.#wholeTerms()) yield line(y, term);
    for (const a of this.sizes) for (const b of terms) yield plane(y, a, b);
    for (const term of terms) yield clamped(y, term);
    for (const { formula } of terms) yield line(y, this.term(apply("Floor", apply("Sqrt", real(formula)))));
    const unit = y.reduce((all, each) => gcd(all, each - y[0]), 0);
    for (const term of terms) {
      yield stairs(y, term);
      // A remainder is a multiple of the size less a staircase, and a share such as 3 / 4 a staircase of a multiple.
      for (const factor of [1, 2, 3]) {
        const scaled = this.term(times(term.formula, factor));
        if (factor > 1) yield stairs(y, scaled);
        for (const slope of [unit, -unit]) {
          const rest = stairs(y.map((each, i) => each - slope * scaled.values[i]), scaled);
          yield rest && { ...rest, formula: plus(times(scaled.formula, slope), rest.formula) };
        }
      }
    }
  }

  whole(y: Samples): Fit | undefined {
    if (!y.every(Number.isSafeInteger) || y.every((each) => each === y[0])) return undefined;
    return this.#wholeFits(y).find((fit) =>
      fit && (!fit.doubt || this.canSteer(fit.doubt.size)) && gives(fit.formula, y)
    );
  }

  *#realTerms(y: Samples): Generator<Term> {
    for (const { formula, values } of [...this.sizes, ...this.products]) {
      const size = real(formula), [low, high] = extremes(values);
      const exponent = Math.log(y[high] / y[low]) / Math.log(values[high] / values[low]);
      const curves = [size, apply("Div", 1, size), apply("Log", size), apply("Sqrt", size)];
      const others = [apply("Div", 1, plus(size, -1)), apply("Div", 1, plus(size, 1)), apply("Log", plus(size, 1))];
      for (const curve of [...curves, ...others, apply("Pow", size, Number(exponent.toPrecision(6)))]) {
        yield this.term(curve);
      }
      for (const other of this.sizes) yield this.term(apply("Div", size, real(other.formula)));
    }
  }

  *#realFits(y: Samples): Generator<Fit | undefined> {
    const sign = y.some((each) => each < 0) ? -1 : 1;
    // Each way of undoing the last operator, and that operator.
    const inverses: [(y: number) => number, (z: Formula) => Formula][] = [
      [(y) => y, (z) => z],
      [(y) => 1 / y, (z) => apply("Div", 1, z)],
      [(y) => y * y, (z) => times(apply("Sqrt", z), sign)],
      [(y) => 1 / (y * y), (z) => apply("Div", sign, apply("Sqrt", z))],
      [Math.log, (z) => apply("Exp", z)],
      [(y) => 8 * y, (z) => times(z, 1 / 8)],
    ];
    for (const [undo, redo] of inverses) {
      const z = y.map(undo), isWhole = z.every((each) => Math.abs(each - Math.round(each)) <= 1e-6 * Math.abs(each));
      const fit = isWhole ? this.whole(z.map(Math.round)) : undefined;
      yield fit && { ...fit, formula: redo(real(fit.formula)) };
    }
    for (const [undo, redo] of inverses) {
      const z = y.map(undo);
      for (const { formula, values } of this.#realTerms(z)) {
        const [low, high] = extremes(values, (i) => Number.isFinite(values[i] + z[i]));
        const slope = (z[high] - z[low]) / (values[high] - values[low]);
        yield { formula: redo(times(formula, Math.fround(z[high] / values[high]))) };
        yield { formula: redo(plus(times(formula, slope), z[low] - slope * values[low])) };
      }
    }
  }

  real(y: Samples): Fit | undefined {
    return this.#realFits(y).find((fit) => fit && gives(fit.formula, y, 5e-7));
  }
}

/** Through two samples. The slope is a fraction where the source takes only multiples of some size. */
function line(y: Samples, { formula, values }: Term, [low, high] = extremes(values)): Fit | undefined {
  const rise = y[high] - y[low], run = values[high] - values[low], common = gcd(rise, run);
  if (rise === 0 || run === 0) return undefined;
  const slope = rise / common, divisor = run / common;
  const sum = plus(times(formula, slope), y[low] * divisor - slope * values[low]);
  const isExact = divisor === 1 || gives(sum, y.map((each) => each * divisor));
  return isExact ? { formula: divisor === 1 ? sum : apply("Quotient", sum, divisor) } : undefined;
}

/** Whole multiples of two terms, and a constant. */
function plane(y: Samples, a: Term, b: Term): Fit | undefined {
  const [dy, da, db] = [y, a.values, b.values].map((values) => (i: number) => values[i] - values[0]);
  const i = y.findIndex((_, each) => da(each) !== 0),
    j = y.findIndex((_, each) => da(i) * db(each) !== da(each) * db(i));
  const determinant = da(i) * db(j) - da(j) * db(i);
  const p = (dy(i) * db(j) - dy(j) * db(i)) / determinant, q = (da(i) * dy(j) - da(j) * dy(i)) / determinant;
  if (!Number.isInteger(p) || !Number.isInteger(q)) return undefined;
  return { formula: plus(plus(times(a.formula, p), times(b.formula, q)), y[0] - p * a.values[0] - q * b.values[0]) };
}

/** A line that levels off, as `Math.min(steps, 512)` does. Enough samples must lie on it to tell it from a jump. */
function clamped(y: Samples, term: Term): Fit | undefined {
  const least = Math.min(...y), most = Math.max(...y), isBetween = (i: number) => y[i] > least && y[i] < most;
  const between = new Set(y.filter((_, i) => isBetween(i))).size;
  if (between === 0) return undefined;
  const [low, high] = extremes(term.values, isBetween), [first, last] = extremes(term.values);
  const slope = Math.sign(y[last] - y[first]);
  const sloped = between > 2
    ? line(y.map((each, i) => isBetween(i) ? each : NaN), term, [low, high])?.formula
    : plus(times(term.formula, slope), y[low] - slope * term.values[low]);
  if (sloped === undefined) return undefined;
  const floored = y.some((_, i) => evaluate(sloped, i) < least) ? apply("Max", sloped, least) : sloped;
  return { formula: y.some((_, i) => evaluate(sloped, i) > most) ? apply("Min", floored, most) : floored };
}

/** Equal steps at equal distances, as a rounded quotient takes; or one step, as a comparison does. */
function stairs(y: Samples, { formula, values }: Term): Fit | undefined {
  const [low, high] = extremes(values), run = values[high] - values[low];
  const rise = y.reduce((all, each) => gcd(all, each - y[low]), 0) * Math.sign(y[high] - y[low]);
  const levels = y.map((each) => (each - y[low]) / rise), top = levels[high];
  if (rise === 0 || levels.some((level) => level < 0 || level > top)) return undefined;
  const fit = (level: Formula, base: number, edges?: number[]): Fit => {
    const size = Array.isArray(formula) ? formula : [];
    return { formula: plus(times(level, rise), y[low] + base * rise), doubt: edges && { size, edges } };
  };
  if (top === 1) {
    const [below, above] = [
      Math.max(...values.filter((_, i) => !levels[i])),
      Math.min(...values.filter((_, i) => levels[i])),
    ];
    const edge = Math.ceil((below + above) / 2), level = apply("Min", apply("Quotient", formula, edge), 1);
    return fit(level, 0, above - below > 1 ? [edge] : undefined);
  }
  // Each width of a step, with the offsets for which a level is floor((size + offset) / width).
  const choices: { width: number; least: number; most: number }[] = [];
  for (let width = Math.max(2, Math.floor(run / (top + 1))); width <= Math.min(run / (top - 1), 2 ** 16); width++) {
    const starts = values.map((value, i) => width * levels[i] - value);
    const least = Math.max(...starts), most = Math.min(...starts) + width - 1;
    if (least <= most) choices.push({ width, least, most });
  }
  if (choices.length === 0) return undefined;
  const { width, least, most } = choices[choices.length >> 1], offset = Math.floor((least + most) / 2);
  // ONNX's quotient rounds towards 0, so what it divides must not be negative.
  const base = Math.floor(offset / width), isSure = choices.length === 1 && least === most;
  const level = apply("Quotient", plus(formula, offset - base * width), width);
  return fit(level, base, isSure ? undefined : [width - offset, width * top - offset]);
}

/** `canSteer` tells the sizes that a further tracing can choose. Only a formula of those may be in doubt. */
export function fit(
  y: Samples,
  sizes: readonly Samples[],
  isFloat: boolean,
  canSteer: (size: Samples) => boolean,
): Fit | undefined {
  if (sizes.length === 0) return undefined;
  const fitter = new Fitter(sizes, canSteer);
  return isFloat ? fitter.real(y) : fitter.whole(y);
}
