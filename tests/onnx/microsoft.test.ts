import { test } from "node:test";
import { assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { inputCounts, microsoftOperators } from "../../src/onnx/operators/microsoft/mod.ts";
import { assertClose } from "../support/close.ts";
import { assertRefuses, scratch } from "../support/files.ts";
import { model, node, value } from "../support/onnx.ts";

const inDomain = (domain: string, ...rest: Parameters<typeof node>) => ({ ...node(...rest), domain });

test("a model that holds an operator of com.microsoft is saved and loaded", async () => {
  using folder = scratch();
  const nodes = [inDomain("com.microsoft", "QuickGelu", ["x"], "y", { alpha: 1.5 })];
  const net = await loadOnnx(model(nodes, { inputs: [value("x", ["n", 2])] }), { device: "cpu" });
  const input = gb.input({ shape: [2] });
  using saved = gb.model({ inputs: input, outputs: net.apply({ x: input }).y });
  await saved.save(folder.file("model.safetensors"));
  using again = await gb.loadModel(folder.file("model.safetensors"));
  const expected = [1, -2].map((x) => x / (1 + Math.exp(-1.5 * x)));
  assertClose(await again.predict(gb.tensor([[1, -2]])), gb.tensor([expected]), 1e-6);
});

test("an input that a later onnxruntime has added is refused, unless it is left out", async () => {
  assertEquals(Object.keys(inputCounts).sort(), Object.keys(microsoftOperators).sort());
  const load = (...inputs: string[]) => loadOnnx(model([inDomain("com.microsoft", "FastGelu", inputs, "y")]));
  await assertRefuses(load("x", "", "x"), "unsupported", /com\.microsoft\.FastGelu with input 2/);
  (await load("x", "", "")).dispose();
});

test("other domains are refused by name, and a layout for one CPU with what to do", async () => {
  const load = (domain: string, type: string) => loadOnnx(model([inDomain(domain, type, ["x"], "y")]));
  await assertRefuses(load("ai.onnx.ml", "Scaler"), "unsupported", /the operator ai\.onnx\.ml\.Scaler/);
  await assertRefuses(load("com.microsoft", "Relu"), "unsupported", /the operator com\.microsoft\.Relu/);
  await assertRefuses(load("com.microsoft.nchwc", "Conv"), "unsupported", /without the layout optimisation/);
});
