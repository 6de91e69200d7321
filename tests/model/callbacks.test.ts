import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { assert, assertEquals, assertStringIncludes } from "@std/assert";
import * as gb from "gabbro";
import { assertClose, assertFails } from "../support/close.ts";
import { temporaryFolder } from "../support/subprocess.ts";
import { assertRefused, classes, classifier, climber, contents, height, quiet } from "./support.ts";

const { checkpoint, cosineDecay, earlyStopping, reduceLrOnPlateau, stepDecay, warmup } = gb.callbacks;

test("early stopping waits out its patience and restores the best weights", async () => {
  for (
    const [options, epochs, end] of [[{ patience: 2 }, 5, 3], [{}, 4, 3], [{ patience: 2, restoreBest: false }, 5, 5]]
  ) {
    const { model, fit } = climber();
    assertEquals([(await fit([earlyStopping(options)], 20)).loss.length, height(model)], [epochs, end]);
  }
  const { model, fit } = climber(), reused = earlyStopping({ patience: 10 });
  await fit([reused], 5);
  assertEquals(height(model), 3);
  await fit([reused], 2);
  assertEquals(height(model), 4);
});

test("early stopping ends with the best weights however the fit ends", async () => {
  const controller = new AbortController(),
    inEpoch5 = (act) => ({ onEpochBegin: (epoch, it) => epoch === 5 && act(it) });
  for (
    const [ending, code] of [
      [inEpoch5(() => controller.abort()), "aborted"],
      [inEpoch5(({ optimizer }) => optimizer.lr = 1e39), "not_finite"],
      [inEpoch5(() => gb.zeros([-1])), "invalid_argument"],
      [{ onTrainEnd: () => gb.zeros([-1]) }, "invalid_argument"],
    ]
  ) {
    const { model, fit } = climber(), signal = code === "aborted" ? controller.signal : undefined;
    await assertRefused(() => fit([ending, earlyStopping({ patience: 99 })], 8, { signal }), code);
    assertEquals(height(model), 3);
  }
});

test("one callback serves two fits at once", async () => {
  const callbacks = [earlyStopping({ patience: 2 })], climbers = [climber(), climber({ validationData: [[[1]], [6]] })];
  await Promise.all(climbers.map(({ fit }) => fit(callbacks, 20)));
  assertEquals(climbers.map(({ model }) => height(model)), [3, 6]);
});

test("a monitor that is never a number is an error, and one that starts as NaN is not", async () => {
  using folder = temporaryFolder();
  const path = join(folder.path, "model"), options = { monitor: "valRoot", mode: "min" };
  const withRoot = (from) => {
    const root = (output) => output.sub(from).sqrt().mean();
    return climber({ model: climber().model.compile({ optimizer: gb.sgd({ lr: 1 }), loss: "mae", metrics: [root] }) });
  };
  for (const callback of [checkpoint({ path, ...options }), earlyStopping(options), reduceLrOnPlateau(options)]) {
    for (const [epochs, end] of [[2, 2], [99, 10]]) {
      const { model, fit } = withRoot(1000);
      await assertRefused(() => fit([callback], epochs), "not_finite", /"valRoot" has been NaN/);
      assertEquals(height(model), end);
    }
  }
  // The error must not cost the training that was to be saved.
  assertEquals(height(await gb.loadModel(path)), 2);
  const { model, fit } = withRoot(4);
  await fit([earlyStopping(options)], 9);
  assertEquals(height(model), 4);
});

