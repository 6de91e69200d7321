// JavaScript sees sizes as plain numbers, so one tracing cannot tell which of a graph's numbers follow them, nor
// whether the code branches at another size. The source is therefore traced at many. That runs no kernel.

import { shown } from "../../../tensor/arguments.ts";
import { advice, allNodes, allOperands, refusal, unsupported } from "../graph.ts";
import { sizesText, type Source } from "../source.ts";
import { firstOtherCall, hasSameOutline, onlySkips, traceAt, type Tracing } from "../tracing.ts";
import type { Weights } from "../weights.ts";
import { oddSizes } from "./sweep.ts";

/** Primes first, which are least likely to be a special case; then sizes for code that needs a multiple or a square. */
const firstTries = [37, 41, 43, 11, 13, 97, 101, 64, 96, 256, 224, 8, 16, 36, 840, 6720, 16000, 32000, 5, 4, 3, 2];
const batchTries = [3, 5, ...firstTries];
/** Every small size, and then odd and even ones up to a great length. */
const ladder = [1, 2, 3, 4, 5, 6, 7, 8, 16, 31, 64, 100, 129, 256, 511, 1024, 4099, 20011];
/** A number in the code is tried as a size up to this one, if the climb has reached its top. */
const largestNamed = 2 ** 20;
/** The climb stops once a tracing holds this many more numbers than the main one, as a square table soon does. */
const mostGrowth = 2 ** 18;
/** What a node costs, in those numbers. */
const nodeCost = 256;

function costOf({ graph }: Tracing): number {
  const numbers = allOperands(graph).reduce((sum, { table }) => sum + (table?.values.length ?? 0), 0);
  return numbers + nodeCost * allNodes(graph).length;
}

/** The sets of `count` of the numbers from `first` up to `end`. */
function subsets(first: number, end: number, count: number): number[][] {
  if (count === 0) return [[]];
  if (first === end) return [];
  return [...subsets(first + 1, end, count - 1).map((rest) => [first, ...rest]), ...subsets(first + 1, end, count)];
}

export class Survey {
  /** The tracing from which the others vary. Its sizes differ from each other where they can. */
  main!: Tracing;
  readonly #tried = new Map<string, Tracing | Error>();
  /** Sets of axes that can grow together while the others stay. An axis is alone unless it must match another. */
  readonly #groups: number[][] = [];
  /** At a size that the sweep has found, these leave out calls that may change nothing there. Comparison will tell. */
  readonly #shortcuts = new Set<Tracing>();
  readonly #isBatch: readonly boolean[];

  constructor(readonly source: Source, readonly weights: Weights) {
    this.#isBatch = source.axes.map((name) => source.inputs.some(({ shape }) => shape[0] === name));
    this.#begin();
    this.#checkOps();
    this.#findGroups();
    this.#checkOps();
    for (const tracing of this.tracings) this.#checkCalls(tracing);
    this.#climb();
  }

  /** Those at the sizes that the source takes. */
  get tracings(): Tracing[] {
    return [...this.#tried.values()].filter((each): each is Tracing => !(each instanceof Error));
  }

  #at(sizes: readonly number[]): Tracing | undefined {
    if (sizes.some((size) => size < 1)) return undefined;
    const found = this.#tried.get(`${sizes}`) ?? traceAt(this.source, this.weights, sizes);
    this.#tried.set(`${sizes}`, found);
    return found instanceof Error ? undefined : found;
  }

