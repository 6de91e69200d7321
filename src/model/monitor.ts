// What the callbacks that follow a logged value share. Their state is kept in the run, which is saved with the model.
// So one callback can serve several fits at once, and a resumed one goes on where it was.

import { GabbroError } from "../native/error.ts";
import { checkChoice, checkNumber, invalidArgument, shown } from "../tensor/arguments.ts";
import type { Callback, Loop, Training } from "./callback.ts";
import type { Logs } from "./objective.ts";
import type { MonitorState, Run } from "./run.ts";

/** Which logged value a callback follows. */
export interface MonitorOptions {
  /** A key of the history: `"valLoss"` unless given, or `"loss"` if there is no validation data. */
  monitor?: string;
  /** Whether less or more is better. It is needed only for a metric of your own. */
  mode?: "min" | "max";
  /** A smaller change is no improvement; 0 unless given. */
  minDelta?: number;
}

export const monitorOptions = ["monitor", "mode", "minDelta"] as const;

/** A metric may be 0 / 0 for a model that has learnt nothing yet, but not for this long. */
const mostEpochsWithoutNumber = 10;

/** Follows one logged value through one `fit`. */
export class Monitor {
  readonly name: string;
  readonly key: string;
  readonly state: MonitorState;
  readonly #sign: number;
  readonly #minDelta: number;
  readonly #run: Run;

  /** `name` is the logged value, and `data` a digest of what it is measured on. */
  constructor(readonly op: string, options: MonitorOptions, name: string, data: string | undefined, loop: Loop) {
    const { mode = usualMode(name), minDelta = 0 } = options, { run } = loop;
    this.name = name;
    if (!mode) throw invalidArgument(op, `say with mode whether ${shown(name)} should go to "min" or "max"`);
    this.#sign = mode === "min" ? 1 : -1;
    this.#minDelta = minDelta;
    this.#run = run;
    this.key = loop.claimKey(`${op} ${mode} ${name}`);
    // Values from other data cannot be compared, as when a second fit goes on counting epochs to fine-tune.
    const earlier = run.monitors.get(this.key)?.data;
    if (earlier && data && earlier !== data) run.dropMonitor(this.key);
    this.state = run.monitors.get(this.key) ?? { stale: 0, epochs: run.epochs, data };
    run.monitors.set(this.key, this.state);
  }

  /** Whether this is the best epoch so far. NaN never is. */
  observe(logs: Logs): boolean {
    const { state } = this, value = logs[this.name];
    const isBest = Number.isFinite(value) &&
      (state.best === undefined || this.#sign * value < this.#sign * state.best - this.#minDelta);
    if (isBest) state.best = value;
    state.stale = isBest ? 0 : state.stale + 1;
    state.epochs = this.#run.epochs;
    return isBest;
  }

  /** Makes the best so far at least as good as this. */
  raiseBest(value: number): void {
    const { best = value } = this.state;
    this.state.best = this.#sign * Math.min(this.#sign * best, this.#sign * value);
  }

  /** Whether the best epoch lies this far back, and is not the last. */
  hasWaited(patience: number): boolean {
    return this.state.best !== undefined && this.state.stale >= Math.max(1, patience);
  }
}

function usualMode(monitor: string): MonitorOptions["mode"] {
  if (/(loss|mae|mse)$/i.test(monitor)) return "min";
  return /(accuracy|precision|recall|auc)$/i.test(monitor) ? "max" : undefined;
}

/** What a callback does in one `fit`. A promise that one of these returns is awaited. */
export interface Hooks {
  onEpochEnd(isBest: boolean): unknown;
  onTrainEnd?(): unknown;
  /** Before the error that says that the value has never been a number. */
  onNoNumber?(): unknown;
}

export function monitoring(
  op: string,
  options: MonitorOptions,
  begin: (monitor: Monitor, training: Training) => Hooks | Promise<Hooks>,
): Callback {
  checkNumber(op, "minDelta", options.minDelta ?? 0, 0);
  checkChoice(op, "mode", options.mode ?? "min", ["min", "max"]);
  const fits = new WeakMap<object, [Monitor, Hooks]>();
  const fitOf = ({ loop }: Training) => fits.get(loop) as [Monitor, Hooks];

  async function checkNumberSeen(training: Training, epochs: number): Promise<void> {
    const [{ name, state: { best, stale } }, hooks] = fitOf(training);
    if (best !== undefined || stale < epochs) return;
    await hooks.onNoNumber?.();
    const problem = `${shown(name)} has been NaN or infinite in every epoch so far (${stale}), so none is the best`;
    const advice = "monitor another value, or see that the data defines this one: auc, for one, needs both classes";
    throw new GabbroError("not_finite", `${op}: ${problem}; ${advice}`);
  }

  return {
    async onTrainBegin(training): Promise<void> {
      const { history, loop } = training;
      const name = checkChoice(
        op,
        "monitor",
        options.monitor ?? (history.valLoss ? "valLoss" : "loss"),
        Object.keys(history),
      );
      const data = await loop.passes.digest(/^val[A-Z]/.test(name) ? "validation" : "training");
      const monitor = new Monitor(op, options, name, data, loop), hooks = await begin(monitor, training);
      fits.set(loop, [monitor, hooks]);
      const { epochs, logs } = loop.run;
      if (logs && monitor.state.epochs < epochs) await hooks.onEpochEnd(monitor.observe(logs));
    },
    async onEpochEnd(_epoch, logs, training): Promise<void> {
      const [monitor, hooks] = fitOf(training);
      await hooks.onEpochEnd(monitor.observe(logs));
      await checkNumberSeen(training, mostEpochsWithoutNumber);
    },
    async onTrainEnd(training): Promise<void> {
      await fitOf(training)[1].onTrainEnd?.();
      await checkNumberSeen(training, 1);
    },
  };
}
