import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { testDevices } from "../support/devices.ts";
import { temporaryFolder } from "../support/subprocess.ts";
import { assertRefused, classes, classifier, contents, quiet, sparse } from "./support.ts";

const { layers } = gb;
const stateOf = (model) => contents({ ...model.weights(), ...model.optimizer.state(model.weights()) });

async function reloaded(model, options = {}) {
  using folder = temporaryFolder();
  await model.save(join(folder.path, "model.safetensors"));
  return await gb.loadModel(join(folder.path, "model.safetensors"), { device: "cpu", ...options });
}

for (const device of testDevices) {
  test(`3 Adam steps on the CPU, a save and 3 more on ${device} make 6 steps`, async () => {
    const data = classes(8), options = { shuffle: false, ...quiet };
    const model = classifier({ metrics: ["accuracy"] }, layers.batchNorm());
    await model.fit(...data, { epochs: 3, ...options });
    using resumed = await reloaded(model, { device });
    const [expected, found] = await Promise.all(
      [model, resumed].map((each) => each.fit(...data, { epochs: 3, ...options })),
    );
    assertClose(found.accuracy, expected.accuracy);
    const state = stateOf(resumed);
    assertEquals([Object.keys(state), state["dense.kernel.step"]], [Object.keys(stateOf(model)), [6]]);
    for (const [name, values] of Object.entries(stateOf(model))) {
      assertClose(state[name], values, device === "cpu" ? 0 : 1e-4, name);
    }
  });
}

test("groups, a changed rate, clipping, the loss scale, freezing and the split all survive", async () => {
  const model = classifier({}, layers.batchNorm(), layers.dense({ units: 4 })), weights = model.weights();
  const groups = [{ params: [weights["dense_2.kernel"]], lr: 0.05, weightDecay: 0.5 }];
  // A large loss makes the first steps overflow, and so moves the loss scale.
  model.compile({
    optimizer: gb.adamw({ betas: [0.5, 0.9], groups }),
    loss: sparse,
    lossWeights: [99],
    clipNorm: 0.1,
    dtype: "f16",
  });
  model.to("cpu").layer("batchNorm").trainable = false;
  weights["dense.bias"].requiresGrad = false;
  const data = classes(20), options = { epochs: 9, validationSplit: 0.3, ...quiet };
  await model.fit(...data, options);
  model.optimizer.lr = 0.01;
  gb.seed(77);
  const resumed = await reloaded(model);
  assertEquals(gb.randomState(), { seed: 77, draws: 0 });
  const histories = [];
  for (const each of [model, resumed]) {
    gb.seed(1);
    histories.push({ ...await each.fit(...data, options) });
  }
  assertEquals(histories[1], histories[0]);
  assertEquals(stateOf(resumed), stateOf(model));
});

test("nested models, shared layers, masks and several outputs come back as they were", async () => {
  const shared = layers.dense({ units: 4, activation: "gelu" });
  const inner = gb.sequential([shared, layers.rmsNorm()], { name: "inner" });
  const ids = gb.input({ shape: [null], dtype: "i32", name: "ids" }), image = gb.input({ shape: [2, 2, 1] });
  const words = layers.embedding({ inputDim: 5, outputDim: 4, maskZero: true }).apply(ids);
  const attended = layers.multiHeadAttention({ numHeads: 2, keyDim: 2 }).apply(words);
  const text = layers.bidirectional({ layer: layers.lstm({ units: 2, forgetBias: 1 }) }).apply(attended);
  const pixels = layers.flatten().apply(layers.normalization({ mean: 3, variance: 2 }).apply(image));
  const model = gb.model({ inputs: [ids, image], outputs: [inner.apply(text), shared.apply(pixels)] });
  const loaded = await reloaded(model), x = [[[1, 2, 0], [3, 4, 1]], gb.randn([2, 2, 2, 1])];
  assertEquals((await loaded.predict(x)).map(flat), (await model.predict(x)).map(flat));
  assertEquals(String(loaded), String(model));
  await assertRefused(() => loaded.evaluate(x, x), "invalid_state", /call compile/);
});

