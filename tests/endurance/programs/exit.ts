// Exits with tensors alive and work in flight. Arguments: the device, and how to end.

import process from "node:process";
import { isMainThread, parentPort, Worker, workerData } from "node:worker_threads";
import * as gb from "gabbro";
import { inBackground } from "../../../src/ops/read.ts";

const [device, ending] = isMainThread ? process.argv.slice(2) : workerData;

function queueWork(size = 128): gb.Tensor {
  return inBackground(() => {
    const a = gb.randn([size, size], { device });
    return Array.from({ length: 10 }, () => a.matmul(a).add(1))[9];
  });
}

/** Calls back once a Worker, which never stops, has done that many rounds. */
function withWorker(rounds: number, then: (worker: Worker) => void): void {
  const worker = new Worker(new URL(import.meta.url), { workerData: [device] });
  worker.on("message", (done) => done === rounds && then(worker));
}

const endings: Record<string, () => unknown> = {
  "return": queueWork,
  "exit": () => (queueWork(), process.exit(0)),
  "exit while reading": () => (queueWork().read(), process.exit(0)),
  // Neither of these two fires the process's exit event in Deno.
  "the runtime's exit": () => (queueWork(), (Reflect.get(globalThis, "Deno") ?? process).exit(0)),
  "read in an exit listener": () => {
    const x = gb.ones([3], { device });
    process.on("exit", () => process.exitCode = x.sum().item() - 3);
    process.exit(7);
  },
  "throw": () => {
    queueWork().read().then(() => {
      queueWork();
      throw new Error("on purpose");
    });
  },
  "beside a Worker": () => (gb.zeros([]), withWorker(1, () => process.exit(0))),
  "with only a Worker using it": () => withWorker(8, () => process.exit(0)),
  "as that Worker opens the device": () => withWorker(0, () => setTimeout(() => process.exit(0), Math.random() * 300)),
  "as that Worker ends": () => withWorker(8, (worker) => worker.terminate().then(() => process.exit(0))),
};

if (isMainThread) endings[ending]();
else {
  for (let done = 0;; done++) {
    parentPort?.postMessage(done);
    await gb.scope(() => queueWork(16 + done)).read();
  }
}
