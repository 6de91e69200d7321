import { test } from "node:test";
import { assert, assertEquals, assertNotEquals } from "@std/assert";
import * as gb from "gabbro";
import { testDevices } from "../support/devices.ts";
import { assertRefused, contents, quiet } from "./support.ts";

const { layers } = gb;

/** State as a weight, as a private tensor, and at an infinity that is no fault. */
class Counter extends gb.Layer {
  #hidden = gb.zeros([], { dtype: "i32" });

  constructor() {
    super("Counter");
  }

  build() {
    this.seen = this.addWeight("seen", [], { initializer: "zeros", trainable: false });
    this.least = this.addWeight("least", [], { initializer: () => gb.full([], Infinity), trainable: false });
  }

  forward(x, { training }) {
    if (!training) return x;
    this.seen.assign(this.seen.add(x.shape[0]));
    this.least.assign(this.least.mul(2));
    this.#hidden.assign(this.#hidden.add(1));
    return x;
  }

  get calls() {
    return this.#hidden.item();
  }
}

function stateful(options) {
  gb.seed(1);
  const counter = new Counter();
  const model = gb.sequential([
    layers.dense({ units: 2, inputShape: [2] }),
    layers.batchNorm(),
    counter,
    layers.dense({ units: 1 }),
  ]);
  model.compile({ loss: "mse", ...options });
  const weights = model.weights();
  return {
    model,
    state: () => ({ calls: counter.calls, ...contents({ ...weights, ...model.optimizer.state(weights) }) }),
  };
}

const inOrder = { batchSize: 4, shuffle: false, ...quiet };
const withTerm = (term) => (output, target) =>
  output.sub(target).square().add(term(output.sub(output.detach()), target));

/** Each spoils the third of four batches, by one input or one target. */
const faults = [
  { cause: "running statistic", x: 1e21 },
  { cause: "loss", y: 1e21 },
  { cause: "gradient", y: 0, loss: withTerm((zero, target) => zero.add(target.abs()).sqrt()) },
  { cause: "gradient", y: 1e7, loss: withTerm((zero, target) => zero.mul(target.pow(3))) },
  { cause: "gradient", y: 0, loss: withTerm((zero, target) => zero.add(target.abs()).sqrt()), clipNorm: 1 },
];

for (const device of testDevices) {
  test(`a step that is not finite, and all after it, change nothing at all, on ${device}`, async () => {
    const x = gb.randn([16, 2]).toArray(), y = gb.rand([16]).add(1).toArray();
    for (const { cause, x: input = 1, y: target = 1, ...options } of faults) {
      const [failed, stopped] = [stateful({ ...options, device }), stateful({ ...options, device })];
      const fitting = () => failed.model.fit(x.with(9, [input, 1]), y.with(9, target), inOrder);
      await assertRefused(fitting, "not_finite", new RegExp(`${cause} became .* epoch 1, batch 3`));
      await stopped.model.fit(x.slice(0, 8), y.slice(0, 8), inOrder);
      assertEquals(failed.state(), stopped.state(), cause);
      assertEquals(failed.state().calls, 2);
    }
  });

  test(`an f16 step whose gradients overflow changes no layer's state, on ${device}`, async () => {
    const { model, state } = stateful({ dtype: "f16", lossWeights: [1e4], device });
    const data = [gb.randn([4, 2]), gb.randn([4])], before = contents(model.weights());
    await model.fit(...data, { epochs: 3, ...quiet });
    assertEquals([contents(model.weights()), state().calls], [before, 0]);
    await model.fit(...data, { epochs: 20, ...quiet });
    assertNotEquals(contents(model.weights())["batchNorm.runningMean"], before["batchNorm.runningMean"]);
    assertEquals([state().calls], state()["dense.kernel.step"]);
  });
}

test("a gradient is refused if its squares overflow, but not for a huge input that the layer ignores", async () => {
  for (const device of testDevices) {
    const wide = (activation) =>
      gb.sequential([layers.dense({ units: 200, activation, inputShape: [200] })]).compile({ loss: "mae", device });
    const x = gb.ones([4, 200]).toArray(), y = gb.zeros([4, 200]);
    x[2][7] = 1e24;
    using linear = wide("linear"), saturated = wide("tanh");
    const before = contents(linear.weights());
    await assertRefused(() => linear.fit(x, y, quiet), "not_finite", /a gradient became/);
    assertEquals(contents(linear.weights()), before);
    await saturated.fit(x, y, quiet);
    assert(Object.values(contents(saturated.optimizer.state(saturated.weights()))).flat().every(Number.isFinite));
  }
});

