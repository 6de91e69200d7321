// Shapes that take paths of the CPU backend which the other cases are too small to reach.

import * as gb from "../../ops/mod.ts";
import { type Case, forward, normal, repeating, withBackward } from "../case.ts";

export const cpuPathCases: readonly Case[] = [
  withBackward(
    "conv_2d_winograd",
    [normal([3, 19, 22, 40]), normal([3, 3, 40, 72]), normal([72])],
    (x, kernel, bias) => gb.conv2d(x, kernel, { padding: [[1, 0], [2, 1]] }).mul(0.05).add(bias).tanh(),
  ),
  withBackward(
    "conv_2d_winograd_small_tiles",
    [normal([24, 2, 2, 48]), normal([3, 3, 48, 48])],
    (x, kernel) => gb.conv2d(x, kernel, { padding: 1 }),
  ),
  withBackward("mul_mat_odd_depth_as_bf16", [normal([37, 1101], "bf16"), normal([1101, 83], "bf16")], gb.matmul),
  withBackward("mul_mat_wide_as_bf16", [normal([37, 70], "bf16"), normal([70, 700], "bf16")], gb.matmul),
  forward("mul_mat_vec_pairs_as_bf16", [normal([3, 2100], "bf16"), normal([21, 2100], "bf16")], gb.linear),
  withBackward(
    "mul_mat_id_crowded_as_bf16",
    [normal([330, 33], "bf16"), normal([3, 33, 19], "bf16"), repeating([330, 2], [2, 2, 2, 0, 2, 2, 2, 2, 2], "i32")],
    gb.expertMatmul,
  ),
  forward("mul_mat_batch_by_f16_rows", [normal([11, 1061]), normal([263, 1061], "f16")], gb.linear),
  withBackward("mul_mat_two_columns", [normal([700, 90]), normal([90, 2])], (a, b) => gb.matmul(a, b).sigmoid()),
  withBackward(
    "attention_few_heads_many_keys",
    [normal([1, 1, 40, 24]), normal([1, 1, 420, 24]), normal([1, 1, 420, 24])],
    (q, k, v) => gb.attention(q, k, v, { causal: true }),
  ),
  forward(
    "attention_one_query_in_pieces",
    [normal([1, 7, 1, 40]), normal([1, 1, 1100, 40], "bf16"), normal([1, 1, 1100, 40], "bf16")],
    (q, k, v) => gb.attention(q, k, v),
  ),
  forward(
    "map_transposed_and_broadcast",
    [normal([150, 77]), normal([77, 150]), normal([77, 1]), normal([150])],
    (a, b, rows, columns) => a.transpose().mul(rows.exp()).add(b).sub(columns.abs().sqrt()),
  ),
  forward("sum_rows_of_three", [normal([1500, 3]), normal([1500, 1])], (x, scales) => x.mul(scales).sum(1)),
  withBackward(
    "get_rows_wide_as_bf16",
    [normal([9, 70], "bf16"), repeating([600], [8, 0, 3, 3, 5], "i32")],
    (table, rows) => gb.take(table, rows),
  ),
];
