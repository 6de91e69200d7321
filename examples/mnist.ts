// Trains a convolutional network on MNIST, saves it, loads it again and shows what it makes of a few digits.
//
//   deno task demo [--device D] [--epochs N] [--data DIR] [--limit N] [--out FILE]
//   bun examples/mnist.ts

import { parseArgs } from "node:util";
import * as gb from "gabbro";
import { main, percent, printDevice, wholeNumber } from "./lib/cli.ts";
import { readDigits } from "./lib/digits.ts";

await main(async () => {
  const { values: flags } = parseArgs({
    options: {
      device: { type: "string", default: "auto" },
      epochs: { type: "string", default: "1" },
      data: { type: "string" },
      limit: { type: "string" },
      out: { type: "string", default: "digits.safetensors" },
    },
  });
  const epochs = wholeNumber("epochs", flags.epochs);
  const limit = flags.limit === undefined ? undefined : wholeNumber("limit", flags.limit);
  const train = readDigits("train", flags.data, limit), test = readDigits("t10k", flags.data, limit);

  gb.seed(1);
  const model = gb.sequential([
    gb.layers.rescaling({ scale: 1 / 255, inputShape: train.images.shape.slice(1) }),
    gb.layers.conv2d({ filters: 32, kernelSize: 3, activation: "relu" }),
    gb.layers.maxPool2d({ poolSize: 2 }),
    gb.layers.conv2d({ filters: 64, kernelSize: 3, activation: "relu" }),
    gb.layers.maxPool2d({ poolSize: 2 }),
    gb.layers.flatten(),
    gb.layers.dense({ units: 128, activation: "relu" }),
    gb.layers.dense({ units: 10, activation: "softmax" }),
  ]);
  model.compile({
    optimizer: "adam",
    loss: "sparseCategoricalCrossentropy",
    metrics: ["accuracy"],
    device: flags.device,
  });
  printDevice(model.device);

  const began = performance.now();
  await model.fit(train.images, train.labels, { epochs, batchSize: 128 });
  const seconds = (performance.now() - began) / 1000, seen = epochs * train.labels.size;
  console.log(`Speed: ${Math.round(seen / seconds)} digits a second (${seen} in ${seconds.toFixed(1)} s)`);
  const { accuracy } = await model.evaluate(test.images, test.labels, { batchSize: 128 });
  console.log(`Test accuracy: ${percent(accuracy)} of ${test.labels.size} digits`);

  await model.save(flags.out);
  const loaded = await gb.loadModel(flags.out, { device: flags.device });
  console.log("Saved to %s and loaded again. It reads these as:\n", flags.out);
  const images = test.images.slice([0], [5]);
  show(images, await loaded.predict(images), test.labels.data("i32"));
});

/** Side by side, at half the size. A character is twice as tall as it is wide, so each shows two cells. */
function show(images: gb.Tensor, probabilities: gb.Tensor, labels: Int32Array): void {
  const pictures = gb.avgPool2d(images, { poolSize: 2 }).squeeze(-1).greater(80).toArray<number[][][]>();
  for (let row = 0; row < pictures[0].length; row += 2) {
    const line = (picture: number[][]) =>
      picture[row].map((top, at) => " ▀▄█"[top + 2 * (picture[row + 1]?.[at] ?? 0)]);
    console.log(pictures.map((picture) => line(picture).join("")).join(" ").trimEnd());
  }
  const guesses = probabilities.argMax(1).data("i32"), confidence = probabilities.max(1).data("f32");
  const caption = (i: number) =>
    guesses[i] === labels[i] ? `(${Math.round(100 * confidence[i])}%)` : `(is ${labels[i]})`;
  console.log(pictures.map(([{ length }], i) => `   ${guesses[i]} ${caption(i)}`.padEnd(length)).join(" ").trimEnd());
}
