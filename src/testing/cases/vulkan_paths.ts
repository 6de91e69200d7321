// Sizes and layouts that take a path of their own in the Vulkan backend.

import * as gb from "../../ops/mod.ts";
import { scan } from "../../ops/scan.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { type Case, forward, type Input, integers, normal, repeating, withBackward } from "../case.ts";
import { linearCase } from "./quantized.ts";

const halves = ["f16", "bf16"] as const;

const products: Case[] = [
  // The widest tiles, with ragged edges, in all three orientations.
  withBackward("mul_mat_wide_tiles", [normal([1500, 36]), normal([36, 1404])], gb.matmul),
  withBackward("mul_mat_few_columns", [normal([3000, 64]), normal([64, 3])], gb.matmul),
  withBackward("mul_mat_few_rows", [normal([3, 300]), normal([300, 1000])], gb.matmul),
  forward("mul_mat_split_batched", [normal([3, 9, 6000]), normal([3, 6000, 10]), normal([10])], (a, b, bias) => {
    return gb.relu(gb.add(gb.matmul(a, b), bias));
  }),
  withBackward("mul_mat_vec_long", [normal([1, 30_000]), normal([30_000, 12])], gb.matmul),
  // Large enough to be split into planes where a device does that, with and without whole quads.
  withBackward("mul_mat_planes", [normal([700, 328]), normal([328, 900])], gb.matmul),
  withBackward("mul_mat_planes_odd", [normal([2, 411, 333]), normal([333, 517])], gb.matmul),
  // The map takes three blocks of a small product's columns, and the product is kept too.
  forward("mul_mat_small_chained", [normal([7, 37]), normal([37, 57]), normal([57])], (x, w, bias) => {
    const gates = gb.tanh(gb.add(gb.matmul(x, w), bias)), [a, b, c] = gb.split(gates, [19, 19, 19], 1);
    return [gates, a.mul(b).add(c)];
  }),
  ...halves.flatMap((dtype) => [
    withBackward(`mul_mat_tiled_as_${dtype}`, [normal([520, 264], dtype), normal([264, 392], dtype)], gb.matmul),
    withBackward(`mul_mat_odd_as_${dtype}`, [normal([67, 1001], dtype), normal([1001, 45], dtype)], gb.matmul),
  ]),
  // Large enough for its lines to be copied to whole quads.
  withBackward("mul_mat_padded_as_f16", [normal([515, 523], "f16"), normal([523, 517], "f16")], gb.matmul),
  // Tiles whose side is no power of two, and an epilogue that reads ahead.
  forward(
    "mul_mat_deep_tiles_as_bf16",
    [normal([2104, 136], "bf16"), normal([136, 1528], "bf16"), normal([2104, 1528], "bf16")],
    (a, b, residual) => gb.add(gb.matmul(a, b), residual),
  ),
  linearCase("wide_tiles", 530, 1028, 256, "iq4_xs"),
];

const streams: Case[] = [
  forward("mul_mat_vec_split_q3_k_quantized", [normal([1, 66_304]), normal([3, 66_304])], (x, w) => {
    return gb.linear(x, gb.quantize(w, "q3_k"));
  }),
  // Two passes over the weights, the second with a row to spare, in several steps.
  forward("mul_mat_streamed_q5_0_quantized", [normal([7, 1184], "f16"), normal([403, 1184])], (x, w) => {
    return gb.linear(x, gb.quantize(w, "q5_0"));
  }),
  forward("mul_mat_streamed_f16", [normal([4, 416]), normal([68, 424], "f16")], (x, stored) => {
    const w = stored.slice([1, 8], [68, 408]), rows = x.slice([1, 4], [4, 404]);
    return [gb.linear(rows, w), w.matmul(rows.slice([2], [3]).transpose())];
  }),
  // One launch takes the norm, both halves of the product and their gate.
  forward("mul_mat_vec_chained_quantized", [normal([2, 768]), normal([768]), normal([74, 768])], (x, weight, w) => {
    const [gate, up] = gb.split(gb.linear(gb.rmsNorm(x, { weight }), gb.quantize(w, "q4_k")), [37, 37], 1);
    return gate.silu().mul(up);
  }),
];

