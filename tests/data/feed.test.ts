import { test } from "node:test";
import { assert, assertEquals, assertNotEquals } from "@std/assert";
import * as gb from "gabbro";
import { residency } from "../../src/data/feed.ts";
import { rowNumbers, shuffled } from "../../src/data/shuffle.ts";
import { assertRefused, classes, classifier, contents, quiet } from "../model/support.ts";
import { assertClose, flat } from "../support/close.ts";
import { vulkanTest } from "../support/devices.ts";
import { settledMemory } from "../support/memory.ts";

/** Each sample is its own row number, and the weight at that row counts the times it was trained on. */
function counter(rows) {
  const table = gb.layers.embedding({ inputDim: rows, outputDim: 1, embeddingsInitializer: "zeros" });
  const loss = (output, target) => output.neg().sum().add(target.sum().mul(0));
  const aligned = (output, target) => gb.where(output.equal(output), target, 0);
  const model = gb.sequential([table]).compile({
    optimizer: gb.sgd({ lr: 1 }),
    loss,
    metrics: [aligned],
    device: "cpu",
  });
  const ids = gb.arange(rows);
  return {
    fit: (options) => model.fit(ids, ids, { ...options, ...quiet }),
    visits: () => flat(table.weights().embeddings),
  };
}

test("every sample is used exactly once an epoch, however short the last batch", async () => {
  for (const [rows, batchSize] of [[9, 4], [8, 4], [3, 32], [513, 2], [512, 2]]) {
    const { fit, visits } = counter(rows);
    const history = await fit({ epochs: 2, batchSize });
    assertEquals(visits(), Array(rows).fill(2));
    assertEquals(history.aligned, [(rows - 1) / 2, (rows - 1) / 2]);
  }
});

test("validationSplit holds out the same random rows at each fit, or without shuffle the last", async () => {
  gb.seed(8);
  const random = counter(200);
  for (let i = 0; i < 2; i++) await random.fit({ validationSplit: 0.25 });
  const heldOut = random.visits().flatMap((count, row) => count === 0 ? [row] : []);
  assertEquals([heldOut.length, new Set(random.visits())], [50, new Set([0, 2])]);
  assert(Math.abs(heldOut.filter((row) => row < 100).length - 25) < 10);

  const last = counter(10), history = await last.fit({ validationSplit: 0.3, shuffle: false });
  assertEquals([last.visits(), history.valAligned], [[1, 1, 1, 1, 1, 1, 1, 0, 0, 0], [8]]);
});

test("shuffles follow the seed, and make every order about as likely", () => {
  gb.seed(1);
  const orders = Array.from({ length: 4800 }, () => shuffled(rowNumbers(4)).join());
  const counts = [...Map.groupBy(orders, (order) => order).values()].map(({ length }) => length);
  assert(counts.length === 24 && counts.every((count) => Math.abs(count - 200) < 55), String(counts));
  gb.seed(1);
  assertEquals(shuffled(rowNumbers(4)).join(), orders[0]);
  assertNotEquals(shuffled(rowNumbers(50)), shuffled(rowNumbers(50)));
});

test("batches from any kind of iterable give what the tensors themselves do", async () => {
  const [x, y] = classes(10);
  const parts = [[0, 4], [4, 4], [4, 8], [8, 10]].map(([from, to]) => [x, y].map((all) => all.slice([from], [to])));
  async function* fresh() {
    for (const [inputs, labels] of parts) {
      using own = gb.tensor(inputs);
      yield await Promise.resolve({ x: own, y: labels.toArray() });
    }
  }
  const make = () => (gb.seed(3), classifier({ metrics: ["accuracy"] }));
  const expected = make();
  const history = await expected.fit(x, y, {
    epochs: 2,
    batchSize: 4,
    shuffle: false,
    validationData: [x, y],
    ...quiet,
  });
  for (const batches of [parts, new Set(parts), fresh, { [Symbol.asyncIterator]: fresh }]) {
    const model = make();
    assertEquals({ ...await model.fit(batches, { epochs: 2, validationData: fresh, ...quiet }) }, { ...history });
    assertEquals(contents(model.weights()), contents(expected.weights()));
    assertEquals(await model.evaluate(batches), await model.evaluate(x, y, { batchSize: 4 }));
  }
  const predictions = flat(await expected.predict(x, { batchSize: 4 }));
  assertEquals(flat(await expected.predict(fresh())), predictions);
  assertEquals(flat(await expected.predict(parts.map(([inputs]) => inputs).values())), predictions);
});

