// Qwen2 and Qwen2.5: biases on q, k and v, and perhaps a window in the later layers.

import type { Fields } from "../checkpoint/fields.ts";
import type { DecoderConfig } from "../decoder/config.ts";
import { folderConfig, folderWindows, ggufConfig } from "./common.ts";
import type { Family } from "./family.ts";

/** Unless `inAllLayers`, the first `max_window_layers` are left without the window. */
export function qwenConfig(config: Fields, inAllLayers = false): DecoderConfig {
  if (!config.flag("use_sliding_window")) return folderConfig(config);
  const first = inAllLayers ? 0 : config.number("max_window_layers");
  return { ...folderConfig(config), windows: folderWindows(config, (layer) => layer >= first) };
}

export const qwen2: Family = {
  defaults: {
    vocab_size: 151_936,
    hidden_size: 4096,
    intermediate_size: 22_016,
    num_hidden_layers: 32,
    num_attention_heads: 32,
    num_key_value_heads: 32,
    hidden_act: "silu",
    max_position_embeddings: 32_768,
    rms_norm_eps: 1e-6,
    sliding_window: 4096,
    max_window_layers: 28,
  },

  fromFolder: (config) => ({ ...qwenConfig(config), biases: ["q_proj", "k_proj", "v_proj"] }),
  fromGguf: ggufConfig,
};
