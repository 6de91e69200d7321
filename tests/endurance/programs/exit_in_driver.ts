// The main thread, which never uses Gabbro, exits once its Worker has stalled in the driver.

import { existsSync } from "node:fs";
import process from "node:process";
import { setTimeout } from "node:timers/promises";
import { isMainThread, Worker } from "node:worker_threads";

if (isMainThread) {
  new Worker(new URL(import.meta.url));
  while (!existsSync(process.env.MOCK_STALL)) await setTimeout(5);
  if (process.argv[2] === "throw") throw new Error("on purpose");
  process.exit(0);
} else {
  const gb = await import("gabbro");
  gb.ones([2], { device: "vulkan" }).sum().item();
}
