// Gemma 3: norms on both sides of each part, scaled embeddings, and a window with a RoPE of its own in most layers.

import { Fields } from "../checkpoint/fields.ts";
import type { DecoderConfig } from "../decoder/config.ts";
import { attentionBiases, folderConfig, folderWindows, ggufConfig } from "./common.ts";
import type { Family } from "./family.ts";
import { scaledRope } from "./rope.ts";

const windowPeriod = 6;
const windowBase = 10_000;
/** GGUF leaves out the scale of attention, which is unusual only in the 27B model. */
const layersOf27b = 62;

function gemma(common: DecoderConfig, windowRope: Fields): DecoderConfig {
  const windowRotary = scaledRope(windowRope, common.headWidth, common.context).rotary;
  return { ...common, windowRotary, embeddingScale: Math.sqrt(common.width), hasHeadNorms: true, hasOutputNorms: true };
}

export const gemma3: Family = {
  defaults: {
    vocab_size: 262_208,
    hidden_size: 2304,
    intermediate_size: 9216,
    num_hidden_layers: 26,
    num_attention_heads: 8,
    num_key_value_heads: 4,
    head_dim: 256,
    hidden_activation: "gelu_pytorch_tanh",
    max_position_embeddings: 131_072,
    rms_norm_eps: 1e-6,
    tie_word_embeddings: true,
    query_pre_attn_scalar: 256,
    sliding_window: 4096,
    eos_token_id: 1,
  },

  ggufNames: {
    post_attention_norm: "post_attention_layernorm",
    ffn_norm: "pre_feedforward_layernorm",
    post_ffw_norm: "post_feedforward_layernorm",
  },

  fromFolder(config) {
    if (config.flag("use_bidirectional_attention")) {
      throw config.unsupported("use_bidirectional_attention", "attention must be causal");
    }
    const byLayerType = config.section("rope_parameters"), period = config.size("sliding_window_pattern", windowPeriod);
    const rope = config.section("rope_scaling").withDefaults({
      rope_theta: config.positive("rope_theta", 1e6),
      ...byLayerType.section("full_attention").values,
    });
    const windowRope = byLayerType.section("sliding_attention").withDefaults({
      rope_theta: config.positive("rope_local_base_freq", windowBase),
    });
    return {
      ...gemma(folderConfig(config, { rope, activationKey: "hidden_activation" }), windowRope),
      windows: folderWindows(config, (layer) => (layer + 1) % period !== 0),
      biases: attentionBiases(config),
      attentionScale: config.positive("query_pre_attn_scalar") ** -0.5,
      logitSoftcap: config.number("final_logit_softcapping", 0),
      // The converter adds this to a GGUF's weights.
      normOffset: 1,
    };
  },

  fromGguf(model) {
    const { settings } = model, common = ggufConfig(model, { activation: "gelu_pytorch_tanh", windowPeriod });
    const { layers, width, heads, attentionScale } = common;
    return {
      ...gemma(common, new Fields(settings.file, { rope_theta: settings.positive("rope.freq_base_swa", windowBase) })),
      attentionScale: attentionScale ?? (layers === layersOf27b ? (width / heads) ** -0.5 : undefined),
      logitSoftcap: settings.number("final_logit_softcapping", 0),
    };
  },
};
