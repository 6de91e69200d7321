// What `fit` prints: a bar that is redrawn in a terminal, and one line for each finished epoch.

import process from "node:process";
import type { Logs } from "./objective.ts";
import type { Totals } from "./tally.ts";

const barCells = 20;
const redrawMilliseconds = 100;
const clearLine = "\r\x1b[K";

export function valueText(value: number): string {
  const size = Math.abs(value);
  return size !== 0 && (size < 1e-3 || size >= 1e6) ? value.toExponential(2) : value.toFixed(size < 100 ? 4 : 1);
}

function durationText(seconds: number): string {
  if (seconds < 59.95) return `${seconds.toFixed(1)}s`;
  const whole = Math.round(seconds), minutes = Math.floor(whole / 60);
  return minutes < 60 ? `${minutes}m ${whole % 60}s` : `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

function logsText(logs: Logs): string {
  return Object.entries(logs).map(([name, value]) => `${name} ${valueText(value)}`).join("  ");
}

export class Progress {
  #title = "";
  #batches: number | undefined;
  #began = 0;
  #drawn = 0;
  #speed = "";
  #isShowing = false;

  constructor(readonly epochs: number) {}

  begin(epoch: number, batches: number | undefined): void {
    this.#title = `Epoch ${String(epoch + 1).padStart(String(this.epochs).length)}/${this.epochs}`;
    this.#batches = batches;
    this.#began = this.#drawn = performance.now();
  }

  update({ batches, samples }: Totals, logs: Logs): void {
    const now = performance.now(), seconds = (now - this.#began) / 1000;
    const rate = samples / seconds;
    this.#speed = `${rate < 10 ? rate.toFixed(2) : Math.round(rate)} samples/s`;
    if (!process.stdout.isTTY || now - this.#drawn < redrawMilliseconds) return;
    let where = `batch ${batches}`;
    if (this.#batches && batches <= this.#batches) {
      const share = batches / this.#batches;
      const bar = "█".repeat(Math.round(share * barCells)).padEnd(barCells, "░");
      where = `${bar} ${durationText(seconds / share - seconds)} left`;
    }
    // A line that wrapped could not be cleared.
    const line = [this.#title, where, this.#speed, logsText(logs)].join("  ").slice(
      0,
      (process.stdout.columns || 80) - 1,
    );
    process.stdout.write(clearLine + line);
    this.#drawn = now;
    this.#isShowing = true;
  }

  end(logs: Logs): void {
    this[Symbol.dispose]();
    const seconds = (performance.now() - this.#began) / 1000;
    console.log("%s", [this.#title, durationText(seconds), this.#speed, logsText(logs)].join("  "));
  }

  /** Clears the bar, so that an error starts on a clean line. */
  [Symbol.dispose](): void {
    if (this.#isShowing) process.stdout.write(clearLine);
    this.#isShowing = false;
  }
}
