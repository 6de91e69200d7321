// Seeded random models and training settings. The same seed gives the same ones in any process.

import * as gb from "gabbro";

const { layers } = gb;

/** Choices from a generator of their own, so that they leave Gabbro's random stream alone. */
export function chooser(seed: number) {
  let state = Math.imul(seed + 1, 0x9e3779b1);
  const below = (count) => {
    state = Math.imul(state ^ state >>> 15, 0x2c1b3c6d) + 0x297a2d39 | 0;
    return Math.floor((Math.imul(state ^ state >>> 13, 0x85ebca6b) >>> 0) / 2 ** 32 * count);
  };
  return { below, pick: (...items) => items[below(items.length)], chance: (share = 0.5) => below(1000) < share * 1000 };
}

/** A layer that keeps the shape `[n, 4]`, or `[n, steps, 4]`. */
export function randomLayer({ pick }, isSequence = false) {
  const anywhere = [
    () => layers.dense({ units: 4, activation: pick("relu", "tanh", "gelu", gb.sin), useBias: pick(true, false) }),
    () => layers.dropout({ rate: pick(0.1, 0.4) }),
    () => layers.batchNorm({ momentum: pick(0.1, 0.5) }),
    () => pick(layers.layerNorm, layers.rmsNorm)({ eps: pick(1e-5, 1e-2) }),
    () => gb.sequential([layers.dense({ units: 4 }), layers.dropout({ rate: 0.2 })]),
  ];
  const forSequences = [
    () => layers.conv1d({ filters: 4, kernelSize: 2, padding: pick("same", "causal") }),
    () => pick(layers.gru, layers.lstm)({ units: 4, returnSequences: true }),
    () => layers.multiHeadAttention({ numHeads: 2, keyDim: 2, causal: pick(true, false) }),
  ];
  return pick(...anywhere, ...isSequence ? forSequences : [])();
}

/**
 * A model from `[n, 4]` or `[n, 3, 4]` to `[n, 2]`, with residual links, shared layers and frozen parts. `extra` is a
 * layer that keeps the shape, to go somewhere in it.
 */
export function randomModel(choose, extra?) {
  const { below, chance } = choose, isSequence = chance(0.4);
  const chain = Array.from({ length: 2 + below(3) }, () => randomLayer(choose, isSequence));
  if (extra) chain.splice(below(chain.length + 1), 0, chance(0.3) ? gb.sequential([extra]) : extra);
  if (chance(0.3)) chain.push(chain[0]);
  const input = gb.input({ shape: isSequence ? [3, 4] : [4] });
  let x = chain.reduce((x, layer) => chance(0.3) ? layers.add().apply([x, layer.apply(x)]) : layer.apply(x), input);
  if (isSequence) x = layers.globalAvgPool1d().apply(x);
  const model = gb.model({ inputs: input, outputs: layers.dense({ units: 2, name: "head" }).apply(x) });
  if (chance(0.3)) chain[below(chain.length)].trainable = false;
  const weights = Object.values(model.weights()).slice(0, -1);
  if (chance(0.3)) weights[below(weights.length)].requiresGrad = false;
  return model;
}

export function randomCompile({ pick, chance }, model, device = "cpu") {
  const groups = chance(0.3) ? [{ params: model.layer("head").weights(), lr: 0.03, weightDecay: 0.1 }] : [];
  const optimizer = pick(gb.adam, gb.adamw, gb.rmsprop, (options) => gb.sgd({ ...options, momentum: 0.8 }));
  return model.compile({
    optimizer: optimizer({ lr: pick(0.01, 0.05), groups }),
    loss: "mse",
    metrics: ["mae"],
    clipNorm: pick(undefined, 1),
    dtype: pick(undefined, undefined, "f16", "bf16"),
    device,
  });
}
