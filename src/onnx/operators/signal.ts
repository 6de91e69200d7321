// Fourier transforms, as products with a table, and the windows that go with them.

import * as ops from "../../ops/mod.ts";
import { checkInteger } from "../../tensor/arguments.ts";
import { checkShape, sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { dtype, flag, int } from "../graph/attributes.ts";
import { type Call, type Operator, operator, type Operators } from "../graph/operator.ts";
import { Known } from "../graph/value.ts";
import { moveAxis } from "./layout.ts";
import { cellsOf } from "./window.ts";

/** The table has a row and a column for each sample, so its size bounds the length. */
const longest = 8192;

/** Along the last axis but one of `[..., samples, 1 or 2]`, taken as having `length` samples. */
function transform(call: Call, signal: Tensor, length: number, isInverse: boolean, isOneSided: boolean): Tensor {
  if (checkInteger(call.step.type, "the length", length, 1) > longest) call.refuse(`a length above ${longest}`);
  const half = Math.floor(length / 2) + 1, isToReal = isInverse && isOneSided;
  const x = ops.slice(signal, [], [...signal.shape.slice(2).map(() => null), isToReal ? half : length]);
  const [samples, parts] = x.shape.slice(-2),
    outputs = isOneSided && !isInverse ? [half, 2] : [length, isToReal ? 1 : 2];
  const columns = sizeOf(outputs), turn = (isInverse ? 2 : -2) * Math.PI / length;
  const table = new Float32Array(sizeOf(checkShape(call.step.type, [samples, parts, columns]))).map((_, i) => {
    const row = Math.floor(i / columns), sample = Math.floor(row / parts), column = i % columns;
    const angle = turn * (sample * Math.floor(column / outputs[1]) % length),
      from = row % parts,
      to = column % outputs[1];
    // One side stands for its mirror image too.
    const weight = !isInverse ? 1 : (isToReal && sample > 0 && 2 * sample < length ? 2 : 1) / length;
    return weight * (from === to ? Math.cos(angle) : (to - from) * Math.sin(angle));
  });
  const leading = x.shape.slice(0, -2);
  const y = ops.matmul(
    x.reshape([sizeOf(leading), samples * parts]),
    call.constant([samples * parts, columns], "f32", table),
  );
  return ops.cast(y, x.dtype).reshape([...leading, ...outputs]);
}

function cosineWindow(...terms: number[]): Operator {
  return operator({ output_datatype: dtype("f32"), periodic: flag(true) }, (call, { output_datatype, periodic }) => {
    const [size] = checkShape(call.step.type, [call.number(0)]), period = periodic ? size : size - 1;
    const at = (i: number) => terms.reduce((sum, term, k) => sum + term * Math.cos(2 * Math.PI * k * i / period), 0);
    return ops.cast(Known.of(new Float32Array(size).map((_, i) => at(i)), "f32").upload(call.device), output_datatype);
  });
}

export const signals: Operators = {
  DFT: operator({ axis: int(undefined), inverse: flag(false), onesided: flag(false) }, (call, given) => {
    const axis = call.axis(given.axis ?? call.number(2, call.opset < 20 ? 1 : -2)), size = call.value(0).shape[axis];
    const length = call.number(1, given.inverse && given.onesided ? 2 * (size - 1) : size);
    return moveAxis(
      transform(call, moveAxis(call.input(0), axis, -2), length, given.inverse, given.onesided),
      -2,
      axis,
    );
  }),
  STFT: operator({ onesided: flag(true) }, (call, { onesided }) => {
    const given = call.input(0),
      signal = given.shape.length === 2 ? ops.unsqueeze(given, 2) : given,
      window = call.optional(2);
    const input = signal.shape[1], stride = call.number(1), kernel = call.number(3, window?.size ?? input);
    const output = Math.floor((input - kernel) / stride) + 1;
    const cells = cellsOf({ input, output, kernel, stride, dilation: 1, before: 0, after: 0 });
    const frames = ops.take(signal, ops.tensor(cells, { shape: [output, kernel], device: call.device }), 1);
    return transform(call, window ? frames.mul(ops.unsqueeze(window, 1)) : frames, kernel, false, onesided);
  }, { settings: [2] }),
  HannWindow: cosineWindow(0.5, -0.5),
  HammingWindow: cosineWindow(25 / 46, -21 / 46),
  BlackmanWindow: cosineWindow(0.42, -0.5, 0.08),
};
