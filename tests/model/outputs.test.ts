import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { modes } from "../../src/tensor/modes.ts";
import { Analysis } from "../../src/model/outputs/analysis.ts";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { testDevices } from "../support/devices.ts";
import { scratch } from "../support/files.ts";
import { classes, features, type Kind, picker, RandomOutput } from "./random_outputs.ts";
import { assertRefused, exactAuc, passThrough, quiet, sparse } from "./support.ts";

const binary = "binaryCrossentropy", rows = { keepDims: true };
const seeds = 90;
const sum = (values: number[]) => values.reduce((a, b) => a + b, 0);
const mean = (values: number[]) => sum(values) / values.length;
const logistic = (z: number) => 1 / (1 + Math.exp(-z));

/** Predictions that only rounding tells apart may rank either way. */
function assertBetween(found: number, expected: (nudge: number) => number, what: string) {
  const [least, most] = [-1e-6, 1e-6].map(expected);
  assert(least <= found && found <= most, `${what}: ${found} is not from ${least} to ${most}`);
}

function randomModel(seed: number, kind: Kind) {
  gb.seed(seed);
  const model = gb.sequential([gb.input({ shape: [features] }), new RandomOutput({ seed, kind })]);
  const x = gb.randn([12, features]);
  return { model, x, labels: gb.rand([12, classes]).argMax(1), answers: gb.rand([12, classes]).less(0.5).cast("f32") };
}

/** The ways to write each cross-entropy. */
const ofClasses = [
  sparse,
  gb.crossEntropy,
  (p, t) => gb.crossEntropy(p, t),
  (p, t) => gb.crossEntropy(p.unsqueeze(0), t.unsqueeze(0), { reduction: "sum" }).div(p.shape[0]),
];
const ofAnswers = [
  binary,
  gb.binaryCrossEntropy,
  (p, t) => gb.binaryCrossEntropy(p, t, { reduction: "none" }),
  (p, t) => gb.binaryCrossEntropy(p.reshape([-1]), t.reshape([-1])).add(p.mean().mul(0)),
];

for (const kind of ["distribution", "probabilities", "logs", "logits"] as const) {
  test(`random outputs that are ${kind} get the losses and metrics of what they predict`, async () => {
    for (let seed = 0; seed < seeds; seed++) {
      const { model, x, labels, answers } = randomModel(seed, kind), pick = picker(seed);
      const device = seed % 45 === 1 ? testDevices.at(-1) : "cpu", what = `seed ${seed}`;
      const predicted = (await model.predict(x)).toArray(), [right, truth] = [flat(labels), flat(answers)];
      const isLinear = kind === "distribution" || kind === "probabilities";

      const shares = predicted.map((row) => isLinear ? row : row.map(Math.exp));
      model.compile({ loss: pick(ofClasses), metrics: ["accuracy", "top2Accuracy"], device });
      const { loss, ...hits } = await model.evaluate(x, labels);
      assertClose([loss], [mean(shares.map((row, i) => -Math.log(row[right[i]] / sum(row))))], 1e-4, what);
      Object.values(hits).forEach((found, i) => {
        const ahead = (row, own, nudge) => row.filter((p, j) => j !== own && p > row[own] * (1 + nudge)).length;
        assertBetween(found, (nudge) => mean(shares.map((row, at) => Number(ahead(row, right[at], nudge) <= i))), what);
      });

      const yes = predicted.flat().map(isLinear ? Number : kind === "logs" ? Math.exp : logistic);
      model.compile({ loss: pick(ofAnswers), metrics: ["accuracy", "auc", "mse"], device });
      const { auc, ...logs } = await model.evaluate(x, answers, { batchSize: 6 });
      assertClose(
        Object.values(logs),
        [
          mean(yes.map((p, i) => -Math.log(truth[i] ? p : 1 - p))),
          mean(yes.map((p, i) => Number(Number(p > 0.5) === truth[i]))),
          mean(predicted.flat().map((value, i) => (value - truth[i]) ** 2)),
        ],
        1e-3,
        what,
      );
      assertBetween(auc, (nudge) => exactAuc(yes.map((p, i) => p + nudge * truth[i]), truth), what);
      model.dispose();
    }
  });

  test(`random outputs that are ${kind} get the gradients of their own ops`, async () => {
    for (let seed = 0; seed < seeds / 2; seed++) {
      const { model, x, labels, answers } = randomModel(seed, kind), isBinary = seed % 2 === 0;
      const weights = Object.values(model.weights());
      const gradients = gb.backward(gb.withGradTape(() => {
        const y = model.apply(x, { training: true });
        const p = kind === "logs" || (kind === "logits" && !isBinary) ? y.exp() : kind === "logits" ? y.sigmoid() : y;
        const right = isBinary
          ? gb.where(answers, p, gb.sub(1, p))
          : p.div(p.sum(1, rows)).gather(labels.unsqueeze(1), 1);
        return right.log().mean().neg();
      }));
      const expected = weights.flatMap((w) => flat(w.sub(gradients.get(w) ?? 0)));
      model.compile({
        loss: picker(seed)(isBinary ? ofAnswers : ofClasses),
        optimizer: gb.sgd({ lr: 1 }),
        device: "cpu",
      });
      await model.fit(x, isBinary ? answers : labels, quiet);
      assertClose(weights.flatMap(flat), expected, 1e-3, `seed ${seed}`);
      model.dispose();
    }
  });
}

