// Setting and reading the padding mask of a batch of sequences `[n, steps, ...]`.

import { commonDevice, input } from "../graph/dispatch.ts";
import { GabbroError } from "../native/error.ts";
import { checkArguments, shapeMismatch, shown } from "../tensor/arguments.ts";
import { sameShape } from "../tensor/layout.ts";
import { withMode } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import { checkTensor, type Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";
import { filledWith, lend, marked, masksOf, realCells, sequenceMask } from "./padding/views.ts";
import { broadcastTo, withShape } from "./shape.ts";

/**
 * The sequences `[n, steps, ...]` with padding where the bools `[n, steps]` are false; those steps become zeros. Ops and
 * layers carry the mask on, and leave padding out of their results. Null clears the mask, and changes no value.
 *
 * @example
 * ```ts
 * const x = gb.withMask(gb.tensor([[2, 4, 9]]), gb.tensor([[true, true, false]]));
 * x.mean(); // 3
 * ```
 */
export function withMask(x: Tensor, mask: Tensor | null): Tensor {
  return runOp("withMask", arguments, [x, mask], (op) => {
    const { shape } = input(op, x);
    if (mask === null) return withShape(op, x, shape);
    const masks = [sequenceMask(checkMask(op, mask, x))];
    return withMode("insideOp", true, () => tidy(() => marked(filledWith(x, 0, masks), masks)));
  });
}

export function checkMask(op: string, mask: Tensor, x: Tensor): Tensor {
  if (checkTensor(op, mask, "the mask").dtype !== "bool") {
    throw new GabbroError("dtype_mismatch", `${op}: the mask must be bool, not ${mask.dtype}; use cast("bool")`);
  }
  commonDevice(op, [x, mask]);
  if (mask.shape.length === 2 && sameShape(x.shape.slice(0, 2), mask.shape)) return mask;
  throw shapeMismatch(op, `the mask has shape ${shown(mask.shape)}, which is not [n, steps] of ${shown(x.shape)}`);
}

/**
 * The bools `[n, steps]` that are false where the sequences `[n, steps, ...]` are padding, or undefined if none is.
 *
 * @example
 * ```ts
 * const words = gb.layers.embedding({ inputDim: 9, outputDim: 4, maskZero: true }).apply(gb.tensor([[5, 7, 0]]));
 * gb.maskOf(words.tanh()); // [[true, true, false]]
 * ```
 */
export function maskOf(x: Tensor): Tensor | undefined {
  checkArguments("maskOf", arguments, 1);
  const shape = checkTensor("maskOf", x).shape.slice(0, 2);
  const own = masksOf(x).filter((mask) => mask.steps.axis < 2 && (mask.batch.axis < 2 || mask.real.shape[0] === 1));
  // A matrix whose rows are steps is no batch of sequences.
  if (!own.some(({ batch, steps }) => x.shape.length > 2 || batch.axis === 1 || steps.axis === 1)) return undefined;
  const [{ real, steps }] = own;
  const isAsGiven = own.length === 1 && steps.axis === 1 && sameShape(real.shape, shape);
  return withMode(
    "insideOp",
    true,
    () => isAsGiven ? lend(real) : tidy(() => broadcastTo(realCells(own, shape), shape)),
  );
}
