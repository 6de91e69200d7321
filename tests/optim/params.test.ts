import { test } from "node:test";
import { assertEquals, assertNotEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertRefused, classes, classifier, contents, quiet, sparse } from "../model/support.ts";
import { assertFails, flat } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import { scratch } from "../support/files.ts";

const eagerAndJitted = [(fn) => fn, gb.jit];
const items = (...tensors) => tensors.map((x) => x.item());

deviceTest("every optimizer updates its params alone, through minimize and step, eager and jitted", () => {
  for (const make of [gb.sgd, gb.adam, gb.adamw, gb.rmsprop]) {
    for (const wrap of eagerAndJitted) {
      const [a, b, alone] = [2, 3, 2].map((value) => gb.param([value]));
      const optimizer = make({ lr: 0.1, params: { a } }), plain = make({ lr: 0.1 });
      wrap(() => optimizer.minimize(() => a.mul(b).sum()))();
      wrap(() => optimizer.step(gb.backward(gb.withGradTape(() => a.mul(b).sum()))))();
      for (let i = 0; i < 2; i++) plain.minimize(() => alone.mul(3).sum());
      assertEquals(items(a, b), [alone.item(), 3]);
    }
  }
});

test("params are recognised as arguments of a jitted function, whichever comes first", () => {
  const [a, b] = [gb.param([2]), gb.param([3])], optimizer = gb.sgd({ lr: 0.5, params: [a] });
  const step = gb.jit((first, second) => optimizer.minimize(() => first.add(second.mul(2)).sum()));
  step(a, b);
  step(b, a);
  assertEquals(items(a, b), [0.5, 3]);
});

test("no gradient is computed for what params leaves out", () => {
  const asked = [], [a, b] = [gb.param([2]), gb.param([3])];
  const spy = (name) => gb.customOp({ forward: (x) => x.mul(1), backward: (g) => (asked.push(name), [g]) });
  gb.sgd({ params: [a] }).minimize(() => spy("a")(a).mul(spy("b")(b)).sum());
  assertEquals(asked, ["a"]);
});

