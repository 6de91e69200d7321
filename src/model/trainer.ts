// A compiled model's two jitted steps. Each is one native call that picks its batch from the data, runs the model and
// adds to the metrics' sums, so the host only has to queue it.

import type { Gradients } from "../autograd/backward.ts";
import { untaped, withGradTape } from "../autograd/tape.ts";
import { mapColumns } from "../data/examples.ts";
import { type Feed, select, type Selection } from "../data/feed.ts";
import type { Portion, Share } from "../distributed/share.ts";
import type { Team } from "../distributed/team.ts";
import { mapTo } from "../graph/dispatch.ts";
import { Formula } from "../graph/formula.ts";
import { Scalar } from "../graph/node.ts";
import { settle } from "../graph/storage.ts";
import type { Trace } from "../graph/trace.ts";
import { jit, type JitControls } from "../jit/jit.ts";
import { GabbroError } from "../native/error.ts";
import { listOf, type Tensors } from "../nn/symbolic.ts";
import { full, persistent } from "../ops/create.ts";
import { inBackground } from "../ops/read.ts";
import { Assignments } from "../optim/assignments.ts";
import { allFinite, clipGradNorm, squaredNorm } from "../optim/gradients.ts";
import type { Optimizer } from "../optim/optimizer.ts";
import type { FloatDtype } from "../tensor/dtype.ts";
import { modes, withModes } from "../tensor/modes.ts";
import { overBatch } from "../tensor/share.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { Accumulation } from "./accumulation.ts";
import { Averaging } from "./averaging.ts";
import { forAnyLength } from "./even_sizes.ts";
import type { Intake } from "./intake.ts";
import { LossScale } from "./loss_scale.ts";
import type { Loss } from "./losses.ts";
import type { Network } from "./network.ts";
import type { Evaluation, Logs, Objective } from "./objective.ts";
import { tryOutputs } from "./outputs/check.ts";
import { pump } from "./pump.ts";
import { Run } from "./run.ts";
import { batchNormsIn, type BatchNormUse, BatchSizes, type Normalizing, normalizingOf } from "./small_batches.ts";
import { type DeviceTally, noteFailure, Tally, type Totals } from "./tally.ts";
import type { InputSpec } from "./verify/computation.ts";
import type { FunctionFingerprint } from "./verify/objective.ts";

export interface TrainerSettings {
  readonly objective: Objective;
  readonly optimizer: Optimizer;
  readonly clipNorm: number | undefined;
  readonly dtype: FloatDtype | undefined;
  /** Batches to a step, if more than one. */
  readonly accumulate: number | undefined;
  /** The decay of the weights' averages. */
  readonly ema: number | undefined;
}

/** How far a pass has come. */
export interface PassResult {
  readonly totals: Totals;
  readonly logs: Logs;
}

export interface PassOptions {
  /** Throws if the pass should not go on. */
  check(): void;
  /** Makes it a training pass: what to multiply the learning rate by for a batch. */
  lrFactor?(batch: number): number;
  readonly classWeights?: Tensor;
  /** Its feed is then one from `team.feed`. */
  readonly team: Team | undefined;
  /** What the batches before the feed's next one came to. */
  readonly from?: Totals;
  /** Called whenever batches have been queued, with what all of them will come to. */
  onQueued?(totals: Promise<Totals>): void;
  /** Called as batches finish: after every one if `isStepwise`, else every so often. */
  report?(result: PassResult): void | Promise<void>;
  readonly isStepwise?: boolean;
  isStopped?(): boolean;
}

type Rows = Omit<Selection, "start" | "portion">;
type TrainStep = (
  rows: Rows,
  tally: DeviceTally,
  classWeights: Tensor | undefined,
) => [Normalizing, Evaluation["samples"]];
type TestStep = (rows: Rows, tally: DeviceTally) => Evaluation["samples"];

