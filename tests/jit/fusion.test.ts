// What programs become. The planner is the same for every device.

import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertClose } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";

const kernels = (fn, options?) => gb.jit(fn, options).explain().kernels.map(({ op }) => op);
const x = gb.randn([64, 128]), w = gb.param(gb.randn([128, 128])), bias = gb.param(gb.zeros([128]));

test("a chain of maps is one kernel, through reshapes and broadcasts, unless fusion is off", () => {
  const chain = () => x.mul(2).add(bias).reshape([-1]).tanh().cast("f16");
  assertEquals(kernels(chain), ["map"]);
  assertEquals(kernels(chain, { fuse: false }), ["map", "map", "map", "map"]);
});

test("maps join the kernel before them, or the reduction after them", () => {
  assertEquals(kernels(() => x.matmul(w).add(bias).gelu().add(x)), ["matmul"]);
  assertEquals(kernels(() => gb.conv2d(x.reshape([1, 8, 8, 128]), w.reshape([1, 1, 128, 128])).add(bias).relu()), [
    "conv",
  ]);
  assertEquals(kernels(() => gb.layerNorm(x, { weight: bias, bias }).relu()), ["norm"]);
  assertEquals(kernels(() => x.sub(bias).square().mean(1).sqrt()), ["reduce"]);
  assertEquals(kernels(() => w.take([1, 2]).add(bias).sum()), ["reduce"]);
  assertEquals(kernels(() => gb.concat([x.exp(), x.sin()], 1)), ["map"]);
});

test("casts and a residual sum cost a norm or a softmax no kernel", () => {
  const narrow = x.cast("bf16"), other = gb.randn(x.shape);
  assertEquals(kernels(() => gb.rmsNorm(narrow.cast("f32"), { weight: bias }).cast("bf16")), ["norm"]);
  assertEquals(kernels(() => x.mul(0.1).add(bias).softmax()), ["softmax"]);
  assertEquals(kernels(() => [x.add(other)].flatMap((sum) => [sum, gb.layerNorm(sum)])), ["norm"]);
});

deviceTest("a reduction of rows and the maps that broadcast it back are one kernel, with the bits of two", () => {
  const keepDims = true;
  const byHand = {
    rms: (x) => x.mul(x.cast("f32").square().mean(-1, { keepDims }).add(1e-5).rsqrt()).mul(x.slice([0], [1])),
    shifted: (x) => x.sub(x.max(-1, { keepDims })).exp(),
  };
  const shapes = gb.defaultDevice() === "cpu" ? [[1, 16], [700, 17], [3, 4100], [2, 32768]] : [[9, 50], [1, 20_000]];
  for (const [index, shape] of shapes.entries()) {
    const rows = gb.randn(shape, { dtype: index % 2 === 0 ? "f32" : "bf16" });
    for (const fn of Object.values(byHand)) {
      assertEquals(kernels(() => fn(rows)), ["reduce"]);
      assertClose(gb.jit(fn)(rows), fn(rows), 0);
    }
  }
});

deviceTest("a reduction fills its rows even if the maps that broadcast it move on to another kernel", () => {
  const rows = gb.randn([3, 9000], { dtype: "f16" });
  const firstRow = (x) => x.cast("f32").mul(x.max(-1, { keepDims: true })).slice([], [1]);
  assertClose(gb.jit(firstRow)(rows), firstRow(rows), 0);
});

