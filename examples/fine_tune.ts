// Fine-tunes the pretrained all-MiniLM-L6-v2, imported from ONNX, to tell a sentence of fiction from one of fact.
// It then saves the tuned model, loads it again and checks that it answers the same.
//
//   deno run -A examples/fine_tune.ts [--sentences N] [--epochs N] [--out FILE] [--model FOLDER] [--device D]

import { parseArgs } from "node:util";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { type Document, readBrown } from "./lib/brown.ts";
import { main, percent, printDevice, wholeNumber } from "./lib/cli.ts";
import { loadTokenizer, modelFile } from "./lib/hub.ts";
import { meanOfTokens, miniLm, tokenize } from "./lib/minilm.ts";

class MeanOfTokens extends gb.Layer<gb.Tensor[]> {
  constructor(options: gb.LayerOptions = {}) {
    super("MeanOfTokens", options);
  }

  forward([states, mask]: gb.Tensor[]): gb.Tensor {
    return meanOfTokens(states, mask);
  }
}

/** Fact and fiction in turn, each spread evenly over its documents. */
function sample(documents: readonly Document[], count: number): { texts: string[]; labels: number[] } {
  const kinds = [false, true].map((kind) =>
    documents.filter(({ isFiction }) => isFiction === kind).flatMap(({ sentences }) => sentences)
  );
  const labels = Array.from({ length: count }, (_, i) => i % 2);
  return { labels, texts: labels.map((label, i) => kinds[label][Math.floor(i / count * kinds[label].length)]) };
}

await main(async () => {
  const { values: flags } = parseArgs({
    options: {
      sentences: { type: "string", default: "1024" },
      epochs: { type: "string", default: "1" },
      out: { type: "string", default: "fiction.safetensors" },
      model: { type: "string", default: miniLm },
      device: { type: "string", default: "auto" },
    },
  });
  const count = wholeNumber("sentences", flags.sentences), epochs = wholeNumber("epochs", flags.epochs);
  const tokenizer = await loadTokenizer(flags.model);
  const net = await loadOnnx(await modelFile(flags.model, "onnx/model.onnx"), { device: flags.device });

  // No document has sentences on both sides.
  const documents = readBrown();
  const [train, test] = [false, true].map((isHeldOut) => {
    const own = documents.filter((_, i) => (i % 5 === 0) === isHeldOut);
    const { texts, labels } = sample(own, isHeldOut ? Math.ceil(count / 2) : count);
    return { x: Object.values(tokenize(tokenizer, texts, 32)), y: labels };
  });

  gb.seed(1);
  const inputs = [0, 1, 2].map(() => gb.input({ shape: [null], dtype: "i64" }));
  const [input_ids, attention_mask, token_type_ids] = inputs;
  const { last_hidden_state } = net.apply({ input_ids, attention_mask, token_type_ids });
  const embeddings = new MeanOfTokens().apply([last_hidden_state, attention_mask]);
  using model = gb.model({ inputs, outputs: gb.layers.dense({ units: 2, activation: "softmax" }).apply(embeddings) });
  model.compile({
    optimizer: gb.adamw({ lr: 1e-4 }),
    loss: "sparseCategoricalCrossentropy",
    metrics: ["accuracy"],
    device: flags.device,
  });
  printDevice(model.device);

  console.log(`Before tuning: ${percent((await model.evaluate(test.x, test.y)).accuracy)}`);
  await model.fit(train.x, train.y, { epochs, batchSize: 16 });
  console.log(`After tuning: ${percent((await model.evaluate(test.x, test.y)).accuracy)}`);

  await model.save(flags.out);
  using again = await gb.loadModel(flags.out, { device: flags.device, custom: { MeanOfTokens } });
  console.log(`Loaded from ${flags.out}: ${percent((await again.evaluate(test.x, test.y)).accuracy)}`);
});
