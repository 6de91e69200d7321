// Fourier transforms, and the windows that go with them.

import { Body } from "../../graph/body.ts";
import { moveAxis } from "../../ops/axes.ts";
import { cosineWindow, fourierTransform, frameSpectra, melFilters } from "../../ops/fourier.ts";
import { modes } from "../../tensor/modes.ts";
import { dtype, flag, int } from "../graph/attributes.ts";
import { type Call, type Operator, operator, type Operators } from "../graph/operator.ts";
import { NeedsContents } from "../graph/value.ts";

/** A GPU cannot repeat a body that visits the CPU, so such a Scan runs a turn at a time. */
export function leaveDeviceLoop({ device }: Call): void {
  if (modes.trace instanceof Body && device !== "cpu") throw new NeedsContents("its body works on the CPU");
}

function windowWith(...terms: number[]): Operator {
  return operator({ output_datatype: dtype("f32"), periodic: flag(true) }, (call, { output_datatype, periodic }) => {
    const size = call.number(0);
    return cosineWindow(size, periodic ? size : size - 1, terms, call.device).cast(output_datatype);
  });
}

export const signals: Operators = {
  DFT: operator({ axis: int(undefined), inverse: flag(false), onesided: flag(false) }, (call, given) => {
    leaveDeviceLoop(call);
    const axis = call.axis(given.axis ?? call.number(2, call.opset < 20 ? 1 : -2)), size = call.value(0).shape[axis];
    const length = call.number(1, given.inverse && given.onesided ? 2 * (size - 1) : size);
    const transform = { name: "DFT", length, isInverse: given.inverse, isOneSided: given.onesided };
    return moveAxis(fourierTransform(moveAxis(call.input(0), axis, -2), transform), -2, axis);
  }),
  STFT: operator({ onesided: flag(true) }, (call, { onesided }) => {
    leaveDeviceLoop(call);
    const x = call.input(0), window = call.optional(2), length = call.number(3, window?.size ?? x.shape[1]);
    const signals = x.shape.length === 2 ? x.unsqueeze(2) : x;
    return frameSpectra(signals, call.number(1), window, { name: "STFT", length, isOneSided: onesided });
  }, { settings: [2] }),
  MelWeightMatrix: operator({ output_datatype: dtype("f32") }, (call, { output_datatype }) => {
    const [bands, length, rate, ...hertz] = [0, 1, 2, 3, 4].map((input) => call.number(input));
    return melFilters(bands, length, rate, hertz, call.device).cast(output_datatype);
  }, { settings: [3, 4] }),
  HannWindow: windowWith(0.5, -0.5),
  HammingWindow: windowWith(25 / 46, -21 / 46),
  BlackmanWindow: windowWith(0.42, -0.5, 0.08),
};
