// A compiled model's two jitted steps. Each is one native call that picks its batch from the data, runs the model and
// adds to the metrics' sums, so the host only has to queue it.

import { untaped, withGradTape } from "../autograd/tape.ts";
import { mapColumns } from "../data/examples.ts";
import { type Feed, select, type Selection } from "../data/feed.ts";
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
import type { Tensor } from "../tensor/tensor.ts";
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
  /** What the batches before the feed's next one came to. */
  readonly from?: Totals;
  /** Called whenever batches have been queued, with what all of them will come to. */
  onQueued?(totals: Promise<Totals>): void;
  /** Called as batches finish: after every one if `isStepwise`, else every so often. */
  report?(result: PassResult): void | Promise<void>;
  readonly isStepwise?: boolean;
  isStopped?(): boolean;
}

type Rows = Omit<Selection, "start">;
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
  readonly trainStep: TrainStep & JitControls<Parameters<TrainStep>>;
  readonly testStep: TestStep & JitControls<Parameters<TestStep>>;
  /** For each output, it and its target in the last step that was traced. */
  lastBatch: (readonly [output: InputSpec, target: InputSpec])[] | undefined = undefined;
  /** To be done before each `evaluate` and `fit`, until a `fit` has passed them. */
  readonly pendingChecks: ((op: string) => void)[] = [];
  /** Of a model that was loaded without all its losses and metrics, so that saving it again loses nothing. */
  fingerprintsOfMissingCode: readonly FunctionFingerprint[] | undefined = undefined;
  readonly #network: Network<Tensors>;
  readonly #intake: Intake;
  readonly #finite = jit((...weights: Tensor[]) => allFinite(weights));
  /** In prediction, then in training. */
  readonly #trials: ReturnType<typeof tryOutputs>[] = [];
  /** Set just before each step, which reads it at once. */
  #cursor = { start: 0, batch: 0, share: 1 };

  constructor(network: Network<Tensors>, intake: Intake, settings: TrainerSettings) {
    this.#network = network;
    this.#intake = intake;
    this.settings = settings;
    this.trainStep = jit<TrainStep>((rows, tally, classWeights) => {
      using state = new Assignments();
      const { loss, sums, samples } = state.record(() =>
        withGradTape(() => this.#forward("fit", rows, tally.sums.device, true, classWeights))
      );
      tally.sums.assign(tally.sums.add(sums));
      const batchNorms = batchNormsIn((modes.trace as Trace).calls);
      this.#update(loss, tally, state, batchNorms);
      return [normalizingOf(batchNorms), samples];
    });
    this.testStep = jit<TestStep>((rows, tally) => {
      const { sums, samples } = this.#forward("evaluate", rows, tally.sums.device, false);
      tally.sums.assign(tally.sums.add(sums));
      return samples;
    });
  }

  /** One for each output. */
  get losses(): readonly Loss[] {
    return this.settings.objective.settings.loss;
  }

  #forward(op: string, rows: Rows, device: string, training: boolean, classWeights?: Tensor): Evaluation {
    const { objective, dtype } = this.settings;
    const batch = mapColumns(select(op, rows, () => this.#cursor.start), (x) => x.to(device));
    const inputs = this.#intake.converted(batch);
    const outputs = listOf(this.#network.apply(inputs, { training, dtype }));
    this.lastBatch = outputs.map(({ shape }, i) => {
      const target = batch.targets[i];
      return [{ shape, dtype: "f32" }, { shape: target.shape, dtype: target.dtype }];
    });
    const trials = () => this.#trials[Number(training)] ??= tryOutputs(this.#network.graph(op), device, training);
    return objective.evaluate(op, outputs, { ...batch, inputs }, trials, classWeights);
  }

  /** Takes the step whole, or changes nothing: no parameter, no state of a layer and none of the optimizer. */
  #update(loss: Tensor, tally: DeviceTally, state: Assignments, batchNorms: readonly BatchNormUse[]): void {
    const { optimizer, clipNorm, dtype } = this.settings;
    if (!loss.requiresGrad) {
      throw new GabbroError("invalid_state", "fit: the loss depends on no trainable weight; unfreeze a layer");
    }
    const normalizing = normalizingOf(batchNorms);
    const share = normalizing === "fewValues" ? fed(() => this.#cursor.share, loss.device) : undefined;
    const weighted = share ? withGradTape(() => loss.mul(share)) : loss;
    const isHalf = dtype === "f16" || this.#network.allWeights().some((weight) => weight.dtype === "f16");
    const backward = (loss: Tensor) => optimizer.gradientsFor("fit", loss);
    const exact = isHalf ? this.lossScale.gradients(weighted, backward) : backward(weighted);
    const gradients = clipNorm === undefined ? exact : clipGradNorm(exact, clipNorm).grads;

    // Squares too must be finite: an infinite second moment would stop its weight for good.
    const isFinite = isFiniteNumber(squaredNorm([...gradients.values()]).to(loss.device));
    const isHealthy = noteFailure(tally, () => this.#cursor.batch, {
      loss: isFiniteNumber(loss),
      state: state.staysFinite(loss.device),
      gradient: isHalf ? isFinite.maximum(this.lossScale.canShrink()) : isFinite,
    });
    const isTaken = normalizing === "oneValue" ? full([], false) : isHealthy.mul(isFinite);
    if (isHalf) this.lossScale.update(isFinite, isHealthy);
    const statistics = new Set(batchNorms.flatMap((use) => use.statistics));
    state.keepOnlyIf("fit", (x) => share && statistics.has(x) ? isTaken.mul(share.equal(1)) : isTaken);
    // Compiling gave it this model's weights, unless groups suggest that it was meant for only some of them.
    optimizer.applyGradients(gradients, isTaken, optimizer.params !== undefined || optimizer.groups.length === 0);
  }

  /** Runs one of the steps on every batch of the feed. */
  async pass(feed: Feed, options: PassOptions): Promise<PassResult> {
    const { objective } = this.settings;
    const device = this.#network.place();
    using tally = new Tally(objective, device, options.from);
    const sizes = new BatchSizes(tally.totals.largestBatch);
    const result = () => ({ totals: tally.totals, logs: objective.logs(tally.sums(), tally.totals.rankings) });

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
      await pump(feed, { queue, room, isStepwise: options.isStepwise });
      options.check();
      sizes.checkCanLearn();
      return result();
    } catch (error) {
      // What it queued may fail too, which the next reader must not be told.
      await Promise.allSettled([settle("fit", device)]);
      throw error;
    }
  }

  #step({ start, ...rows }: Selection, tally: Tally, sizes: BatchSizes, options: PassOptions): void {
    const { optimizer } = this.settings, { lr } = optimizer, { onDevice } = tally;
    const factor = options.lrFactor?.(tally.queuedBatches);
    const inModes = <Result>(step: () => Result) =>
      persistent(() => withModes({ device: onDevice.sums.device, dtype: "f32", queued: true }, step));
    this.#cursor = { start, batch: tally.queuedBatches + 1, share: sizes.shareOf(rows.size) };
    tally.count(rows.size);
    if (factor === undefined) return tally.rank(inModes(() => this.testStep(rows, onDevice)));
    // The optimizer keeps the rate that schedules start from, so that is what gets saved.
    optimizer.lr = lr * factor;
    try {
      const [normalizing, samples] = inModes(() => this.trainStep(rows, onDevice, options.classWeights));
      tally.rank(samples);
      sizes.note(rows.size, normalizing);
    } finally {
      optimizer.lr = lr;
    }
    this.run.steps++;
  }

  /** A finite gradient can still take a weight past its dtype's range, which no later loss may show. */
  async hasFiniteWeights(): Promise<boolean> {
    const parameters = this.#network.allWeights().filter((weight) => weight.requiresGrad);
    using verdict = persistent(() => inBackground(() => this.#finite(...parameters)));
    return (await verdict.read())[0] === 1;
  }

  dispose(): void {
    const { trainStep, testStep, lossScale, run } = this;
    for (const owned of [trainStep, testStep, this.#finite, run, ...Object.values(lossScale.state)]) owned.dispose();
  }
}

const same = new Formula((x) => x);

/** A number that each replay reads anew. */
function fed(read: () => number, device: string): Tensor {
  return mapTo("fit", same, [new Scalar(read)], [], "f32", device);
}

function isFiniteNumber(x: Tensor): Tensor {
  return untaped(() => x.sub(x).equal(0).reshape([]));
}
