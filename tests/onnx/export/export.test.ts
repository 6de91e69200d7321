// What exportOnnx takes, and the files that it writes.

import { readdirSync, readFileSync, statSync } from "node:fs";
import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { exportOnnx, loadOnnx } from "gabbro/onnx";
import { assertClose } from "../../support/close.ts";
import { vulkanTest } from "../../support/devices.ts";
import { exportCases } from "../../support/export_cases.ts";
import { assertRefuses, scratch } from "../../support/files.ts";
import { settledMemory } from "../../support/memory.ts";
import { floats, int64s, microsoft, model, node, types, value } from "../../support/onnx.ts";
import { assertNotExported, assertRoundTrip } from "../../support/round_trip.ts";

const { layers } = gb;
const dense = (units = 3) => gb.sequential([layers.dense({ units, inputShape: [units] })]);

async function runFile(path, inputs) {
  using net = await loadOnnx(path, { device: "cpu" });
  return Object.values(await net.run(inputs))[0];
}

test("inputs, outputs and weights keep their names", async () => {
  const make = () => {
    const words = gb.input({ shape: [null], dtype: "i32", name: "words" }), extra = gb.input({ shape: [2] });
    const vectors = layers.embedding({ inputDim: 4, outputDim: 2, name: "words" }).apply(words);
    return gb.model({
      inputs: [words, extra],
      outputs: [vectors, layers.dense({ units: 5, name: "score" }).apply(extra)],
    });
  };
  const { inputs, outputs, graph } = await assertRoundTrip({ make });
  assertEquals([...inputs, ...outputs], [
    { name: "words", dtype: "i32", shape: ["batch", "words_axis1"] },
    { name: "input_1", dtype: "f32", shape: ["batch", 2] },
    { name: "words_output", dtype: "f32", shape: ["batch", "words_axis1", 2] },
    { name: "score", dtype: "f32", shape: ["batch", 5] },
  ]);
  assertEquals(graph.initializers.map(({ name }) => name), ["words.embeddings", "score.kernel", "score.bias"]);
});

test("the option inputs changes a model's shapes, or gives those of a layer", async () => {
  const inputs = { input: { shape: [2, "steps", 3] } };
  const { outputs } = await assertRoundTrip({ make: dense, inputs });
  assertEquals(outputs[0].shape, [2, "steps", 3]);
  await assertRoundTrip({ make: () => layers.gru({ units: 2 }), inputs });
  const applied = layers.dense({ units: 2 });
  applied.apply(gb.ones([1, 3]));
  assertEquals((await assertRoundTrip({ make: () => applied })).inputs[0].shape, ["batch", 3]);
});

test("16-bit weights keep their size", async () => {
  for (const dtype of ["f16", "bf16"]) {
    const make = () => {
      const before = gb.setDefaultDtype(dtype), made = exportCases.convolutional.make();
      gb.setDefaultDtype(before);
      return made;
    };
    const { graph } = await assertRoundTrip({ make, tolerance: 2e-2 }, [[2]]);
    assertEquals(graph.initializers.find(({ name }) => name === "conv2d.kernel").raw.length, 2 * 3 * 3 * 3 * 4);
  }
});

test("a weight that is read in two layouts is stored once", async () => {
  const table = gb.randn([300, 64]), make = () => ({ x }) => gb.linear(table.take(x), table);
  const { graph } = await assertRoundTrip({ make, inputs: { x: { shape: ["batch"], dtype: "i32" } } }, [[2]]);
  assertEquals(graph.initializers.length, 1);
});

/** Sums each step with those before it, by a mask that the graph works out from its shape, and adds their positions. */
const importedBytes = () =>
  model([
    node("Shape", ["x"], "shape"),
    node("Gather", ["shape", "one"], "steps"),
    node("Range", ["zero", "steps", "one"], "places"),
    node("Unsqueeze", ["places", "last"], "column"),
    node("LessOrEqual", ["places", "column"], "isBefore"),
    node("Cast", ["isBefore"], "mask", { to: types.f32 }),
    node("Cast", ["column"], "positions", { to: types.f32 }),
    node("Sin", ["positions"], "waves"),
    node("MatMul", ["mask", "x"], "sums"),
    node("Add", ["sums", "waves"], "placed"),
    node("MatMul", ["placed", "weight"], "y"),
  ], {
    inputs: [value("x", ["n", "steps", 2])],
    initializers: [
      int64s("zero", [0], []),
      int64s("one", [1], []),
      int64s("last", [1]),
      floats("weight", [2, 2], [1, 2, 3, 4]),
    ],
  });

test("an imported graph is exported with its tuned weights, alone or in a model", async () => {
  using net = await loadOnnx(importedBytes(), { device: "cpu" }), folder = scratch();
  const x = gb.input({ shape: [null, 2] });
  const tuned = gb.model({ inputs: x, outputs: layers.dense({ units: 1 }).apply(net.apply({ x }).y) });
  await tuned.compile({ loss: "mse", device: "cpu" }).fit(gb.randn([4, 3, 2]), gb.randn([4, 3, 1]), { verbose: false });
  assert(net.weights().weight.data()[0] !== 1);
  await exportOnnx(net, folder.file("net.onnx"));
  const inputs = { x: gb.randn([2, 50, 2]) };
  assertClose(await runFile(folder.file("net.onnx"), inputs), net.apply(inputs).y, 1e-4);
  net.trainable = false;
  await assertRoundTrip({ make: () => tuned });
});