/** Most rows choose expert 3, and none chooses 0, 2 or 5. */
const skewed = (tokens: number): Input => repeating([tokens, 2], [3, 1, 3, 3, 3, 3, 4, 3, 3, 3, 1], "i32");

const experts: Case[] = [
  withBackward("mul_mat_id_skewed", [normal([701, 36]), normal([6, 36, 260]), skewed(701)], gb.expertMatmul),
  // The gradient of so few weights is split among workgroups.
  withBackward("mul_mat_id_long", [normal([5003, 2, 7]), normal([6, 7, 5]), skewed(5003)], gb.expertMatmul),
  withBackward(
    "mul_mat_id_as_bf16",
    [normal([150, 72], "bf16"), normal([6, 72, 136], "bf16"), skewed(150)],
    gb.expertMatmul,
  ),
  forward("mul_mat_id_vec_bf16", [normal([2, 80]), normal([6, 21, 80], "bf16"), skewed(2)], (x, stored, ids) => {
    return gb.expertMatmul(x, stored.transpose([0, 2, 1]), ids);
  }),
];

const windows: Case[] = [
  // Stride and dilation share a factor along one axis, so some phases of the input's gradient have no tap.
  withBackward("conv_2d_phases", [normal([2, 17, 19, 4]), normal([3, 2, 4, 8])], (x, kernel) => {
    return gb.conv2d(x, kernel, { stride: [2, 3], dilation: 2, padding: [[1, 2], [3, 0]] });
  }),
  // Large enough for Winograd's method on a small device, and on a large one. A small device splits the second's batch.
  ...[[3, 15, 18, 64, 68], [10, 27, 30, 128, 132]].map(([batch, height, width, inputs, outputs]) =>
    withBackward(
      `conv_2d_transformed_${inputs}`,
      [normal([batch, height, width, inputs]), normal([3, 3, inputs, outputs]), normal([outputs])],
      (x, kernel, bias) => gb.add(gb.conv2d(x, kernel, { padding: [[3, 0], [1, 1]] }), bias),
    )
  ),
  withBackward("conv_2d_depthwise_odd", [normal([3, 21, 17, 5]), normal([5, 4, 1, 5])], (x, kernel) => {
    return gb.conv2d(x, kernel, { stride: 2, groups: 5, padding: "same" });
  }),
  withBackward("conv_2d_strided_as_bf16", [normal([2, 14, 14, 16], "bf16"), normal([3, 3, 16, 24], "bf16")], (x, w) => {
    return gb.conv2d(x, w, { stride: 2, padding: 1 });
  }),
  // Large enough for its pixels to be filled out to whole fours, on matrix units.
  withBackward("conv_2d_stem_as_f16", [normal([5, 90, 94, 3], "f16"), normal([7, 7, 3, 68], "f16")], (x, w) => {
    return gb.conv2d(x.detach(), w.mul(1 / 64), { stride: 2, padding: 3 });
  }),
  withBackward("max_pool_2d_wide_ties", [integers([2, 23, 23, 8], 0, 3, "f32")], (x) => {
    return gb.maxPool2d(x, { poolSize: [7, 5], stride: 3, padding: "same" });
  }),
];

