// Adding padding never changes a real step's output, loss or gradient.

import process from "node:process";
import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import { numbers } from "../support/fixtures.ts";
import { Own, positionalStages, stages, width } from "../support/sequence_stages.ts";
import * as gb from "gabbro";

const vocabulary = 9;

function picker(seed) {
  const draws = numbers(seed, { shape: [4000], low: 0, high: 5040, whole: true }).values();
  return (list) => list[draws.next().value % list.length];
}

/** Ways to lay a sequence out in so many steps. */
const layouts = {
  trailing: (row, steps) => [...row, ...Array(steps - row.length).fill(0)],
  leading: (row, steps) => [...Array(steps - row.length).fill(0), ...row],
  scattered(row, steps, pick) {
    const padded = [...row];
    while (padded.length < steps) padded.splice(pick([...padded.keys(), padded.length]), 0, 0);
    return padded;
  },
};

function randomCase(seed, wanted = [], lengths = undefined) {
  const pick = picker(seed), isTrailing = wanted.some((name) => name in positionalStages) || seed % 3 === 0;
  const pool = { ...stages, ...isTrailing ? positionalStages : {} };
  const names = [...wanted, ...Array.from({ length: 3 - wanted.length }, () => pick(Object.keys(pool)))];
  gb.seed(seed);
  const words = gb.layers.embedding({ inputDim: vocabulary, outputDim: width, maskZero: true });
  const body = gb.sequential(names.map((name) => pool[name](pick)));
  const rows = (lengths ?? [9, pick([5, 6, 7]), pick([4, 8])]).map((length) =>
    Array.from({ length }, () => pick([1, 2, 3, 4, 5, 6, 7, 8]))
  );
  const padded = (layout, steps) => gb.tensor(rows.map((row) => layouts[layout](row, steps, pick)), { dtype: "i32" });
  const others = isTrailing ? ["trailing"] : ["trailing", "leading", "scattered"];
  return {
    what: `seed ${seed}, ${names}`,
    words,
    body,
    rows,
    tight: padded("trailing", rows[0].length),
    loose: others.map((layout) => padded(layout, rows[0].length + pick([1, 2, 3, 7]))),
  };
}

/** The values at the real steps of each sequence. */
function realSteps(y) {
  const mask = gb.maskOf(y)?.toArray();
  return y.toArray().map((row, i) => row.filter((_, step) => mask?.[i][step] ?? true).flat());
}

function assertNear(found, expected, what) {
  const scale = Math.max(1, ...flat(expected).map(Math.abs));
  assert(Number.isFinite(scale), `${what} is not finite`);
  assertClose(flat(found).map((x) => x / scale), flat(expected).map((x) => x / scale), 1e-4, what);
}

/** False if the model's windows do not fit the sequences at all. */
function checkPaddingChangesNothing({ what, words, body, rows, tight, loose }, compile) {
  const fits = (fn) => {
    try {
      return fn();
    } catch (error) {
      if (!/does not fit in/.test(error.message)) throw new Error(what, { cause: error });
    }
  };
  const predict = compile((ids) => body.apply(words.apply(ids)));
  const predicted = fits(() => realSteps(predict(tight)));
  if (!predicted) return false;
  rows.forEach((row, i) => {
    if (row.length === 0) return;
    // Alone and with no mask, no rule for padding takes part.
    const alone = fits(() => compile((ids) => body.apply(gb.withMask(words.apply(ids), null)))(gb.tensor([row])));
    if (alone) assertNear(predicted[i], alone, `${what}: sequence ${i} alone`);
  });
  for (const ids of loose) assertNear(realSteps(predict(ids)).flat(), predicted.flat(), `${what}: prediction`);

  const weights = [words, body].flatMap((layer) => Object.values(layer.weights())), start = weights.map(gb.detach);
  const step = compile((ids) => {
    const [y, loss] = gb.withGradTape(() => {
      const y = body.apply(words.apply(ids), { training: true });
      const labels = gb.ones(y.shape.slice(0, 2), { dtype: "i32" });
      return [y, gb.crossEntropy(y, labels).add(gb.mse(y.mean(1), gb.zeros([rows.length, width])))];
    });
    const gradients = gb.backward(loss);
    return [y, loss, ...weights.map((weight) => gradients.get(weight) ?? weight.detach())];
  });
  const [expected, ...found] = [tight, ...loose].map((ids) => {
    gb.seed(1);
    weights.forEach((weight, i) => weight.assign(start[i]));
    const [y, ...rest] = step(ids);
    return [realSteps(y).flat(), ...rest];
  });
  for (const results of found) results.forEach((x, i) => assertNear(x, expected[i], `${what}: training, result ${i}`));
  return true;
}

