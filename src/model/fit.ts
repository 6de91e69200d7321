// The loop over epochs, and evaluation.

import { type Feed, feedRows } from "../data/feed.ts";
import { GabbroError } from "../native/error.ts";
import { checkBoolean, checkInteger, checkList, checkNumber, invalidArgument } from "../tensor/arguments.ts";
import { type Callback, checkCallback, type Training } from "./callback.ts";
import { emptyHistory, type History } from "./history.ts";
import { type Logs, prefixed } from "./objective.ts";
import { defaultBatchSize, type EvaluateOptions, type FitOptions } from "./options.ts";
import {
  classWeightsOf,
  preparePasses,
  refuseForBatches,
  type Session,
  type Source,
  Stock,
  validationOp,
} from "./passes.ts";
import { Progress } from "./progress.ts";
import type { Standing, Trainer } from "./trainer.ts";

export async function evaluate(session: Session, source: Source, options: EvaluateOptions): Promise<Logs> {
  const op = "evaluate";
  const batchSize = checkInteger(op, "batchSize", options.batchSize ?? defaultBatchSize, 1);
  using stock = new Stock(session, false);
  if ("batches" in source) {
    refuseForBatches(op, options, ["batchSize", "sampleWeight"]);
    return await judge(op, session, stock.stream(op, source.batches));
  }
  const examples = await stock.ready(op, stock.take(op, source.x, source.y, options.sampleWeight));
  return await judge(op, session, feedRows(examples, undefined, batchSize));
}

async function judge(op: string, { trainer, check }: Session, batches: Feed): Promise<Logs> {
  await using feed = batches;
  const { logs, samples } = await trainer.pass(feed, { check });
  check();
  if (samples === 0) throw invalidArgument(op, "the iterable gave no samples");
  return logs;
}

export async function fit(session: Session, source: Source, options: FitOptions): Promise<History> {
  const op = "fit";
  const { model, trainer, check } = session;
  const { optimizer, objective } = trainer.settings;
  const epochs = checkInteger(op, "epochs", options.epochs ?? 1, 0);
  const initialEpoch = checkInteger(op, "initialEpoch", options.initialEpoch ?? 0, 0, epochs);
  const verbose = checkBoolean(op, "verbose", options.verbose ?? true);
  const callbacks = Array.from(checkList(op, "callbacks", options.callbacks ?? []), checkCallback);
  using stock = new Stock(session, options.classWeight !== undefined);
  const passes = await preparePasses(stock, source, options, epochs - initialEpoch);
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
  if (samples === 0) {
    const advice = "if it can be read only once, pass a function that makes it anew";
    throw invalidArgument("fit", `the iterable gave no samples in epoch ${epoch + 1}; ${advice}`);
  }
  if (!failedAt && await trainer.hasFiniteWeights()) return;
  const what = failedAt ? "the loss" : "a weight or a running statistic";
  const advice = "lower the learning rate, scale the inputs and targets, or compile with clipNorm";
  const problem = `${what} became NaN or infinite in epoch ${epoch + 1}, batch ${failedAt ?? batches}`;
  throw new GabbroError("not_finite", `fit: ${problem}; ${advice}`);
}
