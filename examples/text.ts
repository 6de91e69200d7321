// A bidirectional GRU that tells whether a sentence of the Brown Corpus comes from fiction.
//
//   deno run -A examples/text.ts [--device D] [--epochs N] [--limit N] [SENTENCE...]

import { parseArgs } from "node:util";
import * as gb from "gabbro";
import { type Document, readBrown } from "./lib/brown.ts";
import { main, percent, printDevice, wholeNumber } from "./lib/cli.ts";

const vocabularySize = 5000;
const steps = 32;
const [padding, unknown] = [0, 1];

const wordsOf = (sentence: string): string[] => sentence.toLowerCase().match(/[\p{L}\p{N}']+|\S/gu) ?? [];

/** Up to `limit` sentences, spread over all the documents. */
function samplesOf(documents: Document[], limit: number): { sentences: string[]; labels: number[] } {
  const all = documents.flatMap(({ sentences, isFiction }) => sentences.map((text) => ({ text, isFiction })));
  const kept = all.filter((_, i) => i % Math.max(1, Math.ceil(all.length / limit)) === 0);
  return { sentences: kept.map(({ text }) => text), labels: kept.map(({ isFiction }) => Number(isFiction)) };
}

/** Gives the commonest words ids, and makes each sentence `steps` of them. */
function encoderFor(sentences: string[]): (sentences: string[]) => number[][] {
  const counts = new Map<string, number>();
  for (const word of sentences.flatMap(wordsOf)) counts.set(word, (counts.get(word) ?? 0) + 1);
  const common = [...counts].sort(([, a], [, b]) => b - a).slice(0, vocabularySize - 2);
  const ids = new Map(common.map(([word], rank) => [word, rank + 2]));
  const encode = (words: string[]) =>
    Array.from({ length: steps }, (_, i) => i < words.length ? ids.get(words[i]) ?? unknown : padding);
  return (some) => some.map(wordsOf).map(encode);
}

await main(async () => {
  const { values: flags, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      device: { type: "string", default: "auto" },
      epochs: { type: "string", default: "2" },
      limit: { type: "string" },
    },
  });
  const limit = flags.limit === undefined ? Infinity : wholeNumber("limit", flags.limit);
  // Whole documents are held out, or the names in a story would give its other sentences away.
  const documents = readBrown();
  const train = samplesOf(documents.filter((_, i) => i % 5 !== 0), limit);
  const test = samplesOf(documents.filter((_, i) => i % 5 === 0), limit);
  const encode = encoderFor(train.sentences);

  gb.seed(1);
  const model = gb.sequential([
    gb.layers.embedding({ inputDim: vocabularySize, outputDim: 32, maskZero: true, inputShape: [steps] }),
    gb.layers.dropout({ rate: 0.3 }),
    gb.layers.bidirectional({ layer: gb.layers.gru({ units: 32 }) }),
    gb.layers.dense({ units: 1, activation: "sigmoid" }),
  ]);
  model.compile({
    optimizer: gb.adam({ lr: 3e-3 }),
    loss: "binaryCrossentropy",
    metrics: ["accuracy", "auc"],
    clipNorm: 1,
    device: flags.device,
  });
  printDevice(model.device);

  await model.fit(encode(train.sentences), train.labels, {
    epochs: wholeNumber("epochs", flags.epochs),
    batchSize: 64,
    callbacks: [gb.callbacks.cosineDecay()],
  });
  const { accuracy, auc } = await model.evaluate(encode(test.sentences), test.labels, { batchSize: 64 });
  const baseline = test.labels.filter((label) => label === 0).length / test.labels.length;
  console.log(`Test accuracy: ${percent(accuracy)} of ${test.labels.length} sentences, AUC ${auc.toFixed(3)}`);
  console.log(`Always answering "not fiction" gets ${percent(baseline)}`);

  const examples = ["She stared at the door and whispered his name.", "The committee approved the annual budget."];
  const sentences = positionals.length > 0 ? positionals : examples;
  const shares = (await model.predict(encode(sentences))).data("f32");
  sentences.forEach((sentence, i) => console.log("%s fiction: %s", percent(shares[i]).padStart(7), sentence));
});
