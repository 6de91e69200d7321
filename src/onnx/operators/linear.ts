import * as ops from "../../ops/mod.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { flag, float, text } from "../graph/attributes.ts";
import { operator, type Operators } from "../graph/operator.ts";
import { leaveDeviceLoop } from "./signal.ts";

const scaled = (x: Tensor, by: number) => by === 1 ? x : x.mul(by);

export const linear: Operators = {
  MatMul: operator({}, (call) => ops.matmul(call.input(0), call.input(1))),
  Gemm: operator({ alpha: float(1), beta: float(1), transA: flag(false), transB: flag(false) }, (call, given) => {
    const [a, b] = [given.transA, given.transB].map((turns, i) => call.input(i).transpose(turns ? [1, 0] : [0, 1]));
    const product = scaled(a.matmul(b), given.alpha);
    return (call.has(2) && given.beta !== 0 ? product.add(scaled(call.input(2), given.beta)) : product).cast(a.dtype);
  }),
  Det: operator({}, (call) => {
    leaveDeviceLoop(call);
    return ops.linalg.det(call.input(0));
  }),
  Einsum: operator({ equation: text() }, (call, { equation }) => ops.einsum(equation, ...call.inputs())),
};
