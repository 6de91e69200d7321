// The activations that an attribute can name, in a recurrent operator or a fused one.

import * as ops from "../../ops/mod.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { elu, hardSigmoid, selu, softsign } from "./activations.ts";

type Named = [(x: Tensor, alpha: number, beta: number) => Tensor, alpha?: number, beta?: number];

/** By their names in lower case, each with the defaults of the two numbers that it takes. */
export const namedActivations: ReadonlyMap<string, Named> = new Map<string, Named>([
  ["relu", [(x) => x.relu()]],
  ["tanh", [(x) => x.tanh()]],
  ["sigmoid", [(x) => x.sigmoid()]],
  ["softsign", [softsign]],
  ["softplus", [(x) => ops.softplus(x)]],
  ["affine", [(x, alpha, beta) => x.mul(alpha).add(beta), 1, 0]],
  ["leakyrelu", [(x, slope) => x.leakyRelu(slope), 0.01]],
  ["thresholdedrelu", [(x, alpha) => ops.where(x.greater(alpha), x, 0), 1]],
  ["scaledtanh", [(x, alpha, beta) => ops.tanh(x.mul(beta)).mul(alpha), 1, 1]],
  ["hardsigmoid", [hardSigmoid, 0.2, 0.5]],
  ["elu", [elu, 1]],
  ["selu", [(x, alpha, gamma) => elu(x, alpha).mul(gamma), selu.alpha, selu.gamma]],
  ["parametricsoftplus", [(x, alpha, beta) => ops.softplus(x.mul(beta)).mul(alpha), 1, 1]],
  ["hardswish", [(x) => ops.hardSwish(x)]],
  ["clip", [(x, least, most) => x.clamp(least, most), -Infinity, Infinity]],
]);
