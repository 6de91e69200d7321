// For the primitives that only the CPU has. In a trace, the work becomes a stage of its own.

import { Body } from "../graph/body.ts";
import { commonDevice } from "../graph/dispatch.ts";
import { GabbroError } from "../native/error.ts";
import { promote } from "../tensor/dtype.ts";
import { modes } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { cast, to } from "./convert.ts";
import { floatDtype } from "./elementwise.ts";

/** Runs `body` on the inputs as f32 on the CPU, and gives its results their device and float dtype. */
export function onCpu(op: string, inputs: readonly Tensor[], body: (...inputs: Tensor[]) => Tensor[]): Tensor[] {
  const device = commonDevice(op, inputs), dtype = floatDtype(inputs.map((x) => x.dtype).reduce(promote));
  if (modes.trace instanceof Body && device !== "cpu") {
    const advice = "move the scan's tensors to the CPU, or write a plain loop";
    throw new GabbroError(
      "unsupported",
      `${op}: it runs on the CPU, and a scan on ${device} cannot leave it; ${advice}`,
    );
  }
  return tidy(() => body(...inputs.map((x) => cast(to(x, "cpu"), "f32"))).map((y) => to(cast(y, dtype), device)));
}
