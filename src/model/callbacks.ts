// `gb.callbacks`. Each starts afresh at every `fit`.

import { checkPath, type FilePath } from "../io/errors.ts";
import { persistent } from "../ops/create.ts";
import {
  checkBoolean,
  checkChoice,
  checkInteger,
  checkNumber,
  checkOptions,
  invalidArgument,
  shown,
} from "../tensor/arguments.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { Callback, SchedulePosition, Training } from "./callback.ts";
import type { Logs } from "./objective.ts";

/** Which logged value a callback follows. */
export interface MonitorOptions {
  /** A key of the history: `"valLoss"` unless given, or `"loss"` if there is no validation data. */
  monitor?: string;
  /** Whether less or more is better. It is needed only for a metric of your own. */
  mode?: "min" | "max";
  /** A smaller change is no improvement; 0 unless given. */
  minDelta?: number;
}

const monitorOptions = ["monitor", "mode", "minDelta"] as const;

/** Follows one logged value from epoch to epoch. */
class Monitor {
  /** Epochs since the best one. */
  stale = 0;
  #name = "";
  #sign = 1;
  #best = Infinity;

  constructor(readonly op: string, readonly options: MonitorOptions) {
    checkNumber(op, "minDelta", options.minDelta ?? 0, 0);
    checkChoice(op, "mode", options.mode ?? "min", ["min", "max"]);
  }

  begin({ history }: Training): void {
    const { monitor = history.valLoss ? "valLoss" : "loss", mode } = this.options;
    this.#name = checkChoice(this.op, "monitor", monitor, Object.keys(history));
    const usual = /(loss|mae|mse)$/i.test(monitor) ? "min" : /(accuracy|precision|recall|auc)$/i.test(monitor) && "max";
    if (!mode && !usual) {
      throw invalidArgument(this.op, `say with mode whether ${shown(monitor)} should go to "min" or "max"`);
    }
    this.#sign = (mode ?? usual) === "min" ? 1 : -1;
    this.#best = Infinity;
    this.stale = 0;
  }

  /** Whether this is the best epoch so far. NaN never is. */
  improves(logs: Logs): boolean {
    const value = this.#sign * logs[this.#name];
    const isBest = value < this.#best - (this.options.minDelta ?? 0);
    if (isBest) this.#best = value;
    this.stale = isBest ? 0 : this.stale + 1;
    return isBest;
  }
}

/** Options of {@linkcode earlyStopping}. */
export interface EarlyStoppingOptions extends MonitorOptions {
  /** Stops after this many epochs in a row without improvement; at the first unless given. */
  patience?: number;
  /** Ends with the weights and statistics of the best epoch, whether or not it stopped early. True unless given. */
  restoreBest?: boolean;
}

/**
 * Stops training when the monitored value no longer improves.
 *
 * @example
 * ```ts
 * const model = gb.sequential([gb.layers.dense({ units: 1 })]).compile({ optimizer: "adam", loss: "mse" });
 * const callbacks = [gb.callbacks.earlyStopping({ monitor: "valLoss", patience: 3 })];
 * await model.fit(gb.randn([64, 4]), gb.randn([64]), { epochs: 20, validationSplit: 0.25, callbacks });
 * ```
 */
export function earlyStopping(options: EarlyStoppingOptions = {}): Callback {
  const op = "earlyStopping";
  const { patience = 0, restoreBest = true } = checkOptions(op, options, [
    ...monitorOptions,
    "patience",
    "restoreBest",
  ]);
  checkInteger(op, "patience", patience, 0);
  checkBoolean(op, "restoreBest", restoreBest);
  const monitor = new Monitor(op, options);
  let best: Tensor[] = [];
  const keep = (weights: readonly Tensor[]) => {
    for (const old of best) old.dispose();
    best = persistent(() => weights.map((weight) => weight.detach()));
  };
  return {
    onTrainBegin(training): void {
      monitor.begin(training);
      keep([]);
    },
    onEpochEnd(_epoch, logs, { model, stop }): void {
      if (monitor.improves(logs)) keep(restoreBest ? model.allWeights() : []);
      else if (monitor.stale >= patience) stop();
    },
    onTrainEnd({ model }): void {
      const weights = model.allWeights();
      best.forEach((contents, i) => weights[i].assign(contents));
      keep([]);
    },
  };
}

