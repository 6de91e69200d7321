import { mkdirSync, symlinkSync } from "node:fs";
import { test } from "node:test";
import { assertEquals } from "@std/assert";
import { loadOnnx } from "gabbro/onnx";
import { encode } from "../../src/onnx/file/encode.ts";
import { assertClose } from "../support/close.ts";
import { assertRefuses, scratch } from "../support/files.ts";
import { floats, model, node, types, value, varints } from "../support/onnx.ts";

const timesWeights = (weights) => model([node("Mul", ["x", "w"], "y")], { initializers: [weights] });

function external(location: string, offset = 4) {
  const entries = Object.entries({ location, offset: String(offset), length: "8" }).map(([key, value]) => ({
    key,
    value,
  }));
  return timesWeights({ name: "w", dims: [2], type: types.f32, location: 1, external: entries });
}

const weightBytes = floats("", [], [9, 2, 3]).raw;

test("everything unsupported is named at once, and nodes that nothing needs are not", async () => {
  const bytes = model([
    node("StringSplit", ["x"], "a"),
    { ...node("Tokenizer", ["a"], "b"), domain: "com.microsoft" },
    node("Pad", ["b"], "c", { mode: "mirror" }),
    node("Relu", ["c"], "d", { slope: 1 }),
    node("Cast", ["d"], "e", { to: 14 }),
    node("Add", ["e", "w"], "y"),
    node("Unused", ["x"], "z"),
  ], { initializers: [{ name: "w", type: 8 }] });
  const listed =
    'Cast with to = COMPLEX64; Pad with mode = "mirror"; Relu with the attribute slope; the dtype STRING; ' +
    "the operator StringSplit; the operator com.microsoft.Tokenizer";
  await assertRefuses(loadOnnx(bytes), "unsupported", new RegExp(`${listed}$`));
  for (const opset of [6, 27]) {
    await assertRefuses(
      loadOnnx(model([node("Relu", ["x"], "y")], { opset })),
      "unsupported",
      new RegExp(`opset ${opset}`),
    );
  }
});

test("nodes may come in any order, but not in a cycle", async () => {
  using net = await loadOnnx(model([node("Add", ["a", "a"], "y"), node("Neg", ["x"], "a")]));
  assertEquals((await net.run({ x: [1] })).y.toArray(), [-2]);
  await assertRefuses(loadOnnx(model([node("Neg", ["a"], "y"), node("Neg", ["y"], "a")])), "invalid_file", /cycle/);
  await assertRefuses(loadOnnx(model([node("Neg", ["a"], "y")])), "invalid_file", /nothing makes the value "a"/);
});

test("nesting is bounded, in subgraphs and in functions", async () => {
  let inner = node("Neg", ["x"], "y");
  for (let depth = 0; depth < 50; depth++) {
    inner = node("If", ["x"], "y", { then_branch: { nodes: [inner], outputs: [value("y")] } });
  }
  await assertRefuses(loadOnnx(model([inner])), "invalid_file", /nested too deeply/);
  const call = node("Again", ["x"], "y"), functions = [{ name: "Again", inputs: ["x"], outputs: ["y"], nodes: [call] }];
  await assertRefuses(loadOnnx(model([call], { functions })), "invalid_file", /without end/);
});

test("a shape is checked against its data before anything is allocated", async () => {
  await assertRefuses(loadOnnx(timesWeights(floats("w", [2 ** 30], [1]))), "invalid_file", /"w" do not fill its shape/);
  await assertRefuses(loadOnnx(timesWeights(floats("w", [-1], [1]))), "invalid_file", /has the shape \[-1\]/);
  await assertRefuses(loadOnnx(timesWeights(floats("w", [2 ** 40], [1]))), "unsupported", /the limit is/);
});

