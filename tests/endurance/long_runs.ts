// Loops that would show a leak. Each returns the function for one round.

import { join } from "node:path";
import process from "node:process";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { temporaryFolder } from "../support/subprocess.ts";
import { liveAllocations } from "./leaks.ts";
import { mixedRequests } from "./llm_requests.ts";

type Round = (round: number) => unknown;

function classifier(device: string): gb.Model {
  const model = gb.sequential([
    gb.layers.dense({ units: 32, activation: "relu", inputShape: [16] }),
    gb.layers.dense({ units: 4 }),
  ]);
  model.compile({ optimizer: "adam", loss: "sparseCategoricalCrossentropy", device });
  return model;
}

export const longRuns: Record<
  string,
  { rounds: number; start(device: string, folder: string): Round | Promise<Round> }
> = {
  "training steps": {
    rounds: 100_000,
    start(device) {
      const model = classifier(device), optimizer = gb.adam();
      const step = gb.jit((x) =>
        optimizer.minimize(() => gb.crossEntropy(model.apply(x), x.slice([0, 0], [8, 4]).argMax(1)))
      );
      return () => void step(gb.randn([8, 16], { device }));
    },
  },
  "eager ops with no dispose": {
    rounds: 1_000_000,
    start(device) {
      let x = gb.zeros([256], { device });
      return (round) => {
        x = x.add(1);
        if (round % 9973 === 0) assertEquals(x.max().item(), round + 1);
      };
    },
  },
  "load, predict and drop": {
    rounds: 1_000,
    async start(device, folder) {
      const path = join(folder, "model.safetensors"), x = gb.randn([3, 16]), model = classifier(device);
      await model.save(path);
      const expected = (await model.predict(x)).data();
      return async () => assertEquals((await (await gb.loadModel(path, { device })).predict(x)).data(), expected);
    },
  },
  "language model requests": { rounds: 1_000, start: mixedRequests },
  "different input shapes": {
    rounds: 10_000,
    start(device) {
      const total = gb.jit((x) => x.matmul(x.transpose()).sum());
      return (round) => {
        // Every stretch of rounds has the same spread of sizes.
        const mixed = round * 7919 % 10_000, rows = 1 + mixed % 100, columns = 1 + Math.floor(mixed / 100);
        assertEquals(total(gb.ones([rows, columns], { device })).item(), rows * rows * columns);
      };
    },
  },
};

export interface Sample {
  /** Of the process, in MiB, and the native allocations that are still reachable. */
  resident: number;
  allocations: number;
}

/** Samples memory after each quarter of the rounds, and asserts that it holds no more at the end than halfway. */
export async function longRun(name: string, device: string, rounds: number): Promise<Sample[]> {
  using folder = temporaryFolder();
  const round = await longRuns[name].start(device, folder.path);
  const samples: Sample[] = [];
  for (let i = 0; i < rounds; i++) {
    // Awaiting only when there is something to wait for keeps the other loops synchronous.
    const pending = round(i);
    if (pending) await pending;
    if ((i + 1) % (rounds / 4) !== 0) continue;
    samples.push({ resident: Math.round(process.memoryUsage().rss / 2 ** 20), allocations: liveAllocations(device) });
  }
  const [, half, , end] = samples;
  assert(end.allocations <= half.allocations * 1.1 + 8, JSON.stringify(samples));
  return samples;
}
