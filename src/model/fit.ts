// The loop over epochs, and evaluation.

import { type Data, disposeExamples, type Examples, rowCount, type Samples } from "../data/examples.ts";
import {
  type Batch,
  type Batches,
  checkRepeatable,
  type Feed,
  feedRows,
  isBatches,
  placeExamples,
} from "../data/feed.ts";
import { rowNumbers, shuffled } from "../data/shuffle.ts";
import { GabbroError } from "../native/error.ts";
import type { Tensors } from "../nn/symbolic.ts";
import { persistent } from "../ops/create.ts";
import { tensor } from "../ops/mod.ts";
import {
  checkBoolean,
  checkInteger,
  checkList,
  checkNumber,
  invalidArgument,
  isRecord,
  shown,
} from "../tensor/arguments.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { type Callback, checkCallback, type Training } from "./callback.ts";
import { emptyHistory, type History } from "./history.ts";
import { type Intake, partsOf } from "./intake.ts";
import type { Model } from "./model.ts";
import { type Logs, prefixed } from "./objective.ts";
import { withLastAxis } from "./outcome.ts";
import { Progress } from "./progress.ts";
import type { Standing, Trainer } from "./trainer.ts";

/** Options of `Model.predict`. */
export interface PredictOptions {
  /** 32 unless given. Batches from an iterable keep their own sizes. */
  batchSize?: number;
  /** Aborting it rejects the call with the code `"aborted"`, once the steps already queued are done. */
  signal?: AbortSignal;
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
  /** How many of `epochs` are done already, for a run that resumes: `model.completedEpochs`. */
  initialEpoch?: number;
  /** Visits the rows in a new order each epoch. True unless given. */
  shuffle?: boolean;
  /** The share of rows to hold out: a random sample, the same each time for one model, or without `shuffle` the last. */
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

export interface Session {
  readonly model: Model<Tensors>;
  readonly trainer: Trainer;
  readonly intake: Intake;
  readonly signal: AbortSignal | undefined;
  /** Throws if the call was aborted, or the model disposed. */
  check(): void;
}

/** The samples themselves, or batches of them. */
export type Source = { readonly x: Data; readonly y: Data } | { readonly batches: Batches };

/** Takes in data, and frees all of it at the end. */
class Pantry {
  readonly #held: Examples[] = [];

  constructor(readonly session: Session) {}

  /** Takes the data as it is at the call. It is ready for use when `stock` has been through it. */
  take(op: string, x: Data, y: Data, sampleWeight: Samples | undefined): Examples {
    const { intake, trainer } = this.session;
    const examples = intake.examples(op, trainer.losses, x, y, sampleWeight);
    this.#held.push(examples);
    if (rowCount(examples) === 0) throw invalidArgument(op, "there are no samples");
    return examples;
  }

  async stock(op: string, taken: Examples): Promise<Examples> {
    const { model, intake, trainer, check } = this.session;
    check();
    const examples = placeExamples(taken, model.place());
    this.#held.push(examples);
    disposeExamples(taken);
    await intake.checkValues(op, trainer.losses, examples);
    check();
    return examples;
  }

  stream(op: string, batches: Batches): Feed {
    const { intake, trainer, signal } = this.session;
    return intake.feed(op, trainer.losses, batches, signal);
  }

