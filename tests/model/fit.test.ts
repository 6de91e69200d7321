import { test } from "node:test";
import {
  assert,
  assertAlmostEquals,
  assertEquals,
  assertMatch,
  assertNotEquals,
  assertStrictEquals,
} from "@std/assert";
import * as gb from "gabbro";
import { assertClose, flat } from "../support/close.ts";
import { testDevices, vulkanTest } from "../support/devices.ts";
import { assertRefused, classes, classifier, contents, passThrough, printed, quiet, sparse } from "./support.ts";

const { layers } = gb;

test("fit learns, plans once for each batch size, and repeats bit for bit from a seed", async () => {
  const run = async () => {
    gb.seed(1);
    const model = classifier({ metrics: ["accuracy"] }, layers.dropout({ rate: 0.1 }));
    // More batches than are summed in f32 at a time, and a short last one.
    const history = await model.fit(...classes(1500), { epochs: 2, batchSize: 4, validationSplit: 0.1, ...quiet });
    assertEquals(model.traces, { fit: 2, evaluate: 2, predict: 0 });
    return [{ ...history }, contents(model.weights())];
  };
  const [history, weights] = await run();
  assertEquals(Object.keys(history), ["loss", "accuracy", "valLoss", "valAccuracy", "lr"]);
  assert(history.valAccuracy[1] > 0.9 && history.loss[1] < history.loss[0], JSON.stringify(history));
  assertEquals(await run(), [history, weights]);
});

vulkanTest("training on Vulkan follows the CPU, and compile keeps the weights' Tensor objects", async () => {
  const histories = [];
  for (const device of ["cpu", "vulkan"]) {
    gb.seed(2);
    using model = classifier({}, layers.batchNorm(), layers.dropout({ rate: 0.1 }));
    const kernel = model.weights()["dense.kernel"];
    model.compile({ optimizer: gb.adam({ lr: 0.02 }), loss: sparse, metrics: ["accuracy"], device });
    assertStrictEquals(model.weights()["dense.kernel"], kernel);
    assertEquals([kernel.device, model.device.startsWith(device)], [model.device, true]);
    histories.push(await model.fit(...classes(128), { epochs: 10, ...quiet }));
  }
  assertClose(histories[1].loss, histories[0].loss, 1e-4);
  assertClose(histories[1].accuracy, histories[0].accuracy, 0.01);
});

test("9 samples in batches of 4 leave batch norm's statistics finite", async () => {
  const model = classifier({}, layers.batchNorm());
  await model.fit(...classes(9), { epochs: 2, batchSize: 4, ...quiet });
  assert(Object.values(contents(model.weights())).flat().every(Number.isFinite));
});

test("a target [n] never broadcasts against an output [n, 1], nor the reverse", async () => {
  for (const loss of ["mse", gb.mse, (output, target) => output.sub(target).square().mean()]) {
    assertEquals(await passThrough({ loss }).evaluate([[1], [2], [3]], [1, 2, 6]), { loss: 3 });
    assertEquals(await passThrough({ loss }).evaluate([1, 2, 3], [[1], [2], [6]]), { loss: 3 });
  }
});

test("a model of one feature takes a plain list of numbers", async () => {
  const model = gb.sequential([layers.dense({ units: 1, inputShape: [1] })]);
  await model.compile({ optimizer: gb.sgd({ lr: 0.1 }), loss: "mse" }).fit([-1, 0, 1], [-3, -1, 1], {
    epochs: 80,
    ...quiet,
  });
  assertClose(await model.predict([5]), [9], 1e-3);
});