test("padding changes nothing through each kind of layer and op, eager and jitted", () => {
  Object.keys({ ...stages, ...positionalStages }).forEach((name, i) => {
    for (const compile of [(fn) => fn, gb.jit]) {
      gb.scope(() =>
        assert(checkPaddingChangesNothing(randomCase(3 * i + 1, [name, "dense", "dense"]), compile), name)
      );
    }
  });
});

test("padding changes nothing for one sequence, one step, an empty sequence, or sizes that are equal by chance", () => {
  const batches = [[5], [1, 0], [4, 0, 1, 3]];
  Object.keys({ ...stages, ...positionalStages }).forEach((name, i) => {
    for (const lengths of batches) {
      gb.scope(() => checkPaddingChangesNothing(randomCase(3 * i + 1, [name, "dense", "dense"], lengths), gb.jit));
    }
  });
});

deviceTest("padding changes nothing in random models", (device) => {
  const count = Number(process.env.GABBRO_TEST_MODELS ?? (device === "cpu" ? 150 : 2));
  let checked = 0;
  for (let seed = 0; seed < count; seed++) {
    checked += gb.scope(() => checkPaddingChangesNothing(randomCase(seed), gb.jit));
  }
  assert(checked > 0.6 * count);
});

test("padding changes nothing in fit, evaluate and predict", async () => {
  const heads = [
    () => [gb.layers.dense({ units: 3, activation: "softmax" }), "sparseCategoricalCrossentropy"],
    () => [gb.layers.dense({ units: 3 }), (y, labels) => gb.crossEntropy(y, labels.cast("i32"))],
    () => [gb.layers.dense({ units: 1, activation: "sigmoid" }), "binaryCrossentropy"],
    () => [new Own((x) => x.sum(2)), "mse"],
    () => [new Own((x) => x.sum(2).sigmoid()), "binaryCrossentropy"],
  ];
  const aligned = ["batchNorm", "dropout", "causal", "bidirectional", "centred", "selfAttention", "ownConvolution"];
  for (let seed = 0; seed < 10; seed++) {
    const results = [];
    for (const way of [0, 1, 2]) {
      const pick = picker(seed),
        { words, body, tight, loose } = randomCase(3 * seed + 1, [0, 1, 2].map(() => pick(aligned)));
      const [head, loss] = heads[seed % heads.length](), x = [tight, loose[0], loose[1]][way];
      const y = x.greater(4).cast("f32"), isBinary = loss === "binaryCrossentropy";
      using model = gb.sequential([words, body, head]);
      const metrics = loss === "mse" ? ["mae"] : isBinary ? ["accuracy", "precision", "recall", "auc"] : ["accuracy"];
      model.compile({ loss, metrics, optimizer: gb.sgd({ lr: 0.05 }), device: "cpu" });
      const history = await model.fit(x, y, { epochs: 2, verbose: false });
      const predicted = gb.withMask(await model.predict(x), x.notEqual(0));
      const logs = await model.evaluate(x, y);
      results.push([...history.loss, ...Object.values(logs), ...realSteps(predicted).flat()]);
    }
    for (const found of results) assertNear(found, results[0], `seed ${seed}`);
  }
});