  [Symbol.dispose](): void {
    this.#held.forEach(disposeExamples);
  }
}

function refuseForBatches<Options>(op: string, options: Options, names: readonly (keyof Options & string)[]): void {
  const given = names.find((name) => options[name] !== undefined && options[name] !== false);
  if (given) throw invalidArgument(op, `${given} needs x and y; an iterable's batches are used as they come`);
}

export async function evaluate(session: Session, source: Source, options: EvaluateOptions): Promise<Logs> {
  const op = "evaluate";
  const batchSize = checkInteger(op, "batchSize", options.batchSize ?? defaultBatchSize, 1);
  using pantry = new Pantry(session);
  if ("batches" in source) {
    refuseForBatches(op, options, ["batchSize", "sampleWeight"]);
    return await judge(op, session, pantry.stream(op, source.batches));
  }
  const examples = await pantry.stock(op, pantry.take(op, source.x, source.y, options.sampleWeight));
  return await judge(op, session, feedRows(examples, undefined, batchSize));
}

async function judge(op: string, { trainer, check }: Session, batches: Feed): Promise<Logs> {
  await using feed = batches;
  const { logs, samples } = await trainer.pass(feed, { check });
  check();
  if (samples === 0) throw invalidArgument(op, "the iterable gave no samples");
  return logs;
}

/** Each call starts a pass. */
interface Passes {
  train(): Feed;
  validate?(): Feed;
}

const validationOp = "fit: validationData";

async function preparePasses(pantry: Pantry, source: Source, options: FitOptions, epochs: number): Promise<Passes> {
  const op = "fit";
  const { validationData, validationSplit = 0, shuffle = true } = options;
  const batchSize = checkInteger(op, "batchSize", options.batchSize ?? defaultBatchSize, 1);
  checkBoolean(op, "shuffle", shuffle);
  if (checkNumber(op, "validationSplit", validationSplit, 0, 1) > 0 && validationData !== undefined) {
    throw invalidArgument(op, "give validationSplit or validationData, not both");
  }
  const given = "batches" in source ? undefined : pantry.take(op, source.x, source.y, options.sampleWeight);

  let validate: Passes["validate"];
  if (isBatches(validationData)) {
    if (epochs > 1) checkRepeatable(op, "validationData", validationData as Batches);
    validate = () => pantry.stream(validationOp, validationData as Batches);
  } else if (validationData !== undefined) {
    const taken = pantry.take(validationOp, ...partsOf(validationOp, validationData as Batch));
    const examples = await pantry.stock(validationOp, taken);
    validate = () => feedRows(examples, undefined, batchSize);
  }

  if ("batches" in source) {
    refuseForBatches(op, options, ["sampleWeight", "validationSplit", "shuffle"]);
    if (epochs > 1) checkRepeatable(op, "the iterator of batches", source.batches);
    return { train: () => pantry.stream(op, source.batches), validate };
  }
  const examples = await pantry.stock(op, given as Examples);
  let rows = rowNumbers(rowCount(examples));
  if (validationSplit > 0) {
    const kept = rows.length - Math.round(rows.length * validationSplit);
    if (kept === 0 || kept === rows.length) {
      const empty = kept === 0 ? "train on" : "validate on";
      throw invalidArgument(
        op,
        `a validationSplit of ${validationSplit} leaves none of ${rows.length} rows to ${empty}`,
      );
    }
    if (shuffle) rows = shuffled(rows, pantry.session.model.splitSeed);
    const heldOut = rows.slice(kept);
    rows = rows.slice(0, kept);
    validate = () => feedRows(examples, heldOut, batchSize);
  }
  return { train: () => feedRows(examples, shuffle ? shuffled(rows) : rows, batchSize), validate };
}

/** A weight for each class, on the model's device. */
function classWeightsOf(model: Model<Tensors>, classWeight: NonNullable<FitOptions["classWeight"]>): Tensor {
  const op = "fit";
  if (!isRecord(classWeight) && !Array.isArray(classWeight)) {
    throw invalidArgument(op, `classWeight must be a record such as { 1: 10 }, not ${shown(classWeight)}`);
  }
  const { outputs } = model;
  if (outputs.length > 1) throw invalidArgument(op, "classWeight is for a model with one output; use sampleWeight");
  const classes = Math.max(2, withLastAxis([0, ...outputs[0].shape.map((size) => size ?? 1)]).at(-1) as number);
  const weights = new Float32Array(classes).fill(1);
  for (const [label, weight] of Object.entries(classWeight)) {
    const index = checkInteger(
      op,
      "each class in classWeight",
      /^\d+$/.test(label) ? Number(label) : label,
      0,
      classes - 1,
    );
    weights[index] = checkNumber(op, "each weight in classWeight", weight, 0);
  }
  return persistent(() => tensor(weights, { device: model.device }));
}

export async function fit(session: Session, source: Source, options: FitOptions): Promise<History> {
  const op = "fit";
  const { model, trainer, check } = session;
  const { optimizer, objective } = trainer.settings;
  const epochs = checkInteger(op, "epochs", options.epochs ?? 1, 0);
  const initialEpoch = checkInteger(op, "initialEpoch", options.initialEpoch ?? 0, 0, epochs);
  const verbose = checkBoolean(op, "verbose", options.verbose ?? true);
  const callbacks = Array.from(checkList(op, "callbacks", options.callbacks ?? []), checkCallback);
  using pantry = new Pantry(session);
  const passes = await preparePasses(pantry, source, options, epochs - initialEpoch);
  using classWeights = options.classWeight === undefined ? undefined : classWeightsOf(model, options.classWeight);

  const names = Object.keys(objective.logs(new Float64Array(objective.size)));
  const history = emptyHistory(
    [...names, ...passes.validate ? names.map((name) => prefixed("val", name)) : [], "lr"],
    initialEpoch,
  );
  let isStopped = false;
  const training: Training = { model, optimizer, epochs, history, stop: () => void (isStopped = true) };
  const notify = async (call: (callback: Callback) => unknown) => {
    for (const callback of callbacks) await call(callback);
    check();
  };
  using progress = verbose ? new Progress(epochs) : undefined;
  let batchesBefore: number | undefined;

  async function runEpoch(epoch: number): Promise<Logs> {
    await using feed = passes.train();
    const batches = feed.batches ?? batchesBefore;
    let lr = optimizer.lr;
    progress?.begin(epoch, batches);
    const standing = await trainer.pass(feed, {
      check,
      classWeights,
      isStopped: () => isStopped,
      isStepwise: callbacks.some(({ onBatchEnd }) => onBatchEnd),
      lrFactor(batch): number {
        const at = { epoch: epoch + (batches ? Math.min(1, batch / batches) : 0), epochs, step: trainer.steps };
        const factor = callbacks.reduce((product, callback) => product * (callback.lrFactor?.(at) ?? 1), 1);
        lr = optimizer.lr * checkNumber(op, "what a schedule gives", factor, 0);
        return factor;
      },
      async report(standing): Promise<void> {
        progress?.update(standing);
        for (const callback of callbacks) await callback.onBatchEnd?.(standing.batches - 1, standing.logs, training);
      },
    });
    check();
    await checkHealth(trainer, epoch, standing);
    batchesBefore = standing.batches;
    const validation = passes.validate ? await judge(validationOp, session, passes.validate()) : {};
    const renamed = Object.entries(validation).map(([name, value]) => [prefixed("val", name), value]);
    const logs: Logs = { ...standing.logs, ...Object.fromEntries(renamed) };
    progress?.end(logs);
    return { ...logs, lr };
  }

  await notify((callback) => callback.onTrainBegin?.(training));
  for (let epoch = initialEpoch; epoch < epochs && !isStopped; epoch++) {
    await notify((callback) => callback.onEpochBegin?.(epoch, training));
    if (isStopped) break;
    const logs = await runEpoch(epoch);
    trainer.epochs = epoch + 1;
    for (const [name, value] of Object.entries(logs)) history[name].push(value);
    await notify((callback) => callback.onEpochEnd?.(epoch, logs, training));
  }
  await notify((callback) => callback.onTrainEnd?.(training));
  return history;
}

/** It comes before the callbacks, so that a checkpoint is never written from a broken model. */
async function checkHealth(trainer: Trainer, epoch: number, { samples, batches, failedAt }: Standing): Promise<void> {
  if (samples === 0) throw invalidArgument("fit", `the iterable gave no samples in epoch ${epoch + 1}`);
  if (!failedAt && await trainer.hasFiniteWeights()) return;
  const what = failedAt ? "the loss" : "a weight";
  const advice = "lower the learning rate, scale the inputs and targets, or compile with clipNorm";
  const problem = `${what} became NaN or infinite in epoch ${epoch + 1}, batch ${failedAt ?? batches}`;
  throw new GabbroError("not_finite", `fit: ${problem}; ${advice}`);
}
