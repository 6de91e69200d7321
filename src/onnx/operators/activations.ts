import * as ops from "../../ops/mod.ts";
import { sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { float, int, oneOf } from "../graph/attributes.ts";
import { type AttributesOf, type Operator, operator, type Operators } from "../graph/operator.ts";
import { plain, pointwise } from "./elementwise.ts";
import { along, inStorageOrder } from "./layout.ts";

function activation<Declared extends Operator["attributes"]>(
  attributes: Declared,
  fn: (x: Tensor, attributes: AttributesOf<Declared>) => Tensor,
): Operator {
  return operator(attributes, (call, given) => pointwise(call, (x) => ops.cast(fn(x, given), x.dtype), 1));
}

export function elu(x: Tensor, alpha: number): Tensor {
  return ops.where(x.greater(0), x, ops.elu(x).mul(alpha));
}

export function hardSigmoid(x: Tensor, alpha: number, beta: number): Tensor {
  return ops.clamp(x.mul(alpha).add(beta), 0, 1);
}

export function softsign(x: Tensor): Tensor {
  return x.div(ops.abs(x).add(1));
}

/** Before opset 13 these work on all the axes from `axis` on, as one. */
function overAxis(fn: (x: Tensor, axis: number) => Tensor): Operator {
  return operator({ axis: int(undefined) }, (call, { axis }) => {
    const x = call.input(0), first = call.axis(axis ?? (call.opset < 13 ? 1 : -1));
    if (call.opset >= 13) return inStorageOrder([x], ([stored], place) => fn(stored, place(first)));
    return fn(x.reshape([sizeOf(x.shape, 0, first), sizeOf(x.shape, first)]), 1).reshape(x.shape);
  });
}

function hardmax(x: Tensor, axis: number): Tensor {
  if (x.size === 0) return x;
  const places = along(ops.arange(x.shape[axis], { device: x.device }), axis, x.shape.length);
  return ops.cast(ops.equal(places, ops.argMax(x, axis, { keepDims: true })), x.dtype);
}

export const activations: Operators = {
  Relu: plain(1, ops.relu),
  Sigmoid: plain(1, ops.sigmoid),
  Tanh: plain(1, ops.tanh),
  Softplus: plain(1, ops.softplus),
  Softsign: plain(1, softsign),
  Mish: plain(1, (x) => x.mul(ops.tanh(ops.softplus(x)))),
  HardSwish: plain(1, (x) => x.mul(hardSigmoid(x, 1 / 6, 0.5))),
  PRelu: plain(2, (x, slope) => ops.where(x.less(0), x.mul(slope), x)),
  Gelu: activation({ approximate: oneOf("none", "tanh") }, ops.gelu),
  LeakyRelu: activation({ alpha: float(0.01) }, (x, { alpha }) => ops.leakyRelu(x, alpha)),
  Elu: activation({ alpha: float(1) }, (x, { alpha }) => elu(x, alpha)),
  Celu: activation({ alpha: float(1) }, (x, { alpha }) => ops.where(x.greater(0), x, ops.elu(x.div(alpha)).mul(alpha))),
  Selu: activation(
    { alpha: float(1.6732631921768188), gamma: float(1.0507010221481323) },
    (x, { alpha, gamma }) => elu(x, alpha).mul(gamma),
  ),
  HardSigmoid: activation({ alpha: float(0.2), beta: float(0.5) }, (x, { alpha, beta }) => hardSigmoid(x, alpha, beta)),
  Swish: activation({ alpha: float(1) }, (x, { alpha }) => x.mul(ops.sigmoid(x.mul(alpha)))),
  ThresholdedRelu: activation({ alpha: float(1) }, (x, { alpha }) => ops.where(x.greater(alpha), x, 0)),
  Shrink: activation(
    { bias: float(0), lambd: float(0.5) },
    (x, { bias, lambd }) => ops.where(x.less(-lambd), x.add(bias), ops.where(x.greater(lambd), x.sub(bias), 0)),
  ),
  Softmax: overAxis(ops.softmax),
  LogSoftmax: overAxis(ops.logSoftmax),
  Hardmax: overAxis(hardmax),
};
