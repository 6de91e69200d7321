import { stat } from "node:fs/promises";
import { basename, dirname } from "node:path";
import { type FilePath, withIo } from "../../io/errors.ts";
import { readHeader } from "../../io/gguf/header.ts";
import { Input } from "../../io/input.ts";
import { type LoadOptions, loadOptions, localPath } from "../../io/source.ts";
import { GabbroError } from "../../native/error.ts";
import { checkArguments, checkOptions } from "../../tensor/arguments.ts";
import { folderVocabulary, unreadable } from "./folder_vocabulary.ts";
import { ggufVocabulary, type Metadata } from "./gguf_vocabulary.ts";
import { Tokenizer } from "./tokenizer.ts";
import type { Vocabulary } from "./vocabulary.ts";

function built(op: string, name: string, vocabulary: Vocabulary | undefined): Tokenizer | undefined {
  try {
    return vocabulary && new Tokenizer(vocabulary);
  } catch (cause) {
    throw unreadable(op, name, cause);
  }
}

/** Undefined if the file has no vocabulary. `name` is the file's, for errors. */
export function ggufTokenizer(op: string, name: string, metadata: Metadata): Tokenizer | undefined {
  return built(op, name, ggufVocabulary(op, name, metadata));
}

/** Undefined if the folder has no vocabulary. */
export async function folderTokenizer(op: string, folder: string): Promise<Tokenizer | undefined> {
  return built(op, folder, await folderVocabulary(op, folder));
}

async function tokenizerAt(op: string, path: string): Promise<Tokenizer | undefined> {
  if ((await withIo(op, `read ${path}`, () => stat(path))).isDirectory()) return await folderTokenizer(op, path);
  if (basename(path) === "tokenizer.json") return await folderTokenizer(op, dirname(path));
  await using file = await Input.open(op, path);
  return ggufTokenizer(op, path, (await readHeader(file)).metadata);
}

/**
 * Loads a model's tokenizer, and none of its weights. The source is a Hugging Face folder, a GGUF file (which may hold
 * nothing but a vocabulary) or an `hf:` name.
 *
 * @example
 * ```ts ignore
 * const tokenizer = await loadTokenizer("hf:HuggingFaceTB/SmolLM2-135M-Instruct");
 * const ids = tokenizer.encode("Hello, world");
 * console.log(ids.length, tokenizer.decode(ids));
 * ```
 */
export async function loadTokenizer(source: FilePath, options: LoadOptions = {}): Promise<Tokenizer> {
  const op = "loadTokenizer";
  checkArguments(op, arguments, 2);
  const path = await localPath(op, source, "tokenizer", checkOptions(op, options, loadOptions));
  const tokenizer = await tokenizerAt(op, path);
  if (tokenizer) return tokenizer;
  throw new GabbroError("invalid_file", `${op}: ${source} has no vocabulary, in GGUF metadata or a tokenizer.json`);
}
