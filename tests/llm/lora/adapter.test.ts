import { cpSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { assert, assertEquals, assertNotEquals, assertStrictEquals } from "@std/assert";
import * as gb from "gabbro";
import { type Llm, loadLlm } from "gabbro/llm";
import { ggufFile } from "../../../tools/lib/gguf.ts";
import { assertFails, flat } from "../../support/close.ts";
import { assertRefuses, scratch } from "../../support/files.ts";
import { mockHub } from "../../support/hub.ts";
import { assertNmse, ggufTensors, ids, recorded, transformersLogits, writeFolder } from "../decoder/recorded.ts";
import { settledMemory } from "../../support/memory.ts";
import { adapterOf, assertAsPeft, bases, expectedOf, loadBase } from "./tuned.ts";

const logitsOf = async (llm: Llm): Promise<number[]> => flat(await llm.logits(ids));
const jsonIn = (path: string | URL) => JSON.parse(readFileSync(path, "utf8"));

function gradients(llm: Llm, parameters: Record<string, gb.Tensor>): Record<string, gb.Tensor> {
  using step = gb.jit(() => {
    const loss = gb.withGradTape(() =>
      gb.crossEntropy(llm.apply([ids.slice(0, -1)], { training: true }), [ids.slice(1)])
    );
    const found = gb.backward(loss);
    assertEquals(found.size, Object.keys(parameters).length);
    return Object.fromEntries(Object.entries(parameters).map(([name, x]) => [name, found.get(x)!]));
  });
  return step();
}

for (const [name, base] of Object.entries(bases)) {
  test(`PEFT's adapter for ${base.name} gives its logits and gradients, over a folder and a GGUF`, async () => {
    using folder = scratch();
    const expected = await expectedOf(name),
      gguf = folder.file("a.gguf", ggufFile(base.gguf!.metadata, ggufTensors(base)));
    using fromFolder = await loadBase(folder.file("base"), name), fromGguf = await loadLlm(gguf, { device: "cpu" });
    for (const llm of [fromFolder, fromGguf]) {
      const parameters = await llm.loadLora(adapterOf(name));
      assertNmse(await logitsOf(llm), flat(expected.logits));
      assertAsPeft(gradients(llm, parameters), expected, "gradient ");
    }

    await fromGguf.saveLora(folder.file("new/adapter"));
    const stored = async (path: string | URL) => {
      const { tensors } = await gb.loadSafetensors(`${path}/adapter_model.safetensors`);
      return Object.fromEntries(Object.entries(tensors).map(([name, x]) => [name, x.toArray()]));
    };
    assertEquals(await stored(folder.file("new/adapter")), await stored(adapterOf(name)));
    fromFolder.removeLora();
    assertNmse(await logitsOf(fromFolder), transformersLogits(base));
    await fromFolder.loadLora(folder.file("new/adapter"));
    assertNmse(await logitsOf(fromFolder), flat(expected.logits));
  });
}

test("gradients flow through 16-bit and quantised weights", async () => {
  using folder = scratch();
  const expected = await expectedOf("llama");
  for (const options of [{ dtype: "bf16" }, { quantize: "q8_0" }] as const) {
    using llm = await loadBase(folder.path, "llama", options);
    assertAsPeft(gradients(llm, await llm.loadLora(adapterOf("llama"))), expected, "gradient ", 1e-2);
  }
});

test("a new adapter changes nothing, and is saved with PEFT's names and settings", async () => {
  using folder = scratch(), llm = await loadBase(folder.file("base"), "llama");
  const parameters = llm.addLora({ rank: 4, alpha: 8, dropout: 0.5, targets: ["q_proj", "1.mlp.down_proj"] });
  assertEquals(Object.keys(parameters).length, 6);
  assertEquals(parameters["base_model.model.model.layers.1.mlp.down_proj.lora_A.weight"].shape, [4, 48]);
  assertNmse(await logitsOf(llm), transformersLogits(bases.llama));
  await llm.saveLora(folder.path);
  const { r, lora_alpha, lora_dropout, target_modules, base_model_name_or_path } = jsonIn(
    folder.file("adapter_config.json"),
  );
  assertEquals([r, lora_alpha, lora_dropout, base_model_name_or_path], [4, 8, 0.5, folder.file("base")]);
  assertEquals(target_modules, ["q_proj", "model.layers.1.mlp.down_proj"]);

  for (const x of Object.values(parameters)) x.assign(gb.ones(x.shape));
  const [plain, again, dropped] = [false, false, true].map((training) => flat(llm.apply([ids], { training })));
  assertEquals(plain, again);
  assertNotEquals(plain, dropped);
  // Loading an adapter of the same form keeps the parameters, which an optimizer may hold.
  for (const [name, x] of Object.entries(await llm.loadLora(folder.path))) assertStrictEquals(x, parameters[name]);
  assertNmse(await logitsOf(llm), transformersLogits(bases.llama));
});

test("an adapter for a text model inside a multimodal one is saved under transformers' names for it", async () => {
  using folder = scratch();
  using llm = await loadLlm(await writeFolder(folder.path, recorded("Gemma 3 in a multimodal folder")), {
    device: "cpu",
  });
  const names = Object.keys(llm.addLora({ targets: ["0.self_attn.q_proj"] }));
  await llm.saveLora(folder.path);
  const module = "model.language_model.layers.0.self_attn.q_proj";
  const { tensors } = await gb.loadSafetensors(folder.file("adapter_model.safetensors"));
  assertEquals(Object.keys(tensors)[0], `base_model.model.${module}.lora_A.weight`);
  assertEquals(jsonIn(folder.file("adapter_config.json")).target_modules, [module]);
  assertEquals(Object.keys(await llm.loadLora(folder.path)), names);
});

test("replies follow the adapter at once, and reuse nothing that was cached without it", async () => {
  using folder = scratch(), llm = await loadBase(folder.path, "llama", { dtype: "f32" });
  const replies = new Set<string>();
  async function assertCurrent(): Promise<void> {
    const { tokens, usage } = await llm.generate(ids, { maxTokens: 6, temperature: 0 }).result;
    const greedy = flat((await llm.logits([...ids, ...tokens])).argMax(1)).slice(ids.length - 1, -1);
    assertEquals([tokens, usage.cachedTokens], [greedy, 0]);
    replies.add(tokens.join());
  }
  await assertCurrent();
  const parameters = await llm.loadLora(adapterOf("llama"));
  await assertCurrent();
  for (const x of Object.values(parameters)) x.assign(x.mul(3));
  await assertCurrent();
  llm.removeLora();
  await assertCurrent();
  assertEquals(replies.size, 3);
});

test("an adapter loads by its hf: name", async () => {
  const names = ["adapter_config.json", "adapter_model.safetensors", "expected.safetensors"];
  await using hub = await mockHub(
    Object.fromEntries(names.map((name) => [name, readFileSync(new URL(`${adapterOf("moe")}/${name}`))])),
  );
  using llm = await loadBase(hub.folder.file("base"), "moe");
  await llm.loadLora("hf:me/model");
  assertNmse(await logitsOf(llm), flat((await expectedOf("moe")).logits));
  assertEquals(hub.downloads, names.slice(0, 2));
});

test("an adapter that cannot be honoured is refused by name, and the model stays as it was", async () => {
  using folder = scratch(), llm = await loadBase(folder.file("base"), "llama");
  await llm.loadLora(adapterOf("llama"));
  cpSync(adapterOf("llama"), folder.path, { recursive: true });
  const config = jsonIn(folder.file("adapter_config.json")), { tensors } = settledMemory("cpu");
  const refused = {
    ...{ use_dora: true, peft_type: "IA3", task_type: "SEQ_CLS", bias: "all", lora_bias: true },
    ...{ modules_to_save: ["lm_head"], init_lora_weights: "pissa", layer_replication: [[0, 1]], not_yet_invented: 1 },
    rank_pattern: { "(.*)*x": 2 },
  };
  for (const [key, value] of Object.entries(refused)) {
    folder.file("adapter_config.json", JSON.stringify({ ...config, [key]: value }));
    await assertRefuses(llm.loadLora(folder.path), "unsupported", new RegExp(`^loadLora: .* has the ${key}`));
  }
  folder.file("adapter_config.json", JSON.stringify({ ...config, r: 3 }));
  await assertRefuses(llm.loadLora(folder.path), "shape_mismatch", /at rank 3, needs \[3, /);
  await assertRefuses(llm.loadLora(adapterOf("phi3")), "unsupported", /gate_up_proj", which is none of this model's/);
  assert(gb.memory("cpu").tensors <= tensors);
  const module = "base_model.model.model.layers.0.self_attn.q_proj", path = folder.file("adapter_model.safetensors");
  await gb.saveSafetensors(path, { [`${module}.lora_A.weight`]: gb.zeros([3, 32]) });
  await assertRefuses(llm.loadLora(folder.path), "invalid_file", /no float lora_B/);
  await gb.saveSafetensors(path, { [`${module}.lora_magnitude_vector`]: gb.zeros([32]) });
  await assertRefuses(llm.loadLora(folder.path), "unsupported", /lora_magnitude_vector/);
  await gb.saveSafetensors(path, { "model.layers.0.mlp.experts.0.up_proj.lora_A.weight": gb.zeros([3, 32]) });
  await assertRefuses(llm.loadLora(folder.path), "unsupported", /experts cannot be adapted/);
  await assertRefuses(llm.loadLora(folder.file("absent")), "io", /no such file or folder/);
  assertNmse(await logitsOf(llm), flat((await expectedOf("llama")).logits));
});

test("bad options, a second adapter and a save without one are refused", async () => {
  using folder = scratch(), llm = await loadBase(folder.path, "phi3");
  await assertRefuses(llm.saveLora(folder.path), "invalid_state", /no adapter/);
  assertFails(() => llm.addLora({ targets: ["q_proj"] }), "invalid_argument", /its projections are qkv_proj, o_proj/);
  for (const options of [{ rank: 0 }, { alpha: 0 }, { dropout: 1 }, { targets: [] }, { r: 8 }]) {
    assertFails(() => llm.addLora(options), "invalid_argument", new RegExp(Object.keys(options)[0]));
  }
  gb.scope(() => void llm.addLora());
  assertFails(() => llm.addLora(), "invalid_state", /removeLora/);
  assertNmse(await logitsOf(llm), transformersLogits(bases.phi3));
  llm.dispose();
  assertFails(() => llm.addLora(), "disposed");
});
