// Ops on symbolic tensors, and layers on their own, in model files.

import { test } from "node:test";
import { assert, assertEquals, assertMatch } from "@std/assert";
import * as gb from "gabbro";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import { scratch } from "../support/files.ts";
import { assertRefused, contents, printed, quiet } from "./support.ts";

const { layers } = gb;

async function reloaded(saved, options = {}) {
  using folder = scratch();
  await saved.save(folder.file("model.safetensors"));
  return await gb.loadModel(folder.file("model.safetensors"), { device: "cpu", ...options });
}

const functions = {
  arithmetic: (x) => gb.sub(1, x).mul(x).add(gb.tensor([1, 2, 3, 4])).clamp(null, 2).clamp(-Infinity),
  lists: (x) => gb.concat([...gb.split(x, [1, 3], -1).reverse(), x.cumsum(1)], -1),
  records: (x) => gb.topK(x, 2).values.add(gb.sort(x).indices.slice([0, 0, 2])),
  options: (x) => gb.layerNorm(x, { weight: gb.tensor([1, 2, 3, 4]) }).take(Int32Array.of(3, 0), -1),
  omitted: (x) => x.sub(x.mean(undefined, { keepDims: true })).div(x.max()),
  "three that are no batch": (x) => gb.stack([x, x.sin(), x.cos()]).mean(0),
  "steps first": (x) => x.transpose([1, 0, 2]).reshape([-1, 4]).softmax(0).sum(0).mul(x),
  products: (x) => gb.einsum("bqk,bkd->bqd", x.matmul(x.transpose([0, 2, 1])).softmax(), x),
  masks: (x) => gb.withMask(x, x.sum(-1).greater(0)).mean(1),
  algebra: (x) => gb.linalg.qr(x.transpose([0, 2, 1]).matmul(x).add(gb.eye(4))).r,
  spectra: (x) => gb.fft.irfft(gb.fft.rfft(x).square()),
};

for (const [name, fn] of Object.entries(functions)) {
  test(`ops on symbolic tensors compute what they do on real ones, and save and load: ${name}`, async () => {
    const inputs = gb.input({ shape: [null, 4] }), outputs = fn(inputs);
    const model = gb.model({ inputs, outputs }).to("cpu"), loaded = await reloaded(await reloaded(model));
    for (const x of [gb.randn([2, 5, 4]), gb.randn([3, 1, 4])]) {
      const expected = fn(x);
      assertEquals(outputs.shape.map((size) => size ?? x.shape[1]), expected.shape.slice(1));
      for (const each of [model, loaded]) assertClose(await each.predict(x), flat(expected), 1e-5);
    }
  });
}

test("a parameter among an op's arguments is trained, and stays one weight in a file", async () => {
  const inputs = gb.input({ shape: [2] }), gain = gb.param([0.5, 0.5]);
  const model = gb.model({ inputs, outputs: inputs.mul(gain).add(gain).sigmoid() })
    .compile({ loss: "binaryCrossentropy", device: "cpu" });
  const loaded = await reloaded(model);
  for (const each of [model, loaded]) await each.fit([[1, 2]], [[1, 0]], quiet);
  assertClose(gain, [0.501, 0.499]);
  assertEquals(contents(loaded.weights()), { "mul.operands.0.value": flat(gain) });
  assertMatch(String(model), /sigmoid +opCall +\[n, 2\]/);
});

test("scan takes symbolic tensors, and its function comes from custom", async () => {
  const inputs = gb.input({ shape: [null, 1] }), step = (total, x) => [total.add(x), total];
  const [, sums] = gb.scan(step, gb.zerosLike(inputs.sum(1)), inputs.transpose([1, 0, 2]));
  const model = await reloaded(gb.model({ inputs, outputs: sums.transpose([1, 0, 2]) }), { custom: { step } });
  assertClose(await model.predict([[[1], [2], [3]]]), [0, 1, 3]);
});

test("what a model cannot hold is refused by name", async () => {
  const inputs = gb.input({ shape: [2] }), dense = layers.dense({ units: 2 }), hidden = dense.apply(inputs);
  assertFails(() => gb.model({ inputs, outputs: inputs.mean() }), "shape_mismatch", /from mean.*batch/);
  assertFails(() => dense.apply(inputs.transpose()), "shape_mismatch", /from transpose.*batch/);
  assertFails(() => inputs.add(gb.ones([3])), "shape_mismatch", /^add: /);
  assertFails(() => inputs.item(), "invalid_argument", /SymbolicTensor/);
  assertFails(() => inputs.to("cpu"), "invalid_argument", /neither values nor a device/);
  const tied = gb.model({ inputs, outputs: gb.linear(hidden, dense.weights().kernel) });
  await assertRefused(() => reloaded(tied), "invalid_argument", /uses the weight "dense.kernel"/);
});

