// A residual network in the functional form, trained on MNIST with a warm-up and a cosine schedule.
//
//   deno run -A examples/residual.ts [--device D] [--epochs N] [--data DIR] [--limit N] [--dtype bf16]

import { parseArgs } from "node:util";
import * as gb from "gabbro";
import { main, percent, printDevice, wholeNumber } from "./lib/cli.ts";
import { readDigits } from "./lib/digits.ts";

function normalizedConv(x: gb.SymbolicTensor, filters: number, kernelSize: number, stride: number): gb.SymbolicTensor {
  const conv = gb.layers.conv2d({ filters, kernelSize, stride, padding: "same", useBias: false });
  return gb.layers.batchNorm().apply(conv.apply(x));
}

const relu = (x: gb.SymbolicTensor) => gb.layers.activation({ activation: "relu" }).apply(x);

function block(x: gb.SymbolicTensor, filters: number, stride: number): gb.SymbolicTensor {
  const branch = normalizedConv(relu(normalizedConv(x, filters, 3, stride)), filters, 3, 1);
  const shortcut = stride === 1 ? x : normalizedConv(x, filters, 1, stride);
  return relu(gb.layers.add().apply([shortcut, branch]));
}

await main(async () => {
  const { values: flags } = parseArgs({
    options: {
      device: { type: "string", default: "auto" },
      epochs: { type: "string", default: "2" },
      data: { type: "string" },
      limit: { type: "string" },
      dtype: { type: "string", default: "f32" },
    },
  });
  const limit = flags.limit === undefined ? undefined : wholeNumber("limit", flags.limit);
  const train = readDigits("train", flags.data, limit), test = readDigits("t10k", flags.data, limit);

  gb.seed(1);
  const pixels = gb.input({ shape: train.images.shape.slice(1) });
  let x = relu(normalizedConv(gb.layers.rescaling({ scale: 1 / 255 }).apply(pixels), 16, 3, 2));
  x = block(block(block(x, 16, 1), 32, 2), 64, 2);
  const logits = gb.layers.dense({ units: 10 }).apply(gb.layers.globalAvgPool2d().apply(x));
  const model = gb.model({ inputs: pixels, outputs: logits }).compile({
    optimizer: gb.adamw({ lr: 5e-3 }),
    loss: "sparseCategoricalCrossentropy",
    metrics: ["accuracy"],
    dtype: flags.dtype as gb.FloatDtype,
    device: flags.device,
  });
  model.summary();
  printDevice(model.device);

  await model.fit(train.images, train.labels, {
    epochs: wholeNumber("epochs", flags.epochs),
    batchSize: 64,
    validationSplit: 0.05,
    callbacks: [gb.callbacks.warmup({ steps: 20 }), gb.callbacks.cosineDecay()],
  });
  const { accuracy } = await model.evaluate(test.images, test.labels, { batchSize: 64 });
  console.log(`Test accuracy: ${percent(accuracy)} of ${test.labels.size} digits`);
});