test("options that would do nothing are refused", async () => {
  assertFails(() => checkpoint({ path: "model", mode: "max" }), "invalid_argument", /mode needs a monitor/);
  assertFails(() => checkpoint({ path: "model", minDelta: 1 }), "invalid_argument", /minDelta needs a monitor/);
  assertFails(() => classifier({ clipNorm: 0 }), "invalid_argument", /clipNorm of 0/);
  const model = classifier(), [x, y] = classes(4), batches = () => [{ x, y }];
  await assertRefused(() => model.fit(batches, { callbacks: [cosineDecay()] }), "invalid_argument", /never fall/);
  await assertRefused(() => model.predict(batches, { batchSize: 2 }), "invalid_argument", /batchSize needs x/);
  await model.fit(batches, { batchSize: 2, ...quiet });
  await model.fit(batches, { batchSize: 2, validationData: [x, y], ...quiet });
  assertEquals(model.traces.evaluate, 1);
});

test("an unknown monitor, or a misspelt hook, is an error before any step", async () => {
  const { model, fit } = climber();
  await assertRefused(
    () => fit([earlyStopping({ monitor: "val_loss" })], 1),
    "invalid_argument",
    /"valLoss".*"val_loss"/,
  );
  await assertRefused(() => fit([{ onEpochEnds() {} }], 1), "invalid_argument", /unknown option "onEpochEnds"/);
  await assertRefused(() => fit([earlyStopping], 1), "invalid_argument", /must have functions/);
  assertEquals(height(model), 0);
});

test("checkpoints keep every epoch, or the best", async () => {
  using folder = temporaryFolder();
  const best = join(folder.path, "best"), each = checkpoint({ path: (epochs) => join(folder.path, `after-${epochs}`) });
  await climber().fit([each, checkpoint({ path: best, monitor: "valLoss" })], 4);
  assertEquals(readdirSync(folder.path).sort(), ["after-1", "after-2", "after-3", "after-4", "best"]);
  const model = await gb.loadModel(best);
  assertEquals([height(model), model.completedEpochs], [3, 3]);
});

test("a checkpoint makes its folder", async () => {
  using folder = temporaryFolder();
  const path = join(folder.path, "runs", "first", "best");
  await climber().fit([checkpoint({ path, monitor: "valLoss" })], 1);
  assertEquals((await gb.loadModel(path)).completedEpochs, 1);
});

test("the last checkpoint stays good when the loss or a gradient stops being finite", async () => {
  using folder = temporaryFolder();
  const path = join(folder.path, "model");
  // At a weight of 2, the first loss is NaN. The second is finite there, but its gradient is not.
  const losses = [(y) => y.neg().add(gb.sub(1.5, y).sqrt().mul(0)), (y) => y.neg().add(gb.sub(2, y).sqrt().mul(0))];
  for (const loss of losses) {
    const { model, fit } = climber({ validationData: undefined });
    model.compile({ optimizer: gb.sgd({ lr: 1 }), loss, device: "cpu" });
    await assertRefused(() => fit([checkpoint({ path })], 9), "not_finite", /epoch 3, batch 1/);
    assertEquals(height(await gb.loadModel(path)), 2);
  }
});

test("schedules set each step's rate, multiply together, and leave the optimizer's own", async () => {
  const cosine = [0, 1, 2, 3].map((epoch) => (1 + Math.cos(Math.PI * epoch / 4)) / 2);
  for (
    const [callbacks, rates] of [
      [[stepDecay({ every: 2, factor: 0.5 })], [1, 1, 0.5, 0.5]],
      [[cosineDecay()], cosine],
      [[warmup({ steps: 2 }), cosineDecay({ floor: 0.5 })], cosine.map((rate, i) => (1 + rate) / (i === 0 ? 4 : 2))],
    ]
  ) {
    const { model, fit } = climber();
    assertClose((await fit(callbacks, 4)).lr, rates);
    assertClose([height(model), model.optimizer.lr], [rates.reduce((a, b) => a + b), 1]);
  }
  const { model } = climber();
  await model.fit(gb.ones([4, 1]), gb.full([4], 99), { batchSize: 1, callbacks: [cosineDecay()], ...quiet });
  assertClose([height(model)], [2.5]);
});