test("the next batch is asked for before the last step has been waited for", async () => {
  const [x, y] = classes(4), events = [];
  function* batches() {
    for (let i = 0; i < 2; i++) {
      events.push(`prepare ${i}`);
      yield { x, y };
    }
  }
  const lrFactor = ({ step }) => {
    events.push(`queue ${step}`);
    // Waiting for the device always takes a turn of the event loop, so this comes first.
    if (step === 0) setImmediate(() => events.push("turn"));
    return 1;
  };
  await classifier().fit(batches(), { callbacks: [{ lrFactor }], ...quiet });
  assertEquals(events, ["prepare 0", "queue 0", "prepare 1", "turn", "queue 1"]);
});

test("an iterator that would be empty the second time is refused, and a bad batch is named and not used", async () => {
  const model = classifier(), [x, y] = classes(4);
  let isClosed = false;
  function* batches() {
    try {
      yield* [{ x, y }, { x: x.div(0), y }];
    } finally {
      isClosed = true;
    }
  }
  await assertRefused(() => model.fit(batches(), { epochs: 2 }), "invalid_argument", /only once; pass a function/);
  await assertRefused(() => model.fit(batches, { validationSplit: 0.1 }), "invalid_argument", /needs x and y/);
  await assertRefused(() => model.fit(() => [], quiet), "invalid_argument", /no samples/);
  await assertRefused(() => model.fit(batches, quiet), "not_finite", /batch 2: x holds/);
  assert(isClosed && Object.values(contents(model.weights())).flat().every(Number.isFinite));
});

test("an abort ends a call whose iterable has stalled", async () => {
  const model = classifier(), [x, y] = classes(4);
  async function* stalled(controller) {
    yield { x, y };
    await new Promise(() => setTimeout(() => controller.abort()));
  }
  for (const method of ["fit", "evaluate", "predict"]) {
    const controller = new AbortController();
    await assertRefused(() => model[method](stalled(controller), { signal: controller.signal }), "aborted");
  }
});

test("predicting for no samples gives no rows", async () => {
  assertEquals((await classifier().predict(gb.zeros([0, 4]))).shape, [0, 3]);
});

vulkanTest("data that does not fit on the GPU stays on the host and gives the same training", async () => {
  const { share } = residency, [x, y] = classes(4096), results = [];
  try {
    for (residency.share of [share, 0]) {
      gb.seed(1);
      using model = classifier({ device: "vulkan" });
      let bytes;
      const before = settledMemory(model.device).bytes,
        onEpochEnd = () => bytes = gb.memory(model.device).bytes - before;
      const { loss } = await model.fit(x, y, { batchSize: 1024, callbacks: [{ onEpochEnd }], ...quiet });
      results.push({ loss, isResident: bytes >= 4 * x.size });
    }
  } finally {
    residency.share = share;
  }
  assertEquals(results.map(({ isResident }) => isResident), [true, false]);
  assertClose(results[1].loss, results[0].loss);
});

test("validationData may be a list of pairs, like the training data", async () => {
  const model = classifier(), pairs = [classes(4), classes(3)];
  const { valLoss } = await model.fit(pairs, { validationData: pairs, ...quiet });
  assertEquals(valLoss, [(await model.evaluate(pairs)).loss]);
});

test("a stream that is used up after one epoch says what to pass", async () => {
  const stream = new ReadableStream({ start: (source) => (source.enqueue(classes(4)), source.close()) });
  await assertRefused(() => classifier().fit(stream, { epochs: 2, ...quiet }), "invalid_argument", /pass a function/);
});

test("padding that comes with the data reaches the model, in every batch and order", async () => {
  const steps = gb.tensor([[[2], [4], [NaN]], [[6], [9], [9]], [[1], [2], [3]]]);
  const x = gb.withMask(steps, gb.tensor([[true, true, false], [true, false, false], [true, true, true]]));
  const model = gb.sequential([gb.layers.dense({ units: 1, kernelInitializer: "ones" }), gb.layers.globalAvgPool1d()]);
  model.compile({ optimizer: gb.sgd({ lr: 0 }), loss: "mae" });
  for (const batchSize of [2, 3]) {
    assertEquals((await model.predict(x, { batchSize })).toArray(), [[3], [6], [2]]);
    assertEquals((await model.fit(x, [3, 6, 2], { batchSize, ...quiet })).loss, [0]);
  }
  assertEquals(await model.evaluate([{ x, y: [3, 6, 2] }]), { loss: 0 });
  await assertRefused(() => model.predict(x.transpose([1, 0, 2])), "invalid_argument", /padding along an axis/);
});