const sequences = [2, 5, 4], images = [2, 6, 6, 3];
const made = [
  [() => layers.groupNorm({ groups: -1, l2: 0.1 }), images],
  [() => layers.conv3d({ filters: 2, kernelSize: 2 }), [2, 3, 3, 3, 2]],
  [() => layers.separableConv2d({ filters: 2, kernelSize: 3, l1: 0.1 }), images],
  [() => layers.bidirectional({ layer: layers.simpleRnn({ units: 3, activation: "relu", dropout: 0.2 }) }), sequences],
  [() => layers.timeDistributed({ layer: gb.sequential([layers.gru({ units: 2, recurrentDropout: 0.2 })]) }), images],
  [() => layers.positionEmbedding({ maxLength: 8 }), sequences],
  [() => layers.transformerBlock({ numHeads: 2, dropout: 0.1, l2: 0.1 }), sequences],
  [() => layers.lambda(gb.tanh), sequences],
  [() => layers.randomFlip(), images],
  [() => layers.randomCrop({ height: 4, width: 4 }), images],
  [() => layers.randomRotation({ factor: 0.1 }), images],
  [() => layers.randomColor(), images],
];

test("a layer saves by itself and lives on, and trains in mixed precision", async () => {
  for (const [make, shape] of made) {
    const layer = make(), x = gb.randn(shape), y = layer.apply(x), loaded = await reloaded(layer);
    assertEquals([flat(loaded.apply(x)), flat(layer.apply(x))], [flat(y), flat(y)], layer.kind);
    for (const dtype of ["bf16", "f16"]) {
      assertClose(layer.apply(x.cast(dtype), { dtype }).cast("f32"), flat(y), 0.1, layer.kind);
      using model = gb.sequential([
        layers.dense({ units: shape.at(-1) }),
        make(),
        layers.flatten(),
        layers.dense({ units: 1 }),
      ]);
      const { loss } = await model.compile({ loss: "mse", dtype, device: "cpu" }).fit(x, [0, 1], quiet);
      assert(Number.isFinite(loss[0]), layer.kind);
    }
  }
});

test("a short table of positions takes sequences of any length up to its own", () => {
  const positions = layers.positionEmbedding({ maxLength: 5 });
  assertEquals(positions.apply(gb.input({ shape: [null, 4] })).shape, [null, 4]);
  assertFails(() => positions.apply(gb.ones([1, 6, 4])), "shape_mismatch", /6 steps, but its maxLength is 5/);
});

test("a lambda of ops alone loads by itself, again and again", async () => {
  const x = gb.randn([2, 5, 4]), { lists, records, omitted, spectra } = functions;
  for (const fn of [lists, records, omitted, spectra, (x) => x.clamp(-Infinity, 0), (x) => x]) {
    const model = gb.sequential([layers.lambda(fn)], { inputShape: [null, 4] });
    assertClose(await (await reloaded(await reloaded(model))).predict(x), flat(fn(x)), 1e-5);
  }
});

test("any other lambda's function comes from custom, under the layer's name if it has none", async () => {
  const inputs = gb.input({ shape: [2] }), add = ([a, b]) => a.add(b);
  const noisy = gb.sequential([layers.lambda((x) => x.add(gb.randn([2])))], { inputShape: [2] });
  await assertRefused(() => reloaded(noisy), "invalid_argument", /"lambda"/);
  const scaled = layers.lambda((x) => x.mul(x.shape[1]), { name: "scaled" }).apply(inputs);
  const model = gb.model({ inputs, outputs: layers.lambda(add).apply([inputs, scaled]) });
  await assertRefused(() => reloaded(model), "invalid_argument", /"scaled"/);
  await assertRefused(() => reloaded(model, { custom: { scaled: gb.neg } }), "invalid_argument", /scaled/);
  assertClose(await (await reloaded(model, { custom: { scaled: (x) => x.mul(2) } })).predict([[1, 2]]), [3, 6]);
});

deviceTest("any layer moves to a device and lists its weights", async (device) => {
  const layer = layers.dense({ units: 3 });
  assertFails(() => layer.summary(), "invalid_state", /apply it first/);
  layer.apply(gb.ones([1, 2], { device: "cpu" }));
  const { kernel } = layer.weights();
  assertEquals([layer.to(device), kernel.device], [layer, device]);
  assertMatch(await printed(() => layer.summary()), /kernel +f32 +\[2, 3\] +6\n[^]*9 parameters, 9 trainable/);
});
