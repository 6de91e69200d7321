// Operators on bytes that are a standard operator between a DequantizeLinear and a QuantizeLinear. Those fuse with
// it, and with the kernels around it, so the floats are seldom stored.

import { dequantized, quantizeTo } from "../../../ops/affine_quantization.ts";
import { withoutZero } from "../../../ops/byte_kernels.ts";
import { sumPoolAxes } from "../../../ops/pool_nd.ts";
import { sizeOf } from "../../../tensor/layout.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import { flag, int } from "../../graph/attributes.ts";
import { Call, type Operator, operator, type Operators } from "../../graph/operator.ts";
import { activations } from "../activations.ts";
import { elementwise } from "../elementwise.ts";
import { channelsFirst, channelsLast } from "../layout.ts";
import { pooled, pools } from "../pool.ts";
import { checkBytes, perEntry, quantized, quantizedOf } from "../quantized.ts";
import { reductions } from "../reduce.ts";
import { shapes } from "../shape.ts";

/** What the bytes at that input stand for. Their scale and zero point follow them. */
function floatsAt(call: Call, input: number): Tensor {
  return dequantized(quantizedOf(call, call.input(input), input + 1));
}

/** `y` by the scale at that input and the zero point after it. Without one, it takes the dtype of the input `like`. */
function bytesFrom(call: Call, y: Tensor, scale: number, like = 0): Tensor {
  const zero = call.optional(scale + 1) ?? withoutZero(call.input(like)).zero;
  const [step, origin] = [call.input(scale), zero].map((each) => perEntry(call, each, -1, y));
  return quantizeTo(y, step, origin, checkBytes(call, zero.dtype));
}

function runWith(plain: Operator, call: Call, inputs: Tensor[], given: object, opset = call.opset): Tensor {
  const inner = new Call({ ...call.step, opset, outputs: call.step.outputs.slice(0, 1) }, inputs, call.evaluation);
  return [plain.run(inner, given as never)].flat()[0] as Tensor;
}

/** An operator of `count` inputs, each with its scale and zero point, and then those of the result. */
function onBytes(plain: Operator, count: number): Operator {
  const firsts = Array.from({ length: count }, (_, i) => 3 * i);
  return operator(plain.attributes, (call, given) => {
    const y = runWith(plain, call, firsts.map((input) => floatsAt(call, input)), given);
    return bytesFrom(call, y, 3 * count);
  }, { isPointwise: plain.isPointwise, settings: [...firsts.map((input) => input + 1), 3 * count] });
}

const scales = { settings: [1, 3] };

/** onnxruntime heeds `ceil_mode` with `"VALID"` too, unlike the standard's pools. */
function poolWith(plain: Operator, call: Call, x: Tensor, given: object): Tensor {
  const isValid = "auto_pad" in given && given.auto_pad === "VALID";
  return runWith(plain, call, [x], isValid ? { ...given, auto_pad: "NOTSET" } : given);
}

function poolOnBytes(plain: Operator): Operator {
  return operator({ ...plain.attributes, channels_last: flag(false) }, (call, given) => {
    const x = floatsAt(call, 0), y = poolWith(plain, call, given.channels_last ? channelsFirst(x) : x, given);
    return bytesFrom(call, given.channels_last ? channelsLast(y) : y, 3);
  }, scales);
}

/** Where padding counts, so does the part of a window that `ceil_mode` lets run past it, unlike in AveragePool. */
const averagePool: Operator = {
  ...pools.AveragePool,
  run(call, given: Parameters<typeof pooled>[1] & { count_include_pad: boolean }) {
    if (!given.count_include_pad) return pools.AveragePool.run(call, given as never);
    return pooled(call, given, (x, slides) => sumPoolAxes(x, slides).div(sizeOf(given.kernel_shape)));
  },
};

export const qlinear: Operators = {
  QuantizeLinear: quantized.QuantizeLinear,
  DequantizeLinear: quantized.DequantizeLinear,
  QLinearConv: quantized.QLinearConv,
  QLinearAdd: onBytes(elementwise.Add, 2),
  QLinearMul: onBytes(elementwise.Mul, 2),
  QLinearSigmoid: onBytes(activations.Sigmoid, 1),
  QLinearLeakyRelu: onBytes(activations.LeakyRelu, 1),
  QLinearReduceMean: onBytes(reductions.ReduceMean, 1),
  QLinearAveragePool: poolOnBytes(averagePool),
  QLinearGlobalAveragePool: poolOnBytes(pools.GlobalAveragePool),
  QLinearSoftmax: operator({ axis: int(-1), opset: int() }, (call, given) => {
    const shares = runWith(activations.Softmax, call, [floatsAt(call, 0)], given, given.opset);
    // onnxruntime divides the whole into a whole number of steps.
    const scale = perEntry(call, call.input(3), -1, shares);
    return bytesFrom(call, shares.mul(scale.reciprocal().floor().mul(scale)), 3);
  }, scales),
  QLinearWhere: operator({}, (call) => {
    const y = runWith(elementwise.Where, call, [call.input(0), floatsAt(call, 1), floatsAt(call, 4)], {});
    return bytesFrom(call, y, 7, 1);
  }, { isPointwise: true, settings: [2, 5, 7] }),
  QLinearConcat: operator(shapes.Concat.attributes, (call, given) => {
    const count = Math.max(1, Math.ceil((call.values.length - 2) / 3));
    const parts = Array.from({ length: count }, (_, part) => bytesFrom(call, floatsAt(call, 3 * part + 2), 0, 2));
    return runWith(shapes.Concat, call, parts, given);
  }),
  NhwcMaxPool: operator(pools.MaxPool.attributes, (call, given) => {
    return channelsLast(poolWith(pools.MaxPool, call, channelsFirst(call.input(0)), given));
  }),
};
