// Ops that are long formulas, or are made of other ops.

import * as gb from "../../ops/mod.ts";
import { scan } from "../../ops/scan.ts";
import { type Case, forward, integers, normal, repeating, uniform, withBackward } from "../case.ts";

const odd = [7, 47];
const bools = integers(odd, 0, 2, "bool");
const padModes = ["reflect", "replicate", "circular"] as const;

export const compositeCases: readonly Case[] = [
  withBackward(
    "tan_asin_acos_atanh",
    [uniform(odd, -0.9, 0.9)],
    (x) => [gb.tan(x), gb.asin(x), gb.acos(x), gb.atanh(x)],
  ),
  withBackward("atan_sinh_cosh_asinh", [uniform(odd, -6, 6)], (x) => [gb.atan(x), gb.sinh(x), gb.cosh(x), gb.asinh(x)]),
  withBackward("acosh_reciprocal", [uniform(odd, 1.1, 20)], (x) => [gb.acosh(x), gb.reciprocal(x)]),
  withBackward(
    "hard_sigmoid_swish_mish",
    [uniform(odd, -6, 6)],
    (x) => [gb.hardSigmoid(x), gb.hardSwish(x), gb.mish(x)],
  ),
  withBackward("atan2", [integers(odd, -3, 4, "f32"), integers(odd, -3, 4, "f32")], gb.atan2),
  withBackward("mod", [uniform(odd, -50, 50), uniform([47], 0.5, 3)], (a, b) => [gb.mod(a, b), gb.mod(a, b.neg())]),
  forward("mod_large", [uniform(odd, -1e30, 1e30), uniform(odd, 1e-3, 3)], gb.mod),
  forward("mod_integers", [integers(odd, -99, 99, "i64"), integers(odd, 1, 9)], gb.mod),
  forward(
    "logic",
    [bools, bools],
    (a, b) => [gb.logicalNot(a), gb.logicalAnd(a, b), gb.logicalOr(a, b), gb.logicalXor(a, b)],
  ),
  forward("is_inf", [repeating(odd, [0, Infinity, NaN, -Infinity, 3e38])], gb.isInf),
  withBackward(
    "expm1_log2_log10_trunc",
    [uniform(odd, 0.1, 9)],
    (x) => [gb.expm1, gb.log2, gb.log10, gb.trunc].map((op) => op(x)),
  ),
  forward("floor_div", [uniform(odd, -50, 50), uniform([47], 0.5, 3)], gb.floorDiv),
  forward(
    "cumprod_long",
    [uniform([2, 2500], 0.98, 1.02), integers([70, 3], 1, 3, "i64")],
    (x, n) => [gb.cumprod(x, 1), gb.cumprod(n, 0)],
  ),
  forward("sort_search", [integers([2, 2500], -300, 300, "f32"), integers([2, 47], -300, 300, "f32")], (x, wanted) => {
    const { values, indices } = gb.sort(x);
    return [indices, gb.searchSorted(values, wanted), gb.median(x, 1)];
  }),
  withBackward("distances", [normal([70, 19]), normal([60, 19])], (a, b) => gb.cdist(gb.normalize(a), b)),
  withBackward(
    "ctc",
    [normal([3, 40, 7]), integers([3, 17], 1, 7), integers([3], 30, 41), integers([3], 0, 18)],
    (x, targets, inputLengths, targetLengths) => {
      return gb.ctc(x, targets, { inputLengths, targetLengths });
    },
  ),
  withBackward("prod_cumprod", [uniform([5, 13], -1.5, 1.5)], (x) => [gb.prod(x, 1), gb.cumprod(x, 1)]),
  withBackward("vector_norm", [normal([9, 33])], (x) => [2, 3, Infinity].map((p) => gb.norm(x, 1, { p }))),
  withBackward("top_k_smallest", [integers([37, 5], -9, 9, "f32")], (x) => {
    return Object.values(gb.topK(x, 6, { axis: 0, largest: false }));
  }),
  withBackward("tile_repeat", [normal([3, 5])], (x) => [gb.tile(x, [2, 3]), gb.repeat(x, 3, 1)]),
  withBackward(
    "tril_triu_eye",
    [normal([2, 5, 7])],
    (x) => [gb.tril(x, 1), gb.triu(x).add(gb.eye(5, 7, { device: x.device }))],
  ),
  withBackward("pad_modes", [normal([5, 7])], (x) => padModes.map((mode) => gb.pad(x, [[1, 2], [4, 0]], { mode }))),
  forward("scatter_set", [normal([7, 5]), integers([300, 5], 0, 7), normal([300, 5])], (x, ids, source) => {
    return gb.scatter(x, ids, source, 0);
  }),
  withBackward("scatter_max_min", [normal([7, 5]), integers([20, 5], 0, 7), normal([20, 5])], (x, ids, source) => {
    return (["max", "min"] as const).map((reduce) => gb.scatter(x, ids, source, 0, { reduce }));
  }),
  withBackward("boolean_mask", [normal([4, 9])], (x) => gb.booleanMask(x, [true, false, true, true])),
  withBackward("scan", [normal([5, 3, 7]), normal([3, 7]), normal([7, 7])], (xs, first, weights) => {
    return scan((h, x) => [h.matmul(weights).add(x).tanh(), h.sum(1)], first, xs);
  }),
  withBackward("einsum", [normal([3, 5, 5, 7]), normal([7, 3, 4])], (a, b) => gb.einsum("biij,jbk->kbi", a, b)),
  withBackward("conv3d", [normal([2, 5, 6, 7, 4]), normal([3, 2, 3, 2, 6])], (x, kernel) => {
    return gb.conv3d(x, kernel, { stride: [2, 1, 2], padding: "same", groups: 2 });
  }),
  withBackward("pool3d", [normal([2, 5, 6, 7, 3])], (x) => [gb.maxPool3d(x), gb.avgPool3d(x, { padding: "same" })]),
  withBackward(
    "grid_sample",
    [normal([2, 5, 7, 3]), uniform([2, 4, 6, 2], -1.3, 1.3)],
    (x, grid) => gb.gridSample(x, grid),
  ),
  withBackward(
    "resize_bicubic",
    [normal([2, 5, 13, 3])],
    (x) => gb.resize(x, [8, 5], { mode: "bicubic", antialias: true }),
  ),
  withBackward("fft", [normal([3, 30])], (x) => [gb.fft.irfft(gb.fft.rfft(x).square()), gb.fft.stft(x, { size: 8 })]),
  withBackward("linalg", [normal([2, 9, 5])], (x) => {
    const { q, r } = gb.linalg.qr(x);
    return [q, gb.linalg.inv(r), gb.linalg.svd(x).s];
  }),
  forward("fft_long", [normal([2, 1200])], gb.fft.rfft),
];
