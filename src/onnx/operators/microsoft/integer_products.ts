// Layers whose weights are bytes, and whose products are exact.

import {
  dequantized,
  type Quantized,
  quantizedMatmul,
  quantizeToRange,
  scaleOfSums,
} from "../../../ops/affine_quantization.ts";
import { unstack } from "../../../ops/axes.ts";
import { byteMatmul } from "../../../ops/byte_products.ts";
import { stack } from "../../../ops/join.ts";
import { swapAxes } from "../../../ops/shape.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import { Call, operator, type Operators } from "../../graph/operator.ts";
import { gemmAttributes, plusAny, turned } from "../linear.ts";
import { bytesOf, perEntry, quantizedOf, requantized } from "../quantized.ts";
import { lstm, lstmAttributes } from "../recurrent.ts";

function dynamicProduct(call: Call, x: Tensor, weights: Quantized): Tensor {
  // The scales of a stack of matrices have an axis for the rows, which a vector's product lacks.
  if (x.shape.length === 1) return dynamicProduct(call, x.unsqueeze(0), weights).squeeze(-2);
  return quantizedMatmul(call.step.type, quantizeToRange(x), weights);
}

/** One direction's matrix of the input W or R. Scales and zero points are `[directions]` or `[directions, columns]`. */
function lstmWeights(call: Call, input: 1 | 2, direction: number): Quantized {
  const [values, scale, zero] = [input, 6 + 2 * input, 7 + 2 * input].map((each) => {
    return unstack(call.input(each))[direction] ?? call.fail(`input ${each} lacks a direction`);
  });
  return { values, scale: perEntry(call, scale, -1, values), zero: perEntry(call, zero, -1, values) };
}

export const integerProducts: Operators = {
  QGemm: operator(gemmAttributes, (call, given) => {
    const a = quantizedOf(call, turned(call.input(0), given.transA), 1, 2, -2);
    const b = quantizedOf(call, turned(call.input(3), given.transB), 4);
    const sums = plusAny(byteMatmul("QGemm", a, b), call.optional(6)), unit = scaleOfSums(a, b).mul(given.alpha);
    return call.has(7) ? requantized(call, sums, unit, 7) : sums.mul(unit);
  }, { settings: [1, 4, 7], isLayer: true }),
  DynamicQuantizeMatMul: operator({}, (call) => {
    return plusAny(dynamicProduct(call, call.input(0), quantizedOf(call, call.input(1), 2)), call.optional(4));
  }, { settings: [2], isLayer: true }),
  MatMulIntegerToFloat: operator({}, (call) => {
    const sums = byteMatmul(call.step.type, bytesOf(call, call.input(0), 4, -2), bytesOf(call, call.input(1), 5));
    // It stands for a product with both scales, so either of them may be the one for each column.
    const [first, second] = [2, 3].map((input) => perEntry(call, call.input(input), -1, sums));
    return plusAny(sums.mul(first.cast("f32").mul(second)), call.optional(6)).cast(first.dtype);
  }, { settings: [2, 3], isLayer: true }),
  // The whole sequence is quantised at once, and the state anew at each step.
  DynamicQuantizeLSTM: operator(lstmAttributes, (call, given) => {
    const count = given.direction === "bidirectional" ? 2 : 1;
    const [inputs, states] = ([1, 2] as const).map((input) => {
      return Array.from({ length: count }, (_, direction) => lstmWeights(call, input, direction));
    });
    // Their floats give the sizes, and serve only for gradients.
    const [w, r] = [inputs, states].map((each) => swapAxes(stack(each.map(dequantized)), 1, 2));
    const plain = new Call(call.step, [call.values[0], w, r, ...call.values.slice(3, 8)], call.evaluation);
    const times = (weights: Quantized) => (x: Tensor) => dynamicProduct(call, x, weights);
    return lstm(plain, given, inputs.map((weights, i) => ({ ofInputs: times(weights), ofState: times(states[i]) })));
  }, { settings: [8, 10], isLayer: true }),
};
