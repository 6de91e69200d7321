// Who has which part of the cache. All calls lie end to end along its one axis of tokens, each in a range that grows as
// the call does. A range outlives its call, so that a later prompt which begins alike need not be read again.

import { GabbroError } from "../../native/error.ts";

/** The memory behind the ranges. */
export interface Storage {
  /** In tokens. */
  readonly capacity: number;
  /** Keeps the contents. If it throws, nothing has changed. */
  grow(capacity: number): void;
  /** The two parts may overlap. */
  copy(from: number, to: number, count: number): void;
}

/** Sizes of the cache, in tokens. */
export interface CacheLimits {
  /** What it starts with. */
  readonly first: number;
  /** It grows this far to keep the ranges of calls that have ended. */
  readonly remembered: number;
  /** It grows this far for calls that are running. */
  readonly most: number;
}

export interface Range {
  start: number;
  size: number;
  /** The call's own list, which grows as it runs. */
  tokens: readonly number[];
  /** How many keys and values the work queued so far puts there. It runs ahead of `tokens` while a call decodes. */
  filled: number;
  /** LongRoPE turns the keys of a long sequence differently, so those of a short one are no use to it. */
  readonly isLong: boolean;
  isInUse: boolean;
}

/** Most prompts share their first few tokens, and those are quicker to read again than to copy. */
export const leastCopied = 4;
/** Keeps the search for a prefix short. */
const mostRanges = 128;

export function commonPrefix(a: readonly number[], b: readonly number[], most: number): number {
  const end = Math.min(most, a.length, b.length);
  let length = 0;
  while (length < end && a[length] === b[length]) length++;
  return length;
}

const totalSize = (ranges: readonly Range[]): number => ranges.reduce((total, { size }) => total + size, 0);

export class Ranges {
  /** The one unused for longest comes first. */
  #ranges: Range[] = [];
  /** Why the storage could not grow, when it was last asked to. */
  shortage: GabbroError | undefined;
  /** The capacity that was refused. While other calls run, it is not asked for again until one has ended. */
  #refused = Infinity;

  constructor(readonly storage: Storage, readonly limits: CacheLimits) {}

  /**
   * A range of that size, filled with the longest prefix of `tokens` that the cache has, short of the last token.
   * Unless `isShared`, it is empty. Undefined if running calls leave no room.
   */
  claim(tokens: readonly number[], size: number, isLong: boolean, isShared = true): Range | undefined {
    if (this.#sizeInUse() + size > this.limits.most) return;
    let source: Range | undefined, shared = 0;
    for (const range of this.#ranges.filter((each) => isShared && each.isLong === isLong)) {
      const length = commonPrefix(range.tokens, tokens, Math.min(range.filled, tokens.length - 1));
      if (length > shared || (length === shared && source?.isInUse)) [source, shared] = [range, length];
    }
    const isContinued = source && !source.isInUse && shared === source.filled;
    if (shared < leastCopied && !isContinued) [source, shared] = [undefined, 0];
    const idle = source?.isInUse === false ? source : undefined;
    if (!this.#reserve(size, isContinued ? source : undefined)) return;
    if (idle && (isContinued || this.#sizeInUse() + size + idle.size > this.storage.capacity)) {
      Object.assign(idle, { tokens, filled: shared, size: shared, isInUse: true });
      return this.#place(idle, size);
    }
    const range = this.#place({ start: 0, size: 0, tokens, filled: 0, isLong, isInUse: true }, size, source);
    if (source) this.storage.copy(source.start, range.start, range.filled = shared);
    return range;
  }

  /** False if running calls leave no room. The range may move. */
  extend(range: Range, size: number): boolean {
    if (!this.#reserve(size, range)) return false;
    this.#place(range, size);
    return true;
  }

  /** What it holds stays, until its room is needed. */
  release(range: Range): void {
    this.#remove(range);
    this.#refused = Infinity;
    range.isInUse = false;
    range.size = range.filled = Math.min(range.filled, range.tokens.length);
    if (range.size > 0) this.#ranges.push(range);
    if (this.#ranges.length > mostRanges) this.#remove(this.#ranges.find(({ isInUse }) => !isInUse) as Range);
  }

  /** Forgets every range, those in use too. */
  clear(): void {
    this.#ranges = [];
    this.#refused = Infinity;
  }

  #remove(range: Range): void {
    const index = this.#ranges.indexOf(range);
    if (index >= 0) this.#ranges.splice(index, 1);
  }

  #sizeInUse(): number {
    return totalSize(this.#ranges.filter(({ isInUse }) => isInUse));
  }

  /** Grows the storage for a range of that size, which may replace one. Returns whether it fits beside those in use. */
  #reserve(size: number, replaced?: Range): boolean {
    const { first, remembered, most } = this.limits, others = this.#ranges.filter((range) => range !== replaced);
    const needed = size + totalSize(others.filter(({ isInUse }) => isInUse));
    if (needed > most) return false;
    // Each capacity needs plans of its own, so there are few.
    const roundedUp = (tokens: number) => Math.max(first, 2 ** Math.ceil(Math.log2(tokens)));
    const ample = Math.min(roundedUp(size + totalSize(others)), remembered);
    for (const capacity of [needed <= remembered ? ample : Math.min(roundedUp(needed), most), needed]) {
      if (capacity <= this.storage.capacity) return true;
      if (capacity >= this.#refused && needed > size) continue;
      try {
        this.storage.grow(capacity);
        return true;
      } catch (error) {
        if (!(error instanceof GabbroError && error.code === "out_of_memory")) throw error;
        [this.shortage, this.#refused] = [error, capacity];
      }
    }
    return false;
  }

  /** Gives a range its new size, at the cost of idle ones other than `spared`. */
  #place(range: Range, size: number, spared?: Range): Range {
    const { capacity } = this.storage;
    this.#remove(range);
    let start: number | undefined;
    while ((start = this.#findGap(size, range.start)) === undefined) {
      const oldest = this.#ranges.find((other) => !other.isInUse && other !== spared);
      // Packing may move the whole cache, so it waits until it gains a good part of it.
      if (!oldest || totalSize(this.#ranges) + size <= capacity * 0.75) break;
      this.#remove(oldest);
    }
    if (start === undefined) this.#packAround(range, size);
    else this.#move(range, start);
    range.size = size;
    this.#ranges.push(range);
    return range;
  }

  #inOrder(): Range[] {
    return this.#ranges.toSorted((a, b) => a.start - b.start);
  }

  /** `preferred` if there is room there, and otherwise the first place with room. */
  #findGap(size: number, preferred: number): number | undefined {
    let found: number | undefined, free = 0;
    for (const next of [...this.#inOrder(), { start: this.storage.capacity, size: 0 }]) {
      if (free <= preferred && preferred + size <= next.start) return preferred;
      if (free + size <= next.start) found ??= free;
      free = next.start + next.size;
    }
    return found;
  }

  /** Closes every gap, and then moves up what follows `range`, so that it has room for `size`. */
  #packAround(range: Range, size: number): void {
    const all = this.#inOrder(), after = range.size > 0 ? all.filter(({ start }) => start > range.start) : [];
    let free = 0;
    for (const each of all.toSpliced(all.length - after.length, 0, range)) {
      this.#move(each, free);
      free += each.size;
    }
    for (const each of after.reverse()) this.#move(each, each.start + size - range.size);
  }

  #move(range: Range, start: number): void {
    if (start !== range.start) this.storage.copy(range.start, start, range.filled);
    range.start = start;
  }
}
