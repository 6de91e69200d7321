// The vocabulary in a GGUF file's metadata.

import type { GgufValue } from "../../io/gguf/header.ts";
import { GabbroError } from "../../native/error.ts";
import { shown } from "../../tensor/arguments.ts";
import { preTokenizers } from "./pre_tokenizers.ts";
import { addedTokensOf, replace, sentencePieceDecoder, tokenTypes } from "./sentencepiece.ts";
import type { Vocabulary } from "./vocabulary.ts";

export type Metadata = Readonly<Record<string, GgufValue>>;

/** GGUF's names for tokens, and the templates' names. */
const tokenNames = { bos: "bos_token", eos: "eos_token", unknown: "unk_token", padding: "pad_token" };

/** SentencePiece's ids, which hold where the file gives none. */
const usualIds: Partial<Record<string, number>> = { unknown: 0, bos: 1, eos: 2 };

function sentencePieceSteps(addsSpace: boolean): Pick<Vocabulary, "normalizer" | "preTokenizer" | "decoder"> {
  const prepend = addsSpace ? [{ type: "Prepend", prepend: "▁" }] : [];
  return {
    normalizer: { type: "Sequence", normalizers: [...prepend, replace(" ", "▁")] },
    preTokenizer: null,
    decoder: sentencePieceDecoder(addsSpace),
  };
}

function templatesOf(metadata: Metadata): Record<string, string> {
  return Object.fromEntries(
    Object.entries(metadata).flatMap(([key, value]) => {
      const found = /^tokenizer\.chat_template(?:\.(.+))?$/.exec(key);
      return found && typeof value === "string" ? [[found[1] ?? "default", value]] : [];
    }),
  );
}

/** Undefined if the file has none. `name` is the file's, for errors. */
export function ggufVocabulary(op: string, name: string, metadata: Metadata): Vocabulary | undefined {
  const field = (key: string): GgufValue | undefined => metadata[`tokenizer.ggml.${key}`];
  const damaged = (problem: string) => new GabbroError("invalid_file", `${op}: ${name} is damaged: ${problem}`);
  const unsupported = (problem: string) => new GabbroError("unsupported", `${op}: ${name} ${problem}`);
  function list<Item>(key: string, type: "string" | "number", length?: number): Item[] {
    const value = field(key), isOfType = Array.isArray(value) && (value.length === 0 || typeof value[0] === type);
    if (isOfType && value.length === (length ?? value.length)) return value as Item[];
    throw damaged(`its tokenizer.ggml.${key} is not a list of ${length === undefined ? "" : `${length} `}${type}s`);
  }

  const kind = field("model");
  if (kind === "none" || kind === "no_vocab" || kind === undefined && field("tokens") === undefined) return undefined;
  if (kind !== "llama" && kind !== "gpt2") {
    throw unsupported(`has a tokenizer of the kind ${shown(kind)}; the kinds supported are "llama" and "gpt2"`);
  }
  const isSentencePiece = kind === "llama", tokens = list<string>("tokens", "string");
  const numbers = (key: string): number[] => field(key) === undefined ? [] : list(key, "number", tokens.length);
  const idOf = (key: string): number | undefined => {
    const id = field(`${key}_token_id`) ?? (isSentencePiece ? usualIds[key] : undefined);
    return typeof id === "number" && id in tokens ? id : undefined;
  };
  const idsOf = (...keys: string[]): number[] => keys.flatMap((key) => idOf(key) ?? []);

  // GGUF does not record that Phi-3's turn markers take the white space after them.
  const isPhi3 = isSentencePiece && metadata["general.architecture"] === "phi3";
  const keepSpace = ["<unk>", "<s>", "<|endoftext|>"];
  // A file without types still has its start and end tokens.
  const types = numbers("token_type"), named = idsOf("bos", "eos", "eot", "eom");
  const added = addedTokensOf(
    tokens,
    (id) => types[id] ?? (named.includes(id) ? tokenTypes.control : tokenTypes.normal),
  )
    .map((token) => ({ ...token, rstrip: isPhi3 && !keepSpace.includes(token.content) }));

  const common = (addsStart: boolean) => ({
    tokens,
    added,
    before: (field("add_bos_token") ?? addsStart) ? idsOf("bos") : [],
    after: field("add_eos_token") ? idsOf("eos") : [],
    ends: idsOf("eos", "eot", "eom"),
    namedTokens: Object.fromEntries(
      Object.entries(tokenNames).flatMap(([key, variable]) => idsOf(key).map((id) => [variable, tokens[id]])),
    ),
    templates: templatesOf(metadata),
  });
  if (isSentencePiece) {
    const model = { scores: numbers("scores"), unknown: idOf("unknown"), fusesUnknown: true, fallsBackToBytes: true };
    return { ...common(true), ...sentencePieceSteps(field("add_space_prefix") !== false), model };
  }
  const pre = field("pre"), known = preTokenizers.get(String(pre));
  if (!known) {
    const has = pre === undefined ? "does not name its pre-tokenizer" : `has the unknown pre-tokenizer ${shown(pre)}`;
    throw unsupported(`${has}; those supported are ${[...preTokenizers.keys()].join(", ")}`);
  }
  return {
    ...common(known.addsStart ?? false),
    normalizer: known.normalizer ?? null,
    preTokenizer: known.words,
    model: { merges: list<string>("merges", "string"), ignoresMerges: known.ignoresMerges },
    decoder: { type: "ByteLevel" },
  };
}
