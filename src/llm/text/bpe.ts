// Byte-pair encoding over ids. The tokenizers library keys each merge by a string, which for a large vocabulary takes
// more memory than all else beside the weights, and it cannot merge by SentencePiece's scores.

import type { BpeRules } from "./vocabulary.ts";

/** The lower the rank of a pair, the sooner it merges. Infinity is never. */
type Ranking = (left: number, right: number) => number;

/** An open-addressed table of the pairs that merge. */
function rankByList(merges: NonNullable<BpeRules["merges"]>, ids: ReadonlyMap<string, number>): Ranking {
  const bits = Math.ceil(Math.log2(merges.length * 1.5 + 2));
  // Each slot is the left id, the right id and the rank.
  const slots = new Int32Array(3 << bits).fill(-1);
  const slotOf = (left: number, right: number): number => {
    let at = 3 * (Math.imul(Math.imul(left, 0x85ebca6b) ^ right, 0x9e3779b1) >>> (32 - bits));
    while (slots[at] >= 0 && (slots[at] !== left || slots[at + 1] !== right)) at = (at + 3) % slots.length;
    return at;
  };
  merges.forEach((merge, rank) => {
    const isJoined = typeof merge === "string", space = isJoined ? merge.indexOf(" ", 1) : 0;
    const left = ids.get(isJoined ? merge.slice(0, space) : merge[0]);
    const right = ids.get(isJoined ? merge.slice(space + 1) : merge[1]);
    if (left === undefined || right === undefined) return;
    const at = slotOf(left, right);
    slots[at] = left;
    slots[at + 1] = right;
    slots[at + 2] = rank;
  });
  return (left, right) => {
    const rank = slots[slotOf(left, right) + 2];
    return rank < 0 ? Infinity : rank;
  };
}

/** A binary heap of the pairs that may merge: the lowest rank first, and then the leftmost. */
class Pairs {
  readonly ranks: number[] = [];
  readonly places: number[] = [];

  #precedes(rank: number, place: number, at: number): boolean {
    return rank < this.ranks[at] || rank === this.ranks[at] && place < this.places[at];
  }

  #put(at: number, rank: number, place: number): void {
    this.ranks[at] = rank;
    this.places[at] = place;
  }

  push(rank: number, place: number): void {
    let at = this.ranks.length;
    for (let parent = (at - 1) >> 1; at > 0 && this.#precedes(rank, place, parent); parent = (at - 1) >> 1) {
      this.#put(at, this.ranks[parent], this.places[parent]);
      at = parent;
    }
    this.#put(at, rank, place);
  }

  dropFirst(): void {
    const { ranks, places } = this, rank = ranks.pop()!, place = places.pop()!;
    if (ranks.length === 0) return;
    let at = 0;
    for (let child = 1; child < ranks.length; child = 2 * at + 1) {
      if (child + 1 < ranks.length && this.#precedes(ranks[child + 1], places[child + 1], child)) child++;
      if (this.#precedes(rank, place, child)) break;
      this.#put(at, ranks[child], places[child]);
      at = child;
    }
    this.#put(at, rank, place);
  }
}

const utf8 = new TextEncoder();

/** The places before a ▁ that no token reaches across. */
function cutsOf(tokens: readonly string[]): RegExp {
  const before = new Set<number>();
  tokens.forEach((token) => {
    for (let at = token.indexOf("▁", 1); at > 0; at = token.indexOf("▁", at + 1)) before.add(token.charCodeAt(at - 1));
  });
  const escapes = Array.from(before, (unit) => `\\u${unit.toString(16).padStart(4, "0")}`);
  return new RegExp(`(?=▁)(?<![${escapes.join("")}])`);
}

export class Bpe {
  /** SentencePiece takes a whole text as one word. Cut here, it gives the same ids, from parts that recur. */
  readonly cuts: RegExp | undefined;
  readonly #tokens: readonly string[];
  readonly #ids = new Map<string, number>();
  readonly #rank: Ranking;
  readonly #rules: Omit<BpeRules, "merges" | "scores">;
  readonly #byteIds: (number | undefined)[];

  /** No text merges into one of the `reserved` ids. */
  constructor(tokens: readonly string[], reserved: ReadonlySet<number>, { merges, scores, ...rules }: BpeRules) {
    const ids = this.#ids;
    tokens.forEach((token, id) => {
      if (!reserved.has(id)) ids.set(token, id);
    });
    this.cuts = ids.has("▁") && !rules.ignoresMerges ? cutsOf(tokens) : undefined;
    this.#tokens = tokens;
    this.#rules = rules;
    this.#rank = merges ? rankByList(merges, ids) : (left, right) => {
      const id = ids.get(tokens[left] + tokens[right]);
      return id === undefined ? Infinity : -(scores?.[id] ?? 0);
    };
    this.#byteIds = Array.from({ length: rules.fallsBackToBytes ? 256 : 0 }, (_, byte) => {
      return ids.get(`<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`);
    });
  }

  encode(word: string): number[] {
    const whole = this.#rules.ignoresMerges ? this.#ids.get(word) : undefined;
    return whole === undefined ? this.#merge(this.#characters(word)) : [whole];
  }

  #characters(word: string): number[] {
    const { unknown, fusesUnknown } = this.#rules, symbols: number[] = [];
    for (const character of word) {
      const id = this.#ids.get(character);
      if (id !== undefined) {
        symbols.push(id);
        continue;
      }
      const bytes = Array.from(utf8.encode(character), (byte) => this.#byteIds[byte]);
      if (bytes.every((byte) => byte !== undefined)) symbols.push(...bytes);
      else if (unknown !== undefined && !(fusesUnknown && symbols.at(-1) === unknown)) symbols.push(unknown);
    }
    return symbols;
  }

  /** The symbols are a linked list. A pair has its left symbol's place, and is stale once the rank there changes. */
  #merge(symbols: number[]): number[] {
    const end = symbols.length, pairs = new Pairs();
    const previous = symbols.map((_, at) => at - 1), next = symbols.map((_, at) => at + 1);
    const ranks = symbols.map(() => Infinity);
    const offer = (at: number): void => {
      ranks[at] = next[at] < end ? this.#rank(symbols[at], symbols[next[at]]) : Infinity;
      if (ranks[at] < Infinity) pairs.push(ranks[at], at);
    };
    for (let at = 0; at < end - 1; at++) offer(at);
    while (pairs.ranks.length > 0) {
      const rank = pairs.ranks[0], at = pairs.places[0], right = next[at];
      pairs.dropFirst();
      if (rank !== ranks[at]) continue;
      const merged = this.#ids.get(this.#tokens[symbols[at]] + this.#tokens[symbols[right]]);
      if (merged === undefined) continue;
      symbols[at] = merged;
      symbols[right] = -1;
      ranks[right] = Infinity;
      next[at] = next[right];
      if (next[at] < end) previous[next[at]] = at;
      offer(at);
      if (previous[at] >= 0) offer(previous[at]);
    }
    return symbols.filter((id) => id >= 0);
  }
}
