// Remembers which traced values are probabilities, so that a model's cross-entropy can go back to their logits.

import type { TraceValue } from "../graph/trace.ts";
import type { Tensor } from "../tensor/tensor.ts";

export interface Squashing {
  /** `"other"` is a softmax over an axis that is not the last. */
  readonly activation: "sigmoid" | "softmax" | "other";
  readonly logits: Tensor;
}

const squashings = new WeakMap<TraceValue, Squashing>();

/** Returns the probabilities. */
export function noteLogits(activation: Squashing["activation"], logits: Tensor, probabilities: Tensor): Tensor {
  if (probabilities.traced) squashings.set(probabilities.traced, { activation, logits });
  return probabilities;
}

/** What made a traced tensor, if it is any view of the result of `sigmoid` or `softmax`. */
export function squashingOf({ traced }: Tensor): Squashing | undefined {
  return traced && squashings.get(traced);
}
