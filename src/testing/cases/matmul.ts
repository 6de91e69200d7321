import * as gb from "../../ops/mod.ts";
import { type Case, forward, integers, normal, withBackward } from "../case.ts";

export const matmulCases: readonly Case[] = [
  withBackward("mul_mat", [normal([32, 64]), normal([64, 48])], gb.matmul),
  withBackward("mul_mat_batched", [normal([3, 2, 17, 24]), normal([3, 2, 24, 9])], gb.matmul),
  withBackward(
    "mul_mat_broadcast",
    [normal([4, 1, 13, 20]), normal([3, 20, 11]), normal([11, 6])],
    (a, b, c) => a.matmul(b).matmul(c),
  ),
  forward("mul_mat_f16", [normal([19, 70]), normal([70, 45], "f16")], gb.matmul),
  forward("mul_mat_bf16", [normal([19, 70], "bf16"), normal([70, 45])], gb.matmul),
  withBackward("mul_mat_large", [normal([256, 384]), normal([384, 256])], gb.matmul),
  withBackward("mul_mat_unaligned", [normal([131, 77]), normal([77, 203])], gb.matmul),
  withBackward("mul_mat_noncont", [normal([50, 90]), normal([66, 47])], (a, b) => [
    a.slice([1, 3], [48, 44]).matmul(b.slice([2, 5], [61, 46]).transpose()),
    a.slice([0, 0], [null, null], [2, 3]).transpose().matmul(b.slice([25], [0], [-1])),
  ]),
  withBackward("mul_mat_long_k", [normal([9, 6007]), normal([6007, 21])], gb.matmul),
  withBackward(
    "mul_mat_epilogue",
    [normal([45, 33]), normal([33, 70]), normal([70]), normal([45, 70])],
    (x, w, bias, residual) => {
      return x.matmul(w).mul(0.2).add(bias).gelu().add(residual);
    },
  ),
  withBackward("mul_mat_id", [normal([21, 32]), normal([5, 32, 19]), integers([21, 2], 0, 5)], gb.expertMatmul),
  withBackward("mul_mat_id_vec", [normal([1, 32]), normal([5, 32, 19]), integers([1, 2], 0, 5)], gb.expertMatmul),
  withBackward(
    "mul_mat_vec",
    [normal([130, 301]), normal([301]), normal([130])],
    (matrix, right, left) => [matrix.matmul(right), left.matmul(matrix)],
  ),
  withBackward(
    "mul_mat_vec_p021",
    [normal([37, 4, 64]), normal([4, 64, 1])],
    (matrix, vector) => matrix.transpose([1, 0, 2]).matmul(vector),
  ),
  withBackward(
    "mul_mat_vec_nc",
    [normal([4, 40, 80]), normal([4, 61, 1])],
    (matrix, vector) => matrix.slice([0, 3, 5], [4, 38, 66]).matmul(vector),
  ),
  forward("mul_mat_integers", [integers([9, 33], -128, 128, "i8"), integers([33, 7], -1000, 1000)], gb.matmul),
  ...(["f16", "bf16"] as const).flatMap((dtype) => [
    withBackward(`mul_mat_as_${dtype}`, [normal([128, 96], dtype), normal([96, 160], dtype)], gb.matmul),
    withBackward(`mul_mat_unaligned_as_${dtype}`, [normal([2, 67, 35], dtype), normal([2, 35, 41], dtype)], gb.matmul),
  ]),
];
