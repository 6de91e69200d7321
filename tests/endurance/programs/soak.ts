// One long scenario at full size. Arguments: its name and the device. Without them, lists the names as JSON.

import process from "node:process";
import { assert } from "@std/assert";
import * as gb from "gabbro";
import { fuzzAbi } from "../abi_fuzz.ts";
import { failFit, failSaveAndLoad, failTrainingStep } from "../allocation_faults.ts";
import { failDriverCalls } from "../driver_faults.ts";
import { longRun, longRuns } from "../long_runs.ts";
import {
  exitWithWorkInFlight,
  fillDiskDuringCheckpoint,
  killDuringCheckpoints,
  terminateWorkers,
} from "../processes.ts";
import { compareRandomShapes } from "../random_shapes.ts";

async function flatMemory(name: string, device: string): Promise<string> {
  const samples = await longRun(name, device, longRuns[name].rounds);
  const resident = samples.map((sample) => sample.resident);
  assert(resident[3] <= Math.max(...resident.slice(0, 2)) * 1.1 + 16, `resident MiB grew: ${resident}`);
  return `resident MiB by quarter ${resident.join(", ")}; native allocations ${
    samples.map((sample) => sample.allocations).join(", ")
  }`;
}

const scenarios: Record<string, (device: string) => unknown> = {
  // On Vulkan most corrupted graphs that run compile a shader.
  "fuzz": (device) => JSON.stringify(fuzzAbi(device, device === "cpu" ? 1_000_000 : 5_000, 2)),
  "random shapes": (device) => `worst NMSE in f32 ${compareRandomShapes(device, 1000, 500, 2 ** 21)}`,
  "failed allocations": async (device) => {
    return `${await failTrainingStep(device, 1)} in a step, ${await failFit(device, 1)} in fit, ${await failSaveAndLoad(
      device,
      1,
    )} in save and load`;
  },
  ...Object.fromEntries(Object.keys(longRuns).map((name) => [name, (device: string) => flatMemory(name, device)])),
  "exits": (device) => exitWithWorkInFlight(device, 200),
  "Workers": (device) => terminateWorkers(device, 10),
  "interruptions": (device) =>
    device === "cpu"
      ? killDuringCheckpoints(50).then(fillDiskDuringCheckpoint)
      : failDriverCalls(1).then(JSON.stringify),
};

const [name, device] = process.argv.slice(2);
console.log(
  name ? await scenarios[name](gb.zeros([], { device }).device) ?? "" : JSON.stringify(Object.keys(scenarios)),
);
