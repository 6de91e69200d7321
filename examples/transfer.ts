// Transfer learning: teaches a pretrained ResNet-18 the classes in a folder, which has a folder of images for each.
// Without a folder, it makes one of 600 handwritten digits.
//
//   deno run -A examples/transfer.ts [FOLDER] [--size N] [--epochs N] [--model FOLDER] [--device D]

import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { parseArgs } from "node:util";
import * as gb from "gabbro";
import { main, percent, printDevice, wholeNumber } from "./lib/cli.ts";
import { readDigits } from "./lib/digits.ts";
import { modelFile, modelJson } from "./lib/hub.ts";
import { decodeImage, encodeGrey } from "./lib/images.ts";
import { type Config, defaultModel, resnetFeatures, type Weights } from "./lib/resnet.ts";

/** Tensors in a layer's fields are its weights. Those that are parameters are trained. */
class Backbone extends gb.Layer {
  constructor(readonly tensors: Weights) {
    super("Backbone", { trainable: false });
    for (const [name, x] of Object.entries(tensors)) x.requiresGrad = /^layer[34].*\.(weight|bias)$/.test(name);
  }

  forward(images: gb.Tensor): gb.Tensor {
    return resnetFeatures(this.tensors, images);
  }
}

function writeDigits(count: number): string {
  const folder = mkdtempSync(join(tmpdir(), "digits-")), { images, labels } = readDigits("train", undefined, count);
  process.on("exit", () => rmSync(folder, { recursive: true }));
  labels.data("i32").forEach((label, row) => {
    mkdirSync(join(folder, String(label)), { recursive: true });
    writeFileSync(join(folder, String(label), `${row}.png`), encodeGrey(images.take(row).squeeze(-1)));
  });
  return folder;
}

await main(async () => {
  const { values: flags, positionals: [folder = writeDigits(600)] } = parseArgs({
    allowPositionals: true,
    options: {
      size: { type: "string", default: "96" },
      epochs: { type: "string", default: "3" },
      model: { type: "string", default: defaultModel },
      device: { type: "string", default: "auto" },
    },
  });
  gb.setDefaultDevice(flags.device);
  gb.seed(1);
  const size = wholeNumber("size", flags.size), epochs = wholeNumber("epochs", flags.epochs);
  const { classes, training, validation } = gb.imageFolder(folder, { size, decode: decodeImage, validationSplit: 0.2 });
  const { mean, std } = (await modelJson<Config>(flags.model, "config.json")).pretrained_cfg;
  const backbone = new Backbone((await gb.loadSafetensors(await modelFile(flags.model, "model.safetensors"))).tensors);

  const model = gb.sequential([
    gb.input({ shape: [size, size, 3] }),
    gb.layers.randomCrop({ padding: size >> 4 }),
    gb.layers.randomRotation({ factor: 0.03 }),
    gb.layers.randomColor(),
    gb.layers.rescaling({ scale: 1 / 255 }),
    gb.layers.normalization({ mean, variance: std.map((each) => each ** 2) }),
    backbone,
    gb.layers.dense({ units: classes.length, kernelInitializer: "zeros" }),
  ]);
  printDevice(model.device);
  const train = (lr: number) =>
    model.compile({ optimizer: gb.adamw({ lr }), loss: gb.crossEntropy, labelSmoothing: 0.1, metrics: ["accuracy"] })
      .fit(training, { epochs, validationData: validation, callbacks: [gb.callbacks.cosineDecay()] });

  console.log(`The new head alone, on ${training.files.length} images of ${classes.length} classes:`);
  await train(1e-2);
  console.log("With the backbone's last two stages:");
  backbone.trainable = true;
  const { valAccuracy } = await train(5e-4);
  console.log(`Test accuracy: ${percent(valAccuracy[epochs - 1])} of ${validation.files.length} images`);
});