const attention: Case[] = [
  withBackward(
    "attention_planes",
    [[9, 8, 130, 72], [9, 4, 157, 72], [9, 4, 157, 56]].map((shape) => normal(shape)),
    (q, k, v) => {
      return gb.attention(q, k, v, { causal: true, softcap: 5 });
    },
  ),
  withBackward("attention_tall_tiles", Array(3).fill(normal([6, 12, 130, 32])), (q, k, v) => gb.attention(q, k, v)),
  withBackward(
    "attention_wide_masked_as_bf16",
    [...[75, 100, 100].map((steps) => normal([1, 2, steps, 120], "bf16")), integers([75, 100], 0, 2, "bool")],
    (q, k, v, mask) => gb.attention(q, k, v, { mask, causal: true }),
  ),
  withBackward("attention_long_as_f16", [200, 333, 333].map((n) => normal([1, 2, n, 40], "f16")), (q, k, v) => {
    return gb.attention(q, k, v, { causal: true });
  }),
  forward(
    "attention_streamed_in_parts",
    [
      normal([2, 7, 1, 80]),
      normal([2, 1, 777, 80], "f16"),
      normal([2, 1, 777, 24], "f16"),
      repeating([2], [701, 9], "i32"),
    ],
    (q, k, v, lengths) => gb.attention(q, k, v, { lengths, window: 500 }),
  ),
  // One tile of queries, whose keys are split forward and backward.
  withBackward(
    "attention_split_keys",
    [normal([1, 2, 7, 13]), normal([1, 1, 601, 13]), normal([1, 1, 601, 6]), normal([7, 601])],
    (q, k, v, mask) => gb.attention(q, k, v, { mask: mask.detach() }),
  ),
  withBackward(
    "attention_split_queries",
    [normal([1, 3, 190, 20]), normal([1, 1, 21, 20]), normal([1, 1, 21, 20])],
    (q, k, v) => gb.attention(q, k, v, { softcap: 2 }),
  ),
  withBackward(
    "attention_sliced",
    [normal([2, 2, 45, 252]), normal([2, 2, 51, 252]), normal([2, 2, 51, 72])],
    (q, k, v) => gb.attention(q, k, v, { causal: true }),
  ),
  // Heads enough for a large GPU's largest tiles, too wide for one launch's sums, with scores that raise the pivots.
  withBackward(
    "attention_many_wide_heads_as_bf16",
    [[3, 30, 70, 200], [3, 30, 99, 200], [3, 30, 99, 248]].map((shape) => normal(shape, "bf16")),
    (q, k, v) => gb.attention(q, k, v, { scale: 0.4 }),
  ),
  // Enough rows that a large GPU with matrix units stores the scores' gradients.
  withBackward(
    "attention_stored_as_f16",
    [[4, 6, 350, 72], [4, 2, 361, 72], [4, 2, 361, 56]].map((shape) => normal(shape, "f16")),
    (q, k, v) => gb.attention(q, k, v, { lengths: [361, 0, 355, 97], window: 37 }),
  ),
];

const loopInputs = [normal([41, 6, 20]), normal([6, 20]), normal([20, 20])];

const loops: Case[] = [
  // A workgroup takes each row through all the steps, in more than one launch on a software device.
  forward("scan_by_rows", loopInputs, (xs, first, weights) => {
    return scan((h, x) => [h.matmul(weights).mul(0.1).add(x).tanh(), h], first, xs);
  }),
  // It cannot where a row reads another: in the product, or in what follows it.
  forward("scan_across_rows", loopInputs, (xs, first, weights) => {
    const steps = [(h: Tensor) => gb.flip(h, 0).matmul(weights), (h: Tensor) => h.matmul(weights).add(gb.flip(h, 0))];
    return steps.flatMap((step) => scan((h, x) => [step(h).mul(0.1).add(x).tanh(), h], first, xs));
  }),
];

