import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import { scratch } from "../support/files.ts";

const eagerAndJitted = [(fn) => fn, gb.jit];

/** What `scan` stands for, on one tensor of entries and one of outputs. */
function unrolled(step, carry, xs) {
  const ys = Array.from({ length: xs.shape[0] }, (_, t) => {
    const [next, y] = step(carry, xs.slice([t], [t + 1]).squeeze(0));
    carry = next;
    return y;
  });
  return [carry, gb.stack(ys)];
}

deviceTest("scan carries a state and stacks its outputs, calling its function once", () => {
  for (const wrap of eagerAndJitted) {
    let calls = 0;
    const run = wrap((xs) =>
      gb.scan(
        ({ pair: [a, b], count }, { x, isKept }) => {
          calls++;
          return [{ count: count.add(1), pair: [b, a.add(b)] }, {
            before: a,
            kept: gb.where(isKept, x, 0),
            none: null,
          }];
        },
        { pair: [gb.tensor(0), gb.tensor(1)], count: gb.tensor(0n) },
        xs,
      )
    );
    const [{ pair, count }, { before, kept, none }] = run({
      x: gb.arange(10).reshape([5, 2]).flip(0),
      isKept: gb.tensor([true, false, true, true, false]),
    });
    assertEquals([pair.map((x) => x.item()), count.item(), count.dtype, none, calls], [[5, 8], 5, "i64", null, 1]);
    assertEquals([before.toArray(), kept.toArray()], [[0, 1, 1, 2, 3], [[8, 9], [0, 0], [4, 5], [2, 3], [0, 0]]]);
  }
});

test("entries may be any view, and outputs any view of anything", () => {
  for (let seed = 0; seed < 20; seed++) {
    gb.seed(seed);
    const [steps, rows, columns] = flat(gb.rand([3])).map((u, i) => [1, 2, 3, 16, 32][Math.floor(u * (i ? 5 : 4))]);
    const dtype = ["f32", "bf16", "i32", "u8"][seed % 4], drawn = (shape) => gb.rand(shape).mul(5).cast(dtype);
    const whole = drawn([rows, 2 * steps, columns + 3]), captured = drawn([columns, rows]);
    const views = [
      () => whole.slice([0, 1, 3], [], [1, 2]).transpose([1, 0, 2]),
      () => whole.slice([0, steps, 0], [null, null, columns]).transpose([1, 0, 2]).flip(),
      () => captured.transpose().broadcastTo([steps, rows, columns]),
      () => gb.ones([steps, rows, columns], { dtype }),
    ];
    const outputs = [(h) => h.transpose(), (_, x) => x.flip(), (_, __, next) => next.slice([-1]), () => captured];
    for (const [i, viewOf] of views.entries()) {
      const step = (h, x) => {
        const next = h.maximum(x).add(captured.transpose()).minimum(40);
        return [next, outputs[(i + (seed >> 2)) % 4](h, x, next)];
      };
      const found = eagerAndJitted[(i + seed) % 2](() => gb.scan(step, captured.transpose(), viewOf()))();
      const expected = unrolled(step, captured.transpose(), viewOf());
      assertEquals(found.map((x) => x.toArray()), expected.map((x) => x.toArray()), `seed ${seed}, view ${i}`);
    }
  }
});

deviceTest("gradients reach the carry, the entries and all that the step captures, to the third order", (device) => {
  const w = gb.param(gb.randn([3, 6]).mul(0.5)), start = gb.randn([2, 3]), xs = gb.randn([4, 2, 3]);
  const derivatives = (loop) => {
    const loss = ([start, xs]) => {
      const [left, right] = gb.split(w.sin(), [3, 3], 1);
      const [last, ys] = loop(
        (h, x) => [h.matmul(left).add(x.matmul(right)).tanh(), h.mul(x).sum(1).mul(w.mean())],
        start,
        xs,
      );
      return last.square().sum().add(ys.cos().sum());
    };
    const penalty = (of) => (given) => gb.grad(of)(given).map((g) => g.square().sum()).reduce((a, b) => a.add(b));
    return (device === "cpu" ? [loss, penalty(loss), penalty(penalty(loss))] : [loss]).flatMap((fn) => [
      ...gb.grad(fn)([start, xs]),
      gb.backward(gb.withGradTape(() => fn([start, xs]))).get(w),
    ]);
  };
  const expected = gb.jit(() => derivatives(unrolled))();
  for (const wrap of device === "cpu" ? eagerAndJitted : [gb.jit]) {
    wrap(() => derivatives(gb.scan))().forEach((found, i) => {
      const size = expected[i].abs().max().maximum(1);
      assertClose(found.div(size), expected[i].div(size), 1e-4, `derivative ${i}`);
    });
  }
});

