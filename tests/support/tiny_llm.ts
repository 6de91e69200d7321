// Tiny language models with random weights, written as Hugging Face folders.

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as gb from "gabbro";

/** Values that follow from a weight's name. tools/llm_fixtures.py has the same formula. */
export function seededWeight(name: string, shape: readonly number[]): Float32Array {
  let state = [...name].reduce((hash, letter) => Math.imul(hash, 31) + letter.charCodeAt(0) >>> 0, 7);
  const isMatrix = shape.length > 1, centre = name.endsWith("norm.weight") ? 1 : 0;
  // Powers of two and 8 bits keep the values exact in every float type.
  const spread = isMatrix ? 2 ** -Math.floor(Math.log2(shape[shape.length - 1]) / 2 - 1) : 0.5;
  return Float32Array.from({ length: shape.reduce((a, b) => a * b) }, () => {
    state = Math.imul(state, 1664525) + 1013904223 >>> 0;
    return centre + spread * ((state >>> 25) - 64) / 64;
  });
}

export async function saveSeededWeights(
  path: string,
  shapes: Record<string, readonly number[]>,
  dtype: gb.FloatDtype = "f32",
): Promise<void> {
  const tensors = Object.entries(shapes).map(([name, shape]) => {
    return [name, gb.tensor(seededWeight(name, shape), { shape, dtype, device: "cpu" })] as const;
  });
  await gb.saveSafetensors(path, Object.fromEntries(tensors));
  for (const [, x] of tensors) x.dispose();
}

const tinyConfig = {
  model_type: "llama",
  vocab_size: 96,
  hidden_size: 32,
  intermediate_size: 64,
  num_hidden_layers: 2,
  num_attention_heads: 4,
  num_key_value_heads: 2,
  max_position_embeddings: 256,
  eos_token_id: null,
};

/**
 * Writes a Llama with no vocabulary into `folder`, and returns that. `settings` replace those of its config.json:
 * `{ model_type: "mistral", sliding_window: 4 }` gives it a window.
 */
export async function writeTinyLlama(
  folder: string,
  settings: Record<string, unknown> = {},
  dtype: gb.FloatDtype = "f32",
): Promise<string> {
  const config = { ...tinyConfig, ...settings };
  const { vocab_size: vocabulary, hidden_size: width, intermediate_size: mlpWidth } = config;
  const kvWidth = width / config.num_attention_heads * config.num_key_value_heads;
  const shapes: Record<string, number[]> = { "model.embed_tokens.weight": [vocabulary, width] };
  for (let layer = 0; layer < config.num_hidden_layers; layer++) {
    const parts = {
      "input_layernorm": [width],
      "self_attn.q_proj": [width, width],
      "self_attn.k_proj": [kvWidth, width],
      "self_attn.v_proj": [kvWidth, width],
      "self_attn.o_proj": [width, width],
      "post_attention_layernorm": [width],
      "mlp.gate_proj": [mlpWidth, width],
      "mlp.up_proj": [mlpWidth, width],
      "mlp.down_proj": [width, mlpWidth],
    };
    for (const [name, shape] of Object.entries(parts)) shapes[`model.layers.${layer}.${name}.weight`] = shape;
  }
  shapes["model.norm.weight"] = [width];
  if (!settings.tie_word_embeddings) shapes["lm_head.weight"] = [vocabulary, width];
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, "config.json"), JSON.stringify(config));
  await saveSeededWeights(join(folder, "model.safetensors"), shapes, dtype);
  return folder;
}
