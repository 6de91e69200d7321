// Loads a stand-in for onnxruntime-node from a folder, and installs the hook with and without transformers.js's mark.

import { createRequire } from "node:module";
import { join } from "node:path";
import process from "node:process";
import { useInTransformersJs } from "gabbro/onnx";

const { env } = createRequire(import.meta.url)(join(process.argv[2], "index.cjs"));
for (const proxy of [false, undefined]) {
  env.wasm.proxy = proxy;
  try {
    useInTransformersJs();
  } catch (error) {
    console.log(error.message);
  }
  console.log("installed: %s", Symbol.for("onnxruntime") in globalThis);
}