test("16-bit weights come back in their dtype, with their f32 masters", async () => {
  const previous = gb.setDefaultDtype("bf16");
  const model = classifier();
  gb.setDefaultDtype(previous);
  await model.fit(...classes(8), quiet);
  const loaded = await reloaded(model);
  assertEquals(loaded.weights()["dense.kernel"].dtype, "bf16");
  assertEquals(stateOf(loaded), stateOf(model));
  assert("dense.kernel.master" in stateOf(loaded));
});

class Power extends gb.Layer {
  projection = layers.dense({ units: 3 });

  constructor(options) {
    super("Power", options);
    this.exponent = options.exponent;
  }

  forward(x) {
    return this.projection.apply(x).pow(this.exponent);
  }
}

test("a user's layers and functions are saved by name, and asked for by name", async () => {
  const cube = (x) => x.pow(3), spread = (output, target) => gb.crossEntropy(output, target);
  const model = gb.sequential([
    new Power({ exponent: 2, inputShape: [4] }),
    layers.dense({ units: 3, activation: cube, kernelInitializer: (shape) => gb.randn(shape) }),
  ]).compile({ loss: spread, device: "cpu" });
  const x = gb.randn([2, 4]), y = [0, 2];
  await assertRefused(() => reloaded(model), "invalid_argument", /the layer "Power".*custom/);
  await assertRefused(() => reloaded(model, { custom: { Power } }), "invalid_argument", /the function "cube"/);
  const forPrediction = await reloaded(model, { custom: { Power, cube } });
  assertEquals(flat(await forPrediction.predict(x)), flat(await model.predict(x)));
  await assertRefused(() => forPrediction.fit(x, y), "invalid_state", /the function "spread"/);
  assertEquals(
    await (await reloaded(model, { custom: { Power, cube, spread } })).evaluate(x, y),
    await model.evaluate(x, y),
  );
  const unsavable = gb.sequential([new Power({ exponent: 2, since: new Date(), inputShape: [1] })]);
  await assertRefused(() => reloaded(unsavable), "invalid_argument", /hold a Date/);
});

test("the file is plain safetensors, and keeps the user's metadata", async () => {
  using folder = temporaryFolder();
  const path = join(folder.path, "model.safetensors"), model = classifier(), metadata = { labels: `["é","b"]` };
  await model.save(path, { metadata });
  const file = await gb.loadSafetensors(path);
  assertEquals(flat(file.tensors["dense.kernel"]), flat(model.weights()["dense.kernel"]));
  assertEquals(Object.keys(file.metadata), ["labels", "gabbro.format", "gabbro.architecture", "gabbro.training"]);
  assertEquals((await reloaded(await gb.loadModel(path))).metadata, metadata);
  await assertRefused(() => model.save(path, { metadata: { "gabbro.format": "9" } }), "invalid_argument", /reserved/);
  await assertRefused(() => model.save(path, { metadata: { epochs: 3 } }), "invalid_argument", /strings/);
  mkdirSync(join(folder.path, "taken"));
  await assertRefused(() => model.save(join(folder.path, "taken")), "io");
  assertEquals(readdirSync(folder.path).sort(), ["model.safetensors", "taken"]);
});

