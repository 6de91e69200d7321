// A model that saves and loads without an error computes what it did before.

import { copyFileSync } from "node:fs";
import { test } from "node:test";
import { assert, assertEquals, assertMatch } from "@std/assert";
import * as gb from "gabbro";
import { flat } from "../support/close.ts";
import { testDevices, vulkanTest } from "../support/devices.ts";
import { fixture, scratch } from "../support/files.ts";
import { chooser, randomCompile, randomModel } from "../support/random_model.ts";
import * as released from "./released/own_code.ts";
import { assertRefused, contents, quiet } from "./support.ts";

const { layers } = gb;

/** A class whose settings come from `source`, which need not be what a file stores. It keeps its input's shape. */
function layerClass(compute, source = (options) => options.value) {
  return class Own extends gb.Layer {
    inner = layers.dense({ units: 4 });

    constructor(options = {}) {
      super("Own", options);
      this.value = source(options);
    }

    build() {
      this.gain = this.addWeight("gain", [4], { initializer: "zeros" });
      this.mean = this.addWeight("mean", [], { initializer: "zeros", trainable: false });
    }

    forward(x, context) {
      return compute(this.inner.apply(x), this.value, this, context);
    }
  };
}

const reversed = (factor) => gb.customOp({ forward: (x) => x.mul(1), backward: (g) => [g.mul(-factor)] });

/** A computation, and two values of a setting. Many of them differ only in training, or only for rare inputs. */
const effects = {
  factor: [(x, value) => x.mul(value), 3, 1],
  slightFactor: [(x, value) => x.mul(value), 1.0001, 1],
  farLimit: [(x, value) => x.minimum(value), 1e7, 2e7],
  optionalLimit: [(x, value) => value ? x.minimum(value) : x, 1e6, undefined],
  eps: [(x, value) => gb.layerNorm(x, { eps: value }), 1e-6, 1e-5],
  flag: [(x, value) => value ? x.tanh() : x.sin(), true, false],
  order: [(x, value) => x.take(gb.tensor(value, { dtype: "i32" }), -1), [0, 1, 3, 2], [0, 1, 2, 3]],
  behindZeroGain: [(x, value, { gain }) => x.add((value ? x.relu() : x.gelu()).mul(gain)), true, false],
  rate: [(x, value, _, { training }) => training && value ? gb.dropout(x, value) : x, 0.5, 0.4],
  noDropout: [(x, value, _, { training }) => training && value ? gb.dropout(x, value) : x, 0.5, 0],
  gradientOnly: [(x, value) => reversed(value)(x), 0.5, 1],
  stoppedGradient: [(x, value) => x.add(value ? x.detach() : x), true, false],
  stateOnly: [(x, value, { mean }, { training }) => (training && mean.assign(x.mean().mul(value)), x), 0.5, 1],
  precision: [(x, value) => x.cast(value).cast(x.dtype), "i8", "f32"],
};

