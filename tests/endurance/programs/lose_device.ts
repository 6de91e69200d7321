// Trains until the Vulkan device is lost, which GABBRO_VULKAN_LOSE_AFTER arranges. Argument: "sync" or "queued".

import assert from "node:assert";
import process from "node:process";
import * as gb from "gabbro";
import { inBackground } from "../../../src/ops/read.ts";

const isLost = (error) => error instanceof gb.GabbroError && error.code === "device_lost";
const device = "vulkan";
let w, step;
await assert.rejects(async () => {
  w = gb.param([1, 2, 3], { device });
  const optimizer = gb.sgd();
  step = gb.jit(() => optimizer.minimize(() => w.square().sum()));
  for (let i = 0; i < 1000; i++) {
    const loss = process.argv[2] === "sync" ? step().item() : (await inBackground(step).read())[0];
    assert(Math.abs(loss - 14 * 0.998 ** (2 * i)) < 1e-3, `step ${i} gave ${loss}`);
  }
}, isLost);
assert.throws(() => gb.ones([], { device }).item(), isLost);
w?.dispose();
step?.dispose();
assert.strictEqual(gb.ones([3]).sum().item(), 3);
