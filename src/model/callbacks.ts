// `gb.callbacks`. Each starts afresh at every `fit`, unless that resumes a run.

import { existsSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { dirname } from "node:path";
import { checkPath, type FilePath, withIo } from "../io/errors.ts";
import { checkSafetensorsPath } from "../io/safetensors.ts";
import {
  checkArguments,
  checkBoolean,
  checkInteger,
  checkNumber,
  checkOptions,
  invalidArgument,
} from "../tensor/arguments.ts";
import { randomState } from "../tensor/random_state.ts";
import type { Callback, SchedulePosition, Training } from "./callback.ts";
import { type Monitor, monitoring, type MonitorOptions, monitorOptions } from "./monitor.ts";
import { WeightSnapshot } from "./run.ts";
import { readSavedRun } from "./run_file.ts";

export type { MonitorOptions };

/** Options of {@linkcode earlyStopping}. */
export interface EarlyStoppingOptions extends MonitorOptions {
  /** Stops after this many epochs in a row without improvement; at the first unless given. */
  patience?: number;
  /** Ends with the weights and statistics of the best epoch, however the fit ends. True unless given. */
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
  checkArguments(op, arguments, 1);
  const { patience = 0, restoreBest = true } = checkOptions(op, options, [
    ...monitorOptions,
    "patience",
    "restoreBest",
  ]);
  checkInteger(op, "patience", patience, 0);
  checkBoolean(op, "restoreBest", restoreBest);
  return monitoring(op, options, (monitor, { model, stop, loop: { run, atExit } }) => {
    const { key, state } = monitor;
    const remember = () => run.setBestWeights(key, new WeightSnapshot(model.weights()));
    const finish = () => {
      if (model.isLive) run.bestWeights.get(key)?.restore();
      run.setBestWeights(key, undefined);
      // It has had its say, so a fit that goes on from here has new patience.
      if (monitor.hasWaited(patience)) run.monitors.delete(key);
    };
    // A run that resumes keeps no copy of best weights that are the model's own.
    if (!restoreBest) run.setBestWeights(key, undefined);
    else if (state.best !== undefined && !run.bestWeights.has(key)) remember();
    if (monitor.hasWaited(patience)) stop();
    atExit.push(finish);
    return {
      onEpochEnd(isBest): void {
        if (isBest && restoreBest) remember();
        if (monitor.hasWaited(patience)) stop();
      },
      onTrainEnd: finish,
    };
  });
}

/** Options of {@linkcode checkpoint}. */
export interface CheckpointOptions extends MonitorOptions {
  /** The file, or a function that names one after the number of epochs done. */
  path: FilePath | ((epochs: number) => FilePath);
}

/** Saves the model after each epoch, or with `monitor`, after each best one. A crash leaves the last file whole. */
export function checkpoint(options: CheckpointOptions): Callback {
  const op = "checkpoint";
  checkArguments(op, arguments, 1);
  const { path } = checkOptions(op, options, [...monitorOptions, "path"]);
  const fixedPath = typeof path === "function" ? undefined : checkSafetensorsPath(op, path);
  const pathFor = ({ model }: Training) =>
    checkPath(op, typeof path === "function" ? path(model.completedEpochs) : path);
  if (options.monitor === undefined) {
    const idle = monitorOptions.find((name) => options[name] !== undefined);
    if (idle) throw invalidArgument(op, `${idle} needs a monitor, such as "valLoss"; without one it saves every epoch`);
    return { onEpochEnd: (_epoch, _logs, training) => saveEpoch(training, pathFor(training)) };
  }
  return monitoring(op, options, async (monitor, training) => {
    if (fixedPath !== undefined && training.loop.writesFiles) await takeBestFromFile(monitor, fixedPath, training);
    return {
      onEpochEnd: (isBest) => isBest && saveEpoch(training, pathFor(training)),
      async onNoNumber(): Promise<void> {
        const file = pathFor(training);
        if (training.loop.writesFiles && !existsSync(file)) await saveWithFolder(training.model, file);
      },
    };
  });
}

/** A run may resume from an earlier epoch than the one in the file, or in a place that has no such file. */
async function takeBestFromFile(monitor: Monitor, path: string, { loop }: Training): Promise<void> {
  const { name, key, state } = monitor, { run } = loop;
  if (!existsSync(path)) {
    Object.assign(state, { best: undefined, stale: 0 });
    return;
  }
  const saved = await readSavedRun(path);
  // Without initialEpoch too, a model that trains on with the same data must not lose its best file.
  const trainsOn = run.steps > 0 &&
    saved?.monitors?.some((each) => each.key === key && each.data && each.data === state.data);
  if (run.epochs === 0 && !trainsOn) return;
  const logged = saved?.unfinished ? undefined : saved?.logs?.[name];
  // If neither the file nor the run has logs, the file is most likely the model that is being resumed.
  const value = logged ?? (run.logs ? NaN : (await loop.validate())[name]);
  if (Number.isFinite(value)) monitor.raiseBest(value);
}

/** A folder that is missing would otherwise end the run after its first epoch, with nothing saved. */
async function saveWithFolder(model: Training["model"], path: string): Promise<void> {
  const folder = dirname(path);
  if (!existsSync(folder)) {
    await withIo("checkpoint", `make the folder ${folder}`, () => mkdir(folder, { recursive: true }));
  }
  await model.save(path);
}

/** Saves now, for the callbacks that follow, and again if they draw numbers or set the learning rate. */
async function saveEpoch({ model, optimizer, loop }: Training, path: string): Promise<void> {
  if (!loop.writesFiles) return;
  const position = () => JSON.stringify([randomState(), optimizer.lr]);
  const versions = () => String(model.allWeights().map(({ version }) => version));
  const [savedPosition, savedVersions] = [position(), versions()];
  await saveWithFolder(model, path);
  // Weights that have changed since are not the ones that this epoch's logs describe.
  loop.afterEpoch.push(() => position() !== savedPosition && versions() === savedVersions && model.save(path));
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
  checkArguments(op, arguments, 1);
  checkOptions(op, options, [...monitorOptions, "factor", "patience", "minLr"]);
  const factor = checkNumber(op, "factor", options.factor ?? 0.1, 0, 1);
  const patience = checkInteger(op, "patience", options.patience ?? 10, 0);
  const minLr = checkNumber(op, "minLr", options.minLr ?? 0, 0);
  return monitoring(op, options, (monitor, { optimizer }) => ({
    onEpochEnd(): void {
      if (!monitor.hasWaited(patience)) return;
      optimizer.lr = Math.min(optimizer.lr, Math.max(minLr, optimizer.lr * factor));
      monitor.state.stale = 0;
    },
  }));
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
  checkArguments(op, arguments, 1);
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
  const op = "cosineDecay";
  checkArguments(op, arguments, 1);
  const floor = checkNumber(op, "floor", checkOptions(op, options, ["floor"]).floor ?? 0, 0, 1);
  return {
    onTrainBegin({ epochs, loop }): void {
      if (epochs !== 1 || loop.passes.isLengthKnown) return;
      const advice = "pass an array of batches, or a callback whose lrFactor works from the step";
      throw invalidArgument(op, `in one epoch of an iterable of unknown length, the rate would never fall; ${advice}`);
    },
    lrFactor: ({ epoch, epochs }) => floor + (1 - floor) * (1 + Math.cos(Math.PI * epoch / epochs)) / 2,
  };
}

/** Options of {@linkcode warmup}. */
export interface WarmupOptions {
  /** The step that first has the full rate. */
  steps: number;
}

/** Raises the learning rate in a straight line over the first steps after `compile`. It combines with any decay. */
export function warmup(options: WarmupOptions): Callback {
  checkArguments("warmup", arguments, 1);
  const steps = checkInteger("warmup", "steps", checkOptions("warmup", options, ["steps"]).steps, 1);
  return { lrFactor: ({ step }) => Math.min(1, (step + 1) / steps) };
}
