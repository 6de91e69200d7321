// What a decoder needs of `run`: a branch chosen by an input, and a cache that is fed back.

import { test } from "node:test";
import { assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { sweep } from "../../src/native/handles.ts";
import { deviceTest } from "../support/each_device.ts";
import { assertRefuses } from "../support/files.ts";
import { mergedDecoder } from "../support/merged_decoder.ts";
import { int64s, model, node, types, value } from "../support/onnx.ts";

deviceTest("a merged decoder starts from an empty cache, which then stays on the device", async (device) => {
  using net = await loadOnnx(mergedDecoder());
  let past = gb.zeros([0, 2]);
  for (const [ids, sum] of [[[0, 2], 4], [[1], 6], [[2], 9]]) {
    const inputs = { ids, past, use_cache_branch: [past.size > 0] };
    const { logits, present } = await net.run(inputs, { keepOnDevice: ["present"] });
    assertEquals([logits.device, present.device, logits.toArray()], ["cpu", device, [sum, 10 * sum]]);
    past = present;
  }
  assertEquals(past.toArray(), [[1, 10], [3, 30], [2, 20], [3, 30]]);
  // A flag on the device has to be read, and gives the same.
  const anew = await net.run({ ids: [1], past, use_cache_branch: gb.tensor([false]) }, { keepOnDevice: true });
  assertEquals([anew.logits.device, anew.present.toArray()], [device, [[2, 20]]]);
});

deviceTest("a run whose outputs all stay on the device still reports its own bad index", async () => {
  using net = await loadOnnx(mergedDecoder());
  const run = (id) => net.run({ ids: [id], past: gb.zeros([0, 2]), use_cache_branch: [false] }, { keepOnDevice: true });
  const [before, bad, after] = [run(0), run(7), run(1)];
  await assertRefuses(bad, "index_out_of_range", /7/);
  assertEquals([(await before).logits.toArray(), (await after).logits.toArray()], [[1, 10], [2, 20]]);
});

test("keepOnDevice must name outputs", async () => {
  using net = await loadOnnx(model([node("Relu", ["x"], "y")]));
  await assertRefuses(net.run({ x: [1] }, { keepOnDevice: ["z"] }), "invalid_argument", /no output "z".*"y"/);
  await assertRefuses(net.run({ x: [1] }, { keepOnDevice: "y" }), "invalid_argument", /true, false or a list/);
});

test("an output that is an input or a weight is the caller's own to change", async () => {
  const outputs = [value("y"), value("copy", undefined, types.i64)], table = Array(5000).fill(3);
  const nodes = [node("Identity", ["x"], "y"), node("Identity", ["table"], "copy")];
  using net = await loadOnnx(model(nodes, { outputs, initializers: [int64s("table", table)] }), { device: "cpu" });
  const x = gb.tensor([1, 2], { device: "cpu" });
  for (let run = 0; run < 2; run++) {
    const { y, copy } = await net.run({ x });
    assertEquals([y.toArray(), copy.toArray()], [[1, 2], table]);
    for (const output of [y, copy]) output.assign(gb.zerosLike(output));
  }
});

test("an If on an input does not break the plan, and an input that keeps changing stays right", async () => {
  const branch = (type: string) => ({ nodes: [node(type, ["doubled"], type)], outputs: [value(type)] });
  const bytes = model([
    node("Add", ["x", "x"], "doubled"),
    node("Greater", ["step", "limit"], "late"),
    node("If", ["late"], "chosen", { then_branch: branch("Neg"), else_branch: branch("Abs") }),
    node("Add", ["chosen", "x"], "y"),
  ], { inputs: [value("x"), value("step", [], types.i64)], initializers: [int64s("limit", [1], [])] });
  using net = await loadOnnx(bytes, { device: "cpu" });
  for (const step of [0, 2]) assertEquals(net.explain({ x: [1, 2], step }).kernels.length, 1);
  for (const step of [...Array(12).keys(), 0]) {
    assertEquals((await net.run({ x: [1, 2], step })).y.toArray(), step > 1 ? [-1, -2] : [3, 6]);
  }
});

test("feeding a cache back leaves no tensor behind", async () => {
  using net = await loadOnnx(mergedDecoder(), { device: "cpu" });
  const past = gb.ones([3, 2], { device: "cpu" }), counts = new Set<number>();
  // A sweep of what earlier tests dropped would change the count.
  sweep();
  for (let step = 0; step < 50; step++) {
    const outputs = await net.run({ ids: [1], past, use_cache_branch: [true] }, { keepOnDevice: ["present"] });
    for (const output of Object.values(outputs)) output.dispose();
    counts.add(gb.memory().tensors);
  }
  assertEquals(counts.size, 1);
});
