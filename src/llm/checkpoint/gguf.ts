// A GGUF checkpoint: one file, or parts of which the first has the metadata.

import { type Header, readHeader } from "../../io/gguf/header.ts";
import { laterParts } from "../../io/gguf/parts.ts";
import { Input } from "../../io/input.ts";
import { shown } from "../../tensor/arguments.ts";
import type { DecoderConfig } from "../decoder/config.ts";
import { familiesByArchitecture } from "../families/mod.ts";
import type { Checkpoint } from "./checkpoint.ts";
import { Fields, op } from "./fields.ts";
import { ggufEndTokens, ggufSampling } from "./generation.ts";
import { ggufNames } from "./gguf_names.ts";
import { bytesOf, storedIn, type StoredWeight } from "./stored.ts";

/** Settings of RoPE that GGUF keeps as tensors. */
const ropeTables = /^rope_(freqs|factors_long|factors_short)\.weight$/;
const mostTableBytes = 2 ** 17;
/** Keys that change what a model computes, so that none may go unread unless it is 0 or false. */
const significant = /^(rope|attention)\.|scale|softcapping|clamp|gating/;
const harmless = ["rope.scaling.finetuned", "attention.layer_norm_epsilon"];

export async function openGgufCheckpoint(path: string): Promise<Checkpoint> {
  await using first = await Input.open(op, path);
  if (/\.(safetensors|json)$/.test(path)) throw first.invalid("is only a part of a model; name its folder");
  const header = await readHeader(first), metadata = new Fields(path, header.metadata);
  const later = laterParts(first, header);
  const family = metadata.choice("general.architecture", familiesByArchitecture), names = ggufNames(family.ggufNames);
  const weights = new Map<string, StoredWeight>(), tables: Record<string, number[]> = {};

  async function list(file: Input, { entries }: Header): Promise<void> {
    for (const { name, shape, type, position } of entries.values()) {
      const weight = storedIn(file, name, shape, type, position), key = names.fromGguf(name);
      if (weights.has(key)) throw file.damaged(`it repeats the weight ${shown(name)}`);
      if (ropeTables.test(name)) tables[name] = await readTable(file, weight);
      else weights.set(key, weight);
    }
  }
  await list(first, header);
  for await (const [part, its] of later) await list(part, its);
  if (weights.size === 0) throw first.invalid("holds no weights; loadTokenizer reads a vocabulary alone");

  const settings = metadata.under(`${metadata.text("general.architecture")}.`);
  const config = family.fromGguf({ settings, tables: new Fields(path, tables), weights });
  const unknown = settings.unread().find((key) =>
    significant.test(key) && settings.get(key) && !harmless.includes(key)
  );
  if (unknown) throw settings.unsupported(unknown, "the model would compute something else without it");
  if (!config.isFused) separateQkv(weights, config);
  const sampling = ggufSampling(metadata), endTokens = ggufEndTokens(metadata);
  return { path, metadata: header.metadata, config, sampling, endTokens, weights, storedName: names.toGguf };
}

/** The converter may join q, k and v in a family whose own model keeps them apart. */
function separateQkv(weights: Map<string, StoredWeight>, { heads, kvHeads, headWidth }: DecoderConfig): void {
  const sizes = Object.entries({ q: heads * headWidth, k: kvHeads * headWidth, v: kvHeads * headWidth });
  for (const [name, joined] of weights) {
    if (!name.includes(".qkv_proj.") || joined.shape[0] !== (heads + 2 * kvHeads) * headWidth) continue;
    let { position } = joined;
    for (const [part, size] of sizes) {
      const shape = joined.shape.with(0, size);
      weights.set(name.replace("qkv", part), { ...joined, shape, position });
      position += bytesOf(shape, joined.type);
    }
    weights.delete(name);
  }
}

async function readTable(file: Input, { name, shape, type, position }: StoredWeight): Promise<number[]> {
  const bytes = bytesOf(shape, type);
  if (type !== "f32" || bytes > mostTableBytes) throw file.damaged(`${shown(name)} is not a short list in F32`);
  return Array.from(new Float32Array((await file.read(position, bytes)).buffer));
}
