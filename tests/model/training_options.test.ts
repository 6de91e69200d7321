// Penalties, smoothing, accumulation, averaging and gaps in the targets.

import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import { scratch } from "../support/files.ts";
import { numbers, readFixtures } from "../support/fixtures.ts";
import { assertRefused, classes, classifier, contents, passThrough, quiet, sparse } from "./support.ts";

const seeded = (seed, spec) => gb.tensor(numbers(seed, spec), { shape: spec.shape });
const allWeights = (model) => Object.values(model.weights()).flatMap(flat);

class Activity extends gb.Layer {
  constructor(options) {
    super("Activity", options);
    this.factor = options.factor;
  }
  forward(x) {
    if (this.factor > 0) this.addLoss(x.square().mean().mul(this.factor));
    return x;
  }
}

const recorded = readFixtures("training").filter(({ optimizer }) => optimizer);

async function checkRecorded(
  { optimizer: [name, options], compile, penalty, activity, labels, ...expected },
  accumulate,
) {
  using folder = scratch();
  using model = gb.sequential([
    gb.layers.dense({ units: 6, activation: "tanh", inputShape: [4], ...penalty }),
    new Activity({ factor: activity }),
    gb.layers.dense({ units: 3, activation: "softmax" }),
  ]).compile({ optimizer: gb[name](options), loss: sparse, metrics: ["accuracy"], accumulate, ...compile });
  Object.values(model.weights()).forEach((x, i) => x.assign(seeded(10 + i, { shape: x.shape, low: -0.5, high: 0.5 })));
  const x = seeded(1, { shape: [labels.length, 4] }),
    settings = { batchSize: 4 / accumulate, shuffle: false, ...quiet };
  await model.fit(x, labels, settings);
  await model.save(folder.file("model.safetensors"));
  using loaded = await gb.loadModel(folder.file("model.safetensors"), { custom: { Activity } });
  await loaded.fit(x, labels, settings);
  assertClose(allWeights(loaded), expected.weights, 2e-5, "weights");
  const { loss, accuracy } = await loaded.evaluate(x, labels, { batchSize: 5 });
  assertClose([loss, accuracy], [expected.loss, expected.accuracy], 2e-5, "logs");
}

for (const each of recorded) {
  const { optimizer, compile, penalty, activity } = each;
  test(`${JSON.stringify([optimizer, compile, penalty, activity])} follows PyTorch, through a save`, async () => {
    const previous = gb.setDefaultDevice("cpu");
    try {
      await checkRecorded(each, 1);
      // A layer's own term is a mean over rows, whereas a batch counts for its labelled ones.
      if (activity === 0) await checkRecorded(each, 2);
    } finally {
      gb.setDefaultDevice(previous);
    }
  });
}

deviceTest(
  "accumulation and averaging follow PyTorch",
  () => checkRecorded(recorded.find((each) => each.compile.ema), 2),
);

test("accumulated batches are one large batch, with padding, a schedule, clipping and a short last step", async () => {
  const ids = Array.from({ length: 11 }, (_, i) => [1, 2, 3, 4].map((id) => id <= 1 + i * 5 % 4 ? id + i % 3 : 0));
  const train = async (batchSize, accumulate) => {
    gb.seed(1);
    const model = gb.sequential([
      gb.layers.embedding({ inputDim: 8, outputDim: 4, maskZero: true, inputShape: [4], l2: 0.01 }),
      gb.layers.dense({ units: 8 }),
    ]).compile({ optimizer: gb.sgd({ lr: 1, momentum: 0.5 }), loss: sparse, clipNorm: 0.3, accumulate, device: "cpu" });
    const callbacks = [gb.callbacks.warmup({ steps: 3 }), gb.callbacks.cosineDecay()];
    await model.fit(ids, ids, { epochs: 3, batchSize, callbacks, shuffle: false, ...quiet });
    return allWeights(model);
  };
  assertClose(await train(2, 3), await train(6, 1), 1e-5);
});

test("a run with accumulation and averaging resumes from any batch with the same bits", async () => {
  using folder = scratch();
  const [x, y] = classes(14), options = { epochs: 2, batchSize: 2, ...quiet }, files = [];
  const model = classifier({ accumulate: 3, ema: true, dtype: "f16" }, gb.layers.dropout({ rate: 0.2 }));
  const save = () => model.save(files[files.length] = folder.file(`${files.length}.safetensors`));
  await model.fit(x, y, { ...options, callbacks: [{ onBatchEnd: save, onEpochEnd: save }] });
  assertEquals(files.length, 16);
  for (const file of files) {
    using loaded = await gb.loadModel(file, { device: "cpu" });
    await loaded.fit(x, y, { ...options, initialEpoch: loaded.completedEpochs });
    assertEquals(contents(loaded.weights()), contents(model.weights()), file);
  }
});

test("weights that are loaded or frozen between fits are not undone by averaging", async () => {
  const [x, y] = classes(16), model = classifier({ ema: 0.9 }), other = classifier().weights();
  await model.fit(x, y, { batchSize: 4, ...quiet });
  model.layers[0].trainable = false;
  const frozen = contents(model.layers[0].weights());
  await model.fit(x, y, { batchSize: 4, ...quiet });
  assertEquals(contents(model.layers[0].weights()), frozen);
  model.loadWeights(other);
  model.optimizer.lr = 0;
  await model.fit(x, y, quiet);
  assertEquals(contents(model.weights()), contents(other));
});

test("accumulation follows a layer that is frozen and thawed again", async () => {
  const [x, y] = classes(8), model = classifier({ accumulate: 2 }), [first] = model.layers;
  for (const trainable of [false, true, false, true]) {
    first.trainable = trainable;
    const before = allWeights(first);
    await model.fit(x, y, { batchSize: 4, ...quiet });
    assertEquals(String(allWeights(first)) !== String(before), trainable);
  }
});

