// llama.cpp as a peer, through its own llama-bench and the llama-batched-bench beside that.

import { execFile } from "node:child_process";
import { promisify } from "node:util";
import type { Job, Machine } from "./jobs.ts";

/** Which of these is best depends on the device and on the job. */
export const llamaSettings: readonly (readonly string[])[] = [["-fa", "on"], ["-fa", "off"]];

/** The seconds of each repetition, after the program's own warm-up. */
export async function timeLlama(
  program: string,
  file: string,
  job: Job,
  machine: Machine,
  settings: readonly string[],
): Promise<number[]> {
  const device = machine.onCpu ? ["-ngl", 0, "-dev", "none"] : ["-ngl", 999];
  const common = ["-m", file, "-t", machine.threads, ...device, ...settings];
  if (job.calls > 1) {
    const calls = Array(machine.repetitions + 1).fill(job.calls).join();
    const sizes = ["-npp", job.prompt, "-ntg", job.output, "-npl", calls, "-c", job.calls * (job.prompt + job.output)];
    const batched = program.replace(/llama-bench(?=(\.exe)?$)/, "llama-batched-bench");
    // Its warm-up has no step of this many calls, so the first run is left out.
    return (await run<{ t_tg: number }>(batched, [...common, ...sizes, "--output-format", "jsonl"]))
      .slice(1).map((result) => result.t_tg);
  }
  const sizes = job.output === 1 ? ["-p", job.prompt, "-n", 0] : ["-p", 0, "-n", job.output, "-d", job.cached];
  const options = [...common, ...sizes, "-r", machine.repetitions, "-o", "jsonl"];
  const [result] = await run<{ samples_ns: number[] }>(program, options);
  return result.samples_ns.map((nanoseconds) => nanoseconds / 1e9);
}

async function run<Result>(program: string, options: readonly (string | number)[]): Promise<Result[]> {
  const { stdout } = await promisify(execFile)(program, options.map(String), { maxBuffer: 2 ** 26 });
  const results = stdout.split("\n").filter((line) => line.startsWith("{")).map((line): Result => JSON.parse(line));
  if (results.length === 0) throw new Error(`${program} printed no result`);
  return results;
}