  /** The main sizes, with one axis set and the rest of its group moved as far. */
  #moved(group: readonly number[], axis: number, size: number, from = this.main.sizes): number[] {
    return from.map((own, each) => group.includes(each) ? own + size - from[axis] : own);
  }

  /** Traces with one axis at this size. Undefined if the source does not take it. */
  visit(
    axis: number,
    size: number,
    group: readonly number[] | undefined = this.#groups.find((each) => each.includes(axis)),
  ): Tracing | undefined {
    return this.#checkedAt(this.#moved(group ?? [axis], axis, size));
  }

  #checkedAt(sizes: readonly number[]): Tracing | undefined {
    const tracing = this.#at(sizes);
    if (tracing) this.#checkCalls(tracing);
    return tracing;
  }

  #begin(): void {
    for (const size of [...firstTries, 1]) {
      const lengths = this.#isBatch.map((isBatch) => isBatch ? 2 : size);
      // One length may be the sum of two others, as that of a mask over a cache and new steps is.
      const sums = lengths.length < 3 ? [] : lengths.map((own, axis) => lengths.with(axis, 2 * own));
      for (const sizes of [lengths, lengths.map(() => size), ...sums]) {
        const tracing = this.#at(sizes);
        if (tracing) return void (this.main = tracing);
      }
    }
    throw this.#tried.values().next().value;
  }

  #checkOps(): void {
    const nodes = allNodes(this.main.graph).filter(({ type }) => type === unsupported);
    const problems = new Set(nodes.map(({ op, attributes }) => `${op} cannot be exported: ${attributes.reason}`));
    if (problems.size > 0) throw refusal([...problems].join("; "));
  }

  #findGroups(): void {
    const { axes } = this.source, count = axes.length;
    const isFree = (axis: number): boolean => this.#groups.some((group) => group.includes(axis));
    for (const together of new Set([1, 2, 3, count - 1, count].filter((each) => each > 0))) {
      for (const group of subsets(0, count, together)) {
        if (group.every(isFree)) continue;
        const tries = (this.#isBatch[group[0]] ? batchTries : firstTries).filter((size) =>
          !this.main.sizes.includes(size)
        );
        const found = tries.values().map((size) => this.#at(this.#moved(group, group[0], size))).find(Boolean);
        if (!found) continue;
        this.main = found;
        this.#groups.push(group);
      }
    }
    const fixed = axes.findIndex((_, axis) => !isFree(axis));
    if (fixed < 0) return;
    const cause = [...this.#tried.values()].find((each) => each instanceof Error) as Error;
    const problem = `the model takes no other size of ${shown(axes[fixed])} than ${this.main.sizes[fixed]}`;
    throw refusal(`${problem} (${cause.message}); ${advice}`, cause);
  }

  /** A size of 1 is a special case in much code, and is left for the comparison of results to judge. */
  #checkCalls(tracing: Tracing): void {
    const name = !tracing.sizes.includes(1) && !this.#shortcuts.has(tracing) &&
      firstOtherCall(tracing, this.main);
    if (!name) return;
    const [here, there] = [tracing, this.main].map(({ sizes }) => sizesText(this.source, sizes));
    const problem = `the model calls other ops at ${here} than at ${there}, from ${name} on`;
    throw refusal(`${problem}; write a loop with scan and a choice with where, or ${advice}`);
  }

  /** Where the outline changes between two of these sizes, it traces the sizes on both sides of the change. */
  #findBranches(group: readonly number[], sizes: readonly number[]): void {
    const at = (size: number): Tracing | undefined => this.visit(group[0], size, group);
    for (let i = 1; i < sizes.length; i++) {
      let [low, high] = [sizes[i - 1], sizes[i]];
      const below = at(low) as Tracing;
      if (hasSameOutline(below, at(high) as Tracing)) continue;
      while (high - low > 1) {
        const middle = (low + high) >> 1, tracing = at(middle);
        if (tracing && hasSameOutline(below, tracing)) low = middle;
        else high = middle;
      }
    }
  }

  /** Traces the source where it does something new along a line of sizes, and gives those that it takes. */
  #sweep(sizesWith: (size: number) => number[], largest: number): number[] {
    return oddSizes(this.source, sizesWith, largest).filter(({ size, isAlone }) => {
      const tracing = this.#at(sizesWith(size));
      if (tracing && isAlone && onlySkips(tracing, this.main)) this.#shortcuts.add(tracing);
      return this.#checkedAt(sizesWith(size));
    }).map(({ size }) => size);
  }

  #climb(): void {
    const limit = costOf(this.main) + mostGrowth;
    const taken = this.#groups.map((group) => {
      const [axis] = group, own = this.main.sizes[axis], sizes: number[] = [];
      const climb = (rungs: readonly number[]): void => {
        for (const size of rungs) {
          const tracing = this.visit(axis, size, group);
          if (tracing) sizes.push(size);
          if (tracing && size > own && costOf(tracing) > limit) return;
        }
      };
      climb(ladder);
      // Code that needs a multiple of some number takes few of those.
      if (sizes.length < ladder.length / 2) climb([2, 3, 4, 5, 7, 9, 25].map((times) => times * own));
      const top = Math.max(own, ...sizes), largest = top < ladder[ladder.length - 1] ? top : largestNamed;
      const odd = this.#sweep((size) => this.#moved(group, axis, size), largest);
      this.#findBranches(group, [...sizes, ...odd, own].sort((a, b) => a - b));
      return sizes;
    });
    // An axis that must match another may still be 1, and broadcast.
    this.source.axes.forEach((_, axis) => this.visit(axis, 1, [axis]));
    // Several at once: the least of each, and some mixtures.
    for (const pick of [() => 0, () => 1, (i: number) => 2 + 3 * i, (i: number) => 9 + 7 * i]) {
      const sizes = this.#groups.reduce((from, group, i) => {
        const modest = taken[i].filter((size) => size <= 256);
        return modest.length === 0 ? from : this.#moved(group, group[0], modest[pick(i) % modest.length], from);
      }, this.main.sizes);
      this.#checkedAt(sizes);
    }
    // A branch may be for one square image, or for as many queries as keys.
    const lengths = this.#groups.filter(([axis]) => !this.#isBatch[axis]);
    if (lengths.length < 2) return;
    const square = (size: number) =>
      lengths.reduce((from, group) => this.#moved(group, group[0], size, from), [...this.main.sizes]);
    const largest = Math.min(...lengths.map((group) => Math.max(...taken[this.#groups.indexOf(group)])));
    this.#sweep(square, largest);
  }
}
