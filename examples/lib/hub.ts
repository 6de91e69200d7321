// The files of a pretrained model: from a folder, or from Hugging Face.

import { existsSync } from "node:fs";
import { join } from "node:path";
import { Tokenizer } from "@huggingface/tokenizers";
import * as gb from "gabbro";
import { inputError, readText } from "./cli.ts";

/** `model` is a folder, or the name of a repository such as `distilbert/distilgpt2`. */
export function modelFile(model: string, file: string): Promise<string> {
  const isRepository = !existsSync(model) && /^\w[\w.-]*\/\w[\w.-]*$/.test(model);
  return gb.downloadFile(isRepository ? `hf:${model}/${file}` : join(model, file));
}

export async function modelJson<Parsed extends object>(model: string, file: string): Promise<Parsed> {
  const path = await modelFile(model, file), text = readText(path);
  try {
    return JSON.parse(text);
  } catch (error) {
    throw inputError(`${path} is not JSON: ${(error as Error).message}`);
  }
}

export async function loadTokenizer(model: string): Promise<Tokenizer> {
  return new Tokenizer(await modelJson(model, "tokenizer.json"), await modelJson(model, "tokenizer_config.json"));
}
