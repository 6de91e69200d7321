// Trains on a Vulkan driver that fails, and prints how that ended. Every number that it is given must be right.
// Argument: "sync" or "queued".

import assert from "node:assert";
import process from "node:process";
import * as gb from "gabbro";
import { inBackground } from "../../../src/ops/read.ts";

const device = "vulkan";
const held: { dispose(): void }[] = [];

/** A call that runs out of memory changes nothing, so it can be made again. */
function twice<Result>(fn: () => Result): Result {
  try {
    return fn();
  } catch (error) {
    if (error.code !== "out_of_memory") throw error;
    return fn();
  }
}

async function train(): Promise<void> {
  const w = twice(() => gb.param([1, 2, 3], { device })), optimizer = gb.sgd({ lr: 0.25 });
  // Large enough for a block of memory of its own, and with enough kernels for a command buffer of its own.
  const ones = twice(() => gb.ones([2 ** 17, 3], { device }));
  const spread = (x: gb.Tensor) => ones.mul(x).mean(0);
  const step = gb.jit(() => optimizer.minimize(() => spread(spread(w)).square().sum()));
  held.push(w, ones, step);
  for (let i = 0; i < 3; i++) {
    const loss = twice(process.argv[2] === "sync" ? step : () => inBackground(step));
    const [value] = process.argv[2] === "sync" ? twice(() => loss.data()) : await loss.read();
    assert.strictEqual(value, 14 / 4 ** i);
  }
}

const ending = await train().then(() => "finished", (error) => {
  if (!(error instanceof gb.GabbroError)) throw error;
  return error.code;
});
if (ending === "device_lost") assert.throws(() => gb.ones([], { device }).item(), { code: "device_lost" });
for (const each of held) each.dispose();
assert.strictEqual(gb.ones([3]).sum().item(), 3);
console.log(ending);
