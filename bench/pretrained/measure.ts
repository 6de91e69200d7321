// Times pretrained ONNX models beside onnxruntime-node, in alternating rounds. Each round of each side is a process of
// its own, so that none finds the plans of an earlier one, and its resident memory is its own.

import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import * as gb from "gabbro";
import { runtimeCommand } from "../contestant.ts";
import { checkAgreement, median, type Row } from "../measure.ts";
import { type PretrainedRow, pretrainedRows } from "./rows.ts";

export interface PretrainedBench {
  readonly threads: number;
  readonly rounds: number;
  readonly filter: RegExp;
  readonly quick: boolean;
  /** Where the models are kept. Without it, they are deleted after use. */
  readonly folder?: string;
  /** What makes the models that are not there. */
  readonly python?: string;
  /** The folder in which onnxruntime-node is installed. */
  readonly peers?: string;
}

interface Round {
  readonly seconds: number;
  readonly peakBytes: number;
  readonly check: number[];
}

/** The NMSE allowed between the sides. On int8 MiniLM, onnxruntime is 1.4e-2 from itself with optimisation off. */
const agreement = { f32: 1e-6, quantized: 5e-2 };

const beside = (name: string) => fileURLToPath(new URL(name, import.meta.url));

/** What the command prints. If it fails, the error is the line of its output that says why. */
async function outputOf([program, ...args]: readonly string[]): Promise<string> {
  try {
    return (await promisify(execFile)(program, args, { maxBuffer: 2 ** 26 })).stdout;
  } catch (error) {
    const { stderr = "", message } = error as Error & { stderr?: string };
    throw new Error(stderr.split("\n").findLast((line) => /Error\b.*: /.test(line)) ?? message);
  }
}

async function hasModel(folder: string, model: string, python: string | undefined): Promise<boolean> {
  if (existsSync(join(folder, model))) return true;
  if (!python) return false;
  console.error(`Making ${model} in ${folder}`);
  const failure = await outputOf([python, beside("../peers/pretrained.py"), folder, model]).then(() => "", String);
  if (failure) console.error(`Without ${model}: ${failure}`);
  return !failure;
}

/** Gives `record` each row that the filter lets through, if its model can be had. */
export async function measurePretrained(
  bench: PretrainedBench,
  record: (name: string, row: Promise<Row>) => Promise<unknown>,
): Promise<void> {
  const wanted = pretrainedRows(bench.quick).filter(({ name }) => bench.filter.test(name));
  for (const [model, rows] of Map.groupBy(wanted, ({ model }) => model)) {
    const folder = bench.folder ?? await mkdtemp(join(tmpdir(), "gabbro-bench-"));
    try {
      if (!await hasModel(folder, model, bench.python)) continue;
      for (const row of rows) await record(row.name, race(row, join(folder, model, "onnx"), bench));
    } finally {
      if (!bench.folder) await rm(folder, { recursive: true });
    }
  }
}

async function race(row: PretrainedRow, folder: string, { threads, rounds, peers }: PretrainedBench): Promise<Row> {
  const work = JSON.stringify({ ...row.work, folder });
  const commands: Record<string, string[]> = {
    Gabbro: [...runtimeCommand, beside("gabbro.ts"), work, `${threads}`, gb.defaultDevice()],
  };
  if (peers) commands["onnxruntime-node"] = ["node", beside("onnxruntime.mjs"), work, `${threads}`, peers];
  const sides = Object.entries(commands).map(([name, command]) => ({ name, command, done: [] as Round[] }));
  for (let round = 0; round < rounds; round++) {
    for (const { command, done } of sides) done.push(JSON.parse(await outputOf(command)));
    const [own, rival] = sides.map(({ name, done }) => ({ name, check: done[round].check }));
    if (rival) checkAgreement(row, own, rival, row.isQuantized ? agreement.quantized : agreement.f32);
  }
  const results = sides.map(({ name, done }) => ({
    name,
    seconds: median(done.map(({ seconds }) => seconds)) / (row.calls ?? 1),
    peakBytes: median(done.map(({ peakBytes }) => peakBytes)),
  }));
  return { workload: row.name, tokens: "tokens" in row.work ? row.work.tokens : undefined, results };
}
