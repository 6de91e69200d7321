import * as ops from "../../ops/mod.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { flag, float, text } from "../graph/attributes.ts";
import { type AttributesOf, type Call, operator, type Operators } from "../graph/operator.ts";
import { leaveDeviceLoop } from "./signal.ts";

export const scaled = (x: Tensor, by: number): Tensor => by === 1 ? x : x.mul(by);
export const plusAny = (y: Tensor, bias: Tensor | undefined): Tensor => bias ? y.add(bias) : y;

export const gemmAttributes = { alpha: float(1), beta: float(1), transA: flag(false), transB: flag(false) };
export type GemmAttributes = AttributesOf<typeof gemmAttributes>;

/** It must be a matrix. */
export function turned(x: Tensor, turns: boolean): Tensor {
  return x.transpose(turns ? [1, 0] : [0, 1]);
}

/** Scales the product, and adds the third input. */
export function finishGemm(call: Call, { alpha, beta }: GemmAttributes, product: Tensor): Tensor {
  const y = scaled(product, alpha);
  return call.has(2) && beta !== 0 ? y.add(scaled(call.input(2), beta)) : y;
}

export function gemm(call: Call, given: GemmAttributes): Tensor {
  const a = turned(call.input(0), given.transA), b = turned(call.input(1), given.transB);
  return finishGemm(call, given, a.matmul(b)).cast(a.dtype);
}

export const linear: Operators = {
  MatMul: operator({}, (call) => ops.matmul(call.input(0), call.input(1))),
  Gemm: operator(gemmAttributes, gemm),
  Det: operator({}, (call) => {
    leaveDeviceLoop(call);
    return ops.linalg.det(call.input(0));
  }),
  Einsum: operator({ equation: text() }, (call, { equation }) => ops.einsum(equation, ...call.inputs())),
};
