// A GGUF file only names how its byte-level vocabulary splits text into words. These are the names that Gabbro knows.

import { sequence, split } from "./steps.ts";
import type { Step } from "./vocabulary.ts";

export interface PreTokenizer {
  readonly words: Step;
  readonly normalizer?: Step;
  readonly ignoresMerges?: boolean;
  /** Whether a text gets a start token, where the file does not say. */
  readonly addsStart?: boolean;
}

const raw = String.raw;
const gpt2: Step = { type: "ByteLevel" }, nfc: Step = { type: "NFC" };
const splits = (...patterns: string[]): Step => sequence(...patterns.map(split), { ...gpt2, use_regex: false });

const suffix = "(?i:'s|'t|'re|'ve|'m|'ll|'d)", lead = raw`[^\r\n\p{L}\p{N}]?`, spaces = raw`\s*[\r\n]+|\s+(?!\S)|\s+`;
const upper = raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`, lower = raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`;

function byLetters(digits: string, letters: string = raw`\p{L}`): Step {
  return splits(raw`${suffix}|${lead}[${letters}]+|${digits}| ?[^\s${letters}\p{N}]+[\r\n]*|${spaces}`);
}

function byCase(digits: string, ending: string = ""): Step {
  const words = `${lead}${upper}*${lower}+${ending}|${lead}${upper}+${lower}*${ending}`;
  return splits(raw`${words}|${digits}| ?[^\s\p{L}\p{N}]+[\r\n/]*|${spaces}`);
}

const oneDigit = raw`\p{N}`, threeDigits = raw`\p{N}{1,3}`;

const kinds: readonly (readonly [names: readonly string[], PreTokenizer])[] = [
  [["llama-bpe", "llama3", "llama-v3", "falcon3"], {
    words: byLetters(threeDigits),
    ignoresMerges: true,
    addsStart: true,
  }],
  [["dbrx", "smaug-bpe"], { words: byLetters(threeDigits) }],
  [["qwen2", "deepseek-r1-qwen"], { words: byLetters(oneDigit), normalizer: nfc }],
  [["qwen35"], { words: byLetters(oneDigit, raw`\p{L}\p{M}`) }],
  [["tekken", "pixtral"], { words: byCase(oneDigit), ignoresMerges: true, addsStart: true }],
  [["gpt-4o", "llama4"], { words: byCase(threeDigits, `${suffix}?`) }],
  [["smollm", "starcoder", "refact", "command-r"], { words: sequence(split(oneDigit), gpt2) }],
  [["gpt-2", "phi-2"], { words: gpt2 }],
  [["mpt", "olmo"], { words: gpt2, normalizer: nfc }],
  [["deepseek-coder"], {
    words: splits(raw`[\r\n]`, raw`\s?\p{L}+`, raw`\s?\p{P}+`, raw`[\u0800-\u9fa5\uac00-\ud7ff]+`, oneDigit),
  }],
];

export const preTokenizers: ReadonlyMap<string, PreTokenizer> = new Map(
  kinds.flatMap(([names, kind]) => names.map((name) => [name, kind] as const)),
);