test("a file that is not a sound model says what is wrong", async () => {
  using folder = temporaryFolder();
  const good = join(folder.path, "good"), bad = join(folder.path, "bad");
  await classifier().save(good);
  const { tensors, metadata } = await gb.loadSafetensors(good);
  const edited = (key, from, to) => ({ ...metadata, [`gabbro.${key}`]: metadata[`gabbro.${key}`].replace(from, to) });
  const { "dense.bias": _, ...fewer } = tensors;
  for (
    const [changed, strings, code, message] of [
      [tensors, {}, "invalid_file", /no model; read it with loadSafetensors/],
      [tensors, edited("format", "1", "2"), "unsupported", /format "2".*upgrade/],
      [tensors, edited("architecture", /.$/, ""), "invalid_file", /cannot be rebuilt/],
      [tensors, edited("architecture", `"layer":1`, `"layer":7`), "invalid_file", /position/],
      [tensors, edited("architecture", `"units":8`, `"units":9`), "invalid_file", /"dense.kernel" has shape/],
      [
        tensors,
        edited("architecture", `"kind":"dense"`, `"kind":"constructor"`),
        "invalid_argument",
        /layer "constructor"/,
      ],
      [tensors, edited("training", `"adam"`, `"toString"`), "invalid_file", /optimizer must be/],
      [fewer, metadata, "invalid_file", /no value for "dense.bias"/],
    ]
  ) {
    await gb.saveSafetensors(bad, changed, { metadata: strings });
    await assertRefused(() => gb.loadModel(bad), code, message);
  }
  writeFileSync(bad, readFileSync(good).subarray(0, -1));
  await assertRefused(() => gb.loadModel(bad), "invalid_file", /cut short/);
  await assertRefused(() => gb.loadModel(join(folder.path, "absent")), "io");
});

// Never write this file again: it stands for the files that users have.
test("a file in format 1 still opens, predicts what it did, and goes on training", async () => {
  const model = await gb.loadModel(new URL("../fixtures/model-format-1.safetensors", import.meta.url));
  const { x, y, prediction, nextLosses } = JSON.parse(model.metadata.expected);
  assertClose(await model.predict(x), prediction, 1e-5);
  assertClose((await model.fit(x, y, { epochs: 3, shuffle: false, ...quiet })).loss, nextLosses, 1e-4);
});

test("Gabbro's own ops need no custom, and a user's function of the same name is never taken for one", async () => {
  const x = gb.randn([4, 2]), y = [0, 1, 1, 0];
  const model = gb.sequential([layers.dense({ units: 2, activation: gb.sin, inputShape: [2] })]);
  model.compile({ loss: gb.crossEntropy, device: "cpu" });
  assertEquals(await (await reloaded(model)).evaluate(x, y), await model.evaluate(x, y));
  const crossEntropy = (output, target) => gb.crossEntropy(output, target).mul(2);
  const again = await reloaded(model.compile({ loss: crossEntropy, device: "cpu" }));
  await assertRefused(() => again.evaluate(x, y), "invalid_state", /function "crossEntropy"/);
});

test("a model in Keras's spelling, with an input first, is saved whole", async () => {
  const model = await reloaded(gb.sequential([
    gb.input({ shape: [2, 2, 1], name: "pixels" }),
    layers.upSampling2d(),
    layers.maxPooling2d({ strides: 2 }),
    layers.globalAveragePooling2d(),
    layers.rmsNorm({ epsilon: 16 }),
  ]));
  assertEquals(model.inputs.map(({ name, shape }) => [name, shape]), [["pixels", [2, 2, 1]]]);
  assertClose(flat(await model.predict([[[1, 2], [3, 6]]])), [3 / 5]);
});

test("a name that promises another format is refused before anything is trained or written", async () => {
  using folder = temporaryFolder();
  const model = classifier(), plot = (await model.fit(...classes(4), quiet)).plot();
  for (const name of ["m.onnx", "m.GGUF", "m.keras", "m.h5", "m.pt", "model.json"]) {
    const path = join(folder.path, name);
    await assertRefused(() => model.save(path), "invalid_argument", /name it .*\.safetensors/);
    assertFails(() => gb.callbacks.checkpoint({ path }), "invalid_argument", /safetensors/);
  }
  await assertRefused(() => plot.save(join(folder.path, "curves.png")), "invalid_argument", /\.svg/);
  assertEquals(readdirSync(folder.path), []);
});