deviceTest("loops nest, and the inner one may capture from both levels", (device) => {
  const rate = gb.param([0.5, -0.3]), xs = gb.randn([3, 4, 2]);
  const results = (loop) => {
    const loss = (xs) =>
      loop(
        (outer, row) => {
          const [inner, ys] = loop((h, x) => [h.mul(rate).add(x.mul(outer)).sin(), h.square()], outer, row);
          return [inner, ys.sum(0)];
        },
        gb.ones([2]),
        xs,
      )[1].square().sum();
    const second = device === "cpu" ? [gb.grad((xs) => gb.grad(loss)(xs).square().sum())(xs)] : [];
    return [loss(xs), gb.backward(gb.withGradTape(() => loss(xs))).get(rate), gb.grad(loss)(xs), ...second];
  };
  const expected = gb.jit(() => results(unrolled))();
  for (const wrap of device === "cpu" ? eagerAndJitted : [gb.jit]) {
    wrap(() => results(gb.scan))().forEach((found, i) => assertClose(found, expected[i], 1e-4, `result ${i}`));
  }
});

test("each step and each call draws other numbers, the same ones eager, jitted, recomputed and in the gradient", () => {
  const draws = (x) =>
    gb.scan(
      (_, row) => [null, gb.scan((_, y) => [null, y.mul(gb.rand([4])).add(gb.rand([4]).mul(0))], null, row)[1]],
      null,
      x,
    )[1];
  const ones = gb.ones([3, 5, 4]);
  const [first, ...others] = [draws, gb.jit(draws), gb.grad((x) => draws(x).sum())].concat(
    gb.grad((x) => gb.recompute(draws)(x).sum()),
    gb.jit(gb.grad((x) => gb.recompute(draws)(x).sum())),
  ).map((fn) => {
    gb.seed(1);
    return [...flat(fn(ones)), ...flat(fn(ones))];
  });
  assertEquals(new Set(first).size, 120);
  for (const other of others) assertEquals(other, first);
});

test("a step may hold layers, recompute and grad, and a pullback through it may be called again", () => {
  const layer = gb.layers.dense({ units: 3 }), xs = gb.randn([5, 2, 3]);
  const step = (
    h,
    x,
  ) => [
    gb.recompute((h) => layer.apply(h).tanh().add(gb.tensor([1, 2, 3])))(h),
    gb.grad((y) => y.mul(h).sin().sum())(x),
  ];
  const [found, expected] = [gb.scan, unrolled].map((loop) => {
    using tape = gb.vjp((xs) => loop(step, gb.ones([2, 3]), xs)[1], xs);
    const gradients = gb.backward(gb.withGradTape(() => loop(step, gb.ones([2, 3]), xs)[1].sum()));
    return [tape.pullback(xs), tape.pullback(xs.cos()), ...Object.values(layer.weights()).map((w) => gradients.get(w))];
  });
  found.forEach((each, i) => assertClose(each, expected[i], 1e-5));
});

test("no steps, and steps of no elements, give empty outputs", () => {
  const step = (h, x) => [h.add(x.sum()), x.mul(2)];
  for (const wrap of eagerAndJitted) {
    for (const shape of [[0, 3], [3, 0]]) {
      const run = (h) => gb.scan(step, h, gb.zeros(shape));
      const [last, ys] = wrap(run)(gb.tensor([7]));
      assertEquals([last.toArray(), ys.shape, wrap(gb.grad((h) => run(h)[0].sum()))(last).toArray()], [[7], shape, [
        1,
      ]]);
    }
    assertEquals(wrap(() => gb.scan(step, gb.zeros([0]), gb.ones([2])))().map((x) => x.toArray()), [[], [2, 2]]);
  }
});

test("a training step through scan frees all that it made, and sees the weights' new values", () => {
  const start = gb.randn([80, 80]).mul(0.1), xs = gb.randn([9, 24, 80]);
  const trained = (loop, wrap) => {
    const w = gb.param(start), optimizer = gb.sgd({ lr: 0.5 });
    const step = (h, x) => [h.matmul(w).add(x).add(gb.tensor([1])).tanh(), h];
    const train = wrap(() => optimizer.minimize(() => loop(step, gb.zeros([24, 80]), xs.mul(2))[0].square().mean()));
    const bytes = [0, 1, 2].map(() => {
      gb.scope(() => void train());
      return gb.memory().bytes;
    });
    assert(bytes[2] <= bytes[0], String(bytes));
    return w;
  };
  const expected = trained(unrolled, gb.jit);
  for (const wrap of eagerAndJitted) assertClose(trained(gb.scan, wrap), expected, 1e-5);
});

