// The models that tools/llm_fixtures.py recorded, written out again as folders and GGUF files.

import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { openCheckpoint } from "../../../src/llm/checkpoint/open.ts";
import { type Decoder, loadDecoder, type LoadDecoderOptions } from "../../../src/llm/decoder/decoder.ts";
import type { GgufTensor, Metadata } from "../../../tools/lib/gguf.ts";
import { flat } from "../../support/close.ts";
import { fixture } from "../../support/files.ts";
import { saveSeededWeights, seededWeight } from "../../support/tiny_llm.ts";

/** Its values, or the rows of the folder's weights that it holds. */
interface Recipe {
  readonly shape: number[];
  readonly values?: number[];
  readonly sources?: string[];
  readonly order?: number[];
  readonly offset?: number;
}

export interface Recorded {
  readonly name: string;
  readonly config: Record<string, unknown>;
  readonly shapes: Record<string, number[]>;
  readonly gguf?: { readonly metadata: Metadata; readonly tensors: Record<string, Recipe> };
}

export const models: Recorded[] = readFileSync(fixture("llm/families.jsonl"), "utf8").trim().split("\n")
  .map((line) => JSON.parse(line));

const { tensors: results } = await gb.loadSafetensors(fixture("llm/families.safetensors"), { device: "cpu" });
export const ids: number[] = flat(results.ids);

export function recorded(name: string): Recorded {
  const found = models.find((model) => model.name === name);
  assert(found, name);
  return found;
}

export function transformersLogits({ name }: Recorded): number[] {
  return flat(results[name]);
}

export async function writeFolder(path: string, { config, shapes }: Recorded, dtype?: gb.FloatDtype): Promise<string> {
  mkdirSync(path, { recursive: true });
  writeFileSync(join(path, "config.json"), JSON.stringify(config));
  await saveSeededWeights(join(path, "model.safetensors"), shapes, dtype);
  return path;
}

export function ggufTensors({ gguf, shapes }: Recorded): (GgufTensor & { data: Float32Array })[] {
  return Object.entries(gguf!.tensors).map(([name, { shape, values, sources = [], order, offset = 0 }]) => {
    const all = values ?? sources.flatMap((source) => [...seededWeight(source, shapes[source])]), width = shape.at(-1)!;
    const rows = order?.flatMap((row) => all.slice(row * width, (row + 1) * width)) ?? all;
    return { name, shape, type: "f32", data: Float32Array.from(rows, (value) => value + offset) };
  });
}

export async function load(path: string, options: LoadDecoderOptions = {}): Promise<Decoder> {
  return await loadDecoder(await openCheckpoint(path), { device: "cpu", ...options });
}

export function row(values: Iterable<number>, device = "cpu"): gb.Tensor {
  return gb.tensor([[...values]], { dtype: "i32", device });
}

export function forward(decoder: Decoder, tokens = ids): gb.Tensor {
  return decoder.logits(decoder.hidden(row(tokens, decoder.device), row(tokens.keys(), decoder.device)));
}

export async function logitsOf(path: string, options?: LoadDecoderOptions): Promise<number[]> {
  using decoder = await load(path, options);
  using run = gb.jit(() => forward(decoder));
  return gb.scope(() => flat(run()));
}

export function assertNmse(actual: readonly number[], expected: readonly number[], limit = 1e-8): void {
  assertEquals(actual.length, expected.length);
  const total = (values: readonly number[]): number => values.reduce((sum, value) => sum + value * value, 0);
  const nmse = total(actual.map((value, i) => value - expected[i])) / total(expected);
  assert(nmse <= limit, `the NMSE is ${nmse}`);
}
