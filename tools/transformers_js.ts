// deno run -A tools/transformers_js.ts MODELS PACKAGES [--filter REGEX] [--device D] [--speech FILE]
//
// Runs the real transformers.js on Gabbro and on onnxruntime, and compares the results. It works under Bun too.
// MODELS is a folder that bench/peers/pretrained.py has filled; in PACKAGES, npm has installed
// @huggingface/transformers. --speech names raw f32 samples at 16 kHz, to transcribe in place of a tone.

import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join, resolve } from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import * as gb from "gabbro";
import { useInTransformersJs } from "gabbro/onnx";
import { runtimeCommand } from "../bench/contestant.ts";

const { values: { filter, device, speech, side }, positionals: [models, packages] } = parseArgs({
  allowPositionals: true,
  options: {
    filter: { type: "string", default: "" },
    device: { type: "string", default: "cpu" },
    speech: { type: "string" },
    side: { type: "string" },
  },
});
if (!packages) {
  throw new Error("Name the folder of the models, and the one where @huggingface/transformers is installed");
}

/** Text must be the same, and numbers within an NMSE. */
type Outcome = string | number[];

/** The package is no dependency, so its types are not at hand. */
type Library = ReturnType<NodeJS.Require>;

interface Case {
  /** Within MODELS. */
  readonly file?: string;
  readonly allowed?: number;
  readonly run: (library: Library) => Promise<Outcome>;
}

const suffixes = { fp32: "", fp16: "_fp16", q8: "_quantized", q4: "_q4" };
const sentences = ["Gabbro forms when magma cools slowly, deep in the crust.", "A short one."];

function piped(
  [task, model, graph]: readonly string[],
  dtype: keyof typeof suffixes,
  use: (pipeline: Library) => Promise<Outcome>,
  allowed?: number,
): Case {
  async function run({ pipeline }: Library): Promise<Outcome> {
    const loaded = await pipeline(task, resolve(models, model), { dtype, device: side === "gabbro" ? "auto" : "cpu" });
    const outcome = await use(loaded);
    await loaded.dispose();
    return outcome;
  }
  return { file: join(model, "onnx", `${graph}${suffixes[dtype]}.onnx`), allowed, run };
}

function embedding(dtype: keyof typeof suffixes, allowed: number): Case {
  const use = async (embed: Library) => [...(await embed(sentences, { pooling: "mean", normalize: true })).data];
  return piped(["feature-extraction", "minilm", "model"], dtype, use, allowed);
}

function generation(task: string, model: string, graph: string, prompts: string[]): Case {
  return piped([task, model, graph], "fp32", async (generate) => {
    return JSON.stringify(await generate(prompts, { max_new_tokens: 16, do_sample: false }));
  });
}

function samples(): Float32Array {
  if (speech) return new Float32Array(new Uint8Array(readFileSync(speech)).buffer);
  return Float32Array.from({ length: 32_000 }, (_, i) => Math.sin(i * i / 2e5) / 4);
}

/** The graphs of one operator that transformers.js runs on its own tensors. */
async function helperGraphs({ Tensor, interpolate_4d, matmul, rfft, slice, topk }: Library): Promise<Outcome> {
  const waves = (...dims: number[]) => {
    const length = dims.reduce((a, b) => a * b);
    return new Tensor("float32", Float32Array.from({ length }, (_, i) => Math.sin(i * i)), dims);
  };
  const results = [
    await matmul(waves(3, 5), waves(5, 2)),
    await rfft(waves(2, 12), new Tensor("int64", [1], [])),
    ...await topk(waves(2, 50), 3),
    await slice(waves(4, 6), [1, 0], [3, 6], [0, 1], [1, 2]),
  ];
  for (const mode of ["nearest", "bilinear", "bicubic"]) {
    results.push(await interpolate_4d(waves(1, 2, 5, 4), { size: [7, 9], mode }));
  }
  return results.flatMap(({ dims, data }) => [...dims, ...Array.from(data, Number)]);
}

const cases: Record<string, Case> = {
  "helper graphs": { run: helperGraphs },
  "feature extraction, f32": embedding("fp32", 1e-9),
  "feature extraction, f16": embedding("fp16", 1e-4),
  "feature extraction, int8": embedding("q8", 2e-2),
  "feature extraction, 4 bits": embedding("q4", 1e-3),
  "text generation": generation("text-generation", "smollm2", "model", ["The capital of France is", "Once"]),
  "translation": generation("text2text-generation", "flan-t5-small", "decoder_model_merged", [
    "Translate to German: The rock is very old.",
    "Who wrote Hamlet?",
  ]),
  "speech recognition": piped(
    ["automatic-speech-recognition", "whisper-tiny", "decoder_model_merged"],
    "fp32",
    async (hear) =>
      JSON.stringify(await hear(samples(), { language: "en", return_timestamps: true, max_new_tokens: 40 })),
  ),
};

const chosen = Object.entries(cases).filter(([name]) => new RegExp(filter).test(name))
  .filter(([, { file }]) => !file || existsSync(join(models, file)));
if (chosen.length === 0) throw new Error(`No case whose model is in ${models} matches "${filter}"`);

/** Prints the outcomes as JSON. A process has one runtime. */
async function runSide(): Promise<void> {
  if (side === "gabbro") useInTransformersJs({ device });
  const library = createRequire(resolve(packages, "package.json"))("@huggingface/transformers");
  const outcomes: Outcome[] = [];
  for (const [, { run }] of chosen) outcomes.push(await run(library).catch((error) => `${side} failed: ${error}`));
  console.log(JSON.stringify({ outcomes, heldBytes: gb.memory(device).bytes }));
}

function outcomesOn(side: string): { outcomes: Outcome[]; heldBytes: number } {
  const [program, ...options] = runtimeCommand;
  const args = [...options, fileURLToPath(import.meta.url), ...process.argv.slice(2), "--side", side];
  const printed = execFileSync(program, args, { encoding: "utf8", stdio: ["ignore", "pipe", "inherit"] });
  return JSON.parse(printed.trim().split("\n").at(-1) as string);
}

function compared(actual: Outcome, expected: Outcome, allowed = 1e-9): [passes: boolean, detail: string] {
  if (typeof actual === "string" || typeof expected === "string") {
    return actual === expected
      ? [true, `${actual}`]
      : [false, `${actual}`.slice(0, 400) + ` but ${expected}`.slice(0, 400)];
  }
  const squares = (values: number[]) => values.reduce((sum, value) => sum + value ** 2, 0);
  const error = squares(expected.map((value, i) => value - actual[i])) / squares(expected);
  return [actual.length === expected.length && error <= allowed, `NMSE ${error.toExponential(1)}`];
}

if (side) await runSide();
else {
  const own = outcomesOn("gabbro"), peer = outcomesOn("onnxruntime");
  for (const [i, [name, { allowed }]] of chosen.entries()) {
    const [passes, detail] = compared(own.outcomes[i], peer.outcomes[i], allowed);
    console.log(`${passes ? "ok  " : "FAIL"} ${name}: ${detail}`);
    if (!passes) process.exitCode = 1;
  }
  console.log(`After disposal, Gabbro's tensors held ${(own.heldBytes / 2 ** 20).toFixed(1)} MiB`);
}
