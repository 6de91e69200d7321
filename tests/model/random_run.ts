// A seeded random run of `fit`, which any process can start or resume.

import { join } from "node:path";
import * as gb from "gabbro";
import { chooser, randomCompile, randomModel } from "../support/random_model.ts";
import { contents } from "./support.ts";

export const epochs = 7;

/** `fit` takes more options, and callbacks to go after the run's own. */
export function randomRun(seed: number, folder: string, device = "cpu") {
  const choose = chooser(seed), { below, chance, pick } = choose;
  gb.seed(seed);
  const model = randomCompile(choose, randomModel(choose), device);
  const samples = (count) => ({ x: gb.randn([count, ...model.inputs[0].shape]), y: gb.randn([count, 2]) });
  const { x, y } = samples(pick(24, 25, 27)), held = samples(6);
  function* noisyBatches() {
    const start = Math.floor(gb.rand([]).item() * 4);
    for (let at = start; at < start + 18; at += 6) {
      const rows = x.slice([at], [at + 6]);
      yield { x: rows.add(gb.randn(rows.shape).mul(0.1)), y: y.slice([at], [at + 6]) };
    }
  }
  const isStreamed = chance(0.3);
  const data = isStreamed ? [noisyBatches] : [x, y];
  const options = {
    ...isStreamed ? {} : { batchSize: pick(4, 6), shuffle: chance(0.8) },
    ...pick({}, { validationData: held }, isStreamed ? { validationData: [held] } : { validationSplit: 0.25 }),
  };
  const { checkpoint, cosineDecay, earlyStopping, reduceLrOnPlateau, stepDecay, warmup } = gb.callbacks;
  const callbacks = [
    earlyStopping({ patience: 2 + below(3), restoreBest: chance(0.8), minDelta: pick(0, 0.05) }),
    reduceLrOnPlateau({ patience: 1 + below(2), factor: 0.7, minDelta: 0.05 }),
    warmup({ steps: 15 }),
    cosineDecay({ floor: 0.1 }),
    stepDecay({ every: 2, factor: 0.8 }),
    { onEpochEnd: () => gb.rand([2]) },
    { onEpochEnd: (_epoch, _logs, { optimizer }) => optimizer.lr *= 0.97 },
  ].filter(() => chance(0.6));
  const monitor = "validationData" in options || "validationSplit" in options ? "valMae" : "loss";
  const checkpoints = [{ path: (done) => join(folder, `${done}`) }, { path: join(folder, "best"), monitor }];
  for (const each of checkpoints) callbacks.splice(below(callbacks.length + 1), 0, checkpoint(each));
  const fit = (model, more = {}, ...last) =>
    model.fit(...data, { epochs, ...options, ...more, callbacks: [...callbacks, ...last], verbose: false });
  return { model, fit, choose };
}

/** All that a run ends with. */
export async function outcome(model, folder: string) {
  using best = await gb.loadModel(join(folder, "best"), { device: "cpu" });
  const weights = model.weights();
  return JSON.parse(JSON.stringify({
    epochs: model.completedEpochs,
    state: contents({ ...weights, ...model.optimizer.state(weights) }),
    best: [best.completedEpochs, contents(best.weights())],
  }));
}
