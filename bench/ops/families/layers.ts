// Every layer, in training, beside the functional form that PyTorch's module would call.

import * as gb from "gabbro";
import { namedIn } from "../inputs.ts";
import type { Op, Traits } from "../op.ts";

const { layers } = gb;

function layer(name: string, python: string, make: (n: number) => gb.AnyLayer, traits: Traits = {}): Op {
  const names = namedIn(python);
  return {
    name: `layers.${name}`,
    python,
    build(_, { n }) {
      const layer = make(n), options = { training: !name.endsWith("inference") };
      const call = (t: Record<string, gb.Tensor>) =>
        layer.apply(names.length > 1 ? names.map((each) => t[each]) : t[names[0]], options) as gb.Tensor;
      return { layer, call };
    },
    ...traits,
  };
}

const product = { isProduct: true }, drawn = { isUnchecked: true };
const kernel = { kernelSize: 3, padding: "same" } as const, filters = { ...kernel, filters: 64 };
const recurrent = { units: 64, returnSequences: true }, eps = { eps: 1e-5 };
const module = (kind: string, more = ""): Traits => {
  return { ...product, setup: `module = recurrent(torch.nn.${kind}, w${more})` };
};

export const allLayers: Op[] = [
  layer("dense", "F.linear(x, *w).relu_()", (units) => layers.dense({ units, activation: "relu" }), product),
  layer("conv1d", "F.conv1d(sequence, *w, padding=1)", () => layers.conv1d(filters), product),
  layer("conv2d", "F.conv2d(maps, *w, padding=1)", () => layers.conv2d(filters), product),
  layer("conv3d", "F.conv3d(volume, *w, padding=1)", () => layers.conv3d({ ...kernel, filters: 8 }), product),
  layer(
    "convTranspose2d",
    "F.conv_transpose2d(maps, *w, stride=2)",
    () => layers.convTranspose2d({ filters: 32, kernelSize: 2, stride: 2 }),
    product,
  ),
  layer("depthwiseConv2d", "F.conv2d(maps, *w, padding=1, groups=64)", () => layers.depthwiseConv2d(kernel), product),
  layer(
    "separableConv2d",
    "F.conv2d(F.conv2d(maps, w[0], padding=1, groups=64), *w[1:])",
    () => layers.separableConv2d(filters),
    product,
  ),
  layer("embedding", "F.embedding(words, *w)", () => layers.embedding({ inputDim: 1000, outputDim: 256 })),
  layer("positionEmbedding", "tokens + w[0][:n >> 3]", (maxLength) => layers.positionEmbedding({ maxLength })),
  layer(
    "multiHeadAttention",
    "self_attention(tokens, w)",
    () => layers.multiHeadAttention({ numHeads: 4, keyDim: 16 }),
    product,
  ),
  layer("transformerBlock", "block(tokens, w)", () => layers.transformerBlock({ numHeads: 4, ...eps }), product),
  layer("simpleRnn", "module(tokens)[0]", () => layers.simpleRnn(recurrent), module("RNN")),
  layer("lstm", "module(tokens)[0]", () => layers.lstm(recurrent), module("LSTM")),
  // PyTorch has its gates in another order.
  layer("gru", "module(tokens)[0]", () => layers.gru(recurrent), { ...module("GRU"), isUnchecked: true }),
  layer(
    "bidirectional",
    "module(tokens)[0]",
    () => layers.bidirectional({ layer: layers.lstm(recurrent) }),
    module("LSTM", ", bidirectional=True"),
  ),
  layer(
    "timeDistributed",
    "F.linear(tokens, *w)",
    () => layers.timeDistributed({ layer: layers.dense({ units: 64 }) }),
    product,
  ),

  layer("batchNorm", "F.batch_norm(maps, *w[2:], *w[:2], True)", () => layers.batchNorm(eps)),
  layer("batchNorm inference", "F.batch_norm(maps, *w[2:], *w[:2])", () => layers.batchNorm(eps)),
  layer("layerNorm", "F.layer_norm(tokens, (64,), *w)", () => layers.layerNorm(eps)),
  layer("rmsNorm", "F.rms_norm(tokens, (64,), *w, 1e-5)", () => layers.rmsNorm(eps)),
  layer("groupNorm", "F.group_norm(maps, 8, *w)", () => layers.groupNorm({ groups: 8, ...eps })),
  layer("normalization", "(tokens - w[0]) / w[1].sqrt()", () => layers.normalization({ mean: 1, variance: 4 })),

  layer("maxPool1d", "F.max_pool1d(sequence, 2)", () => layers.maxPool1d()),
  layer("avgPool1d", "F.avg_pool1d(sequence, 2)", () => layers.avgPool1d()),
  layer("maxPool2d", "F.max_pool2d(maps, 2)", () => layers.maxPool2d()),
  layer("avgPool2d", "F.avg_pool2d(maps, 2)", () => layers.avgPool2d()),
  layer("globalAvgPool1d", "sequence.mean(2)", () => layers.globalAvgPool1d()),
  layer("globalMaxPool1d", "sequence.amax(2)", () => layers.globalMaxPool1d()),
  layer("globalAvgPool2d", "maps.mean((2, 3))", () => layers.globalAvgPool2d()),
  layer("globalMaxPool2d", "maps.amax((2, 3))", () => layers.globalMaxPool2d()),
  layer("upsampling1d", "F.interpolate(sequence, scale_factor=2)", () => layers.upsampling1d()),
  layer("upsampling2d", "F.interpolate(maps, scale_factor=2)", () => layers.upsampling2d()),
  layer(
    "upsampling2d bilinear",
    'F.interpolate(maps, scale_factor=2, mode="bilinear")',
    () => layers.upsampling2d({ interpolation: "bilinear" }),
  ),

  layer("add", "x + y", () => layers.add()),
  layer("multiply", "x * y", () => layers.multiply()),
  layer("concatenate", "torch.cat([x, y], 1)", () => layers.concatenate()),
  layer("activation", "F.silu(x)", () => layers.activation({ activation: "silu" })),
  layer("dropout", "F.dropout(x, 0.1)", () => layers.dropout({ rate: 0.1 }), drawn),
  layer("flatten", "tokens.flatten(1)", () => layers.flatten()),
  layer("reshape", "x.reshape(n, -1, 4)", (n) => layers.reshape({ targetShape: [n / 4, 4] })),
  layer("rescaling", "x * 2 + 1", () => layers.rescaling({ scale: 2, offset: 1 })),
  layer("masking", "tokens * (tokens != 0).any(2, True)", () => layers.masking()),
  layer("lambda", "x.tanh()", () => layers.lambda((x: gb.Tensor) => x.tanh())),

  layer("randomFlip", "random_flip(photos)", () => layers.randomFlip({ mode: "horizontal" }), drawn),
  layer("randomCrop", "random_crop(photos, 1)", () => layers.randomCrop({ padding: 1 }), drawn),
  layer("randomRotation", "random_rotation(photos)", () => layers.randomRotation({ factor: 0.1 }), drawn),
  layer(
    "randomColor",
    "random_color(photos)",
    () => layers.randomColor({ brightness: 0.2, contrast: 0.2, saturation: 0.2, valueRange: [0, 1] }),
    drawn,
  ),
];
