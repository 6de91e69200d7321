// Which steps of a tensor are padding. The mark travels on the tensor, and ops/padding/ says how each op follows it.

import { GabbroError } from "../native/error.ts";
import { modes } from "./modes.ts";
import type { Tensor } from "./tensor.ts";

/** Where an axis of a mask lies in a tensor. After a reshape it may be part of an axis, with `inner` cells a step. */
export interface Place {
  readonly axis: number;
  readonly inner: number;
}

/** A tensor has one for each axis of steps, so attention's scores have two. A cell is real if all say so. */
export interface Mask {
  /** Bools `[n, steps]`, false at padding. It belongs to no scope, and tensors share it. */
  readonly real: Tensor;
  readonly batch: Place;
  readonly steps: Place;
}

/** Thrown by a rule, to be reported by `refuseMask`. */
export class DependsOnPadding extends Error {}

/** For work that takes steps by their positions. The running layer then puts its mask back on an output that it fits. */
export function noteMaskDropped(): void {
  modes.maskDropped = true;
}

/**
 * For work whose result would change with the amount of padding. A layer that has read its mask answers for that
 * itself, so there the work goes ahead, and its result has no mask.
 */
export function refuseMask(op: string, problem: string): void {
  if (modes.maskUse === "read") return noteMaskDropped();
  const advice = "in your own layer, read the mask that forward is given and skip the padding yourself; " +
    "or, to treat padding as data, clear the mask with withMask(x, null)";
  throw new GabbroError("unsupported", `${op}: the input has padding, and ${problem}; ${advice}`);
}

/** Outside the public ops nothing follows a mask, and it must not be lost in silence. */
export function checkUnmasked(op: string, x: Pick<Tensor, "masks">): void {
  if (x.masks && !modes.insideOp) refuseMask(op, "this op cannot keep it apart from the real steps");
}
