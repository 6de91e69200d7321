// A compiled model's two jitted steps. Each is one native call that picks its batch from the data, runs the model and
// adds to the metrics' sums, so the host only has to queue it.

import { backward } from "../autograd/backward.ts";
import { withGradTape } from "../autograd/tape.ts";
import { mapColumns } from "../data/examples.ts";
import { type Feed, select, type Selection } from "../data/feed.ts";
import { map } from "../graph/dispatch.ts";
import { Formula } from "../graph/formula.ts";
import { Scalar } from "../graph/node.ts";
import { abandonQueuedWork } from "../graph/storage.ts";
import { jit, type JitControls } from "../jit/jit.ts";
import { GabbroError } from "../native/error.ts";
import { listOf, type Tensors } from "../nn/symbolic.ts";
import { persistent } from "../ops/create.ts";
import { concat, zeros } from "../ops/mod.ts";
import { inBackground } from "../ops/read.ts";
import { allFinite, clipGradNorm } from "../optim/gradients.ts";
import type { Optimizer } from "../optim/optimizer.ts";
import { withDefaults } from "../tensor/device.ts";
import type { FloatDtype } from "../tensor/dtype.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { Intake } from "./intake.ts";
import { LossScale } from "./loss_scale.ts";
import type { Loss } from "./losses.ts";
import type { Network } from "./network.ts";
import type { Logs, Objective } from "./objective.ts";
import { pump } from "./pump.ts";

export interface TrainerSettings {
  readonly objective: Objective;
  readonly optimizer: Optimizer;
  readonly clipNorm: number | undefined;
  readonly dtype: FloatDtype | undefined;
}

/** How far a pass has come. */
export interface Standing {
  readonly batches: number;
  readonly samples: number;
  readonly logs: Logs;
  /** The first batch, counted from 1, whose loss was not finite. From there on, no step changed a weight. */
  readonly failedAt: number | undefined;
}

export interface PassOptions {
  /** Throws if the pass should not go on. */
  check(): void;
  /** Makes it a training pass: what to multiply the learning rate by for a batch. */
  lrFactor?(batch: number): number;
  readonly classWeights?: Tensor;
  /** Called as batches finish: after every one if `isStepwise`, else every so often. */
  report?(standing: Standing): void | Promise<void>;
  readonly isStepwise?: boolean;
  isStopped?(): boolean;
}

/** On the device. `failedAt` is 0 while all is well. */
interface Tally {
  sums: Tensor;
  readonly failedAt: Tensor;
}

type Step = (rows: Omit<Selection, "start">, tally: Tally, classWeights: Tensor | undefined) => void;

/** Sums move to the host's f64 after this many batches. It is fixed, so that they do not depend on timing. */
const batchesInF32 = 256;

const firstFailure = new Formula((failedAt, loss, batch) =>
  failedAt.eq(0).and(loss.sub(loss).ne(0)).select(batch, failedAt)
);

export class Trainer {
  /** Since the model was compiled. */
  steps = 0;
  epochs = 0;
  readonly settings: TrainerSettings;
  readonly lossScale: LossScale = new LossScale();
  readonly trainStep: Step & JitControls<Parameters<Step>>;
  readonly testStep: Step & JitControls<Parameters<Step>>;
  readonly #network: Network<Tensors>;
  readonly #intake: Intake;
  readonly #finite = jit((...weights: Tensor[]) => allFinite(weights));
  /** Set just before each step, which reads it at once. */
  #cursor = { start: 0, batch: 0 };

