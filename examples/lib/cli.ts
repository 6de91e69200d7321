// What the examples' command lines share.

import { isUtf8 } from "node:buffer";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import process from "node:process";
import * as gb from "gabbro";

/** Runs an example. A bad flag or file then prints its one line, not a stack trace. */
export async function main(run: () => void | Promise<void>): Promise<void> {
  try {
    await run();
  } catch (error) {
    if (!(error instanceof Error && "code" in error)) throw error;
    console.error("%s", error.message);
    process.exitCode = 1;
  }
}

export function inputError(message: string): gb.GabbroError {
  return new gb.GabbroError("invalid_argument", message);
}

export function wholeNumber(flag: string, text: string): number {
  if (/^[1-9]\d*$/.test(text)) return Number(text);
  throw inputError(`--${flag} must be a whole number above 0, not "${text}"`);
}

/** Where a file of one of the npm packages that ship the examples' data lies. */
export function packageFile(specifier: string): string {
  return createRequire(import.meta.url).resolve(specifier);
}

export function printDevice(id: string): void {
  console.log(`Device: ${id} (${gb.devices().find((device) => device.id === id)?.name})`);
}

export function percent(share: number): string {
  return `${(100 * share).toFixed(2)}%`;
}

/** The text of a file, without the byte order mark that some editors add. */
export function readText(path: string): string {
  const bytes = readFileSync(path);
  if (!isUtf8(bytes)) throw inputError(`${path} is not UTF-8 text; save it with that encoding`);
  return new TextDecoder().decode(bytes);
}