test("compile refuses random outputs that cannot be told, unless nothing needs to know", async () => {
  for (let seed = 0; seed < seeds; seed++) {
    const { model, x, answers } = randomModel(seed, "unclear"), pick = picker(seed);
    for (const loss of [pick(ofClasses), pick(ofAnswers)]) {
      assertFails(
        () => model.compile({ loss }),
        "invalid_argument",
        /^compile: .*the output "RandomOutput" cannot be told/,
      );
    }
    model.compile({ loss: pick(["mse", (p, t) => gb.mse(p, t)]), metrics: ["accuracy"], device: "cpu" });
    const errors = flat((await model.predict(x)).sub(answers));
    assertClose([(await model.evaluate(x, answers)).loss], [mean(errors.map((error) => error ** 2))], 1e-5);
    model.dispose();
  }
});

test("what is known of a tensor holds for its values, after any chain of ops", () => {
  const unary = [
    gb.sigmoid,
    gb.softmax,
    gb.logSoftmax,
    gb.neg,
    gb.abs,
    gb.square,
    gb.relu,
    gb.tanh,
    gb.softplus,
    gb.round,
  ];
  const along = [gb.sum, gb.mean, gb.max, gb.min, gb.logSumExp];
  for (let seed = 0; seed < 5 * seeds; seed++) {
    const pick = picker(seed), claims = [];
    using run = gb.jit((x) => {
      const values = [
        x.softmax(pick([0, 1, 2])),
        x.sigmoid(),
        x.softmax(),
        x.slice([0, 0, 0], [null, null, 1]).sigmoid(),
      ];
      const any = () => pick(values), number = () => pick([0, 1, -1, 0.5, 2]), axis = () => pick([0, 1, 2, -1]);
      const cube = (y) => y.broadcastTo([3, 3, 3]);
      const steps = [
        () => pick(unary)(any()),
        () => pick([gb.add, gb.sub, gb.mul, gb.mul, gb.maximum, gb.minimum])(any(), any()),
        () => pick([gb.add, gb.sub, gb.mul, gb.maximum, gb.minimum])(...pick([[any(), number()], [number(), any()]])),
        () => any().div(pick([2, -4, any().abs().add(0.5)])),
        () => ((y) => y.div(y.sum(axis(), rows).add(1e-3)))(any().abs()),
        () => ((y) => y.div(y.sum(axis()).add(1e-3)))(any().abs()),
        () => ((w) => any().mul(w).sum(axis(), rows).div(w.sum(axis(), rows).add(1e-3)))(cube(any().abs())),
        () => ((w) => w.mul(any()).add(gb.sub(1, pick([w, w.transpose(), w.flip()])).mul(any())))(any()),
        () => pick(along)(any(), pick([0, 1, 2, [0, 1], [0, 2]]), rows),
        () => pick(along)(any(), axis()).unsqueeze(axis()),
        () => any().transpose(pick([[0, 2, 1], [1, 2, 0], undefined])),
        () => cube(any()).reshape(pick([[9, 3], [3, 9], [27]])).flip(pick([0, -1])).reshape([3, 3, 3]),
        () => gb.split(cube(any()), [1, 1, 1], axis())[pick([0, 1, 2])],
        () => cube(any()).take(pick([[0, 0, 1], [2, 1, 0], [-1]]), axis()),
        () => ((at) => gb.concat([cube(any()).take([0, 2], at), cube(any()).take([1], at)], at))(axis()),
        () => gb.stack([cube(any()), cube(any())], axis()).sum(axis(), rows).max(axis()).slice([0, 0, 0], [1, 1, 1]),
        () => gb.where(any().greater(0.4), any(), pick([any(), 0])),
        () => any().clamp(pick([null, 0, 0.2]), pick([null, 0.5, 1])),
        () => cube(any()).matmul(cube(any())),
        () => any().cumsum(axis()),
        () => any().clamp(null, 3).exp(),
        () => any().abs().add(0.1).log(),
      ];
      for (let i = 0; i < 12; i++) values.push(pick(steps)());
      const analysis = new Analysis(modes.trace, [x]);
      return values.flatMap((y) => {
        const { bounds, totals } = analysis.analyze(y);
        claims.push(bounds, ...totals.map(({ sum }) => sum));
        return [y, ...totals.map(({ axes }) => y.sum(axes))];
      });
    });
    gb.seed(seed);
    for (const scale of [0.1, 1, 8]) {
      run(gb.randn([3, 3, 3]).mul(scale)).forEach((y, i) => {
        const [low, high] = claims[i];
        const odd = flat(y).find((value) => Math.max(low - value, value - high) > 1e-4 * (1 + Math.abs(value)));
        assertEquals(odd, undefined, `seed ${seed}: claim ${i} is ${low} to ${high}, but a value is ${odd}`);
      });
    }
  }
});

