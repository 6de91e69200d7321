// Where training stands, beyond the weights and the optimizer: what `fit` needs to go on as if it had never stopped.

import { persistent } from "../ops/create.ts";
import type { RandomState } from "../tensor/random_state.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { Logs } from "./objective.ts";
import type { Totals } from "./tally.ts";

/** An epoch that has taken some of its steps. */
export interface UnfinishedEpoch {
  /** How many batches it has, if that is known. */
  readonly length: number | undefined;
  /** The random stream at its start, which gives the order of its rows, and after its last step so far. */
  readonly start: RandomState;
  readonly random: RandomState;
  /** Undefined if a step has failed. */
  readonly totals: Promise<Totals | undefined>;
}

/** What a callback that follows a logged value has seen. */
export interface MonitorState {
  /** Undefined until the value has been a number. */
  best?: number;
  /** Epochs since the best one, or since the start if there is none. */
  stale: number;
  /** The run's epochs when it last looked. A file saved by an earlier callback of the same epoch is one ahead. */
  epochs: number;
  /** A digest of the data that the value is measured on, unless that is an iterable. */
  data?: string;
}

/** The weights at one moment. A copy takes memory only once its weight has been assigned. */
export class WeightSnapshot {
  readonly #copies: { name: string; weight: Tensor; contents: Tensor; version: number | undefined }[];

  /** Of the weights as they are, but for those that `earlier` has other contents for. */
  constructor(weights: Record<string, Tensor>, earlier: Record<string, Tensor> = {}) {
    this.#copies = Object.entries(weights).map(([name, weight]) => {
      const isCurrent = !Object.hasOwn(earlier, name);
      const contents = persistent(() => (isCurrent ? weight : earlier[name]).detach());
      return { name, weight, contents, version: isCurrent ? weight.version : undefined };
    });
  }

  /** The contents of those weights that have been assigned since. */
  changed(): Record<string, Tensor> {
    const changed = this.#copies.filter(({ weight, version }) => weight.version !== version);
    return Object.fromEntries(changed.map(({ name, contents }) => [name, contents]));
  }

  restore(): void {
    for (const { weight, contents, version } of this.#copies) if (weight.version !== version) weight.assign(contents);
  }

  dispose(): void {
    for (const { contents } of this.#copies) contents.dispose();
  }
}

export class Run {
  epochs = 0;
  /** Since the model was compiled. */
  steps = 0;
  /** The last finished epoch's logs, and how many batches it had. */
  logs: Logs | undefined = undefined;
  batches: number | undefined = undefined;
  /** Where its random stream stands. */
  random: () => RandomState | undefined = () => undefined;
  /** It came from a file, so the program's random stream knows nothing of it. */
  isLoaded = false;
  unfinished: UnfinishedEpoch | undefined = undefined;
  /** Both by a key that names the callback and what it follows. */
  readonly monitors: Map<string, MonitorState> = new Map();
  readonly bestWeights: Map<string, WeightSnapshot> = new Map();

  /** Forgets all but the count of steps, for a `fit` that does not resume it. */
  restart(epochs: number): void {
    this.epochs = epochs;
    this.logs = this.batches = this.unfinished = undefined;
    this.random = () => undefined;
    this.keepMonitors(new Set());
  }

  keepMonitors(keys: ReadonlySet<string>): void {
    for (const key of this.monitors.keys()) if (!keys.has(key)) this.dropMonitor(key);
  }

  dropMonitor(key: string): void {
    this.monitors.delete(key);
    this.setBestWeights(key, undefined);
  }

  setBestWeights(key: string, snapshot: WeightSnapshot | undefined): void {
    this.bestWeights.get(key)?.dispose();
    if (snapshot) this.bestWeights.set(key, snapshot);
    else this.bestWeights.delete(key);
  }

  dispose(): void {
    for (const key of this.bestWeights.keys()) this.setBestWeights(key, undefined);
  }
}
