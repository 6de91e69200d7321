// onnxruntime-node's side of one round. Usage: node onnxruntime.mjs WORK THREADS FOLDER
// It is no dependency: run `npm install onnxruntime-node` in that folder.

import { createRequire } from "node:module";
import { resolve } from "node:path";
import process from "node:process";
import { runRound } from "./work.mjs";

const [work, threads, folder] = process.argv.slice(2);
const ort = createRequire(resolve(folder, "package.json"))("onnxruntime-node");

await runRound({
  async load(path) {
    const options = { intraOpNumThreads: Number(threads), graphOptimizationLevel: "all", logSeverityLevel: 3 };
    const session = await ort.InferenceSession.create(path, options);
    return { inputs: session.inputMetadata, run: (feeds) => session.run(feeds) };
  },
  tensor: (type, data, dims) => new ort.Tensor(type, data, dims),
  read: (x) => x.data,
  free: (x) => x.dispose(),
}, work);
