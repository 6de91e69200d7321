// deno run -A tools/onnx_models.ts FOLDER [--device D] [--filter REGEX] [--explain]
//
// Compares the models that tools/onnx_models.py exported with what onnxruntime gave, at two shapes and twice over.

import { readdirSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { parseArgs } from "node:util";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";

const { values: { device, filter, explain }, positionals: [folder] } = parseArgs({
  allowPositionals: true,
  options: {
    device: { type: "string", default: "cpu" },
    filter: { type: "string", default: "" },
    explain: { type: "boolean", default: false },
  },
});

function nmse(actual: gb.Tensor, expected: gb.Tensor): number {
  const [a, b] = [actual, expected].map((x) => x.cast("f32"));
  return String(a.shape) === String(b.shape) ? a.sub(b).square().sum().item() / b.square().sum().item() : NaN;
}

/** Each product with weights in blocks may add 1e-4, and a model has many in a row. */
function boundFor(file: string): number {
  return /[@+]q[48]/.test(file) ? 1e-3 : /f16/.test(file) ? 1e-5 : 1e-7;
}

if (!folder) throw new Error("Name the folder that tools/onnx_models.py filled");
const files = readdirSync(folder).filter((name) => name.endsWith(".onnx") && new RegExp(filter).test(name)).sort();
if (files.length === 0) throw new Error(`No .onnx file in ${folder} matches "${filter}"`);

for (const file of files) {
  try {
    const { tensors } = await gb.loadSafetensors(join(folder, file.replace(/onnx$/, "safetensors")));
    const started = performance.now(), resident = process.memoryUsage().rss;
    using net = await loadOnnx(join(folder, file), { device });
    const grown = (process.memoryUsage().rss - resident) / 2 ** 20;
    const loading = `${(performance.now() - started).toFixed()} ms, ${grown.toFixed()} MiB`;
    const errors: number[] = [], times: number[] = [];
    const inputsOf = (sample: number) =>
      Object.fromEntries(net.inputs.map(({ name }) => [name, tensors[`${sample}/${name}`]]));
    for (const sample of [0, 1, 0, 1]) {
      const start = performance.now(), outputs = await net.run(inputsOf(sample));
      times.push(Math.round(performance.now() - start));
      errors.push(...net.outputs.map(({ name }) => nmse(outputs[name], tensors[`${sample}/${name}`])));
    }
    const worst = Math.max(...errors), passes = worst <= boundFor(file);
    const verdict = `${passes ? "ok  " : "FAIL"} ${file}: NMSE ${worst.toExponential(1)}`;
    console.log(`${verdict}; loaded in ${loading}; runs of ${times.join(", ")} ms`);
    if (explain) console.log(String(net.explain(inputsOf(1))));
    if (!passes) process.exitCode = 1;
  } catch (error) {
    console.log(`FAIL ${file}: ${error}`);
    process.exitCode = 1;
  }
}
