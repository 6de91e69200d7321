// The same values in another dtype, on another device, or off the tape.

import { sameAs, withGradient } from "../autograd/tape.ts";
import { copy, input, rowMajorCopy, view } from "../graph/dispatch.ts";
import { copyToDevice } from "../graph/storage.ts";
import { type Device, resolveDevice } from "../tensor/device.ts";
import { checkDtype, type Dtype } from "../tensor/dtype.ts";
import { modes, withMode } from "../tensor/modes.ts";
import { checkTensor, isDense, replaceStorage, type Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";

/**
 * The tensor in another dtype, or itself if it has that dtype. A float loses its fraction and saturates at the
 * range of i32 or i64, with NaN as 0; narrower integers wrap.
 */
export function cast(x: Tensor, dtype: Dtype): Tensor {
  return runOp("cast", arguments, [x, dtype], (op) => {
    if (input(op, x).dtype === checkDtype(op, dtype)) return x;
    return sameAs(op, copy(op, x, dtype), x);
  });
}

/** The tensor on another device, or itself if it is there. */
export function to(x: Tensor, device: Device): Tensor {
  return runOp("to", arguments, [x, device], (op) => {
    const from = input(op, x).device;
    const id = resolveDevice(op, device ?? "undefined");
    if (id === from) return x;
    return withGradient(op, transfer(x, id), { of: x, gradient: (upstream) => to(upstream, from) });
  });
}

function transfer(x: Tensor, device: string): Tensor {
  const trace = modes.trace;
  if (trace) return trace.transfer("to", isDense(x) ? x : copy("to", x), device);
  using contiguous = rowMajorCopy("to", x);
  return copyToDevice("to", contiguous, device);
}

/** The same values, with no gradient flowing back through them. */
export function detach(x: Tensor): Tensor {
  return runOp("detach", arguments, [x], (op) => view(op, input(op, x), x));
}

/** Moves a weight or a piece of state to a device, as the same Tensor object. Jitted functions then trace again. */
export function relocate(x: Tensor, device: string): void {
  if (checkTensor("to", x).device === device) return;
  replaceStorage(x, withMode("trace", undefined, () => transfer(x, device)));
  x.version++;
}
