// The runtime that transformers.js finds, used as it uses it. tools/transformers_js.ts runs the package itself.

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { assert, assertEquals, assertMatch } from "@std/assert";
import * as gb from "gabbro";
import { loadOnnx, useInTransformersJs } from "gabbro/onnx";
import { assertFails } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import { assertRefuses } from "../support/files.ts";
import { settledMemory } from "../support/memory.ts";
import { mergedDecoder } from "../support/merged_decoder.ts";
import { model, node, types, value } from "../support/onnx.ts";
import { mustRun, scriptCommand, temporaryFolder } from "../support/subprocess.ts";

function runtimeOn(device: string) {
  useInTransformersJs({ device });
  return globalThis[Symbol.for("onnxruntime")];
}

const feed = (type: string, data: ArrayLike<unknown>, dims = [data.length]) => ({ type, data, dims });

deviceTest("a session decodes, and frees a cache that is disposed", async (device) => {
  const { InferenceSession, Tensor } = runtimeOn(device);
  const session = await InferenceSession.create(mergedDecoder(), { executionProviders: [], logSeverityLevel: 2 });
  assertEquals([session.inputNames, session.outputNames], [["ids", "past", "use_cache_branch"], ["logits", "present"]]);
  assertEquals(session.inputMetadata[1], { name: "past", isTensor: true, type: "float32", shape: ["steps", 2] });
  const step = (id: bigint, past) => {
    const use_cache_branch = feed("bool", Uint8Array.of(past.dims[0] > 0));
    return session.run({ ids: feed("int64", BigInt64Array.of(id)), past, use_cache_branch });
  };
  const first = await step(2n, feed("float32", new Float32Array(), [0, 2])), second = await step(0n, first.present);
  assert(second.logits instanceof Tensor);
  assertEquals([second.logits.location, [...second.logits.data]], ["cpu", [4, 40]]);
  assertEquals([second.present.location, second.present.dims, second.present.size], ["gpu-buffer", [2, 2], 4]);

  const before = settledMemory(device).tensors;
  first.present.dispose();
  assertEquals([gb.memory(device).tensors, first.present.location], [before - 1, "none"]);
  await assertRefuses(step(0n, first.present), "disposed", /disposed/);
  await session.release();
  await assertRefuses(step(0n, second.present), "disposed", /model has been disposed/);
  assertEquals([...await second.present.getData()], [3, 30, 1, 10]);
});

test("an output that is reshaped or written to is fed back as it then is", async () => {
  const session = await runtimeOn("cpu").InferenceSession.create(model([node("Transpose", ["x"], "y")]));
  const { y } = await session.run({ x: feed("float32", Float32Array.of(1, 2, 3, 4)) });
  y.dims = [2, 2];
  assertEquals([...(await session.run({ x: y })).y.data], [1, 3, 2, 4]);
  y.data[1] = 9;
  assertEquals([...(await session.run({ x: y })).y.data], [1, 3, 9, 4]);
  await assertRefuses(session.run({ x: feed("string", ["a"]) }), "invalid_argument", /"x" must be a tensor of numbers/);
  await assertRefuses(session.run({ x: feed("float32", Float32Array.of(1), [2]) }), "shape_mismatch", /1 values/);
});

test("halves go in as their bits or as themselves, and come out as halves", async () => {
  const [inputs, outputs] = ["x", "y"].map((name) => [value(name, ["n"], types.f16)]);
  const bytes = model([node("Neg", ["x"], "y")], { inputs, outputs });
  const session = await runtimeOn("cpu").InferenceSession.create(bytes);
  for (const data of [Uint16Array.of(0, 0x3e00, 0xc000).subarray(1), Float16Array.of(1.5, -2)]) {
    const { y } = await session.run({ x: feed("float16", data) });
    assertEquals([y.type, y.data instanceof Float16Array, [...y.data]], ["float16", true, [-1.5, 2]]);
  }
});

test("external data may be given as bytes", async () => {
  const external = Object.entries({ location: "./w.bin", offset: "4" }).map(([key, value]) => ({ key, value }));
  const initializers = [{ name: "w", dims: [2], type: types.f32, location: 1, external }];
  const bytes = model([node("Add", ["x", "w"], "y")], { initializers }), data = Float32Array.of(0, 10, 20).buffer;
  const session = await runtimeOn("cpu").InferenceSession.create(bytes, { externalData: [{ path: "w.bin", data }] });
  assertEquals([...(await session.run({ x: feed("float32", Float32Array.of(1, 2)) })).y.data], [11, 22]);
  await assertRefuses(loadOnnx(bytes, { externalData: { "w.bin": new Uint8Array(8) } }), "invalid_file", /cut short/);
  await assertRefuses(loadOnnx(bytes, { externalData: { "w.bin": "w.bin" } }), "invalid_argument", /must be bytes/);
});

test("a device that does not exist is refused at once", () => {
  assertFails(() => useInTransformersJs({ device: "tpu" }), "invalid_argument", /tpu/);
});

test("it is too late once transformers.js has adopted onnxruntime, but not once a program has loaded that", async () => {
  using folder = temporaryFolder();
  const standIn = join(folder.path, "onnxruntime-node");
  mkdirSync(standIn);
  writeFileSync(join(standIn, "index.cjs"), "exports.env = { wasm: {} };");
  const { stdout } = await mustRun(scriptCommand(new URL("programs/late_hook.ts", import.meta.url), standIn));
  assertMatch(stdout, /imported already.*await import[^]*installed: false[^]*installed: true/);
});
