// Renames that outlast a brief lock. On Windows, and on its file shares, a virus scanner, an indexer or a reader that
// has either file open makes a rename fail until it lets go.

import fs from "node:fs";
import { setTimeout } from "node:timers/promises";

const lockCodes = ["EPERM", "EACCES", "EBUSY"];
/** In milliseconds: about five seconds in all. */
const pauses = [5, 10, 20, 40, 80, 160, 320, 640, 1280, 2560];

function mayBeLocked(error: unknown): boolean {
  return error instanceof Error && lockCodes.includes(Reflect.get(error, "code"));
}

export async function renameWithRetries(from: string, to: string): Promise<void> {
  for (const pause of pauses) {
    try {
      return await fs.promises.rename(from, to);
    } catch (error) {
      if (!mayBeLocked(error)) throw error;
    }
    await setTimeout(pause);
  }
  await fs.promises.rename(from, to);
}

/** Gives up without an error once `isNeedless` says that another process has put the same thing there. */
export function renameSyncWithRetries(from: string, to: string, isNeedless: () => boolean): void {
  for (const pause of pauses) {
    try {
      return fs.renameSync(from, to);
    } catch (error) {
      if (isNeedless()) return;
      if (!mayBeLocked(error)) throw error;
    }
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, pause);
  }
  fs.renameSync(from, to);
}
