// What recompute saves and costs in a 12-block transformer's step: deno run -A bench/recompute.ts [--device D] [--eager]

import { isDeepStrictEqual, parseArgs } from "node:util";
import { sweep } from "../src/native/handles.ts";
import { median } from "./measure.ts";
import { gpt, smallGpt } from "./workloads/text.ts";
import * as gb from "gabbro";

const { device, eager } = parseArgs({
  options: { device: { type: "string", default: "cpu" }, eager: { type: "boolean", default: false } },
}).values;
gb.setDefaultDevice(device);

const settings = { ...smallGpt, blocks: 12, width: 256, context: 256, batch: 16 };

// The peak only ever rises, so the smaller one comes first.
const weights = [true, false].map((recomputes) => {
  sweep();
  gb.seed(1);
  const workload = gpt("gpt", settings, recomputes ? gb.recompute : undefined);
  const tensors = gb.scope(() => workload.tensors()), run = workload.build(tensors), jitted = gb.jit(run);
  const times = [0, 1, 2, 3].map(() => {
    const start = performance.now();
    gb.scope(() => void (eager ? run : jitted)());
    gb.synchronize();
    return performance.now() - start;
  });
  const peak = (gb.memory().peakBytes / 2 ** 20).toFixed(0);
  console.log(
    `${recomputes ? "with" : "without"} recompute: ${peak} MiB at the peak, ${median(times.slice(1)).toFixed(1)} ms`,
  );
  const values = Object.values(tensors).map((x) => x.data());
  jitted.dispose();
  return values;
});
console.log(`the same bits: ${isDeepStrictEqual(weights[0], weights[1])}`);
