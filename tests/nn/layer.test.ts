import { test } from "node:test";
import { inspect } from "node:util";
import {
  assert,
  assertAlmostEquals,
  assertEquals,
  assertMatch,
  assertNotEquals,
  assertStrictEquals,
} from "@std/assert";
import * as gb from "gabbro";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { vulkanTest } from "../support/devices.ts";
import { scratch } from "../support/files.ts";

const { layers } = gb;

test("weights start Glorot-uniform with zero biases, and follow the seed", () => {
  const start = () => {
    gb.seed(3);
    const layer = layers.conv2d({ filters: 40, kernelSize: 3 });
    layer.apply(gb.zeros([1, 3, 3, 20]));
    return layer.weights();
  };
  const { kernel, bias } = start(), limit = Math.sqrt(6 / (9 * 20 + 9 * 40));
  assertAlmostEquals(kernel.max().item(), limit, limit / 100);
  assertAlmostEquals(kernel.min().item(), -limit, limit / 100);
  assertAlmostEquals(kernel.variance().item(), limit ** 2 / 3, limit ** 2 / 50);
  assertEquals(bias.abs().max().item(), 0);
  assertEquals(flat(start().kernel), flat(kernel));
});

test("a layer makes its weights once, even inside a scope, a tape and a jit", () => {
  const layer = layers.dense({ units: 2 }), optimizer = gb.sgd({ lr: 0.1 });
  assertEquals(layer.weights(), {});
  const step = gb.jit((x) => optimizer.minimize(() => gb.mse(layer.apply(x), gb.ones([3, 2]))));
  const x = gb.randn([3, 4]);
  const first = gb.scope(() => step(x).item());
  const { kernel } = layer.weights();
  for (let i = 0; i < 20; i++) step(x);
  assert(step(x).item() < first / 2);
  assertStrictEquals(layer.weights().kernel, kernel);
  assertEquals(step.traces, 1);
});

test("dense layers of 255, 256, 257 and 65,536 units work", () => {
  for (const units of [255, 256, 257, 65536]) {
    const layer = layers.dense({ units, kernelInitializer: "ones", biasInitializer: (shape) => gb.arange(shape[0]) });
    const y = gb.withGradTape(() => layer.apply(gb.tensor([[1, 2], [3, 4]])));
    assertEquals(flat(y.sub(gb.arange(units)).variance(1)), [0, 0]);
    assertEquals(flat(y.max(1)), [units + 2, units + 6]);
    assertEquals(flat(gb.backward(gb.withGradTape(() => y.sum())).get(layer.weights().kernel).min(1)), [4, 6]);
  }
});

test("batch norm has PyTorch's statistics, and keeps them outside training and when frozen", () => {
  const layer = layers.batchNorm(), x = gb.tensor([[1], [2], [6]]);
  assertClose(layer.apply(x, { training: true }), [-0.92582, -0.46291, 1.38873], 1e-5);
  const statistics = () => [layer.weights().runningMean.item(), layer.weights().runningVar.item()];
  assertClose(statistics(), [0.3, 1.6]);
  const inference = flat(layer.apply(x));
  layer.trainable = false;
  assertEquals(flat(layer.apply(x, { training: true })), inference);
  assertClose(statistics(), [0.3, 1.6]);
  layer.trainable = true;
  assertEquals(Object.values(layer.weights()).map((weight) => weight.requiresGrad), [true, true, false, false]);
});

test("a strided convolution with same padding puts the odd cell at the end", () => {
  const layer = layers.conv1d({ filters: 1, kernelSize: 3, stride: 2, padding: "same", kernelInitializer: "ones" });
  assertEquals(flat(layer.apply(gb.tensor([1, 2, 3, 4, 5, 6], { shape: [1, 6, 1] }))), [6, 12, 11]);
});

test("dropout acts only in training, and never returns its input itself", () => {
  const layer = layers.dropout({ rate: 0.25 }), x = gb.ones([100, 100]);
  layer.apply(x).dispose();
  assertEquals(layer.apply(x).min().item(), 1);
  const y = layer.apply(x, { training: true });
  assertAlmostEquals(y.equal(0).mean().item(), 0.25, 0.02);
  assertAlmostEquals(y.max().item(), 4 / 3, 1e-6);
});