deviceTest("a bad index in a step is an error, and changes no weight", () => {
  const table = gb.param([[1], [2]]), optimizer = gb.sgd({ lr: 1 });
  const step = gb.jit((ids) =>
    optimizer.minimize(() => gb.scan((sum, id) => [sum.add(table.take(id)), null], gb.zeros([1]), ids)[0].sum())
  );
  assertFails(() => step(gb.tensor([0, 2, 1], { dtype: "i32" })).item(), "index_out_of_range");
  assertEquals([step(gb.tensor([0, 1, 1], { dtype: "i32" })).item(), flat(table)], [5, [0, 0]]);
});

test("scan says what is wrong with a step or its arguments", () => {
  const h = gb.zeros([2]), xs = gb.ones([3, 2]), same = (h) => [h, null];
  assertFails(() => gb.scan((h) => h, h, xs), "invalid_argument", /must return \[carry, y\]/);
  assertFails(() => gb.scan((h) => [h.sum(), null], h, xs), "shape_mismatch", /carry starts with shape \[2\]/);
  assertFails(
    () => gb.scan(({ a }) => [{ a: a.cast("f16") }, null], { a: h }, xs),
    "dtype_mismatch",
    /carry\.a starts as f32/,
  );
  assertFails(() => gb.scan((h) => [[h], null], h, xs), "invalid_argument", /keep its form/);
  assertFails(() => gb.scan(same, 0, xs), "invalid_argument", /carry must be a tensor/);
  assertFails(() => gb.scan(same, h, [xs, h]), "shape_mismatch", /xs\[0\] has 3 entries/);
  assertFails(() => gb.scan(same, h, null), "invalid_argument", /arange/);
  assertFails(() => gb.scan(same, h, xs, {}), "invalid_argument");
  assertFails(() => gb.scan((c, x) => [c, h.assign(x)], h, xs), "unsupported", /assigns/);
  assertFails(() => gb.scan((c, x) => [c.add(x.sum().item()), null], h, xs), "tracing");
  assertFails(() => gb.scan(same, h, gb.withMask(xs, gb.ones([3, 2], { dtype: "bool" }))), "unsupported", /padding/);
});

test("a model whose layer holds a scan trains, saves and loads", async () => {
  using folder = scratch();
  const smooth = (x) =>
    gb.scan(
      (h, step) => [h.mul(0.5).add(step), null],
      x.slice([0, 0], [null, 1]).squeeze(1),
      x.transpose([1, 0, 2]),
    )[0];
  class Smooth extends gb.Layer {
    constructor() {
      super("Smooth", {});
    }

    forward(x) {
      return smooth(x);
    }
  }
  const model = gb.sequential([gb.layers.dense({ units: 1, inputShape: [6, 2] }), new Smooth()]);
  model.compile({ optimizer: gb.adam({ lr: 0.1 }), loss: "mse" });
  const x = gb.randn([32, 6, 2]), y = smooth(x.slice([0, 0, 1]));
  await model.fit(x, y, { batchSize: 32, epochs: 150, verbose: false });
  await model.save(folder.file("scan.safetensors"));
  const loaded = await gb.loadModel(folder.file("scan.safetensors"), { custom: { Smooth } });
  assertClose(await loaded.predict(x), y, 0.02);
  const nested = { rows: [gb.input({ shape: [2] })] };
  assertFails(() => gb.scan((h) => [h, h], null, nested), "invalid_argument", /layers\.lambda/);
});

test("a recurrent layer's plan is the same size at any length, with two kernels a step each way", () => {
  for (const make of [gb.layers.gru, gb.layers.lstm]) {
    const layer = make({ units: 16 }), optimizer = gb.sgd();
    const step = gb.jit((x) => optimizer.minimize(() => layer.apply(x).sum()));
    const [few, many] = [10, 1000].map((steps) => step.explain(gb.randn([4, steps, 8])).kernels);
    assertEquals(many.map(({ op }) => op), few.map(({ op }) => op));
    assertEquals(
      many.filter(({ op }) => op === "loop").map(({ size }) => size),
      Array(2).fill("1000 steps of 2 kernels"),
    );
  }
});
