// Fourier transforms, and the windows that go with them.

import { moveAxis } from "../../ops/axes.ts";
import { cosineWindow, fourierTransform, frameSpectra } from "../../ops/fourier.ts";
import { dtype, flag, int } from "../graph/attributes.ts";
import { type Operator, operator, type Operators } from "../graph/operator.ts";

function windowWith(...terms: number[]): Operator {
  return operator({ output_datatype: dtype("f32"), periodic: flag(true) }, (call, { output_datatype, periodic }) => {
    const size = call.number(0);
    return cosineWindow(size, periodic ? size : size - 1, terms, call.device).cast(output_datatype);
  });
}

export const signals: Operators = {
  DFT: operator({ axis: int(undefined), inverse: flag(false), onesided: flag(false) }, (call, given) => {
    const axis = call.axis(given.axis ?? call.number(2, call.opset < 20 ? 1 : -2)), size = call.value(0).shape[axis];
    const length = call.number(1, given.inverse && given.onesided ? 2 * (size - 1) : size);
    const transform = { name: "DFT", length, isInverse: given.inverse, isOneSided: given.onesided };
    return moveAxis(fourierTransform(moveAxis(call.input(0), axis, -2), transform), -2, axis);
  }),
  STFT: operator({ onesided: flag(true) }, (call, { onesided }) => {
    const x = call.input(0), window = call.optional(2), length = call.number(3, window?.size ?? x.shape[1]);
    const signals = x.shape.length === 2 ? x.unsqueeze(2) : x;
    return frameSpectra(signals, call.number(1), window, { name: "STFT", length, isOneSided: onesided });
  }, { settings: [2] }),
  HannWindow: windowWith(0.5, -0.5),
  HammingWindow: windowWith(25 / 46, -21 / 46),
  BlackmanWindow: windowWith(0.42, -0.5, 0.08),
};
