// SentencePiece's vocabularies, as GGUF holds them and as older folders do, in a tokenizer.model.

import { Input } from "../../io/input.ts";
import { decode } from "../../onnx/file/decode.ts";
import type { Message } from "../../onnx/file/schema.ts";
import type { AddedToken, Step } from "./vocabulary.ts";

/** GGUF has the same numbers. */
export const tokenTypes = { normal: 1, unknown: 2, control: 3, userDefined: 4 };

/** The tokens that are found in a text before it is split, given each token's type. */
export function addedTokensOf(tokens: readonly string[], typeOf: (id: number) => number): AddedToken[] {
  const added: AddedToken[] = [];
  tokens.forEach((content, id) => {
    const type = typeOf(id), special = type === tokenTypes.control || type === tokenTypes.unknown;
    if (special || type === tokenTypes.userDefined) added.push({ id, content, special });
  });
  return added;
}

export function replace(from: string, to: string): Step {
  return { type: "Replace", pattern: { String: from }, content: to };
}

/** With `addsSpace`, every text was encoded with a space before it. */
export function sentencePieceDecoder(addsSpace: boolean): Step {
  const strip = addsSpace ? [{ type: "Strip", content: " ", start: 1 }] : [];
  return { type: "Sequence", decoders: [replace("▁", " "), { type: "ByteFallback" }, { type: "Fuse" }, ...strip] };
}

interface ModelProto {
  readonly pieces: readonly { readonly text?: Uint8Array; readonly score: number; readonly type: number }[];
  readonly trainer?: { readonly kind: number };
  readonly normalizer?: { readonly addsSpace?: number };
}

const modelProto: Message = {
  1: ["pieces", { 1: ["text", "bytes"], 2: ["score", "float"], 3: ["type", "number"] }, "repeated"],
  2: ["trainer", { 3: ["kind", "number"] }],
  3: ["normalizer", { 3: ["addsSpace", "number", "optional"] }],
};
const bpeKind = 2, mostBytes = 2 ** 26;

export const conversionAdvice = "write a tokenizer.json with transformers: load it with AutoTokenizer, and save it";

/** The tokenizer.json that transformers would make of a tokenizer.model, but with scores in place of merges. */
export async function readSentencePiece(
  op: string,
  path: string,
  config: Readonly<Record<string, unknown>>,
): Promise<Record<string, unknown>> {
  await using file = await Input.open(op, path);
  if (file.size > mostBytes) throw file.unsupported(`has ${file.size} bytes; the limit is ${mostBytes}`);
  const bytes = await file.read(0, file.size);
  let proto: ModelProto;
  try {
    proto = decode(modelProto, bytes);
  } catch {
    throw await file.notOfFormat("SentencePiece");
  }
  const { pieces, trainer, normalizer } = proto;
  if (trainer?.kind !== bpeKind) {
    throw file.unsupported(`is no SentencePiece model of the kind BPE; ${conversionAdvice}`);
  }
  const utf8 = new TextDecoder("utf-8", { ignoreBOM: true }), tokens = pieces.map(({ text }) => utf8.decode(text));
  const addsSpace = (config.add_prefix_space ?? normalizer?.addsSpace !== 0) === true;
  const scheme = addsSpace ? config.legacy === true ? "always" : "first" : "never";
  const special = (name: string, usual: boolean, token: string) =>
    (config[`add_${name}_token`] ?? usual) ? [{ SpecialToken: { id: config[`${name}_token`] ?? token } }] : [];
  return {
    added_tokens: addedTokensOf(tokens, (id) => pieces[id].type),
    pre_tokenizer: { type: "Metaspace", prepend_scheme: scheme, split: false },
    model: {
      vocab: tokens.map((token) => [token]),
      scores: pieces.map(({ score }) => score),
      unk_token: tokens[pieces.findIndex(({ type }) => type === tokenTypes.unknown)],
      fuse_unk: true,
      byte_fallback: true,
    },
    post_processor: {
      type: "TemplateProcessing",
      single: [...special("bos", true, "<s>"), { Sequence: { id: "A" } }, ...special("eos", false, "</s>")],
    },
    decoder: sentencePieceDecoder(addsSpace),
  };
}
