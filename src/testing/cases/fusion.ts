// Kernels that only the planner makes: rows that compute their operand, reductions that spread along their rows, and
// maps that store parts or at an index.

import * as gb from "../../ops/mod.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { type Case, forward, integers, normal, withBackward } from "../case.ts";

/** Writes one step of each row's cache. */
const written = (cache: Tensor, step: Tensor, start: Tensor): Tensor => cache.assign(step, { axis: 2, start });

export const fusionCases: readonly Case[] = [
  forward(
    "rows_prologue",
    [normal([7, 45]), normal([7, 45]), normal([3, 2100]), normal([2100])],
    (x, y, long, mask) => {
      const sum = x.add(y);
      return [gb.layerNorm(sum), sum, long.add(mask).softmax()];
    },
  ),
  forward("reduce_spread", [normal([37, 45]), normal([5, 72]), normal([2, 20_004])], (...all) => {
    return all.map((x, i) =>
      x.div(i === 1 ? x.max(1, { keepDims: true }) : x.square().mean(1, { keepDims: true }).sqrt())
    );
  }),
  withBackward(
    "cross_entropy_long_as_bf16",
    [normal([3, 4100], "bf16"), integers([3], 0, 4100)],
    (logits, labels) => gb.crossEntropy(logits.cast("f32"), labels, { reduction: "none" }),
  ),
  forward(
    "interleaved_stores_as_f16",
    [normal([43, 96], "f16")],
    (x) => gb.stack([x.neg(), x.mul(3)], -1),
  ),
  forward(
    "indexed_stores_as_f16",
    [normal([2, 3, 5, 6], "f16"), normal([2, 3, 1, 6], "f16"), integers([2], 0, 5)],
    (cache, step, start) => written(cache.detach(), gb.rope(step, start.unsqueeze(1)), start),
  ),
  forward(
    "indexed_stores_wide",
    [normal([3, 11, 2, 128]), normal([3, 11, 1, 128]), integers([3], 0, 2)],
    (cache, step, start) => written(cache.detach(), step.mul(2), start),
  ),
];
