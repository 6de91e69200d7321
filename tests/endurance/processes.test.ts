import process from "node:process";
import { test } from "node:test";
import { assert } from "@std/assert";
import { vulkanTest } from "../support/devices.ts";
import { deviceTest } from "../support/each_device.ts";
import { failDriverCalls } from "./driver_faults.ts";
import {
  exitWithWorkInFlight,
  fillDiskDuringCheckpoint,
  killDuringCheckpoints,
  terminateWorkers,
} from "./processes.ts";

deviceTest("processes that exit with work in flight exit cleanly", (device) => exitWithWorkInFlight(device, 8));

deviceTest(
  "Workers keep their own settings, and can be terminated in mid-call",
  (device) => terminateWorkers(device, 1),
);

if (process.platform === "linux") {
  vulkanTest("a driver that fails gives an error, after which disposing and the CPU still work", async () => {
    const seen = await failDriverCalls(13);
    assert(seen["lost: device_lost"] > 0 && seen["short of memory once: finished"] > 0, JSON.stringify(seen));
  });
}

test("kill -9 during a checkpoint leaves the last one whole", () => killDuringCheckpoints(3));

if (process.platform !== "win32") test("so does a full disk, with an error and no litter", fillDiskDuringCheckpoint);