const twoHeads = (activate) => (z) => activate(z).add(activate(z.add(0))).div(2);
const lossOf = async (loss, activation, x, y, device = "cpu") =>
  (await passThrough({ loss, device }, activation).evaluate(x, y)).loss;

for (const device of testDevices) {
  test(`softmax is never applied twice, on ${device}`, async () => {
    const endings = [twoHeads(gb.softmax), (z) => z.softmax().cast("f16"), (z) => z.softmax().clamp(1e-7, 1 - 1e-7)];
    for (const activation of endings) {
      for (const loss of ofClasses) {
        assertClose([await lossOf(loss, activation, [[4, 0, 0]], [0], device)], [Math.log1p(2 * Math.exp(-4))]);
      }
    }
  });

  test(`a confident mistake keeps its loss and its gradient through weightless ops, on ${device}`, async () => {
    const cases = [
      [sparse, twoHeads(gb.softmax), [0, 300], 0],
      [sparse, (z) => z.exp().div(z.exp().sum(-1, rows)).flip(1), [0, 300], 1],
      [sparse, (z) => z.softmax().log(), [0, 300], 0],
      [binary, twoHeads(gb.sigmoid), [300], [0]],
      [binary, (z) => gb.stack([z.sigmoid(), z.sigmoid()], 1).mean(1), [-300], [1]],
      [binary, (z) => ((w) => w.mul(z.sigmoid()).add(gb.sub(1, w).mul(z.sigmoid())))(z.mul(1e-9).sigmoid()), [300], [
        0,
      ]],
      [binary, (z) => ((both) => both.mul(1e-9).softmax().mul(both.sigmoid()).sum(1))(gb.concat([z, z], 1)), [300], [
        0,
      ]],
      [binary, (z) => gb.sub(1, z.sigmoid()), [300], [1]],
      [binary, (z) => gb.div(1, z.neg().exp().add(1)), [300], [0]],
      [binary, (z) => z.softmax().slice([0, 1]), [0, 300], [0]],
      [binary, (z) => z.logSoftmax(), [0, 300], [1, 0]],
    ];
    for (const [loss, activation, logits, target] of cases) {
      const head = gb.layers.dense({ units: logits.length, activation, biasInitializer: () => gb.tensor(logits) });
      using model = gb.sequential([head]).compile({ loss, optimizer: gb.sgd({ lr: 1 }), device });
      assertClose((await model.fit([[0]], [target], quiet)).loss, [300], 1e-6, String(activation));
      assertClose(head.weights().bias.slice([-1]).abs(), [299], 1e-6, String(activation));
    }
  });
}

