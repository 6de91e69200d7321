// Ops that have reduced a rank's samples away, done over those of all ranks.

import { unstack } from "../ops/axes.ts";
import type { OpArguments, OpName } from "../ops/call.ts";
import { tensorLike } from "../ops/create.ts";
import * as ops from "../ops/mod.ts";
import { marked } from "../ops/padding/views.ts";
import { sameShape } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { Share } from "./share.ts";

/** `y` is the op's result on this rank's samples. Undefined for an op that has no rule. */
export function pooled(share: Share, name: OpName, args: readonly unknown[], y: Tensor): Tensor | undefined {
  if (y.masks) return undefined;
  const total = (x: Tensor): Tensor => share.collectives.sum(name, x.cast("f32"));
  const ratio = (sum: Tensor, count: Tensor, correction = 0): Tensor => {
    const [sums, counts] = unstack(total(ops.stack([sum, count.broadcastTo(sum.shape)])));
    return sums.div(counts.detach().sub(correction).maximum(correction > 0 ? 0 : 1));
  };
  const mean = (x: Tensor, axes?: ops.Axes, keepDims?: boolean, correction?: number): Tensor =>
    ratio(x.cast("f32").sum(axes, { keepDims }), realCells(x).sum(axes, { keepDims }), correction);
  const byRows = (): Tensor => ratio(y.cast("f32").mul(share.rows), ops.full([], share.rows, likeIn32(y)));

  switch (name) {
    case "sum":
    case "matmul":
    case "einsum":
      return total(y).cast(y.dtype);
    case "mean": {
      const [x, axes, options] = args as OpArguments<"mean">;
      return mean(x, axes, options?.keepDims).cast(y.dtype);
    }
    case "variance":
    case "std": {
      const [x, axes, { keepDims, correction = 1 } = {}] = args as OpArguments<"variance">;
      const variance = mean(x.sub(mean(x, axes, true)).square(), axes, keepDims, correction);
      return (name === "std" ? variance.sqrt() : variance).cast(y.dtype);
    }
    case "max":
    case "min": {
      const isPresent = share.collectives.stack(name, ops.ones(y.shape, { dtype: "bool", device: y.device }));
      const all = share.collectives.stack(name, y.cast("f32"));
      return ops[name](ops.where(isPresent, all, name === "max" ? -Infinity : Infinity), 0).cast(y.dtype);
    }
    case "ctc":
      return ((args as OpArguments<"ctc">)[2]?.reduction === "sum" ? total(y) : byRows()).cast(y.dtype);
    case "mse":
    case "mae":
    case "huber":
    case "klDiv":
    case "binaryCrossEntropy":
    case "crossEntropy": {
      const [output, target, options = {}] = args as OpArguments<"crossEntropy">;
      const { reduction = "mean", ignoreIndex = -100 } = options;
      if (reduction !== "mean") return (reduction === "sum" ? total(y) : byRows()).cast(y.dtype);
      // From the sum: the mean of a rank whose samples are all ignored is NaN.
      const losses = ops[name](output, target, { ...options, reduction: "none" }).cast("f32");
      const labels = name === "crossEntropy" ? tensorLike(name, target, losses) : undefined;
      const counted = labels && sameShape(labels.shape, losses.shape) ? labels.notEqual(ignoreIndex) : 1;
      return ratio(losses.sum(), realCells(losses).mul(counted).sum()).cast(y.dtype);
    }
    default:
      return undefined;
  }
}

function likeIn32({ device }: Tensor): ops.CreationOptions {
  return { dtype: "f32", device };
}

/** Ones with the padding of `x`, whose sums count its real cells. */
function realCells(x: Tensor): Tensor {
  return marked(ops.ones(x.shape, likeIn32(x)), x.masks);
}
