// Classifies JPEG photos with the pretrained timm/resnet18.a1_in1k, written here in ops on its safetensors weights.
//
//   deno run -A examples/photo.ts PHOTO... [--model FOLDER] [--device D]

import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import * as gb from "gabbro";
import jpeg from "jpeg-js";
import { inputError, main, percent, printDevice } from "./lib/cli.ts";
import { modelFile, modelJson } from "./lib/hub.ts";

type Weights = Record<string, gb.Tensor>;

interface Config {
  label_names?: string[];
  pretrained_cfg: { input_size: number[]; crop_pct: number; mean: number[]; std: number[] };
}

const defaultModel = "timm/resnet18.a1_in1k";

function resnet(weights: Weights, images: gb.Tensor): gb.Tensor {
  const convolve = (x: gb.Tensor, conv: string, norm: string, stride: number) => {
    // PyTorch stores a kernel as [out, in, height, width].
    const kernel = weights[`${conv}.weight`].transpose([2, 3, 1, 0]);
    return gb.batchNorm(gb.conv2d(x, kernel, { stride, padding: kernel.shape[0] >> 1 }), {
      weight: weights[`${norm}.weight`],
      bias: weights[`${norm}.bias`],
      runningMean: weights[`${norm}.running_mean`],
      runningVar: weights[`${norm}.running_var`],
    });
  };
  let x = gb.maxPool2d(convolve(images, "conv1", "bn1", 2).relu(), { poolSize: 3, stride: 2, padding: 1 });
  for (const block of [1, 2, 3, 4].flatMap((stage) => [`layer${stage}.0`, `layer${stage}.1`])) {
    const halves = `${block}.downsample.0.weight` in weights;
    const shortcut = halves ? convolve(x, `${block}.downsample.0`, `${block}.downsample.1`, 2) : x;
    const inner = convolve(x, `${block}.conv1`, `${block}.bn1`, halves ? 2 : 1).relu();
    x = convolve(inner, `${block}.conv2`, `${block}.bn2`, 1).add(shortcut).relu();
  }
  return x.mean([1, 2]).matmul(weights["fc.weight"].transpose()).add(weights["fc.bias"]);
}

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

  const classify = gb.jit((image: gb.Tensor) => gb.topK(resnet(weights, image).softmax(), 5));
  for (const photo of photos) {
    const { values, indices } = classify(prepare(photo, config.pretrained_cfg)), shares = values.data("f32");
    console.log("\n%s", photo);
    indices.data("i32").forEach((label, rank) => {
      console.log("%s  %s", percent(shares[rank]).padStart(8), names?.[label] ?? `class ${label}`);
    });
  }
});
