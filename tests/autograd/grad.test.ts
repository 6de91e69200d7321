import { test } from "node:test";
import { assert, assertEquals, assertThrows } from "@std/assert";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import * as gb from "gabbro";
import { settledMemory } from "../support/memory.ts";

const eagerAndJitted = (fn, ...args) => [fn(...args), gb.jit(fn)(...args)];

deviceTest("grad follows the form of its first argument, with zeros for what is unused", () => {
  const loss = ({ w, pair: [a] }, scale) => w.mul(a).sum().mul(scale);
  const x = { w: gb.tensor([1, 2]), pair: [gb.tensor([3, 5], { dtype: "f16" }), gb.tensor([[7]])], name: "kept" };
  for (const { value, grad } of eagerAndJitted(gb.valueAndGrad(loss), x, 2)) {
    assertEquals([value.item(), value.requiresGrad, grad.w.requiresGrad], [26, false, false]);
    assertEquals([grad.w.toArray(), grad.pair[0].toArray(), grad.pair[1].toArray()], [[6, 10], [2, 4], [[0]]]);
    assertEquals([grad.pair[0].dtype, grad.name], ["f16", "kept"]);
  }
  assertEquals(gb.grad((x) => x)(gb.tensor(3)).item(), 1);
  assertEquals(gb.grad(() => gb.tensor(1))(gb.tensor(3)).item(), 0);
});

test("grad nests to any depth", () => {
  const nth = (fn, order) => order === 0 ? fn : gb.grad(nth(fn, order - 1));
  for (const found of eagerAndJitted(nth(gb.sin, 9), gb.tensor(0.5))) assertClose(found, [Math.cos(0.5)]);
  // From the Taylor series at 0. These derivatives are too long for one program each.
  assertClose(nth(gb.gelu, 6)(gb.tensor(0)), [18 / Math.sqrt(2 * Math.PI)], 1e-5);
  const [a, b] = [Math.sqrt(2 / Math.PI), Math.sqrt(2 / Math.PI) * 0.044715];
  const series = 720 / 2 * (2 * a ** 5 / 15 - a * a * b);
  assertClose(nth((x) => x.gelu({ approximate: true }), 6)(gb.tensor(0)), [series], 1e-4);
});

test("an inner gradient does not confuse its argument with an outer one's", () => {
  const inner = (x) => gb.grad((y) => x.add(y))(x);
  assertEquals(gb.grad((x) => x.mul(inner(x)))(gb.tensor(2)).item(), 1);
  assertEquals(gb.grad((x) => x.mul(gb.grad((y) => x.mul(y))(x)))(gb.tensor(3)).item(), 6);
  const same = gb.tensor(3);
  assertEquals(gb.grad(([a, b]) => a.mul(2).add(b))([same, same]).map((g) => g.item()), [2, 1]);
});

deviceTest("higher derivatives stay finite where a formula's steps overflow", () => {
  const activations = [
    gb.sigmoid,
    gb.silu,
    gb.softplus,
    gb.tanh,
    gb.elu,
    gb.gelu,
    (x) => x.gelu({ approximate: true }),
  ];
  for (const activation of [...activations, (x) => gb.binaryCrossEntropy(x, [0, 1, 0, 1])]) {
    const next = (fn) => gb.grad((x) => fn(x).sum());
    const second = next(next(activation));
    const found = gb.jit((x) => gb.concat([second(x), next(second)(x)]))(gb.tensor([-1e4, -200, 200, 1e4]));
    assertClose(found, Array(8).fill(0));
  }
});

deviceTest("under a tape, gradients flow through grad to captured parameters and to its argument", () => {
  const w = gb.param([2]), x = gb.param([3]);
  const step = () => {
    // (3 w x^2)^2 + w x^3
    const loss = gb.withGradTape(() => {
      const { value, grad } = gb.valueAndGrad((x) => w.mul(x.pow(3)).sum())(x);
      return grad.square().sum().add(value);
    });
    const gradients = gb.backward(loss);
    return gb.concat([gradients.get(w), gradients.get(x)]);
  };
  for (const found of eagerAndJitted(step)) assertEquals(flat(found), [2916 + 27, 3888 + 54]);
});

test("grad leaves an enclosing tape as it was, and noGrad stops one", () => {
  const w = gb.param([2]);
  const loss = gb.withGradTape(() => {
    const hidden = w.square();
    const slope = gb.noGrad(() => gb.grad((x) => x.mul(hidden).sum())(hidden));
    assert(!slope.requiresGrad);
    return hidden.mul(slope).sum();
  });
  assertEquals(flat(gb.backward(loss).get(w)), [16]);
  assertEquals(flat(gb.grad((x) => x.mul(gb.noGrad(() => x.square())).sum())(w)), [4]);
});

