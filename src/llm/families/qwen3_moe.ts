// Qwen3 MoE: Qwen3 with a mixture of experts in some or all of its layers.

import { attentionBiases, mostParts } from "./common.ts";
import type { Family } from "./family.ts";
import { qwen2, qwenConfig } from "./qwen2.ts";
import { qwen3 } from "./qwen3.ts";

function layersWhere(count: number, hasExperts: (layer: number) => boolean): Set<number> {
  return new Set([...Array(count).keys()].filter(hasExperts));
}

export const qwen3Moe: Family = {
  defaults: {
    ...qwen2.defaults,
    hidden_size: 2048,
    intermediate_size: 6144,
    num_hidden_layers: 24,
    num_key_value_heads: 4,
    decoder_sparse_step: 1,
    moe_intermediate_size: 768,
    num_experts_per_tok: 8,
    num_experts: 128,
  },

  fromFolder(config) {
    const dense = { ...qwenConfig(config, true), biases: attentionBiases(config), hasHeadNorms: true };
    const count = config.integer(config.has("num_local_experts") ? "num_local_experts" : "num_experts", 0, mostParts);
    if (count === 0) return dense;
    const step = config.size("decoder_sparse_step"), without = config.indices("mlp_only_layers");
    const experts = {
      layers: layersWhere(dense.layers, (layer) => (layer + 1) % step === 0 && !without.includes(layer)),
      count,
      used: config.integer("num_experts_per_tok", 1, count),
      mlpWidth: config.size("moe_intermediate_size"),
      normalizes: config.flag("norm_topk_prob"),
    };
    return { ...dense, experts };
  },

  fromGguf(model) {
    const { settings } = model, dense = qwen3.fromGguf(model);
    const count = settings.integer("expert_count", 1, mostParts);
    const experts = {
      layers: layersWhere(dense.layers, () => true),
      count,
      used: settings.integer("expert_used_count", 1, count),
      mlpWidth: settings.size("expert_feed_forward_length"),
      normalizes: settings.flag("expert_weights_norm", true),
    };
    return { ...dense, experts };
  },
};
