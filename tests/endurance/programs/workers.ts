// Four Workers use the library together, each with its own settings, and are terminated in mid-call.
// Arguments: the device and the number of rounds.

import assert from "node:assert";
import { once } from "node:events";
import process from "node:process";
import { setTimeout } from "node:timers/promises";
import { isMainThread, parentPort, Worker, workerData } from "node:worker_threads";
import * as gb from "gabbro";
import { inBackground } from "../../../src/ops/read.ts";
import { liveAllocations } from "../leaks.ts";

function train(device: string, seed: number): number {
  gb.seed(seed);
  const w = gb.param(gb.randn([16, 4], { device })), x = gb.randn([8, 16], { device });
  const optimizer = gb.adam();
  const step = gb.jit(() => optimizer.minimize(() => gb.dropout(x, 0.5).matmul(w).square().mean()));
  for (let i = 0; i < 30; i++) step();
  return w.sum().item();
}

if (isMainThread) {
  const [device, rounds] = [gb.zeros([], { device: process.argv[2] }).device, Number(process.argv[3])];
  const expected = [0, 1, 2, 3].map((seed) => train(device, seed));
  for (let round = 0; round < rounds; round++) {
    await Promise.all(expected.map(async (sum, seed) => {
      const worker = new Worker(new URL(import.meta.url), { workerData: { device, seed } });
      assert.deepStrictEqual(await once(worker, "message"), [sum]);
      await setTimeout(5 * seed + round % 7);
      await worker.terminate();
    }));
    assert.deepStrictEqual([gb.defaultDtype(), gb.defaultDevice(), train(device, 0)], ["f32", "cpu", expected[0]]);
  }
  // A Worker's thread frees its tensors as it ends, which may be a little after terminate() resolves.
  const hoarded = () => liveAllocations(device) >= 5000;
  for (let tries = 0; hoarded() && tries < 200; tries++) await setTimeout(50);
  assert(!hoarded(), "the Workers' tensors were not freed");
} else {
  const { device, seed } = workerData;
  const sum = train(device, seed);
  const hoard = Array.from({ length: 5000 }, () => gb.tensor([1], { device }));
  const a = gb.randn([96, 96], { device });
  gb.setDefaultDtype("f16");
  gb.setDefaultDevice(device);
  parentPort?.postMessage(sum);
  while (hoard.length > 0) {
    // Deno does not end a Worker that never yields.
    for (let i = 0; i < 20 * (seed % 2); i++) gb.scope(() => a.matmul(a).sum().item());
    await gb.scope(() => inBackground(() => a.matmul(a).matmul(a))).read();
  }
}
