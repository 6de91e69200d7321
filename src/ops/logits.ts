// Remembers which traced values are probabilities, so that a model's cross-entropy can go back to their logits.

import type { TraceValue } from "../graph/trace.ts";
import { isDense, type Tensor } from "../tensor/tensor.ts";
import { withShape } from "./shape.ts";

export interface Squashing {
  /** `"other"` is probabilities with no such logits: a softmax over another axis, or a pooling of them. */
  readonly activation: "sigmoid" | "softmax" | "other";
  readonly logits: Tensor;
  /** Whether the view has every element, in the order of the logits. */
  readonly isInOrder: boolean;
}

const squashings = new WeakMap<TraceValue, Omit<Squashing, "isInOrder">>();

/** Returns the probabilities. */
export function noteLogits(activation: Squashing["activation"], logits: Tensor, probabilities: Tensor): Tensor {
  if (!probabilities.traced) return probabilities;
  // A view of its own, since the caller may dispose the logits once it has the probabilities.
  squashings.set(probabilities.traced, { activation, logits: withShape(activation, logits, logits.shape) });
  return probabilities;
}

/** What made a traced tensor, if it is any view of the result of `sigmoid` or `softmax`. */
export function squashingOf(x: Tensor): Squashing | undefined {
  const found = x.traced && squashings.get(x.traced);
  return found && { ...found, isInOrder: isDense(x) };
}

/** Returns `y`, which is made only of elements or means of the sources, and so is probabilities if they all are. */
export function noteRearranged(sources: readonly Tensor[], y: Tensor): Tensor {
  return !squashingOf(y) && sources.every(squashingOf) ? noteLogits("other", y, y) : y;
}
