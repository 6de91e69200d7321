import { test } from "node:test";
import { inspect } from "node:util";
import { assert, assertEquals, assertNotEquals, assertStrictEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { contents, printed, quiet, sparse } from "./support.ts";

const { layers } = gb;

function twoHeads() {
  const left = gb.input({ shape: [2], name: "left" }), right = gb.input({ shape: [2], name: "right" });
  const shared = layers.dense({ units: 3, activation: "tanh" });
  const joined = layers.add().apply([shared.apply(left), shared.apply(right)]);
  const outputs = [layers.dense({ units: 1, name: "size" }), layers.dense({ units: 2, name: "kind" })];
  return gb.model({ inputs: [left, right], outputs: outputs.map((layer) => layer.apply(joined)) });
}

test("a model of two inputs, a shared layer and two losses takes the step of a hand-written loop", async () => {
  const x = [gb.randn([6, 2]), gb.randn([6, 2])], size = gb.randn([6, 1]), kind = [0, 1, 1, 0, 1, 0];
  const model = twoHeads();
  const w = Object.values(model.weights()).map((weight) => gb.param(weight));
  const hidden = (input) => input.matmul(w[0]).add(w[1]).tanh();
  let parts;
  const loss = gb.sgd({ lr: 0.5 }).minimize(() => {
    const joined = hidden(x[0]).add(hidden(x[1]));
    const losses = [gb.mse(joined.matmul(w[2]).add(w[3]), size), gb.crossEntropy(joined.matmul(w[4]).add(w[5]), kind)];
    parts = losses.map((each) => each.item());
    return losses[0].add(losses[1].mul(0.25));
  });

  const metrics = [["mae"], ["accuracy"]];
  model.compile({ optimizer: gb.sgd({ lr: 0.5 }), loss: ["mse", sparse], lossWeights: [1, 0.25], metrics });
  const history = await model.fit(x, [size, kind], quiet);
  assertEquals(Object.keys(history), ["loss", "sizeLoss", "sizeMae", "kindLoss", "kindAccuracy", "lr"]);
  assertClose([...history.loss, ...history.sizeLoss, ...history.kindLoss], [loss.item(), ...parts], 1e-5);
  Object.values(model.weights()).forEach((weight, i) => assertClose(weight, w[i], 1e-5));
  assertEquals((await model.predict(x, { batchSize: 4 })).map(({ shape }) => shape), [[6, 1], [6, 2]]);
});

test("summary shows shapes, parameter counts and connections", async () => {
  const model = twoHeads();
  model.layer("size").trainable = false;
  assertEquals((await printed(() => model.summary())).split("\n").filter((line) => !line.startsWith("─")), [
    "Layer  Kind   Output  Parameters  From",
    "left   input  [n, 2]",
    "right  input  [n, 2]",
    "dense  dense  [n, 3]           9  left",
    "dense  dense  [n, 3]      shared  right",
    "add    add    [n, 3]           0  dense, dense",
    "size   dense  [n, 1]           4  add",
    "kind   dense  [n, 2]           8  add",
    "21 parameters, 17 trainable, 0.00 MB on cpu",
  ]);
});

test("weight names depend on the model alone", () => {
  const make = () => gb.sequential([1, 2].map((units) => layers.dense({ units })), { inputShape: [3] });
  make();
  assertEquals(Object.keys(make().weights()), ["dense.kernel", "dense.bias", "dense_1.kernel", "dense_1.bias"]);
});

test("a model is a layer, which stays as it is while frozen and trains once it is not", async () => {
  const base = gb.sequential([layers.dense({ units: 4 }), layers.batchNorm()], { name: "base" });
  const model = gb.sequential([base, layers.dense({ units: 1 })], { inputShape: [3] });
  model.compile({ loss: "mse", device: "cpu" });
  assertStrictEquals(model.weights()["base.dense.kernel"], base.weights()["dense.kernel"]);
  const x = gb.randn([8, 3]), y = gb.randn([8]);
  await model.fit(x, y, quiet);
  const before = contents(base.weights()), head = contents(model.layer("dense").weights());
  base.trainable = false;
  await model.fit(x, y, quiet);
  assertEquals(contents(base.weights()), before);
  assertNotEquals(contents(model.layer("dense").weights()), head);
  base.trainable = true;
  await model.fit(x, y, quiet);
  for (const name of ["dense.kernel", "batchNorm.runningVar"]) {
    assertNotEquals(flat(base.weights()[name]), before[name]);
  }
});

test("a model that starts with another takes its input shape", () => {
  const base = gb.sequential([layers.dense({ units: 4, inputShape: [3] })]);
  assertEquals(gb.sequential([base, layers.dense({ units: 1 })]).inputs[0].shape, [3]);
});

test("a model cut from another shares its layers, which live until both are disposed", async () => {
  const whole = gb.sequential([layers.dense({ units: 4, inputShape: [3] }), layers.dense({ units: 1 })]);
  const front = gb.model({ inputs: whole.inputs, outputs: whole.outputOf("dense") });
  const back = gb.model({ inputs: whole.outputOf("dense"), outputs: whole.outputs[0] });
  const x = gb.randn([2, 3]), expected = await whole.predict(x), kernel = whole.weights()["dense.kernel"];
  whole.dispose();
  assertClose(await back.predict(await front.predict(x)), expected);
  front.dispose();
  assertFails(() => kernel.data(), "disposed");
});

test("a layer connected with training set keeps that mode in predict", async () => {
  const input = gb.input({ shape: [64] });
  const model = gb.model({ inputs: input, outputs: layers.dropout({ rate: 0.5 }).apply(input, { training: true }) });
  const x = gb.ones([1, 64]);
  assertNotEquals(flat(await model.predict(x)), flat(await model.predict(x)));
});

test("a sequential model without an input shape takes it from the data, and sequences of any length", async () => {
  const model = gb.sequential([layers.embedding({ inputDim: 5, outputDim: 2 }), layers.gru({ units: 2 })]);
  assertFails(() => model.summary(), "invalid_state", /inputShape/);
  await model.compile({ loss: sparse }).fit([{ x: [[1, 2]], y: [0] }, { x: [[3, 4, 1]], y: [1] }], quiet);
  assertEquals((await model.predict([[1, 2, 3, 4]])).shape, [1, 2]);
});

test("graphs that cannot run are refused", () => {
  const a = gb.input({ shape: [2] }), b = gb.input({ shape: [2], name: "extra" });
  const twins = [0, 1].map(() => layers.dense({ units: 1, name: "same" }));
  assertFails(() => gb.model({ inputs: a, outputs: layers.add().apply([a, b]) }), "invalid_argument", /"extra"/);
  assertFails(() => gb.model({ inputs: [a, a], outputs: a }), "invalid_argument", /twice/);
  assertFails(() => gb.model({ inputs: gb.ones([2]), outputs: a }), "invalid_argument", /symbolic/);
  assertFails(() => gb.sequential(twins), "invalid_argument", /two layers are named "same"/);
  assertFails(() => gb.sequential([layers.flatten]), "invalid_argument", /entry 0 must be a layer/);
  assert(twins.every((layer) => layer.apply(gb.ones([1, 2])).size === 1));
});

test("an open axis suits a long window and a short table of positions", async () => {
  class Positions extends gb.Layer {
    build() {
      this.table = this.addWeight("table", [20, 1], { initializer: "ones" });
    }
    forward(x) {
      return x.add(this.table.slice([0], [x.shape[1]]));
    }
  }
  const frames = layers.avgPool1d({ poolSize: 400, stride: 160, inputShape: [null, 1] });
  const model = gb.sequential([frames, new Positions("Positions")]);
  assertEquals(model.outputs[0].shape, [null, 1]);
  assertEquals(flat(await model.predict(gb.zeros([1, 720, 1]))), [1, 1, 1]);
});

test("a console or a notebook shows a model as its summary", async () => {
  const model = gb.sequential([layers.dense({ units: 2, inputShape: [3] })]).compile({ loss: "mse" });
  assertEquals(inspect(model), await printed(() => model.summary()));
  model.dispose();
  assertEquals(inspect(model), "sequential (disposed)");
});

test("an open axis stays open behind a long stride", async () => {
  const frames = layers.conv1d({ filters: 1, kernelSize: 400, strides: 160, padding: "same", inputShape: [null, 1] });
  const model = gb.sequential([frames, layers.maxPool1d({ poolSize: 3 })]);
  assertEquals([model.outputs[0].shape, (await model.predict(gb.zeros([1, 960, 1]))).shape], [[null, 1], [1, 2, 1]]);
});
