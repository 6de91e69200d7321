// Writes the model files that stand for a release, and what that release computes from them:
//   deno run -A tests/model/released/write.ts tests/fixtures/models/VERSION
// Run it once for each release, with that release's code. A folder is never written again.

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import * as onnx from "../../support/onnx.ts";
import { observe } from "./observe.ts";
import { custom } from "./own_code.ts";

const { layers } = gb;
const sparse = "sparseCategoricalCrossentropy";
const random = (...shape) => gb.randn(shape).mul(64).round().div(64).toArray();
const chain = (x, ...steps) => steps.reduce((y, layer) => layer.apply(y), x);

const makers = {
  images: () => ({
    model: gb.sequential([
      gb.input({ shape: [6, 6, 2], name: "pixels" }),
      layers.rescaling({ scale: 0.5, offset: 0.25 }),
      layers.conv2d({ filters: 4, kernelSize: 3, padding: "same", groups: 2, useBias: false }),
      layers.batchNorm({ momentum: 0.3, epsilon: 1e-3 }),
      layers.activation({ activation: "silu" }),
      layers.maxPool2d(),
      layers.upsampling2d({ interpolation: "bilinear" }),
      layers.depthwiseConv2d({ kernelSize: 2, dilation: 2, depthMultiplier: 2, activation: "elu" }),
      layers.avgPool2d({ poolSize: 2, strides: 2 }),
      layers.convTranspose2d({ filters: 2, kernelSize: 2, stride: 2 }),
      layers.flatten(),
      layers.dropout({ rate: 0.25 }),
      layers.dense({ units: 3, activation: "softmax" }),
    ]).compile({
      optimizer: gb.sgd({ lr: 0.05, momentum: 0.9, nesterov: true, weightDecay: 0.01 }),
      loss: sparse,
      metrics: ["accuracy", "top2Accuracy"],
    }),
    x: random(4, 6, 6, 2),
    y: [0, 2, 1, 2],
  }),

  signals() {
    const signal = gb.input({ shape: [null, 2], name: "signal" }), facts = gb.input({ shape: [4] });
    const scaling = layers.normalization();
    scaling.adapt(random(16, 4));
    const steps = chain(
      signal,
      layers.conv1d({ filters: 3, kernelSize: 2, padding: "causal", dilationRate: 2, activation: gb.tanh }),
      layers.maxPool1d(),
      layers.upsampling1d({ size: 3 }),
      layers.avgPool1d({ poolSize: 3, stride: 2, padding: "same" }),
      layers.rmsNorm(),
    );
    const image = chain(facts, scaling, layers.reshape({ targetShape: [2, -1, 1] }));
    const product = layers.multiply().apply([
      layers.globalAvgPool1d().apply(steps),
      layers.globalMaxPool1d().apply(steps),
    ]);
    const sum = layers.add().apply([layers.globalAvgPool2d().apply(image), layers.globalMaxPool2d().apply(image)]);
    const joined = layers.concatenate().apply([product, sum]);
    const model = gb.model({
      inputs: [signal, facts],
      outputs: [
        layers.dense({ units: 1, activation: "sigmoid", name: "alarm" }).apply(joined),
        layers.dense({ units: 2, name: "level" }).apply(joined),
      ],
    });
    model.compile({
      optimizer: gb.rmsprop({ alpha: 0.9, groups: [{ params: model.layer("level").weights(), lr: 0.002 }] }),
      loss: ["binaryCrossentropy", "huber"],
      lossWeights: [1, 0.5],
      metrics: [["accuracy", "precision", "recall"], ["mae", "mse"]],
      clipNorm: 0.5,
    });
    return { model, x: [random(4, 8, 2), random(4, 4)], y: [[0, 1, 1, 0], random(4, 2)] };
  },

  text() {
    const model = gb.sequential([
      layers.embedding({ inputDim: 7, outputDim: 4, maskZero: true, inputShape: [null] }),
      layers.multiHeadAttention({ numHeads: 2, keyDim: 2, causal: true, useBias: false }),
      layers.layerNorm(),
      layers.bidirectional({ layer: layers.lstm({ units: 2, returnSequences: true, forgetBias: 1 }) }),
      layers.gru({ units: 3 }),
    ]);
    const groups = [{ params: [model.weights()["embedding.embeddings"]], lr: 0.05, weightDecay: 0 }];
    model.compile({ optimizer: gb.adamw({ lr: 0.01, betas: [0.8, 0.9], groups }), loss: gb.crossEntropy });
    return { model, x: [[1, 2, 3, 4], [5, 6, 0, 0], [2, 0, 0, 0], [6, 4, 1, 0]], y: [0, 1, 2, 1] };
  },

  states() {
    const source = gb.input({ shape: [3, 2] }), target = gb.input({ shape: [2, 2] });
    const [, h, c] = layers.lstm({ units: 2, returnState: true }).apply(layers.masking({ maskValue: 9 }).apply(source));
    const decoded = layers.lstm({ units: 2, returnSequences: true }).apply([target, h, c]);
    const attended = layers.multiHeadAttention({ numHeads: 1, keyDim: 2 }).apply([decoded, target]);
    const outputs = layers.bidirectional({ layer: layers.gru({ units: 2 }), mergeMode: "sum" }).apply(attended);
    const padded = random(4, 3, 2);
    padded[1][2] = [9, 9];
    return {
      model: gb.model({ inputs: [source, target], outputs }).compile({ optimizer: gb.sgd({ lr: 0.1 }), loss: "mae" }),
      x: [padded, random(4, 2, 2)],
      y: random(4, 2),
    };
  },

  nested() {
    const shared = layers.dense({ units: 3, activation: "gelu", name: "shared" });
    const base = gb.sequential([layers.dense({ units: 3 }), layers.batchNorm()], { name: "base", trainable: false });
    const inner = gb.sequential([shared, layers.normalization({ mean: [0, 1, 2], variance: 4 })], { name: "inner" });
    const start = gb.input({ shape: [3] });
    const noisy = layers.dropout({ rate: 0.5 }).apply(chain(start, base, inner, shared), { training: false });
    const model = gb.model({ inputs: start, outputs: layers.dense({ units: 2 }).apply(noisy), name: "whole" });
    shared.weights().bias.requiresGrad = false;
    const groups = [{ params: model.layer("dense").weights(), weightDecay: 0.1 }];
    model.compile({ optimizer: gb.adam({ lr: 0.01, eps: 1e-5, groups }), loss: "categoricalCrossentropy" });
    return { model, x: random(4, 3), y: [[1, 0], [0, 1], [0.5, 0.5], [0, 1]] };
  },

  own() {
    const start = gb.input({ shape: [3] });
    const hidden = chain(start, new custom.Block({ depth: 2 }), new custom.Centering({ name: "centre" }));
    const layer = layers.dense({ units: 3, activation: custom.softsign, kernelInitializer: (s) => gb.randn(s) });
    const forked = new custom.Fork({ layer, squash: gb.sigmoid, bytes: Uint8Array.of(1, 6) }).apply(hidden);
    const model = gb.model({ inputs: start, outputs: layers.add().apply(forked) });
    model.compile({ optimizer: gb.sgd({ lr: 0.1, momentum: 0.5 }), loss: custom.logCosh, metrics: [custom.worst] });
    return { model, x: random(4, 3), y: random(4, 3) };
  },

  async imported() {
    const { floats, int64s, node, value } = onnx;
    const values = (count) => random(count), positive = (count) => values(count).map((each) => Math.abs(each) + 0.5);
    const net = await loadOnnx(onnx.model([
      node("Sub", ["x", "mean"], "centred"),
      node("Div", ["centred", "deviation"], "scaled"),
      node("Conv", ["scaled", "kernel", "bias"], "convolved"),
      node("BatchNormalization", ["convolved", "gamma", "beta", "runningMean", "runningVar"], "normed"),
      node("Tanh", ["normed"], "active"),
      node("Reshape", ["active", "rows"], "flat"),
      node("Gemm", ["flat", "matrix", "offset"], "y"),
    ], {
      inputs: [value("x", ["batch", 2, 3, 3])],
      outputs: [value("y", ["batch", 3])],
      initializers: [
        floats("mean", [1, 2, 1, 1], values(2)),
        floats("deviation", [1, 2, 1, 1], positive(2)),
        floats("kernel", [2, 2, 2, 2], values(16)),
        ...["bias", "gamma", "beta", "runningMean"].map((name) => floats(name, [2], values(2))),
        floats("runningVar", [2], positive(2)),
        int64s("rows", [-1, 8]),
        floats("matrix", [8, 3], values(24)),
        floats("offset", [3], values(3)),
      ],
    }));
    const x = gb.input({ shape: [2, 3, 3] });
    const model = gb.model({ inputs: x, outputs: layers.dense({ units: 2 }).apply(net.apply({ x }).y) });
    model.compile({ optimizer: gb.sgd({ lr: 0.05, momentum: 0.9 }), loss: "mse" });
    return { model, x: random(4, 2, 3, 3), y: random(4, 2) };
  },

  // The large loss overflows at first, which moves the loss scale.
  mixed: () => ({
    model: gb.sequential([layers.dense({ units: 4, activation: "tanh" }), layers.dense({ units: 2 })])
      .compile({ optimizer: gb.adam({ lr: 0.01 }), loss: "mse", lossWeights: [16], dtype: "f16" }),
    x: random(4, 3),
    y: random(4, 2),
    epochs: 9,
  }),

  narrow() {
    gb.setDefaultDtype("bf16");
    const model = gb.sequential([layers.dense({ units: 2, inputShape: [3] })]);
    gb.setDefaultDtype("f32");
    return { model: model.compile({ optimizer: "adamw", loss: "mse" }), x: random(4, 3), y: random(4, 2) };
  },

  // It was never compiled, and its normalization was never adapted.
  bare: () => ({
    model: gb.sequential([layers.normalization({ inputShape: [2] }), layers.dense({ units: 2 })]),
    x: random(4, 2),
  }),
};

const [folder, ...names] = process.argv.slice(2);
mkdirSync(folder, { recursive: true });
gb.setDefaultDevice("cpu");
for (const name of names.length > 0 ? names : Object.keys(makers)) {
  gb.seed(1);
  const { model, x, y, epochs = 3 } = await makers[name]();
  if (y) {
    await model.fit(x, y, { epochs, validationSplit: 0.25, verbose: false });
    model.optimizer.lr /= 2;
  }
  await model.save(join(folder, `${name}.safetensors`), { metadata: { name, labels: `["é","b"]` } });
  writeFileSync(join(folder, `${name}.jsonl`), `${JSON.stringify({ x, y, ...await observe(model, x, y) })}\n`);
}
