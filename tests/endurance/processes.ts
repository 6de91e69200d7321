// Scenarios that need processes of their own, in the runtime that is running this.

import process from "node:process";
import { fileURLToPath } from "node:url";
import { isBun } from "../../src/native/library.ts";
import { mustRun } from "../support/subprocess.ts";

const here = (path: string) => fileURLToPath(new URL(path, import.meta.url));

export function programCommand(name: string, ...args: (string | number)[]): string[] {
  const options = isBun ? [] : ["run", "-A", `--import-map=${here("../support/import-map.json")}`];
  return [process.execPath, ...options, here(`programs/${name}.ts`), ...args.map(String)];
}

/** Eight at a time. Every exit code must be 0. */
export async function exitWithWorkInFlight(device: string, times: number): Promise<void> {
  const endings = ["return", "exit", "reading", "worker"];
  for (let done = 0; done < times; done += 8) {
    const batch = Array.from(
      { length: Math.min(8, times - done) },
      (_, i) => programCommand("exit", device, endings[i % 4]),
    );
    await Promise.all(batch.map((command) => mustRun(command)));
  }
}

export async function terminateWorkers(device: string, rounds: number): Promise<void> {
  await mustRun(programCommand("workers", device, rounds));
}

/** At each of the first submits in turn. */
export async function loseDevice(submits: number): Promise<void> {
  for (let after = 1; after <= submits; after++) {
    await mustRun(programCommand("lose_device", after % 2 ? "sync" : "queued"), {
      env: { GABBRO_VULKAN_LOSE_AFTER: String(after) },
    });
  }
}
