// Semantic search with the pretrained all-MiniLM-L6-v2, imported from ONNX.
//
//   deno run -A examples/search.ts [QUERY]... [--lines FILE] [--model FOLDER] [--device D]

import { parseArgs } from "node:util";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { inputError, main, printDevice, readText } from "./lib/cli.ts";
import { loadTokenizer, modelFile } from "./lib/hub.ts";
import { meanOfTokens, miniLm, tokenize } from "./lib/minilm.ts";

const sampleLines = [
  "Knead the dough, then leave it somewhere warm until it has doubled.",
  "The last train to the airport leaves at ten past eleven.",
  "Gabbro forms when magma cools slowly, deep in the crust.",
  "A forgotten password can be reset from the sign-in page.",
  "Cats sleep for most of the day and hunt at dusk.",
  "The central bank raised interest rates by a quarter of a point.",
  "Water tomato plants in the morning, at the roots.",
];
const sampleQueries = ["How do I bake bread?", "I can't log in", "volcanic rocks"];
const batchSize = 32;

await main(async () => {
  const { values: flags, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      lines: { type: "string" },
      model: { type: "string", default: miniLm },
      device: { type: "string", default: "auto" },
    },
  });
  const lines = flags.lines ? readText(flags.lines).split(/[\r\n]+/).filter((line) => line.trim()) : sampleLines;
  if (lines.length === 0) throw inputError(`${flags.lines} has no text`);
  const tokenizer = await loadTokenizer(flags.model);
  using net = await loadOnnx(await modelFile(flags.model, "onnx/model.onnx"), { device: flags.device });
  printDevice(net.device);

  /** Of length 1, so that a product of two is their cosine. */
  async function embed(texts: readonly string[]): Promise<gb.Tensor> {
    const batches: gb.Tensor[] = [];
    for (let first = 0; first < texts.length; first += batchSize) {
      const tokens = tokenize(tokenizer, texts.slice(first, first + batchSize), 256);
      const { last_hidden_state } = await net.run(tokens);
      batches.push(meanOfTokens(last_hidden_state, gb.tensor(tokens.attention_mask)));
    }
    const means = gb.concat(batches);
    return means.div(means.square().sum(1, { keepDims: true }).sqrt());
  }

  const index = await embed(lines);
  for (const query of positionals.length > 0 ? positionals : sampleQueries) {
    const { values, indices } = gb.topK(index.matmul((await embed([query])).squeeze(0)), Math.min(3, lines.length));
    const scores = values.data("f32");
    console.log("\n%s", query);
    indices.data("i32").forEach((line, rank) =>
      console.log("%s  %s", scores[rank].toFixed(3).padStart(8), lines[line])
    );
  }
});
