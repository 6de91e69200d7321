import { copyFileSync, mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { assert, assertEquals, assertNotEquals } from "@std/assert";
import * as gb from "gabbro";
import { flat } from "../support/close.ts";
import { testDevices } from "../support/devices.ts";
import { scratch } from "../support/files.ts";
import { mustRun, scriptCommand } from "../support/subprocess.ts";
import { outcome, randomRun } from "./random_run.ts";
import { assertRefused, classes, classifier, climber, contents, height, quiet } from "./support.ts";

const { checkpoint, earlyStopping } = gb.callbacks;
const range = (from, to) => Array.from({ length: to - from }, (_, i) => from + i);
const resume = (model) => ({ initialEpoch: model.completedEpochs });

function freshFolder(path) {
  rmSync(path, { recursive: true, force: true });
  mkdirSync(path);
  return path;
}

async function unbrokenRun(seed, folder, device?) {
  const { model, fit, choose } = randomRun(seed, freshFolder(folder), device);
  const history = { ...await fit(model) }, end = await outcome(model, folder);
  model.dispose();
  return { history, end, choose };
}

for (const device of testDevices) {
  test(`a random run ends with the same bits from any of its checkpoints, on ${device}`, async () => {
    using root = scratch();
    for (const seed of range(0, device === "cpu" ? 24 : 2)) {
      const folder = root.file("run"), { history, end, choose } = await unbrokenRun(seed, folder, device);
      for (const name of ["best", `${1 + choose.below(end.epochs)}`, `${end.epochs}`]) {
        const { fit } = randomRun(seed, folder, device);
        gb.seed(12345);
        using model = await gb.loadModel(join(folder, name), { device });
        const done = model.completedEpochs, rest = await fit(model, resume(model));
        assertEquals(await outcome(model, folder), end, `seed ${seed}, from ${name}`);
        for (const [key, values] of Object.entries(rest)) assertEquals(values, history[key].slice(done));
      }
    }
  });
}

test("a random run that is cut off after any step ends with the same bits in a new process", async () => {
  using root = scratch();
  const seeds = range(100, 124), expected = [];
  for (const seed of seeds) {
    const folder = root.file(`${seed}`), { end, choose } = await unbrokenRun(seed, folder);
    const { model, fit } = randomRun(seed, freshFolder(folder)), path = join(folder, "interrupted");
    const [epoch, batch] = [choose.below(end.epochs), choose.below(3)], cut = new Error("cut off");
    const cutOff = (saving) => Promise.resolve(saving).then(() => Promise.reject(cut));
    const interruption = choose.pick(
      { onBatchEnd: (at) => at === batch && model.completedEpochs === epoch && cutOff(model.save(path)) },
      { onEpochEnd: (at) => at === epoch && cutOff(model.save(path)) },
      {
        onEpochBegin: (at) =>
          at === epoch && cutOff(epoch ? copyFileSync(join(folder, `${at}`), path) : model.save(path)),
      },
    );
    assert(await fit(model, {}, interruption).catch((error) => error) === cut);
    expected.push(end);
    model.dispose();
  }
  const { stdout } = await mustRun(scriptCommand(new URL("programs/resume.ts", import.meta.url), root.path, ...seeds));
  JSON.parse(stdout).forEach((end, i) => assertEquals(end, expected[i], `seed ${seeds[i]}`));
});

const noisy = (seed) => (gb.seed(seed), classifier({}, gb.layers.dropout({ rate: 0.3 }), gb.layers.batchNorm()));

test("a run goes on from the step where it was aborted, or where another task saved it", async () => {
  using folder = scratch();
  // More batches than are summed in f32 at a time.
  const data = classes(2400), options = { epochs: 2, batchSize: 4, ...quiet }, unbroken = noisy(1);
  const { loss } = await unbroken.fit(...data, options);
  for (const stepToAbort of [3, 300]) {
    const model = noisy(1), controller = new AbortController();
    let saving;
    const interrupt = () => {
      saving = model.save(folder.file("during"));
      controller.abort();
    };
    const callbacks = [{ lrFactor: ({ step }) => (step === stepToAbort && queueMicrotask(interrupt), 1) }];
    await assertRefused(() => model.fit(...data, { ...options, callbacks, signal: controller.signal }), "aborted");
    await Promise.all([saving, model.save(folder.file("after"))]);
    const loaded = await Promise.all(
      ["during", "after"].map((name) => gb.loadModel(folder.file(name), { device: "cpu" })),
    );
    for (const each of [model, ...loaded]) {
      assertEquals((await each.fit(...data, { ...options, ...resume(each) })).loss, loss);
      assertEquals(contents(each.weights()), contents(unbroken.weights()));
    }
  }
});

test("an epoch that is resumed from a file has the auc of all its batches", async () => {
  using folder = scratch();
  gb.seed(1);
  const x = gb.randn([400, 2]), y = x.sum(1).add(gb.randn([400])).greater(0), options = { batchSize: 4, ...quiet };
  const fresh = () => {
    gb.seed(2);
    const model = gb.sequential([gb.layers.dense({ units: 1, inputShape: [2] })]);
    return model.compile({ loss: "binaryCrossentropy", metrics: ["auc"], device: "cpu" });
  };
  const { auc } = await fresh().fit(x, y, options), model = fresh();
  const onBatchEnd = (batch) => batch === 40 ? model.save(folder.file("during")) : undefined;
  await model.fit(x, y, { ...options, callbacks: [{ onBatchEnd }] });
  const loaded = await gb.loadModel(folder.file("during"), { device: "cpu" });
  assertEquals((await loaded.fit(x, y, { ...options, ...resume(loaded) })).auc, auc);
});

test("a loaded model that is not resumed draws from the program's stream, and resuming never rewinds that", async () => {
  using folder = scratch();
  const data = classes(16), model = noisy(1), load = () => gb.loadModel(folder.file("model"), { device: "cpu" });
  await model.fit(...data, quiet);
  await model.save(folder.file("model"));
  const trained = async (seed, loaded) => {
    gb.seed(seed);
    await loaded.fit(...data, quiet);
    return contents(loaded.weights());
  };
  assertNotEquals(await trained(2, await load()), await trained(3, await load()));
  assertEquals(await trained(1, await load()), await trained(1, model));
  const draws = [];
  for (let i = 0; i < 4; i++) {
    await (await load()).fit(...data, { epochs: 2, initialEpoch: 1, ...quiet });
    draws.push(gb.rand([]).item());
  }
  assertEquals(new Set(draws).size, 4);
});

test("fits that follow one another continue one stream", async () => {
  const data = classes(16), whole = noisy(1);
  await whole.fit(...data, { epochs: 2, ...quiet });
  const next = gb.rand([]).item(), parts = noisy(1);
  for (let i = 0; i < 2; i++) await parts.fit(...data, quiet);
  assertEquals([contents(parts.weights()), gb.rand([]).item()], [contents(whole.weights()), next]);
});

test("a fit's shuffles, dropout and iterable do not depend on what else draws meanwhile", async () => {
  const data = classes(32);
  async function* batches() {
    for (let i = 0; i < 3; i++) {
      await sleep(1);
      yield [gb.randn([8, 4]), data[1].slice([0], [8])];
    }
  }
  const start = async (seed, ...source) => {
    const model = noisy(seed);
    await model.fit(...source, { epochs: 3, callbacks: [{ onEpochEnd: () => sleep(1) }], ...quiet });
    return contents(model.weights());
  };
  const alone = [await start(1, ...data), await start(2, batches)], drawn = [];
  const timer = setInterval(() => drawn.push(flat(gb.rand([1]))), 0);
  const together = await Promise.all([start(1, ...data), start(2, batches)]).finally(() => clearInterval(timer));
  assert(drawn.length > 0);
  assertEquals(together, alone);
});

test("a resumed checkpoint keeps a better file, even from a later epoch, and replaces a missing one", async () => {
  using folder = scratch();
  const best = folder.file("best"), each = checkpoint({ path: (done) => folder.file(`${done}`) });
  const callbacks = [each, checkpoint({ path: best, monitor: "valLoss" })];
  await climber().fit(callbacks, 5);
  const bestAfterResuming = async (done) => {
    const model = await gb.loadModel(folder.file(`${done}`), { device: "cpu" });
    await climber({ model }).fit(callbacks, done + 1, resume(model));
    return height(await gb.loadModel(best));
  };
  assertEquals([await bestAfterResuming(4), await bestAfterResuming(1)], [3, 3]);
  rmSync(best);
  assert(await bestAfterResuming(4) >= 4);
});

test("patience carries over to a fit that resumes, unless it has run out already", async () => {
  const { model, fit } = climber(), callbacks = [earlyStopping({ patience: 3, restoreBest: false })];
  await fit(callbacks, 5);
  assertEquals((await fit(callbacks, 99, resume(model))).loss.length, 1);
  assertEquals((await fit(callbacks, 99, resume(model))).loss.length, 4);
});

test("a fit that counts on its epochs with other data keeps what it learns", async () => {
  const { model, fit } = climber(), callbacks = [earlyStopping({ patience: 1 })];
  await fit(callbacks, 3);
  await fit(callbacks, 99, { ...resume(model), validationData: [[[1]], [10]] });
  assertEquals(height(model), 10);
});

test("without initialEpoch, a checkpoint keeps a better file only for a model that trains on with its data", async () => {
  using folder = scratch();
  const path = folder.file("best"), callbacks = [checkpoint({ path, monitor: "valLoss" })];
  const load = () => gb.loadModel(path, { device: "cpu" });
  await climber().fit(callbacks, 5);
  await climber({ model: await load() }).fit(callbacks, 2);
  assertEquals(height(await load()), 3);
  await climber({ model: await load() }).fit(callbacks, 2, { validationData: [[[1]], [10]] });
  assertEquals(height(await load()), 5);
  await climber().fit(callbacks, 1);
  assertEquals(height(await load()), 1);
});