test("a decoder of com.microsoft's operators is exported with 4-bit weights, for prompts and for steps", async () => {
  using folder = scratch();
  gb.seed(4);
  const random = (name: string, shape: number[]) => floats(name, shape, gb.rand(shape).mul(0.1).data("f32"));
  const packed = {
    name: "w",
    dims: [48, 1, 16],
    type: types.u8,
    raw: gb.randInt(0, 256, [768], { dtype: "u8" }).data(),
  };
  const bytes = model([
    microsoft("MatMulNBits", ["x", "w", "scales"], "qkv", { K: 32, N: 48, bits: 4, block_size: 32 }),
    node("Shape", ["mask"], "total", { start: 1 }),
    microsoft("GroupQueryAttention", ["qkv", "", "", "pk", "pv", "last", "total"], ["y", "k", "v"], {
      num_heads: 1,
      kv_num_heads: 1,
    }),
  ], {
    inputs: [
      ...[value("x", [2, "steps", 32]), value("mask", [2, "total"]), value("last", [2], types.i32)],
      ...["pk", "pv"].map((name) => value(name, [2, 1, "past", 16])),
    ],
    outputs: ["y", "k", "v"].map((name) => value(name)),
    initializers: [packed, random("scales", [48])],
  });
  using net = await loadOnnx(bytes, { device: "cpu" });
  await exportOnnx(net, folder.file("decoder.onnx"));
  using again = await loadOnnx(folder.file("decoder.onnx"), { device: "cpu" });
  for (const [steps, past] of [[9, 0], [1, 9], [3, 10]]) {
    const [pk, pv] = [0, 1].map(() => gb.randn([2, 1, past, 16])), total = steps + past;
    const last = gb.tensor([total - 1, total - 2], { dtype: "i32" });
    const inputs = { x: gb.randn([2, steps, 32]), mask: gb.ones([2, total]), last, pk, pv };
    const [found, wanted] = [again, net].map((each) => each.apply(inputs));
    // Gabbro may round the other factor of such a product to 8 bits.
    for (const name of ["y", "k", "v"]) assertClose(found[name], wanted[name], 5e-2, name);
  }
});

test("external data lies beside the model", async () => {
  using folder = scratch();
  const large = dense(100), input = gb.randn([2, 100]), path = folder.file("model.onnx");
  await exportOnnx(large, path, { externalData: true });
  assertEquals(readdirSync(folder.path).sort(), ["model.onnx", "model.onnx.data"]);
  assert(statSync(path).size < 1000);
  assertEquals(
    new Float32Array(Uint8Array.from(readFileSync(`${path}.data`)).buffer),
    large.weights()["dense.kernel"].data(),
  );
  assertClose(await runFile(path, { input }), large.apply(input), 1e-5);
});

test("the weights are those at the call, and export leaves no tensor and draws no number", async () => {
  using folder = scratch();
  const net = exportCases.masking.make(), input = gb.randn([2, 5, 4]), wanted = net.apply(input);
  const plain = dense(), ones = gb.ones([1, 3]), before = plain.apply(ones);
  const saving = exportOnnx(plain, folder.file("plain.onnx"));
  for (const weight of Object.values(plain.weights())) weight.assign(weight.add(1));
  await saving;
  assertClose(await runFile(folder.file("plain.onnx"), { input: ones }), before);
  const drawn = gb.randomState(), { bytes } = settledMemory();
  await exportOnnx(net, folder.file("net.onnx"));
  assert(gb.memory().bytes <= bytes);
  assertEquals(gb.randomState(), drawn);
  assertClose(await runFile(folder.file("net.onnx"), { input }), wanted, 1e-5);
});

test("bad arguments are refused", async () => {
  const inputs = { x: { shape: ["batch", 3] } }, same = ({ x }) => ({ y: x });
  const bad = [
    [7, {}, /expected a model, a layer or a function/],
    [same, {}, /shapes of the inputs are not known/],
    [gb.sequential([layers.dense({ units: 1 })]), {}, /shapes of the inputs are not known/],
    [dense(), { inputs }, /there is no input "x"/],
    [same, { inputs, opset: 17 }, /opset/],
    [same, { inputs, externalData: "yes" }, /externalData/],
    [same, { inputs: { x: { shape: [-1] } } }, /the input "x"/],
    [same, { inputs: { x: { shape: [1], dtype: "f64" } } }, /dtype/],
    [({ x }) => ({ x }), { inputs }, /its own name/],
    [() => ({ y: 1 }), { inputs }, /the output "y" must be a Tensor/],
    [() => ({}), { inputs }, /no output/],
  ];
  for (const [given, options, message] of bad) await assertNotExported(given, options, "invalid_argument", message);
  await assertNotExported(({ x }) => x.matmul(gb.ones([5, 1])), { inputs }, "shape_mismatch", /matmul/);
  const disposed = dense();
  disposed.dispose();
  await assertNotExported(disposed, {}, "disposed", /disposed/);
  using folder = scratch();
  await assertRefuses(exportOnnx(dense(), folder.file("absent/model.onnx")), "io", /no such file or folder/);
});

vulkanTest("weights on a GPU are exported, by a model and by a function", async () => {
  using folder = scratch();
  const net = dense(),
    input = gb.randn([2, 3]),
    wanted = net.apply(input),
    [kernel, bias] = Object.values(net.weights());
  net.to("vulkan");
  for (const given of [net, ({ input }) => input.matmul(kernel).add(bias)]) {
    await exportOnnx(given, folder.file("model.onnx"), { inputs: { input: { shape: ["batch", 3] } } });
    assertClose(await runFile(folder.file("model.onnx"), { input }), wanted);
  }
});
