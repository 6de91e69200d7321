import type { Tensor } from "../tensor/tensor.ts";
import { div, mul, notEqual, where } from "./binary.ts";
import { cast } from "./convert.ts";
import { gather, take } from "./indexing.ts";
import type { LossOptions } from "./loss.ts";
import { sum } from "./reduce.ts";
import { squeeze, unsqueeze } from "./shape.ts";
import { neg } from "./unary.ts";

export interface LikelihoodOptions extends Required<LossOptions> {
  /** One for each class. A mean is then over the samples' weights. */
  readonly classWeights?: Tensor;
  /** Samples with this label count for nothing. */
  readonly ignoreIndex?: number;
}

/** PyTorch's `nll_loss`, with the classes on axis 1. */
export function negativeLogLikelihood(logP: Tensor, targets: Tensor, options: LikelihoodOptions): Tensor {
  const { reduction, classWeights, ignoreIndex = NaN } = options;
  const given = cast(targets, "i64"), counts = notEqual(given, ignoreIndex), labels = where(counts, given, 0);
  const weights = cast(classWeights ? where(counts, take(classWeights, labels), 0) : counts, "f32");
  const losses = where(counts, mul(neg(squeeze(gather(logP, unsqueeze(labels, 1), 1), 1)), weights), 0);
  if (reduction === "none") return cast(losses, logP.dtype);
  return cast(reduction === "sum" ? sum(losses) : div(sum(losses), sum(weights)), logP.dtype);
}
