// first_token.ts FILE DEVICE THREADS: in a process of its own, the time from loadLlm to the first token, and the
// memory that is resident once a long prompt has been answered too. Prints both as JSON.

import process from "node:process";
import * as gb from "gabbro";
import { loadLlm } from "gabbro/llm";
import { timeJob } from "./jobs.ts";

const [file, device, threads] = process.argv.slice(2);
gb.setThreads(Number(threads));
const start = performance.now();
using llm = await loadLlm(file, { device });
await timeJob(llm, { name: "first token", calls: 1, cached: 0, prompt: 16, output: 1 });
const seconds = (performance.now() - start) / 1000;
await timeJob(llm, { name: "reply", calls: 1, cached: 0, prompt: 512, output: 16 });
console.log(JSON.stringify({ seconds, peakBytes: process.memoryUsage.rss() }));