export class Trainer {
  readonly settings: TrainerSettings;
  readonly run: Run = new Run();
  readonly lossScale: LossScale = new LossScale();
  readonly accumulation: Accumulation | undefined;
  readonly averaging: Averaging | undefined;
  readonly trainStep: TrainStep & JitControls<Parameters<TrainStep>>;
  readonly testStep: TestStep & JitControls<Parameters<TestStep>>;
  /** For each output, it and its target in the last step that was traced. */
  lastBatch: (readonly [output: InputSpec, target: InputSpec])[] | undefined = undefined;
  /** Whether any targets have held an ignored class or NaN. */
  hasSeenGaps = false;
  /** To be done before each `evaluate` and `fit`, until a `fit` has passed them. */
  readonly pendingChecks: ((op: string) => void)[] = [];
  /** Of a model that was loaded without all its losses and metrics, so that saving it again loses nothing. */
  fingerprintsOfMissingCode: readonly FunctionFingerprint[] | undefined = undefined;
  readonly #network: Network<Tensors>;
  readonly #intake: Intake;
  readonly #finite = jit((...weights: Tensor[]) => allFinite(weights));
  /** The optimizer's step on accumulated gradients. It has a plan for each set of weights that are trained. */
  readonly #applyStep = jit((tally: DeviceTally, _trained: string) => {
    const { gradients, hasAny } = (this.accumulation as Accumulation).take(tally.sums.device), yes = full([], true);
    this.#update(gradients, tally, { loss: yes, state: yes }, hasAny);
  });
  /** In prediction, then in training. */
  readonly #trials: ReturnType<typeof tryOutputs>[] = [];
  /** Set just before each step, which reads it at once. */
  #cursor: { start: number; batch: number; weight: number; portion?: Portion } = { start: 0, batch: 0, weight: 1 };

  constructor(network: Network<Tensors>, intake: Intake, settings: TrainerSettings) {
    this.#network = network;
    this.#intake = intake;
    this.settings = settings;
    if (settings.accumulate) this.accumulation = new Accumulation();
    if (settings.ema) this.averaging = new Averaging(settings.ema);
    this.trainStep = jit<TrainStep>((rows, tally, classWeights) => {
      using state = new Assignments();
      const share = this.#shareOf(rows);
      const evaluation = state.record(() =>
        withModes({ share, taping: true }, () => this.#forward("fit", rows, tally.sums.device, true, classWeights))
      );
      if (!share) tally.sums.assign(tally.sums.add(evaluation.sums));
      const batchNorms = batchNormsIn((modes.trace as Trace).calls, (call) => share?.growthAt(call) ?? 1);
      this.#learn(evaluation, tally, state, batchNorms, share);
      return forAnyLength(network, settings.objective.settings, [normalizingOf(batchNorms), evaluation.samples]);
    });
    this.testStep = jit<TestStep>((rows, tally) => {
      const share = this.#shareOf(rows);
      const { sums, samples } = withModes({ share }, () => this.#forward("evaluate", rows, tally.sums.device, false));
      tally.sums.assign(tally.sums.add(share?.collectives.sum("evaluate", sums) ?? sums));
      return forAnyLength(network, settings.objective.settings, samples);
    });
  }

  #shareOf({ size, sharing }: Rows): Share | undefined {
    return sharing?.team.share(size, sharing, () => this.#cursor.portion as Portion);
  }

  /** One for each output. */
  get losses(): readonly Loss[] {
    return this.settings.objective.settings.loss;
  }

  /** The single numbers that accumulation and averaging keep on the device. */
  get counters(): Record<string, Tensor> {
    const { accumulation, averaging } = this;
    return { ...accumulation && { accumulated: accumulation.count }, ...averaging && { emaDecay: averaging.decay } };
  }

  #forward(op: string, rows: Rows, device: string, training: boolean, classWeights?: Tensor): Evaluation {
    const { objective, dtype } = this.settings;
    const batch = mapColumns(select(op, rows, () => this.#cursor.start), (x) => x.to(device));
    if (batch.hasGaps) this.hasSeenGaps = true;
    const inputs = this.#intake.converted(batch);
    const apply = (inputs: readonly Tensor[]) => this.#network.apply([...inputs], { training, dtype });
    const outputs = listOf(overBatch(inputs, apply, this.#network));
    this.lastBatch = outputs.map(({ shape }, i) => {
      const target = batch.targets[i];
      return [{ shape, dtype: "f32" }, { shape: target.shape, dtype: target.dtype }];
    });
    const trials = () =>
      this.#trials[Number(training)] ??= withModes(
        { share: undefined },
        () => tryOutputs(this.#network.graph(op), device, training),
      );
    return objective.evaluate(op, outputs, this.#network.losses(), { ...batch, inputs }, trials, classWeights);
  }

  get #scalesLoss(): boolean {
    return this.settings.dtype === "f16" || this.#network.allWeights().some((weight) => weight.dtype === "f16");
  }

  /** Takes the step whole, or changes nothing: no parameter, no state of a layer and none of the optimizer. */
  #learn(
    { loss: ownLoss, count, sums }: Evaluation,
    tally: DeviceTally,
    state: Assignments,
    batchNorms: readonly BatchNormUse[],
    share: Share | undefined,
  ): void {
    const { accumulation, settings: { optimizer } } = this;
    if (!ownLoss.requiresGrad) {
      throw new GabbroError("invalid_state", "fit: the loss depends on no trainable weight; unfreeze a layer");
    }
    const normalizing = normalizingOf(batchNorms);
    const weight = normalizing === "fewValues" ? fed(() => this.#cursor.weight, ownLoss.device) : undefined;
    const weighted = weight && !accumulation ? withGradTape(() => ownLoss.mul(weight)) : ownLoss;
    let loss = ownLoss;
    const backward = (scaled: Tensor): Gradients => {
      const own = optimizer.gradientsFor("fit", scaled);
      if (!share) return own;
      const all = share.sumGradients("fit", own, [ownLoss, sums], optimizer.isLazy);
      [loss] = all.more;
      tally.sums.assign(tally.sums.add(all.more[1]));
      return all.gradients;
    };
    const gradients = this.#scalesLoss ? this.lossScale.gradients(weighted, backward) : backward(weighted);
    const statistics = new Set(batchNorms.flatMap((use) => use.statistics));
    if (share) { for (const x of state.targets()) if (!statistics.has(x)) share.unify("fit", x); }
    const isFinite = { loss: isFiniteNumber(loss), state: state.staysFinite(loss.device) };
    const keepStateIf = (isTaken: Tensor) =>
      state.keepOnlyIf("fit", (x) => weight && statistics.has(x) ? isTaken.mul(weight.equal(1)) : isTaken);
    const canLearn = normalizing === "oneValue" ? full([], false) : undefined;
    if (!accumulation) return keepStateIf(this.#update(gradients, tally, isFinite, canLearn));

    const isHealthy = noteFailure(tally, () => this.#cursor.batch, { ...isFinite, gradient: full([], true) });
    keepStateIf(canLearn ?? isHealthy);
    if (!canLearn) accumulation.add(gradients, count);
  }

  /** Gives a bool: whether the optimizer took its step. */
  #update(exact: Gradients, tally: DeviceTally, before: Record<"loss" | "state", Tensor>, onlyIf?: Tensor): Tensor {
    const { optimizer, clipNorm } = this.settings, isHalf = this.#scalesLoss;
    const gradients = clipNorm === undefined ? exact : clipGradNorm(exact, clipNorm).grads;
    // Squares too must be finite: an infinite second moment would stop its weight for good.
    const isFinite = isFiniteNumber(squaredNorm([...gradients.values()]).to(tally.sums.device));
    if (isHalf) this.lossScale.to(tally.sums.device);
    const isHealthy = noteFailure(tally, () => this.#cursor.batch, {
      ...before,
      gradient: isHalf ? isFinite.maximum(this.lossScale.canShrink()) : isFinite,
    });
    const isSound = isHealthy.mul(isFinite), isTaken = onlyIf ? isSound.mul(onlyIf) : isSound;
    if (isHalf) this.lossScale.update(isFinite, isHealthy);
    // Compiling gave it this model's weights, unless groups suggest that it was meant for only some of them.
    optimizer.applyGradients(gradients, isTaken, optimizer.params !== undefined || optimizer.groups.length === 0);
    this.averaging?.follow(gradients.keys(), isTaken);
    return isTaken;
  }

  /** Runs one of the steps on every batch of the feed. */
  async pass(feed: Feed, options: PassOptions): Promise<PassResult> {
    const { objective } = this.settings, { team } = options;
    const device = this.#network.place();
    using tally = new Tally(objective, device, options.from);
    const sizes = new BatchSizes(tally.totals.largestBatch);
    const result = () => ({ totals: tally.totals, logs: objective.logs(tally.sums(), tally.totals.rankings) });

    const { accumulation, averaging } = options.lrFactor ? this : {};
    if (accumulation?.batches && !options.from) {
      persistent(() => accumulation.zero());
      accumulation.batches = 0;
    }
    averaging?.restoreTrained();

    // Not async: a step that throws must stop the pump before it queues another.
    const queue = (chunk: Selection[]) => {
      options.check();
      for (const selection of chunk) this.#step(selection, tally, sizes, options);
      const reading = tally.read();
      options.onQueued?.(reading);
      return reading.then(({ failure }) => failure ? undefined : options.report?.(result()));
    };
    const room = () => tally.totals.failure || options.isStopped?.() ? 0 : tally.room;
    try {
      await pump(feed, { queue, room, isStepwise: options.isStepwise, agree: team?.agreeOnChunk });
      options.check();
      sizes.checkCanLearn();
      if (accumulation?.batches) {
        this.#atRate(tally.queuedBatches - accumulation.batches, options, () => this.#applyAccumulated(tally, options));
        const reading = tally.read();
        options.onQueued?.(reading);
        await reading;
      }
      return result();
    } catch (error) {
      // What it queued may fail too, which the next reader must not be told.
      await Promise.allSettled([settle("fit", device)]);
      throw error;
    } finally {
      if (this.#network.isLive) averaging?.showAverages();
    }
  }

  #step({ start, portion, ...rows }: Selection, tally: Tally, sizes: BatchSizes, options: PassOptions): void {
    const { accumulation } = this, { onDevice, queuedBatches } = tally, size = portion?.total ?? rows.size;
    this.#cursor = { start, batch: queuedBatches + 1, weight: sizes.shareOf(size), portion };
    tally.count(size);
    const rank = (samples: Evaluation["samples"]) =>
      tally.rank(samples.map((own) => own && portion ? options.team?.joinRows("auc", own, portion) : own));
    if (!options.lrFactor) return rank(queuedOn(tally, options, () => this.testStep(rows, onDevice)));
    this.#atRate(queuedBatches - (accumulation?.batches ?? 0), options, () => {
      const step = () => this.trainStep(rows, onDevice, options.classWeights);
      const [normalizing, samples] = queuedOn(tally, options, step);
      rank(samples);
      sizes.note(size, normalizing);
      if (!accumulation) this.run.steps++;
      else if (++accumulation.batches === this.settings.accumulate) this.#applyAccumulated(tally, options);
    });
  }

  #applyAccumulated(tally: Tally, options: PassOptions): void {
    const accumulation = this.accumulation as Accumulation;
    const trained = accumulation.sums.weights().map(({ requiresGrad }) => Number(requiresGrad)).join("");
    queuedOn(tally, options, () => this.#applyStep(tally.onDevice, trained));
    accumulation.batches = 0;
    this.run.steps++;
  }

  /** The optimizer keeps the rate that schedules start from, so that is what gets saved. */
  #atRate(batch: number, options: PassOptions, step: () => void): void {
    const { optimizer } = this.settings, { lr } = optimizer;
    const rate = lr * (options.lrFactor?.(batch) ?? 1);
    optimizer.lr = options.team?.link.leading("fit's learning rate", rate) ?? rate;
    try {
      step();
    } finally {
      optimizer.lr = lr;
    }
  }

  /** A finite gradient can still take a weight past its dtype's range, which no later loss may show. */
  async hasFiniteWeights(): Promise<boolean> {
    const parameters = this.#network.allWeights().filter((weight) => weight.requiresGrad);
    using verdict = persistent(() => inBackground(() => this.#finite(...parameters)));
    return (await verdict.read())[0] === 1;
  }

  dispose(): void {
    const { trainStep, testStep, lossScale, run } = this;
    for (const owned of [trainStep, testStep, this.#finite, this.#applyStep, run, ...Object.values(lossScale.state)]) {
      owned.dispose();
    }
    this.accumulation?.dispose();
    this.averaging?.dispose();
  }
}

/** A step in a group waits for its exchanges anyway, so handing it to another thread would only cost time. */
function queuedOn<Result>({ device }: Tally, { team }: PassOptions, step: () => Result): Result {
  return persistent(() => withModes({ device, dtype: "f32", queued: !team }, step));
}

const same = new Formula((x) => x);

/** A number that each replay reads anew. */
function fed(read: () => number, device: string): Tensor {
  return mapTo("fit", same, [new Scalar(read)], [], "f32", device);
}

function isFiniteNumber(x: Tensor): Tensor {
  return untaped(() => x.sub(x).equal(0).reshape([]));
}
