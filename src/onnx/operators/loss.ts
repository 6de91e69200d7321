import { negativeLogLikelihood } from "../../ops/likelihood.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { int, oneOf } from "../graph/attributes.ts";
import { type AttributesOf, type Call, operator, type Operators } from "../graph/operator.ts";

const lossAttributes = { reduction: oneOf("mean", "sum", "none"), ignore_index: int(undefined) };

function lossOf(call: Call, logP: Tensor, given: AttributesOf<typeof lossAttributes>): Tensor {
  const options = { reduction: given.reduction, ignoreIndex: given.ignore_index, classWeights: call.optional(2) };
  return negativeLogLikelihood(logP, call.input(1), options);
}

export const losses: Operators = {
  NegativeLogLikelihoodLoss: operator(lossAttributes, (call, given) => lossOf(call, call.input(0), given), {
    settings: [2],
  }),
  SoftmaxCrossEntropyLoss: operator(lossAttributes, (call, given) => {
    const logP = call.input(0).logSoftmax(1);
    return [lossOf(call, logP, given), logP];
  }, { settings: [2] }),
};