test("where the logits are gone, probabilities far below 1e-7 still count", async () => {
  const given = (p) => p.clamp(0, 1);
  assertClose([await lossOf(sparse, given, [[1e-30, 1]], [0])], [30 * Math.LN10]);
  assertClose([await lossOf(binary, given, [[1e-30]], [1])], [30 * Math.LN10]);
});

test("going back to the logits skips no custom gradient, and revives none that was cut", async () => {
  const reversed = gb.customOp({ forward: (x: gb.Tensor) => x, backward: (g) => [g.neg()] });
  const fused = gb.customOp({ forward: (z: gb.Tensor) => z.sigmoid(), backward: (g, _z, p) => [g.mul(p)] });
  const cases = [
    [(z) => z.sigmoid(), 0.5],
    [(z) => reversed(z.sigmoid()), -0.5],
    [fused, 1],
    [gb.recompute((z) => z.mul(1).sigmoid()), 0.5],
    [(z) => z.sigmoid().detach().add(z.sigmoid()).div(2), 0.25],
    [(z) => gb.noGrad(() => z.sigmoid()).add(z.sigmoid()).div(2), 0.25],
  ];
  for (const [activation, step] of cases) {
    using model = gb.sequential([gb.layers.dense({ units: 1, activation })]);
    await model.compile({ loss: binary, optimizer: gb.sgd({ lr: 1 }), device: "cpu" }).fit([[0]], [1], quiet);
    assertClose(model.weights()["dense.bias"], [step], 1e-6, String(activation));
  }
});

test("layers with weights make scores again, frozen or not", async () => {
  const { layers } = gb, x = gb.randn([4, 3, 3]), labels = gb.rand([4, 3, 3]).argMax(2);
  const afters = [
    layers.dense({ units: 3 }),
    layers.dense({ units: 3, trainable: false }),
    layers.batchNorm(),
    layers.layerNorm(),
    layers.conv1d({ filters: 3, kernelSize: 2, padding: "same" }),
    layers.lstm({ units: 3, returnSequences: true }),
    layers.gru({ units: 3, returnSequences: true }),
    layers.multiHeadAttention({ numHeads: 1, keyDim: 2 }),
  ];
  for (const after of afters) {
    const model = gb.sequential([gb.input({ shape: [3, 3] }), layers.activation({ activation: "softmax" }), after]);
    const { loss } = await model.compile({ loss: sparse, device: "cpu" }).evaluate(x, labels);
    assertClose([loss], gb.crossEntropy(await model.predict(x), labels), 1e-5, after.kind);
  }
});

