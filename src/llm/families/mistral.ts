// Mistral: Llama with a sliding window. GGUF files it under Llama's architecture.

import { folderConfig, folderWindows } from "./common.ts";
import type { FolderFamily } from "./family.ts";
import { llama } from "./llama.ts";

export const mistral: FolderFamily = {
  defaults: {
    ...llama.defaults,
    intermediate_size: 14_336,
    num_key_value_heads: 8,
    max_position_embeddings: 131_072,
    sliding_window: 4096,
  },

  fromFolder: (config) => ({ ...folderConfig(config), windows: folderWindows(config, () => true) }),
};
