// Scenarios that need processes of their own, in the runtime that is running this.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { assert, assertEquals, assertMatch } from "@std/assert";
import * as gb from "gabbro";
import { mustRun, runCommand, scriptCommand, temporaryFolder } from "../support/subprocess.ts";

function programCommand(name: string, ...args: (string | number)[]): string[] {
  return scriptCommand(new URL(`programs/${name}.ts`, import.meta.url), ...args);
}

const endings = [
  ...["return", "exit", "exit while reading", "the runtime's exit", "read in an exit listener", "throw"],
  ...["beside a Worker", "with only a Worker using it", "as that Worker ends", "as that Worker opens the device"],
];

/** One process for each way to end, at the same time. */
export async function exitWithWorkInFlight(device: string, times: number): Promise<void> {
  for (let done = 0; done < times; done += endings.length) {
    await Promise.all(endings.map(async (ending) => {
      const { status, stderr } = await runCommand(programCommand("exit", device, ending));
      const outcome = [status, stderr.includes("on purpose")];
      assertEquals(outcome, ending === "throw" ? [1, true] : [0, false], `${ending}\n${stderr}`);
    }));
  }
}

export async function terminateWorkers(device: string, rounds: number): Promise<void> {
  await mustRun(programCommand("workers", device, rounds));
}

/** The number of the save that the file holds, all of it. */
async function savedNumber(path: string): Promise<number> {
  const model = await gb.loadModel(path, { device: "cpu" });
  const number = Number(model.metadata.number);
  for (const weight of Object.values(model.weights())) {
    assertEquals([weight.min().item(), weight.max().item()], [number, number]);
  }
  model.dispose();
  return number;
}

/** Returns the file's path, in `folder`. */
async function killWhileSaving(folder: string, delay: number): Promise<string> {
  const path = join(folder, "model.safetensors");
  const [command, ...args] = programCommand("checkpoint", path);
  const child = spawn(command, args, { stdio: ["ignore", "pipe", "inherit"] });
  const closed = once(child, "close");
  await Promise.race([once(child.stdout, "data"), closed]);
  await setTimeout(delay);
  child.kill("SIGKILL");
  await closed;
  assert(await savedNumber(path) >= 1);
  return path;
}

export async function killDuringCheckpoints(times: number): Promise<void> {
  using folder = temporaryFolder();
  for (let i = 0; i < times; i++) await killWhileSaving(folder.path, i * 7 % 30);
}

/** A limit on the size of files fails a write as a full disk does, and needs no privilege. */
export async function fillDiskDuringCheckpoint(): Promise<void> {
  using folder = temporaryFolder();
  const path = await killWhileSaving(folder.path, 0);
  const before = [await savedNumber(path), readdirSync(folder.path).length];
  const limited = ["sh", "-c", `trap "" XFSZ; ulimit -f 2048; exec "$@"`, "sh", ...programCommand("checkpoint", path)];
  const { status, stderr } = await runCommand(limited);
  assertEquals(status, 1);
  assertMatch(stderr, /GabbroError.*model\.safetensors/);
  assertEquals([await savedNumber(path), readdirSync(folder.path).length], before);
}