test("merges add, multiply and join", () => {
  const a = gb.tensor([[1, 2], [3, 4]]), b = gb.tensor([[10], [20]]);
  assertEquals(layers.add().apply([a, b, a]).toArray(), [[12, 14], [26, 28]]);
  assertEquals(layers.multiply().apply([a, b]).toArray(), [[10, 20], [60, 80]]);
  assertEquals(layers.concatenate().apply([a, b]).toArray(), [[1, 2, 10], [3, 4, 20]]);
  assertFails(() => layers.add().apply([b, gb.ones([2])]), "shape_mismatch", /differ in rank/);
  assertFails(() => layers.concatenate({ axis: 0 }).apply([a, a]), "invalid_argument", /is the batch/);
});

test("normalization adapts to data with a large mean, and only centres a constant feature", () => {
  const layer = layers.normalization();
  layer.adapt([[1e6 + 1, 5], [1e6 + 3, 5]]);
  assertClose(layer.apply(gb.tensor([[1e6 + 4, 7]])), [2, 2]);
  assertFails(() => layer.adapt([[1, NaN]]), "not_finite", /feature 1/);
  assertClose(layers.normalization({ mean: [1, 2], variance: 4 }).apply(gb.tensor([[3, 3]])), [1, 0.5]);
});

test("padding before, between or after the steps changes nothing that a recurrent layer gives", () => {
  for (const layer of [layers.lstm({ units: 3 }), layers.bidirectional({ layer: layers.gru({ units: 3 }) })]) {
    const [a, b, pad] = [[1, 2], [-1, 0.5], [9, 9]];
    const expected = layer.apply(gb.tensor([[a, b], [a, b], [a, b]]));
    const padded = gb.tensor([[pad, a, b], [a, pad, b], [a, b, pad]]);
    const masked = gb.scope(() => layers.masking({ maskValue: 9 }).apply(padded));
    assertClose(layer.apply(layers.dropout({ rate: 0.5 }).apply(masked)), expected);
    assertClose(layer.apply(padded, { mask: padded.max(2).less(9) }), expected);
    assertNotEquals(flat(layer.apply(padded)), flat(expected));
  }
});

test("a recurrent layer goes on from the states that it returned, and passes gradients to them", () => {
  for (const kind of ["lstm", "gru"]) {
    const layer = layers[kind]({ units: 2, returnState: true });
    const x = gb.randn([2, 4, 3]);
    const [, ...states] = layer.apply(x.slice([0, 0], [null, 2]));
    const rest = (...from) => layer.apply([x.slice([0, 2]), ...from]);
    rest(...states).forEach((y, i) => assertClose(y, layer.apply(x)[i]));
    assert(gb.gradcheck((...from) => gb.concat(rest(...from)).square().sum(), states, { atol: 1e-3 }).ok);
  }
});

test("attention takes its keys and values from a second sequence", () => {
  const layer = layers.multiHeadAttention({ numHeads: 2, keyDim: 3 });
  const query = gb.randn([1, 2, 4]), memory = gb.randn([1, 3, 5]);
  const y = layer.apply([query, memory]);
  assertEquals(y.shape, [1, 2, 4]);
  const padded = layers.masking().apply(gb.pad(memory.flip(1), [[0, 0], [0, 2], [0, 0]]));
  assertClose(layer.apply([query, padded]), y);
});

test("an embedding refuses ids that are out of range, fractions, or already rounded", () => {
  const layer = layers.embedding({ inputDim: 300, outputDim: 2 });
  for (const id of [300, -1, 1.5, NaN]) assertFails(() => layer.apply(gb.tensor([[id]])).data(), "index_out_of_range");
  assertFails(() => layer.apply(gb.tensor([[299]], { dtype: "bf16" })), "dtype_mismatch", /rounds whole numbers/);
});

class Gated extends gb.Layer {
  inner = [layers.dense({ units: 2 }), layers.dropout({ rate: 0.5 })];
  offset = gb.param([1, 2]);

  constructor(options = {}) {
    super("Gated", options);
  }

  override build() {
    this.positions = gb.arange(2);
    this.gain = this.addWeight("gain", [2], { initializer: "ones" });
  }

