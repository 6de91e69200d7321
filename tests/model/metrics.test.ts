import { test } from "node:test";
import { assertAlmostEquals, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { testDevices } from "../support/devices.ts";
import { assertRefused, exactAuc, passThrough, sparse } from "./support.ts";

const logits = [3, -1, 0.5, 20, -2, 12, -0.1], truth = [1, 1, 0, 1, 0, 0, 0];
// Predicted yes: 4, of which 2 are right, out of 3 true ones. 8 of the 12 pairs of a yes and a no are in order.
const expected = [4 / 7, 2 / 4, 2 / 3, 8 / 12];
const metrics = ["accuracy", "precision", "recall", "auc"];

for (const device of testDevices) {
  test(`yes-or-no metrics are over all the samples, not means of batches, on ${device}`, async () => {
    using model = passThrough({ loss: "binaryCrossentropy", metrics, device }, "sigmoid");
    assertClose(Object.values(await model.evaluate(logits, truth, { batchSize: 3 })).slice(1), expected);
  });
}

test("they read logits, two softmax classes and plain probabilities alike", async () => {
  const pairs = logits.map((logit) => [1, 1 + logit]), probabilities = logits.map((z) => 1 / (1 + Math.exp(-z / 2)));
  for (
    const [loss, activation, x, y] of [
      ["binaryCrossentropy", "linear", logits, truth],
      [sparse, "softmax", pairs, truth],
      ["categoricalCrossentropy", "linear", pairs, gb.oneHot(truth, 2)],
      ["mse", "linear", probabilities, truth],
    ]
  ) assertClose(Object.values(await passThrough({ loss, metrics }, activation).evaluate(x, y)).slice(1), expected);
});

const aucOf = async (scores, labels, { activation = "linear", loss = "binaryCrossentropy", device, batchSize }) =>
  (await passThrough({ loss, metrics: ["auc"], device }, activation).evaluate(scores, labels, { batchSize })).auc;

for (const device of testDevices) {
  test(`auc is exact however the scores are spread, on ${device}`, async () => {
    gb.seed(1);
    const labels = gb.rand([2000]).less(0.2).cast("f32"), noisy = gb.randn([2000]).add(labels);
    const spreads = [
      [labels.mul(0.02).add(gb.rand([2000]).mul(0.019)).sub(7.02), {}],
      [noisy.round(), {}],
      [noisy.mul(1e-30), {}],
      [noisy.mul(1e30), {}],
      [noisy.add(40), { activation: "sigmoid" }],
      [noisy.sub(200), { activation: (z) => z.sigmoid().add(z.sigmoid()).div(2) }],
      [noisy.mul(1e-7).add(0.999999), { loss: "mse" }],
      [noisy.mul(100), { loss: "mse" }],
    ];
    for (const [scores, options] of spreads) {
      const auc = await aucOf(scores, labels, { ...options, device, batchSize: 300 });
      assertEquals(auc, exactAuc(flat(scores), flat(labels)));
    }
  });
}

test("auc is NaN with one class or a NaN score, and is that of the batches so far in a callback", async () => {
  assertEquals(await aucOf([1, 2], [1, 1], { device: "cpu" }), NaN);
  assertEquals(await aucOf([1, -1, 2], [0, 1, 1], { activation: gb.sqrt, device: "cpu" }), NaN);
  gb.seed(2);
  const x = gb.randn([1200, 1]), y = x.add(gb.randn([1200, 1])).greater(0), [scores, truth] = [flat(x), flat(y)];
  using model = gb.sequential([gb.layers.dense({ units: 1, kernelInitializer: "ones" })]);
  model.compile({ loss: "binaryCrossentropy", metrics: ["auc"], optimizer: gb.sgd({ lr: 0 }), device: "cpu" });
  function* batches() {
    for (let at = 0; at < 1200; at += 4) yield [x.slice([at], [at + 4]), y.slice([at], [at + 4])];
  }
  const onBatchEnd = (batch, { auc }) => assertEquals(auc, exactAuc(scores.slice(0, 4 * batch + 4), truth));
  const history = await model.fit(batches, { callbacks: [{ onBatchEnd }], validationData: [x, y], verbose: false });
  assertEquals([...history.auc, ...history.valAuc], Array(2).fill(exactAuc(scores, truth)));
});

test("auc of millions of samples is within 1e-5, and has the same bits for any size of batch", async () => {
  gb.seed(3);
  const count = 3e6, labels = gb.rand([count]).less(0.2), noisy = gb.randn([count]).add(labels);
  // The scores drift, and many are tied.
  const scores = gb.where(noisy.abs().less(0.2), 0, noisy.add(gb.arange(count).div(count)));
  const [first, second] = [
    await aucOf(scores, labels, { device: "cpu", batchSize: 50000 }),
    await aucOf(scores, labels, { device: "cpu", batchSize: 777777 }),
  ];
  assertAlmostEquals(first, exactAuc(scores.data(), labels.data()), 1e-5);
  assertEquals(first, second);
});

test("top-k accuracy breaks ties as accuracy does", async () => {
  const model = passThrough({ loss: sparse, metrics: ["accuracy", "top1Accuracy", "top2Accuracy", "top9Accuracy"] });
  const results = await model.evaluate([[3, 2, 1], [3, 2, 1], [3, 2, 1], [0, 0, 0], [0, 0, 0]], [0, 1, 2, 0, 2]);
  assertClose(Object.values(results).slice(1), [0.4, 0.4, 0.6, 1]);
});

test("a function is logged under its name, and weighted by the size of each batch", async () => {
  const bias = (output, target) => output.sub(target).mean(), perSample = (output) => output.max(1);
  const model = passThrough({ loss: "mse", metrics: ["mae", "mse", bias, perSample] });
  const results = await model.evaluate([[1], [2], [9]], [2, 0, 1], { batchSize: 2 });
  assertEquals(results, { loss: 23, mae: 11 / 3, mse: 23, bias: 3, perSample: 4 });
});

test("metrics that do not fit are refused", async () => {
  assertFails(() => passThrough({ loss: "mse", metrics: ["acc"] }), "invalid_argument", /"accuracy".*not "acc"/);
  assertFails(() => passThrough({ loss: "mse", metrics: ["mae", "mae"] }), "invalid_argument", /logged twice/);
  const evaluate = (metric) => passThrough({ loss: sparse, metrics: [metric] }).evaluate([[1, 2, 3]], [0]);
  await assertRefused(() => evaluate("auc"), "invalid_argument", /has 3 classes/);
  await assertRefused(() => evaluate("mae"), "shape_mismatch", /cannot compare/);
});
