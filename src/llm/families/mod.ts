import type { Family, FolderFamily } from "./family.ts";
import { gemma3 } from "./gemma3.ts";
import { llama } from "./llama.ts";
import { mistral } from "./mistral.ts";
import { phi3 } from "./phi3.ts";
import { qwen2 } from "./qwen2.ts";
import { qwen3 } from "./qwen3.ts";
import { qwen3Moe } from "./qwen3_moe.ts";

/** By the `model_type` of a config.json. */
export const familiesByModelType: Readonly<Record<string, FolderFamily>> = {
  llama,
  mistral,
  ministral: mistral,
  qwen2,
  qwen3,
  qwen3_moe: qwen3Moe,
  gemma3,
  gemma3_text: gemma3,
  phi3,
};

/** By the `general.architecture` of a GGUF. */
export const familiesByArchitecture: Readonly<Record<string, Family>> = {
  llama,
  qwen2,
  qwen3,
  qwen3moe: qwen3Moe,
  gemma3,
  phi3,
};