  forward(x) {
    return this.inner.reduce((y, layer) => layer.apply(y), x).mul(this.gain).add(this.offset).add(gb.arange(2))
      .sub(this.positions);
  }
}

test("a user's layer owns the layers and tensors in its fields, and passes on training and freezing", () => {
  const layer = new Gated(), x = gb.randn([50, 3]);
  assertNotEquals(flat(layer.apply(x, { training: true })), flat(layer.apply(x)));
  const weights = layer.weights();
  assertEquals(Object.keys(weights), ["gain", "offset", "positions", "inner.0.kernel", "inner.0.bias"]);
  layer.trainable = false;
  assertEquals(Object.values(weights).filter((weight) => weight.requiresGrad), []);
  layer.dispose();
  assertFails(() => weights["inner.0.kernel"].data(), "disposed");
  assertFails(() => layer.apply(x), "disposed");
});

vulkanTest("a user's layer that makes tensors of its own follows its model to a GPU", async () => {
  using model = gb.sequential([new Gated({ inputShape: [3] })]);
  const x = gb.randn([2, 3]), expected = await model.predict(x);
  assertClose(await model.to("vulkan").predict(x), expected, 1e-5);
  assertEquals(model.apply(x).device, model.device);
});

class Adapted extends gb.Layer {
  first = gb.quantize(gb.randn([32, 32]), "q4_0");

  constructor(options = {}) {
    super("Adapted", options);
  }

  override build() {
    this.rest = [gb.quantize(gb.randn([2, 32]), "q8_0")];
    this.gain = this.addWeight("gain", [32], { initializer: "ones" });
  }

  forward(x) {
    return gb.linear(gb.linear(x.mul(this.gain), this.first), this.rest[0]);
  }
}

test("quantised weights in a layer's fields are saved, loaded and freed with it", async () => {
  using folder = scratch();
  const layer = new Adapted(), model = gb.sequential([layer]).compile({ loss: "mse", device: "cpu" });
  const x = gb.randn([4, 32]), path = folder.file("model.safetensors");
  await model.fit(x, gb.zeros([4, 2]), { verbose: false });
  assertEquals(Object.keys(layer.weights()), ["gain", "first.q4_0", "rest.0.q8_0"]);
  assertMatch(inspect(model), /1,120 parameters, 32 trainable/);
  await model.save(path);
  using loaded = await gb.loadModel(path, { custom: { Adapted }, device: "cpu" });
  assertClose(await loaded.predict(x), await model.predict(x), 0);
  model.dispose();
  assertFails(() => layer.first.dequantize(), "disposed");
});

vulkanTest("what a constructor left in a layer's fields follows a model that moves before it is built", () => {
  const gated = new Gated(), adapted = new Adapted();
  using model = gb.sequential([adapted, gated]).to("vulkan");
  assertEquals([adapted.first.device, gated.offset.device], [model.device, model.device]);
});

test("a layer that would lose a parameter, or the batch axis, is refused when it is connected", () => {
  const hidden = gb.param([1]), x = gb.input({ shape: [2] });
  const layerOf = (forward) =>
    new class extends gb.Layer {
      forward = forward;
    }("Odd");
  assertFails(() => layerOf((y) => y.mul(hidden)).apply(x), "invalid_argument", /not its own/);
  assertFails(() => layerOf((y) => y.sum()).apply(x), "shape_mismatch", /first axis must stay the batch/);
  assertFails(() => layerOf(() => 3).apply(x), "invalid_argument", /what forward returns/);
});

test("open axes stay open, and a layer that needs them fixed says so", () => {
  const image = gb.input({ shape: [null, 8, 3] });
  const features = layers.maxPool2d().apply(layers.conv2d({ filters: 5, kernelSize: 3 }).apply(image));
  assertEquals(features.shape, [null, 3, 5]);
  assertFails(() => layers.dense({ units: 1 }).apply(layers.flatten().apply(features)), "shape_mismatch", /fixed size/);
});

