import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { assert, assertEquals, assertStrictEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { testDevices } from "../support/devices.ts";
import { settledMemory } from "../support/memory.ts";
import { temporaryFolder } from "../support/subprocess.ts";
import { assertRefused, classes, classifier, contents, quiet, sparse } from "./support.ts";

/** Starts a fit that only an abort or an error ends, and resolves in the middle of its first epoch. */
async function endlessFit(model, options = {}) {
  const underWay = Promise.withResolvers();
  const lrFactor = ({ step }) => (step === 8 && setTimeout(underWay.resolve), 1);
  const fit = model.fit(...classes(4096), {
    epochs: 1e9,
    batchSize: 8,
    callbacks: [{ lrFactor }],
    ...options,
    ...quiet,
  });
  await Promise.race([underWay.promise, fit]);
  return { fit };
}

for (const device of testDevices) {
  test(`two models that train at once end as each does alone, beside failing predictions, on ${device}`, async () => {
    const start = (seed) => {
      gb.seed(seed);
      const model = classifier({ device });
      return () =>
        model.fit(...data, { epochs: 3, batchSize: 8, shuffle: false, ...quiet }).then(() => contents(model.weights()));
    };
    const data = classes(64);
    const alone = [await start(1)(), await start(2)()];
    // A bad id holds back writes on its device until it is reported, which must not cost the others a step.
    using lookup = gb.sequential([gb.layers.embedding({ inputDim: 1, outputDim: 1 })]).to(device);
    const disturb = async () => {
      for (let i = 0; i < 10; i++) await assertRefused(() => lookup.predict([1]), "index_out_of_range");
    };
    assertEquals((await Promise.all([start(1)(), start(2)(), disturb()])).slice(0, 2), alone);
  });

  test(`200 overlapping predictions each get their own answer or error, on ${device}`, async () => {
    const table = (shape) => gb.arange(shape[0]).mul(10);
    using model = gb.sequential([gb.layers.embedding({ inputDim: 300, outputDim: 1, embeddingsInitializer: table })]);
    model.to(device);
    const idsOf = (i) => i % 50 === 7 ? [300] : [i, i + 1, i + 2].slice(0, 1 + i % 3);
    const calls = Array.from({ length: 200 }, (_, i) => model.predict(idsOf(i), { batchSize: 2 }));
    (await Promise.allSettled(calls)).forEach(({ value, reason }, i) => {
      assertEquals(reason?.code ?? flat(value), i % 50 === 7 ? "index_out_of_range" : idsOf(i).map((id) => 10 * id));
    });
  });

  test(`predict, evaluate and save work during fit, and an abort ends it, on ${device}`, async () => {
    using folder = temporaryFolder();
    using model = classifier({ device });
    const controller = new AbortController(), [x, y] = classes(8), path = join(folder.path, "model");
    const { fit } = await endlessFit(model, { signal: controller.signal });
    // Both see the weights of one moment, between two steps.
    const [prediction] = await Promise.all([model.predict(x), model.save(path)]);
    using saved = await gb.loadModel(path, { device: "cpu" });
    assertClose(await saved.predict(x), prediction, 1e-5);
    const steps = Object.entries(contents(saved.optimizer.state(saved.weights()))).filter(([name]) =>
      /step$/.test(name)
    );
    assertEquals(new Set(steps.map(([, [count]]) => count)).size, 1);
    assert(Number.isFinite((await model.evaluate(x, y)).loss));
    await assertRefused(() => model.fit(x, y, quiet), "invalid_state", /is training/);
    assertFails(() => model.compile({ loss: sparse }), "invalid_state");

    controller.abort("enough");
    assertStrictEquals((await assertRefused(() => fit, "aborted")).cause, "enough");
    const stopped = contents(model.weights());
    await sleep(20);
    assertEquals(contents(model.weights()), stopped);
    assert(Number.isFinite((await model.fit(x, y, { batchSize: 8, ...quiet })).loss[0]));
  });

  test(`dispose during fit and predict rejects them, on ${device}`, async () => {
    const model = classifier({ device });
    const { fit } = await endlessFit(model);
    const prediction = model.predict(gb.zeros([4096, 4]), { batchSize: 8 });
    model.dispose();
    model.dispose();
    await Promise.all([assertRefused(() => fit, "disposed"), assertRefused(() => prediction, "disposed")]);
    await assertRefused(() => model.predict([[1, 2, 3, 4]]), "disposed");
    await assertRefused(() => model.save("never-written"), "disposed");
  });
}

test("a signal that is already aborted changes nothing", async () => {
  const model = classifier(), before = contents(model.weights()), [x, y] = classes(8), signal = AbortSignal.abort();
  await assertRefused(() => model.fit(x, y, { signal }), "aborted");
  await assertRefused(() => model.evaluate(x, y, { signal }), "aborted");
  await assertRefused(() => model.predict(x, { signal }), "aborted");
  assertEquals(contents(model.weights()), before);
});

test("a call keeps the data that it was given, whatever the caller then does with it", async () => {
  const model = classifier(), [x, y] = classes(100);
  const expected = [await model.evaluate(x, y), flat(await model.predict(x))];
  const calls = [model.evaluate(x, y), model.predict(x).then(flat)];
  x.assign(gb.zeros(x.shape));
  y.dispose();
  assertEquals(await Promise.all(calls), expected);
});

test("fit and predict leave no tensor behind, and dispose frees all that a model owns", async () => {
  using folder = temporaryFolder();
  const x = gb.tensor([[1, 2, 0], [3, 4, 5], [1, 0, 0], [2, 2, 2]]), y = gb.tensor([0, 1, 1, 0]);
  const use = async (model) => {
    const callbacks = [
      gb.callbacks.earlyStopping({ patience: 9 }),
      gb.callbacks.checkpoint({ path: join(folder.path, "m") }),
    ];
    await model.fit(x, y, {
      epochs: 2,
      batchSize: 2,
      validationSplit: 0.25,
      classWeight: { 1: 2 },
      callbacks,
      ...quiet,
    });
    await model.fit([[x, y]], quiet);
    await model.fit(x, [0, 1, 2, 3], quiet).catch(() => {});
    await model.evaluate(x, y);
    (await model.predict(x, { batchSize: 3 })).dispose();
  };
  const before = settledMemory("cpu");
  const model = gb.sequential([
    gb.layers.embedding({ inputDim: 6, outputDim: 2, maskZero: true }),
    gb.layers.bidirectional({ layer: gb.layers.lstm({ units: 2 }) }),
    gb.layers.batchNorm(),
    gb.layers.dense({ units: 2 }),
  ]).compile({ loss: sparse, dtype: "f16", device: "cpu" });
  await use(model);
  const warm = gb.memory("cpu").tensors;
  await use(model);
  assertEquals(gb.memory("cpu").tensors, warm);
  using loaded = await gb.loadModel(join(folder.path, "m"), { device: "cpu" });
  await use(loaded);
  for (const each of [model, loaded]) each.dispose();
  assertEquals([gb.memory("cpu").tensors, gb.memory("cpu").bytes], [before.tensors, before.bytes]);
  assertEquals([x.size, y.size], [12, 4]);
});
