// The loop over epochs, and evaluation.

import { digestOf } from "../data/examples.ts";
import { type Feed, feedRows, skipBatches } from "../data/feed.ts";
import { GabbroError } from "../native/error.ts";
import { checkBoolean, checkInteger, checkList, checkNumber, invalidArgument } from "../tensor/arguments.ts";
import { type RandomState, randomState, setRandomState, withOwnStream } from "../tensor/random_state.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { type Callback, checkCallback, type Loop, type Training } from "./callback.ts";
import { emptyHistory, type History } from "./history.ts";
import { type Logs, prefixed } from "./objective.ts";
import { defaultBatchSize, type EvaluateOptions, type FitOptions } from "./options.ts";
import {
  classWeightsOf,
  DataLoader,
  type Passes,
  preparePasses,
  refuseForBatches,
  type Session,
  type Source,
  validationOp,
} from "./passes.ts";
import { Progress } from "./progress.ts";
import type { Run } from "./run.ts";
import type { Cause, Totals } from "./tally.ts";
import type { Trainer } from "./trainer.ts";

export async function evaluate(session: Session, source: Source, options: EvaluateOptions): Promise<Logs> {
  const op = "evaluate";
  const batchSize = checkInteger(op, "batchSize", options.batchSize ?? defaultBatchSize, 1);
  using loader = new DataLoader(session, false);
  const { model, trainer, team } = session;
  if ("batches" in source) {
    refuseForBatches(op, options, ["batchSize", "sampleWeight"]);
    team?.models.begin(op, model, { trainer });
    return await evaluateFeed(op, session, loader.stream(op, source.batches));
  }
  const examples = await loader.ready(op, loader.take(op, source.x, source.y, options.sampleWeight));
  team?.models.begin(op, model, {
    trainer,
    settings: { batchSize },
    data: { "the samples": await digestOf(examples) },
  });
  return await evaluateFeed(op, session, feedRows(examples, undefined, batchSize));
}

async function evaluateFeed(op: string, { model, trainer, check, team }: Session, batches: Feed): Promise<Logs> {
  await using feed = team?.feed(op, batches, model) ?? batches;
  const { logs, totals } = await trainer.pass(feed, { check, team });
  if (totals.samples === 0) throw invalidArgument(op, "the iterable gave no samples");
  return logs;
}

/** It draws from a random stream of its own, so nothing that runs meanwhile changes its result. */
export function fit(session: Session, source: Source, given: FitOptions): Promise<History> {
  return withOwnStream(async (random) => {
    const op = "fit", { model, trainer, team } = session;
    const options = team ? { ...given, initialEpoch: team.models.shareStart(op, model, given.initialEpoch) } : given;
    const epochs = checkInteger(op, "epochs", options.epochs ?? 1, 0);
    const initialEpoch = checkInteger(op, "initialEpoch", options.initialEpoch ?? 0, 0, epochs);
    const verbose = checkBoolean(op, "verbose", options.verbose ?? true);
    const callbacks = Array.from(checkList(op, "callbacks", options.callbacks ?? []), checkCallback);
    const { classWeight } = options, { run } = trainer;
    using loader = new DataLoader(session, classWeight !== undefined);
    const passes = await preparePasses(loader, source, options, epochs - initialEpoch);
    using classWeights = classWeight === undefined ? undefined : classWeightsOf(model, classWeight);
    await team?.models.beginFit(op, model, trainer, options, passes);
    using progress = verbose && (team?.isLeader ?? true) ? new Progress(epochs, team !== undefined) : undefined;
    if (options.initialEpoch !== run.epochs) run.restart(initialEpoch);
    return await new EpochLoop(session, { epochs, callbacks, passes, classWeights, progress, random }).train();
  });
}

interface LoopSettings {
  readonly epochs: number;
  readonly callbacks: readonly Callback[];
  readonly passes: Passes;
  readonly classWeights: Tensor | undefined;
  readonly progress: Progress | undefined;
  /** Where the fit's random stream stands, from whichever task it is asked. */
  random(): RandomState;
}

class EpochLoop implements Loop {
  readonly run: Run;
  readonly passes: Passes;
  readonly writesFiles: boolean;
  readonly afterEpoch: (() => unknown)[] = [];
  readonly atExit: (() => void)[] = [];
  readonly #session: Session;
  readonly #settings: LoopSettings;
  readonly #training: Training;
  readonly #keys = new Set<string>();
  #isStopped = false;

  constructor(session: Session, settings: LoopSettings) {
    const { model, trainer: { run, settings: { optimizer, objective } } } = session, { epochs, passes } = settings;
    this.run = run;
    this.passes = passes;
    this.writesFiles = session.team?.isLeader ?? true;
    this.#session = session;
    this.#settings = settings;
    const names = Object.keys(objective.logs(new Float64Array(objective.size)));
    const validated = passes.validate ? names.map((name) => prefixed("val", name)) : [];
    const history = emptyHistory([...names, ...validated, "lr"], run.epochs);
    const stop = () => {
      this.#isStopped = true;
    };
    this.#training = { model, optimizer, epochs, history, stop, loop: this };
  }

  claimKey(name: string): string {
    let key = name;
    for (let number = 2; this.#keys.has(key); number++) key = `${name} ${number}`;
    this.#keys.add(key);
    return key;
  }

  validate(): Promise<Record<string, number>> {
    return this.#validate({ ...this.#session, team: undefined });
  }

  async #validate(session: Session): Promise<Record<string, number>> {
    const feed = this.passes.validate?.();
    const logs = feed ? await evaluateFeed(validationOp, session, feed) : {};
    return Object.fromEntries(Object.entries<number>(logs).map(([name, value]) => [prefixed("val", name), value]));
  }

