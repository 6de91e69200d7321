// ResNet-18, written in ops on timm's safetensors weights.

import * as gb from "gabbro";

export type Weights = Record<string, gb.Tensor>;

export interface Config {
  label_names?: string[];
  pretrained_cfg: { input_size: number[]; crop_pct: number; mean: number[]; std: number[] };
}

export const defaultModel = "timm/resnet18.a1_in1k";

/** From standardised images to 512 features for each. */
export function resnetFeatures(weights: Weights, images: gb.Tensor): gb.Tensor {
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
  return x.mean([1, 2]);
}
