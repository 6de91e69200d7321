// Training steps of sequence models.

import * as gb from "gabbro";
import { applyDense, dense, labels, norm, type Tensors, weight, type Workload } from "./workload.ts";

export const smallGpt = {
  blocks: 4,
  width: 128,
  heads: 4,
  context: 128,
  vocabulary: 256,
  batch: 16,
  dtype: "f32",
  optimizer: "adamw",
} as const;
export const gpt2 = {
  blocks: 12,
  width: 768,
  heads: 12,
  context: 1024,
  vocabulary: 50304,
  batch: 8,
  dtype: "bf16",
  optimizer: "adam",
} as const;

type GptSettings = Record<"blocks" | "width" | "heads" | "context" | "vocabulary" | "batch", number> & {
  dtype: gb.FloatDtype;
  optimizer: "adam" | "adamw";
};

type Block = (x: gb.Tensor) => gb.Tensor;

/** Pre-norm causal blocks. The output layer shares the token embedding. */
export function gpt(name: string, settings: GptSettings, wrapBlock = (block: Block): Block => block): Workload {
  const { blocks, width, heads, context, vocabulary, batch, dtype } = settings;
  const table = (rows: number) => gb.param(gb.randn([rows, width]).mul(0.02), { dtype });
  const layerNorm = (t: Tensors, name: string, x: gb.Tensor) =>
    gb.layerNorm(x, { weight: t[`${name}.weight`], bias: t[`${name}.bias`] });

  function applyBlock(t: Tensors, block: number, x: gb.Tensor): gb.Tensor {
    const projected = applyDense(t, `${block}.qkv`, layerNorm(t, `${block}.norm1`, x));
    const [q, k, v] = gb.split(projected, [width, width, width], -1)
      .map((part) => part.reshape([batch, context, heads, -1]).transpose([0, 2, 1, 3]));
    const attended = gb.attention(q, k, v, { causal: true }).transpose([0, 2, 1, 3]).reshape(x.shape);
    x = x.add(applyDense(t, `${block}.merge`, attended));
    return x.add(
      applyDense(t, `${block}.down`, applyDense(t, `${block}.up`, layerNorm(t, `${block}.norm2`, x)).gelu()),
    );
  }

  function logits(t: Tensors): gb.Tensor {
    let x = t.tokens.take(t.x).add(t.positions);
    for (let block = 0; block < blocks; block++) x = wrapBlock((x) => applyBlock(t, block, x))(x);
    return layerNorm(t, "final", x).matmul(t.tokens.transpose());
  }

  return {
    name,
    kind: "gpt",
    settings,
    gpuOnly: dtype !== "f32",
    tensors: () =>
      Object.assign(
        {
          x: labels([batch, context], vocabulary),
          y: labels([batch, context], vocabulary),
          tokens: table(vocabulary),
          positions: table(context),
        },
        norm("final", width, dtype),
        ...Array.from({ length: blocks }, (_, block) => ({
          ...norm(`${block}.norm1`, width, dtype),
          ...dense(`${block}.qkv`, width, 3 * width, dtype),
          ...dense(`${block}.merge`, width, width, dtype),
          ...norm(`${block}.norm2`, width, dtype),
          ...dense(`${block}.up`, width, 4 * width, dtype),
          ...dense(`${block}.down`, 4 * width, width, dtype),
        })),
      ),
    build(t, options) {
      const optimizer = gb[settings.optimizer]();
      return () => optimizer.minimize(() => gb.crossEntropy(logits(t), t.y), options);
    },
  };
}

export const llamaTrain = {
  blocks: 8,
  width: 1024,
  heads: 8,
  hidden: 3072,
  context: 2048,
  vocabulary: 32000,
  batch: 4,
} as const;

