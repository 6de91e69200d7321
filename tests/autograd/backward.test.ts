import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { vulkanTest } from "../support/devices.ts";
import { deviceTest, valueAndGradients } from "../support/each_device.ts";
import * as gb from "gabbro";

test("gradients are fresh, summed over uses, and only for parameters that are not frozen", () => {
  const [a, b, frozen, unused] = [[2], [3], [4], [5]].map((value) => gb.param(value));
  frozen.requiresGrad = false;
  for (let round = 0; round < 2; round++) {
    const gradients = gb.backward(gb.withGradTape(() => a.mul(a).mul(b).mul(frozen).add(b.detach().mul(a)).sum()));
    assertEquals([flat(gradients.get(a)), flat(gradients.get(b)), gradients.has(frozen), gradients.has(unused)], [
      [51],
      [16],
      false,
      false,
    ]);
  }
});

test("backward refuses a loss that is untaped, spent or not one number", () => {
  const w = gb.param([1, 2]);
  assertFails(() => gb.backward(w.sum()), "autograd", /not taped/);
  assertFails(() => gb.backward(gb.withGradTape(() => w.exp())), "shape_mismatch", /\[2\]/);
  const [hidden, loss, separate] = gb.withGradTape(() => {
    const hidden = w.exp();
    return [hidden, hidden.sum(), w.square().sum()];
  });
  gb.backward(loss);
  assertFails(() => gb.backward(loss), "autograd", /used up/);
  assertFails(() => gb.backward(gb.withGradTape(() => hidden.mul(w).sum())), "autograd", /detach/);
  assertEquals(flat(gb.backward(separate).get(w)), [2, 4]);
  assertFails(() => gb.withGradTape(async () => await w), "invalid_argument", /synchronous/);
});

test("backward refuses a tensor that changed after it was kept", () => {
  const w = gb.param([1, 2]);
  const loss = gb.withGradTape(() => w.square().sum());
  w.assign([3, 4]);
  assertFails(() => gb.backward(loss), "autograd", /square needs has been changed/);
});

test("under a tape, backward's results have gradients of their own", () => {
  const w = gb.param([3, 4]);
  const penalty = gb.withGradTape(() => gb.backward(w.pow(3).sum()).get(w).add(w).sum());
  assertEquals(flat(gb.backward(penalty).get(w)), [19, 25]);
});

test("the tape keeps what its owner has disposed", () => {
  const w = gb.param([1, 2]);
  const loss = gb.withGradTape(() => {
    using scale = gb.tensor([3, 5]);
    using hidden = w.mul(scale);
    return gb.scope(() => hidden.square().sum());
  });
  assertEquals(flat(gb.backward(loss).get(w)), [18, 100]);
});

test("a very long tape overflows no stack, and a 16-bit parameter's uses are summed in f32", () => {
  const w = gb.param([1], { dtype: "f16" });
  const loss = gb.withGradTape(() => Array(20_000).fill(w).reduce((total, each) => total.add(each), gb.zeros([1])));
  const gradient = gb.backward(loss).get(w);
  assertEquals([gradient.dtype, gradient.item()], ["f16", 20_000]);
});

deviceTest("gradcheck passes a true gradient and fails a planted wrong one", () => {
  gb.seed(5);
  const inputs = [gb.randn([4, 3]), gb.randn([3, 2])], target = gb.randn([4, 2]);
  assert(gb.gradcheck((x, w) => gb.mse(x.matmul(w).relu(), target), inputs, { atol: 1e-3 }).ok);
  const cube = (factor) =>
    gb.customOp({ forward: (x) => x.pow(3), backward: (g, [x]) => [g.mul(x.square()).mul(factor)] });
  assert(gb.gradcheck((x) => cube(3)(x).mean(), [inputs[1]]).ok);
  const wrong = gb.gradcheck((x) => cube(3.1)(x).mean(), [inputs[1]]);
  assert(!wrong.ok && wrong.maxError > 1e-3);
});

deviceTest("a custom op's gradient is used, under jit too, and is checked", () => {
  const straightThrough = gb.customOp({ forward: (x) => x.round(), backward: (g) => [g] });
  const w = gb.param([0.3, 1.8]);
  const gradient = () => valueAndGradients(() => straightThrough(w).square(), w)[1];
  for (const found of [gradient(), gb.jit(gradient)()]) assertClose(found, [0, 4]);
  const misshapen = gb.customOp({ name: "mine", forward: (x) => x, backward: (g) => [g.sum()] });
  assertFails(() => valueAndGradients(() => misshapen(w), w), "shape_mismatch", /^mine: a gradient has shape \[\]/);
});

test("overwriting part of a taped result is refused, since the rest would lose its gradient", () => {
  const w = gb.param([1, 2, 3]);
  assertFails(() => gb.withGradTape(() => w.mul(2).assign([0], { start: 0 })), "autograd", /lose its gradient/);
  assertEquals(flat(gb.withGradTape(() => w.mul(2).detach().assign([0], { start: 0 }))), [0, 4, 6]);
});

vulkanTest("a custom op's gradient must be on its input's device", () => {
  const w = gb.param([1]);
  const astray = gb.customOp({ name: "mine", forward: (x) => x, backward: (g) => [g.to("vulkan")] });
  assertFails(() => valueAndGradients(() => astray(w), w), "device_mismatch", /^mine: /);
});
