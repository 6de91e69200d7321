// Qwen3: Qwen2 with a norm on each head of q and k, in place of their biases.

import { attentionBiases, ggufConfig } from "./common.ts";
import type { Family } from "./family.ts";
import { qwen2, qwenConfig } from "./qwen2.ts";

export const qwen3: Family = {
  defaults: { ...qwen2.defaults, head_dim: 128 },
  fromFolder: (config) => ({ ...qwenConfig(config), biases: attentionBiases(config), hasHeadNorms: true }),
  fromGguf: (model) => ({ ...ggufConfig(model), hasHeadNorms: true }),
};