test("f16 gradients that no loss scale can make finite are an error", async () => {
  const { model } = stateful({ dtype: "f16", device: "cpu", loss: withTerm((zero) => zero.sqrt()) });
  const fitting = () => model.fit(gb.randn([4, 2]), gb.randn([4]), { epochs: 99, ...quiet });
  await assertRefused(fitting, "not_finite", /a gradient became/);
});

function normed() {
  const block = () => [layers.dense({ units: 32 }), layers.batchNorm(), layers.activation({ activation: "relu" })];
  return gb.sequential([...block(), ...block(), layers.dense({ units: 1 })], { inputShape: [8] })
    .compile({ optimizer: gb.adam({ lr: 0.003 }), loss: "mse", device: "cpu" });
}

test("with batch norm, a last batch of 1, 2 or 3 rows does no harm, from tensors or an iterable", async () => {
  gb.seed(0);
  const target = (x) => x.sum(1).add(x.slice([0, 0], [null, 1]).square().squeeze(1));
  const all = gb.randn([3203, 8]), held = gb.randn([1000, 8]);
  const testLoss = async (rows, isStreamed) => {
    const x = all.slice([0], [rows]);
    const batches = Array.from({ length: Math.ceil(rows / 32) }, (_, i) => {
      const part = x.slice([32 * i], [Math.min(rows, 32 * i + 32)]);
      return { x: part, y: target(part) };
    });
    let total = 0;
    for (const seed of [1, 2, 3]) {
      gb.seed(seed);
      using model = normed();
      await model.fit(...isStreamed ? [batches] : [x, target(x)], { epochs: 6, ...quiet });
      total += (await model.evaluate(held, target(held), { batchSize: 1000 })).loss;
    }
    return total;
  };
  for (const isStreamed of [false, true]) {
    const even = await testLoss(3200, isStreamed);
    for (const rows of [3201, 3202, 3203]) {
      const ratio = await testLoss(rows, isStreamed) / even;
      assert(ratio < 1.2, `${rows} rows give ${ratio} times the loss`);
    }
  }
});

test("a short batch of few values leaves the running statistics alone, and still counts in the logs", async () => {
  const x = [[1], [3], [1], [3], [1], [3], [50], [70]];
  const model = gb.sequential([layers.batchNorm({ momentum: 1 })]).compile({
    optimizer: gb.sgd({ lr: 0 }),
    loss: "mae",
  });
  const { loss } = await model.fit(x, [9, 9, 9, 9, 9, 9, 1, 1], { batchSize: 6, shuffle: false, ...quiet });
  assertEquals([model.weights()["batchNorm.runningMean"].item(), loss[0].toFixed(3)], [2, "7.000"]);
});

test("batches of one sample are refused where batch norm could never learn from them, and only there", async () => {
  const [x, y] = [gb.randn([20, 8]), gb.randn([20])], model = normed(), before = contents(model.weights());
  function* endless() {
    while (true) yield [gb.randn([1, 8]), [1]];
  }
  for (const given of [[x, y, { batchSize: 1 }], [x.slice([0], [1]), [1], {}], [endless, {}]]) {
    const fitting = () => model.fit(...given.slice(0, -1), { ...given.at(-1), ...quiet });
    await assertRefused(fitting, "invalid_argument", /batchNorm has one value.*batchSize/);
  }
  assertEquals(contents(model.weights()), before);
  for (const name of ["batchNorm", "batchNorm_1"]) model.layer(name).trainable = false;
  await model.fit(x, y, { batchSize: 1, ...quiet });
  assertNotEquals(contents(model.weights()), before);
  const overSteps = gb.sequential([layers.batchNorm(), layers.globalAvgPool1d()]).compile({ loss: "mse" });
  await overSteps.fit(gb.randn([2, 5, 1]), [0, 1], { batchSize: 1, ...quiet });
  assertNotEquals(overSteps.weights()["batchNorm.runningMean"].item(), 0);
});
