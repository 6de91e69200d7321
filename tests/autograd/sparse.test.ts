import { test } from "node:test";
import { assert, assertEquals, assertNotEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import { scratch } from "../support/files.ts";
import { settledMemory } from "../support/memory.ts";

const eagerAndJitted = [(fn) => fn, gb.jit];
const rows = 6000, width = 8, ids = [7, 5999, 7, 0, -1, 7, 42];
const rowOf = (table, row) => flat(table.slice([row], [row + 1]));
/** A product with 1 makes the gradient dense. */
const densely = (table) => table.mul(1);

/** Some ways to read `x`, drawn from the random stream. */
function randomReads(shape, count) {
  const draws = flat(gb.rand([count * 16])).values(), below = (end) => Math.floor(draws.next().value * end);
  return Array.from({ length: count }, () => {
    const kind = below(8), axis = below(3);
    if (kind === 0) return densely;
    if (kind < 3) {
      const indices = Array.from({ length: below(5) }, () => below(2 * shape[axis]) - shape[axis]);
      return (x) => x.take(gb.tensor(Int32Array.from(indices)), axis);
    }
    const cut = (make) => shape.map((size, each) => each === axis || kind === 7 ? make(size) : null);
    const [starts, ends] = [cut(below), cut((size) => below(size + 1))];
    const steps = cut(() => [1, 1, 2, -1][below(4)]).map((step) => step ?? 1);
    return (x) => x.slice(starts, ends, steps);
  });
}

test("any mixture of takes and slices has the first and second derivatives that its elements' positions give", () => {
  const shape = [9, 4, 7], positions = gb.arange(9 * 4 * 7).reshape(shape);
  for (let seed = 0; seed < 24; seed++) {
    gb.seed(seed);
    const reads = randomReads(shape, 1 + 2 * seed), x = gb.randn(shape), values = flat(x);
    const weights = values.map(() => 0);
    reads.forEach((read, i) => flat(read(positions)).forEach((position) => weights[position] += i + 1));
    const loss = (x) => reads.map((read, i) => read(x).pow(3).sum().mul(i + 1)).reduce((a, b) => a.add(b));
    const wrap = eagerAndJitted[seed % 2];
    assertClose(wrap(gb.grad(loss))(x), values.map((v, i) => 3 * v * v * weights[i]), 1e-5, `seed ${seed}`);
    const second = wrap(gb.grad((x) => gb.grad(loss)(x).sum()))(x);
    assertClose(second, values.map((v, i) => 6 * v * weights[i]), 1e-5, `seed ${seed}`);
  }
});

test("the gradient of a loop of slices moves memory in proportion to its steps", () => {
  const bytesFor = (steps) => {
    const slope = gb.jit(gb.grad((x) => {
      let state = gb.zeros([4, 1, 16]);
      for (let t = 0; t < steps; t++) state = state.add(x.slice([0, t], [null, t + 1])).tanh();
      return state.sum();
    }));
    const { kernels } = slope.explain(gb.randn([4, steps, 16]));
    return kernels.reduce((total, { size }) => total + size.split("x").reduce((a, b) => a * b, 1), 0);
  };
  assert(bytesFor(200) < 11 * bytesFor(20));
});

test("the gradient of long slices is padded, with no scatter", () => {
  const vector = gb.param(gb.randn([8000])), starts = [0, 1, 2, 3, 4, 5, 6, 7].map((i) => 1000 * i);
  const loss = () => starts.map((first) => vector.slice([first], [first + 1000]).square().sum()).reduce(gb.add);
  const slope = gb.jit(() => gb.backward(gb.withGradTape(loss)).get(vector));
  assertClose(slope(), flat(vector).map((value) => 2 * value));
  assert(!JSON.stringify(slope.explain().kernels).includes("scatter"));
});

deviceTest("plain SGD gives a table the bits of the dense rule, and computes nothing of the table's size", (device) => {
  for (const dtype of device === "cpu" ? ["f32", "bf16", "f16"] : ["f32"]) {
    for (const wrap of device === "cpu" ? eagerAndJitted : [gb.jit]) {
      const start = gb.randn([rows, width]), target = gb.randn([ids.length, width]);
      const [sparse, dense] = [(x) => x, densely].map((seen) => {
        const table = gb.param(start, { dtype }), optimizer = gb.sgd({ lr: 0.3 });
        const step = wrap((at) => optimizer.minimize(() => gb.mse(seen(table).take(at).cast("f32"), target)));
        for (let i = 0; i < 2; i++) step(gb.tensor(Int32Array.from(ids)));
        return { table, step };
      });
      assertEquals(flat(sparse.table), flat(dense.table));
      assertNotEquals(rowOf(sparse.table, 7), rowOf(start.cast(dtype), 7));
      if (wrap !== gb.jit) continue;
      const { kernels, arenaBytes } = sparse.step.explain(gb.tensor(Int32Array.from(ids)));
      assert(arenaBytes < rows && kernels.every(({ size }) => size !== String(rows * width)));
    }
  }
});

test("a gradient of rows is an ordinary tensor, which can be read, clipped, assigned and freed", () => {
  const table = gb.param(gb.randn([rows, width])), before = settledMemory().bytes;
  gb.scope(() => {
    const gradientOf = (seen) => gb.backward(gb.withGradTape(() => seen(table).take(ids).square().sum()));
    const sparse = gradientOf((x) => x), dense = gradientOf(densely);
    const clipped = [sparse, dense].map((gradients) => gb.clipGradNorm(gradients, 0.5));
    assertClose(clipped[0].norm, clipped[1].norm);
    assertClose(clipped[0].grads.get(table), clipped[1].grads.get(table));
    assertEquals(flat(gb.jit((g) => g.neg())(sparse.get(table))), flat(dense.get(table).neg()));
    const changed = gradientOf((x) => x), row = rowOf(table, 1);
    changed.get(table).assign(gb.ones([rows, width]));
    gb.sgd({ lr: 1 }).step(changed);
    assertClose(rowOf(table, 1), row.map((value) => value - 1));
    gradientOf((x) => x);
  });
  assertEquals(gb.memory().bytes, before);
});

test("momentum and decay reach every row, unless the optimizer is lazy", () => {
  const optimizers = [[gb.sgd, { momentum: 0.9 }], [gb.sgd, { weightDecay: 0.1 }], [gb.adamw, {}], [gb.rmsprop, {}]];
  const batches = [[1, 2, 2], [3, 2, 3]];
  for (const [count, wrap] of [[rows, eagerAndJitted[0]], [rows, gb.jit], [5, eagerAndJitted[0]], [5, gb.jit]]) {
    for (const [make, options] of optimizers) {
      const start = gb.randn([count, width]);
      const train = (lazy, seen, steps) => {
        const table = gb.param(start), optimizer = make({ lr: 0.1, ...options, lazy });
        const step = wrap((at) => optimizer.step(gb.backward(gb.withGradTape(() => seen(table).take(at).sin().sum()))));
        for (const batch of batches.slice(0, steps)) step(gb.tensor(Int32Array.from(batch)));
        return table;
      };
      const [once, twice] = [1, 2].map((steps) => train(false, densely, steps)), lazy = train(true, (x) => x, 2);
      assertEquals(flat(train(false, (x) => x, 2)), flat(twice));
      assertEquals([0, 1, 2].map((row) => rowOf(lazy, row)), [rowOf(start, 0), rowOf(once, 1), rowOf(twice, 2)]);
    }
  }
  assertFails(() => gb.adam({ lazy: 1 }), "invalid_argument", /lazy/);
});

test("fit leaves alone the rows that a lazy optimizer never read, also after saving and loading", async () => {
  using folder = scratch();
  const model = gb.sequential([
    gb.layers.embedding({ inputDim: rows, outputDim: width, inputShape: [2] }),
    gb.layers.flatten(),
    gb.layers.dense({ units: 1 }),
  ]);
  model.compile({ optimizer: gb.adamw({ lr: 0.1, weightDecay: 0.5, lazy: true }), loss: "mse", clipNorm: 1 });
  const tableOf = (model) => Object.values(model.weights())[0], start = tableOf(model).mul(1);
  const y = gb.tensor([[1], [2]]), options = { batchSize: 2, epochs: 2, verbose: false };
  await model.fit(gb.tensor([[1, 2], [2, 3]], { dtype: "i32" }), y, options);
  await model.save(folder.file("lazy.safetensors"));
  const loaded = await gb.loadModel(folder.file("lazy.safetensors"));
  await loaded.fit(gb.tensor([[4, 2], [2, 3]], { dtype: "i32" }), y, options);
  assertEquals(rowOf(tableOf(loaded), 0), rowOf(start, 0));
  assertEquals(rowOf(tableOf(loaded), 1), rowOf(tableOf(model), 1));
  for (const row of [1, 4]) assertNotEquals(rowOf(tableOf(loaded), row), rowOf(start, row));
});
