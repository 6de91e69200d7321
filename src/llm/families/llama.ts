// Llama 2 and 3, and the many models of their shape, such as SmolLM2.

import { attentionBiases, folderConfig, ggufConfig } from "./common.ts";
import type { Family } from "./family.ts";

export const llama: Family = {
  defaults: {
    vocab_size: 32_000,
    hidden_size: 4096,
    intermediate_size: 11_008,
    num_hidden_layers: 32,
    num_attention_heads: 32,
    hidden_act: "silu",
    max_position_embeddings: 2048,
    rms_norm_eps: 1e-6,
    eos_token_id: 2,
  },

  fromFolder(config) {
    const ofMlp = config.flag("mlp_bias") ? ["gate_proj", "up_proj", "down_proj"] : [];
    return { ...folderConfig(config), biases: [...attentionBiases(config), ...ofMlp] };
  },

  fromGguf(model) {
    if (model.settings.number("expert_count", 0) > 0) {
      throw model.settings.unsupported("expert_count", "of models with experts, only Qwen3 MoE is");
    }
    return { ...ggufConfig(model), isInterleaved: true };
  },
};
