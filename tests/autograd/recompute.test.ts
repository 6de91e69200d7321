import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import * as gb from "gabbro";
import { settledMemory } from "../support/memory.ts";

const unchanged = (fn) => fn;

/** The losses and weights of a few steps, and the random number that comes next. */
function train(wrap, compile, dtype) {
  gb.seed(3);
  const norm = gb.layers.batchNorm(), dense = gb.layers.dense({ units: 6 }), drop = gb.layers.dropout({ rate: 0.3 });
  const gain = gb.param(gb.randn([6])), calls = gb.zeros([]), optimizer = gb.adam({ lr: 0.05 });
  const options = { training: true, dtype };
  const step = compile((x) =>
    optimizer.minimize(() => {
      const shared = gain.tanh();
      const inner = wrap((x) => drop.apply(dense.apply(x, options), options).mul(shared));
      const block = wrap((x, { side }) => {
        calls.assign(calls.add(1));
        const y = inner(norm.apply(x, options)).add(x).mul(calls.detach()).add(x.mul(side));
        return { y, extra: y.square().mean(), x };
      });
      const first = block(dense.apply(x, options), { side: gain });
      const second = block(first.y.add(first.x), { side: shared });
      return second.y.mul(first.y).mean().add(first.extra).add(second.extra);
    })
  );
  const losses = [0, 1, 2].map(() => step(gb.randn([5, 6])));
  return [...losses, gain, calls, ...Object.values({ ...norm.weights(), ...dense.weights() }), gb.rand([1])].map(flat);
}

deviceTest("recompute gives the same bits, with random draws, state, captures and nesting", (device) => {
  for (const dtype of device === "cpu" ? ["f32", "bf16"] : ["f32"]) {
    const expected = train(unchanged, gb.jit, dtype);
    assertEquals(train(gb.recompute, gb.jit, dtype), expected);
    if (device === "cpu") assertEquals(train(gb.recompute, unchanged, dtype), expected);
  }
});

test("recompute has higher derivatives, and serves a pullback many times", () => {
  const x = gb.tensor([0.5, -1]), curve = (x) => x.sin().mul(x).exp();
  const next = (fn) => gb.grad((x) => fn(x).sum());
  assertClose(next(next(next(gb.recompute(curve))))(x), next(next(next(curve)))(x));
  assertClose(next(gb.recompute(next(curve)))(x), next(next(curve))(x));
  const { pullback } = gb.vjp(gb.recompute(curve), x);
  for (let round = 0; round < 2; round++) assertEquals(flat(pullback(gb.ones([2]))), flat(next(curve)(x)));
});

test("recompute keeps what it captured although that is disposed, and then frees it", () => {
  const w = gb.param([1, 2]), { tensors } = settledMemory();
  gb.scope(() => {
    const loss = gb.withGradTape(() => {
      using scale = gb.tensor([3, 5]);
      return gb.recompute(() => w.mul(scale).square().sum())();
    });
    assertEquals(flat(gb.backward(loss).get(w)), [18, 100]);
  });
  assertEquals(gb.memory().tensors, tensors);
});

test("recompute refuses a function that would not run as it first did", () => {
  const w = gb.param([1, 2]);
  const loss = gb.withGradTape(() => {
    let hidden = w.mul(2);
    for (let i = 0; i < 2; i++) hidden = gb.recompute(() => hidden.sin())();
    return hidden.sum();
  });
  assertFails(() => gb.backward(loss), "autograd", /^recompute: .* read another tensor/);
  const stale = gb.withGradTape(gb.recompute(() => w.exp().sum()));
  w.assign([0, 0]);
  assertFails(() => gb.backward(stale), "autograd", /recompute needs has been changed/);
  const critic = gb.param([3, 4]);
  critic.requiresGrad = false;
  const judged = gb.withGradTape(gb.recompute(() => w.mul(critic).sum()));
  critic.requiresGrad = true;
  assertFails(() => gb.backward(judged), "autograd", /has been thawed since it ran/);
});

deviceTest("recompute at least halves what a 12-block transformer's step holds", (device) => {
  const [batch, steps, width] = [2, 64, 16];
  const blocks = Array.from({ length: 12 }, () => {
    const attend = gb.layers.multiHeadAttention({ numHeads: 2, keyDim: width / 2, causal: true });
    const [up, down] = [gb.layers.dense({ units: 4 * width, activation: "gelu" }), gb.layers.dense({ units: width })];
    return (x) => {
      const mixed = x.add(attend.apply(gb.layerNorm(x)));
      return mixed.add(down.apply(up.apply(gb.layerNorm(mixed))));
    };
  });
  const x = gb.randn([batch, steps, width]), optimizer = gb.sgd();
  const loss = (wrap) => blocks.reduce((h, block) => wrap(block)(h), x).square().mean();
  const planned = (wrap) => {
    using step = gb.jit(() => optimizer.minimize(() => loss(wrap)));
    return step.explain().arenaBytes;
  };
  const [plain, recomputed] = [unchanged, gb.recompute].map(planned);
  assert(recomputed < plain / 2, `${recomputed} of ${plain} bytes`);
  if (device !== "cpu") return;
  const kept = (wrap) => {
    const before = settledMemory().bytes;
    using _taped = gb.scope(() => gb.withGradTape(() => loss(wrap)));
    return gb.memory().bytes - before;
  };
  assert(kept(gb.recompute) < kept(unchanged) / 2);
});

/** Holds that the gradients of a loss are the same with `recompute`, which it is given to wrap its parts in. */
function assertSameGradients(makeLoss) {
  for (const compile of [unchanged, gb.jit]) {
    const [expected, found] = [unchanged, gb.recompute].map((wrap) => {
      gb.seed(1);
      const x = gb.randn([3, 4]), loss = makeLoss(wrap);
      return compile((x) => [...gb.backward(gb.withGradTape(() => loss(x))).values()])(x).map(flat);
    });
    assertEquals(found, expected);
  }
}

test("recompute repeats the draws of a model that is connected at its first use", () => {
  assertSameGradients((wrap) => {
    const model = gb.sequential([gb.layers.dense({ units: 8 }), gb.layers.dropout({ rate: 0.5 })]);
    const outer = gb.sequential([model]);
    return (x) => wrap((x) => outer.apply(x, { training: true }))(x).square().sum();
  });
});

test("recompute sees state as it was, although that is assigned before the gradient", () => {
  for (const isBuilt of [false, true]) {
    assertSameGradients((wrap) => {
      const norm = gb.layers.batchNorm({ momentum: 0.5 });
      if (isBuilt) norm.apply(gb.ones([1, 4]));
      return (x) => wrap((x) => norm.apply(x))(x).mul(norm.apply(x, { training: true })).square().sum();
    });
  }
});
