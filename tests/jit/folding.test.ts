import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { relocate } from "../../src/ops/convert.ts";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { vulkanTest } from "../support/devices.ts";
import { deviceTest } from "../support/each_device.ts";
import { settledMemory } from "../support/memory.ts";
import { randomGraph } from "../support/random_graph.ts";

const kernelsOf = (f, ...args) => f.explain(...args).kernels.map(({ op }) => op);

/** A product with a weight that takes a matmul and a map to make. */
function lowRank() {
  const [w, a, b] = [[80, 80], [80, 2], [2, 80]].map((shape) => gb.param(gb.randn(shape)));
  return { w, a, eager: (x) => x.matmul(w.add(a.matmul(b)).tanh()) };
}

deviceTest("work on captured tensors is left out of the replay, and follows every change to them", () => {
  const { w, a, eager } = lowRank(), f = gb.jit(eager), x = gb.randn([3, 80]);
  const optimizer = gb.sgd({ lr: 0.1 }), step = gb.jit((x) => optimizer.minimize(() => eager(x).sum()));
  const changes = [
    () => {},
    () => a.assign(a.neg()),
    () => w.assign(gb.ones([1, 80]), { start: 5 }),
    () => optimizer.minimize(() => eager(x).sum()),
    () => step(x),
    () => gb.jit((target) => void target.assign(target.mul(0.5)))(w),
  ];
  for (const change of changes) {
    change();
    for (let call = 0; call < 3; call++) assertEquals(flat(f(x)), flat(eager(x)));
    assertEquals(kernelsOf(f, x), ["matmul"]);
  }
  assertEquals(f.traces, 1);
});

vulkanTest("it follows a weight to another device", () => {
  const w = gb.randn([4, 4], { device: "cpu" }), eager = (x) => x.to(w.device).matmul(w.softmax()).to("cpu");
  const f = gb.jit(eager), x = gb.randn([2, 4], { device: "cpu" });
  f(x);
  relocate(w, gb.zeros([], { device: "vulkan" }).device);
  assertEquals([flat(f(x)), flat(f(x))], [flat(eager(x)), flat(eager(x))]);
});

deviceTest("plans for all shapes share one copy, and dispose frees it", () => {
  const { eager } = lowRank(),
    f = gb.jit((x) => eager(eager(x))),
    inputs = [1, 2, 3, 4].map((rows) => gb.randn([rows, 80]));
  const before = settledMemory().bytes;
  for (const x of inputs) f(x).dispose();
  assertEquals(gb.memory().bytes - before, 80 * 80 * 4);
  f.dispose();
  assertEquals(gb.memory().bytes, before);
});

test("while a weight changes before every call, each call is one plan", () => {
  const { w, eager } = lowRank(), f = gb.jit(eager), x = gb.randn([3, 80]);
  f(x);
  for (let call = 0; call < 3; call++) {
    w.assign(w.neg());
    assertEquals(kernelsOf(f, x), ["matmul", "matmul"]);
  }
});

test("nothing is kept that is larger than its sources, or that its reader computes in passing", () => {
  const [column, w, x] = [[200, 1], [200, 200], [200, 200]].map((shape) => gb.randn(shape));
  const f = gb.jit((x) => [x.matmul(column.matmul(column.transpose())), x.add(w.exp())]),
    before = settledMemory().bytes;
  for (const y of f(x)) y.dispose();
  assertEquals(gb.memory().bytes, before);
});

test("work that differs with the shape does not pile up", () => {
  const table = gb.randn([512, 512]), eager = (x) => table.slice([0], [x.shape[1]]).softmax().matmul(x);
  const f = gb.jit(eager), before = settledMemory().bytes;
  for (let columns = 480; columns < 512; columns++) {
    gb.scope(() => {
      const x = gb.ones([512, 1]).broadcastTo([512, columns]);
      assertEquals(f(x).sum().item(), eager(x).sum().item());
    });
  }
  assert(gb.memory().bytes - before <= 2 ** 24);
});

test("a function with no tensor arguments does all of its work", () => {
  const { eager } = lowRank(), x = gb.randn([3, 80]);
  assertEquals(kernelsOf(gb.jit(() => eager(x))), ["matmul", "matmul"]);
});

deviceTest("a bad index in the kept work fails every call, until it is mended", () => {
  const table = gb.tensor([[1, 2], [3, 4]]), rows = gb.tensor([0, 7], { dtype: "i32" }), x = gb.ones([1, 2]);
  const f = gb.jit((x) => x.matmul(table.take(rows)));
  for (let call = 0; call < 3; call++) assertFails(() => f(x).data(), "index_out_of_range", /7/);
  rows.assign([1, 1]);
  for (let call = 0; call < 3; call++) assertClose(f(x), [6, 8]);
});

vulkanTest("another's bad index does not spoil what is kept for good", () => {
  const on = { device: "vulkan" }, table = gb.tensor([[1, 2], [3, 4]], on), x = gb.ones([1, 2], on);
  const f = gb.jit((x) => x.matmul(table.take([1, 1])));
  table.take([9]).dispose();
  assertFails(() => f(x).data(), "index_out_of_range", /9/);
  assertClose(f(x), [6, 8]);
});

deviceTest("random graphs with captured inputs give the eager bits as those inputs change", (device) => {
  let folded = 0;
  for (let seed = 1; seed <= (device === "cpu" ? 150 : 6); seed++) {
    const graph = gb.scope(() => randomGraph(seed)), passed = seed % 4;
    const results = (wrap) =>
      gb.scope(() => {
        const inputs = graph.inputs(device), run = wrap((x) => graph.run(...inputs.with(passed, x)));
        gb.seed(1);
        return [0, 1, 2, 3, 4].flatMap((call) => {
          if (call === 2) inputs[(passed + 1) % 2].assign(inputs[(passed + 1) % 2].mul(0.5));
          return run(inputs[passed]).map(flat);
        });
      });
    let jitted;
    assertEquals(results((f) => jitted = gb.jit(f)), results((f) => f), graph.text);
    const holding = gb.memory().tensors;
    jitted.dispose();
    folded += Number(gb.memory().tensors < holding);
  }
  assert(folded > 0);
});

test("the controls refuse a surplus argument", () => {
  const f = gb.jit((x) => x.neg()), report = f.explain(gb.ones([1]));
  for (const call of [() => gb.jit(f, {}, 1), () => f.dispose(true), () => report.chromeTrace("a.json")]) {
    assertFails(call, "invalid_argument", /argument/);
  }
});
