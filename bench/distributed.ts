// deno run -A bench/distributed.ts [--ranks N] [--threads N] [--rounds N] [--seconds S] [--filter REGEX]
//   [--launcher PATH] [--bind-to WHAT] [--python PATH] [--alone]
//
// Times training steps on so many ranks of so many threads each, beside PyTorch's DistributedDataParallel on Gloo.
// Every rank has the workload's whole batch. One such rank is also timed by itself, to show how well they scale,
// and so are all the ranks when they exchange nothing.

import { execFile } from "node:child_process";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";
import { parseArgs, promisify } from "node:util";
import * as gb from "gabbro";
import { wholeNumber } from "../examples/lib/cli.ts";
import { checkedSteps, runtimeCommand } from "./contestant.ts";
import type { Job, Timing } from "./distributed_rank.ts";
import { median } from "./measure.ts";
import { standard } from "./workloads/mod.ts";

const { values: options } = parseArgs({
  options: {
    ranks: { type: "string", default: "2" },
    threads: { type: "string", default: "1" },
    rounds: { type: "string", default: "5" },
    seconds: { type: "string", default: "1" },
    filter: { type: "string", default: "^(mlp|cnn|gpt)$" },
    launcher: { type: "string", default: "mpiexec" },
    "bind-to": { type: "string", default: "none" },
    python: { type: "string", default: process.env.PYTHON ?? "python3" },
    alone: { type: "boolean", default: false },
  },
});
const [ranks, threads, rounds, seconds] = (["ranks", "threads", "rounds", "seconds"] as const)
  .map((name) => wholeNumber(name, options[name]));
const workloads = standard.filter(({ name }) => new RegExp(options.filter).test(name));
const odd = workloads.find(({ kind = "" }) => !["mlp", "cnn", "gpt"].includes(kind));
if (odd) throw new Error(`--filter matches ${odd.name}, which is no mlp, cnn or gpt`);

const here = (name: string): string => fileURLToPath(new URL(name, import.meta.url));
const own = [...runtimeCommand, here("distributed_rank.ts")];
const sides: Record<string, [count: number, command: string[]]> = {
  "Gabbro": [ranks, own],
  "Gabbro, one rank": [1, own],
  ...options.alone ? {} : { DDP: [ranks, [options.python, here("peers/ddp.py"), "cpu", String(threads), "no"]] },
};

/** Rank 0 prints its timings as the last line. */
async function time(folder: string, count: number, command: string[]): Promise<Timing[]> {
  const args = ["--bind-to", options["bind-to"], "-n", String(count), ...command, join(folder, "job.json")];
  await rm(join(folder, "rendezvous"), { force: true });
  const { stdout } = await promisify(execFile)(options.launcher, args);
  return JSON.parse(stdout.trim().split("\n").at(-1) as string);
}

const folder = await mkdtemp(join(tmpdir(), "gabbro-bench-")), batches: number[] = [];
const timings = new Map(Object.keys(sides).map((name) => [name, [] as Timing[][]]));
try {
  const job: Job = { threads, seconds, checkedSteps, rendezvous: join(folder, "rendezvous"), workloads: [] };
  for (const { name, kind, settings, tensors } of workloads) {
    gb.seed(1);
    const made = tensors(), file = join(folder, `${name}.safetensors`);
    await gb.saveSafetensors(file, made);
    batches.push(made.x.shape[0]);
    job.workloads.push({ name, kind, settings, file });
  }
  await writeFile(join(folder, "job.json"), JSON.stringify(job));
  for (let round = 0; round < rounds; round++) {
    for (const [name, side] of Object.entries(sides)) timings.get(name)?.push(await time(folder, ...side));
  }
} finally {
  await rm(folder, { recursive: true, force: true });
}

console.log(`${ranks} ranks of ${threads} threads. Samples a second: the median of ${rounds} rounds, and their range.`);
console.table(Object.fromEntries(workloads.map(({ name }, i) => {
  const ours = timings.get("Gabbro")?.map((round) => round[i]) ?? [], [{ losses }] = ours;
  const rates = Object.fromEntries(
    timings.entries().map(([side, all]) => {
      if (all[0][i].losses.some((loss, step) => !(Math.abs(loss / losses[step] - 1) < 1e-3))) {
        throw new Error(`${name}: the losses of ${side} are ${all[0][i].losses}, but Gabbro's are ${losses}`);
      }
      return [side, all.map((round) => sides[side][0] * batches[i] / round[i].step)];
    }),
  );
  const shown = Object.entries(rates).map(([side, all]) => {
    const [middle, least, most] = [median(all), Math.min(...all), Math.max(...all)].map((x) =>
      Number(x.toPrecision(3))
    );
    return [side, `${middle} (${least} to ${most})`];
  });
  return [name, {
    ...Object.fromEntries(shown),
    ...rates.DDP && { "Over DDP": `${(median(rates.Gabbro) / median(rates.DDP)).toFixed(2)}x` },
    "Scaling": `${Math.round(100 * median(rates.Gabbro) / ranks / median(rates["Gabbro, one rank"]))}%`,
    "Of ranks apart": `${Math.round(100 * median(ours.map(({ step, apart = NaN }) => apart / step)))}%`,
    "Exchange": `${(1000 * median(ours.map(({ exchange = NaN }) => exchange))).toPrecision(2)} ms`,
  }];
})));
