// Regularisation: what a weight's size adds to the loss.

import { checkNumber } from "../tensor/arguments.ts";
import type { Tensor } from "../tensor/tensor.ts";

/** Adds to the loss for each kernel, table or `gamma` of a layer, while that is trained. Biases go free. */
export interface PenaltyOptions {
  /** Times the sum of the absolute values; 0 unless given. */
  l1?: number;
  /** Times the sum of the squares; 0 unless given. */
  l2?: number;
}

export const penaltyOptions = ["l1", "l2"] as const;

export function checkPenalty(op: string, { l1 = 0, l2 = 0 }: PenaltyOptions): Required<PenaltyOptions> {
  return { l1: checkNumber(op, "l1", l1, 0), l2: checkNumber(op, "l2", l2, 0) };
}

/** An f32 number for each factor that is not 0. */
export function penaltyTerms(weight: Tensor, { l1, l2 }: PenaltyOptions): Tensor[] {
  const wide = weight.cast("f32");
  return [...l1 ? [wide.abs().sum().mul(l1)] : [], ...l2 ? [wide.square().sum().mul(l2)] : []];
}