test("the error names the output, the cause and the way out, and leaves the model as it was", async () => {
  const x = gb.input({ shape: [2, 3] }), mask = gb.input({ shape: [2, 3] });
  const ending = (activation) => gb.layers.activation({ activation, name: "end" }).apply(x);
  const refuses = (output, message, options = { loss: sparse }) => {
    const model = gb.model({ inputs: [x, mask], outputs: [x, output] }).compile({ loss: "mse" }), { optimizer } = model;
    assertFails(() => model.compile(options), "invalid_argument", message);
    assert(model.optimizer === optimizer);
  };
  refuses(ending((z) => z.softmax().mul(3)), /output "end".*after mul it may be 0 to 3; end it with clamp\(0, 1\)/);
  refuses(ending((z) => z.softmax().div(2)), /sum to 0.5; divide it/);
  refuses(ending((z) => z.softmax(1)), /normalised along axis -2.*transpose/);
  refuses(ending((z) => z.logSoftmax(1)), /normalised along axis -2/);
  refuses(ending((z) => z.logSoftmax().add(1)), /may be above 0/, { loss: binary });
  refuses(gb.layers.multiply().apply([ending("softmax"), mask]), /output "multiply" cannot be told/);
  const hinge = (z, t) => gb.sub(1, z.mul(t)).relu();
  refuses(ending((z) => z.sigmoid().mul(3)), /recall needs/, { loss: hinge, metrics: ["recall"] });

  const tripled = (z) => z.softmax().mul(3);
  await assertRefused(() => lossOf(sparse, tripled, [[1, 2]], [0]), "invalid_argument", /^evaluate: .*cannot be told/);
  const scaling = (p, t) => gb.crossEntropy(p.mul(3), t);
  await assertRefused(() => lossOf(scaling, "softmax", [[1, 2]], [0]), "invalid_argument", /crossEntropy in the loss/);
  assertClose([await lossOf(sparse, (z) => tripled(z).div(3), [[0, 0]], [0])], [Math.LN2]);
  assertClose([await lossOf(binary, (z) => z.softmax(1), [[[0], [0]]], [[[1], [0]]])], [Math.LN2]);
});

test("formulas that no rule knows count as probabilities if they stay from 0 to 1, and otherwise as before", async () => {
  const z = [[4, 0, 0], [0.5, 2, -1], [-3, 1, 0.2]], labels = [0, 2, 1], answers = [[1, 0, 0], [1, 1, 0], [0, 1, 1]];
  const shares = gb.tensor([0.2, 0.3, 0.5]), prior = (x) => shares.to(x.device);
  const either = (p, q) => p.add(q).sub(p.mul(q));
  const predicted = (activation) => activation(gb.tensor(z)).toArray();
  const modelOf = (loss, activation, inputShape) => {
    const dense = gb.layers.dense({ units: 3, kernelInitializer: () => gb.eye(3), activation, inputShape });
    return gb.sequential([dense]).compile({ loss, optimizer: gb.sgd({ lr: 0 }), device: testDevices.at(-1) });
  };
  const assertLoss = async (loss, activation, y, expected) => {
    for (const inputShape of [[3], undefined]) {
      using model = modelOf(loss, activation, inputShape);
      assertClose(
        [(await model.evaluate(z, y)).loss, ...(await model.fit(z, y, quiet)).loss],
        [expected, expected],
        1e-5,
      );
    }
  };
  const sigmoids = [
    (x) => x.sub(x.softplus()).exp(),
    (x) => x.div(x.abs().add(1)).add(1).div(2),
    (x) => x.mul(x.square().add(1).rsqrt()).mul(0.5).add(0.5),
    (x) => gb.atan(x).div(Math.PI).add(0.5),
    (x) => either(x.sigmoid(), x.neg().sigmoid()),
    (x) => x.sigmoid().mul(prior(x)),
  ];
  for (const activation of sigmoids) {
    const losses = predicted(activation).flat().map((p, i) => -Math.log(answers.flat()[i] ? p : 1 - p));
    await assertLoss(binary, activation, answers, mean(losses));
  }
  const softmaxes = [
    (x) => x.softmax().mul(0.9).add(prior(x).mul(0.1)),
    (x) => x.softmax().div(prior(x)).div(x.softmax().div(prior(x)).sum(-1, rows)),
    (x) => x.exp().div(x.exp().mean(-1, rows).mul(3)),
    (x) => x.exp().div(x.exp().matmul(gb.ones([3, 1]))),
  ];
  for (const activation of softmaxes) {
    await assertLoss(sparse, activation, labels, mean(predicted(activation).map((p, i) => -Math.log(p[labels[i]]))));
  }
  for (const activation of [(x) => x.div(1000).add(0.5), (x) => x.div(x.abs().add(1)), (x) => x.abs().div(100)]) {
    const losses = predicted(activation).map((row, i) => Math.log(sum(row.map(Math.exp))) - row[labels[i]]);
    await assertLoss(sparse, activation, labels, mean(losses));
  }
  assertFails(
    () => modelOf(binary, (x) => x.sigmoid().mul(prior(x)).mul(3), [3]),
    "invalid_argument",
    /cannot be told/,
  );
});

