// deno run -A tools/export_peer.ts FOLDER [--filter REGEX] [--random COUNT] [--python PATH]
//
// Exports every case of the tests, every stage that takes sequences, and some random models. tools/export_peer.py then
// holds each file to onnx.checker, and to Gabbro's answers under onnxruntime. It needs those two and safetensors.

import { spawnSync } from "node:child_process";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { parseArgs } from "node:util";
import * as gb from "gabbro";
import { exportOnnx, loadOnnx } from "gabbro/onnx";
import { root } from "./lib/command.ts";

// By a computed name, so that the type checker leaves the tests alone.
const support = await import(new URL("../tests/support/export_cases.ts", import.meta.url).href);

const { values: { filter, random, python }, positionals: [folder] } = parseArgs({
  allowPositionals: true,
  options: {
    filter: { type: "string", default: "" },
    random: { type: "string", default: "20" },
    python: { type: "string", default: "python3" },
  },
});
if (!folder) throw new Error("Name a folder for the files");
mkdirSync(folder, { recursive: true });

const stageNames: string[] = support.stageNames, cases = { ...support.exportCases };
for (const [i, name] of stageNames.entries()) {
  cases[`stage-${name}`] = support.stageCase([name], false, i);
  cases[`masked-${name}`] = support.stageCase([name], true, i);
}
for (let seed = 0; seed < Number(random); seed++) {
  const names = [7, 11, 13].map((step) => stageNames[(seed * step + step) % stageNames.length]);
  cases[`program-${seed}`] = support.programCase(seed);
  cases[`random-${seed}`] = support.randomCase(seed);
  cases[`chain-${seed}-${names.join("-")}`] = support.stageCase(names, seed % 3 > 0, seed);
}

const files: string[] = [];
for (const name of Object.keys(cases).filter((each) => new RegExp(filter).test(each))) {
  const { inputs, tolerance = 1e-4 } = cases[name], path = join(folder, name);
  try {
    const model = support.built(cases[name]), tensors: Record<string, gb.Tensor> = {};
    await exportOnnx(model, `${path}.onnx`, { inputs });
    using net = await loadOnnx(`${path}.onnx`, { device: "cpu" });
    for (const [sample, example] of [...support.examples(model, net.inputs)].entries()) {
      for (const { name } of net.inputs) tensors[`${sample}/${name}`] = example.inputs[name];
      net.outputs.forEach(({ name }, i) => tensors[`${sample}/${name}`] = example.outputs[i]);
    }
    await gb.saveSafetensors(`${path}.safetensors`, tensors, { metadata: { tolerance: `${tolerance}` } });
    files.push(`${path}.onnx`);
  } catch (error) {
    console.log(`FAIL ${name}: ${error}`);
    process.exitCode = 1;
  }
}
const { status, error } = spawnSync(python, [join(root, "tools/export_peer.py"), ...files], { stdio: "inherit" });
if (error) throw error;
if (status !== 0) process.exitCode = 1;
