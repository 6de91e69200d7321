// Ops that have reduced a rank's samples away, done over those of all ranks.

import { unstack } from "../ops/axes.ts";
import type { OpArguments } from "../ops/call.ts";
import { tensorLike } from "../ops/create.ts";
import * as ops from "../ops/mod.ts";
import { marked } from "../ops/padding/views.ts";
import { isFloat } from "../tensor/dtype.ts";
import { sameShape } from "../tensor/layout.ts";
import { withMode } from "../tensor/modes.ts";
import type { StepName } from "../tensor/share.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { Share } from "./share.ts";

const lossOps = ["mse", "mae", "huber", "klDiv", "binaryCrossEntropy", "crossEntropy"] as const;
const poolingOps = ["sum", "matmul", "einsum", "mean", "variance", "std", "ctc", ...lossOps] as const;

/** Whether the op's results on each rank's samples can be combined. */
export function pools(name: StepName): name is typeof poolingOps[number] {
  return poolingOps.some((each) => each === name);
}

/** `y` is the op's result on this rank's samples. */
export function pooled(share: Share, name: typeof poolingOps[number], args: readonly unknown[], y: Tensor): Tensor {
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
      // An f32 would round a large integer.
      return (isFloat(y.dtype) ? total(y) : share.collectives.stack(name, y).sum(0)).cast(y.dtype);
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
      const each = () => ops[name](output, target, { ...options, reduction: "none" }).cast("f32");
      const losses = withMode("asLogits", undefined, each);
      const labels = name === "crossEntropy" ? tensorLike(name, target, losses) : undefined;
      const counted = labels && sameShape(labels.shape, losses.shape) ? labels.notEqual(ignoreIndex) : 1;
      return ratio(losses.sum(), realCells(losses).mul(counted).sum()).cast(y.dtype);
    }
  }
}

function likeIn32({ device }: Tensor): ops.CreationOptions {
  return { dtype: "f32", device };
}

/** Ones with the padding of `x`, whose sums count its real cells. */
function realCells(x: Tensor): Tensor {
  return marked(ops.ones(x.shape, likeIn32(x)), x.masks);
}
