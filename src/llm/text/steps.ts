// The steps of a tokenizer that the tokenizers library runs.

import { Tokenizer as Library } from "@huggingface/tokenizers";
import type { Step } from "./vocabulary.ts";

export interface Steps {
  readonly normalizer: ((text: string) => string) | null;
  readonly pre_tokenizer: ((text: string, options?: { section_index: number }) => string[]) | null;
  readonly model: ((words: string[]) => string[]) & { tokens_to_ids: Map<string, number>; unk_token_id?: number };
  readonly post_processor: ((tokens: string[]) => { tokens: string[] }) | null;
  readonly decoder: ((tokens: string[]) => string) | null;
}

type Given = Partial<Record<keyof Steps, Step | null>>;

/** Makes the steps that are given, and leaves the others empty. */
export function buildSteps(given: Given): Steps {
  const empty = { normalizer: null, pre_tokenizer: null, post_processor: null, decoder: null, added_tokens: [] };
  return new Library({ ...empty, ...given, model: given.model ?? { type: "BPE", vocab: {}, merges: [] } }, {}) as Steps;
}

/**
 * A pre-tokenizer in two parts: the steps that find words, and a last one, if any, that only writes their bytes as
 * characters. That is the slow one, and need not be done again for a word that comes again.
 */
export function wordSteps(preTokenizer: Step | null): [find: Step, respell: Step] {
  const flat = (step: Step): Step[] => step.type === "Sequence" ? (step.pretokenizers as Step[]).flatMap(flat) : [step];
  const steps = preTokenizer ? flat(preTokenizer).map(exact).flatMap(flat) : [], last = steps.at(-1);
  const respelling = last?.type === "ByteLevel" && !last.add_prefix_space ? steps.splice(-1) : [];
  return [sequence(...steps), sequence(...respelling)];
}

/** Makes a word of each match, and of each stretch between two. */
export function split(pattern: string): Step {
  return { type: "Split", pattern: { Regex: pattern }, behavior: "Isolated", invert: false };
}

export function sequence(...pretokenizers: Step[]): Step {
  return { type: "Sequence", pretokenizers };
}

/** The regular expression that matches just this text. */
export function literalPattern(text: string): string {
  return text.replace(/[$^\\.*+?()[\]{}|]/g, "\\$&");
}

/** The library knows only two of the ways to split, so the others go into the pattern. */
function exactSplit(step: Step): Step {
  const given = step.pattern as Record<string, string>;
  const pattern = given.Regex ?? literalPattern(given.String);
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
  if (step.type === "Split") return exactSplit(step);
  if (step.type === "Whitespace") return { ...split(String.raw`\w+|[^\w\s]+`), behavior: "Removed", invert: true };
  if (step.type === "Digits") return split(step.individual_digits ? "\\p{N}" : "\\p{N}+");
  if (step.type === "Metaspace" && step.split !== false) return sequence(step, split("▁[^▁]*"));
  if (step.type !== "ByteLevel" || step.use_regex === false) return step;
  const space = step.add_prefix_space ? [{ type: "Replace", pattern: { Regex: "\\A(?! )" }, content: " " }] : [];
  const words = split(String.raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`);
  return sequence(...space, words, { type: "ByteLevel", use_regex: false });
}
