import { test } from "node:test";
import { assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertFails } from "../support/close.ts";
import { assertRefused, classes, classifier, contents, passThrough, quiet, sparse } from "./support.ts";

test("bad data is refused, with its cause and place, before any weight changes", async () => {
  const model = classifier(), before = contents(model.weights());
  const [x, y] = classes(100), labels = y.toArray(), rows = x.toArray();
  const poisoned = (value) => rows.with(99, [0, 0, value, 0]);
  for (
    const [args, code, message] of [
      [[x.slice([0, 1]), y], "shape_mismatch", /x has shape \[100, 3\], but the model takes \[n, 4\]/],
      [[[1, 2, 3, 4], [0]], "shape_mismatch", /the first axis is the samples/],
      [[x, labels.slice(1)], "shape_mismatch", /x has 100 rows, but y has 99/],
      [[x, labels.with(99, 3)], "index_out_of_range", /y holds 3 at \[99\].*from 0 to 2/],
      [[x, labels.with(99, -1)], "index_out_of_range", /y holds -1/],
      [[x, labels.with(99, 0.5)], "index_out_of_range", /y holds 0.5.*whole numbers/],
      [[x, gb.oneHot(y, 3)], "shape_mismatch", /for one-hot labels use "categoricalCrossentropy"/],
      [[poisoned(NaN), y], "not_finite", /x holds NaN at \[99, 2\]/],
      [[poisoned(-Infinity), y], "not_finite", /x holds -Infinity/],
      [[poisoned("7"), y], "invalid_argument", /x: the value at \[99, 2\] is "7"/],
      [[rows.with(50, [1]), y], "shape_mismatch", /ragged/],
      [[x, labels.with(7, NaN)], "not_finite", /y holds NaN at \[7\]/],
      [[[x, x], y], "invalid_argument", /has 1 input/],
      [[gb.zeros([0, 4]), []], "invalid_argument", /no samples/],
      [[x, y, { validationData: [poisoned(NaN), y] }], "not_finite", /validationData: x holds NaN/],
      [[x, y, { validationData: [x, labels.with(0, 9)] }], "index_out_of_range", /validationData: y holds 9/],
      [[x, y, { validationSplit: 0.001 }], "invalid_argument", /leaves none of 100 rows to validate on/],
      [[x, y, { validationSplit: 0.1, validationData: [x, y] }], "invalid_argument", /not both/],
      [[x, y, { sampleWeight: [1] }], "shape_mismatch", /sampleWeight has 1/],
      [[x, y, { sampleWeight: gb.full([100], -1) }], "invalid_argument", /cannot be negative/],
      [[x, y, { sampleWeight: gb.ones([100, 2]) }], "shape_mismatch", /weights of shape/],
      [[x, y, { classWeight: { 3: 1 } }], "invalid_argument", /from 0 to 2, not 3/],
      [[x, y, { batch_size: 4 }], "invalid_argument", /unknown option "batch_size"/],
      [[x, y, { batchSize: 0 }], "invalid_argument", /batchSize/],
      [[x, y, { verbose: 1 }], "invalid_argument", /true or false/],
      [[x, y, { signal: {} }], "invalid_argument", /AbortSignal/],
      [[x], "invalid_argument", /takes x and y/],
    ]
  ) await assertRefused(() => model.fit(...args), code, message);
  assertEquals(contents(model.weights()), before);
  await model.fit(x, y.unsqueeze(1), quiet);
});

test("classWeight refuses targets that are not classes", async () => {
  const x = [[1], [2]], options = { ...quiet, classWeight: { 1: 3 } };
  const layer = () => gb.layers.dense({ units: 1, kernelInitializer: "zeros" });
  const model = (loss) => gb.sequential([gb.input({ shape: [1] }), layer()]).compile({ loss });
  const own = (output, target) => output.sub(target).square();
  const message = /y holds .* at \[1\], but classWeight needs targets of 0 or 1/;
  await assertRefused(() => model("mse").fit(x, [0, 0.7], options), "invalid_argument", message);
  await assertRefused(() => model("mae").fit(() => [[x, [0, 0.7]]], options), "invalid_argument", message);
  await assertRefused(() => model(own).fit(x, [0, 40], options), "invalid_argument", message);
  assertEquals((await model("mse").fit(x, [0, 1], options)).loss, [1.5]);
  assertEquals((await model(own).fit(x, [0, 0.75], options)).loss, [3 * 0.75 ** 2 / 2]);
});

test("targets that suit another loss say which", async () => {
  const x = [[1, 2, 3], [4, 5, 6]];
  for (
    const [loss, inputs, y, message] of [
      ["categoricalCrossentropy", x, [0, 1], /for class numbers use "sparseCategoricalCrossentropy"/],
      ["categoricalCrossentropy", x, [[0, 1], [1, 0]], /needs a target of shape \[n, 3\]/],
      [sparse, [[1], [2]], [0, 1], /with one unit use "binaryCrossentropy"/],
      ["mse", x, [0, 1], /needs a target of shape \[n, 3\]/],
    ]
  ) await assertRefused(() => passThrough({ loss }).evaluate(inputs, y), "shape_mismatch", message);
  const binary = (activation) => passThrough({ loss: "binaryCrossentropy" }, activation);
  await assertRefused(() => binary().evaluate([1, 2], [1, 2]), "invalid_argument", /y holds 2.*from 0 to 1/);
  await assertRefused(() => binary("softmax").evaluate([[1]], [1]), "invalid_argument", /always 1/);
});

