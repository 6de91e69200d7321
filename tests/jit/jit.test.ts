import { test } from "node:test";
import { assert, assertEquals, assertNotEquals, assertStrictEquals } from "@std/assert";
import * as gb from "gabbro";
import { relocate } from "../../src/ops/convert.ts";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { vulkanTest } from "../support/devices.ts";
import { deviceTest } from "../support/each_device.ts";
import { mustRun, scriptCommand } from "../support/subprocess.ts";

test("it traces once for each signature", () => {
  const f = gb.jit((x, { scale }) => x.mul(scale));
  const calls = [[[1, 2], "f32", 2], [[3, 4], "f32", 2], [[1], "f32", 2], [[1, 2], "i32", 2], [[1, 2], "f32", 3], [
    [5, 6],
    "f32",
    2,
  ]];
  const seen = calls.map((
    [values, dtype, scale],
  ) => [f(gb.tensor(values, { dtype }), { scale }).sum().item(), f.traces]);
  assertEquals(seen, [[6, 1], [14, 1], [2, 2], [6, 3], [9, 4], [22, 4]]);
  assertEquals([flat(f(gb.tensor([7, 8, 9]).flip(0).slice([1]), { scale: 2 })), f.traces], [[16, 14], 4]);
});

test("its plans are bounded, and the least recently used goes first", () => {
  const f = gb.jit((x) => x.sum());
  for (let size = 2; size < 200; size++) for (const each of [1, size]) assertEquals(f(gb.ones([each])).item(), each);
  assertEquals(f.traces, 199);
  f(gb.ones([2]));
  assertEquals(f.traces, 200);
});

deviceTest("arguments and results nest, and every result is a fresh tensor", () => {
  const captured = gb.tensor([5]);
  const f = gb.jit(({ pair: [a, b] }) => {
    const sum = a.add(b);
    return { list: [sum, sum, a, captured, gb.ones([2])], label: "kept" };
  });
  const x = gb.tensor([1]);
  const first = f({ pair: [x, gb.tensor([2])] }), second = f({ pair: [x, x] });
  for (const y of first.list.slice(1)) y.assign(y.neg());
  assertEquals([first.list.map(flat), first.label], [[[3], [-3], [-1], [-5], [-1, -1]], "kept"]);
  assertEquals(second.list.map(flat), [[2], [2], [1], [5], [1, 1]]);
});

deviceTest("assignments replay in program order", () => {
  const a = gb.tensor([[1, 2], [3, 4]]), b = gb.zeros([2, 2]);
  const f = gb.jit((argument) => {
    const old = a.detach(), local = gb.tensor([1]);
    a.assign(b);
    b.assign(old.transpose());
    b.assign(b.add(local.assign(local.mul(10))));
    argument.assign(argument.add(1));
    return [old, b];
  });
  const counter = gb.zeros([]);
  assertEquals(f(counter).map(flat), [[1, 2, 3, 4], [11, 13, 12, 14]]);
  const snapshot = b.detach();
  assertEquals(f(counter).map(flat), [[0, 0, 0, 0], [10, 10, 10, 10]]);
  assertEquals([a, snapshot, counter].map(flat), [[11, 13, 12, 14], [11, 13, 12, 14], [2]]);
});

test("an argument that is also captured and assigned behaves as it does eagerly", () => {
  const w = gb.tensor([1]);
  const f = gb.jit((x) => (w.assign(w.add(1)), x.mul(10)));
  assertEquals([f(gb.tensor([7])), f(w), f(w)].map((y) => y.item()), [70, 30, 40]);
});

test("parameters can be arguments: gradients are keyed by them, and each has its own optimizer state", () => {
  const [a, b] = [gb.param([1]), gb.param([3])];
  const gradients = gb.jit((w) => gb.backward(gb.withGradTape(() => w.square().sum())));
  assertEquals([gradients(a).get(a).item(), gradients(b).get(b).item(), gradients.traces], [2, 6, 1]);
  const optimizer = gb.sgd({ lr: 1, momentum: 0.5 });
  const step = gb.jit((w) => optimizer.minimize(() => w.sum()));
  for (const w of [a, a, b]) step(w);
  assertEquals([a.item(), b.item()], [-1.5, 2]);
});

