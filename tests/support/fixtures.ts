// Reads what tools/op_fixtures.py records.

import { readFileSync } from "node:fs";

export function readFixtures(name: string) {
  const text = readFileSync(new URL(`../fixtures/${name}.jsonl`, import.meta.url), "utf8");
  return text.trim().split("\n").map((line) => JSON.parse(line));
}

/** The same numbers as the script's function of this name. */
export function numbers(seed: number, { shape, low = -2, high = 2, whole = false, values }): number[] {
  if (values) return values.map(Number);
  const grain = whole ? 1 : 256;
  let state = seed * 7919 + 1;
  return Array.from({ length: shape.reduce((size, each) => size * each, 1) }, () => {
    state = state * 48271 % 2147483647;
    return low + state % Math.round((high - low) * grain) / grain;
  });
}