test("a token id out of range is refused by fit before it starts, and by predict", async () => {
  const model = gb.sequential([gb.layers.embedding({ inputDim: 5, outputDim: 2 }), gb.layers.globalAvgPool1d()]);
  model.compile({ loss: sparse });
  await assertRefused(() => model.fit([[1, 2], [3, 5]], [0, 1]), "index_out_of_range", /x holds 5 at \[1, 1\].*5 ids/);
  await assertRefused(() => model.predict([[1, 5]]), "index_out_of_range");
  assertEquals((await model.predict([[1, 4]])).shape, [1, 2]);
});

test("calls that the model is not ready for say what to do", async () => {
  const model = gb.sequential([gb.layers.dense({ units: 1, inputShape: [1], trainable: false })]);
  await assertRefused(() => model.fit([[1]], [1]), "invalid_state", /call compile/);
  assertFails(() => model.compile({ loss: "mean_squared_error" }), "invalid_argument", /"mse"/);
  assertFails(() => model.compile({ loss: "mse", optimizer: gb.adam }), "invalid_argument", /optimizer must be/);
  assertFails(() => model.compile({ loss: ["mse", "mae"] }), "invalid_argument", /has 1 outputs/);
  assertFails(() => model.compile({ loss: "mse", device: "cuda" }), "invalid_argument", /unknown device/);
  model.compile({ loss: (output, target) => gb.mse(output, target) });
  await assertRefused(() => model.fit([[1]], [1], quiet), "invalid_state", /no trainable weight/);
  await assertRefused(
    () => model.evaluate([[1]], [1], { sampleWeight: [1] }),
    "invalid_argument",
    /cannot be weighted/,
  );
});

test("any wrong argument to a model gives a GabbroError, and the model works afterwards", async () => {
  const model = classifier(), [x, y] = classes(4), gone = gb.ones([4, 4]);
  gone.dispose();
  const wrong = [
    null,
    undefined,
    NaN,
    -1,
    "text",
    Symbol(),
    {},
    [],
    [null],
    [{}],
    () => 1,
    gone,
    gb.tensor(1),
    new Map([[1, 2]]),
  ];
  const option = (names, call) => names.map((name) => (bad) => call({ [name]: bad }));
  const calls = [
    (bad) => model.fit(bad, y, quiet),
    (bad) => model.fit(x, bad, quiet),
    (bad) => model.fit(bad, quiet),
    (bad) => model.evaluate(bad),
    (bad) => model.evaluate(x, y, bad),
    (bad) => model.predict(bad),
    (bad) => model.predict(x, bad),
    (bad) => model.apply(bad),
    (bad) => model.apply(x, bad),
    (bad) => model.layer(bad),
    (bad) => model.loadWeights(bad),
    (bad) => model.to(bad),
    (bad) => model.compile(bad),
    (bad) => model.save(typeof bad === "string" ? "" : bad),
    (bad) => gb.loadModel("absent", bad),
    ...[gb.sequential, gb.model, gb.input, ...Object.values(gb.callbacks)],
    ...option(
      [
        "epochs",
        "initialEpoch",
        "shuffle",
        "validationSplit",
        "validationData",
        "sampleWeight",
        "classWeight",
        "callbacks",
      ],
      (options) => model.fit(x, y, { ...quiet, ...options }),
    ),
    ...option(["optimizer", "loss", "lossWeights", "metrics", "device", "dtype", "clipNorm"], classifier),
    ...option(["training", "mask", "dtype"], (options) => model.apply(x, options)),
  ];
  const untyped = [];
  for (const [i, call] of calls.entries()) {
    for (const [j, bad] of wrong.entries()) {
      try {
        await call(bad);
      } catch (error) {
        if (!(error instanceof gb.GabbroError)) untyped.push(`call ${i}, value ${j}: ${error.stack}`);
      }
    }
  }
  assertEquals(untyped, []);
  assertEquals((await model.fit(x, y, quiet)).loss.length, 1);
});

test("a running variance that overflows stops fit before any callback, though the loss is finite", async () => {
  const model = gb.sequential([gb.layers.batchNorm(), gb.layers.dense({ units: 1 })]).compile({ loss: "mse" });
  const ended = [], callbacks = [{ onEpochEnd: (epoch) => void ended.push(epoch) }];
  const fitting = () => model.fit([[1e20], [-1e20]], [0, 1], { callbacks, ...quiet });
  await assertRefused(fitting, "not_finite", /running statistic became NaN or infinite in epoch 1/);
  assertEquals(ended, []);
});

test("a surplus argument is refused", async () => {
  const model = classifier(), [x, y] = classes(4), history = await model.fit(x, y, quiet), weights = model.weights();
  const { optimizer } = model, extra = { epochs: 2 };
  for (
    const call of [
      () => model.fit(x, y, quiet, extra),
      () => model.evaluate(x, y, {}, extra),
      () => model.predict(x, {}, extra),
      () => model.compile({ loss: sparse }, extra),
      () => model.save("", {}, extra),
      () => model.to("cpu", extra),
      () => model.apply(x, {}, extra),
      () => model.loadWeights(weights, extra),
      () => gb.loadModel("", {}, extra),
      () => gb.sequential([model], {}, extra),
      () => gb.clipGradNorm(new Map(), 1, extra),
      () => optimizer.step(new Map(), {}, extra),
      () => optimizer.minimize(() => x, {}, weights),
      () => optimizer.state(weights, extra),
      () => optimizer.loadState(weights, {}, extra),
      ...[model.summary, model.weights, model.dispose, history.plot].map((method) => () => method.call(model, extra)),
      ...[gb.model, gb.sgd, gb.adam, gb.adamw, gb.rmsprop, ...Object.values(gb.callbacks)].map((make) => () =>
        make({}, extra)
      ),
    ]
  ) await assertRefused(async () => await call(), "invalid_argument", /it takes (at most|no arg)/);
});
