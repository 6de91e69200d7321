import { Buffer } from "node:buffer";
import { test } from "node:test";
import { assertEquals, assertThrows } from "@std/assert";
import { GabbroError, tensor } from "gabbro";
import { loadTokenizer, type Tokenizer } from "gabbro/llm";
import { ggufFile } from "../../../tools/lib/gguf.ts";
import { randomTexts } from "../../../tools/lib/random_text.ts";
import { assertRefuses, scratch } from "../../support/files.ts";
import { recorded, smallTokenizer, tokenizerFiles, tokenizerOfFiles } from "../../support/text.ts";

const bare = { addSpecialTokens: false };

async function ofGguf(fields: object, others: object = {}): Promise<Tokenizer> {
  using folder = scratch();
  const metadata = Object.fromEntries(Object.entries(fields).map(([key, value]) => [`tokenizer.ggml.${key}`, value]));
  return await loadTokenizer(folder.file("vocabulary.gguf", ggufFile({ ...metadata, ...others })));
}

/** A byte-level tokenizer.json as llama.cpp's converter writes it. */
function converted(name: string) {
  const { model, added_tokens: added } = recorded[name].tokenizer, tokens: string[] = [];
  for (const [token, id] of Object.entries<number>(model.vocab)) tokens[id] = token;
  const types = tokens.map(() => 1);
  for (const { id, content, special } of added) [tokens[id], types[id]] = [content, special ? 3 : 4];
  const merges = model.merges.map((pair) => pair.join(" "));
  return { model: "gpt2", pre: name, tokens, token_type: types, merges, bos_token_id: tokens.indexOf("<s>") };
}

function assertAsRecorded(tokenizer: Tokenizer, name: string): void {
  for (const [text, ids, decoded] of recorded[name].cases) {
    assertEquals(tokenizer.encode(text), ids, JSON.stringify(text));
    assertEquals(tokenizer.decode(ids), decoded);
  }
}

for (const name of ["llama-bpe", "smollm", "metaspace", "words"]) {
  test(`the tokenizer.json ${name} encodes and decodes as Python's tokenizers`, async () => {
    assertAsRecorded(await smallTokenizer(name), name);
  });
}

for (const name of ["llama-bpe", "smollm"]) {
  test(`a GGUF with the pre-tokenizer ${name} agrees with its tokenizer.json`, async () => {
    assertAsRecorded(await ofGguf(converted(name)), name);
  });
}

test("a GGUF with scores encodes as SentencePiece", async () => {
  const { metadata, cases } = recorded.sentencepiece, tokenizer = await ofGguf(metadata);
  for (const [text, ids] of cases) {
    assertEquals(tokenizer.encode(text), [1, ...ids], JSON.stringify(text));
    assertEquals(tokenizer.decode(Int32Array.from(ids)), text);
  }
  const plain = await ofGguf({ ...metadata, add_bos_token: false, add_eos_token: true, add_space_prefix: false });
  assertEquals(plain.encode(" hello"), [...tokenizer.encode("hello", bare), 2]);
  assertEquals(plain.decode(plain.encode(" hello"), { skipSpecialTokens: true }), " hello");
});

test("a folder with only a tokenizer.model encodes as SentencePiece", async () => {
  const { file, cases } = recorded.sentencepiece;
  const config = JSON.stringify({
    bos_token: { content: "<s>" },
    added_tokens_decoder: { 360: { content: "<|end|>" } },
  });
  const files = { "tokenizer.model": Buffer.from(file, "base64"), "tokenizer_config.json": config };
  const tokenizer = await tokenizerOfFiles(files);
  // Unlike SentencePiece, transformers puts no space before a text that begins with one.
  for (const [text, ids] of cases.filter(([text]) => !text.startsWith(" "))) {
    assertEquals(tokenizer.encode(`${text}<|end|>`), [1, ...ids, 360], JSON.stringify(text));
    assertEquals(tokenizer.decode(ids), text);
  }
});

