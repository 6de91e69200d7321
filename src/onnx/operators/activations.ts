import { placesAlong } from "../../ops/axes.ts";
import * as ops from "../../ops/mod.ts";
import { inStorageOrder } from "../../ops/storage_order.ts";
import { sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { float, int, oneOf } from "../graph/attributes.ts";
import { type Operator, operator, type Operators } from "../graph/operator.ts";
import { chosen, plain } from "./elementwise.ts";

export function elu(x: Tensor, alpha: number): Tensor {
  return alpha === 1 ? x.elu() : ops.where(x.greater(0), x, x.elu().mul(alpha));
}

export function hardSigmoid(x: Tensor, alpha: number, beta: number): Tensor {
  return alpha === Math.fround(1 / 6) && beta === 0.5 ? ops.hardSigmoid(x) : x.mul(alpha).add(beta).clamp(0, 1);
}

export function softsign(x: Tensor): Tensor {
  return x.div(x.abs().add(1));
}

/** Before opset 13 these work on all the axes from `axis` on, as one. */
function overAxis(fn: (x: Tensor, axis: number) => Tensor): Operator {
  return operator({ axis: int(undefined) }, (call, { axis }) => {
    const x = call.input(0), first = call.axis(axis ?? (call.opset < 13 ? 1 : -1));
    if (call.opset >= 13 || first === x.shape.length - 1) {
      return inStorageOrder([x], ([stored], place) => fn(stored, place(first)));
    }
    return fn(x.reshape([sizeOf(x.shape, 0, first), sizeOf(x.shape, first)]), 1).reshape(x.shape);
  });
}

const alpha = float(1);
export const selu = { alpha: 1.6732631921768188, gamma: 1.0507010221481323 };
const seluAttributes = { alpha: float(selu.alpha), gamma: float(selu.gamma) };

export const activations: Operators = {
  Relu: plain(1, ops.relu),
  Sigmoid: plain(1, ops.sigmoid),
  Tanh: plain(1, ops.tanh),
  Softplus: plain(1, ops.softplus),
  Softsign: plain(1, softsign),
  Mish: plain(1, ops.mish),
  HardSwish: plain(1, ops.hardSwish),
  PRelu: plain(2, (x, slope) => ops.where(x.less(0), x.mul(slope), x)),
  Gelu: chosen(1, { approximate: oneOf("none", "tanh") }, (options) => (x) => x.gelu(options)),
  LeakyRelu: chosen(1, { alpha: float(0.01) }, ({ alpha }) => (x) => x.leakyRelu(alpha)),
  Elu: chosen(1, { alpha }, ({ alpha }) => (x) => elu(x, alpha)),
  Celu: chosen(1, { alpha }, ({ alpha }) => (x) => ops.where(x.greater(0), x, x.div(alpha).elu().mul(alpha))),
  Selu: chosen(1, seluAttributes, ({ alpha, gamma }) => (x) => elu(x, alpha).mul(gamma)),
  HardSigmoid: chosen(
    1,
    { alpha: float(0.2), beta: float(0.5) },
    ({ alpha, beta }) => (x) => hardSigmoid(x, alpha, beta),
  ),
  Swish: chosen(1, { alpha }, ({ alpha }) => (x) => x.mul(x.mul(alpha).sigmoid())),
  ThresholdedRelu: chosen(1, { alpha }, ({ alpha }) => (x) => ops.where(x.greater(alpha), x, 0)),
  Shrink: chosen(1, { bias: float(0), lambd: float(0.5) }, ({ bias, lambd }) => (x) => {
    return ops.where(x.less(-lambd), x.add(bias), ops.where(x.greater(lambd), x.sub(bias), 0)).cast(x.dtype);
  }),
  Softmax: overAxis(ops.softmax),
  LogSoftmax: overAxis(ops.logSoftmax),
  Hardmax: overAxis((x, axis) =>
    x.size === 0 ? x : placesAlong(x, axis).equal(x.argMax(axis, { keepDims: true })).cast(x.dtype)
  ),
};
