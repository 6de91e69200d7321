// The kernels of a language model: attention over a cache, and products with quantised weights or with experts.

import * as gb from "gabbro";
import type { Tensors, Workload } from "./workload.ts";

/** Each of 16 layers has its own cache, and takes the output of the last as its query. */
export function oneQuery(keys = 4096, heads = 32, keyHeads = 8, width = 64): Workload {
  const repeats = 16, dtype = "f16", cache = [repeats, keyHeads, keys, width];
  return {
    name: `attention 1 query on ${keys} keys`,
    kind: "one_query",
    settings: { dtype, layers: repeats },
    bytes: 2 * 2 * keyHeads * keys * width,
    repeats,
    // With values this large, an average of them is a query that still prefers some keys.
    tensors: () => ({
      query: gb.randn([heads, 1, width], { dtype }),
      keys: gb.randn(cache, { dtype }).reshape([-1, keys, width]),
      values: gb.randn(cache).mul(Math.sqrt(keys) / 3).cast(dtype).reshape([-1, keys, width]),
    }),
    build: (t) => () => {
      const [k, v] = [t.keys, t.values].map((all) => gb.split(all.reshape(cache), Array(repeats).fill(1)));
      return k.reduce((q, _, layer) => gb.attention(q, k[layer], v[layer]), t.query.unsqueeze(0));
    },
  };
}

const scaledMatrix = (outputs: number, inputs: number): gb.Tensor => gb.randn([outputs, inputs]).mul(inputs ** -0.5);

/** Copies of one Q4_K matrix that no cache holds. Each product takes its row from the last one's result. */
export function oneRow(outputs = 14336, inputs = 4096, totalBytes = 1e9): Workload {
  const bytes = outputs * inputs / 256 * 144, repeats = Math.ceil(totalBytes / bytes);
  const chain = (x: gb.Tensor, matrices: (gb.Tensor | gb.Quantized)[]): gb.Tensor =>
    matrices.reduce((y: gb.Tensor, w) => gb.linear(y.slice([0, 0], [1, inputs]), w), x);
  let blocks: gb.Quantized;
  return {
    name: `linear 1x${inputs}x${outputs} q4_k`,
    settings: {},
    // Copies are made by moving the blocks to the device.
    gpuOnly: true,
    bytes,
    repeats,
    tensors: () => ({
      x: gb.randn([1, inputs]),
      w: scaledMatrix(outputs, inputs).to("cpu"),
      // Reading and writing it moves as many bytes as the products read.
      copied: gb.randn([Math.ceil(repeats * bytes / 8)]),
    }),
    build({ x, w }) {
      blocks = gb.quantize(w, "q4_k");
      const copies = Array.from({ length: repeats }, () => blocks.to(x.device));
      return () => chain(x, copies);
    },
    expected: ({ x }) => chain(x, Array(repeats).fill(blocks.dequantize().to(x.device))),
    yardstick: { name: "copy", build: ({ copied }) => () => copied.neg() },
  };
}

export function manyRows(format: gb.QuantizedFormat, rows = 256, size = 4096): Workload {
  let blocks: gb.Quantized;
  return {
    name: `linear ${rows}x${size}x${size} ${format}`,
    settings: {},
    flops: 2 * rows * size * size,
    repeats: 1,
    tensors: () => ({ x: gb.randn([rows, size]), w: scaledMatrix(size, size) }),
    build({ x, w }) {
      blocks = gb.quantize(w, format);
      return () => gb.linear(x, blocks);
    },
    expected: ({ x }) => gb.linear(x, blocks.dequantize()),
    yardstick: { name: "dense", build: ({ x, w }) => () => gb.linear(x, w) },
  };
}

/** Each token goes to two experts, chosen at random. */
export function experts(dtype: gb.FloatDtype = "f32", tokens = 4096, count = 64, size = 1024): Workload {
  const dense = ({ x, w }: Tensors, expert: number): gb.Tensor => x.matmul(w.slice([expert], [expert + 1]).squeeze(0));
  return {
    name: `experts 2 of ${count}${dtype === "f32" ? "" : ` ${dtype}`}`,
    settings: { dtype },
    flops: 2 * 2 * tokens * size * size,
    repeats: 1,
    tensors: () => ({
      x: gb.randn([tokens, size], { dtype }),
      w: gb.randn([count, size, size], { dtype }),
      ids: gb.topK(gb.rand([tokens, count]), 2).indices,
    }),
    build: ({ x, w, ids }) => () => gb.expertMatmul(x, w, ids),
    expected(t) {
      const result = gb.zeros([tokens, 2, size], { dtype });
      for (let expert = 0; expert < count; expert++) {
        const isChosen = (): gb.Tensor => t.ids.equal(expert).unsqueeze(2);
        gb.scope(() => void result.assign(gb.where(isChosen(), dense(t, expert).unsqueeze(1), result)));
      }
      return result;
    },
    yardstick: { name: "dense", flops: 2 * tokens * size * size, build: (t) => () => dense(t, 0) },
  };
}