test("trials draw no random number, and ask nothing of a layer that trains only on even batches", async () => {
  class Even extends gb.Layer {
    forward(x, { training }) {
      if (training && x.shape[0] % 2 === 1) throw new Error("an odd batch");
      return x;
    }
  }
  for (const middle of [() => new Even("Even"), () => gb.layers.dropout({ rate: 0.5 })]) {
    const runs: number[][] = [];
    for (const activation of ["sigmoid", (x) => x.sub(x.softplus()).exp()]) {
      gb.seed(1);
      using model = gb.sequential([middle(), gb.layers.dense({ units: 1, activation })]);
      const { loss } = await model.compile({ loss: binary, device: "cpu" }).fit(gb.randn([4, 8]), [0, 1, 1, 0], quiet);
      runs.push([...loss, gb.rand([]).item()]);
    }
    assertClose(runs[1], runs[0], 1e-5);
  }
});

test("a saved model whose output cannot be told opens and predicts, and is refused only when trained", async () => {
  using folder = scratch();
  const model = gb.sequential([
    gb.layers.dense({ units: 2, activation: "softmax" }),
    gb.layers.rescaling({ scale: 3 }),
  ]);
  const predicted = await model.compile({ loss: sparse, device: "cpu" }).predict([[1, 2]]);
  await model.save(folder.file("tripled"));
  const loaded = await gb.loadModel(folder.file("tripled"), { device: "cpu" });
  assertClose(await loaded.predict([[1, 2]]), predicted, 0);
  await assertRefused(() => loaded.fit([[1, 2]], [0], quiet), "invalid_argument", /^fit: .*cannot be told/);
});

test("only in a compiled model's loss and metrics do the cross-entropy ops take probabilities", async () => {
  const twice = Math.log1p(Math.exp(1 - 2 * logistic(4))), once = Math.log1p(Math.exp(-4));
  const inLayer = (z) => gb.crossEntropy(z.softmax(), z.argMax(1), { reduction: "none" });
  assertClose(gb.jit(inLayer)(gb.tensor([[4, 0]])), [twice]);
  assertClose([await lossOf((y) => y.mean(), inLayer, [[4, 0]], [0])], [twice]);
  const surprise = (p, t) => gb.crossEntropy(p, t), ofLog = (p, t) => gb.crossEntropy(p.log(), t);
  const again = gb.recompute((p, t) => gb.crossEntropy(p, t));
  using model = gb.sequential([gb.layers.dense({ units: 2, activation: "softmax", kernelInitializer: "zeros" })]);
  await model.compile({ loss: again, optimizer: gb.sgd({ lr: 1 }), device: "cpu" }).fit([[0]], [0], quiet);
  assertClose(model.weights()["dense.bias"], [0.5, -0.5]);
  const logs = await passThrough({ loss: ofLog, metrics: [surprise] }, "softmax").evaluate([[4, 0]], [0]);
  assertClose(Object.values(logs), [once, once]);
});

