// The steps of a tokenizer that the tokenizers library runs.

import { Tokenizer as Library } from "@huggingface/tokenizers";
import type { Step } from "./vocabulary.ts";

export interface Steps {
  readonly normalizer: ((text: string) => string) | null;
  readonly pre_tokenizer: ((text: string, options: { section_index: number }) => string[]) | null;
  readonly model: ((words: string[]) => string[]) & { tokens_to_ids: Map<string, number>; unk_token_id?: number };
  readonly post_processor: ((tokens: string[]) => { tokens: string[] }) | null;
  readonly decoder: ((tokens: string[]) => string) | null;
}

type Given = Partial<Record<keyof Steps, Step | null>>;

/** Makes the steps that are given, and leaves the others empty. */
export function buildSteps({ pre_tokenizer = null, ...others }: Given): Steps {
  const empty = { normalizer: null, post_processor: null, decoder: null, added_tokens: [] };
  const model = others.model ?? { type: "BPE", vocab: {}, merges: [] };
  return new Library({ ...empty, ...others, model, pre_tokenizer: pre_tokenizer && exact(pre_tokenizer) }, {}) as Steps;
}

/** Makes a word of each match, and of each stretch between two. */
export function split(pattern: string): Step {
  return { type: "Split", pattern: { Regex: pattern }, behavior: "Isolated", invert: false };
}

export function sequence(...pretokenizers: Step[]): Step {
  return { type: "Sequence", pretokenizers };
}

/** The library knows only two of the ways to split, so the others go into the pattern. */
function exactSplit(step: Step): Step {
  const { String: text, Regex: pattern = text!.replace(/[$^\\.*+?()[\]{}|]/g, "\\$&") } = step.pattern as Partial<
    Record<string, string>
  >;
  if (step.behavior === "Removed") return { ...step, pattern: { Regex: pattern } };
  if (step.behavior === "Isolated") return split(pattern);
  if (step.behavior === "MergedWithPrevious" && !step.invert) return split(`[\\s\\S]*?(?:${pattern})|[\\s\\S]+`);
  if (step.behavior === "MergedWithNext" && !step.invert) return split(`(?:${pattern})[\\s\\S]*?(?=${pattern}|\\z)`);
  throw new Error(`it has a Split whose behavior is ${step.behavior}`);
}

/**
 * The library takes digits and white space in JavaScript's sense, and Python's takes them in Unicode's. It translates
 * the pattern of a `Split` faithfully, so these steps are written as splits.
 */
function exact(step: Step): Step {
  if (step.type === "Sequence") return sequence(...(step.pretokenizers as Step[]).map(exact));
  if (step.type === "Split") return exactSplit(step);
  if (step.type === "Whitespace") return { ...split(String.raw`\w+|[^\w\s]+`), behavior: "Removed", invert: true };
  if (step.type === "Digits") return split(step.individual_digits ? "\\p{N}" : "\\p{N}+");
  if (step.type === "Metaspace" && step.split !== false) return sequence(step, split("▁[^▁]*"));
  if (step.type !== "ByteLevel" || step.use_regex === false) return step;
  const space = step.add_prefix_space ? [{ type: "Replace", pattern: { Regex: "\\A(?! )" }, content: " " }] : [];
  const words = split(String.raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`);
  return sequence(...space, words, { type: "ByteLevel", use_regex: false });
}
