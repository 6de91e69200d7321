// The options of fit, evaluate and predict.

import type { Samples } from "../data/examples.ts";
import type { Batch, Batches } from "../data/feed.ts";
import type { Group } from "../distributed/group.ts";
import type { Callback } from "./callback.ts";

/** Options of `Model.predict`. */
export interface PredictOptions {
  /** 32 unless given. It is not for an iterable, whose batches have their own sizes. */
  batchSize?: number;
  /** Aborting it rejects the call with the code `"aborted"`, once the steps already queued are done. */
  signal?: AbortSignal;
  /**
   * From `join` in `gabbro/distributed`: its ranks share each batch, and all get what one process would. Every rank
   * passes the same samples, or an iterable of its own batches.
   */
  group?: Group;
}

/** Options of `Model.evaluate`. */
export interface EvaluateOptions extends PredictOptions {
  /** What each sample's loss is multiplied by: `[n]`, or `[n, steps]` for each step of a sequence. */
  sampleWeight?: Samples;
}

/** Options of `Model.fit`. */
export interface FitOptions extends EvaluateOptions {
  /** Passes over the data; 1 unless given. */
  epochs?: number;
  /** How many of `epochs` are done already. `model.completedEpochs` resumes the model's run where it stopped. */
  initialEpoch?: number;
  /** Visits the rows in a new order each epoch. True unless given. */
  shuffle?: boolean;
  /** The share of rows to hold out: a random sample that one model always repeats, or without `shuffle` the last. */
  validationSplit?: number;
  /** Evaluated after each epoch: `[x, y]`, `{ x, y, sampleWeight }`, or batches. */
  validationData?: Batch | Batches;
  /** What the training loss of each class is multiplied by, such as `{ 1: 10 }`. Classes left out count once. */
  classWeight?: Readonly<Record<number, number>> | readonly number[];
  /** From `gb.callbacks`, or your own. */
  callbacks?: readonly Callback[];
  /** Shows progress. True unless given. */
  verbose?: boolean;
}

export const defaultBatchSize = 32;

export const predictOptions = ["batchSize", "signal", "group"] as const;
export const evaluateOptions = [...predictOptions, "sampleWeight"] as const;
export const fitOptions = [
  ...["epochs", "initialEpoch", "shuffle", "validationSplit", "validationData", "classWeight"] as const,
  ...["callbacks", "verbose"] as const,
  ...evaluateOptions,
];
