import { elu, gelu, leakyRelu, logSoftmax, relu, sigmoid, silu, softmax, softplus, tanh } from "../ops/mod.ts";
import { checkChoice } from "../tensor/arguments.ts";
import type { Tensor } from "../tensor/tensor.ts";

/** An op by name, with that op's defaults, or a function. */
export type Activation =
  | "linear"
  | "relu"
  | "leakyRelu"
  | "elu"
  | "gelu"
  | "silu"
  | "softplus"
  | "tanh"
  | "sigmoid"
  | "softmax"
  | "logSoftmax"
  | ((x: Tensor) => Tensor);

const activations: Record<Extract<Activation, string>, (x: Tensor) => Tensor> = {
  linear: (x) => x,
  ...{ relu, leakyRelu, elu, gelu, silu, softplus, tanh, sigmoid, softmax, logSoftmax },
};

export function checkActivation(op: string, activation: Activation): (x: Tensor) => Tensor {
  if (typeof activation === "function") return activation;
  const names = Object.keys(activations) as (keyof typeof activations)[];
  return activations[checkChoice(op, "activation", activation, names)];
}
