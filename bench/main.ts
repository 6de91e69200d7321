// deno task bench [--device D] [--filter REGEX] [--threads N] [--rounds N] [--sweep] [--explain] [--alone] [--json FILE]
//
// PyTorch is found through --python, the PYTHON variable or python3; it needs the torch and safetensors packages.
// The ONNX rows also need its onnx, torchvision and transformers.
// --js-peers FOLDER adds TensorFlow.js, jax-js and onnxruntime-node, if npm has installed them there.

import { writeFile } from "node:fs/promises";
import process from "node:process";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import * as gb from "gabbro";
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
    json: { type: "string" },
  },
});

gb.setDefaultDevice(options.device);
const onCpu = gb.defaultDevice() === "cpu";
const allThreads = gb.setThreads(1);
const threads = Number(options.threads ?? allThreads);
gb.setThreads(threads);

const peerFile = (name: string) => fileURLToPath(new URL(`peers/${name}`, import.meta.url));
const commands: Record<string, string[]> = {
  PyTorch: [options.python, peerFile("pytorch.py"), onCpu ? "cpu" : "cuda", String(threads)],
};
if (onCpu && options["js-peers"]) {
  commands["onnxruntime-node"] = ["node", peerFile("onnxruntime.cjs"), String(threads), options["js-peers"]];
}
for (const name of onCpu && options["js-peers"] ? ["tfjs", "jax-js"] : []) {
  const runtime = "Deno" in globalThis ? [process.execPath, "run", "-A"] : [process.execPath];
  commands[name] = [...runtime, peerFile("javascript.ts"), name, options["js-peers"] as string];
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
try {
  for (const workload of options.sweep ? sweep : standard) {
    if (!new RegExp(options.filter).test(workload.name) || (workload.gpuOnly && onCpu)) continue;
    rows.push(await measure(workload, peers, Number(options.rounds), options.explain));
    console.error(Object.values(cells(rows[rows.length - 1])).join("; "));
  }
  for (const name of options.sweep || peers[0]?.name !== "PyTorch" ? [] : Object.keys(onnxModels)) {
    if (!new RegExp(options.filter).test(name)) continue;
    try {
      rows.push(await measureOnnx(name, peers, Number(options.rounds), options.explain));
      console.error(Object.values(cells(rows[rows.length - 1])).join("; "));
    } catch (error) {
      console.error(`Without the ONNX rows from ${name} on: ${(error as Error).message}`);
      process.exitCode = 1;
      break;
    }
  }
} finally {
  for (const peer of peers) peer.stop();
}
console.log(`\n${machine}; ${versions}. In brackets, the peer's time over Gabbro's.\n\n${table(rows)}`);
if (options.json) await writeFile(options.json, `${JSON.stringify({ machine, versions, rows })}\n`);
