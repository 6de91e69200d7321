// Sorting and searching against JavaScript's own, at sizes that reach each of the kernels' methods.

import { test } from "node:test";
import { assertEquals } from "@std/assert";
import { assertFails, flat } from "../support/close.ts";
import { numbers } from "../support/fixtures.ts";
import * as gb from "gabbro";

const rank = (a, b) => a < b ? -1 : a > b ? 1 : Number(a !== a) - Number(b !== b);
const special = [NaN, -0, 0, Infinity, -Infinity, 2 ** -149, -3e38];

/** Seeded, with many ties. */
function sample(seed, size, dtype) {
  const drawn = numbers(seed, { shape: [size], low: -size, high: size, whole: true });
  if (dtype === "i64") return BigInt64Array.from(drawn, (n) => BigInt(n >> 2) * 2n ** 44n + BigInt(n & 1));
  if (dtype === "i32") return Int32Array.from(drawn, (n) => Math.imul(n, 0x01000193));
  return Float32Array.from(drawn, (n) => n % 5 === 0 ? special[Math.abs(n) % special.length] : n / 7);
}

test("sort and topK are stable for every length, dtype and direction", () => {
  for (const dtype of ["f32", "i32", "i64"]) {
    for (const size of [1, 2, 17, 96, 97, 2047, 2048, 90_000]) {
      const values = sample(size, size, dtype), x = gb.tensor(values), rows = gb.stack([x.flip(), x]);
      for (const sign of [1, -1]) {
        const expected = new Int32Array(values.keys()).sort((i, j) => sign * rank(values[i], values[j]) || i - j);
        const found = gb.argSort(rows, { descending: sign < 0 }).slice([1]).data();
        assertEquals(found.findIndex((at, i) => at !== expected[i]), -1, `${size} of ${dtype}`);
        const k = Math.min(size, 40);
        assertEquals(gb.topK(x, k, { largest: sign < 0 }).indices.data(), expected.slice(0, k));
      }
    }
  }
});

test("searchSorted counts the elements before each value", () => {
  for (const dtype of ["f32", "i64"]) {
    for (const size of [1, 2, 3, 31, 32, 33, 64, 5000]) {
      const sorted = sample(size, size, dtype).sort(rank), wanted = sample(size, Math.min(50, 2 * size), dtype);
      for (const [side, limit] of [["left", 0], ["right", 1]]) {
        const expected = Array.from(wanted, (value) => sorted.filter((each) => rank(each, value) < limit).length);
        assertEquals(
          flat(gb.searchSorted(gb.tensor(sorted), gb.tensor(wanted), { side })),
          expected,
          `${size} ${side}`,
        );
      }
    }
  }
});

test("a median is NumPy's, even between infinite or huge elements", () => {
  const rows = gb.tensor([[1, 2, Infinity, Infinity], [3e38, 3e38, 3.2e38, 1], [-Infinity, 1, 3, Infinity]]);
  assertEquals(flat(rows.median(1)), [Infinity, Math.fround(3e38), 2]);
});

test("ranking refuses what has no answer", () => {
  assertFails(() => gb.median(gb.zeros([2, 0]), 1), "invalid_argument", /empty axis/);
  assertFails(() => gb.quantile(gb.ones([3]), 50), "invalid_argument", /q must be a finite number from 0 to 1/);
  assertFails(() => gb.sort(gb.ones([3]), 0), "invalid_argument", /options must be an object/);
  assertFails(() => gb.searchSorted(gb.ones([2, 3]), gb.ones([3, 3])), "shape_mismatch", /a row for each row/);
});

test("unique and nonzero agree with a walk over the elements", () => {
  for (const shape of [[], [0, 2], [1], [40], [3, 1], [4, 3, 5], [2, 1, 7, 2]]) {
    const values = numbers(shape.length, { shape, low: -6, high: 4, whole: true }).map((n) => Math.max(0, n / 2));
    const x = gb.tensor(values, { shape });
    const placeOf = (position) => shape.map((size, axis) => Math.floor(position / x.strides[axis]) % size);
    assertEquals(flat(gb.nonzero(x)), values.flatMap((value, position) => value ? placeOf(position) : []));
    assertEquals(flat(gb.unique(x)), [...new Set(values)].sort(rank));
  }
});
