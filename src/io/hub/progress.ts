// Reports downloads: to the caller's function, or else as a bar in a terminal.

import process from "node:process";
import type { LoadOptions } from "../source.ts";
import { barText, StatusLine } from "../terminal.ts";
import { showsProgress } from "./settings.ts";

export class Downloads {
  readonly #line = new StatusLine(process.stderr);
  #began = 0;
  #loaded = 0;
  #total = 0;

  constructor(readonly onProgress: LoadOptions["onProgress"]) {}

  /** Shards and external data add to the total, once the files that name them are there. Disposing clears the bar. */
  expecting(bytes: number): Disposable {
    if (this.#total === 0) this.#began = performance.now();
    this.#total += bytes;
    return { [Symbol.dispose]: () => this.#line.clear() };
  }

  add(file: string, bytes: number): void {
    const { onProgress } = this, total = this.#total, loaded = this.#loaded += bytes;
    if (onProgress) return onProgress({ file, loaded, total });
    if (!showsProgress()) return;
    const bar = barText(loaded / total, (performance.now() - this.#began) / 1000);
    this.#line.show(`${bar}  ${(loaded / 1e6).toFixed(1)} of ${(total / 1e6).toFixed(1)} MB  ${file}`);
  }
}