/** Causal blocks with RMS norm, RoPE and a gated MLP, in bf16. Nothing has a bias, and no weight is shared. */
export function llama(name: string, settings: Record<keyof typeof llamaTrain, number>): Workload {
  const { blocks, width, heads, hidden, context, vocabulary, batch } = settings, dtype = "bf16";
  const scale = () => gb.param(gb.ones([width]), { dtype });
  const rmsNorm = (t: Tensors, name: string, x: gb.Tensor) => gb.rmsNorm(x, { weight: t[`${name}.weight`] });

  function applyBlock(t: Tensors, block: number, x: gb.Tensor, positions: gb.Tensor): gb.Tensor {
    const project = (name: string, from: gb.Tensor) => from.matmul(t[`${block}.${name}.kernel`]);
    const first = rmsNorm(t, `${block}.norm1`, x);
    const [q, k, v] = ["q", "k", "v"]
      .map((name) => project(name, first).reshape([batch, context, heads, -1]).transpose([0, 2, 1, 3]));
    const attended = gb.attention(gb.rope(q, positions), gb.rope(k, positions), v, { causal: true });
    x = x.add(project("merge", attended.transpose([0, 2, 1, 3]).reshape(x.shape)));
    const second = rmsNorm(t, `${block}.norm2`, x);
    return x.add(project("down", project("gate", second).silu().mul(project("up", second))));
  }

  function logits(t: Tensors): gb.Tensor {
    const positions = gb.arange(context);
    let x = t.tokens.take(t.x);
    for (let block = 0; block < blocks; block++) x = applyBlock(t, block, x, positions);
    return rmsNorm(t, "final", x).matmul(t["head.kernel"]);
  }

  return {
    name,
    kind: "llama",
    settings: { ...settings, dtype },
    gpuOnly: batch * context > 1024,
    tensors: () =>
      Object.assign(
        {
          x: labels([batch, context], vocabulary),
          y: labels([batch, context], vocabulary),
          tokens: gb.param(gb.randn([vocabulary, width]), { dtype }),
          "final.weight": scale(),
          "head.kernel": weight([width, vocabulary], dtype),
        },
        ...Array.from({ length: blocks }, (_, block) => ({
          [`${block}.norm1.weight`]: scale(),
          ...Object.fromEntries(
            ["q", "k", "v", "merge"].map((name) => [`${block}.${name}.kernel`, weight([width, width], dtype)]),
          ),
          [`${block}.norm2.weight`]: scale(),
          [`${block}.gate.kernel`]: weight([width, hidden], dtype),
          [`${block}.up.kernel`]: weight([width, hidden], dtype),
          [`${block}.down.kernel`]: weight([hidden, width], dtype),
        })),
      ),
    build(t) {
      const optimizer = gb.adam();
      return () => optimizer.minimize(() => gb.crossEntropy(logits(t), t.y));
    },
  };
}

/** A recommender's step: few rows of a large table, which plain SGD updates alone. */
export function embedding(rows = 1_000_000, width = 64, batch = 1024): Workload {
  return {
    name: rows === 1_000_000 ? "embedding" : `embedding ${rows}x${width} batch ${batch}`,
    kind: "embedding",
    settings: { optimizer: "sgd" },
    tensors: () => ({
      x: labels([batch], rows),
      y: labels([batch], 2),
      tokens: gb.param(gb.randn([rows, width])),
      ...dense("head", width, 2),
    }),
    build(t) {
      const optimizer = gb.sgd({ lr: 0.1 });
      return () => optimizer.minimize(() => gb.crossEntropy(applyDense(t, "head", t.tokens.take(t.x)), t.y));
    },
  };
}

export function lstm(batch = 32, units = 128, steps = 100): Workload {
  const vocabulary = 5000, features = 64;
  let layer: gb.Layer;
  return {
    name: batch === 32 && units === 128 ? "lstm" : `lstm batch ${batch} units ${units}`,
    kind: "lstm",
    settings: {},
    tensors() {
      layer = gb.layers.lstm({ units });
      layer.apply(gb.zeros([1, 1, features]));
      const [input, recurrent, bias] = Object.values(layer.weights());
      return {
        x: labels([batch, steps], vocabulary),
        y: labels([batch], 2),
        tokens: gb.param(gb.randn([vocabulary, features])),
        "input.kernel": input,
        "recurrent.kernel": recurrent,
        "input.bias": bias,
        ...dense("head", units, 2),
      };
    },
    build(t) {
      const optimizer = gb.adam();
      return () =>
        optimizer.minimize(() => gb.crossEntropy(applyDense(t, "head", layer.apply(t.tokens.take(t.x))), t.y));
    },
  };
}
