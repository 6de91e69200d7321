// An automaton over characters for the strings that match several patterns at once. A lookahead is one more pattern
// that must match, or must not, from its place on. States are made only when they are first reached.

import type { Range } from "./grammar.ts";
import {
  anyCharacter,
  type CharacterSet,
  lastCodePoint,
  type Pattern,
  type Previous,
  wordCharacter,
} from "./pattern.ts";
import { type Budget, type Stack, Stacks } from "./stacks.ts";

/** One way in which a string may go on. */
export interface Way {
  readonly id: number;
  /** All these must match. Each begins with a set of characters. */
  readonly needed: readonly Stack<Pattern>[];
  /** None of these may. */
  readonly barred: readonly Way[];
}

/** Characters that no set tells apart. */
interface Letter {
  readonly ranges: Range[];
  readonly sets: ReadonlySet<Pattern>;
}

export function mayEnd({ needed, barred }: Way): boolean {
  return needed.length === 0 && !barred.some(mayEnd);
}

const isFree = ({ needed, barred }: Way): boolean => needed.length + barred.length === 0;

/** UTF-8 has no surrogates, so they are in no letter. */
function alphabetOf(sets: readonly CharacterSet[], budget: Budget): Letter[] {
  const edges = sets.flatMap(({ ranges }) => ranges.flatMap(([low, high]) => [low, high + 1]));
  const starts = [...new Set([0, 0xd800, 0xe000, lastCodePoint + 1, ...edges])].sort((a, b) => a - b);
  const places = new Map(starts.map((start, at) => [start, at])), owners = starts.slice(1).map((): number[] => []);
  sets.forEach(({ ranges }, owner) => {
    for (const [low, high] of ranges) for (let at = places.get(low)!; starts[at] <= high; at++) owners[at].push(owner);
  });
  const letters = new Map<string, Letter>();
  owners.forEach((its, at) => {
    budget.spend(its.length);
    if (starts[at] >= 0xd800 && starts[at] < 0xe000) return;
    const key = its.join(), letter = letters.get(key) ?? { ranges: [], sets: new Set(its.map((each) => sets[each])) };
    letters.set(key, letter);
    letter.ranges.push([starts[at], starts[at + 1] - 1]);
  });
  return [...letters.values()];
}

export class Matcher {
  readonly starts: readonly Way[];
  readonly #budget: Budget;
  readonly #alphabet: readonly Letter[];
  readonly #stacks: Stacks<Pattern>;
  readonly #ways = new Map<string, Way>();
  readonly #openings = new Map<string, Way[]>();
  readonly #moves = new Map<Way, Map<Way, Range[]>>();

  /** `sets` are all those in the patterns. */
  constructor(patterns: readonly Pattern[], sets: Iterable<CharacterSet>, budget: Budget) {
    this.#budget = budget;
    this.#alphabet = alphabetOf([anyCharacter, wordCharacter, ...sets], budget);
    this.#stacks = new Stacks(budget);
    this.starts = this.#together(patterns.map((each) => this.#opened(this.#stacks.of(each, 0, undefined), "start")));
  }

  /** The ways that one more character leads to, each with the characters that do. */
  movesFrom(way: Way): ReadonlyMap<Way, readonly Range[]> {
    const known = this.#moves.get(way);
    if (known) return known;
    const moves = new Map<Way, Range[]>();
    for (const letter of this.#alphabet) {
      for (const next of this.#after(way, letter)) moves.set(next, (moves.get(next) ?? []).concat(letter.ranges));
    }
    this.#moves.set(way, moves);
    return moves;
  }

  #after({ needed, barred }: Way, letter: Letter): Way[] {
    this.#budget.spend(1);
    if (!needed.every(({ part }) => letter.sets.has(part))) return [];
    const previous = letter.sets.has(wordCharacter) ? "word" : "other";
    const none = this.#noneOf(barred.flatMap((way) => this.#after(way, letter)));
    return this.#together([none, ...needed.map(({ next }) => this.#opened(next, previous))]);
  }

  /** Equal ways are one object. */
  #way(needed: Way["needed"], barred: Way["barred"]): Way {
    this.#budget.spend(8 + needed.length + barred.length);
    const sorted = <Item extends { id: number }>(items: readonly Item[]): Item[] =>
      [...new Set(items)].sort((a, b) => a.id - b.id);
    const way = { id: this.#ways.size, needed: sorted(needed), barred: sorted(barred) };
    const key = [way.needed, way.barred].map((items) => items.map(({ id }) => id)).join(" ");
    if (!this.#ways.has(key)) this.#ways.set(key, way);
    return this.#ways.get(key)!;
  }

  #noneOf(ways: readonly Way[]): Way[] {
    return ways.some(isFree) ? [] : [this.#way([], ways)];
  }

  /** The ways to keep to one way of each list. */
  #together(lists: readonly (readonly Way[])[]): Way[] {
    const both = (a: Way, b: Way): Way => this.#way([...a.needed, ...b.needed], [...a.barred, ...b.barred]);
    return [...lists.reduce((left, right) => [...new Set(left.flatMap((a) => right.map((b) => both(a, b))))])];
  }

  /** Unfolds a stack until it wants a character. An empty one has matched, whatever follows. */
  #opened(start: Stack<Pattern> | undefined, previous: Previous): Way[] {
    const key = `${start?.id} ${previous}`, known = this.#openings.get(key);
    if (known) return known;
    const ways = new Set<Way>(), reached = new Map<string, [Stack<Pattern> | undefined, conditions: Way]>();
    const reach = (stack: Stack<Pattern> | undefined, way: Way) => reached.set(`${stack?.id} ${way.id}`, [stack, way]);
    reach(start, this.#way([], []));
    // A map's iterator goes on to what is added meanwhile.
    for (const [stack, way] of reached.values()) {
      const part = stack?.part;
      if (!stack || !part) ways.add(way);
      else if (part.kind === "set") ways.add(this.#way([...way.needed, stack], way.barred));
      else if (part.kind === "after") {
        if (part.previous.includes(previous)) reach(stack.next, way);
      } else if ("body" in part) {
        const ahead = this.#opened(this.#stacks.of(part.body, 0, undefined), previous);
        const conditions = part.kind === "before" ? ahead : this.#noneOf(ahead);
        for (const each of this.#together([[way], conditions])) reach(stack.next, each);
      } else if (this.#stacks.unfold(part, stack, (inner, next) => reach(this.#stacks.of(inner, 0, next), way))) {
        reach(stack.next, way);
      }
    }
    this.#openings.set(key, [...ways]);
    return [...ways];
  }
}
