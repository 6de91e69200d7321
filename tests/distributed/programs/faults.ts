// Things that go wrong on the last rank alone, and after which the group goes on.

import { existsSync, writeFileSync } from "node:fs";
import process from "node:process";
import * as gb from "gabbro";
import { join } from "gabbro/distributed";
import { flat } from "../../support/close.ts";

// Before joining, so that the ranks differ.
gb.seed(process.pid);
const x = gb.arange(36, { dtype: "f32" }).sin().reshape([12, 3]), y = x.sum(1);
const [folder] = process.argv.slice(2), early = make(), group = await join(), isOdd = group.rank === group.size - 1;
const options = { epochs: 3, batchSize: 3, shuffle: false, verbose: false, group };

function make(layer = gb.layers.dense({ units: 2, inputShape: [3] })): gb.Model {
  return gb.sequential([layer, gb.layers.dense({ units: 1 })]).compile({ optimizer: "sgd", loss: "mse" });
}

const atSecondBatch = (act: (training: gb.Training) => void): gb.Callback[] =>
  isOdd ? [{ onBatchEnd: (batch, _logs, training) => batch === 1 && act(training) }] : [];

/** The second of three batches is spoilt. */
const batches = (spoil: (x: gb.Tensor) => gb.Tensor) =>
  [0, 1, 2].map((i) => ({ x: isOdd && i === 1 ? spoil(x) : x, y }));

const cases: Record<string, [gb.Model, (model: gb.Model) => Promise<unknown>]> = {
  "weights from before joining": [early, (model) => model.fit(x, y, options)],
  stop: [make(), (model) => model.fit(x, y, { ...options, callbacks: atSecondBatch(({ stop }) => stop()) })],
  abort: [make(), (model) => {
    const controller = new AbortController(), callbacks = atSecondBatch(() => controller.abort());
    return model.fit(x, y, { ...options, callbacks, signal: controller.signal });
  }],
  callback: [make(), (model) => model.fit(x, y, { ...options, callbacks: atSecondBatch(() => JSON.parse("{")) })],
  "early stopping": [make(), (model) => {
    const callbacks = isOdd ? [gb.callbacks.earlyStopping({ minDelta: 100, restoreBest: false })] : [];
    return model.fit(x, y, { ...options, callbacks });
  }],
  overflow: [make(), (model) => model.fit(batches((x) => x.mul(1e30)), { verbose: false, group })],
  "bad data": [make(), (model) => model.fit(batches((x) => x.log()), { verbose: false, group })],
  "bad index": [
    make(gb.layers.lambda((x) => gb.ones([2]).take(x.abs().cast("i32")), { inputShape: [3] })),
    (model) => model.fit(batches((x) => x.mul(9)), { verbose: false, group }),
  ],
  "other shapes": [
    make(gb.layers.dense({ units: isOdd ? 3 : 2, inputShape: [3] })),
    (model) => model.fit(x, y, options),
  ],
  "other activation": [
    make(gb.layers.dense({ units: 2, inputShape: [3], activation: isOdd ? "relu" : "tanh" })),
    (model) => model.evaluate(x, y, { group }),
  ],
  "mixed samples of other lengths": [
    make(gb.layers.lambda((x) => x.softmax(0).sum(1), { inputShape: [null, 3] })),
    (model) => model.fit([{ x: gb.ones([12, isOdd ? 2 : 4, 3]), y }], { verbose: false, group }),
  ],
  "other samples": [make(), (model) => model.fit(isOdd ? x.flip(0) : x, y, options)],
  "other calls": [make(), async (model) => isOdd ? group.barrier() : await model.predict(x, { group })],
  "other tensors": [make(), () => Promise.try(() => group.allReduce(gb.ones([isOdd ? 2 : 3])))],
  checkpoint: [make(), (model) => {
    const callbacks = [gb.callbacks.checkpoint({ path: `${folder}/${group.rank}.safetensors` })];
    return model.fit(x, y, { ...options, callbacks, verbose: true });
  }],
};

const outcomes: Record<string, unknown> = {};
for (const [name, [model, run]] of Object.entries(cases)) {
  const error = await run(model).then(() => undefined, ({ code, message }) => `${code}: ${message}`);
  const weights = Object.values(model.weights()).flatMap(flat);
  outcomes[name] = { error, steps: model.trainer?.run.steps, weights };
}
const files = Array.from({ length: group.size }, (_, rank) => existsSync(`${folder}/${rank}.safetensors`));
writeFileSync(`${folder}/${group.rank}.json`, JSON.stringify({ outcomes, files }));
