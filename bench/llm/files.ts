// GGUF files of random weights in the shapes of real models. They have no vocabulary, so they take and give ids.

import { existsSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import * as gb from "gabbro";
import { replaceFile } from "../../src/io/output.ts";
import { ggufHeader, tensorBytes } from "../../tools/lib/gguf.ts";

export interface ModelFile {
  readonly size: keyof typeof shapes;
  readonly format: "Q4_K_M" | "Q8_0" | "F16";
}

export const vocabulary = 128_256;

/** Those of Llama 3.2 and Llama 3. */
const shapes = {
  "1B": { blocks: 16, width: 2048, heads: 32, keyHeads: 8, hidden: 8192, context: 131_072, isTied: true },
  "8B": { blocks: 32, width: 4096, heads: 32, keyHeads: 8, hidden: 14_336, context: 8192, isTied: false },
};

type Type = "f32" | "f16" | "q8_0" | "q4_k" | "q6_k";

interface Entry {
  readonly name: string;
  readonly shape: readonly number[];
  readonly type: Type;
}

/** Matrices repeat this many runs of 256 weights. It is a prime, so that rows seldom repeat. */
const distinctRuns = 32_749;

/** The file's path in `folder`. It is written unless it is there. */
export async function modelFile(model: ModelFile, folder: string): Promise<string> {
  const path = join(folder, `random-${model.size}-${model.format}.gguf`);
  if (existsSync(path)) return path;
  const entries = entriesOf(model);
  const pools = new Map([...new Set(entries.map(({ type }) => type))].map((type) => [type, weightsOf(type)]));
  const places = new Map<Type, number>();
  await mkdir(folder, { recursive: true });
  await replaceFile("bench", path, async (write) => {
    await write(headerOf(model, entries));
    // No size here needs padding.
    for (const entry of entries) {
      const pool = pools.get(entry.type)!;
      for (let left = tensorBytes(entry); left > 0;) {
        const place = places.get(entry.type) ?? 0, piece = pool.subarray(place, place + left);
        await write(piece);
        places.set(entry.type, (place + piece.length) % pool.length);
        left -= piece.length;
      }
    }
  });
  return path;
}

function entriesOf({ size, format }: ModelFile): Entry[] {
  const { blocks, width, heads, keyHeads, hidden, isTied } = shapes[size], keyWidth = width / heads * keyHeads;
  const [usual, finer] = ({ Q4_K_M: ["q4_k", "q6_k"], Q8_0: ["q8_0", "q8_0"], F16: ["f16", "f16"] } as const)[format];
  const entry = (name: string, type: Type, ...shape: number[]): Entry => ({ name: `${name}.weight`, type, shape });
  const entries = [entry("token_embd", isTied ? finer : usual, vocabulary, width), entry("output_norm", "f32", width)];
  if (!isTied) entries.push(entry("output", finer, vocabulary, width));
  for (let block = 0; block < blocks; block++) {
    // Q4_K_M spends more bits on the first and last eighth of the blocks, and on every third one between them.
    const inner = block - blocks / 8;
    const mixed = inner < 0 || inner >= blocks * 3 / 4 || inner % 3 === 2 ? finer : usual;
    entries.push(
      entry(`blk.${block}.attn_norm`, "f32", width),
      entry(`blk.${block}.attn_q`, usual, width, width),
      entry(`blk.${block}.attn_k`, usual, keyWidth, width),
      entry(`blk.${block}.attn_v`, mixed, keyWidth, width),
      entry(`blk.${block}.attn_output`, usual, width, width),
      entry(`blk.${block}.ffn_norm`, "f32", width),
      entry(`blk.${block}.ffn_gate`, usual, hidden, width),
      entry(`blk.${block}.ffn_up`, usual, hidden, width),
      entry(`blk.${block}.ffn_down`, mixed, width, hidden),
    );
  }
  return entries;
}

/** Only the norms are in f32, and they are ones. */
function weightsOf(type: Type): Uint8Array {
  const { buffer } = gb.scope(() => {
    if (type === "f32") return new Float32Array(4096).fill(1);
    const random = gb.randn([distinctRuns, 256], { device: "cpu", dtype: "f32" }).mul(0.02);
    return type === "f16" ? new Float16Array(random.data("f32")) : gb.quantize(random, type).blocks.data();
  });
  return new Uint8Array(buffer);
}

function headerOf({ size, format }: ModelFile, entries: readonly Entry[]): Uint8Array {
  const { blocks, width, heads, keyHeads, hidden, context } = shapes[size];
  return ggufHeader({
    "general.architecture": "llama",
    "general.file_type": { F16: 1, Q8_0: 7, Q4_K_M: 15 }[format],
    "llama.vocab_size": vocabulary,
    "llama.context_length": context,
    "llama.block_count": blocks,
    "llama.embedding_length": width,
    "llama.feed_forward_length": hidden,
    "llama.attention.head_count": heads,
    "llama.attention.head_count_kv": keyHeads,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
    "llama.rope.dimension_count": width / heads,
    "llama.rope.freq_base": Float32Array.of(500_000),
    "tokenizer.ggml.model": "none",
  }, entries);
}
