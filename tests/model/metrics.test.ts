import { test } from "node:test";
import { assertAlmostEquals, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertClose, assertFails } from "../support/close.ts";
import { testDevices } from "../support/devices.ts";
import { assertRefused, passThrough, sparse } from "./support.ts";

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

test("AUC is within 1e-3 of the exact count of pairs", async () => {
  gb.seed(1);
  const labels = gb.rand([2000]).less(0.2), scores = gb.randn([2000]).mul(4).add(labels.mul(5));
  const pairs = labels.unsqueeze(1).greater(labels);
  const exact = pairs.mul(scores.unsqueeze(1).greater(scores)).sum().item() / pairs.sum().item();
  const { auc } = await passThrough({ loss: "binaryCrossentropy", metrics: ["auc"] }).evaluate(scores, labels);
  assertAlmostEquals(auc, exact, 1e-3);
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
