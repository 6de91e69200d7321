import * as ops from "../../ops/mod.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { int, oneOf } from "../graph/attributes.ts";
import { type AttributesOf, type Call, operator, type Operators } from "../graph/operator.ts";

const lossAttributes = { reduction: oneOf("mean", "sum", "none"), ignore_index: int(undefined) };

function negativeLikelihood(
  call: Call,
  logP: Tensor,
  { reduction, ignore_index }: AttributesOf<typeof lossAttributes>,
): Tensor {
  const given = ops.cast(call.input(1), "i64"), counts = ops.notEqual(given, ignore_index ?? NaN);
  const labels = ops.where(counts, given, 0);
  const weights = ops.cast(call.has(2) ? ops.where(counts, ops.take(call.input(2), labels), 0) : counts, "f32");
  const picked = ops.squeeze(ops.gather(logP, ops.unsqueeze(labels, 1), 1), 1);
  const losses = ops.where(counts, ops.neg(picked).mul(weights), 0);
  const reduced = reduction === "none"
    ? losses
    : reduction === "sum"
    ? ops.sum(losses)
    : ops.sum(losses).div(ops.sum(weights));
  return ops.cast(reduced, logP.dtype);
}

export const losses: Operators = {
  NegativeLogLikelihoodLoss: operator(lossAttributes, (call, given) => negativeLikelihood(call, call.input(0), given), {
    settings: [2],
  }),
  SoftmaxCrossEntropyLoss: operator(lossAttributes, (call, given) => {
    const logP = ops.logSoftmax(call.input(0), 1);
    return [negativeLikelihood(call, logP, given), logP];
  }, { settings: [2] }),
};