test("wrong options and inputs get errors that name the cause", () => {
  const dense = layers.dense({ units: 2 });
  dense.apply(gb.ones([1, 3]));
  for (
    const [fn, code, message] of [
      [() => layers.dense({ unit: 2 }), "invalid_argument", /unknown option "unit"/],
      [() => layers.dense({ units: 0 }), "invalid_argument", /units must be a whole number/],
      [() => layers.dense({ units: 1, activation: "rellu" }), "invalid_argument", /"relu".*not "rellu"/],
      [() => layers.conv2d({ filters: 2, kernelSize: 3, padding: "full" }), "invalid_argument", /padding must be/],
      [() => layers.conv2d({ filters: 2, kernelSize: 3, stride: 1, strides: 2 }), "invalid_argument", /not both/],
      [() => layers.bidirectional({ layer: dense }), "invalid_argument", /an lstm or a gru/],
      [() => layers.dropout({ rate: 1 }), "invalid_argument", /below 1/],
      [() => dense.apply(gb.ones([1, 4])), "shape_mismatch", /for 3 features.*\[n, 4\]/],
      [() => dense.apply([[1, 2, 3]]), "invalid_argument", /must be a Tensor/],
      [() => layers.lstm({ units: 1 }).apply(gb.ones([2, 3])), "shape_mismatch", /steps, channels\].*returnSequences/],
      [() => layers.reshape({ targetShape: [4] }).apply(gb.ones([2, 3])), "shape_mismatch", /\[3\] the shape \[4\]/],
      [() => dense.loadWeights({ kernel: gb.ones([3, 2]) }), "invalid_argument", /no value for "bias"/],
    ]
  ) assertFails(fn, code, message);
  for (const make of Object.values(layers)) {
    for (const options of [null, 3, { colour: "red" }]) assertFails(() => make(options), "invalid_argument");
  }
});

test("a layer thawed inside a frozen model stays so when the model is first applied", () => {
  const head = layers.dense({ units: 1, useBias: false }), attention = { numHeads: 1, keyDim: 2, useBias: false };
  const inner = gb.sequential([layers.multiHeadAttention(attention), head]), model = gb.sequential([inner]);
  model.trainable = false;
  head.trainable = true;
  const frozen = layers.multiHeadAttention({ ...attention, trainable: false });
  const trained = (layer) => {
    layer.apply(gb.ones([1, 2, 2]));
    return Object.entries(layer.weights()).filter(([, weight]) => weight.requiresGrad).map(([name]) => name);
  };
  assertEquals([trained(model), trained(frozen)], [["sequential.dense.kernel"], []]);
});

test("a transposed kernel that is smaller than its stride enlarges by the stride, as in Keras", () => {
  const options = { filters: 1, kernelSize: [1, 3], strides: 2, kernelInitializer: "ones" };
  const enlarged = (more) => layers.convTranspose2d({ ...options, ...more }).apply(gb.ones([1, 1, 2, 1]));
  assertEquals(enlarged().squeeze(3).toArray(), [[[1, 1, 2, 1, 1], [0, 0, 0, 0, 0]]]);
  assertEquals(enlarged({ outputPadding: 0 }).shape, [1, 1, 5, 1]);
});

test("layers are found in a list of records and in a Map", () => {
  const dense = () => layers.dense({ units: 2, useBias: false });
  class Stack extends gb.Layer {
    blocks = [{ up: dense() }, { up: dense() }];
    heads = new Map([["main", dense()]]);
    forward(x) {
      return this.heads.get("main").apply(this.blocks.reduce((y, { up }) => up.apply(y), x));
    }
  }
  const stack = new Stack("Stack");
  stack.blocks[0].all = stack.blocks;
  stack.apply(gb.ones([1, 2]));
  assertEquals(Object.keys(stack.weights()), ["blocks.0.up.kernel", "blocks.1.up.kernel", "heads.main.kernel"]);
});

test("a normalization without statistics joins a model, but computes nothing until it has some", async () => {
  const x = gb.tensor([[1, 10], [3, 30]]), scaled = [-1, -1, 1, 1];
  const make = () => gb.sequential([layers.normalization({ name: "scaling", inputShape: [2] })]);
  const [adapted, loaded] = [make(), make()];
  for (const wrap of [(fn) => fn, gb.jit]) {
    assertFails(() => wrap((x) => adapted.apply(x))(x), "invalid_state", /scaling: .*adapt\(data\)/);
  }
  adapted.layer("scaling").adapt(x);
  loaded.loadWeights(adapted.weights());
  for (const model of [adapted, loaded]) assertClose(await model.predict(x), scaled);
});
