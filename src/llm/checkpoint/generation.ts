// How a model's files say that its replies are sampled, and how they end.

import { turnEnds } from "../text/vocabulary.ts";
import type { SamplingDefaults } from "./checkpoint.ts";
import type { Fields } from "./fields.ts";

/** Leaves out a value that turns its rule off, as a `top_k` of 0 does. */
function filters(fields: Fields, penaltyKey: string): Omit<SamplingDefaults, "temperature"> {
  const keys = { topK: "top_k", topP: "top_p", minP: "min_p", repetitionPenalty: penaltyKey };
  const entries = Object.entries(keys).map(([name, key]) => [name, fields.number(key, 0)] as const);
  return Object.fromEntries(entries.filter(([, value]) => value > 0));
}

export function folderSampling(generation: Fields): SamplingDefaults {
  const temperature = generation.flag("do_sample") ? generation.number("temperature", 1) : 0;
  return { temperature, ...filters(generation, "repetition_penalty") };
}

/** GGUF has no `do_sample`, so any rule for sampling stands for it. */
export function ggufSampling(metadata: Fields): SamplingDefaults {
  const sampling = metadata.under("general.sampling.");
  const isSampled = ["top_k", "top_p", "min_p"].some((key) => sampling.has(key));
  return { temperature: sampling.number("temp", isSampled ? 1 : 0), ...filters(sampling, "penalty_repeat") };
}

/** GGUF keeps one of a folder's end tokens, so readers know the rest by their text. */
const endTexts: ReadonlySet<unknown> = new Set([...turnEnds, "<|end_of_text|>", "<|endoftext|>", "<eos>"]);

export function ggufEndTokens(metadata: Fields): number[] {
  const tokenizer = metadata.under("tokenizer.ggml."), tokens = tokenizer.get("tokens");
  const ends = new Set(["eos", "eot", "eom"].flatMap((kind) => tokenizer.indices(`${kind}_token_id`)));
  if (Array.isArray(tokens)) tokens.forEach((token, id) => endTexts.has(token) && ends.add(id));
  return [...ends];
}
