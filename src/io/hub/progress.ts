// Reports downloads: to the caller's function, or else as a bar in a terminal.

import process from "node:process";
import type { LoadOptions } from "../source.ts";
import { barText, StatusLine } from "../terminal.ts";
import { showsProgress } from "./settings.ts";

export class Downloads {
  readonly #line = new StatusLine(process.stderr);
  readonly #began = performance.now();
  #loaded = 0;

  constructor(readonly total: number, readonly onProgress: LoadOptions["onProgress"]) {}

  add(file: string, bytes: number): void {
    const { total, onProgress } = this, loaded = this.#loaded += bytes;
    if (onProgress) return onProgress({ file, loaded, total });
    if (!showsProgress()) return;
    const bar = barText(loaded / total, (performance.now() - this.#began) / 1000);
    this.#line.show(`${bar}  ${(loaded / 1e6).toFixed(1)} of ${(total / 1e6).toFixed(1)} MB  ${file}`);
  }

  [Symbol.dispose](): void {
    this.#line.clear();
  }
}