test("params and groups that could do nothing are refused", () => {
  const [a, b] = [gb.param([1]), gb.param([1])], unbuilt = gb.sequential([gb.layers.dense({ units: 1 })]);
  assertFails(() => gb.adam({ params: unbuilt.weights() }), "invalid_argument", /params is empty.*inputShape/);
  assertFails(() => gb.adam({ groups: [{ params: [], lr: 1 }] }), "invalid_argument", /group's params is empty/);
  assertFails(() => gb.adam({ params: unbuilt }), "invalid_argument", /weights\(\)/);
  assertFails(() => gb.adam({ params: [a], groups: [{ params: [b] }] }), "invalid_argument", /add it to params/);
  assertFails(() => gb.adam({ params: [a] }).minimize(() => b.sum()), "invalid_state", /none of the optimizer's/);
  assertFails(() => gb.sgd({ nesterov: true }), "invalid_argument", /needs a momentum/);
  gb.sgd({ lr: 1, momentum: 0, nesterov: true }).minimize(() => a.sum());
  assertEquals(a.item(), 0);
});

test("fit with params is fit with all else frozen, and a saved model remembers them", async () => {
  using folder = scratch();
  const data = classes(16), options = { shuffle: false, batchSize: 8, ...quiet };
  for (const dtype of ["f32", "f16"]) {
    const [chosen, frozen] = [0, 1].map(() => (gb.seed(1), classifier()));
    const compile = (model, params) =>
      model.compile({ optimizer: gb.adam({ params }), loss: sparse, clipNorm: 0.01, dtype, device: "cpu" });
    await compile(chosen, chosen.layer("dense_1").weights()).fit(...data, options);
    await chosen.save(folder.file("model"));
    const loaded = await gb.loadModel(folder.file("model"), { device: "cpu" });
    await loaded.fit(...data, options);
    frozen.layer("dense").trainable = false;
    await compile(frozen).fit(...data, { ...options, epochs: 2 });
    assertEquals(contents(loaded.weights()), contents(frozen.weights()));
  }
});

function gan(optionsFor, wrap) {
  const [g, d] = [gb.param([1]), gb.param([2])];
  const [trainG, trainD] = [g, d].map((own) => {
    const optimizer = gb.sgd({ lr: 0.25, ...optionsFor(own) });
    return wrap(() => optimizer.minimize(() => g.mul(d).sum()));
  });
  return { g, d, trainG, trainD };
}

test("two optimizers that take turns on a parameter must name their params", () => {
  for (const wrap of eagerAndJitted) {
    for (const optionsFor of [() => ({}), (own) => ({ groups: [{ params: [own] }] })]) {
      for (const steps of ["DG!D", "DDDG!D", "GDDG!D"]) {
        const { g, d, trainG, trainD } = gan(optionsFor, wrap);
        for (const step of steps.slice(0, -2)) (step === "G" ? trainG : trainD)();
        const before = items(g, d);
        assertFails(trainD, "invalid_state", /take turns.*params: /);
        assertEquals(items(g, d), before);
      }
    }
    const { g, d, trainG, trainD } = gan((own) => ({ params: [own] }), wrap);
    for (const step of [trainD, trainG, trainD]) step();
    assertEquals(items(g, d), [0.5625, 1.609375]);
  }
});

test("optimizers that follow one another, or share nothing, need no params", () => {
  for (const wrap of eagerAndJitted) {
    const [w, other] = [gb.param([0]), gb.param([0])];
    const stepper = (parameter) => {
      const optimizer = gb.sgd({ lr: 1 });
      return wrap(() => optimizer.minimize(() => parameter.sum()));
    };
    const [first, second, beside] = [stepper(w), stepper(w), stepper(other)];
    for (const step of [first, first, second, second, first, stepper(w), stepper(w)]) {
      step();
      beside();
    }
    assertEquals(items(w, other), [-7, -7]);
  }
});

test("optimizers may take turns on a parameter that each has in a group", () => {
  const w = gb.param([0]), [a, b] = [1, 10].map((lr) => gb.sgd({ groups: [{ params: [w], lr }] }));
  for (const optimizer of [a, b, a, b]) optimizer.minimize(() => w.sum());
  assertEquals(w.item(), -22);
});

test("explain takes no turn", () => {
  const { trainG, trainD, g } = gan(() => ({}), gb.jit);
  trainD();
  trainG.explain();
  trainD();
  assertEquals(g.item(), 0.0625);
});

test("models that share a layer may be fitted in turn, but not with groups in place of params", async () => {
  const data = classes(8), trunk = gb.layers.dense({ units: 8 });
  const [first, second] = [classifier({}, trunk), classifier({}, trunk)];
  for (const model of [first, second, first, second]) {
    const before = flat(trunk.weights().kernel);
    await model.fit(...data, quiet);
    assertNotEquals(flat(trunk.weights().kernel), before);
  }
  for (const model of [first, second]) {
    const optimizer = gb.adam({ groups: [{ params: model.layer("dense").weights() }] });
    await model.compile({ optimizer, loss: sparse, device: "cpu" }).fit(...data, quiet);
  }
  await assertRefused(() => first.fit(...data, quiet), "invalid_state", /take turns/);
});

test("saved state holds the learning rate exactly, and a group's follows it", async () => {
  using folder = scratch();
  const make = () => {
    const [a, b] = [gb.param([1]), gb.param([2])];
    const optimizer = gb.adam({ lr: 0.1, groups: [{ params: [b], lr: 0.3 }] });
    return { weights: { a, b }, optimizer, step: () => optimizer.minimize(() => a.mul(b).sum()) };
  };
  const [unbroken, resumed] = [make(), make()];
  unbroken.step();
  unbroken.optimizer.lr /= 7;
  await gb.saveSafetensors(folder.file("state"), unbroken.optimizer.state(unbroken.weights));
  for (const [name, x] of Object.entries(resumed.weights)) x.assign(unbroken.weights[name]);
  const { lr, ...slots } = (await gb.loadSafetensors(folder.file("state"))).tensors;
  resumed.optimizer.loadState(resumed.weights, slots);
  assertEquals(resumed.optimizer.lr, 0.1);
  resumed.optimizer.loadState(resumed.weights, { lr, ...slots });
  assertEquals(resumed.optimizer.lr, 0.1 / 7);
  for (const { step } of [unbroken, resumed]) step();
  assertEquals(contents(resumed.weights), contents(unbroken.weights));
});
