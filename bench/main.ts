// deno task bench [--device D] [--filter REGEX] [--threads N] [--rounds N] [--sweep] [--explain]
//   [--alone] [--compile yes|no] [--json FILE] [--llama-bench PATH] [--models FOLDER] [--quick]
// deno task bench --ops [--all] [--seconds N] [--seed N] [--device D] [--filter REGEX] [--explain] [--json FILE]
//
// --ops times every op, layer and transfer alone, small and large, forward and backward, eager and jitted, in dense f32
// and in one other dtype or view. --all takes every dtype and view. --seconds takes a random sample that lasts so long.
// PyTorch is found through --python, the PYTHON variable or python3; it needs the torch and safetensors packages.
// The ONNX rows also need its onnx, torchvision and transformers.
// --compile says whether torch.compile is a peer too. It takes up to minutes a row, and runs on a GPU unless refused.
// --js-peers FOLDER adds TensorFlow.js, jax-js and onnxruntime-node, if npm has installed them there.
// --llama-bench adds llama.cpp to the rows of language models, whose files are kept if --models names a folder.
// So are the pretrained models, which peers/pretrained.py makes. --quick gives those rows one round of less work.

import { writeFile } from "node:fs/promises";
import process from "node:process";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import * as gb from "gabbro";
import { wholeNumber } from "../examples/lib/cli.ts";
import { Peer, runtimeCommand } from "./contestant.ts";
import { measureLlms } from "./llm/measure.ts";
import { measure, type Row } from "./measure.ts";
import { measureOnnx, onnxModels } from "./onnx.ts";
import { summary } from "./ops/summary.ts";
import { sweepOps } from "./ops/sweep.ts";
import { measurePretrained } from "./pretrained/measure.ts";
import { cells, table } from "./report.ts";
import { standard, sweep } from "./workloads/mod.ts";

const { values: options } = parseArgs({
  options: {
    device: { type: "string", default: "cpu" },
    filter: { type: "string", default: "" },
    threads: { type: "string" },
    rounds: { type: "string" },
    python: { type: "string", default: process.env.PYTHON ?? "python3" },
    "js-peers": { type: "string" },
    sweep: { type: "boolean", default: false },
    ops: { type: "boolean", default: false },
    all: { type: "boolean", default: false },
    seconds: { type: "string" },
    seed: { type: "string", default: "1" },
    explain: { type: "boolean", default: false },
    alone: { type: "boolean", default: false },
    compile: { type: "string" },
    json: { type: "string" },
    "llama-bench": { type: "string" },
    models: { type: "string" },
    quick: { type: "boolean", default: false },
  },
});

gb.setDefaultDevice(options.device);
const onCpu = gb.defaultDevice() === "cpu";
const allThreads = gb.setThreads(1);
const threads = options.threads === undefined ? allThreads : wholeNumber("threads", options.threads);
const rounds = wholeNumber("rounds", options.rounds ?? "7"), filter = new RegExp(options.filter);
gb.setThreads(threads);
const compile = options.compile ?? (onCpu ? "no" : "yes");
if (compile !== "yes" && compile !== "no") throw new Error(`--compile must be yes or no, not ${compile}`);

if (options.ops && onCpu) {
  // PyTorch's idle threads would spin through the whole of Gabbro's next round. This is about twice what Gabbro's do.
  process.env.GOMP_SPINCOUNT ??= "20000";
  // Two that woke on one core would spin on each other.
  process.env.OMP_PROC_BIND ??= "true";
}

const peerFile = (name: string) => fileURLToPath(new URL(`peers/${name}`, import.meta.url));
const commands: Record<string, string[]> = {
  PyTorch: [options.python, peerFile("pytorch.py"), onCpu ? "cpu" : "cuda", String(threads), compile],
};
const jsPeers = options["js-peers"];
if (onCpu && jsPeers && !options.ops) {
  commands["onnxruntime-node"] = ["node", peerFile("onnxruntime.cjs"), String(threads), jsPeers];
  for (const name of ["tfjs", "jax-js"]) commands[name] = [...runtimeCommand, peerFile("javascript.ts"), name, jsPeers];
}
const suite = options.ops ? [] : options.sweep ? sweep : standard;
const workloads = suite.filter((each) => filter.test(each.name) && !(each.gpuOnly && onCpu));
const onnxNames = suite !== standard ? [] : Object.keys(onnxModels).filter((name) => filter.test(name));
const peers: Peer[] = [];
const hasWork = options.ops || workloads.length + onnxNames.length > 0;
for (const [name, command] of options.alone || !hasWork ? [] : Object.entries(commands)) {
  await Peer.start(name, command).then(
    (peer) => peers.push(peer),
    (error) => console.error(`Without ${error.message}`),
  );
}

const device = gb.devices().find(({ id }) => id === gb.defaultDevice());
const machine = `${device?.name}${onCpu ? `, ${threads} threads, ${device?.features[0]}` : ""}`;
const versions = [navigator.userAgent, ...peers.map(({ name, version }) => `${name} ${version}`)].join(", ");
const rows: Row[] = [];
let failed = false;
/** A row that fails is reported, and costs the run no other. */
async function record(name: string, measured: Promise<Row | Row[]>): Promise<boolean> {
  try {
    for (const row of [await measured].flat()) {
      rows.push(row);
      console.error(Object.values(cells(row)).join("; "));
    }
    return true;
  } catch (error) {
    console.error(`Without ${name}: ${(error as Error).message}`);
    failed = true;
    return false;
  }
}

try {
  if (options.ops) {
    const seconds = options.seconds === undefined ? undefined : wholeNumber("seconds", options.seconds);
    await sweepOps({ ...options, filter, seconds, seed: wholeNumber("seed", options.seed) }, peers[0], record);
  }
  for (const workload of workloads) await record(workload.name, measure(workload, peers, rounds, options.explain));
  for (const name of peers[0]?.name === "PyTorch" ? onnxNames : []) {
    if (!await record(`the ONNX rows from ${name} on`, measureOnnx(name, peers, rounds, options.explain))) break;
  }
} finally {
  for (const peer of peers) peer.stop();
}
if (suite === standard) {
  const { quick, models: folder } = options;
  const helpers = options.alone ? {} : { python: options.python, peers: onCpu ? jsPeers : undefined };
  const processes = options.rounds ? rounds : quick ? 1 : 3;
  await measurePretrained({ threads, filter, quick, folder, rounds: processes, ...helpers }, record);
  const llama = options.alone ? undefined : options["llama-bench"];
  // Each round starts llama.cpp anew, and takes seconds.
  const effort = { rounds: options.rounds ? rounds : 3, repetitions: onCpu ? 1 : 3 };
  await measureLlms({ onCpu, threads, filter, llama, folder, ...effort }, record);
}
if (failed) process.exitCode = 1;
else if (rows.length === 0) {
  throw new Error(`Nothing that can run here matches "${options.filter}"; ONNX rows need PyTorch`);
}
const report = options.ops ? summary(rows) : table(rows);
console.log(`\n${machine}; ${versions}. In brackets, the peer's time over Gabbro's.\n\n${report}`);
if (options.json) await writeFile(options.json, `${JSON.stringify({ machine, versions, rows })}\n`);