test("a metric does not depend on how the loss is spelt", async () => {
  gb.seed(3);
  const z = gb.randn([40, 4]), several = z.add(gb.randn([40, 4])).greater(0).cast("f32");
  const oneHot = gb.oneHot(z.add(gb.randn([40, 4])).argMax(1), 4);
  const ofUnits = (x, y, threshold = 0) =>
    mean(flat(x).map((value, i) => Number(Number(value > threshold) === flat(y)[i])));
  const ofRows = mean(flat(z.argMax(1).equal(oneHot.argMax(1))));
  const byHand = (p, t) => t.mul(p.log()).add(gb.sub(1, t).mul(gb.sub(1, p).log())).neg();
  const stable = (s, t) => s.relu().sub(s.mul(t)).add(s.abs().neg().exp().log1p());
  const onLogits = [...ofAnswers, stable, (s, t) => byHand(s.sigmoid(), t)];
  const squared = ["mse", gb.mse, (y, t) => gb.mse(y, t), (y, t) => t.sub(y).square().mean()];
  const categorical = ["categoricalCrossentropy", gb.crossEntropy, (y, t) => gb.crossEntropy(y, t)];
  const cases = [
    ["sigmoid", [...ofAnswers, byHand, ...squared], several, ofUnits(z, several)],
    [twoHeads(gb.sigmoid), [binary, byHand], several, ofUnits(z, several)],
    ["sigmoid", [...ofAnswers, byHand], oneHot, ofUnits(z, oneHot)],
    ["linear", [...onLogits, (s, t) => gb.sub(1, s.mul(t.mul(2).sub(1))).relu()], several, ofUnits(z, several)],
    ["linear", onLogits, oneHot, ofUnits(z, oneHot)],
    ["linear", squared, several, ofUnits(z, several, 0.5)],
    ["linear", [...categorical, ...squared, (s, t) => s.logSoftmax().mul(t).sum(1).neg()], oneHot, ofRows],
    ["sigmoid", [...categorical, ...squared], oneHot, ofRows],
    ["softmax", [...categorical, ...squared, binary, byHand], oneHot, ofRows],
  ];
  for (const [activation, losses, y, expected] of cases) {
    for (const loss of losses) {
      const metrics = y === several ? ["accuracy", "auc"] : ["accuracy"];
      const { accuracy, auc } = await passThrough({ loss, metrics }, activation).evaluate(z, y, { batchSize: 20 });
      assertClose([accuracy], [expected], 1e-6, `${activation} under ${loss}`);
      if (y === several) assertClose([auc], [exactAuc(flat(z), flat(y))]);
    }
  }
});

test("a padded output of one value a step counts each real step once, unless the steps are the classes", async () => {
  const stepwise = (options, activation) => {
    const squeezed = gb.layers.activation({ activation: (x) => activation(x.squeeze(2)) });
    return gb.sequential([gb.layers.masking(), squeezed]).compile({ ...options, device: "cpu" });
  };
  const x = [[[-1], [-2], [0]], [[3], [0], [0]], [[1], [-1], [2]]], real = [-1, -2, 3, 1, -1, 2];
  const y = [[1, 0, 1], [1, 1, 0], [0, 0, 1]], truth = [1, 0, 1, 0, 0, 1];
  const surprise = mean(real.map((z, i) => -Math.log(logistic(truth[i] ? z : -z))));
  for (const activation of [(z) => z, gb.sigmoid, twoHeads(gb.sigmoid)]) {
    for (const loss of [binary, (p, t) => gb.binaryCrossEntropy(p, t)]) {
      const logs = await stepwise({ loss, metrics: ["accuracy", "auc"] }, activation).evaluate(x, y, { batchSize: 2 });
      assertClose(Object.values(logs), [surprise, 4 / 6, exactAuc(real, truth)]);
    }
  }
  const pointed = [Math.log1p(Math.exp(-1)), 0, Math.log(Math.exp(1) + Math.exp(-1) + Math.exp(2)) - 1];
  for (const activation of [(z) => z, gb.softmax, twoHeads(gb.softmax)]) {
    for (const loss of [sparse, "categoricalCrossentropy", (p, t) => gb.crossEntropy(p, t)]) {
      const model = stepwise({ loss, metrics: ["accuracy", "top2Accuracy"] }, activation);
      const target = loss === "categoricalCrossentropy" ? gb.oneHot([0, 0, 0], 3) : [0, 0, 0];
      assertClose(Object.values(await model.evaluate(x, target, { batchSize: 2 })), [mean(pointed), 2 / 3, 1]);
    }
  }
});

test("labels at padding never matter", async () => {
  const model = gb.sequential([gb.layers.masking(), gb.layers.activation({ activation: twoHeads(gb.softmax) })]);
  model.compile({ loss: (p, t) => gb.crossEntropy(p, t), metrics: ["accuracy", "top1Accuracy", "auc"], device: "cpu" });
  const logs = await model.evaluate([[[1, 2], [0, 0]], [[2, 1], [2, 1]]], [[1, -100], [0, 0]], { batchSize: 1 });
  assertClose(Object.values(logs), [Math.log1p(Math.exp(-1)), 1, 1, 1]);
});
