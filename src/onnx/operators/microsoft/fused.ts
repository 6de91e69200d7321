// Products and convolutions, with the transposes before them or the activation after.

import { moveAxis } from "../../../ops/axes.ts";
import { convolveAxes } from "../../../ops/conv_nd.ts";
import { swapAxes } from "../../../ops/shape.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import { type Attribute, flag, float, floats, Refusal, text } from "../../graph/attributes.ts";
import { operator, type Operators } from "../../graph/operator.ts";
import { convAttributes, convolve } from "../conv.ts";
import { channelsFirst, channelsLast } from "../layout.ts";
import { gemm, gemmAttributes, plusAny, scaled } from "../linear.ts";
import { namedActivations } from "../named_activations.ts";
import { windowOptions } from "../window.ts";
import { fastGelu } from "./gelu.ts";

const activation: Attribute<string> = (...given) => {
  const name = text("")(...given);
  if (name === "" || namedActivations.has(name.toLowerCase())) return name.toLowerCase();
  throw new Refusal(`with the activation ${name}`);
};

function activated(x: Tensor, name: string, settings: readonly (number | undefined)[]): Tensor {
  const [fn, alpha = NaN, beta = NaN] = namedActivations.get(name) ?? [];
  return fn ? fn(x, settings[0] ?? alpha, settings[1] ?? beta) : x;
}

const activationSettings = {
  activation_alpha: float(undefined),
  activation_beta: float(undefined),
  activation_gamma: float(undefined),
};

/** A vector is left as it is. `movesBatch` takes the rows from the first axis. */
function arranged(x: Tensor, turns: boolean, movesBatch: boolean): Tensor {
  const rank = x.shape.length, rows = movesBatch && rank > 2 ? moveAxis(x, 0, -2) : x;
  return turns && rank > 1 ? swapAxes(rows, rank - 2, rank - 1) : rows;
}

const off = flag(false);

const fusedMatMul = operator(
  { alpha: float(1), transA: off, transB: off, transBatchA: off, transBatchB: off },
  (call, { alpha, transA, transB, transBatchA, transBatchB }) => {
    const a = arranged(call.input(0), transA, transBatchA), b = arranged(call.input(1), transB, transBatchB);
    return scaled(a.matmul(b), alpha);
  },
  { isLayer: true },
);

export const fused: Operators = {
  FusedMatMul: fusedMatMul,
  TransposeMatMul: fusedMatMul,
  FusedGemm: operator({ ...gemmAttributes, activation, ...activationSettings }, (call, given) => {
    const settings = [
      given.activation_alpha,
      given.activation === "selu" ? given.activation_gamma : given.activation_beta,
    ];
    return activated(gemm(call, given), given.activation, settings);
  }, { isLayer: true }),
  GemmFastGelu: operator({}, (call) => {
    return fastGelu(plusAny(call.input(0).matmul(call.input(1)), call.optional(2)));
  }, { isLayer: true }),
  FusedConv: operator({ ...convAttributes, activation, activation_params: floats([]) }, (call, given) => {
    const y = plusAny(channelsLast(convolve(call, given)), call.has(3) ? channelsLast(call.input(3)) : undefined);
    return channelsFirst(activated(y, given.activation, given.activation_params));
  }, { isLayer: true, batched: [0, 3] }),
  // Its kernel is `[out, ...window, in]`.
  NhwcConv: operator(convAttributes, (call, given) => {
    const x = call.input(0), kernel = moveAxis(call.input(1), 0, -1);
    const options = windowOptions(call, kernel.shape.slice(0, -2), given, x.shape.slice(1, -1));
    return plusAny(convolveAxes("NhwcConv", x, kernel, { ...options, groups: given.group }), call.optional(2));
  }, { isLayer: true, batched: [0] }),
  BiasAdd: operator({}, (call) => call.input(0).add(call.input(1)).add(call.input(2)), {
    isLayer: true,
    batched: [0, 2],
  }),
};
