// deno task bench [--device D] [--filter REGEX] [--threads N] [--rounds N] [--sweep] [--explain] [--alone]
//   [--compile yes|no] [--json FILE]
//
// PyTorch is found through --python, the PYTHON variable or python3; it needs the torch and safetensors packages.
// The ONNX rows also need its onnx, torchvision and transformers.
// --compile says whether torch.compile is a peer too. It takes up to minutes a row, and runs on a GPU unless refused.
// --js-peers FOLDER adds TensorFlow.js, jax-js and onnxruntime-node, if npm has installed them there.

import { writeFile } from "node:fs/promises";
import process from "node:process";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import * as gb from "gabbro";
import { wholeNumber } from "../examples/lib/cli.ts";
import { Peer } from "./contestant.ts";
import { measure, type Row } from "./measure.ts";
import { measureOnnx, onnxModels } from "./onnx.ts";
import { cells, table } from "./report.ts";
import { standard, sweep } from "./workloads/mod.ts";

const { values: options } = parseArgs({
  options: {
    device: { type: "string", default: "cpu" },
    filter: { type: "string", default: "" },
    threads: { type: "string" },
    rounds: { type: "string", default: "7" },
    python: { type: "string", default: process.env.PYTHON ?? "python3" },
    "js-peers": { type: "string" },
    sweep: { type: "boolean", default: false },
    explain: { type: "boolean", default: false },
    alone: { type: "boolean", default: false },
    compile: { type: "string" },
    json: { type: "string" },
  },
});

gb.setDefaultDevice(options.device);
const onCpu = gb.defaultDevice() === "cpu";
const allThreads = gb.setThreads(1);
const threads = options.threads === undefined ? allThreads : wholeNumber("threads", options.threads);
const rounds = wholeNumber("rounds", options.rounds), filter = new RegExp(options.filter);
gb.setThreads(threads);
const compile = options.compile ?? (onCpu ? "no" : "yes");
if (compile !== "yes" && compile !== "no") throw new Error(`--compile must be yes or no, not ${compile}`);

const peerFile = (name: string) => fileURLToPath(new URL(`peers/${name}`, import.meta.url));
const commands: Record<string, string[]> = {
  PyTorch: [options.python, peerFile("pytorch.py"), onCpu ? "cpu" : "cuda", String(threads), compile],
};
const jsPeers = options["js-peers"];
if (onCpu && jsPeers) {
  commands["onnxruntime-node"] = ["node", peerFile("onnxruntime.cjs"), String(threads), jsPeers];
  const runtime = "Deno" in globalThis ? [process.execPath, "run", "-A"] : [process.execPath];
  for (const name of ["tfjs", "jax-js"]) commands[name] = [...runtime, peerFile("javascript.ts"), name, jsPeers];
}
const peers: Peer[] = [];
for (const [name, command] of options.alone ? [] : Object.entries(commands)) {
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
async function record(name: string, measured: Promise<Row>): Promise<boolean> {
  try {
    const row = await measured;
    rows.push(row);
    console.error(Object.values(cells(row)).join("; "));
    return true;
  } catch (error) {
    console.error(`Without ${name}: ${(error as Error).message}`);
    failed = true;
    return false;
  }
}

try {
  for (const workload of options.sweep ? sweep : standard) {
    if (!filter.test(workload.name) || (workload.gpuOnly && onCpu)) continue;
    await record(workload.name, measure(workload, peers, rounds, options.explain));
  }
  for (const name of options.sweep || peers[0]?.name !== "PyTorch" ? [] : Object.keys(onnxModels)) {
    if (!filter.test(name)) continue;
    if (!await record(`the ONNX rows from ${name} on`, measureOnnx(name, peers, rounds, options.explain))) break;
  }
} finally {
  for (const peer of peers) peer.stop();
}
if (failed) process.exitCode = 1;
else if (rows.length === 0) {
  throw new Error(`Nothing that can run here matches "${options.filter}"; ONNX rows need PyTorch`);
}
console.log(`\n${machine}; ${versions}. In brackets, the peer's time over Gabbro's.\n\n${table(rows)}`);
if (options.json) await writeFile(options.json, `${JSON.stringify({ machine, versions, rows })}\n`);
