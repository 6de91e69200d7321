// The files of a pretrained model: from a folder, or from Hugging Face, kept in .cache/models after the first time.

import { createWriteStream, existsSync } from "node:fs";
import { mkdir, rename, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import { fileURLToPath } from "node:url";
import { Tokenizer } from "@huggingface/tokenizers";
import * as gb from "gabbro";
import { inputError, readText } from "./cli.ts";

const downloads = fileURLToPath(new URL("../../.cache/models", import.meta.url));

/** `model` is a folder, or the name of a repository such as `distilbert/distilgpt2`. */
export async function modelFile(model: string, file: string): Promise<string> {
  if (existsSync(model) || !/^\w[\w.-]*\/\w[\w.-]*$/.test(model)) return join(model, file);
  const path = join(downloads, model, file), url = `https://huggingface.co/${model}/resolve/main/${file}`;
  if (existsSync(path)) return path;
  console.error(`Downloading ${url}`);
  const partial = `${path}.${crypto.randomUUID()}`;
  try {
    const response = await fetch(url);
    if (!response.ok || !response.body) throw new Error(`the server answered ${response.status}`);
    await mkdir(dirname(path), { recursive: true });
    await pipeline(response.body, createWriteStream(partial));
    await rename(partial, path);
    return path;
  } catch (error) {
    await rm(partial, { force: true });
    const advice = "pass a folder with the model's files as --model";
    throw new gb.GabbroError("io", `cannot download ${url}: ${(error as Error).message}; ${advice}`);
  }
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
