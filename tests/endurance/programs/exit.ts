// Exits with tensors alive and work in flight. Arguments: the device, and how to end.

import process from "node:process";
import { isMainThread, parentPort, Worker, workerData } from "node:worker_threads";
import * as gb from "gabbro";
import { inBackground } from "../../../src/ops/read.ts";

const [device, ending] = isMainThread ? process.argv.slice(2) : workerData;
const a = gb.randn([128, 128], { device });
const queueWork = () => inBackground(() => Array.from({ length: 10 }, () => a.matmul(a).add(1)));

if (!isMainThread) {
  parentPort?.postMessage(a.add(a).sum().item());
  while (true) await queueWork()[9].read();
} else if (ending === "worker") {
  new Worker(new URL(import.meta.url), { workerData: [device] }).on("message", () => process.exit(0));
} else {
  const last = queueWork()[9];
  if (ending === "reading") last.read();
  if (ending !== "return") process.exit(0);
}