  async train(): Promise<History> {
    const { run } = this, training = this.#training;
    try {
      await this.#notify((callback) => callback.onTrainBegin?.(training));
      run.keepMonitors(this.#keys);
      await this.#runEpochs();
      await this.#notify((callback) => callback.onTrainEnd?.(training));
      return training.history;
    } finally {
      for (const cleanUp of this.atExit) cleanUp();
    }
  }

  async #notify(call: (callback: Callback) => unknown): Promise<void> {
    for (const callback of this.#settings.callbacks) await call(callback);
    const { check, team, model } = this.#session;
    check();
    // A callback may have run on one rank alone.
    team?.models.shareWeights("fit", model);
  }

  #mustStop(): boolean {
    return this.#isStopped = this.#session.team?.link.any("fit's decision to go on", this.#isStopped) ??
      this.#isStopped;
  }

  async #runEpochs(): Promise<void> {
    const { run } = this, training = this.#training, saved = run.random();
    if (run.isLoaded && saved) setRandomState(saved);
    run.isLoaded = false;
    run.random = this.#settings.random;
    try {
      for (let epoch = run.epochs; epoch < training.epochs && !this.#mustStop(); epoch++) {
        await this.#notify((callback) => callback.onEpochBegin?.(epoch, training));
        if (this.#mustStop()) break;
        const logs = await this.#runEpoch(epoch);
        for (const [name, value] of Object.entries(logs)) training.history[name].push(value);
        await this.#notify((callback) => callback.onEpochEnd?.(epoch, logs, training));
        for (const call of this.afterEpoch.splice(0)) await call();
      }
    } finally {
      const last = randomState();
      run.random = () => last;
    }
  }

  async #runEpoch(epoch: number): Promise<Logs> {
    const { run } = this, { model, trainer, check, team } = this.#session, { optimizer } = trainer.settings;
    const { epochs, callbacks, passes, classWeights, progress } = this.#settings;
    if (run.unfinished) setRandomState(run.unfinished.start);
    const start = randomState();
    const whole = passes.train();
    await using feed = team?.feed("fit", whole, model) ?? whole;
    const from = await this.#skipFinishedBatches(feed);
    const batches = feed.batches ?? run.batches;
    let lr = optimizer.lr;
    progress?.begin(epoch, batches);
    const result = await trainer.pass(feed, {
      check,
      classWeights,
      team,
      from,
      isStopped: () => this.#isStopped,
      isStepwise: callbacks.some(({ onBatchEnd }) => onBatchEnd),
      lrFactor(batch): number {
        const at = { epoch: epoch + (batches ? Math.min(1, batch / batches) : 0), epochs, step: run.steps };
        const factor = callbacks.reduce((product, callback) => product * (callback.lrFactor?.(at) ?? 1), 1);
        lr = optimizer.lr * checkNumber("fit", "what a schedule gives", factor, 0);
        return factor;
      },
      onQueued(reading): void {
        const totals = reading.then((read) => read.failure ? undefined : read, () => undefined);
        run.unfinished = { length: feed.batches, start, random: randomState(), totals };
      },
      report: async ({ totals, logs }) => {
        progress?.update(totals, logs);
        for (const callback of callbacks) await callback.onBatchEnd?.(totals.batches - 1, logs, this.#training);
      },
    });
    team?.models.noteSame(model);
    await checkHealth(trainer, epoch, result.totals);
    const logs: Logs = { ...result.logs, ...await this.#validate(this.#session) };
    progress?.end(logs);
    run.epochs = epoch + 1;
    run.batches = result.totals.batches;
    run.unfinished = undefined;
    run.logs = { ...logs, lr };
    return run.logs;
  }

  /** Takes the feed past the steps that an interrupted epoch has had, unless its batches are plainly other ones. */
  async #skipFinishedBatches(feed: Feed): Promise<Totals | undefined> {
    const { unfinished } = this.run, totals = await unfinished?.totals;
    const { size, rankings } = this.#session.trainer.settings.objective;
    const fits = totals?.recent.length === size && totals.rankings.length === rankings;
    if (!unfinished || !fits || unfinished.length !== feed.batches) return undefined;
    await skipBatches(feed, totals.batches);
    setRandomState(unfinished.random);
    return totals;
  }
}

const subjects: Record<Cause, string> = { loss: "the loss", state: "a running statistic", gradient: "a gradient" };

/** It comes before the callbacks, so that a checkpoint is never written from a broken model. */
async function checkHealth(trainer: Trainer, epoch: number, { samples, batches, failure }: Totals): Promise<void> {
  if (samples === 0) {
    const advice = "if it can be read only once, pass a function that makes it anew";
    throw invalidArgument("fit", `the iterable gave no samples in epoch ${epoch + 1}; ${advice}`);
  }
  if (!failure && await trainer.hasFiniteWeights()) return;
  const what = failure ? subjects[failure.cause] : "a weight";
  const advice = trainer.hasSeenGaps && trainer.losses.some((loss) => typeof loss === "function")
    ? "if y holds NaN, your loss must replace it before any arithmetic; otherwise lower the learning rate"
    : "lower the learning rate, scale the inputs and targets, or compile with clipNorm";
  const problem = `${what} became NaN or infinite in epoch ${epoch + 1}, batch ${failure?.batch ?? batches}`;
  throw new GabbroError("not_finite", `fit: ${problem}; ${advice}`);
}
