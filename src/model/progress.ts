// What `fit` prints: a bar that is redrawn in a terminal, and one line for each finished epoch.

import process from "node:process";
import { barText, durationText, StatusLine } from "../io/terminal.ts";
import type { Logs } from "./objective.ts";
import type { Totals } from "./tally.ts";

export function valueText(value: number): string {
  const size = Math.abs(value);
  return size !== 0 && (size < 1e-3 || size >= 1e6) ? value.toExponential(2) : value.toFixed(size < 100 ? 4 : 1);
}

function logsText(logs: Logs): string {
  return Object.entries(logs).map(([name, value]) => `${name} ${valueText(value)}`).join("  ");
}

export class Progress {
  #title = "";
  #batches: number | undefined;
  #began = 0;
  #speed = "";
  readonly #line = new StatusLine(process.stdout);

  /** A group shows no bar: Open MPI gives a rank a terminal even when the job's output goes to a file. */
  constructor(readonly epochs: number, readonly isInGroup = false) {}

  begin(epoch: number, batches: number | undefined): void {
    this.#title = `Epoch ${String(epoch + 1).padStart(String(this.epochs).length)}/${this.epochs}`;
    this.#batches = batches;
    this.#began = performance.now();
  }

  update({ batches, samples }: Pick<Totals, "batches" | "samples">, logs: Logs): void {
    const seconds = (performance.now() - this.#began) / 1000;
    const rate = samples / seconds;
    this.#speed = `${rate < 10 ? rate.toFixed(2) : Math.round(rate)} samples/s`;
    if (!process.stdout.isTTY || this.isInGroup) return;
    const total = this.#batches;
    const where = total && batches <= total ? barText(batches / total, seconds) : `batch ${batches}`;
    this.#line.show([this.#title, where, this.#speed, logsText(logs)].join("  "));
  }

  end(logs: Logs): void {
    this[Symbol.dispose]();
    const seconds = (performance.now() - this.#began) / 1000;
    console.log("%s", [this.#title, durationText(seconds), this.#speed, logsText(logs)].join("  "));
  }

  /** Clears the bar, so that an error starts on a clean line. */
  [Symbol.dispose](): void {
    this.#line.clear();
  }
}
