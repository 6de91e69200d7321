// Fails each native allocation, host or device, in turn.

import { join } from "node:path";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { library } from "../../src/native/library.ts";
import { flat } from "../support/close.ts";
import { temporaryFolder } from "../support/subprocess.ts";
import { liveAllocations } from "./leaks.ts";

interface Trial {
  /** What is sabotaged. */
  attempt(): unknown;
  /** With memory back: asserts that all is as if the attempt had either succeeded or never been made. */
  check(failed: boolean): unknown;
}

/** Returns how many attempts failed. Every `stride`th allocation fails once, and then with all that follow it. */
async function failInTurn(device: string, stride: number, setUp: () => Trial | Promise<Trial>): Promise<number> {
  const native = library();
  async function trial(skip: number, count: number): Promise<[failed: boolean, allocations: number]> {
    const { attempt, check } = await setUp();
    native.fail_allocations(skip, count, 0);
    const error = await (async () => void await attempt())().catch((error) => error);
    const allocations = native.fail_allocations(0, 0, 0);
    if (error) assertEquals(error.code, "out_of_memory", `allocation ${skip}: ${error.stack}`);
    await check(Boolean(error));
    return [Boolean(error), allocations];
  }

  await trial(2 ** 30, 1);
  const [, allocations] = await trial(2 ** 30, 1);
  const before = liveAllocations(device);
  let failures = 0;
  for (let skip = 0; skip < allocations; skip += stride) {
    for (const count of [1, 2 ** 30]) failures += Number((await trial(skip, count))[0]);
  }
  const leaked = liveAllocations(device) - before;
  assert(
    failures >= allocations / stride / 2 && leaked <= 4,
    `${failures} of ${allocations} failed, and ${leaked} leaked`,
  );
  return failures;
}

function smallModel(device: string): gb.Model {
  gb.seed(1);
  const model = gb.sequential([
    gb.layers.dense({ units: 4, activation: "relu", inputShape: [3] }),
    gb.layers.dense({ units: 2 }),
  ]);
  model.compile({ optimizer: "adam", loss: "sparseCategoricalCrossentropy", device });
  return model;
}

const weightsOf = (model: gb.Model) => Object.values(model.weights()).map(flat);
const rows = [[1, 2, 3], [-1, 0, 2]], labels = [0, 1];

export function failTrainingStep(device: string, stride: number): Promise<number> {
  const start = () => {
    const w = gb.param([[1, 2], [3, 4], [5, 6]], { device }), optimizer = gb.adam({ lr: 0.1 });
    const step = gb.jit(() =>
      optimizer.minimize(() => gb.crossEntropy(gb.tensor(rows, { device }).matmul(w).tanh(), labels))
    );
    // The view makes the update copy on write.
    const view = w.detach();
    const dispose = () => [optimizer.forget([w]), ...[step, w, view].map((each) => each.dispose())];
    return {
      step,
      view,
      dispose,
      state: () => gb.scope(() => [w, ...Object.values(optimizer.state({ w }))].map(flat)),
    };
  };
  const untroubled = start();
  untroubled.step();
  return failInTurn(device, stride, () => {
    const { step, view, state, dispose } = start();
    return {
      attempt: () => step().dispose(),
      check(failed) {
        if (failed) step().dispose();
        assertEquals([state(), flat(view)], [untroubled.state(), [1, 2, 3, 4, 5, 6]]);
        dispose();
      },
    };
  });
}

export async function failFit(device: string, stride: number): Promise<number> {
  const fit = (model: gb.Model) => model.fit(rows, labels, { epochs: 1, shuffle: false, verbose: false });
  const untroubled = smallModel(device);
  const before = JSON.stringify(weightsOf(untroubled));
  await fit(untroubled);
  return failInTurn(device, stride, () => {
    const model = smallModel(device);
    return {
      attempt: () => fit(model),
      async check(failed) {
        if (failed && JSON.stringify(weightsOf(model)) === before) await fit(model);
        assertEquals(weightsOf(model), weightsOf(untroubled));
        model.dispose();
      },
    };
  });
}

export async function failSaveAndLoad(device: string, stride: number): Promise<number> {
  using folder = temporaryFolder();
  const path = join(folder.path, "model.safetensors");
  const older = smallModel(device), newer = smallModel(device);
  await newer.fit(rows, labels, { verbose: false });
  async function assertHolds(model: gb.Model): Promise<void> {
    using loaded = await gb.loadModel(path, { device });
    assertEquals(weightsOf(loaded), weightsOf(model));
  }
  const saves = await failInTurn(device, stride, async () => {
    await older.save(path);
    return { attempt: () => newer.save(path), check: (failed) => assertHolds(failed ? older : newer) };
  });
  await newer.save(path);
  return saves +
    await failInTurn(
      device,
      stride,
      () => ({
        attempt: async () => (await gb.loadModel(path, { device })).dispose(),
        check: () => assertHolds(newer),
      }),
    );
}
