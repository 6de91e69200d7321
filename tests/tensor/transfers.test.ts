// Large arrays into tensors and out again, and assignments whose graphs are kept.

import { test } from "node:test";
import { assertEquals, assertRejects } from "@std/assert";
import * as gb from "gabbro";
import { flat } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import { settledMemory } from "../support/memory.ts";

const specials = [
  0,
  -0,
  NaN,
  Infinity,
  1e300,
  -1e300,
  1e-40,
  1e-46,
  1 + 2 ** -24,
  1 + 3 * 2 ** -24,
  2 ** 128 - 2 ** 103,
];

deviceTest("doubles are rounded as a Float32Array rounds them", () => {
  for (const length of [2051, 150_001]) {
    const all = new Float64Array(length + 1).map((_, i) => i % 5 === 0 ? specials[i % specials.length] : Math.tan(i));
    const doubles = all.subarray(1), floats = new Float32Array(doubles);
    assertEquals(flat(gb.tensor(doubles)), [...floats]);
    const halves = gb.tensor(doubles, { dtype: "bf16", shape: [1, length] });
    assertEquals([halves.dtype, halves.shape], ["bf16", [1, length]]);
    assertEquals(flat(halves), flat(gb.tensor(floats, { dtype: "bf16" })));
  }
});

test("bytes go in and come out whole, however many threads copy them", () => {
  const bytes = new Uint8Array(1_000_003).map((_, i) => i * 7 % 251);
  for (const threads of [1, 3]) {
    const before = gb.setThreads(threads), read = gb.tensor(bytes).slice([5]).data();
    gb.setThreads(before);
    assertEquals([read.length, read.findIndex((byte, i) => byte !== bytes[i + 5])], [bytes.length - 5, -1]);
  }
});

test("a large read gives the contents at its call, or the failure behind them, and keeps no memory", async () => {
  const x = gb.arange(200_001), wrong = gb.full([x.size], x.size, { dtype: "i32" }), before = settledMemory().bytes;
  const reading = x.read();
  gb.scope(() => void x.assign([-1], { start: 7 }));
  const [values, later] = [await reading, await x.read()];
  assertEquals([values.length, values.findIndex((value, i) => value !== i), later[7]], [x.size, -1, -1]);
  const take = gb.jit((at: gb.Tensor) => x.take(at));
  await assertRejects(
    async () => {
      using taken = take(wrong);
      await taken.read();
    },
    gb.GabbroError,
    "200001",
  );
  take.dispose();
  assertEquals(gb.memory().bytes, before);
});

deviceTest("assignments of one signature each write their own values, at their own start", () => {
  const [a, b] = [gb.zeros([3, 2]), gb.zeros([3, 2])];
  for (const [i, target] of [a, b, a].entries()) target.assign([[i + 1, -i - 1]], { start: i });
  assertEquals([flat(a), flat(b)], [[1, -1, 0, 0, 3, -3], [0, 0, 2, -2, 0, 0]]);
  for (const i of [0, 1]) b.assign(gb.full([3, 1], 8 + i), { axis: 1, start: gb.tensor(i, { dtype: "i32" }) });
  assertEquals(flat(b), [8, 9, 8, 9, 8, 9]);
  const old = a.detach();
  a.assign(b);
  b.assign(old);
  b.assign(b);
  assertEquals([flat(a), flat(b)], [[8, 9, 8, 9, 8, 9], [1, -1, 0, 0, 3, -3]]);
});