deviceTest("batch norm takes its statistics from the real steps", () => {
  const norm = gb.layers.batchNorm({ momentum: 1 });
  norm.apply(gb.layers.masking().apply(gb.tensor([2, 4, 9, 0, 0, 0, 0, 0], { shape: [1, 8, 1] })), { training: true });
  const statistics = () => gb.concat([norm.weights().runningMean, norm.weights().runningVar]);
  assertClose(statistics(), [5, 13]);
  norm.apply(gb.layers.masking().apply(gb.tensor([[[7], [0]]])), { training: true });
  assertClose(statistics(), [5, 13]);
});

test("what padding holds does not matter, even NaN", () => {
  const dense = gb.layers.dense({ units: 2 }), mask = gb.tensor([[true, false]]);
  const gradient = (junk) => {
    const x = gb.tensor([[[1, 2], [junk, junk]]]);
    const loss = gb.withGradTape(() => gb.mse(dense.apply(x, { mask }), x));
    return [loss, ...gb.backward(loss).values()].map(flat);
  };
  assertEquals(gradient(NaN), gradient(0));
});

test("an op that would depend on the padding refuses it, unless its layer has read the mask", () => {
  const x = gb.withMask(gb.ones([2, 4, 4]), gb.tensor([[true, true, true, true], [true, true, false, false]]));
  const dependent = [
    (x) => x.slice([0, 2], [null, 3]),
    (x) => x.slice([0, -2]),
    (x) => x.reshape([2, 2, 8]),
    (x) => gb.layerNorm(x.transpose([0, 2, 1])),
    (x) => gb.resize(x.unsqueeze(1), [1, 6]),
    (x) => gb.conv1d(x.reshape([1, 8, 4]), gb.ones([2, 4, 4])),
  ];
  for (const compute of dependent) {
    assertFails(() => new Own(compute).apply(x), "unsupported", /the input has padding.*withMask\(x, null\)/);
    assertEquals(gb.maskOf(compute(gb.withMask(x, null))), undefined);
  }
  class Loop extends gb.Layer {
    forward(x, { mask }) {
      const steps = gb.split(x, [1, 1, 1, 1], 1), keep = gb.split(mask.unsqueeze(2), [1, 1, 1, 1], 1);
      let sum = gb.zeros([2, 1, 4]);
      return gb.concat(steps.map((step, t) => sum = gb.where(keep[t], sum.add(step), sum)), 1);
    }
  }
  const sums = new Loop("Loop").apply(x);
  assertEquals([flat(sums.take(-1, 1).mean(1)), flat(gb.maskOf(sums))], [[4, 2], flat(gb.maskOf(x))]);
});

test("a mask passes into and out of jit, and is no part of a result that has other steps", () => {
  const pool = gb.jit((x) => [x.mean(1), x.tanh()]);
  for (const lengths of [[1, 2], [2, 1]]) {
    const mask = gb.arange(2).less(gb.tensor(lengths).unsqueeze(1));
    const [means, steps] = gb.scope(() => pool(gb.withMask(gb.tensor([[1, 3], [5, 7]]), mask)));
    assertEquals(flat(means), lengths[0] === 1 ? [1, 6] : [2, 5]);
    assertEquals([flat(gb.maskOf(steps)), gb.maskOf(means)], [flat(mask), undefined]);
  }
  assertEquals([pool.traces, flat(pool(gb.tensor([[1, 3], [5, 7]]))[0])], [1, [2, 6]]);
});

test("frames that a reshape layer stacks ignore padding, and a dense layer after flatten takes all steps", () => {
  const stack = gb.sequential([gb.layers.masking(), gb.layers.reshape({ targetShape: [-1, 2] })]);
  for (const steps of [[1, 2, 3, 0], [0, 0, 0, 1, 2, 3], [1, 0, 2, 3, 0, 0]]) {
    assertEquals(realSteps(stack.apply(gb.tensor([steps]).unsqueeze(2))), [[1, 2, 3, 0]]);
  }
  const ones = { embeddingsInitializer: "ones", inputDim: 3, outputDim: 2, maskZero: true };
  const dense = gb.layers.dense({ units: 1, kernelInitializer: "ones" });
  assertEquals(
    gb.sequential([gb.layers.embedding(ones), gb.layers.flatten(), dense]).apply(gb.tensor([[1, 0]])).item(),
    4,
  );
});