test("Phi-3's markers take the white space after them in a GGUF too", async () => {
  const { metadata } = recorded.sentencepiece, phi = await ofGguf(metadata, { "general.architecture": "phi3" });
  assertEquals(phi.encode("</s>\n the", bare), (await ofGguf(metadata)).encode("</s>the", bare));
});

test("any text comes back from its ids, however long its words", async () => {
  for (const tokenizer of [await smallTokenizer("llama-bpe"), await ofGguf(recorded.sentencepiece.metadata)]) {
    // SentencePiece cannot tell its own sign for a space from a space.
    for (const text of [...randomTexts(200, 2).map((text) => text.replaceAll("▁", "")), "a".repeat(50_001)]) {
      assertEquals(tokenizer.decode(tokenizer.encode(text, bare)), text);
    }
    assertEquals(tokenizer.decode(tokenizer.encode("a\ud800", bare)), "a\ufffd");
    assertEquals(tokenizer.decode([tokenizer.vocabularySize]), "");
  }
});

test("a prompt that spells the start token has one", async () => {
  const tokenizer = await smallTokenizer("llama-bpe");
  assertEquals(tokenizer.encodePrompt("<s>the"), tokenizer.encode("the"));
  assertEquals(tokenizer.encodePrompt("the"), tokenizer.encode("the"));
});

test("an unknown kind of tokenizer or pre-tokenizer is refused by name", async () => {
  await assertRefuses(ofGguf({ ...converted("smollm"), pre: "novel" }), "unsupported", /pre-tokenizer "novel".*qwen2/);
  await assertRefuses(ofGguf({ ...converted("smollm"), pre: undefined }), "unsupported", /does not name its pre-/);
  await assertRefuses(ofGguf({ model: "rwkv", tokens: ["a"] }), "unsupported", /kind "rwkv"/);
  const json = JSON.stringify({ ...recorded.smollm.tokenizer, pre_tokenizer: { type: "Novel" } });
  await assertRefuses(tokenizerOfFiles({ "tokenizer.json": json }), "invalid_file", /Novel/);
});

test("faulty files are refused with the cause", async () => {
  await assertRefuses(ofGguf({ model: "none" }), "invalid_file", /has no vocabulary/);
  await assertRefuses(ofGguf({ ...recorded.sentencepiece.metadata, scores: [1] }), "invalid_file", /scores is not a/);
  const faults = [
    ["{", /not JSON/],
    ["{}", /no model.vocab/],
    ['{"model": {"vocab": {"a": -1}}}', /"a" has the id -1/],
    ["version https://git-lfs.github.com/spec/v1", /Git LFS pointer/],
  ] as const;
  for (const [text, cause] of faults) {
    await assertRefuses(tokenizerOfFiles({ "tokenizer.json": text }), "invalid_file", cause);
  }
  await assertRefuses(tokenizerOfFiles({ "tokenizer.model": "" }), "unsupported", /of the kind BPE/);
  await assertRefuses(tokenizerOfFiles({ "vocab.json": "{}" }), "unsupported", /write a tokenizer.json/);
});

test("files may begin with a byte-order mark", async () => {
  const files = Object.entries(tokenizerFiles("smollm")).map(([name, text]) => [name, `\ufeff${text}`]);
  assertAsRecorded(await tokenizerOfFiles(Object.fromEntries(files)), "smollm");
});

test("faulty arguments are refused", async () => {
  const tokenizer = await smallTokenizer("smollm");
  assertThrows(() => tokenizer.encode(1 as never), GabbroError, "must be a string");
  assertThrows(() => tokenizer.encode("", { special: true } as never), GabbroError, "unknown option");
  assertThrows(() => tokenizer.decode("1" as never), GabbroError, "must be an array");
  assertThrows(() => tokenizer.decode([1.5]), GabbroError, "whole number");
});

test("ids may be the bigints of an i64 tensor", async () => {
  const tokenizer = await smallTokenizer("smollm"), ids = tensor(tokenizer.encode("hello"), { dtype: "i64" });
  assertEquals(tokenizer.decode(ids.data()), "hello");
  assertThrows(() => tokenizer.decode(ids as never), GabbroError, "pass its data()");
});
