// Each layer and loss against what tools/layer_fixtures.py recorded.

import { test } from "node:test";
import { assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertClose } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import { numbers, readFixtures } from "../support/fixtures.ts";

const seeded = (seed, spec) => gb.tensor(numbers(seed, spec), { shape: spec.shape });
const make = ([kind, options]) => gb.layers[kind](options.layer ? { layer: make(options.layer) } : options);
const optimizer = () => gb.sgd({ lr: 0.1, momentum: 0.5 });
const training = { epochs: 2, batchSize: 3, shuffle: false, verbose: false };

function assertRecorded(actual, { shape, values }, what) {
  assertEquals(actual.shape, shape, `the shape of ${what}`);
  assertClose(actual, values, 2e-5, what);
}

const recorded = readFixtures("layers");

for (const { layers, input, ids, weights, output, gradients, losses, prediction } of recorded) {
  deviceTest(`${JSON.stringify(layers)} follows PyTorch`, async (device) => {
    const x = ids ? gb.tensor(ids) : gb.param(seeded(1, input));
    using model = gb.sequential(layers.map(make), { inputShape: x.shape.slice(1) });
    assertEquals(model.outputs[0].shape, output.shape.slice(1));
    assertEquals(Object.keys(model.weights()), Object.keys(weights));
    model.loadWeights(Object.fromEntries(Object.keys(weights).map((name, i) => [name, seeded(10 + i, weights[name])])));

    const upstream = seeded(2, { shape: output.shape });
    const differentiate = () => {
      const y = gb.withGradTape(() => model.apply(x, { training: true }));
      return [y, gb.backward(gb.withGradTape(() => y.mul(upstream).sum()))];
    };
    // A GPU driver compiles a pipeline for each distinct kernel, and eager ops have many more of those.
    const [y, found] = device === "cpu" ? differentiate() : gb.jit(differentiate)();
    assertRecorded(y, output, "the output");
    for (const [name, expected] of Object.entries(gradients)) {
      assertRecorded(found.get({ x, ...model.weights() }[name]), expected, `the gradient of ${name}`);
    }

    if (!prediction || device !== "cpu") return;
    const history = await model.compile({ optimizer: optimizer(), loss: "mse" }).fit(x, upstream, training);
    assertClose(history.loss, losses, 2e-5, "losses");
    assertRecorded(await model.predict(x.slice([0], [2])), prediction, "the prediction after training");
  });
}

test("every layer that computes something of its own has a recorded case", () => {
  const covered = new Set(recorded.flatMap(({ layers }) => layers.map(([kind]) => gb.layers[kind])));
  const others = Object.keys(gb.layers).filter((kind) => !covered.has(gb.layers[kind]));
  assertEquals(others.sort(), [
    ...["add", "concatenate", "dropout", "lambda", "masking", "multiply"],
    ...["randomColor", "randomCrop", "randomFlip", "randomRotation"],
  ]);
});

for (const { loss, activations, units, y, options, clipNorm, losses, kernel } of readFixtures("losses")) {
  test(`${loss} of ${units} units follows PyTorch${clipNorm ? ", weighted and clipped" : ""}`, async () => {
    for (const activation of activations) {
      using model = gb.sequential([gb.layers.dense({ units, activation, inputShape: [4] })]);
      Object.values(model.weights()).forEach((weight, i) => {
        weight.assign(seeded(10 + i, { shape: weight.shape, low: -0.5, high: 0.5 }));
      });
      model.compile({ optimizer: optimizer(), loss, clipNorm });
      const history = await model.fit(seeded(1, { shape: [5, 4] }), y, { ...training, ...options });
      assertClose(history.loss, losses, 1e-5, `losses after ${activation}`);
      assertRecorded(model.weights()["dense.kernel"], kernel, `the kernel before ${activation}`);
    }
  });
}
