// A line of progress that is redrawn in a terminal.

const barCells = 20;
const redrawMilliseconds = 100;
const clearLine = "\r\x1b[K";

export function durationText(seconds: number): string {
  if (seconds < 59.95) return `${seconds.toFixed(1)}s`;
  const whole = Math.round(seconds), minutes = Math.floor(whole / 60);
  return minutes < 60 ? `${minutes}m ${whole % 60}s` : `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

/** For work of which `share` has taken `seconds`. */
export function barText(share: number, seconds: number): string {
  const bar = "█".repeat(Math.round(share * barCells)).padEnd(barCells, "░");
  return `${bar} ${durationText(seconds / share - seconds)} left`;
}

export class StatusLine {
  #drawn = performance.now();
  #isShowing = false;

  constructor(readonly stream: { isTTY?: boolean; columns?: number; write(text: string): unknown }) {}

  show(text: string): void {
    const now = performance.now(), { stream } = this;
    if (!stream.isTTY || now - this.#drawn < redrawMilliseconds) return;
    // A line that wrapped could not be cleared.
    stream.write(clearLine + text.slice(0, (stream.columns || 80) - 1));
    this.#drawn = now;
    this.#isShowing = true;
  }

  clear(): void {
    if (this.#isShowing) this.stream.write(clearLine);
    this.#isShowing = false;
    this.#drawn = performance.now();
  }
}
