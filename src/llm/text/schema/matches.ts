// The grammar of the texts that match some patterns and have a length.

import { choice, type Grammar, lazyRules, type Range, repeat, sequence } from "./grammar.ts";
import { Matcher, mayEnd, type Way } from "./matcher.ts";
import { anyCharacter, type CharacterSet, PatternReader } from "./pattern.ts";
import type { Budget } from "./stacks.ts";

/** Gives a test of whether a goal can be reached from a node, which remembers what each search has shown. */
function reachability<Node>(
  keyOf: (node: Node) => string | number,
  isGoal: (node: Node) => boolean,
  successorsOf: (node: Node) => Node[],
): (start: Node) => boolean {
  const known = new Map<string | number, boolean>();
  return (start) => {
    const reached = new Map([[keyOf(start), { node: start, from: undefined as string | number | undefined }]]);
    for (const [key, { node }] of reached) {
      if (known.get(key) === false) continue;
      if (known.has(key) || isGoal(node)) {
        for (let at: typeof key | undefined = key; at !== undefined; at = reached.get(at)!.from) known.set(at, true);
        return true;
      }
      for (const next of successorsOf(node)) {
        if (!reached.has(keyOf(next))) reached.set(keyOf(next), { node: next, from: key });
      }
    }
    for (const key of reached.keys()) known.set(key, false);
    return false;
  };
}

/** A way to go on, and the length so far, which is counted only as far as it matters. */
type Place = readonly [way: Way, length: number];

/** Gives the grammar of one character from the ranges. */
type Spelling = (ranges: readonly Range[]) => Grammar;

/** Makes the grammars of one schema's patterns. */
export class Matches {
  readonly #budget: Budget;
  readonly #spell: Spelling;
  readonly #reader = new PatternReader();
  readonly #grammars = new Map<string, Grammar | undefined>();
  readonly #characters = new Map<string, Grammar>();

  constructor(budget: Budget, spell: Spelling) {
    this.#budget = budget;
    this.#spell = spell;
  }

  /** Undefined if no text matches all the patterns and has such a length. */
  grammarOf(sources: readonly string[], minLength = 0, maxLength = Infinity): Grammar | undefined {
    if (minLength > maxLength) return undefined;
    const key = JSON.stringify([sources, minLength, maxLength]);
    if (!this.#grammars.has(key)) this.#grammars.set(key, this.#matching(sources, minLength, maxLength));
    return this.#grammars.get(key);
  }

  #character(ranges: readonly Range[]): Grammar {
    const joined: [number, number][] = [];
    for (const [low, high] of ranges.toSorted(([a], [b]) => a - b)) {
      if (joined.at(-1)?.[1] === low - 1) joined.at(-1)![1] = high;
      else joined.push([low, high]);
    }
    const key = joined.join();
    if (!this.#characters.has(key)) this.#characters.set(key, this.#spell(joined));
    return this.#characters.get(key)!;
  }

  /** It has a rule for each place from which a string can still end, so a reply never comes to a dead end. */
  #matching(sources: readonly string[], minLength: number, maxLength: number): Grammar | undefined {
    if (sources.length === 0) return repeat(this.#character(anyCharacter.ranges), minLength, maxLength);
    const sets = new Set<CharacterSet>(), patterns = sources.map((source) => this.#reader.read(source, sets));
    const matcher = new Matcher(patterns, sets, this.#budget),
      mostCounted = maxLength < Infinity ? maxLength : minLength;
    const waysAfter = (way: Way): Way[] => {
      const ways = [...matcher.movesFrom(way).keys()];
      this.#budget.spend(8 * ways.length);
      return ways;
    };
    const canMatch = reachability(({ id }) => id, mayEnd, waysAfter);
    const keyOf = ([way, length]: Place): string => `${way.id} ${length}`;
    const isWhole = ([way, length]: Place): boolean => length >= minLength && mayEnd(way);
    const placesAfter = ([way, length]: Place): Place[] =>
      length < maxLength
        ? waysAfter(way).filter(canMatch).map((next) => [next, Math.min(length + 1, mostCounted)])
        : [];
    const canEnd = reachability(keyOf, isWhole, placesAfter), ruleOf = lazyRules();
    const restFrom = (place: Place): Grammar =>
      ruleOf(keyOf(place), () => {
        const moves = matcher.movesFrom(place[0]);
        const onward = placesAfter(place).filter(canEnd)
          .map((next) => sequence(this.#character(moves.get(next[0])!), restFrom(next)));
        return choice(isWhole(place) ? ["", ...onward] : onward);
      });
    const starts = matcher.starts.map((way): Place => [way, 0]).filter(canEnd);
    return starts.length > 0 ? choice(starts.map(restFrom)) : undefined;
  }
}
