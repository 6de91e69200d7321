// Padding masks travel beside the tensors that they describe, from layer to layer.

import { GabbroError } from "../native/error.ts";
import { detach } from "../ops/mod.ts";
import { shapeMismatch, shown } from "../tensor/arguments.ts";
import { sameShape } from "../tensor/layout.ts";
import { outsideScopes } from "../tensor/scope.ts";
import { checkTensor, type Tensor } from "../tensor/tensor.ts";

const masks = new WeakMap<Tensor, Tensor>();

/** The bools `[n, steps]` that are false where `x` is padding, if it has any. */
export function maskOf(x: Tensor): Tensor | undefined {
  return masks.get(x);
}

/** Returns `x`. Its mask then belongs to no scope, so that it lasts as long as `x` does. */
export function withMask(x: Tensor, mask: Tensor): Tensor {
  masks.set(x, outsideScopes(() => detach(mask)));
  return x;
}

/** Whether `x` is a batch of sequences with the mask's steps. */
export function fitsMask({ shape }: Tensor, mask: Tensor): boolean {
  return shape.length > 2 && sameShape(shape.slice(0, 2), mask.shape);
}

export function checkMask(op: string, mask: Tensor, x: Tensor): Tensor {
  if (checkTensor(op, mask, "the mask").dtype !== "bool") {
    throw new GabbroError("dtype_mismatch", `${op}: the mask must be bool, not ${mask.dtype}; use cast("bool")`);
  }
  if (sameShape(x.shape.slice(0, 2), mask.shape)) return mask;
  throw shapeMismatch(op, `the mask has shape ${shown(mask.shape)}, which is not [n, steps] of ${shown(x.shape)}`);
}