test("a graph of more items than a heap should hold is refused, but not a tensor of as many numbers", async () => {
  const count = 2 ** 22 + 1;
  const sizes = encode({ 1: ["dims", "bytes"] }, { dims: new Uint8Array(count) });
  const crowded = encode({ 1: ["irVersion", "number"], 7: ["graph", { 5: ["initializer", "bytes"] }] }, {
    irVersion: 8,
    graph: { initializer: sizes },
  });
  await assertRefuses(loadOnnx(crowded), "unsupported", /more than 4194304 items/);
  using net = await loadOnnx(
    timesWeights({
      name: "w",
      dims: [count],
      type: types.f16,
      int32s: [new Uint8Array(count - 1), ...varints([16896])],
    }),
  );
  assertEquals(net.weights().w.slice([-2]).toArray(), [0, 3]);
});

test("integers that are packed wrongly are refused", async () => {
  for (const bytes of [[1, 0x80], [...Array(11).fill(0x80), 1]]) {
    const weights = { name: "w", dims: [1], type: types.i64, int64s: [Uint8Array.from(bytes)] };
    await assertRefuses(loadOnnx(timesWeights(weights)), "invalid_file", /do not fill its shape/);
  }
});

test("a function's opset counts where the model imports no standard operators", async () => {
  const nodes = [node("Softmax", ["x"], "y")], opsets = [{ version: 11 }];
  using net = await loadOnnx(model([{ ...node("Old", ["x"], "y"), domain: "local" }], {
    opsets: [{ domain: "local", version: 1 }],
    functions: [{ name: "Old", domain: "local", inputs: ["x"], outputs: ["y"], nodes, opsets }],
  }));
  assertClose((await net.run({ x: [[[0, 0], [0, 0]]] })).y, Array(4).fill(0.25));
});

test("large weights are read from their place in a file, or in a part of a buffer", async () => {
  using folder = scratch();
  const values = Array.from({ length: 10_000 }, (_, i) => i),
    bytes = timesWeights(floats("w", [values.length], values));
  const within = new Uint8Array(bytes.length + 3);
  within.set(bytes, 3);
  for (const source of [folder.file("large.onnx", bytes), within.subarray(3), bytes.slice().buffer]) {
    using net = await loadOnnx(source);
    assertClose(net.weights().w, values, 0);
  }
});

test("external data is read from the model's folder, also through the links of Hugging Face's cache", async () => {
  using folder = scratch();
  for (const name of ["blobs", "snapshot"]) mkdirSync(folder.file(name));
  folder.file("w.bin", weightBytes);
  symlinkSync(folder.file("blobs/1", external("w.bin")), folder.file("snapshot/model.onnx"));
  symlinkSync(folder.file("blobs/2", weightBytes), folder.file("snapshot/w.bin"));
  for (const path of [folder.file("model.onnx", external("w.bin")), folder.file("snapshot/model.onnx")]) {
    using net = await loadOnnx(path);
    assertEquals(net.weights().w.toArray(), [2, 3]);
  }
});

test("external data that is outside the folder, missing or short is refused", async () => {
  using folder = scratch();
  mkdirSync(folder.file("model"));
  const outside = folder.file("outside.bin", weightBytes),
    load = (bytes) => loadOnnx(folder.file("model/model.onnx", bytes));
  symlinkSync(outside, folder.file("model/link.bin"));
  for (const location of ["../outside.bin", "a/../../outside.bin", outside, "link.bin"]) {
    await assertRefuses(load(external(location)), "invalid_file", /outside its folder/);
  }
  await assertRefuses(load(external("w.bin")), "io", /w\.bin, which .* needs: there is no such file/);
  folder.file("model/w.bin", weightBytes);
  await assertRefuses(load(external("w.bin", 5)), "invalid_file", /w\.bin is cut short/);
  folder.file("model/w.bin", "version https://git-lfs.github.com/spec/v1\n");
  await assertRefuses(load(external("w.bin")), "invalid_file", /Git LFS pointer/);
  await assertRefuses(loadOnnx(external("w.bin")), "invalid_file", /load the model from its path/);
});