test("cross-entropies work from the logits, however the probabilities were made", async () => {
  const logits = [[-600, 0, 900]];
  const ownSoftmax = (x) => {
    using z = x.add(1);
    return z.softmax().reshape([-1, 3]);
  };
  for (const activation of ["softmax", "linear", ownSoftmax]) {
    assertEquals(await passThrough({ loss: sparse }, activation).evaluate(logits, [0]), { loss: 1500 });
    assertEquals(await passThrough({ loss: gb.crossEntropy }, activation).evaluate(logits, [[1, 0, 0]]), {
      loss: 1500,
    });
  }
  const binary = (activation) => passThrough({ loss: "binaryCrossentropy" }, activation);
  assertEquals(await binary((x) => x.sigmoid().squeeze(1)).evaluate([[-200]], [1]), { loss: 200 });
  // Where the activation is not the loss's own, its probabilities still count as probabilities.
  assertAlmostEquals((await binary("softmax").evaluate([[0, Math.log(3)]], [[0, 1]])).loss, -Math.log(0.75), 1e-6);
  const flipped = passThrough({ loss: sparse }, (x) => x.softmax().flip(1));
  assertAlmostEquals((await flipped.evaluate([[0, Math.log(3)]], [0])).loss, -Math.log(0.75), 1e-6);
  const squashed = passThrough({ loss: sparse }, "sigmoid");
  assertAlmostEquals((await squashed.evaluate([[0, Math.log(3)]], [0])).loss, -Math.log(0.5 / 1.25), 1e-6);
});

test("probabilities that are pooled or joined after the last activation are not taken for logits", async () => {
  const pooled = gb.sequential([layers.activation({ activation: "softmax" }), layers.globalAvgPool1d()]);
  const { loss } = await pooled.compile({ loss: sparse }).evaluate([[[0, 0], [0, Math.log(3)]]], [1]);
  assertAlmostEquals(loss, -Math.log(0.625), 1e-6);
  const input = gb.input({ shape: [1] }), p = layers.activation({ activation: "sigmoid" }).apply(input);
  const joined = gb.model({ inputs: input, outputs: layers.concatenate().apply([p, p]) });
  const results = await joined.compile({ loss: "binaryCrossentropy" }).evaluate([[Math.log(3)]], [[1, 1]]);
  assertAlmostEquals(results.loss, -Math.log(0.75), 1e-6);
});

test("padded steps count for neither the loss nor the metrics", async () => {
  const model = gb.sequential([layers.masking()]).compile({ loss: "mse", metrics: ["mae"] });
  const x = [[[1], [2], [0]], [[3], [0], [0]]], y = [[2, 4, 99], [6, 99, 99]];
  for (const batchSize of [1, 2]) assertClose(Object.values(await model.evaluate(x, y, { batchSize })), [14 / 3, 2]);
  const sampleWeight = [[1, 0, 5], [2, 5, 5]];
  assertClose(Object.values(await model.evaluate(x, y, { sampleWeight })), [19 / 3, 2]);
});

test("class weights apply to training alone", async () => {
  const [x, y] = classes(20), model = classifier({ optimizer: gb.sgd({ lr: 0 }) });
  const history = await model.fit(x, y, { classWeight: [3, 3, 3], validationData: [x, y], ...quiet });
  assertClose(history.loss, [3 * history.valLoss[0]]);
});

test("a loss that turns NaN stops training, names the place, and leaves the weights of the step before", async () => {
  const loss = (output, target) => output.sub(target).square().add(target.sqrt());
  const x = gb.ones([40, 1]), y = Array.from({ length: 40 }, (_, i) => i === 25 ? -1 : 1);
  const make = () => gb.sequential([layers.dense({ units: 1, kernelInitializer: "zeros" })]).compile({ loss });
  const model = make(), expected = make(), options = { batchSize: 2, shuffle: false, ...quiet };
  await assertRefused(() => model.fit(x, y, { epochs: 3, ...options }), "not_finite", /loss .* epoch 1, batch 13/);
  await expected.fit(x.slice([0], [24]), y.slice(0, 24), options);
  assertEquals(contents(model.weights()), contents(expected.weights()));
});

for (const device of testDevices) {
  test(`mixed precision computes in 16 bits and keeps f32 weights, on ${device}`, async () => {
    const losses = {};
    for (const dtype of device === "cpu" ? ["f32", "bf16", "f16"] : ["f32", "f16"]) {
      gb.seed(5);
      const seen = new Set();
      const spy = layers.activation({ activation: (x) => (seen.add(x.dtype), x) });
      using model = classifier({ dtype, device }, spy);
      seen.clear();
      const [x, y] = classes(64);
      losses[dtype] = (await model.fit(x, y, { epochs: 5, ...quiet })).loss;
      assertEquals([[...seen], model.weights()["dense.kernel"].dtype], [[dtype], "f32"]);
      assertClose(losses[dtype], losses.f32, 1e-2);
      if (device === "cpu") assertEquals((await model.predict(x)).dtype, "f32");
    }
    assertNotEquals(losses.f16, losses.f32);
  });
}

