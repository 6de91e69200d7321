import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { vulkanTest } from "../support/devices.ts";
import { deviceTest } from "../support/each_device.ts";
import { readFixtures } from "../support/fixtures.ts";

deviceTest("each optimizer follows PyTorch, eager and jitted, through a change of learning rate", () => {
  for (const { name, options, start, stiffness, end } of readFixtures("optimizers")) {
    for (const wrap of [(fn) => fn, gb.jit]) {
      const w = gb.param(start), optimizer = gb[name](options);
      const step = wrap(() => optimizer.minimize(() => w.square().mul(gb.tensor(stiffness)).sum()));
      for (let i = 0; i < 6; i++) {
        if (i === 3) optimizer.lr /= 2;
        step();
      }
      assertClose(w, end, 2e-6, `${name} ${JSON.stringify(options)}`);
    }
  }
});

function stepped(optimizer, weight, gradient) {
  const w = gb.param([weight]);
  optimizer.step(new Map([[w, gb.tensor([gradient])]]));
  return w;
}

deviceTest("Adam adds eps after its correction, and AdamW's decay is decoupled", () => {
  assertClose(stepped(gb.adam({ lr: 0.1 }), 0, 1e-8), [-0.05]);
  assertClose(stepped(gb.adamw({ lr: 0.1, weightDecay: 0.5 }), 2, 1), [1.8]);
});

test("a group has its own settings, and its rate follows the optimizer's in proportion", () => {
  const [a, b] = [gb.param([1]), gb.param([1])];
  const optimizer = gb.sgd({ lr: 0.1, weightDecay: 1, groups: [{ params: [b], lr: 0.5, weightDecay: 0 }] });
  const step = gb.jit(() => optimizer.minimize(() => a.add(b).sum()));
  step();
  assertClose(gb.concat([a, b]), [0.8, 0.5]);
  optimizer.lr = 0.05;
  step();
  assertClose(gb.concat([a, b]), [0.71, 0.25]);
  assertFails(() => gb.sgd({ groups: [{ params: [a] }, { params: [a] }] }), "invalid_argument", /two groups/);
});

deviceTest("saved state resumes exactly, and state that does not fit changes nothing", () => {
  const train = (w, optimizer, steps) => Array.from({ length: steps }, () => optimizer.minimize(() => w.pow(4).sum()));
  const [whole, part] = [gb.param([1, -2]), gb.param([1, -2])];
  const [unbroken, first, second] = [0, 1, 2].map(() => gb.adam({ lr: 0.1 }));
  train(whole, unbroken, 6);
  train(part, first, 3);
  const resumed = gb.param(part), state = first.state({ w: part });
  train(part, first, 1);
  second.loadState({ w: resumed }, state);
  assertFails(
    () => second.loadState({ w: resumed }, { ...state, "w.step": gb.zeros([]), "w.m": gb.zeros([3]) }),
    "shape_mismatch",
    /"w.m"/,
  );
  assertFails(() => second.loadState({ other: resumed }, state), "invalid_argument", /w.step/);
  train(resumed, second, 3);
  const contents = (w, optimizer) =>
    Object.entries({ w, ...optimizer.state({ w }) }).map(([name, x]) => [name, flat(x)]);
  assertEquals(contents(resumed, second), contents(whole, unbroken));
});

deviceTest("a 16-bit parameter has an f32 master, which follows an assignment", () => {
  for (const dtype of ["f16", "bf16"]) {
    const w = gb.param([1], { dtype }), optimizer = gb.sgd({ lr: 2 ** -14 });
    const step = gb.jit(() => optimizer.minimize(() => w.sum()));
    for (let i = 0; i < 128; i++) step();
    assertEquals([w.dtype, w.item()], [dtype, 1 - 2 ** -7]);
    w.assign([4]);
    step();
    assertEquals(optimizer.state({ w })["w.master"].item(), 4 - 2 ** -14);
  }
});

