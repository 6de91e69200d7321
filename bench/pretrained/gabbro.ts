// Gabbro's side of one round. Usage: gabbro.ts WORK THREADS DEVICE

import process from "node:process";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { runRound } from "./work.mjs";

const [work, threads, device] = process.argv.slice(2);
gb.setThreads(Number(threads));

await runRound({
  async load(path: string) {
    const net = await loadOnnx(path, { device });
    const run = (feeds: Record<string, gb.Tensor>, keepOnDevice: string[]) => net.run(feeds, { keepOnDevice });
    return { inputs: net.inputs, run };
  },
  tensor(type: string, data: Float32Array | BigInt64Array | Uint8Array, shape: number[]): gb.Tensor {
    return gb.tensor(data, { shape, dtype: type === "bool" ? "bool" : undefined, device: "cpu" });
  },
  read: (x: gb.Tensor) => x.data(),
  free: (x: gb.Tensor) => x.dispose(),
}, work);