test("in f16, loss scaling rescues tiny gradients and skips the steps that overflow", async () => {
  const train = async (factor, epochs) => {
    const model = gb.sequential([layers.dense({ units: 1, useBias: false, kernelInitializer: "zeros" })]);
    const loss = (output, target) => gb.mse(output, target).mul(factor);
    model.compile({ optimizer: gb.sgd({ lr: 0.5 / factor }), loss, dtype: "f16", device: "cpu" });
    await model.fit([[1]], [1], { epochs, ...quiet });
    return model.weights()["dense.kernel"].item();
  };
  assertAlmostEquals(await train(1e-8, 1), 1, 1e-2);
  // The gradient is 2 * 8 * scale, which fits once the scale has halved four times from 2^15.
  assertEquals([await train(8, 4), await train(8, 5)], [0, 1]);
});

test("labels and ids stay exact when the default dtype is bf16", async () => {
  const previous = gb.setDefaultDtype("bf16");
  try {
    const model = gb.sequential([layers.embedding({ inputDim: 1000, outputDim: 8 }), layers.dense({ units: 1000 })]);
    model.compile({ optimizer: gb.adam({ lr: 0.1 }), loss: sparse, device: "cpu" });
    await model.fit([997, 998, 999], [513, 514, 515], { epochs: 30, ...quiet });
    const logits = await model.predict([997, 998, 999]);
    assertEquals([logits.dtype, flat(logits.argMax(1))], ["bf16", [513, 514, 515]]);
    await assertRefused(() => model.fit([1], gb.tensor([513]), quiet), "dtype_mismatch", /y came as bf16/);
  } finally {
    gb.setDefaultDtype(previous);
  }
});

test("recurrent layers and attention train in mixed precision", async () => {
  const losses = [];
  for (const dtype of ["f32", "bf16", "f16"]) {
    gb.seed(6);
    const model = gb.sequential([
      layers.embedding({ inputDim: 9, outputDim: 4, maskZero: true }),
      layers.lstm({ units: 4, returnSequences: true }),
      layers.multiHeadAttention({ numHeads: 2, keyDim: 2 }),
      layers.layerNorm(),
      layers.gru({ units: 2 }),
    ]).compile({ optimizer: gb.sgd({ lr: 1e-4 }), loss: sparse, dtype, device: "cpu" });
    losses.push((await model.fit([[1, 2, 3], [4, 5, 0]], [0, 1], { epochs: 16, ...quiet })).loss);
    assert(losses.at(-1)[15] < losses.at(-1)[0] - 0.015, String(losses));
    assertClose(losses.at(-1), losses[0], 1e-2);
  }
});

test("outside a terminal, fit prints one line for each epoch", async () => {
  const text = await printed(() => classifier({ metrics: ["accuracy"] }).fit(...classes(8), { epochs: 2 }));
  assertMatch(text, /^(Epoch [12]\/2 {2}[\d.]+s {2}[\d.]+ samples\/s {2}loss \d\.\d{4} {2}accuracy \d\.\d{4}\n?){2}$/);
});

test("labels may be any typed array", async () => {
  const model = classifier(), x = gb.randn([3, 4]), labels = [2, 0, 1];
  const expected = await model.evaluate(x, labels);
  const typed = [Uint8Array, Int32Array, Uint32Array, Float64Array].map((type) => type.from(labels));
  for (const y of [...typed, BigInt64Array.from(labels, BigInt)]) assertEquals(await model.evaluate(x, y), expected);
});

test("one channel may be left out of an input, and sample weights may be a column", async () => {
  const model = gb.sequential([gb.layers.globalMaxPool1d({ inputShape: [2, 1] })]).compile({ loss: "mse" });
  const x = [[1, 2], [4, 3]];
  assertEquals((await model.predict(x)).toArray(), [[2], [4]]);
  assertEquals((await model.evaluate(x, [0, 0], { sampleWeight: [[1], [3]] })).loss, (4 + 3 * 16) / 2);
});
