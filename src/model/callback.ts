// How `fit` and its callbacks talk to each other.

import type { Tensors } from "../nn/symbolic.ts";
import type { Optimizer } from "../optim/optimizer.ts";
import { checkOptions, invalidArgument, isRecord, shown } from "../tensor/arguments.ts";
import type { History } from "./history.ts";
import type { Model } from "./model.ts";
import type { Logs } from "./objective.ts";
import type { Passes } from "./passes.ts";
import type { Run } from "./run.ts";

/** What a callback sees of a `fit`. */
export interface Training {
  /** It may be saved, evaluated or asked for predictions. */
  readonly model: Model<Tensors>;
  /** A new `lr` takes effect from the next step. */
  readonly optimizer: Optimizer;
  /** How many were asked for. */
  readonly epochs: number;
  /** Up to the last finished epoch. Its keys are all there from the start. */
  readonly history: History;
  /** Ends the training after this epoch, or from `onBatchEnd`, after this batch. */
  stop(): void;
  /** @internal */
  readonly loop: Loop;
}

/** @internal What Gabbro's own callbacks see of a `fit`. */
export interface Loop {
  readonly run: Run;
  readonly passes: Passes;
  /** In a group, only rank 0 does. */
  readonly writesFiles: boolean;
  /** Called and awaited once, when every callback has seen the end of this epoch. */
  readonly afterEpoch: (() => unknown)[];
  /** Called when the fit ends, however it does. */
  readonly atExit: (() => void)[];
  /** The validation results as they would be logged now; none without validation data. No other rank helps. */
  validate(): Promise<Record<string, number>>;
  /** A key for a callback's state: the name, numbered if an earlier callback has taken it. */
  claimKey(name: string): string;
}

/** Where training stands, for a schedule. */
export interface SchedulePosition {
  /** Epochs done, with the fraction of the current one if its length is known. */
  readonly epoch: number;
  /** How many were asked for. */
  readonly epochs: number;
  /** Steps taken since `compile`, which a saved model remembers. */
  readonly step: number;
}

/** Hooks into `fit`. A promise that one returns is awaited. Epochs and batches count from 0. */
export interface Callback {
  /** Before the first step. */
  onTrainBegin?(training: Training): unknown;
  /** Before each epoch. */
  onEpochBegin?(epoch: number, training: Training): unknown;
  /** With the epoch's means so far. It makes `fit` wait for every step, which slows short steps on a GPU. */
  onBatchEnd?(batch: number, logs: Logs, training: Training): unknown;
  /** With what the history gets: the training means, the validation results and `lr`. */
  onEpochEnd?(epoch: number, logs: Logs, training: Training): unknown;
  /** After the last epoch, or an early stop, but not after an error. */
  onTrainEnd?(training: Training): unknown;
  /** What to multiply the learning rate by for the next step. The factors of several callbacks multiply. */
  lrFactor?(position: SchedulePosition): number;
}

const hooks = ["onTrainBegin", "onEpochBegin", "onBatchEnd", "onEpochEnd", "onTrainEnd", "lrFactor"] as const;

export function checkCallback(callback: Callback): Callback {
  // A record may keep state of its own, but a misspelt hook would silently never run.
  const named = isRecord(callback) ? Object.entries(callback).filter(([key]) => /^on[A-Z_]/.test(key)) : [];
  checkOptions<Callback>("fit: a callback", Object.fromEntries(named), hooks);
  const given = hooks.map((hook) => callback?.[hook]).filter((hook) => hook !== undefined);
  if (given.length > 0 && given.every((hook) => typeof hook === "function")) return callback;
  throw invalidArgument(
    "fit",
    `a callback must have functions among ${hooks.join(", ")}, which ${shown(callback)} lacks`,
  );
}