deviceTest("a pullback can be called many times, and has a gradient by its seed", () => {
  const rows = (x) => {
    const { value, pullback } = gb.vjp((x) => ({ square: x.square(), sum: x.sum() }), x);
    const seeds = [[[1, 0], 0], [[0, 1], 10]].map(([square, sum]) => ({
      sum: gb.tensor(sum),
      square: gb.tensor(square),
    }));
    const pulled = (square) => pullback({ square, sum: gb.tensor(0) }).mul(gb.tensor([1, 10])).sum();
    return gb.concat([value.square, ...seeds.map((seed) => pullback(seed)), gb.grad(pulled)(gb.zeros([2]))]);
  };
  for (const found of eagerAndJitted(rows, gb.tensor([2, 3]))) assertEquals(flat(found), [4, 9, 4, 0, 10, 16, 4, 60]);
});

test("a pullback outlives its input and its value, until it is disposed", () => {
  const { tensors } = settledMemory();
  const call = gb.scope(() => gb.vjp((x) => x.mul(2).square(), gb.tensor([3])));
  call.value.dispose();
  assertEquals(gb.scope(() => flat(call.pullback(gb.ones([1])))), [24]);
  call[Symbol.dispose]();
  assertEquals(gb.memory().tensors, tensors);
  assertFails(() => call.pullback(gb.ones([1])), "disposed");
});

test("inside a scope, nested gradients leave nothing behind", () => {
  const w = gb.param(gb.randn([4, 4])), x = gb.randn([2, 4]), optimizer = gb.sgd();
  const slope = gb.grad((x) => gb.crossEntropy(gb.layerNorm(x.matmul(w).gelu()).softmax(), [0, 1]));
  const { tensors } = settledMemory();
  gb.scope(() => void optimizer.minimize(() => slope(x).square().mean()));
  gb.scope(() => void gb.grad((x) => slope(x).square().sum())(x));
  assertEquals(gb.memory().tensors, tensors);
});

test("a custom op's higher derivatives are those of its backward", () => {
  const cube = gb.customOp({ forward: (x) => x.pow(3), backward: (g, [x], y) => [g.mul(y).div(x).mul(3)] });
  assertClose(gb.grad(gb.grad(cube))(gb.tensor(2)), [12]);
});

test("grad and vjp refuse what they cannot differentiate", () => {
  const x = gb.tensor([1, 2]), w = gb.param([1, 2]);
  assertFails(() => gb.grad((x) => x.exp())(x), "shape_mismatch", /^grad: .*\[2\]; reduce it/);
  assertFails(() => gb.grad((x) => x.sum())(gb.arange(3)), "dtype_mismatch", /i32/);
  assertFails(() => gb.grad((x) => x.sum())([1, 2]), "invalid_argument", /must be a tensor/);
  assertFails(() => gb.grad(() => 1)(x), "invalid_argument", /result must be a Tensor/);
  assertFails(() => gb.grad(async (x) => await x), "invalid_argument", /synchronous/);
  assertFails(() => gb.grad(() => w.sum())({ w }), "autograd", /ignores its first argument/);
  const { pullback } = gb.vjp((x) => [x.mul(w)], x);
  assertFails(() => pullback([gb.ones([1])]), "shape_mismatch", /seed has shape \[1\]/);
  assertFails(() => pullback(x), "invalid_argument", /form of the value/);
  w.assign([0, 0]);
  assertFails(() => pullback([x]), "autograd", /has been changed/);
});

test("an error on the way back leaves nothing behind", () => {
  const failing = gb.customOp({
    forward: (x) => x.mul(2),
    backward() {
      throw new RangeError("no gradient");
    },
  });
  const w = gb.param([1, 2]), curve = (x) => failing(x.exp().mul(w)).sin().sum();
  const { tensors } = settledMemory();
  for (const fn of [curve, gb.recompute(curve)]) {
    assertThrows(() => gb.scope(() => gb.grad(fn)(gb.ones([2]))), RangeError);
  }
  assertEquals(gb.memory().tensors, tensors);
});

test("grad refuses a function that reaches any of the parameters that it is given only by capture", () => {
  const dense = gb.layers.dense({ units: 1 }), x = gb.ones([1, 2]);
  dense.apply(x);
  const loss = ({ kernel }) => dense.apply(x).sum().add(kernel.square().sum());
  assertFails(() => gb.grad(loss)(dense.weights()), "autograd", /uses the parameter of shape \[1\] directly/);
});

test("a pullback ignores its seed at the value's padding", () => {
  const x = gb.withMask(gb.ones([1, 4, 1]), gb.tensor([[true, true, false, false]]));
  assertEquals(gb.vjp((bias) => x.add(bias), gb.ones([1])).pullback(gb.ones(x.shape)).item(), 2);
});

test("grad says that quantised weights take no gradient, and takes them as a later argument", () => {
  const w = gb.quantize(gb.ones([2, 32]), "q8_0"), x = gb.ones([1, 32]);
  assertFails(
    () => gb.grad(({ x, w }) => gb.linear(x, w).sum())({ x, w }),
    "dtype_mismatch",
    /quantised.*later argument/,
  );
  assertClose(gb.grad((x, w) => gb.linear(x, w).sum())(x, w), Array(32).fill(2), 1e-3);
});