test("freezing a captured parameter traces again", () => {
  const [a, b] = [gb.param([1]), gb.param([1])];
  const optimizer = gb.sgd({ lr: 1 });
  const step = gb.jit(() => optimizer.minimize(() => a.add(b).sum()));
  step();
  b.requiresGrad = false;
  step();
  assertEquals([a.item(), b.item(), step.traces], [-1, 0, 2]);
});

vulkanTest("so does moving one, and its optimizer state follows", () => {
  const run = (device) => {
    const w = gb.param([1, -2]);
    const optimizer = gb.adam({ lr: 0.1 });
    const step = gb.jit(() => optimizer.minimize(() => w.square().sum()));
    step();
    relocate(w, gb.zeros([], { device }).device);
    return [step(), step(), w].flatMap(flat);
  };
  assertClose(run("vulkan"), run("cpu"));
});

deviceTest("a weight first made while tracing is initialised once", () => {
  let w;
  const optimizer = gb.sgd({ lr: 1 });
  const step = gb.jit((x) => optimizer.minimize(() => (w ??= gb.param(gb.rand([3]).add(x))).sum()));
  const losses = [0, 1, 2].map(() => step(gb.full([3], 10)).item());
  assert(losses[0] > 30 && losses[0] < 33);
  assertClose(losses, [0, 3, 6].map((drop) => losses[0] - drop));
});

test("reading while tracing, and using a traced tensor later, are errors that say why", () => {
  assertFails(() => gb.jit((x) => x.item())(gb.ones([])), "tracing", /replay it without running your code/);
  let leaked;
  gb.jit((x) => leaked = x.add(1))(gb.ones([]));
  for (const use of [() => leaked.add(1), () => leaked.item(), () => gb.jit(() => leaked.neg())()]) {
    assertFails(use, "tracing", /made inside jit/);
  }
  assertFails(() => gb.jit(async () => await 1), "invalid_argument", /synchronous/);
  assertEquals(gb.ones([]).add(1).item(), 2);
});

test("under a tape or another jit it runs inline", () => {
  const inner = gb.jit((x) => x.square());
  const w = gb.param([3]);
  assertEquals(flat(gb.backward(gb.withGradTape(() => inner(w).sum())).get(w)), [6]);
  assertEquals([gb.jit((x) => inner(x).add(1))(w).item(), inner.traces], [10, 0]);
});

deviceTest("each replay draws afresh, and explain changes no state", (device) => {
  const w = gb.param(gb.ones([64]));
  const optimizer = gb.adam();
  const step = gb.jit(() => optimizer.minimize(() => gb.dropout(w, 0.5).mul(gb.arange(64)).sum()));
  assertNotEquals(step().item(), step().item());
  const everything = () => [gb.randomState(), ...[w, ...Object.values(optimizer.state({ w }))].map(flat)];
  const before = everything();
  const report = step.explain();
  assertEquals(everything(), before);
  assert(report.kernels.every((kernel) => kernel.device === device && kernel.milliseconds > 0));
  assertStrictEquals(JSON.parse(report.chromeTrace()).traceEvents.length, String(report).split("\n").length - 2);
});

test("the number of threads changes no bit", () => {
  const [x, kernel] = [gb.randn([8, 20, 20, 16]), gb.param(gb.randn([3, 3, 16, 24]))];
  const f = gb.jit(() => {
    const loss = gb.withGradTape(() => gb.batchNorm(gb.conv2d(x, kernel)).reshape([-1, 216]).softmax().square().sum());
    return [loss, gb.backward(loss).get(kernel)];
  });
  const threads = gb.setThreads(1);
  const alone = f().map(flat);
  gb.setThreads(5);
  const together = f().map(flat);
  gb.setThreads(threads);
  assertEquals(together, alone);
});

