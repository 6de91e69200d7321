// Times `generate` beside llama.cpp on the same file, in alternating rounds.

import { execFile } from "node:child_process";
import { mkdtemp, rm, stat } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import * as gb from "gabbro";
import { type Llm, loadLlm } from "gabbro/llm";
import { runtimeCommand } from "../contestant.ts";
import { median, type Result, type Row } from "../measure.ts";
import { modelFile } from "./files.ts";
import { type Job, jobsFor, type Machine, modelsFor, randomIds, timeJob, tokensOf } from "./jobs.ts";
import { llamaSettings, timeLlama } from "./llama_cpp.ts";

export interface LlmBench extends Machine {
  readonly rounds: number;
  readonly filter: RegExp;
  /** Where the files are kept. Without it, they are deleted after use. */
  readonly folder?: string;
  /** The path of llama-bench. */
  readonly llama?: string;
}

/** Gives `record` each row that the filter lets through. */
export async function measureLlms(
  bench: LlmBench,
  record: (name: string, row: Promise<Row>) => Promise<unknown>,
): Promise<void> {
  for (const model of modelsFor(bench)) {
    const named = (job: string): string => `llm ${model.size} ${model.format} ${job}`, first = named("first token");
    const jobs = jobsFor(model, bench).map((job) => ({ ...job, name: named(job.name) }))
      .filter(({ name }) => bench.filter.test(name));
    if (jobs.length === 0 && !bench.filter.test(first)) continue;
    const folder = bench.folder ?? await mkdtemp(join(tmpdir(), "gabbro-bench-"));
    try {
      const file = await modelFile(model, folder);
      if (jobs.length > 0) {
        using llm = await loadLlm(file, { device: gb.defaultDevice(), context: 8192 });
        for (const job of jobs) await record(job.name, race(llm, file, job, bench));
      }
      if (bench.filter.test(first)) await record(first, firstToken(first, file, bench));
    } finally {
      if (!bench.folder) await rm(folder, { recursive: true });
    }
  }
}

async function race(llm: Llm, file: string, job: Job, bench: LlmBench): Promise<Row> {
  using logits = await llm.logits(randomIds(2));
  if (!logits.data("f32").every(Number.isFinite)) throw new Error("its logits are not finite");
  const prefix = randomIds(job.cached), own: number[] = [];
  await timeJob(llm, job, prefix);

  let trials = llamaSettings.map((settings) => ({ settings, times: [] as number[] }));
  for (let round = 0; round < bench.rounds; round++) {
    // A GPU that has been idle takes some tenths of a second to raise its clocks.
    for (let spent = 0; !bench.onCpu && spent < 0.5;) spent += await timeJob(llm, job, prefix);
    for (let i = 0; i < bench.repetitions; i++) own.push(await timeJob(llm, job, prefix));
    if (!bench.llama) continue;
    for (const { settings, times } of trials) times.push(...await timeLlama(bench.llama, file, job, bench, settings));
    // Only its best settings go on to the next round.
    trials = trials.sort((a, b) => median(a.times) - median(b.times)).slice(0, 1);
  }
  const results: Result[] = [{ name: "Gabbro", seconds: median(own) }];
  if (bench.llama) results.push({ name: "llama.cpp", seconds: median(trials[0].times) });
  return { workload: job.name, tokens: tokensOf(job), results };
}

async function firstToken(name: string, file: string, { threads }: Machine): Promise<Row> {
  const [program, ...options] = runtimeCommand, script = fileURLToPath(new URL("first_token.ts", import.meta.url));
  const { stdout } = await promisify(execFile)(program, [...options, script, file, gb.defaultDevice(), `${threads}`]);
  const workload = `${name}, from ${Math.round((await stat(file)).size / 2 ** 20)} MiB`;
  return { workload, results: [{ name: "Gabbro", ...JSON.parse(stdout) }] };
}
