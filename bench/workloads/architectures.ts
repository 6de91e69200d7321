// Training steps of networks in which much of the time lies between the products: norms, gates and small kernels.

import * as gb from "gabbro";
import { labels, type Tensors, weight, type Workload } from "./workload.ts";

/** Layers that find their weights by name, and make them at their first use. */
class Layers {
  constructor(readonly tensors: Tensors) {}

  param(name: string, make: () => gb.Tensor): gb.Tensor {
    return this.tensors[name] ??= make();
  }

  dense(name: string, x: gb.Tensor, outputs: number): gb.Tensor {
    return x.matmul(this.#kernel(name, [channelsOf(x), outputs])).add(this.#bias(name, outputs));
  }

  /** Without a bias, and padded to keep the size unless the options say otherwise. */
  conv(name: string, x: gb.Tensor, side: number, outputs: number, options: gb.ConvOptions = {}): gb.Tensor {
    const kernel = this.#kernel(name, [side, side, channelsOf(x) / (options.groups ?? 1), outputs]);
    return gb.conv2d(x, kernel, { padding: side >> 1, ...options });
  }

  biasedConv(name: string, x: gb.Tensor, side: number, outputs: number, options?: gb.ConvOptions): gb.Tensor {
    return this.conv(name, x, side, outputs, options).add(this.#bias(name, outputs));
  }

  causalConv(name: string, x: gb.Tensor, outputs: number, dilation: number): gb.Tensor {
    const kernel = this.#kernel(name, [2, channelsOf(x), outputs]);
    return gb.conv1d(gb.pad(x, [[0, 0], [dilation, 0], [0, 0]]), kernel, { dilation }).add(this.#bias(name, outputs));
  }

  batchNorm(name: string, x: gb.Tensor): gb.Tensor {
    const runningMean = this.param(`${name}.mean`, () => gb.zeros([channelsOf(x)]));
    const runningVar = this.param(`${name}.variance`, () => gb.ones([channelsOf(x)]));
    return gb.batchNorm(x, { ...this.#affine(name, x), runningMean, runningVar, training: true });
  }

  groupNorm(name: string, x: gb.Tensor): gb.Tensor {
    return gb.groupNorm(x, { groups: 8, ...this.#affine(name, x) });
  }

  layerNorm(name: string, x: gb.Tensor): gb.Tensor {
    return gb.layerNorm(x, this.#affine(name, x));
  }

  #kernel(name: string, shape: number[]): gb.Tensor {
    return this.param(`${name}.kernel`, () => weight(shape));
  }

  #bias(name: string, size: number): gb.Tensor {
    return this.param(`${name}.bias`, () => gb.param(gb.zeros([size])));
  }

  #affine(name: string, x: gb.Tensor): gb.NormOptions {
    const size = channelsOf(x);
    return { weight: this.param(`${name}.weight`, () => gb.param(gb.ones([size]))), bias: this.#bias(name, size) };
  }
}

const channelsOf = (x: gb.Tensor): number => x.shape[x.shape.length - 1];

/** A stride and a width for each block. */
const mobileBlocks = [[1, 16], [2, 24], [1, 24], [2, 40], [1, 40], [2, 80], [1, 80], [1, 112], [2, 160], [1, 160]];

/** Inverted residuals, with squeeze and excitation from the fourth on. */
function mobilenet(layers: Layers, images: gb.Tensor): gb.Tensor {
  const convNorm = (name: string, x: gb.Tensor, side: number, outputs: number, options?: gb.ConvOptions) =>
    layers.batchNorm(name, layers.conv(name, x, side, outputs, options));
  let x = gb.hardSwish(convNorm("stem", images, 3, 16, { stride: 2 }));
  for (const [block, [stride, width]] of mobileBlocks.entries()) {
    const inner = 4 * channelsOf(x), side = block < 3 ? 3 : 5;
    let h = gb.hardSwish(convNorm(`${block}.expand`, x, 1, inner));
    h = gb.hardSwish(convNorm(`${block}.depthwise`, h, side, inner, { stride, groups: inner }));
    if (block >= 3) {
      const squeezed = layers.dense(`${block}.squeeze`, h.mean([1, 2]), inner / 4).relu();
      h = h.mul(layers.dense(`${block}.excite`, squeezed, inner).sigmoid().reshape([-1, 1, 1, inner]));
    }
    h = convNorm(`${block}.project`, h, 1, width);
    x = stride === 1 && width === channelsOf(x) ? x.add(h) : h;
  }
  return layers.dense("head", gb.hardSwish(convNorm("last", x, 1, 640)).mean([1, 2]), 100);
}

/** Three levels, and a class for each pixel. */
function unet(layers: Layers, images: gb.Tensor): gb.Tensor {
  const half = (name: string, x: gb.Tensor, width: number) =>
    layers.groupNorm(name, layers.conv(name, x, 3, width)).silu();
  const block = (name: string, x: gb.Tensor, width: number) =>
    half(`${name}.second`, half(`${name}.first`, x, width), width);
  const level = (x: gb.Tensor, width: number): gb.Tensor => {
    const skip = block(`${width}.down`, x, width);
    if (width === 128) return skip;
    const below = gb.resize(level(gb.maxPool2d(skip), 2 * width), [skip.shape[1], skip.shape[2]], { mode: "nearest" });
    return block(`${width}.up`, gb.concat([skip, below], -1), width);
  };
  return layers.biasedConv("head", level(images, 32), 1, 10);
}

/** Patches of 8 pixels, a class token, and 6 blocks of width 192 with 3 heads. */
function vit(layers: Layers, images: gb.Tensor): gb.Tensor {
  const width = 192, [batch] = images.shape;
  const learned = (name: string, rows: number) => layers.param(name, () => gb.param(gb.randn([rows, width]).mul(0.02)));
  const patches = layers.biasedConv("patches", images, 8, width, { stride: 8, padding: 0 }).reshape([batch, -1, width]);
  let x = gb.concat([gb.broadcastTo(learned("class", 1), [batch, 1, width]), patches], 1);
  x = x.add(learned("positions", x.shape[1]));
  for (let block = 0; block < 6; block++) {
    const projected = layers.dense(`${block}.qkv`, layers.layerNorm(`${block}.norm1`, x), 3 * width);
    const [q, k, v] = gb.split(projected, [width, width, width], -1).map((part) =>
      part.reshape([batch, -1, 3, 64]).transpose([0, 2, 1, 3])
    );
    x = x.add(layers.dense(`${block}.merge`, gb.attention(q, k, v).transpose([0, 2, 1, 3]).reshape(x.shape), width));
    const hidden = layers.dense(`${block}.up`, layers.layerNorm(`${block}.norm2`, x), 4 * width).gelu();
    x = x.add(layers.dense(`${block}.down`, hidden, width));
  }
  return layers.dense("head", layers.layerNorm("final", x.slice([0, 0], [null, 1]).squeeze(1)), 100);
}

/** Three stages of two blocks: a depthwise 7x7, a layer norm and an MLP with a learned scale. */
function convnext(layers: Layers, images: gb.Tensor): gb.Tensor {
  let x = images;
  for (const width of [48, 96, 192]) {
    const stride = x === images ? 4 : 2;
    x = layers.layerNorm(`${width}.norm`, layers.biasedConv(`${width}.down`, x, stride, width, { stride, padding: 0 }));
    for (const name of [`${width}.0`, `${width}.1`]) {
      const mixed = layers.layerNorm(
        `${name}.norm`,
        layers.biasedConv(`${name}.depthwise`, x, 7, width, { groups: width }),
      );
      const h = layers.dense(`${name}.project`, layers.dense(`${name}.expand`, mixed, 4 * width).gelu(), width);
      x = x.add(h.mul(layers.param(`${name}.scale`, () => gb.param(gb.full([width], 0.1)))));
    }
  }
  return layers.dense("head", layers.layerNorm("final", x.mean([1, 2])), 100);
}

/** Ten gated causal convolutions of width 64, with dilations up to 512, and a class for each step. */
function wavenet(layers: Layers, signal: gb.Tensor): gb.Tensor {
  let x = layers.dense("input", signal, 64), skips: gb.Tensor | undefined;
  for (let block = 0; block < 10; block++) {
    const [filter, gate] = gb.split(layers.causalConv(`${block}.gate`, x, 128, 2 ** block), [64, 64], -1);
    const h = filter.tanh().mul(gate.sigmoid()), skip = layers.dense(`${block}.skip`, h, 64);
    if (block < 9) x = x.add(layers.dense(`${block}.residual`, h, 64));
    skips = skips?.add(skip) ?? skip;
  }
  return layers.dense("head", (skips as gb.Tensor).relu(), 256);
}

function training(forward: (layers: Layers, x: gb.Tensor) => gb.Tensor, shape: number[], gpuOnly: boolean): Workload {
  return {
    name: `${forward.name} ${shape.join("x")}`,
    kind: forward.name,
    settings: {},
    gpuOnly,
    tensors() {
      const layers = new Layers({ x: gb.randn(shape) });
      const [, ...logits] = forward(layers, gb.randn(shape.with(0, 2))).shape;
      return { ...layers.tensors, y: labels([shape[0], ...logits.slice(0, -1)], logits[logits.length - 1]) };
    },
    build(tensors) {
      const optimizer = gb.adam(), layers = new Layers(tensors);
      return () => optimizer.minimize(() => gb.crossEntropy(forward(layers, tensors.x), tensors.y));
    },
  };
}

export const architectures: Workload[] = [
  training(mobilenet, [16, 96, 96, 3], false),
  training(mobilenet, [128, 224, 224, 3], true),
  training(unet, [4, 64, 64, 3], false),
  training(unet, [32, 128, 128, 3], true),
  training(vit, [16, 64, 64, 3], false),
  training(vit, [128, 112, 112, 3], true),
  training(convnext, [16, 96, 96, 3], false),
  training(convnext, [128, 224, 224, 3], true),
  training(wavenet, [4, 1000, 1], false),
  training(wavenet, [16, 8000, 1], true),
];