const others: Case[] = [
  // Quads, then a tail whose elements share a word.
  forward("map_bytes_with_tail", [integers([4099], -128, 128, "i8"), integers([4099], 0, 256, "u8")], (a, b) => {
    return [gb.mul(a, a), gb.less(a, b), gb.concat([b, b, b], 0)];
  }),
  forward("map_transposed", [normal([3, 45, 52]), normal([3, 52, 45])], (a, b) => {
    return [gb.add(a, b.transpose([0, 2, 1])), gb.add(b, a.transpose([0, 2, 1]))];
  }),
  // Fours of small elements that start anywhere in a word.
  forward("map_unaligned_as_f16", [normal([70, 67], "f16"), integers([70, 67], -128, 128, "i8")], (x, bytes) => {
    const [a, b] = [x, bytes].map((each) => each.slice([0, 1], [null, -2]));
    return gb.pad(a.add(b), [[0, 0], [2, 1]]);
  }),
  forward("map_in_steps", [normal([388, 377])], (x) => [x.mul(3), x.transpose().neg()]),
  forward("reduce_transposed", [normal([3001, 37])], (x) => {
    return [x.transpose().sum(1), x.transpose().argMax(1), x.reshape([37, 3001]).transpose().sum(0)];
  }),
  forward("reduce_mixed_layouts", [normal([301, 299]), normal([299, 301])], (a, b) => a.transpose().mul(b).sum(1)),
  forward("map_transposed_pairs", [normal([45, 53, 2])], (x) => x.transpose([1, 0, 2]).neg()),
  forward("arg_max_split", [integers([2, 50_001, 3], 0, 999, "f32")], (x) => [gb.argMax(x, 1), gb.argMin(x)]),
  forward("reduce_i64_split", [repeating([100_003], [2 ** 40, -3, 2 ** 33, -(2 ** 39)], "i64")], (x) => {
    return [gb.sum(x), gb.max(x), gb.min(x)];
  }),
  withBackward("soft_max_long_rows", [normal([3, 40_001])], (x) => [gb.softmax(x), gb.layerNorm(x)]),
  forward("scatter_few_steps", [normal([3, 9, 5]), integers([3, 14, 5], 0, 9), normal([3, 14, 5])], (x, at, source) => {
    return gb.scatter(x, at, source, 1);
  }),
  forward("top_k_of_many", [integers([2, 9001], 0, 500, "f32")], (x) => gb.topK(x, 40).indices),
  forward("top_k_merged", [integers([3, 5000], 0, 500, "f32")], (x) => Object.values(gb.topK(x, 300))),
  forward("top_k_radix", [integers([3, 190_001], -40_000, 40_000, "f32")], (x) => gb.topK(x, 150_000).indices),
  // Small integers share digits, and special values lie at the ends.
  forward("sort_in_one_tile", [integers([3, 1301], 0, 500, "f32"), normal([3, 1301])], (few, x) => {
    const special = gb.where(few.less(9), few.sub(4).div(0), x.mul(few.greater(20)));
    return [gb.argSort(few), gb.argSort(special, { descending: true })];
  }),
  // Each column has indices of its own, of more than one digit. One index fills most of a tile.
  forward(
    "scatter_by_tiles",
    [normal([2, 300, 3]), integers([2, 8001, 3], -900, 300), normal([2, 8001, 3])],
    (x, at, y) => [gb.scatter(x, at.relu(), y, 1), gb.scatterAdd(x, at.relu(), y, 1)],
  ),
  forward(
    "scatter_sorted",
    [normal([2, 300, 2]), integers([2, 40_001, 2], 0, 300), normal([2, 40_001, 2])],
    (x, at, y) => {
      return [gb.scatter(x, at, y, 1), gb.scatterAdd(x, at, y, 1)];
    },
  ),
  withBackward("get_rows_many_repeats", [normal([7, 20]), integers([17_000], 0, 7)], (x, ids) => gb.take(x, ids)),
  forward("scatter_add_histogram", [normal([50]), integers([5000], 0, 50), normal([5000])], (x, bins, values) => {
    return gb.scatterAdd(x, bins, values);
  }),
];

/** In one pass, in several, and as a convolution. */
const transforms: Case[] = [1560, 15_600, 1021].map((length) =>
  forward(`fft_of_${length}`, [normal([3, length])], (x) => {
    const spectrum = gb.fft.rfft(x);
    return [spectrum, gb.fft.irfft(spectrum, length)];
  })
);

export const vulkanPathCases: readonly Case[] = [
  ...products,
  ...streams,
  ...experts,
  ...windows,
  ...attention,
  ...loops,
  ...transforms,
  ...others,
];
