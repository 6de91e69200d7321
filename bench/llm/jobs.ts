// What a language model is timed on.

import type { GenerateOptions, Llm } from "gabbro/llm";
import { type ModelFile, vocabulary } from "./files.ts";

export interface Machine {
  readonly onCpu: boolean;
  readonly threads: number;
  /** Of a job in each round. */
  readonly repetitions: number;
}

/** Calls of `generate` that start together. All else is in tokens of each call. */
export interface Job {
  readonly name: string;
  readonly calls: number;
  /** Read beforehand, and found in the cache. */
  readonly cached: number;
  readonly prompt: number;
  readonly output: number;
}

export function modelsFor({ onCpu }: Machine): ModelFile[] {
  const small = (["Q4_K_M", "Q8_0", "F16"] as const).map((format): ModelFile => ({ size: "1B", format }));
  return onCpu ? small : [...small, { size: "8B", format: "Q4_K_M" }];
}

export function jobsFor({ format }: ModelFile, { onCpu }: Machine): Job[] {
  const decoding: Job = { name: "decoding", calls: 1, cached: 0, prompt: 1, output: onCpu ? 64 : 128 };
  const jobs = [{ ...decoding, name: "prompt", prompt: 512, output: 1 }, decoding];
  if (format !== "Q4_K_M") return jobs;
  return [
    ...jobs,
    { ...decoding, name: "decoding after 4096", cached: 4096 },
    { ...decoding, name: "16 calls", calls: 16, output: decoding.output / 2 },
  ];
}

/** The tokens that its rate counts. */
export function tokensOf({ calls, prompt, output }: Job): number {
  return calls * (output === 1 ? prompt : output);
}

export function randomIds(count: number): number[] {
  return Array.from({ length: count }, () => Math.floor(Math.random() * vocabulary));
}

/** llama.cpp's defaults for chat, though its benchmarks do not sample at all. */
export const sampling: GenerateOptions = { temperature: 0.8, topK: 40, topP: 0.95, minP: 0.05 };

/** The seconds that a job takes. Every call's prompt is `prefix`, then ids that it has never seen. */
export async function timeJob(llm: Llm, job: Job, prefix: readonly number[] = []): Promise<number> {
  const prompts = Array.from({ length: job.calls }, () => [...prefix, ...randomIds(job.prompt)]);
  const start = performance.now();
  const replies = await Promise.all(
    prompts.map((prompt) => llm.generate(prompt, { ...sampling, maxTokens: job.output }).result),
  );
  const seconds = (performance.now() - start) / 1000;
  for (const { tokens } of replies) {
    if (tokens.length !== job.output) throw new Error(`a reply has ${tokens.length} tokens, not ${job.output}`);
  }
  return seconds;
}