  constructor(network: Network<Tensors>, intake: Intake, settings: TrainerSettings) {
    this.#network = network;
    this.#intake = intake;
    this.settings = settings;
    this.trainStep = jit<Step>((rows, tally, classWeights) => {
      this.#update(withGradTape(() => this.#judge("fit", rows, tally, true, classWeights)), tally.failedAt);
    });
    this.testStep = jit<Step>((rows, tally) => void this.#judge("evaluate", rows, tally, false));
  }

  /** One for each output. */
  get losses(): readonly Loss[] {
    return this.settings.objective.settings.loss;
  }

  #judge(op: string, rows: Omit<Selection, "start">, tally: Tally, training: boolean, classWeights?: Tensor): Tensor {
    const { objective, dtype } = this.settings;
    const batch = mapColumns(select(op, rows, () => this.#cursor.start), (x) => x.to(tally.sums.device));
    const outputs = listOf(this.#network.apply(this.#intake.converted(batch.inputs), { training, dtype }));
    const [loss, sums] = objective.judge(outputs, batch, classWeights);
    tally.sums.assign(tally.sums.add(sums));
    return loss;
  }

  #update(loss: Tensor, failedAt: Tensor): void {
    const { optimizer, clipNorm, dtype } = this.settings;
    if (!loss.requiresGrad) {
      throw new GabbroError("invalid_state", "fit: the loss depends on no trainable weight; unfreeze a layer");
    }
    failedAt.assign(map("fit", firstFailure, [failedAt, loss, new Scalar(() => this.#cursor.batch)], "f32"));
    const isHealthy = failedAt.equal(0);
    const isHalf = dtype === "f16" || this.#network.allWeights().some((weight) => weight.dtype === "f16");
    const [gradients, isFinite] = isHalf ? this.lossScale.gradients(loss) : [backward(loss)];
    optimizer.step(clipNorm === undefined ? gradients : clipGradNorm(gradients, clipNorm).grads, {
      onlyIf: isFinite ? isHealthy.mul(isFinite) : isHealthy,
    });
  }

  /** Runs one of the steps on every batch of the feed. */
  async pass(feed: Feed, options: PassOptions): Promise<Standing> {
    const { objective } = this.settings;
    const device = this.#network.place();
    const blank = (size: number) => persistent(() => inBackground(() => zeros([size], { dtype: "f32", device })));
    const tally: Tally = { sums: blank(objective.size), failedAt: blank(1) };
    let settled = new Float64Array(objective.size);
    let standing: Standing = { batches: 0, samples: 0, logs: objective.logs(settled), failedAt: undefined };
    let batches = 0, samples = 0;

    const finish = async (reading: Promise<Float32Array>, batches: number, samples: number) => {
      const values = await reading;
      const sums = settled.map((sum, i) => sum + values[i + 1]);
      if (batches % batchesInF32 === 0) settled = sums;
      standing = { batches, samples, logs: objective.logs(sums), failedAt: values[0] || undefined };
      if (!standing.failedAt) await options.report?.(standing);
    };
    const queue = (chunk: Selection[]) => {
      options.check();
      for (const selection of chunk) {
        this.#step(selection, batches++, tally, options);
        samples += selection.size;
      }
      using both = persistent(() => inBackground(() => concat([tally.failedAt, tally.sums])));
      if (batches % batchesInF32 === 0) {
        tally.sums.dispose();
        tally.sums = blank(objective.size);
      }
      return finish(both.read("f32"), batches, samples);
    };
    const room = () => standing.failedAt || options.isStopped?.() ? 0 : batchesInF32 - batches % batchesInF32;
    try {
      await pump(feed, { queue, room, isStepwise: options.isStepwise });
      return standing;
    } catch (error) {
      await abandonQueuedWork(device);
      throw error;
    } finally {
      tally.sums.dispose();
      tally.failedAt.dispose();
    }
  }

  #step({ examples, order, start, size }: Selection, batch: number, tally: Tally, options: PassOptions): void {
    const { optimizer } = this.settings, { lr } = optimizer;
    const factor = options.lrFactor?.(batch);
    const step = factor === undefined ? this.testStep : this.trainStep;
    this.#cursor = { start, batch: batch + 1 };
    // The optimizer keeps the rate that schedules start from, so that is what gets saved.
    optimizer.lr = lr * (factor ?? 1);
    try {
      const run = () => inBackground(() => step({ examples, order, size }, tally, options.classWeights));
      persistent(() => withDefaults(tally.sums.device, "f32", run));
    } finally {
      optimizer.lr = lr;
    }
    if (factor !== undefined) this.steps++;
  }

  /** A finite loss can still have a gradient or a batch variance that is not, which no later loss may show. */
  async hasFiniteWeights(): Promise<boolean> {
    const norms = [...this.#network.allLayers().keys()].filter(({ kind }) => kind === "batchNorm");
    const changing = new Set([
      ...this.#network.allWeights().filter((weight) => weight.requiresGrad),
      ...norms.flatMap((norm) => norm.allWeights()),
    ]);
    using verdict = persistent(() => inBackground(() => this.#finite(...changing)));
    return (await verdict.read())[0] === 1;
  }

  dispose(): void {
    for (const owned of [this.trainStep, this.testStep, this.#finite, ...Object.values(this.lossScale.state)]) {
      owned.dispose();
    }
  }
}