deviceTest("an f16 step with a gradient that is not finite is skipped whole", () => {
  const [a, b] = [gb.param([1], { dtype: "f16" }), gb.param([1])];
  const optimizer = gb.adam({ lr: 0.25 });
  const step = gb.jit((scale) => optimizer.minimize(() => a.cast("f32").mul(scale).add(b).sum()));
  const everything = () => [a, b, ...Object.values(optimizer.state({ a, b }))].map(flat);
  step(gb.tensor(1));
  const before = everything();
  step(gb.tensor(1e6));
  assertEquals(everything(), before);
  step(gb.tensor(1));
  assertClose([a.item(), b.item()], [0.5, 0.5]);
});

deviceTest("a skipped minimize leaves the layers' state alone, from the first step, eager and jitted", () => {
  for (const wrap of [(fn) => fn, gb.jit]) {
    const norm = gb.layers.batchNorm({ momentum: 1 }), w = gb.param([1], { dtype: "f16" }), optimizer = gb.sgd();
    const loss = (x) => norm.apply(x.mul(w), { training: true }).square().sum().cast("f32");
    const step = wrap((x) => optimizer.minimize(() => loss(x)));
    const statistics = () => [norm.weights().runningMean.item(), norm.weights().runningVar.item()];
    step(gb.tensor([[Infinity], [1]], { dtype: "f16" }));
    assertEquals(statistics(), [0, 1]);
    step(gb.tensor([[3], [1]], { dtype: "f16" }));
    assertEquals(statistics(), [2, 2]);
  }
});

test("Adam's moments are flushed rather than left subnormal", () => {
  const w = gb.param([0]), optimizer = gb.adam();
  const step = gb.jit((gradient) => optimizer.step(new Map([[w, gradient]])));
  for (let i = 0; i < 850; i++) step(gb.tensor([Number(i === 0)]));
  assertEquals(optimizer.state({ w })["w.m"].item(), 0);
});

deviceTest("clipGradNorm scales all gradients together, and only down", () => {
  const [a, b] = [gb.param([0]), gb.param([0, 0])];
  const gradients = new Map([[a, gb.tensor([3])], [b, gb.tensor([0, -4])]]);
  const clipped = (limit) => {
    const { grads, norm } = gb.clipGradNorm(gradients, limit);
    return [norm, grads.get(a), grads.get(b)].flatMap(flat);
  };
  assertClose(clipped(1), [5, 0.6, 0, -0.8]);
  assertClose(clipped(10), [5, 3, 0, -4]);
});

deviceTest("Adam lowers the loss on XOR in 30 steps, and of one ReLU layer in 10", () => {
  gb.seed(1);
  const x = gb.tensor([[0, 0], [0, 1], [1, 0], [1, 1]]), y = gb.tensor([[0], [1], [1], [0]]);
  const [first, bias, second, single] = [[2, 4], [4], [4, 1], [2, 1]].map((shape) => gb.param(gb.rand(shape)));
  const networks = [[30, () => x.matmul(first).add(bias).tanh().matmul(second)], [
    10,
    () => x.matmul(single).add(0.5).relu(),
  ]];
  for (const [steps, network] of networks) {
    const optimizer = gb.adam({ lr: 0.05 });
    const losses = Array.from({ length: steps }, () => optimizer.minimize(() => gb.mse(network(), y)).item());
    assert(losses.at(-1) < 0.8 * losses[0], `${losses}`);
  }
});

test("what the loss function makes can be used after minimize, eagerly as under jit", () => {
  for (const wrap of [(fn) => fn, gb.jit]) {
    const w = gb.param([1, 2]), optimizer = gb.sgd({ lr: 1 });
    const step = wrap(() => {
      let output;
      optimizer.minimize(() => (output = w.mul(2)).sum());
      return output;
    });
    assertEquals([step(), step()].map(flat), [[2, 4], [-2, 0]]);
  }
});

vulkanTest("an f16 step is taken, or skipped, on two devices together", () => {
  const a = gb.param([1], { dtype: "f16" }), b = gb.param([1], { device: "vulkan" });
  const optimizer = gb.sgd({ lr: 0.5 });
  for (const scale of [Infinity, 1]) optimizer.minimize(() => a.mul(scale).add(b.to("cpu")).sum());
  assertEquals([a.item(), b.item()], [0.5, 0.5]);
});
