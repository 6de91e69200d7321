// Phi-3, and Phi-4 of the same shape: fused projections, LongRoPE, and heads that may be turned only in part.

import { Fields } from "../checkpoint/fields.ts";
import { folderConfig, folderWindows, ggufConfig, ropeParameters } from "./common.ts";
import type { Family } from "./family.ts";

/** What the first configs of this family called LongRoPE. */
const oldNames: readonly unknown[] = ["su", "yarn"];

export const phi3: Family = {
  defaults: {
    vocab_size: 32_064,
    hidden_size: 3072,
    intermediate_size: 8192,
    num_hidden_layers: 32,
    num_attention_heads: 32,
    hidden_act: "silu",
    max_position_embeddings: 4096,
    original_max_position_embeddings: 4096,
    rms_norm_eps: 1e-5,
    eos_token_id: 32_000,
  },

  ggufNames: { ffn_up: "mlp.gate_up_proj" },

  fromFolder(config) {
    const given = ropeParameters(config), isOld = oldNames.includes(given.get("rope_type") ?? given.get("type"));
    const rope = isOld ? new Fields(given.file, { ...given.values, rope_type: "longrope" }, given.prefix) : given;
    const windows = folderWindows(config, () => true);
    return { ...folderConfig(config, { rope, mayTurnPart: true }), windows, isFused: true };
  },

  fromGguf: (model) => ({ ...ggufConfig(model, { mayTurnPart: true }), isFused: true }),
};
