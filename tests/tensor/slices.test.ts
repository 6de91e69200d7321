// A write to a large tensor copies its few small views in place of itself.

import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { seededUniform } from "../../src/testing/case.ts";
import { assertClose, flat } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import { settledMemory } from "../support/memory.ts";

const [rows, columns] = [4096, 64];
const counting = () => gb.arange(rows * columns, { dtype: "f32" }).reshape([rows, columns]).add(0);

deviceTest("an assignment beside small views leaves one copy of the tensor, and the views as they were", (device) => {
  const buffer = counting(), patch = gb.zeros([3, columns]), before = settledMemory(device).bytes;
  const views = [buffer.slice([1], [3]), buffer.slice([0, 5], [4, 6]).transpose().flip(1)];
  const values = views.map(flat);
  buffer.assign(patch, { start: 0 });
  assertEquals([views.map(flat), flat(buffer.slice([0], [3]))], [values, flat(patch)]);
  assert(gb.memory(device).bytes - before < buffer.size, "the buffer was copied");
});

test("views of any kind keep their values through any assignments", () => {
  const next = seededUniform("slices"), below = (end: number) => Math.floor(next() * end);
  const buffer = counting(), held: { view: gb.Tensor; values: number[] }[] = [];
  const corner = (x: gb.Tensor) => gb.scope(() => flat(x.slice([0, 0], [4, 4])));
  const views = [
    (at: number) => buffer.slice([at], [at + 4]),
    (at: number) => buffer.slice([0, at]).transpose(),
    (at: number) => buffer.slice([at], [at + 1]).broadcastTo([5, columns]),
    () => buffer.detach(),
    () => held.length > 0 ? held[below(held.length)].view.flip(1) : buffer.flip(),
  ];
  const jitted = gb.jit(() => void buffer.assign(buffer.add(1)));
  const writes = [
    () => gb.scope(() => void buffer.assign(gb.rand([8, columns]), { start: 0 })),
    () => gb.scope(() => void buffer.assign(buffer.slice([4], [12]).mul(2), { start: 0 })),
    () => buffer.assign(buffer.slice([8], [16]), { start: 0 }),
    jitted,
  ];
  for (let round = 0; round < 150; round++) {
    for (let count = below(4); count > 0; count--) {
      const view = views[next() < 0.6 ? 0 : below(views.length)](below(8));
      held.push({ view, values: corner(view) });
    }
    while (held.length > 5) held.splice(below(held.length), 1)[0].view.dispose();
    if (held.length > 0 && next() < 0.2) {
      const written = held[below(held.length)], own = corner(buffer);
      gb.scope(() => void written.view.assign(written.view.neg()));
      written.values = written.values.map((value) => -value);
      assertEquals(corner(buffer), own);
    } else writes[below(writes.length)]();
    for (const { view, values } of held) assertEquals(corner(view), values, `round ${round}`);
  }
});

test("a view that a tape or a jitted function holds still serves after its source is assigned", () => {
  const buffer = counting(), w = gb.param(gb.ones([2, columns]));
  const [taped, captured] = [buffer.slice([2], [4]), buffer.slice([4], [8], [2])], values = [taped, captured].map(flat);
  const loss = gb.withGradTape(() => taped.mul(w).sum()), jitted = gb.jit(() => captured.add(0));
  jitted();
  buffer.assign(gb.zeros([8, columns]), { start: 0 });
  assertClose(gb.backward(loss).get(w), values[0], 0);
  assertClose(jitted(), values[1], 0);
});
