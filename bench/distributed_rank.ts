// One rank of Gabbro's side in distributed.ts.

import { readFileSync } from "node:fs";
import process from "node:process";
import * as gb from "gabbro";
import { join } from "gabbro/distributed";
import { standard } from "./workloads/mod.ts";
import type { Workload } from "./workloads/workload.ts";

/** What both sides are given. */
export interface Job {
  readonly threads: number;
  /** For each workload. */
  readonly seconds: number;
  readonly checkedSteps: number;
  /** The file at which PyTorch's ranks find each other. */
  readonly rendezvous: string;
  readonly workloads: (Pick<Workload, "name" | "kind" | "settings"> & { file: string })[];
}

export interface Timing {
  /** Of the first steps. */
  readonly losses: number[];
  /** The seconds of a step, and of summing as many numbers as there are gradients. */
  readonly step: number;
  readonly exchange?: number;
  /** Of a step while all the ranks train by themselves, which shows what sharing the machine costs. */
  readonly apart?: number;
}

const job: Job = JSON.parse(readFileSync(process.argv[2], "utf8"));
gb.setDefaultDevice("cpu");
gb.setThreads(job.threads);
const group = await join();

function secondsOf(call: () => gb.Tensor, count: number): number {
  group.barrier();
  const start = performance.now();
  for (let i = 0; i < count; i++) call().dispose();
  group.barrier();
  return (performance.now() - start) / 1000 / count;
}

function timed(call: () => gb.Tensor, seconds: number): number {
  return secondsOf(call, group.broadcast(gb.tensor(Math.ceil(seconds / secondsOf(call, 3)))).item());
}

const timings = job.workloads.map(({ name }): Timing => {
  const workload = standard.find((each) => each.name === name) as Workload;
  gb.seed(1);
  const tensors = workload.tensors();
  using step = gb.jit(workload.build(tensors, { group }));
  using gradients = gb.zeros([Object.values(tensors).reduce((sum, x) => sum + (x.requiresGrad ? x.size : 0), 0)]);
  const losses = Array.from({ length: job.checkedSteps }, () => step().item());
  using ownStep = gb.jit(workload.build(workload.tensors()));
  for (let i = 0; i < job.checkedSteps; i++) ownStep().dispose();
  const exchange = timed(() => group.allReduce(gradients), 0.1);
  return { losses, step: timed(step, job.seconds), exchange, apart: timed(ownStep, job.seconds / 2) };
});
if (group.rank === 0) console.log(JSON.stringify(timings));
