import { assertEquals, assertThrows } from "@std/assert";
import * as gb from "gabbro";
import { exchanged } from "../../src/graph/dispatch.ts";
import { readBytes, writeBytes } from "../../src/graph/storage.ts";
import type { Exchange } from "../../src/graph/trace.ts";
import { deviceTest } from "../support/each_device.ts";

/** Adds 100 in place, as another process might, and notes what happens to it. */
function noting(name: string, log: string[]): Exchange {
  return {
    run(x): gb.Tensor {
      const values = new Float32Array(x.size);
      readBytes(name, x, 0, values);
      writeBytes(name, x, 0, values.map((value) => value + 100));
      log.push(name);
      return x;
    },
    abandon: () => log.push(`${name} abandoned`),
  };
}

deviceTest("a replay makes every exchange once and in order, and changes no other tensor", () => {
  const log: string[] = [], fixed = gb.tensor([1, 2]);
  const step = gb.jit((x) => {
    const doubled = x.mul(2), first = exchanged("test", doubled, noting("first", log));
    exchanged("test", x, noting("unread", log));
    const ofFixed = exchanged("test", fixed.cumsum(0), noting("invariant", log));
    const ofNumber = exchanged("test", gb.full([], 5), noting("number", log));
    return gb.concat([first, doubled, ofFixed, x.add(ofNumber)]);
  });
  const x = gb.tensor([3, 4]);
  for (let run = 0; run < 3; run++) {
    assertEquals(step(x).toArray(), [106, 108, 6, 8, 101, 103, 108, 109]);
    assertEquals(log.splice(0), ["first", "unread", "invariant", "number"]);
  }
});

deviceTest("a run that fails abandons its next exchange, and assigns nothing", () => {
  const log: string[] = [], state = gb.zeros([1]);
  const step = gb.jit((index) => {
    state.assign(state.add(1));
    const first = exchanged("test", gb.ones([2]).cumsum(0).take(index), noting("first", log));
    return exchanged("test", first, noting("second", log));
  });
  assertThrows(() => step(gb.tensor([7], { dtype: "i32" })), gb.GabbroError, "out of range");
  assertEquals([log.length, log[0].endsWith("abandoned"), state.item()], [1, true, 0]);
});