test("a run that resumes from a checkpoint continues its schedules", async () => {
  using folder = temporaryFolder();
  const schedules = [warmup({ steps: 4 }), cosineDecay()], { model, fit } = climber();
  await fit([...schedules, checkpoint({ path: (epochs) => join(folder.path, `${epochs}`) })], 6);
  const resumed = await gb.loadModel(join(folder.path, "2"), { device: "cpu" });
  await resumed.fit([[1]], [1000], {
    epochs: 6,
    initialEpoch: resumed.completedEpochs,
    callbacks: schedules,
    ...quiet,
  });
  assertEquals(height(resumed), height(model));
});

test("a plateau lowers the rate, down to its floor", async () => {
  const history = await climber().fit([reduceLrOnPlateau({ patience: 2, factor: 0.5, minLr: 0.3 })], 10);
  assertEquals(history.lr, [1, 1, 1, 1, 1, 0.5, 0.5, 0.3, 0.3, 0.3]);
});

test("a user's hooks run in order, are awaited, and can stop after an exact batch", async () => {
  const { model } = climber(), events = [];
  const callback = {
    onTrainBegin: ({ epochs }) => events.push(`begin ${epochs}`),
    onEpochBegin: (epoch) => events.push(`epoch ${epoch}`),
    async onBatchEnd(batch, { loss }, { stop }) {
      const at = (await model.predict([[1]])).item();
      events.push(`batch ${batch}: at ${at}, loss ${loss}`);
      if (at === 4) stop();
    },
    onEpochEnd: (_epoch, { loss }) => events.push(`loss ${loss}`),
    onTrainEnd: () => events.push("end"),
  };
  await model.fit(gb.ones([3, 1]), [10, 10, 10], { epochs: 5, batchSize: 1, callbacks: [callback], ...quiet });
  assertEquals(events, [
    ...["begin 5", "epoch 0", "batch 0: at 1, loss 10", "batch 1: at 2, loss 9.5", "batch 2: at 3, loss 9", "loss 9"],
    ...["epoch 1", "batch 0: at 4, loss 7", "loss 7", "end"],
  ]);
});

test("no step follows one that could not be queued", async () => {
  const { model } = climber();
  let calls = 0;
  const options = { batchSize: 1, callbacks: [{ lrFactor: () => calls++ === 0 ? -1 : 1 }], ...quiet };
  await assertRefused(() => model.fit(gb.ones([4, 1]), [9, 9, 9, 9], options), "invalid_argument", /schedule/);
  assertEquals([calls, height(model)], [1, 0]);
});

test("an error in a callback ends the fit, and the model trains again", async () => {
  const model = classifier(), data = classes(8), failure = new Error("mine");
  const thrown = await model.fit(...data, { callbacks: [{ onBatchEnd: () => Promise.reject(failure) }], ...quiet })
    .catch((error) => error);
  assert(thrown === failure);
  const before = contents(model.weights());
  await model.fit(...data, quiet);
  assert(contents(model.weights())["dense.bias"][0] !== before["dense.bias"][0]);
});

test("the plot has a curve for each series, keeps names as text, saves and displays", async () => {
  using folder = temporaryFolder();
  const odd = Object.defineProperty((output) => output.log().neg().log().neg().sqrt().mean(), "name", {
    value: "<b>&",
  });
  const model = classifier({ metrics: ["accuracy", odd] });
  const plot = (await model.fit(...classes(20), { epochs: 3, validationSplit: 0.2, ...quiet })).plot();
  assertEquals(plot.svg.match(/d="M[\d. ]+L[\d. ]+L[\d. ]+"/g).length, 4);
  assertStringIncludes(plot.svg, ">&#60;b&#62;&#38;</text>");
  assert(!plot.svg.includes("NaN"));
  await plot.save(join(folder.path, "curves.svg"));
  assertEquals(readFileSync(join(folder.path, "curves.svg"), "utf8"), plot.svg);
  assertEquals(plot[Symbol.for("Jupyter.display")](), { "image/svg+xml": plot.svg });
});
