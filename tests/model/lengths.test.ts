// A model of built-in layers follows the trend of its plans along new lengths. Any code of the user's is traced for each.

import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { seededUniform } from "../../src/testing/case.ts";
import { flat } from "../support/close.ts";
import { Own, stages, width } from "../support/sequence_stages.ts";

const { layers } = gb;
const lengths = [20, 9, 33, 24, 12, 57, 41, 16, 8, 30, 64, 19];

/** Its weights after a stream of lengths, and then its predictions for them. */
async function results(name: string, seed: number, extra: gb.Layer[]): Promise<number[]> {
  const next = seededUniform(`${name} ${seed}`), pick = (list) => list[Math.floor(next() * list.length)];
  gb.seed(seed);
  const words = layers.embedding({ inputDim: 9, outputDim: width, maskZero: seed % 2 === 0, inputShape: [null] });
  const ending = [layers.globalAvgPool1d(), layers.dense({ units: 3 })];
  using model = gb.sequential([words, stages[name](pick), ...extra, ...ending]);
  model.compile({ optimizer: gb.adam(), loss: "sparseCategoricalCrossentropy", metrics: ["accuracy"], device: "cpu" });
  const batches = lengths.map((length) => ({ x: gb.randInt(0, 9, [3, length]), y: gb.randInt(0, 3, [3]) }));
  const { loss } = await model.fit(batches, { verbose: false }), predictions = [];
  for (const { x } of batches) predictions.push(await model.predict(x));
  return [...loss, ...[...Object.values(model.weights()), ...predictions].flatMap(flat)];
}

test("each built-in layer trains and predicts on a stream of lengths with the bits that tracing each one gives", async () => {
  const names = Object.keys(stages).filter((name) => !(stages[name]((list) => list[0]) instanceof Own));
  for (const [seed, name] of names.entries()) {
    assertEquals(await results(name, seed, []), await results(name, seed, [layers.lambda((x) => x)]), name);
  }
});

test("built-in layers are not run for each new length, and the user's own code is", async () => {
  for (const isOwn of [false, true]) {
    const oddOne = layers.lambda((x) => x.mul(x.shape[1] === 77 ? 0 : 1));
    using model = gb.sequential([layers.dense({ units: 1, inputShape: [null, 2] }), ...isOwn ? [oddOne] : []]);
    const prototype = Object.getPrototypeOf(model.layers[0]), { forward } = prototype;
    let runs = 0;
    prototype.forward = function (...args) {
      runs++;
      return forward.apply(this, args);
    };
    try {
      for (let length = 10; length < 100; length++) {
        const y = await model.predict(gb.ones([2, length, 2]));
        assertEquals([y.shape, y.abs().sum().item() === 0], [[2, length, 1], isOwn && length === 77]);
      }
    } finally {
      prototype.forward = forward;
    }
    assert(isOwn ? runs >= 90 : runs < 15, `${runs} runs`);
  }
});