/** Each gives a layer that computes with `value`, and a `custom` that loads it with `other`. */
const mistakes = {
  notPassedToSuper(compute, value, other) {
    class Own extends layerClass(compute) {
      constructor(options) {
        super({});
        this.value = "value" in options ? options.value : other;
      }
    }
    return [new Own({ value }), { Own }];
  },
  changedField(compute, value, other) {
    const Own = layerClass(compute);
    return [Object.assign(new Own({ value: other }), { value }), { Own }];
  },
  subclass(compute, value, other) {
    const Own = layerClass(compute, () => other);
    class Child extends Own {
      forward(x, context) {
        return compute(this.inner.apply(x), value, this, context);
      }
    }
    return [new Child(), { Own }];
  },
  privateField(compute, value, other) {
    class Own extends layerClass(compute) {
      #value = other;

      set(value) {
        this.#value = value;
        return this;
      }

      forward(x, context) {
        return compute(this.inner.apply(x), this.#value, this, context);
      }
    }
    return [new Own().set(value), { Own }];
  },
  closure(compute, value, other) {
    const [Saved, Own] = [value, other].map((each) => layerClass((x, _, ...rest) => compute(x, each, ...rest)));
    return [new Saved(), { Own }];
  },
};

/** Predictions, and all that two steps of training leave behind. */
async function behaviour(model) {
  gb.seed(5);
  const x = gb.randn([8, ...model.inputs[0].shape], { device: "cpu" }), y = gb.randn([8, 2], { device: "cpu" });
  const prediction = flat(await model.predict(x)), { loss } = await model.fit(x, y, { batchSize: 4, ...quiet });
  const weights = model.weights(), dtypes = Object.values(weights).map((each) => [each.dtype, each.requiresGrad]);
  return { prediction, loss, dtypes, state: contents({ ...weights, ...model.optimizer.state(weights) }) };
}

async function reloaded(model, options = {}) {
  using folder = scratch();
  await model.save(folder.file("model"));
  return await gb.loadModel(folder.file("model"), { device: "cpu", ...options });
}

const around = (layer, shape = [4]) => gb.sequential([gb.input({ shape }), layer]);
const refusesChange = (load, message = /./) => assertRefused(load, "invalid_argument", message);

test("a random model with a layer of one's own comes back with the same bits, in prediction and training", async () => {
  for (let seed = 0; seed < 42; seed++) {
    const choose = chooser(seed), [compute, ...values] = Object.values(effects)[seed % 14], Own = layerClass(compute);
    gb.seed(seed);
    const previous = gb.setDefaultDtype(choose.pick("f32", "f32", "bf16"));
    using model = randomCompile(choose, randomModel(choose, new Own({ value: choose.pick(...values) })));
    gb.setDefaultDtype(previous);
    if (choose.chance()) await behaviour(model);
    const stream = gb.randomState();
    using loaded = await reloaded(model, { custom: { Own } });
    assertEquals(gb.randomState(), stream);
    assertEquals(await behaviour(loaded), await behaviour(model), `seed ${seed}`);
  }
});

test("in a random model, every way of losing every kind of setting is an error that names the layer", async () => {
  let seed = 0;
  for (const [mistake, make] of Object.entries(mistakes)) {
    for (const [effect, [compute, first, second]] of Object.entries(effects)) {
      const choose = chooser(seed++);
      const [layer, custom] = make(compute, ...choose.pick([first, second], [second, first]));
      using model = randomModel(choose, layer);
      const error = await reloaded(model, { custom }).catch((error) => error);
      assert(error instanceof gb.GabbroError, `${mistake} of ${effect} loaded`);
      assertMatch(error.message, /the layer "(\w+\.)?Own".* does not compute what it did/);
    }
  }
});

test("the error says what has changed, and a function in custom, or verify: false, loads the model", async () => {
  const [layer, { Own }] = mistakes.changedField(effects.factor[0], 3, 1), model = around(layer), x = gb.randn([2, 4]);
  await refusesChange(() => reloaded(model, { custom: { Own } }), /value was 3, and is now 1.*verify: false/);
  const mended = await reloaded(model, { custom: { Own: (options) => new Own({ ...options, value: 3 }) } });
  const changed = await reloaded(model, { custom: { Own }, verify: false }), expected = flat(await model.predict(x));
  assertEquals([flat(await mended.predict(x)), flat((await changed.predict(x)).mul(3))], [expected, expected]);
});

test("a subclass is found by its own name, beside its parent and beside a built-in of the same kind", async () => {
  const [child, { Own }] = mistakes.subclass(effects.factor[0], 3, 1), activation = (x) => x.cos();
  class Doubling extends gb.Layer {
    constructor() {
      super("dense");
    }
    forward = (x) => x.mul(2);
  }
  const model = gb.sequential([
    new Own(),
    child,
    new Doubling(),
    layers.dense({ units: 2 }),
    layers.activation({ activation }),
  ], { inputShape: [4] });
  const custom = { Own, Child: child.constructor, dense: Doubling, activation }, x = gb.randn([2, 4]);
  assertEquals(flat(await (await reloaded(model, { custom })).predict(x)), flat(await model.predict(x)));
  await refusesChange(
    () => reloaded(model, { custom: { ...custom, Child: Own } }),
    /"Own_1", saved from the class Child/,
  );
});

test("tensors that the file does not hold, and dtypes, must come back the same", async () => {
  class Projection extends gb.Layer {
    #matrix = gb.randn([4, 4]);
    constructor(options = {}) {
      super("Projection", options);
    }
    forward(x) {
      return x.matmul(this.#matrix);
    }
  }
  gb.seed(1);
  const model = around(new Projection());
  await refusesChange(() => reloaded(model, { custom: { Projection } }), /"Projection"/);
  gb.seed(1);
  await reloaded(model, { custom: { Projection } });
  const inDtype = (dtype) =>
    class extends layerClass((x, _, { gain }) => x.mul(gain)) {
      build() {
        this.gain = this.addWeight("gain", [4], { dtype });
      }
    };
  const narrow = around(new (inDtype("f16"))());
  await refusesChange(() => reloaded(narrow, { custom: { Own: inDtype("f32") } }), /"Own.gain" was f16/);
});

test("activations, losses and metrics are told from others of the same name", async () => {
  const named = (name, fn) => Object.defineProperty(fn, "name", { value: name });
  const functions = (a, b, c, d) => ({
    f: named("f", (x) => x.mul(a)),
    f_1: named("f", (x) => x.mul(b)),
    loss: (output, labels) => gb.crossEntropy(output, labels).mul(c),
    score: (output) => output.max(-1).add(d),
  });
  const custom = functions(1, 2, 3, 4), { f, f_1, loss, score } = custom;
  const model = gb.sequential([f, f_1].map((activation) => layers.dense({ units: 4, activation })), {
    inputShape: [4],
  });
  model.compile({ loss, metrics: [score], device: "cpu" });
  for (const isTrained of [false, true]) {
    if (isTrained) await model.fit(gb.randn([2, 4]), [0, 3], quiet);
    await reloaded(model, { custom: functions(1, 2, 3, 4) });
    for (
      const [values, name] of [[[2, 1, 3, 4], `layer "dense"`], [[1, 1, 3, 4], `layer "dense_1"`], [
        [1, 2, 9, 4],
        `loss "loss"`,
      ], [[1, 2, 3, 9], `metric "score"`]]
    ) {
      await refusesChange(() => reloaded(model, { custom: functions(...values) }), new RegExp(`the ${name} does not`));
    }
  }
});

test("a loss that reads the model's weights is verified when it is first used", async () => {
  let model, strength = 0.1;
  const loss = (output, target) =>
    gb.mse(output, target).add(model.weights()["dense.kernel"].square().sum().mul(strength));
  const saved = model = around(layers.dense({ units: 1 })).compile({ loss, device: "cpu" });
  using folder = scratch();
  const data = [gb.randn([2, 4]), [0, 1]], expected = await saved.evaluate(...data);
  await saved.save(folder.file("model"));
  model = undefined;
  model = await gb.loadModel(folder.file("model"), { custom: { loss }, device: "cpu" });
  strength = 0.2;
  await refusesChange(() => model.evaluate(...data), /the loss "loss"/);
  strength = 0.1;
  assertEquals(await model.evaluate(...data), expected);
});

test("a loss that reads the weights of the model that was saved can be evaluated, but not trained with", async () => {
  const loss = (output, target) => gb.mse(output, target).add(saved.weights()["dense.kernel"].square().sum());
  const saved = around(layers.dense({ units: 1 })).compile({ loss, device: "cpu" }), data = [gb.randn([2, 4]), [0, 1]];
  const loaded = await reloaded(saved, { custom: { loss } });
  assertEquals(await loaded.evaluate(...data), await saved.evaluate(...data));
  await refusesChange(() => loaded.fit(...data, quiet), /the loss "loss".*not this model's/);
});

test("a factor that the program assigns, and a coin that a layer tosses, are no change of code", async () => {
  const lossWith = (factor) => ({ loss: (output, target) => gb.mse(output, target).mul(factor) });
  const Own = layerClass((x, _, __, { training }) => training && Math.random() < 0.9 ? x.mul(Math.random()) : x);
  const factor = gb.tensor(0), model = around(new Own()).compile({ ...lossWith(factor), device: "cpu" });
  factor.assign(gb.tensor(0.5));
  const loaded = await reloaded(model, { custom: { Own, ...lossWith(gb.tensor(0)) } }), x = gb.randn([2, 4]);
  assertEquals(flat(await loaded.predict(x)), flat(await model.predict(x)));
});

test("a setting that shows only at other lengths or batch sizes is noticed", async () => {
  const beyond = (axis) => (x, limit) => x.shape[axis] > limit ? x.mul(2) : x;
  const cases = [
    ["notPassedToSuper", beyond(1), 600, 1000],
    ["notPassedToSuper", beyond(0), 16, 1000],
    ["closure", beyond(1), 100, Infinity],
    ["closure", (x, least) => x.shape[1] < least ? x.neg() : x, 4, 0],
  ];
  for (const [mistake, compute, value, other] of cases) {
    for (const shape of [[null, 4], [10, 4]]) {
      const [layer, custom] = mistakes[mistake](compute, value, other);
      await refusesChange(() => reloaded(around(layer, shape), { custom }), /"Own"/);
      const [same, itsCode] = mistakes[mistake](compute, value, value);
      await reloaded(around(same, shape), { custom: itsCode });
    }
  }
});

test("a model that is loaded without its loss, and saved again, loses nothing", async () => {
  const scaled = (factor) => ({ loss: (output, target) => gb.mse(output, target).mul(factor) });
  const model = around(layers.dense({ units: 2 })).compile({ ...scaled(2), device: "cpu" });
  await behaviour(model);
  const forPrediction = await reloaded(model);
  await assertRefused(() => behaviour(forPrediction), "invalid_state", /the function "loss"/);
  await refusesChange(() => reloaded(forPrediction, { custom: scaled(3) }), /the loss "loss"/);
  assertEquals(await behaviour(await reloaded(forPrediction, { custom: scaled(2) })), await behaviour(model));
});

test("a setting that shows only at padding is noticed in a model that has padding", async () => {
  const pooling = (skips) =>
    class extends gb.Layer {
      constructor() {
        super("Pool");
      }
      forward(x) {
        return layers.globalAvgPool1d().apply(x, skips ? {} : { mask: gb.full(x.shape.slice(0, 2), true) });
      }
    };
  const model = (first) => gb.sequential([first, new (pooling(true))()], { inputShape: [null, 2] });
  const custom = { Pool: pooling(false) };
  await refusesChange(() => reloaded(model(layers.masking()), { custom }), /with padding/);
  await reloaded(model(layers.rescaling({ scale: 2 })), { custom });
  const Marking = layerClass((x) => gb.withMask(x, x.sum(2).greater(0)));
  await refusesChange(() => reloaded(model(new Marking()), { custom: { ...custom, Own: Marking } }), /with padding/);
  const tokens = (maskZero) =>
    class extends gb.Layer {
      table = layers.embedding({ inputDim: 5, outputDim: 2, maskZero });
      constructor() {
        super("Tokens");
      }
      forward(ids) {
        return this.table.apply(ids);
      }
    };
  await refusesChange(() => reloaded(around(new (tokens(true))()), { custom: { Tokens: tokens(false) } }), /"Tokens"/);
});

/** The same function written in two ways, as a later version of the user's code, or of Gabbro's ops, might. */
const rewrites = {
  silu: [(x) => x.silu(), (x) => x.div(x.clamp(-60, 1e30).neg().exp().add(1))],
  sum: [(x) => x.mul(3), (x) => x.add(x).add(x)],
  norm: [
    (x) => gb.layerNorm(x),
    (x) =>
      x.sub(x.mean(-1, { keepDims: true })).mul(x.variance(-1, { keepDims: true, correction: 0 }).add(1e-5).rsqrt()),
  ],
  softmax: [(x) => x.softmax(), (x) => x.logSoftmax().exp()],
  steps: [(x) => x.mul(10).floor().add(x), (x) => x.mul(-10).ceil().neg().add(x)],
  chaotic: [3, 0].map((way) => (x) => Array(12).fill(0).reduce((y) => (way ? y.mul(3) : y.div(1 / 3)).sin(), x)),
  narrow: [(x) => x.cast("bf16").mul(3).tanh(), (x) => x.mul(3).cast("bf16").tanh()],
  partial: [(x) => x.log(), (x) => x.sqrt().log().mul(2)],
};

/** Loads a model's file as if another version of Gabbro had written it. */
async function fromOtherVersion(model, custom) {
  using folder = scratch();
  if (model instanceof URL) copyFileSync(model, folder.file("model"));
  else await model.save(folder.file("model"));
  const { tensors, metadata } = await gb.loadSafetensors(folder.file("model"));
  metadata["gabbro.architecture"] = metadata["gabbro.architecture"].replace(/"writer":"[^"]*"/g, `"writer":"0.0.1"`)
    .replace(/"structure":"\w*"/g, `"structure":"other"`);
  await gb.saveSafetensors(folder.file("model"), tensors, { metadata });
  return await gb.loadModel(folder.file("model"), { custom, device: "cpu" });
}

test("code that is rewritten but computes the same is accepted", async () => {
  for (const [name, ways] of Object.entries(rewrites)) {
    for (const shape of [[4], [3, 9], [null, 33]]) {
      for (const [before, after] of [ways, ways.toReversed()]) {
        // Another runtime may compute a field with other last bits.
        using model = around(new (layerClass(before, () => 0.1 + 0.2))(), shape);
        const loaded = await reloaded(model, { custom: { Own: layerClass(after, () => 0.3) } }).catch((error) => error);
        assert(loaded instanceof gb.Model, `${name} of ${shape}: ${loaded.message}`);
      }
    }
  }
});

test("where another version has built the ops otherwise, the same code is accepted and other results are not", async () => {
  for (const [name, [compute, first, second]] of Object.entries(effects)) {
    const [Own, Other] = [first, second].map((value) => layerClass(compute, () => value));
    using model = around(new Own());
    await fromOtherVersion(model, { Own });
    if (["factor", "flag", "eps", "order", "gradientOnly", "stateOnly"].includes(name)) {
      await refusesChange(() => fromOtherVersion(model, { Own: Other }), /"Own"/);
    }
  }
});

// Never write this file again: it stands for the samples in the files that users have.
test("samples that were taken long ago still tell the same code from other code", async () => {
  const file = fixture("model-fingerprints.safetensors"), softsign = (x) => x.div(x.abs().add(1.01));
  await fromOtherVersion(file, released.custom);
  await refusesChange(() => fromOtherVersion(file, { ...released.custom, softsign }), /does not compute/);
});

vulkanTest("a file from one device is accepted on another, with tables that each computes", async () => {
  class Positions extends gb.Layer {
    #table = gb.arange(4000, { dtype: "f32" }).mul(0.37).sin().add(gb.arange(4000, { dtype: "f32" }).div(999).exp());
    constructor() {
      super("Positions");
    }
    forward(x, { training }) {
      const y = x.add(this.#table.reshape([-1, 4]).to(x.device).mean(0));
      return training ? y.add(gb.randn(y.shape)) : y;
    }
  }
  for (const [from, to] of [testDevices, testDevices.toReversed()]) {
    const previous = gb.setDefaultDevice(from);
    using model = gb.sequential([new Positions(), new (layerClass(rewrites.silu[0]))()], { inputShape: [4] });
    gb.setDefaultDevice(previous);
    (await reloaded(model, { custom: { Positions, Own: layerClass(rewrites.silu[1]) }, device: to ?? from })).dispose();
  }
});

test("a save changes nothing, and succeeds whatever a layer makes of the calls that fingerprint it", async () => {
  class Awkward extends gb.Layer {
    table = layers.embedding({ inputDim: 1, outputDim: 4 });
    auxiliary = layers.dense({ units: 4 });
    constructor(options) {
      super("Awkward", options);
      this.refusesTraining = options.refusesTraining;
    }
    forward(x, { training }) {
      if (training && this.refusesTraining) throw new Error("for prediction only");
      const y = this.table.apply(x);
      return training ? this.auxiliary.apply(y) : y;
    }
  }
  for (const refusesTraining of [true, false]) {
    const stateful = new (layerClass(effects.stateOnly[0]))({ value: 1 });
    using model = gb.sequential([new Awkward({ refusesTraining, limit: -Infinity }), stateful], { inputShape: [2] });
    const before = contents(stateful.weights()), stream = gb.randomState();
    using loaded = await reloaded(model, { custom: { Awkward, Own: stateful.constructor } });
    assertEquals([contents(stateful.weights()), gb.randomState()], [before, stream]);
    assertEquals(contents(loaded.weights()), contents(model.weights()));
    assertEquals(flat(await loaded.predict([[0, 0]])), flat(await model.predict([[0, 0]])));
  }
});

test("options are saved as they were when the layer was made", async () => {
  const targetShape = [2, 2], model = around(layers.reshape({ targetShape }));
  targetShape.splice(0, 2, 4, 1);
  assertEquals((await reloaded(model)).outputs[0].shape, [2, 2]);
});
