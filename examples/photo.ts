// Classifies JPEG photos with the pretrained timm/resnet18.a1_in1k, written in ops on its safetensors weights.
//
//   deno run -A examples/photo.ts PHOTO... [--model FOLDER] [--device D]

import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import * as gb from "gabbro";
import jpeg from "jpeg-js";
import { inputError, main, percent, printDevice } from "./lib/cli.ts";
import { modelFile, modelJson } from "./lib/hub.ts";
import { type Config, defaultModel, resnetFeatures } from "./lib/resnet.ts";

/** The middle of the photo, scaled and standardised as it was in training. */
function prepare(path: string, { input_size: [, size], crop_pct, mean, std }: Config["pretrained_cfg"]): gb.Tensor {
  const bytes = readFileSync(path);
  let decoded;
  try {
    decoded = jpeg.decode(bytes, { useTArray: true, formatAsRGBA: false, maxMemoryUsageInMB: 2048 });
  } catch (error) {
    throw inputError(`${path} is not a JPEG that can be read: ${(error as Error).message}`);
  }
  const { width, height, data } = decoded, side = Math.round(Math.min(width, height) * crop_pct);
  const [top, left] = [height, width].map((length) => (length - side) >> 1);
  const square = gb.tensor(data, { shape: [1, height, width, 3] }).slice([0, top, left], [1, top + side, left + side]);
  // Averaging first keeps fine detail from aliasing.
  const reduced = gb.avgPool2d(square, { poolSize: Math.max(1, Math.floor(side / size)) });
  return gb.resize(reduced, [size, size], { mode: "bilinear" }).div(255).sub(gb.tensor(mean)).div(gb.tensor(std));
}

await main(async () => {
  const { values: flags, positionals: photos } = parseArgs({
    allowPositionals: true,
    options: { model: { type: "string", default: defaultModel }, device: { type: "string", default: "auto" } },
  });
  if (photos.length === 0) throw inputError("name at least one JPEG photo");
  gb.setDefaultDevice(flags.device);
  printDevice(gb.defaultDevice());
  const config = await modelJson<Config>(flags.model, "config.json");
  const { tensors: weights } = await gb.loadSafetensors(await modelFile(flags.model, "model.safetensors"));
  // timm's repository leaves out the names of ImageNet's classes. This one has them, in the same order.
  const names = flags.model === defaultModel
    ? (await modelJson<{ id2label: Record<number, string> }>("microsoft/resnet-50", "config.json")).id2label
    : config.label_names;

  const logitsOf = (image: gb.Tensor) =>
    gb.linear(resnetFeatures(weights, image), weights["fc.weight"], weights["fc.bias"]);
  const classify = gb.jit((image: gb.Tensor) => gb.topK(logitsOf(image).softmax(), 5));
  for (const photo of photos) {
    const { values, indices } = classify(prepare(photo, config.pretrained_cfg)), shares = values.data("f32");
    console.log("\n%s", photo);
    indices.data("i32").forEach((label, rank) => {
      console.log("%s  %s", percent(shares[rank]).padStart(8), names?.[label] ?? `class ${label}`);
    });
  }
});
