import { rmSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { openCheckpoint } from "../../../src/llm/checkpoint/open.ts";
import { loadDecoder } from "../../../src/llm/decoder/decoder.ts";
import { isRecord } from "../../../src/tensor/arguments.ts";
import { seededUniform } from "../../../src/testing/case.ts";
import { ggufFile, ggufHeader, type Metadata, tensorBytes } from "../../../tools/lib/gguf.ts";
import { assertRefuses, scratch } from "../../support/files.ts";
import { saveSeededWeights, seededWeight } from "../../support/tiny_llm.ts";
import {
  assertNmse,
  ggufTensors,
  load,
  logitsOf,
  models,
  recorded,
  transformersLogits,
  writeFolder,
} from "./recorded.ts";

const llama = recorded("Llama 2"), { metadata } = llama.gguf!, tensors = ggufTensors(llama);
type Refusal<Change> = readonly [change: Change, code: gb.ErrorCode, message: RegExp];

test("a sharded folder reads as a whole one, and a missing shard is named", async () => {
  using folder = scratch();
  const model = recorded("Qwen3 MoE"), weights = Object.entries(model.shapes);
  const shardOf = (i: number): string => `model-${i % 3}.safetensors`;
  for (const [shard, own] of Map.groupBy(weights, (_, i) => shardOf(i))) {
    await saveSeededWeights(folder.file(shard), Object.fromEntries(own));
  }
  const places = Object.fromEntries(weights.map(([name], i) => [name, shardOf(i)]));
  folder.file("model.safetensors.index.json", JSON.stringify({ weight_map: places }));
  folder.file("config.json", `\ufeff${JSON.stringify(model.config, null, 2).replaceAll("\n", "\r\n")}`);
  assertNmse(await logitsOf(folder.path), transformersLogits(model));
  rmSync(folder.file(shardOf(2)));
  await assertRefuses(load(folder.path), "io", /model-2\.safetensors.*no such file/);
});

test("a split GGUF is read from its first part, and only from there", async () => {
  using folder = scratch();
  const parts = [[], tensors.slice(0, 5), tensors.slice(5)].map((own, i) => {
    const split = { "split.no": i, "split.count": 3, "split.tensors.count": tensors.length };
    return folder.file(`a-0000${i + 1}-of-00003.gguf`, ggufFile({ ...i === 0 && metadata, ...split }, own));
  });
  assertNmse(await logitsOf(parts[0]), transformersLogits(llama));
  await assertRefuses(load(parts[1]), "invalid_file", /is part 2 of 3; name the first/);
  const renamed = folder.file("a.gguf", ggufFile({ ...metadata, "split.count": 3 }));
  await assertRefuses(load(renamed), "invalid_file", /must end in -00001-of-00003\.gguf/);
  rmSync(parts[2]);
  await assertRefuses(load(parts[0]), "io", /a-00003-of-00003\.gguf.*no such file/);
});

test("weights are found under the other names that transformers saves them by", async () => {
  const multimodal = recorded("Gemma 3 in a multimodal folder");
  const tied = recorded("Llama 3 with scaled RoPE and tied weights");
  const renamings = [
    [multimodal, (name: string) => [`model.${name.replace("language_model.model", "language_model")}`]],
    [tied, (name: string) => [name.replace("model.", "")]],
    [tied, (name: string) => [name.replace("model.embed_tokens", "lm_head")]],
    [tied, (name: string) => [name, name.replace("model.embed_tokens", "lm_head")]],
    [llama, (name: string) => [name, name.replace("input_layernorm.weight", "self_attn.rotary_emb.inv_freq")]],
  ] as const;
  for (const [model, namesOf] of renamings) {
    using folder = scratch();
    const weights = Object.entries(model.shapes).flatMap(([name, shape]) => {
      return namesOf(name).map((each) => [each, gb.tensor(seededWeight(name, shape), { shape })] as const);
    });
    await gb.saveSafetensors(folder.file("model.safetensors"), Object.fromEntries(weights));
    folder.file("config.json", JSON.stringify(model.config));
    assertNmse(await logitsOf(folder.path), transformersLogits(model));
  }
});

test("a config that is unknown, or would change the numbers, is refused by name", async () => {
  using folder = scratch();
  await writeFolder(folder.path, llama);
  const refusals: Refusal<Record<string, unknown>>[] = [
    [{ model_type: "mamba" }, "unsupported", /model_type "mamba".*llama, mistral/],
    [{ model_type: "constructor" }, "unsupported", /model_type "constructor"/],
    [{ architectures: ["SpiralForCausalLM"] }, "unsupported", /architectures.*SpiralForCausalLM/],
    [{ model_type: undefined }, "invalid_file", /has no model_type/],
    [{ rope_scaling: { type: "dynamic", factor: 2 } }, "unsupported", /rope_scaling\.type "dynamic"/],
    [{ rope_parameters: { rope_type: "spiral" } }, "unsupported", /rope_parameters\.rope_type "spiral"/],
    [{ rope_scaling: { rope_type: "llama3", factor: 8 } }, "invalid_file", /no rope_scaling\.low_freq_factor/],
    [{ partial_rotary_factor: 0.5 }, "unsupported", /partial_rotary_factor 0\.5/],
    [{ hidden_act: "relu2" }, "unsupported", /hidden_act "relu2"/],
    [{ is_causal: false }, "unsupported", /is_causal false/],
    [{ quantization_config: { quant_method: "awq" } }, "unsupported", /quantization_config\.quant_method "awq"/],
    [{ model_type: "mistral", layer_types: ["full_attention", "chunked"] }, "unsupported", /not chunked/],
    [{ num_key_value_heads: 3 }, "invalid_file", /num_key_value_heads 3, but it must divide the 4 heads/],
    [{ num_hidden_layers: 1e9 }, "invalid_file", /num_hidden_layers 1000000000/],
    [{ hidden_size: "32" }, "invalid_file", /hidden_size "32", but it must be a whole number/],
    [{ num_hidden_layers: 3 }, "invalid_file", /lacks the weight "model\.layers\.2\.input_layernorm\.weight"/],
    [{ num_hidden_layers: 1 }, "invalid_file", /no use for: "model\.layers\.1\..*" and 8 more/],
    [{ attention_bias: true }, "invalid_file", /lacks the weight "model\.layers\.0\.self_attn\.q_proj\.bias"/],
    [{ intermediate_size: 64 }, "invalid_file", /gate_proj\.weight" of shape \[48, 32\].*\[64, 32\]/],
  ];
  for (const [change, code, message] of refusals) {
    folder.file("config.json", JSON.stringify({ ...llama.config, ...change }));
    await assertRefuses(load(folder.path), code, message);
  }
});

test("a GGUF that is unknown, or would change the numbers, is refused by name", async () => {
  using folder = scratch();
  const refusals: Refusal<Metadata>[] = [
    [{ "general.architecture": "rwkv7" }, "unsupported", /general\.architecture "rwkv7".*llama, qwen2/],
    [{ "llama.rope.scaling.type": "spiral" }, "unsupported", /llama\.rope\.scaling\.type "spiral"/],
    [{ "llama.rope.scaling.alpha": 1000 }, "unsupported", /llama\.rope\.scaling\.alpha 1000/],
    [{ "llama.logit_scale": 0.5 }, "unsupported", /llama\.logit_scale 0\.5/],
    [{ "llama.expert_count": 8 }, "unsupported", /llama\.expert_count 8/],
    [{ "llama.attention.causal": false }, "unsupported", /llama\.attention\.causal false/],
    [{ "llama.attention.head_count": undefined }, "invalid_file", /has no llama\.attention\.head_count/],
    [{ "llama.block_count": 3 }, "invalid_file", /lacks the weight "blk\.2\.attn_norm\.weight"/],
    [{ "llama.block_count": 1 }, "invalid_file", /no use for: "blk\.1\./],
  ];
  for (const [change, code, message] of refusals) {
    await assertRefuses(load(folder.file("a.gguf", ggufFile({ ...metadata, ...change }, tensors))), code, message);
  }
  const exotic = { name: "output.bias", shape: [256], type: "iq2_xxs", data: new Uint8Array(66) };
  const path = folder.file("a.gguf", ggufFile(metadata, [...tensors, exotic]));
  await assertRefuses(load(path), "unsupported", /"output\.bias" as IQ2_XXS/);
  await assertRefuses(load(folder.file("a.gguf", ggufFile(metadata))), "invalid_file", /holds no weights/);
});

test("whatever one setting is changed to, a model gives finite logits or a clear error", async () => {
  using folder = scratch();
  const next = seededUniform("settings"),
    pick = <Item>(items: readonly Item[]) => items[Math.floor(next() * items.length)];
  const values = [undefined, 0, 1, 3, -0.5, 0.5, 2 ** 31, "yarn", true, false, [1, 2], ["a"]];
  function changed(settings: Metadata, choices: readonly unknown[]): Metadata {
    const key = pick(Object.keys(settings)), old = settings[key];
    return { ...settings, [key]: isRecord(old) && next() < 0.8 ? changed(old, choices) : pick(choices) };
  }
  const outcomes = new Set<string>();
  for (const model of models) {
    const { config, gguf } = model, stored = gguf && ggufTensors(model);
    await writeFolder(folder.path, model);
    for (let trial = 0; trial < 10; trial++) {
      const isGguf = gguf && trial % 2 === 0;
      const settings = isGguf ? changed(gguf.metadata, values) : changed(config, [...values, null, {}]);
      const file = isGguf
        ? folder.file("a.gguf", ggufFile(settings, stored))
        : folder.file("config.json", JSON.stringify(settings));
      const outcome = await logitsOf(isGguf ? file : folder.path).then(
        (logits) => logits.every(Number.isFinite) ? "finite" : "not finite",
        (error) => error instanceof gb.GabbroError && /^loadLlm: /.test(error.message) ? "refused" : `${error}`,
      );
      assert(outcome === "finite" || outcome === "refused", `${outcome}, from ${JSON.stringify(settings)}`);
      outcomes.add(outcome);
    }
  }
  assertEquals(outcomes.size, 2);
});

test("a source that is no whole model says what it lacks", async () => {
  using folder = scratch();
  folder.file("a.gguf", "version https://git-lfs.github.com/spec/v1");
  await assertRefuses(load(folder.file("a.gguf")), "invalid_file", /Git LFS pointer/);
  await assertRefuses(load(folder.path), "invalid_file", /has no config\.json; name a file in it, such as "a\.gguf"/);
  await assertRefuses(load(folder.file("absent")), "io", /no such file/);
  await assertRefuses(
    load(folder.file("config.json", JSON.stringify(llama.config))),
    "invalid_file",
    /name its folder/,
  );
  folder.file("pytorch_model.bin", "");
  await assertRefuses(load(folder.path), "invalid_file", /has no model\.safetensors.*pickled/);
  const { "lm_head.weight": _, ...headless } = llama.shapes;
  await writeFolder(folder.path, { ...llama, shapes: headless });
  await assertRefuses(load(folder.path), "invalid_file", /lacks the weight "lm_head\.weight"/);
});

test("a file that changes after it was listed is refused", async () => {
  using folder = scratch();
  const checkpoint = await openCheckpoint(await writeFolder(folder.path, llama));
  await writeFolder(folder.path, llama, "f16");
  await assertRefuses(loadDecoder(checkpoint, { device: "cpu" }), "invalid_file", /has changed/);
});

test("a model too large for the device is refused before it is read, with both sizes", async () => {
  using folder = scratch();
  const capacity = gb.devices()[0].memory, mlpWidth = 2 ** 24, blocks = Math.ceil(capacity / (3 * mlpWidth * 32 * 4));
  const widened = tensors.map((each) => ({ ...each, shape: each.shape.map((size) => size === 48 ? mlpWidth : size) }));
  const entries = widened.flatMap((each) => {
    if (!each.name.startsWith("blk.")) return [each];
    const names = Array.from({ length: blocks }, (_, i) => each.name.replace("blk.0.", `blk.${i}.`));
    return each.name.startsWith("blk.0.") ? names.map((name) => ({ ...each, name })) : [];
  });
  const header = ggufHeader(
    { ...metadata, "llama.block_count": blocks, "llama.feed_forward_length": mlpWidth },
    entries,
  );
  const path = folder.file("large.gguf", header), bytes = entries.reduce((sum, each) => sum + tensorBytes(each), 0);
  // The rest is a hole, which takes no room on the disk.
  truncateSync(path, header.length + bytes);
  const { peakBytes } = gb.memory("cpu");
  await assertRefuses(
    load(path),
    "out_of_memory",
    new RegExp(`need .*\\(${bytes} bytes\\), but cpu has .*${capacity}`),
  );
  assertEquals(gb.memory("cpu").peakBytes, peakBytes);
});

test("sampling and end tokens come from the model's own files", async () => {
  using folder = scratch();
  async function defaults(path: string): Promise<unknown[]> {
    const { sampling, endTokens } = await openCheckpoint(path);
    return [sampling, endTokens];
  }
  const generation = (values: object): void =>
    writeFileSync(join(folder.path, "generation_config.json"), JSON.stringify(values));
  await writeFolder(folder.path, { ...llama, config: { ...llama.config, eos_token_id: 5 } });
  assertEquals(await defaults(folder.path), [{ temperature: 0 }, [5]]);
  generation({ temperature: 0.7, top_k: 0, repetition_penalty: 1.1 });
  assertEquals(await defaults(folder.path), [{ temperature: 0, repetitionPenalty: 1.1 }, [5]]);
  generation({ do_sample: true, temperature: 0.6, top_k: 20, top_p: 0.9, min_p: null, eos_token_id: [7, 3] });
  assertEquals(await defaults(folder.path), [{ temperature: 0.6, topK: 20, topP: 0.9 }, [7, 3]]);

  const gguf = (more: Metadata): string => folder.file("a.gguf", ggufFile({ ...metadata, ...more }, tensors));
  assertEquals(await defaults(gguf({})), [{ temperature: 0 }, []]);
  const path = gguf({
    "general.sampling.top_k": 64,
    "general.sampling.top_p": 0.75,
    "tokenizer.ggml.tokens": ["a", "</s>", "b", "<end_of_turn>"],
    "tokenizer.ggml.eos_token_id": 1,
  });
  assertEquals(await defaults(path), [{ temperature: 1, topK: 64, topP: 0.75 }, [1, 3]]);
});
