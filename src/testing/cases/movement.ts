// Views, joins, gathers and scatters.

import * as gb from "../../ops/mod.ts";
import { type Case, forward, integers, normal, withBackward } from "../case.ts";

export const movementCases: readonly Case[] = [
  withBackward("permute_cont", [normal([5, 33, 6, 7])], (x) => x.transpose([2, 0, 3, 1])),
  forward("transpose_large", [normal([257, 130])], (x) => x.transpose()),
  withBackward(
    "slice",
    [normal([9, 11, 13])],
    (x) => [x.slice([1, 3, 3], [8, null, 12], [3, 2, 1]), x.slice([-1], [null], [-2])],
  ),
  withBackward("flip_broadcast", [normal([6, 1, 9])], (x) => x.flip([0, 2]).broadcastTo([2, 6, 5, 9])),
  withBackward("concat", [normal([4, 3, 5]), normal([4, 8, 5]), normal([4, 1, 5])], (...parts) => gb.concat(parts, 1)),
  withBackward(
    "split_stack",
    [normal([7, 30])],
    (x) => gb.stack(gb.split(x, [10, 10, 10], 1).map((part) => part.exp()), -1),
  ),
  withBackward("pad", [normal([3, 5, 7])], (x) => gb.pad(x, [[0, 1], [2, 0], [3, 3]], { value: -2 })),
  // Elements narrower than a word, read and written at odd places.
  ...(["f16", "bf16", "i8", "u8", "bool", "i64"] as const).map((dtype) =>
    forward(`odd_views_${dtype}`, [integers([9, 23], 0, dtype === "bool" ? 2 : 100, dtype)], (x) => [
      x.reshape([-1]).slice([3], [200]),
      gb.concat([x.slice([0, 1], [9, 4]), x.flip(1), x.slice([0, 5], [9, 6])], 1),
      gb.pad(x.transpose(), [[1, 0], [1, 1]], { value: 1 }),
      x.take([8, 0, 3], 1),
    ])
  ),
  withBackward("get_rows", [normal([37, 20]), integers([6, 50], -37, 37)], (table, ids) => table.take(ids)),
  withBackward(
    "get_rows_large",
    [normal([1500, 64]), integers([2100], 0, 1500, "i64")],
    (table, ids) => table.take(ids),
  ),
  withBackward("take_inner_axis", [normal([5, 9, 3]), integers([14], 0, 9, "u8")], (x, ids) => x.take(ids, 1)),
  withBackward("gather", [normal([6, 11, 5]), integers([6, 17, 4], 0, 11)], (x, ids) => x.gather(ids, 1)),
  withBackward(
    "scatter_add",
    [normal([7, 5]), integers([300, 5], 0, 7), normal([300, 5])],
    (x, ids, source) => gb.scatterAdd(x, ids, source, 0),
  ),
  ...(["i32", "i64"] as const).map((dtype) =>
    forward(`scatter_add_${dtype}`, [
      integers([3, 9], 0, 9, dtype),
      integers([3, 40], 0, 9),
      integers([3, 40], -1e8, 1e8, dtype),
    ], (x, ids, source) => {
      return gb.scatterAdd(x, ids, source, 1);
    })
  ),
  ...(["f32", "f16", "u8"] as const).map((dtype) =>
    forward(`assign_range_${dtype}`, [
      integers([3, 12, 5], 0, 99, dtype),
      integers([3, 3, 5], 0, 99, dtype),
      integers([], 1, 9),
    ], (x, patch, start) => {
      return x.detach().assign(patch, { axis: 1, start });
    })
  ),
  forward("one_hot", [integers([5, 9], 0, 13)], (ids) => gb.oneHot(ids, 13, { dtype: "f32" })),
  withBackward(
    "resize",
    [normal([2, 5, 7, 3])],
    (x) => [gb.resize(x, [11, 4]), gb.resize(x, [8, 15], { mode: "bilinear" })],
  ),
];
