import process from "node:process";
import { test } from "node:test";
import { deviceTest } from "../support/each_device.ts";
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

test("kill -9 during a checkpoint leaves the last one whole", () => killDuringCheckpoints(3));

if (process.platform !== "win32") test("so does a full disk, with an error and no litter", fillDiskDuringCheckpoint);
