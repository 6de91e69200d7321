import * as gb from "../../ops/mod.ts";
import type { Shape } from "../../tensor/layout.ts";
import { type Case, integers, normal, withBackward } from "../case.ts";

function conv(
  name: string,
  images: Shape,
  kernel: Shape,
  options: gb.ConvOptions = {},
  dtype: "f32" | "f16" | "bf16" = "f32",
): Case {
  return withBackward(
    name,
    [normal(images, dtype), normal(kernel, dtype)],
    (x, weights) => gb.conv2d(x, weights, options),
  );
}

export const convolutionCases: readonly Case[] = [
  conv("conv_2d", [2, 14, 14, 16], [3, 3, 16, 32], { padding: 1 }),
  conv("conv_2d_unaligned", [3, 11, 9, 7], [3, 2, 7, 13], { padding: [[2, 0], [1, 3]] }),
  conv("conv_2d_pointwise", [2, 9, 9, 24], [1, 1, 24, 40]),
  conv("conv_2d_strided", [2, 15, 16, 8], [3, 3, 8, 16], { stride: 2, padding: "same" }),
  conv("conv_2d_sparse_stride", [2, 13, 13, 8], [1, 2, 8, 12], { stride: [2, 3] }),
  conv("conv_2d_dilated", [1, 17, 13, 8], [3, 3, 8, 8], { dilation: [2, 3], padding: 2 }),
  conv("conv_2d_one_channel", [5, 28, 28, 1], [3, 3, 1, 32]),
  conv("conv_2d_stem", [1, 40, 40, 3], [7, 7, 3, 16], { stride: 2, padding: 3 }),
  conv("conv_2d_groups", [2, 9, 9, 12], [3, 3, 4, 15], { groups: 3, padding: 1 }),
  conv("conv_2d_depthwise", [2, 12, 11, 20], [3, 3, 1, 20], { groups: 20, padding: "same", stride: [1, 2] }),
  conv("conv_2d_depth_multiplier", [2, 8, 8, 5], [5, 5, 1, 10], { groups: 5, padding: 2 }),
  conv("conv_2d_as_f16", [2, 9, 9, 16], [3, 3, 16, 24], { padding: 1 }, "f16"),
  conv("conv_2d_as_bf16", [2, 9, 9, 5], [3, 3, 5, 7], { stride: 2 }, "bf16"),
  withBackward("conv_2d_epilogue", [normal([2, 10, 10, 8]), normal([3, 3, 8, 8]), normal([8])], (x, kernel, bias) => {
    return gb.conv2d(x, kernel, { padding: 1 }).mul(0.1).add(bias).add(x).silu();
  }),
  withBackward(
    "conv_1d",
    [normal([3, 50, 6]), normal([5, 6, 9])],
    (x, kernel) => gb.conv1d(x, kernel, { stride: 2, dilation: 2, padding: "same" }),
  ),
  withBackward(
    "conv_transpose_2d",
    [normal([2, 6, 5, 8]), normal([4, 3, 6, 8])],
    (x, kernel) => gb.convTranspose2d(x, kernel, { stride: 2, padding: 1 }),
  ),
  withBackward(
    "im2col_1d",
    [normal([3, 29, 5])],
    (x) => gb.im2col1d(x, { kernelSize: 4, stride: 3, padding: 2, dilation: 2 }),
  ),
  // Few distinct values, so that most windows have a tie.
  withBackward("max_pool_2d", [integers([3, 13, 11, 20], 0, 5, "f32")], (x) => gb.maxPool2d(x, { poolSize: 2 })),
  withBackward(
    "max_pool_2d_overlapping",
    [integers([2, 13, 12, 7], -9, 0, "f32")],
    (x) => gb.maxPool2d(x, { poolSize: 3, stride: 2, padding: 1 }),
  ),
  withBackward(
    "max_pool_2d_as_f16",
    [normal([2, 7, 9, 3], "f16")],
    (x) => gb.maxPool2d(x, { poolSize: [2, 3], padding: "same" }),
  ),
  withBackward(
    "avg_pool_2d",
    [normal([2, 13, 12, 9])],
    (x) => [gb.avgPool2d(x), gb.avgPool2d(x, { poolSize: 3, stride: 2, padding: "same" })],
  ),
];
