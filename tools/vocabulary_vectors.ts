// Runs llama.cpp's vocabulary vectors: `deno run -A tools/vocabulary_vectors.ts LLAMA_CPP/models`. Each vocabulary
// there has texts in NAME.gguf.inp, and their ids in NAME.gguf.out.

import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import process from "node:process";
import { loadTokenizer } from "../src/llm/text/load.ts";
import { GabbroError } from "../src/native/error.ts";

const [folder] = process.argv.slice(2);
if (!folder) throw new Error("give the models folder of llama.cpp");

async function faultsOf(path: string): Promise<{ count: number; faults: string[] }> {
  const tokenizer = await loadTokenizer(path);
  const texts = (await readFile(`${path}.inp`, "utf8")).split("\n__ggml_vocab_test__\n").slice(0, -1);
  const lines = (await readFile(`${path}.out`, "utf8")).split("\n");
  const faults = texts.flatMap((text, at) => {
    const ids = tokenizer.encode(text, { addSpecialTokens: false });
    if (ids.join(" ") !== lines[at].trim()) return `${JSON.stringify(text)} gives ${ids.join(" ")}, not ${lines[at]}`;
    return tokenizer.decode(ids) === text ? [] : `${JSON.stringify(text)} does not come back from its ids`;
  });
  return { count: texts.length, faults };
}

for (const name of (await readdir(folder)).filter((name) => name.endsWith(".gguf.inp")).sort()) {
  const file = name.slice(0, -".inp".length);
  try {
    const { count, faults } = await faultsOf(join(folder, file));
    console.log([`${file}: ${count - faults.length} of ${count}`, ...faults].join("\n  "));
    if (faults.length > 0) process.exitCode = 1;
  } catch (error) {
    if (!(error instanceof GabbroError) || error.code !== "unsupported") throw error;
    console.log(`${file}: refused (${error.message.split(";")[0].split(`${file} `)[1]})`);
  }
}