vulkanTest("a copy to another device sees a tensor as it was before a later assignment", () => {
  const host = gb.tensor([1, 2]), remote = gb.tensor([3, 4], { device: "vulkan" });
  const advance = gb.jit(() => [host.to("vulkan"), host.assign(host.add(10))]);
  assertEquals(advance().map(flat), [[1, 2], [11, 12]]);
  gb.jit(() => {
    const old = host.detach();
    host.assign(remote);
    remote.assign(old);
  })();
  assertEquals([host, remote].map(flat), [[3, 4], [11, 12]]);
});

test("a result taped outside is never taken for a parameter or a constant", () => {
  const [w, head] = [gb.param([2]), gb.param([1])];
  const hidden = gb.withGradTape(() => w.exp());
  const gradients = (x) => gb.backward(gb.withGradTape(() => x.mul(head).sum()));
  assertFails(() => gb.jit(gradients)(hidden), "autograd", /taped outside jit/);
  assertFails(gb.jit(() => gradients(hidden)), "autograd", /taped outside jit/);
  const ofParameters = gb.jit(gradients);
  assertEquals([ofParameters(hidden.detach()).size, ofParameters(w).size], [1, 2]);
  assertClose(gb.jit((x) => x.log())(hidden), [2]);
  assertClose(gradients(hidden).get(w), [Math.exp(2)]);
});

test("a Map of gradients can be looked up by a parameter that is an argument too", () => {
  const descend = gb.jit((gradients, w) => void w.assign(w.sub(gradients.get(w))));
  const weights = [gb.param([1]), gb.param([3])];
  for (const w of weights) descend(gb.backward(gb.withGradTape(() => w.square().sum())), w);
  assertEquals([weights.map(flat), descend.traces], [[[-1], [-3]], 1]);
});

test("an instance of a class is traced again when a field changes, and cannot carry results", () => {
  class Batch {
    constructor(x, scale) {
      Object.assign(this, { x, scale });
    }
  }
  const batch = new Batch(gb.tensor([1]), 2);
  const f = gb.jit(({ x, scale }) => x.mul(scale));
  const seen = [{}, {}, { x: gb.tensor([5]) }, { scale: 3 }].map((change) => f(Object.assign(batch, change)).item());
  assertEquals([seen, f.traces], [[2, 2, 10, 15], 3]);
  assertFails(() => gb.jit((x) => new Batch(x.neg()))(batch.x), "tracing", /not in a class/);
});

test("a parameter made from an argument on every call is refused, and the advice works", () => {
  const slopeAt = (point) => gb.backward(gb.withGradTape(() => point.square().sum())).get(point);
  assertFails(() => gb.jit((x) => slopeAt(gb.param(x)))(gb.tensor([1])), "tracing", /on every call/);
  const slope = gb.jit((x) => slopeAt(Object.assign(x.detach(), { requiresGrad: true })));
  assertEquals([1, 5].map((value) => slope(gb.tensor([value])).item()), [2, 10]);
});

test("an argument or a result that contains itself is refused", () => {
  const x = gb.ones([2]), list = [x], record = { x }, map = new Map();
  list.push(list), record.self = [record], map.set("self", map);
  for (const loop of [list, record, map]) {
    assertFails(() => gb.jit((_) => x)(loop), "invalid_argument", /an argument contains itself/);
    assertFails(() => gb.jit(() => loop)(), "invalid_argument", /the result contains itself/);
  }
  const shared = [x];
  assertEquals(gb.jit((pair) => pair[0][0].add(pair[1][0]))([shared, shared]).toArray(), [2, 2]);
});

test("explain works when its result is the first large tensor of the process", async () => {
  assertEquals((await mustRun(scriptCommand(new URL("first_explain.ts", import.meta.url)))).stdout.trim(), "1");
});
