// The grammar of the texts that match some patterns and have a length.

import { choice, type Grammar, lazyRules, type Range, repeat, sequence } from "./grammar.ts";
import { Matcher, mayEnd, type Way } from "./matcher.ts";
import { anyCharacter, type CharacterSet, PatternReader } from "./pattern.ts";
import type { Budget } from "./stacks.ts";

/**
 * Gives a test of whether a goal can be reached from a node, which remembers what each search has shown. The search
 * goes by breadth, but straight on from a node that `isFar` from any goal.
 */
function reachability<Node>(
  keyOf: (node: Node) => string,
  isGoal: (node: Node) => boolean,
  successorsOf: (node: Node) => Node[],
  isFar: (node: Node) => boolean = () => false,
): (start: Node) => boolean {
  const known = new Map<string, boolean>();
  return (start) => {
    const parents = new Map<string, string | undefined>([[keyOf(start), undefined]]), far: Node[] = [], near = [start];
    for (let taken = 0; taken < near.length || far.length > 0;) {
      const node = taken < near.length ? near[taken++] : far.pop()!, key = keyOf(node);
      if (known.get(key) === false) continue;
      if (known.has(key) || isGoal(node)) {
        for (let at: string | undefined = key; at !== undefined; at = parents.get(at)) known.set(at, true);
        return true;
      }
      const successors = successorsOf(node), fresh = successors.filter((next) => !parents.has(keyOf(next)));
      if (successors.every((next) => known.get(keyOf(next)) === false)) known.set(key, false);
      for (const next of fresh.reverse()) {
        parents.set(keyOf(next), key);
        (isFar(next) && !known.has(keyOf(next)) ? far : near).push(next);
      }
    }
    for (const key of parents.keys()) known.set(key, false);
    return false;
  };
}

/** A way to go on, and the length so far, which is counted only as far as it matters. */
type Place = readonly [way: Way, length: number];

/** Gives the grammar of one character from the ranges. */
type Spelling = (ranges: readonly Range[]) => Grammar;

/** Makes the grammars of the patterns that one reply is held to. */
export class Matches {
  readonly #budget: Budget;
  readonly #spell: Spelling;
  readonly #reader = new PatternReader();
  readonly #matchers = new Map<string, Matcher>();
  readonly #grammars = new Map<string, Grammar | undefined>();
  /** By their ranges, and by the very list of them that a move has, since a class such as `\p{L}` has hundreds. */
  readonly #characters = new Map<string, Grammar>();
  readonly #ofMoves = new Map<readonly Range[], Grammar>();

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
    const known = this.#ofMoves.get(ranges);
    if (known) return known;
    const joined: [number, number][] = [];
    for (const [low, high] of ranges.toSorted(([a], [b]) => a - b)) {
      if (joined.at(-1)?.[1] === low - 1) joined.at(-1)![1] = high;
      else joined.push([low, high]);
    }
    const key = joined.join();
    if (!this.#characters.has(key)) this.#characters.set(key, this.#spell(joined));
    this.#ofMoves.set(ranges, this.#characters.get(key)!);
    return this.#characters.get(key)!;
  }

  #matcher(sources: readonly string[]): Matcher {
    const key = JSON.stringify(sources);
    if (!this.#matchers.has(key)) {
      const sets = new Set<CharacterSet>(), patterns = sources.map((source) => this.#reader.read(source, sets));
      this.#matchers.set(key, new Matcher(patterns, sets, this.#budget));
    }
    return this.#matchers.get(key)!;
  }

  /** It has a rule for each place from which a string can still end, so a reply never comes to a dead end. */
  #matching(sources: readonly string[], minLength: number, maxLength: number): Grammar | undefined {
    if (sources.length === 0) return repeat(this.#character(anyCharacter.ranges), minLength, maxLength);
    const matcher = this.#matcher(sources), mostCounted = maxLength < Infinity ? maxLength : minLength;
    const waysAfter = (way: Way): Way[] => {
      const ways = [...matcher.movesFrom(way).keys()];
      this.#budget.spend(8 * ways.length);
      return ways;
    };
    const canMatch = reachability(({ id }) => String(id), mayEnd, waysAfter);
    const keyOf = ([way, length]: Place): string => `${way.id} ${length}`;
    const isWhole = ([way, length]: Place): boolean => length >= minLength && mayEnd(way);
    const placesAfter = ([way, length]: Place): Place[] =>
      length < maxLength
        ? waysAfter(way).filter(canMatch).map((next) => [next, Math.min(length + 1, mostCounted)])
        : [];
    const canEnd = reachability(keyOf, isWhole, placesAfter, ([, length]) => length < minLength), ruleOf = lazyRules();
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