/** Options of {@linkcode checkpoint}. */
export interface CheckpointOptions extends MonitorOptions {
  /** The file, or a function that names one after the number of epochs done. */
  path: FilePath | ((epochs: number) => FilePath);
}

/** Saves the model after each epoch, or with `monitor`, after each best one. A crash leaves the last file whole. */
export function checkpoint(options: CheckpointOptions): Callback {
  const op = "checkpoint";
  const { path } = checkOptions(op, options, [...monitorOptions, "path"]);
  if (typeof path !== "function") checkPath(op, path);
  const monitor = options.monitor === undefined ? undefined : new Monitor(op, options);
  return {
    onTrainBegin: (training) => monitor?.begin(training),
    async onEpochEnd(epoch, logs, { model }): Promise<void> {
      if (monitor?.improves(logs) ?? true) await model.save(typeof path === "function" ? path(epoch + 1) : path);
    },
  };
}

/** Options of {@linkcode reduceLrOnPlateau}. */
export interface PlateauOptions extends MonitorOptions {
  /** What the rate is multiplied by; 0.1 unless given. */
  factor?: number;
  /** After this many epochs in a row without improvement; 10 unless given. */
  patience?: number;
  /** The rate goes no lower; 0 unless given. */
  minLr?: number;
}

/** Lowers the optimizer's learning rate when the monitored value no longer improves. */
export function reduceLrOnPlateau(options: PlateauOptions = {}): Callback {
  const op = "reduceLrOnPlateau";
  checkOptions(op, options, [...monitorOptions, "factor", "patience", "minLr"]);
  const factor = checkNumber(op, "factor", options.factor ?? 0.1, 0, 1);
  const patience = checkInteger(op, "patience", options.patience ?? 10, 0);
  const minLr = checkNumber(op, "minLr", options.minLr ?? 0, 0);
  const monitor = new Monitor(op, options);
  return {
    onTrainBegin: (training) => monitor.begin(training),
    onEpochEnd(_epoch, logs, { optimizer }): void {
      if (monitor.improves(logs) || monitor.stale < patience) return;
      optimizer.lr = Math.min(optimizer.lr, Math.max(minLr, optimizer.lr * factor));
      monitor.stale = 0;
    },
  };
}

/** Options of {@linkcode stepDecay}. */
export interface StepDecayOptions {
  /** Epochs between drops. */
  every: number;
  /** What the rate is multiplied by each time; 0.1 unless given. */
  factor?: number;
}

/** Lowers the learning rate by a factor every so many epochs. */
export function stepDecay(options: StepDecayOptions): Callback {
  const op = "stepDecay";
  const every = checkInteger(op, "every", checkOptions(op, options, ["every", "factor"]).every, 1);
  const factor = checkNumber(op, "factor", options.factor ?? 0.1, 0, 1);
  return { lrFactor: ({ epoch }: SchedulePosition) => factor ** Math.floor(epoch / every) };
}

/** Options of {@linkcode cosineDecay}. */
export interface CosineDecayOptions {
  /** The share of the rate that is left at the end; 0 unless given. */
  floor?: number;
}

/** Lowers the learning rate step by step along half a cosine, over all the epochs. */
export function cosineDecay(options: CosineDecayOptions = {}): Callback {
  const floor = checkNumber("cosineDecay", "floor", checkOptions("cosineDecay", options, ["floor"]).floor ?? 0, 0, 1);
  return { lrFactor: ({ epoch, epochs }) => floor + (1 - floor) * (1 + Math.cos(Math.PI * epoch / epochs)) / 2 };
}

/** Options of {@linkcode warmup}. */
export interface WarmupOptions {
  /** The step that first has the full rate. */
  steps: number;
}

/** Raises the learning rate in a straight line over the first steps after `compile`. It combines with any decay. */
export function warmup(options: WarmupOptions): Callback {
  const steps = checkInteger("warmup", "steps", checkOptions("warmup", options, ["steps"]).steps, 1);
  return { lrFactor: ({ step }) => Math.min(1, (step + 1) / steps) };
}
