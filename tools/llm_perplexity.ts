// A model's perplexity on a text, as `llama-perplexity -m MODEL -f TEXT -c 512 --chunks CHUNKS` defines it.
//
//     deno run -A tools/llm_perplexity.ts MODEL TEXT [CHUNKS]

import { readFileSync } from "node:fs";
import process from "node:process";
import * as gb from "gabbro";
import { loadLlm } from "gabbro/llm";

/** Of each chunk, the first half is only context. */
const chunkLength = 512, half = chunkLength / 2;

const [model, textPath, mostChunks = Infinity] = process.argv.slice(2);
using llm = await loadLlm(model);
const ids = llm.tokenizer.encode(readFileSync(textPath, "utf8")), start = llm.tokenizer.encode("");
const chunks = Math.min(Math.floor(ids.length / chunkLength), Number(mostChunks));
let total = 0;
for (let i = 0; i < chunks; i++) {
  const chunk = [...start, ...ids.slice(i * chunkLength + start.length, (i + 1) * chunkLength)];
  using logits = await llm.logits(chunk.slice(0, -1));
  const targets = gb.tensor(chunk.slice(half + 1), { dtype: "i32" });
  total += gb.scope(() => Number(gb.crossEntropy(logits.slice([half], [chunkLength - 1]), targets).item()));
}
console.log(`perplexity over ${chunks} chunks: ${Math.exp(total / chunks).toFixed(4)}`);
