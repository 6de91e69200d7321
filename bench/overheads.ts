// What Gabbro costs beyond its kernels: deno run -A bench/overheads.ts [--device D]

import { parseArgs } from "node:util";
import * as gb from "gabbro";
import { median } from "./measure.ts";
import { cnn } from "./workloads/vision.ts";

const { device } = parseArgs({ options: { device: { type: "string", default: "cpu" } } }).values;

function milliseconds(fn: () => void): number {
  const start = performance.now();
  fn();
  gb.synchronize();
  return performance.now() - start;
}

function perCall(name: string, call: () => unknown): void {
  const calls = device === "cpu" ? 200_000 : 5_000;
  const rounds = Array.from({ length: 5 }, () =>
    milliseconds(() => {
      for (let i = 0; i < calls; i++) call();
    }));
  console.log(`${name}: ${(median(rounds) * 1000 / calls).toFixed(2)} µs`);
}

console.log(`opening the device: ${milliseconds(() => gb.setDefaultDevice(device)).toFixed(0)} ms`);
const workload = cnn();
const firstStep = milliseconds(() => gb.jit(workload.build(workload.tensors()))());
console.log(`first step of the cnn, with making its weights: ${firstStep.toFixed(0)} ms`);

const [a, b] = [gb.randn([4, 4]), gb.randn([4, 4])];
const replay = gb.jit((x: gb.Tensor) => x.add(b));
perCall("eager add, disposed", () => a.add(b).dispose());
perCall("eager add, left to the sweep", () => a.add(b));
perCall("eager product with a number", () => a.mul(Math.random()).dispose());
perCall("eager matmul", () => a.matmul(b).dispose());
perCall("eager sum", () => a.sum(1).dispose());
perCall("jitted call", () => replay(a).dispose());

for (const nodes of [1_000, 10_000, 100_000]) {
  const chain = () => Array(nodes / 4).fill(b).reduce((x: gb.Tensor) => x.matmul(b).add(a).tanh().softmax(), a);
  const times = [0, 1, 2].map(() => {
    using fresh = gb.jit(chain);
    return milliseconds(fresh);
  });
  console.log(`tracing, planning and running ${nodes} nodes: ${median(times).toFixed(1)} ms`);
}
