// Batch norm over a few values gives statistics and gradients that are mostly noise, and over one it erases its input.
// A stray small batch, as the last of an epoch often is, must not undo what the full ones have learnt.

import type { OpCall } from "../ops/call.ts";
import { invalidArgument } from "../tensor/arguments.ts";
import type { Tensor } from "../tensor/tensor.ts";

/**
 * What the batch norms of a step have for each channel. With `"oneValue"` the step is skipped. With `"fewValues"`, a
 * batch that is short leaves the running statistics alone, and its gradient counts for its share of a full batch.
 */
export type Normalizing = "oneValue" | "fewValues" | "enough";

export const enoughValues = 16;
/** An iterable may never end, so this many skipped steps from its start are taken to mean all. */
const mostSkipped = 8;

/** One call of `batchNorm` in training. */
export interface BatchNormUse {
  /** How many values each channel had, padding included. */
  readonly values: number;
  readonly statistics: readonly Tensor[];
}

/** In a group, the whole batch may have several times the rows that a call was given. */
export function batchNormsIn(calls: readonly OpCall[], growthAt: (call: OpCall) => number): BatchNormUse[] {
  return calls.flatMap((call) => {
    if (call.name !== "batchNorm") return [];
    const [{ size, shape }, { runningMean, runningVar, training = !runningMean } = {}] = call.args;
    const statistics = [runningMean, runningVar].filter((x) => x !== undefined);
    return training ? [{ values: Math.round(growthAt(call) * size / shape[shape.length - 1]), statistics }] : [];
  });
}

export function normalizingOf(uses: readonly BatchNormUse[]): Normalizing {
  const fewest = uses.reduce((least, { values }) => Math.min(least, values), Infinity);
  return fewest === 1 ? "oneValue" : fewest < enoughValues ? "fewValues" : "enough";
}

/** Follows the batches of one training pass. */
export class BatchSizes {
  #largest: number;
  #skipped = 0;

  constructor(largest: number) {
    this.#largest = largest;
  }

  /** 1, unless a batch of this size is short: less than half of the largest so far. */
  shareOf(size: number): number {
    return 2 * size < this.#largest ? size / this.#largest : 1;
  }

  note(size: number, normalizing: Normalizing): void {
    this.#largest = Math.max(this.#largest, size);
    if (normalizing === "oneValue") this.#skipped++;
    if (this.#skipped === mostSkipped) this.checkCanLearn();
  }

  checkCanLearn(): void {
    if (this.#skipped === 0 || this.#largest > 1) return;
    const problem = "in batches of 1 sample, batchNorm has one value for each channel, so the model could never learn";
    throw invalidArgument("fit", `${problem}; raise batchSize, use layerNorm in its place, or freeze it`);
  }
}
