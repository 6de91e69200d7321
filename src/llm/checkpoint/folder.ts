// A Hugging Face folder: config.json, perhaps generation_config.json, and safetensors files.

import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { withIo } from "../../io/errors.ts";
import { Input } from "../../io/input.ts";
import { readJsonObject } from "../../io/json.ts";
import { shardsOf } from "../../io/safetensors.ts";
import { shown } from "../../tensor/arguments.ts";
import { familiesByModelType } from "../families/mod.ts";
import type { Checkpoint } from "./checkpoint.ts";
import { Fields, op } from "./fields.ts";
import { folderSampling } from "./generation.ts";
import { invalidCheckpoint, storedIn, type StoredWeight } from "./stored.ts";

/** In transformers' order of preference. */
const weightFiles = ["model.safetensors", "model.safetensors.index.json"];
/** The parts of a multimodal model that text never reaches, and tables that transformers too works out afresh. */
const needless = /^(model\.)?(vision_tower|multi_modal_projector)\.|\brotary_emb\.inv_freq$/;

export async function openFolder(path: string): Promise<Checkpoint> {
  const files = await withIo(op, `read ${path}`, () => readdir(path));
  if (!files.includes("config.json")) {
    const gguf = files.toSorted().find((name) => name.endsWith(".gguf"));
    throw invalidCheckpoint(path, `has no config.json${gguf ? `; name a file in it, such as ${shown(gguf)}` : ""}`);
  }
  const whole = await readFields(join(path, "config.json")), family = whole.choice("model_type", familiesByModelType);
  checkArchitectures(whole);
  if (whole.has("quantization_config")) {
    const advice = "load the model's unquantised folder with the option quantize, or a GGUF of it";
    const quantization = whole.section("quantization_config");
    throw quantization.has("quant_method")
      ? quantization.unsupported("quant_method", advice)
      : whole.unsupported("quantization_config", advice);
  }
  const text = (whole.has("text_config") ? whole.section("text_config") : whole).withDefaults(family.defaults);
  const config = family.fromFolder(text);
  const hasGeneration = files.includes("generation_config.json");
  const generation = hasGeneration ? await readFields(join(path, "generation_config.json")) : whole;
  const endTokens = ([generation, whole].find((each) => each.has("eos_token_id")) ?? text).indices("eos_token_id");
  const weights = await listWeights(path, files);
  return { path, config, sampling: folderSampling(generation), endTokens, weights, storedName: (name) => name };
}

/** A class of another name has code of its own, whatever `model_type` it borrows. */
function checkArchitectures(config: Fields): void {
  const families = Object.keys(familiesByModelType).map((type) => type.replace("_", ""));
  const known = new RegExp(`^(${families.join("|")})(ForCausalLM|ForConditionalGeneration|Model)$`, "i");
  const names = [config.get("architectures") ?? []].flat();
  if (names.length === 0 || names.some((name) => known.test(String(name)))) return;
  throw config.unsupported("architectures", `those supported are the language models of ${families.join(", ")}`);
}

async function readFields(path: string): Promise<Fields> {
  return new Fields(path, await readJsonObject(op, path));
}

async function listWeights(path: string, files: readonly string[]): Promise<Map<string, StoredWeight>> {
  const first = weightFiles.find((name) => files.includes(name));
  if (!first) {
    const isPickled = files.some((name) => /^pytorch_model.*\.bin$/.test(name));
    const advice = isPickled ? "; its weights are pickled, so save them again with transformers" : "";
    throw invalidCheckpoint(path, `has no ${weightFiles.join(" or ")}${advice}`);
  }
  await using source = await Input.open(op, join(path, first));
  const weights = new Map<string, StoredWeight>();
  for await (const { file, entries } of shardsOf(source)) {
    for (const { name, shape, code, begin } of entries) {
      if (needless.test(name)) continue;
      const key = textName(name);
      if (weights.has(key)) throw file.invalid(`has the weight ${shown(key)} under two names`);
      weights.set(key, storedIn(file, name, shape, code, begin));
    }
  }
  return weights;
}

/** A weight's name in a model of text alone. Multimodal models nest it, and one saved without a head has no prefix. */
function textName(name: string): string {
  const bare = name.replace(/^(model\.)?(language_model\.)?(model\.)?/, "");
  return bare.startsWith("lm_head.") ? bare : `model.${bare}`;
}