test("a step that is not finite changes nothing under accumulation", async () => {
  const model = gb.sequential([gb.layers.dense({ units: 1, inputShape: [1] })])
    .compile({ loss: "mse", accumulate: 2, device: "cpu" });
  const before = allWeights(model), options = { batchSize: 1, shuffle: false, ...quiet };
  await assertRefused(() => model.fit([[1], [1]], [1, 1e30], options), "not_finite", /batch 2/);
  assertEquals(allWeights(model), before);
  await model.fit([[1]], [9], options);
  assert(allWeights(model).every((value, i) => value > before[i]));
});

test("losses() gives your own loop the added terms and the penalties of trained weights, also under recompute", () => {
  const dense = gb.layers.dense({ units: 1, l1: 0.5, l2: 2, kernelInitializer: "ones" }), x = gb.tensor([[1, 2]]);
  const model = gb.sequential([dense, new Activity({ factor: 3 })]);
  for (const wrap of [(fn) => fn, gb.recompute]) {
    const total = gb.withGradTape(() => {
      const y = wrap((x) => model.apply(x))(x);
      assertEquals(model.losses().map((term) => term.item()), [27, 1, 4]);
      return model.losses().reduce(gb.add).add(y.sum());
    });
    assertClose(gb.backward(total).get(dense.weights().kernel), [18 + 4.5 + 1, 36 + 4.5 + 2]);
  }
  dense.trainable = false;
  model.apply(x);
  assertEquals(model.losses().length, 1);
});

test("a file is refused if a layer now adds another loss", async () => {
  using folder = scratch();
  await gb.sequential([new Activity({ factor: 1, inputShape: [2] })]).save(folder.file("model.safetensors"));
  const custom = { Activity: () => new Activity({ factor: 2 }) };
  await assertRefused(() => gb.loadModel(folder.file("model.safetensors"), { custom }), "invalid_argument", /Activity/);
});

test("ignored steps are left out of every metric, whichever way the loss is spelt", async () => {
  const x = gb.randn([4, 3, 2], { device: "cpu" }), y = [[0, -100, 1], [-100, -100, -100], [1, 1, 0], [0, 1, -100]];
  const kept = y.flat().flatMap((label, i) => label < 0 ? [] : [i]);
  const metrics = ["accuracy", "top1Accuracy", "precision", "recall", "auc"];
  const expected = await passThrough({ loss: sparse, metrics })
    .evaluate(x.reshape([12, 2]).take(kept), kept.map((i) => y.flat()[i]));
  for (const loss of [sparse, gb.crossEntropy, (p, t) => gb.crossEntropy(p, t)]) {
    for (const batchSize of [1, 4]) {
      const found = await passThrough({ loss, metrics }).evaluate(x, y, { batchSize });
      assertClose(Object.values(found), Object.values(expected));
    }
    const model = classifier({ loss });
    await model.fit(gb.randn([2, 4]), [-100, 1], { batchSize: 1, ...quiet });
  }
  await assertRefused(() => classifier().fit(gb.randn([2, 4]), [-100, -1]), "index_out_of_range", /-1 at \[1\]/);
});

test("-100 counts where a loss of your own takes it for a measurement", async () => {
  const { loss } = await passThrough({ loss: (p, t) => p.mean(-1).sub(t).abs() }).evaluate([[1, 3], [0, 2]], [-100, 5]);
  assertEquals(loss, (102 + 4) / 2);
});

test("NaN targets reach a loss of your own, and named metrics skip them", async () => {
  const masked = (p, t) => gb.mse(p, gb.where(t.isNaN(), p.detach(), t));
  const x = [[1, 2], [3, 4]], y = [[2, NaN], [NaN, 1]];
  const logs = await passThrough({ loss: masked, metrics: ["mae", "rmse"] }).evaluate(x, y);
  assertClose(Object.values(logs), [2.5, 2, Math.sqrt(5)]);
  const fit = (loss, y) =>
    gb.sequential([gb.layers.dense({ units: 2 })]).compile({ loss, device: "cpu" }).fit(x, y, quiet);
  assert(Number.isFinite((await fit(masked, y)).loss[0]));
  await assertRefused(() => fit("mse", y), "not_finite", /y holds NaN/);
  await assertRefused(() => fit(masked, [[2, NaN], [Infinity, 1]]), "not_finite", /y holds Infinity/);
  await assertRefused(() => fit((p, t) => p.sub(t).square().mean(), y), "not_finite", /y holds NaN/);
});

test("binary labels are smoothed towards a half, and options that would do nothing are refused", async () => {
  const { loss } = await passThrough({ loss: "binaryCrossentropy", labelSmoothing: 0.2 }).evaluate([[Math.log(3)]], [
    1,
  ]);
  assertClose([loss], [-0.9 * Math.log(0.75) - 0.1 * Math.log(0.25)]);
  assertFails(() => passThrough({ loss: "mse", labelSmoothing: 0.1 }), "invalid_argument", /needs a cross-entropy/);
  assertFails(() => classifier({ accumulate: 0 }), "invalid_argument", /accumulate/);
  assertFails(() => classifier({ ema: 1 }), "invalid_argument", /ema must be below 1/);
  assertFails(() => classifier({ accumulate: 2, optimizer: gb.adam({ lazy: true }) }), "invalid_argument", /lazy/);
  assertFails(() => gb.layers.dropout({ rate: 0.1, l2: 1 }), "invalid_argument", /unknown option "l2"/);
});
