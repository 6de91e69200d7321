// Before a model's first step in a group: all ranks must have the same model and task, and take rank 0's state.

import type { SavedRun } from "../model/format.ts";
import type { Model } from "../model/model.ts";
import type { Network } from "../model/network.ts";
import { defaultBatchSize, type FitOptions } from "../model/options.ts";
import type { Passes } from "../model/passes.ts";
import { encodeRun } from "../model/run_file.ts";
import type { Trainer } from "../model/trainer.ts";
import { restoreTraining, trainingTensors } from "../model/training_state.ts";
import type { Tensors } from "../nn/symbolic.ts";
import { persistent } from "../ops/create.ts";
import { shown } from "../tensor/arguments.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { Team } from "./team.ts";

/** What a call was given: its settings, and a digest of each set of samples. */
export interface Call {
  readonly settings?: Record<string, unknown>;
  readonly data?: Record<string, string | undefined>;
  readonly trainer?: Trainer;
}

export class Models {
  /** The sum of the weights' versions when they were last known to be the same on all ranks. */
  readonly #versions = new WeakMap<Network<Tensors>, number>();

  constructor(readonly team: Team) {}

  /** What `fit` needs of rank 0 before it takes in the data. Gives that rank's `initialEpoch`. */
  shareStart(op: string, model: Model<Tensors>, initialEpoch: number | undefined): number | undefined {
    const own = { splitSeed: model.splitSeed, initialEpoch };
    const [first] = this.team.link.gatherValues(`${op}'s start`, own);
    this.team.shareRandomState(op);
    model.splitSeed = first.splitSeed;
    return first.initialEpoch;
  }

  async beginFit(
    op: string,
    model: Model<Tensors>,
    trainer: Trainer,
    options: FitOptions,
    passes: Passes,
  ): Promise<void> {
    const { epochs = 1, batchSize = defaultBatchSize, shuffle = true, validationSplit = 0, classWeight } = options;
    const settings = { epochs, batchSize, shuffle, validationSplit, classWeight, validation: Boolean(passes.validate) };
    const data = {
      "the samples": await passes.digest("training"),
      "the validation samples": await passes.digest("validation"),
    };
    this.begin(op, model, { settings, data, trainer });
    await this.#shareTraining(op, model.weights(), trainer);
  }

  /** Refuses ranks that differ, and then gives all of them rank 0's weights. */
  begin(op: string, model: Network<Tensors>, { settings, data = {}, trainer }: Call): void {
    const facts = { ...architectureOf(model), ...trainer && compilationOf(trainer), ...settings, ...data };
    this.team.checkSame(
      op,
      facts,
      (subject) =>
        subject in data
          ? "every rank passes the same samples, and takes its part of them; to give each its own, pass an iterable"
          : "every rank must build and compile the same model, and pass the same options",
    );
    this.shareWeights(op, model);
  }

  /** Does nothing if no rank's weights have changed since they were last the same. */
  shareWeights(op: string, model: Network<Tensors>): void {
    if (!this.team.link.any(`${op}'s check of the weights`, this.#versions.get(model) !== versionOf(model))) return;
    for (const weight of model.allWeights()) this.team.adopt(op, weight);
    this.noteSame(model);
  }

  noteSame(model: Network<Tensors>): void {
    this.#versions.set(model, versionOf(model));
  }

  /** All that a checkpoint holds beside the weights, so that only rank 0 need have loaded it. */
  async #shareTraining(op: string, weights: Record<string, Tensor>, trainer: Trainer): Promise<void> {
    const { team } = this, { run, accumulation, settings: { optimizer } } = trainer;
    const own = { accumulated: accumulation?.batches, isLoaded: run.isLoaded, lr: optimizer.lr };
    const saved: Partial<SavedRun> = team.isLeader ? await encodeRun(run) : {};
    const [state] = team.link.gatherValues(`${op}'s training state`, { ...saved as SavedRun, ...own });
    const sent = persistent(() => team.isLeader ? trainingTensors(weights, trainer) : {});
    const received = team.send(op, sent, 0);
    try {
      if (team.isLeader) return;
      persistent(() => restoreTraining(weights, trainer, state, received));
      [run.isLoaded, optimizer.lr] = [state.isLoaded, state.lr];
    } finally {
      for (const x of Object.values({ ...sent, ...received })) x.dispose();
    }
  }
}

function versionOf(model: Network<Tensors>): number {
  return model.allWeights().reduce((sum, { version }) => sum + version + 1, 0);
}

function architectureOf(model: Network<Tensors>): Record<string, unknown> {
  const layers = Array.from(model.allLayers(), ([{ kind, layerOptions }, prefix]) => {
    // Not those that only say how it starts, or that a model file would have changed.
    const options = Object.entries(layerOptions)
      .filter(([name, value]) => !/^(trainable|name)$|Initializer$/.test(name) && [value].flat().every(isPlain));
    return [`the layer ${shown(prefix.slice(0, -1))}`, [kind, Object.fromEntries(options.sort())]];
  });
  const weights = Object.entries(model.weights()).map(([name, { dtype, shape, requiresGrad }]) => {
    return [`the weight ${shown(name)}`, `${requiresGrad ? "" : "frozen "}${dtype} ${shown(shape)}`];
  });
  return Object.fromEntries([...weights, ...layers.slice(1)]);
}

function isPlain(value: unknown): boolean {
  return /number|string|boolean/.test(typeof value);
}

function compilationOf({ settings }: Trainer): Record<string, unknown> {
  const { objective, optimizer: { rule, groups, isLazy }, ...rest } = settings;
  const options = Object.fromEntries(Object.entries(rule.settings).sort());
  const optimizer = [rule.name, options, groups.map(({ lr, weightDecay }) => ({ lr, weightDecay })), { lazy: isLazy }];
  return { ...objective.settings, ...rest, "the optimizer": optimizer };
}
