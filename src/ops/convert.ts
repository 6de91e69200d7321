// The same values in another dtype, on another device, or off the tape.

import { withGradient } from "../autograd/tape.ts";
import { copy, input, rowMajorCopy, view } from "../graph/dispatch.ts";
import { copyToDevice } from "../graph/storage.ts";
import { activeTrace, withTrace } from "../graph/trace.ts";
import { type Device, resolveDevice } from "../tensor/device.ts";
import { checkDtype, type Dtype } from "../tensor/dtype.ts";
import { checkTensor, isDense, replaceStorage, type Tensor } from "../tensor/tensor.ts";

/**
 * The tensor in another dtype, or itself if it has that dtype. A float loses its fraction and saturates at the
 * range of i32 or i64, with NaN as 0; narrower integers wrap.
 */
export function cast(x: Tensor, dtype: Dtype): Tensor {
  if (input("cast", x).dtype === checkDtype("cast", dtype)) return x;
  return withGradient("cast", copy("cast", x, dtype), { of: x, gradient: (upstream) => upstream });
}

/** The tensor on another device, or itself if it is there. */
export function to(x: Tensor, device: Device): Tensor {
  const from = input("to", x).device;
  const id = resolveDevice("to", device ?? "undefined");
  if (id === from) return x;
  return withGradient("to", transfer(x, id), { of: x, gradient: (upstream) => to(upstream, from) });
}

function transfer(x: Tensor, device: string): Tensor {
  const trace = activeTrace();
  if (trace) return trace.transfer("to", isDense(x) ? x : copy("to", x), device);
  using contiguous = rowMajorCopy("to", x);
  return copyToDevice("to", contiguous, device);
}

/** The same values, with no gradient flowing back through them. */
export function detach(x: Tensor): Tensor {
  return view("detach", input("detach", x), x);
}

/** Moves a weight or a piece of state to a device, as the same Tensor object. Jitted functions then trace again. */
export function relocate(x: Tensor, device: string): void {
  if (checkTensor("to", x).device === device) return;
  replaceStorage(x, withTrace(undefined, () => transfer(x, device)));
  x.version++;
}