test("RoPE is one kernel each way however it is written, and writes a step of a cache itself", () => {
  const positions = gb.arange(64), angles = gb.randn([64, 32]);
  const byHand = (heads) => {
    const [first, second] = gb.split(heads, [16, 16], -1);
    return heads.mul(angles).add(gb.concat([second.neg(), first], -1).mul(angles));
  };
  const ways = [byHand, ...[false, true].map((interleaved) => (heads) => gb.rope(heads, positions, { interleaved }))];
  for (const rope of ways) {
    const turned = (rows) => rope(rows.reshape([64, 4, 32]).transpose([1, 0, 2]));
    const both = () => {
      const { value, pullback } = gb.vjp(turned, x);
      return [value, pullback(x.reshape([4, 64, 32])).matmul(w)];
    };
    const large = gb.jit(both).explain().kernels.filter(({ bytes }) => bytes >= 2 * x.size * 4);
    assertEquals(large.map(({ op }) => op), ["map", "map", "matmul"]);
  }
  const cache = gb.zeros([4, 100, 32]), step = gb.randn([4, 1, 32]), start = gb.tensor([7], { dtype: "i32" });
  const write = gb.jit(() => void cache.assign(gb.rope(step, start), { axis: 1, start }));
  assertEquals(write.explain().kernels.map(({ size }) => size).sort(), ["1", "16", "64"]);
  write();
  assertClose(cache, gb.pad(gb.rope(step, start), [[0, 0], [7, 92], [0, 0]]), 0);
});

test("layers share their table of angles", () => {
  const positions = gb.arange(64);
  const report = gb.jit(() => [0, 1, 2].reduce((y) => gb.rope(y.matmul(w), positions), x)).explain();
  assertEquals(report.kernels.filter(({ fused }) => fused.includes("cos")).length, 1);
});

test("cross-entropy holds nothing of the logits' size beside them, even after a cast to f32", () => {
  const head = gb.param(gb.randn([128, 4000]), { dtype: "bf16" }), rows = x.cast("bf16"), labels = gb.arange(64);
  const gradient = gb.grad((head) => gb.crossEntropy(rows.matmul(head).cast("f32"), labels));
  const { arenaBytes } = gb.jit(gradient).explain(head);
  assert(arenaBytes < 1.5 * 64 * 4000 * 2, `${arenaBytes} bytes`);
});

test("views, constants and unused work cost no kernel", () => {
  assertEquals(kernels(() => (x.exp().sum(), x.transpose().slice([8]).matmul(x.slice([0, 4])).mul(gb.ones([124])))), [
    "matmul",
  ]);
});

test("parts that are whole ranges of a concatenation are computed in place", () => {
  const joined = () => {
    const [first, second] = [x.softmax(), x.matmul(w)];
    const inner = gb.concat([first, second, first]);
    return [gb.concat([second.matmul(w), inner]).sum(1), first.transpose().exp()];
  };
  assertEquals(kernels(joined).sort(), ["map", "map", "matmul", "matmul", "reduce", "softmax"]);
  gb.jit(joined)().forEach((result, i) => assertClose(result, joined()[i], 0));
});

test("an optimizer's update is the epilogue of its gradient, in place", () => {
  const optimizer = gb.adam();
  const report = gb.jit(() => optimizer.minimize(() => x.matmul(w).add(bias).relu().square().mean())).explain();
  const updates = report.kernels.filter(({ size, fused }) => size !== "1" && fused.includes("sqrt"));
  assertEquals(updates.map(({ op }) => op).sort(), ["matmul", "reduce"]);
  assertEquals(report.kernels.filter(({ size }) => size !== "1").length, 5);
  assert(report.arenaBytes < 4 * w.size * 4, `${report.arenaBytes} bytes`);
});

test("the memory of a long chain is reused", () => {
  const report = gb.jit(() => Array(50).fill(w).reduce((y) => y.softmax().transpose().mul(2), x)).explain();
  assert(report.kernels.length >= 100 && report.arenaBytes <= 3 * x.size * 4, `${report.arenaBytes} bytes`);
});

test("a chain too long or too wide for one program is split, and still right", () => {
  const parts = Array.from({ length: 100 }, (_, i) => gb.full([5], i));
  const f = gb.jit(() => {
    const sums = parts.reduce((all, part) => [...all, all.at(-1).add(part).add(1)], [gb.zeros([5])]);
    return [sums.at(-1).sum(), ...sums.slice(-20)];
  });
  const [total, ...last] = f();
  assertClose(total, [5 * 5050]);
  last.forEach((sum, i) => assertClose(sum, Array(5).fill((i + 81) * (i + 82) / 2)));
});
