import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import { GabbroError } from "gabbro";
import { type Range, Ranges } from "../../../src/llm/serving/ranges.ts";
import { seededUniform } from "../../../src/testing/case.ts";

/** Each cell holds the whole prefix behind it, as real keys depend on it. */
function fakeStorage(most = Infinity) {
  return {
    cells: [] as string[],
    capacity: 0,
    grow(capacity: number) {
      if (capacity > most) throw new GabbroError("out_of_memory", "full");
      this.cells.length = this.capacity = capacity;
    },
    copy(from: number, to: number, count: number) {
      assert(Math.max(from, to) + count <= this.capacity);
      this.cells.copyWithin(to, from, from + count);
    },
    fill(range: Range, end: number) {
      for (; range.filled < end; range.filled++) this.cells[range.start + range.filled] = prefix(range, range.filled);
    },
  };
}

const prefix = ({ tokens, isLong }: Range, last: number) => `${isLong} ${tokens.slice(0, last + 1).join("")}`;
const run = (first: number, length: number) => Array.from({ length }, (_, i) => first + i);

test("ranges never overlap, pass their bound or lose their contents, however they come and go", () => {
  for (let seed = 0; seed < 20; seed++) {
    const next = seededUniform(`ranges ${seed}`), below = (count: number) => Math.floor(next() * count);
    const storage = fakeStorage(seed % 4 === 0 ? 100 : Infinity), most = 60 + below(200);
    const ranges = new Ranges(storage, { first: 16, remembered: 48, most });
    const live: Range[] = [], past: number[][] = [[]];
    for (let turn = 0; turn < 300; turn++) {
      const range = live[below(live.length)], action = below(3), used = live.reduce((sum, { size }) => sum + size, 0);
      if (!range || action === 0) {
        const tokens = [
          ...past[below(past.length)].slice(0, below(40)),
          ...Array.from({ length: 1 + below(12) }, () => below(3)),
        ];
        const size = tokens.length + below(8), claimed = ranges.claim(tokens, size, below(8) === 0);
        assert(claimed || used + size > (seed % 4 === 0 ? Math.min(most, 100) : most), "there was room");
        if (!claimed) continue;
        assert(claimed.size === size && claimed.filled < tokens.length);
        storage.fill(claimed, 1 + below(tokens.length));
        live.push(claimed);
        past.push(tokens);
      } else if (action === 1) ranges.release(live.splice(live.indexOf(range), 1)[0]);
      else if (ranges.extend(range, range.size + 1 + below(20))) {
        while (range.tokens.length < range.size) (range.tokens as number[]).push(below(3));
        storage.fill(range, range.size);
      }
      let free = 0;
      for (const each of live.toSorted((a, b) => a.start - b.start)) {
        assert(each.start >= free);
        free = each.start + each.size;
        for (let at = 0; at < each.filled; at++) assertEquals(storage.cells[each.start + at], prefix(each, at));
      }
      assert(free <= storage.capacity && storage.capacity <= most);
    }
  }
});

test("prefixes are kept until their room is needed, and the one unused for longest goes first", () => {
  const storage = fakeStorage(), ranges = new Ranges(storage, { first: 16, remembered: 64, most: 1000 });
  const cached = (tokens: number[]): number => {
    const range = ranges.claim(tokens, tokens.length, false) as Range, { filled } = range;
    storage.fill(range, tokens.length);
    ranges.release(range);
    return filled;
  };
  assertEquals([run(100, 20), run(200, 20), run(100, 22), run(300, 20)].map(cached), [0, 0, 20, 0]);
  assertEquals([run(400, 20), run(100, 23), run(200, 20)].map(cached), [0, 22, 0]);
  assertEquals(storage.capacity, 64);
});
