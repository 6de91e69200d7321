import { createRequire } from "node:module";
import process from "node:process";
import { checkArguments, checkOptions, invalidArgument } from "../../tensor/arguments.ts";
import { type Device, resolveModelDevice } from "../../tensor/device.ts";
import { Session, type SessionOptions } from "./session.ts";
import { SessionTensor } from "./tensor.ts";

/** Options of {@linkcode useInTransformersJs}. */
export interface TransformersJsOptions {
  /** Where the models that are loaded from now on run. The default device if one was set, and else `"auto"`. */
  device?: Device;
}

/** transformers.js looks for its runtime under this global key, once, as it is imported. */
const hook = Symbol.for("onnxruntime");

let chosenDevice: Device | undefined;

const runtime = {
  InferenceSession: {
    create: (source: string | Uint8Array, options: SessionOptions = {}) =>
      Session.create(source, options, chosenDevice),
  },
  Tensor: SessionTensor,
  // Programs set onnxruntime's options here, through `env.backends.onnx`.
  env: { wasm: {}, webgpu: {}, versions: {} },
};

/** transformers.js leaves no global of its own, but it turns this option off in the onnxruntime that it adopts. */
function isImportedAlready(): boolean {
  const { cache } = createRequire(process.execPath);
  const paths = Object.keys(cache).filter((path) => path.includes("onnxruntime-node"));
  return paths.some((path) => cache[path]?.exports?.env?.wasm?.proxy === false);
}

/**
 * Makes Gabbro the runtime of transformers.js, in place of onnxruntime. Call it before `@huggingface/transformers` is
 * imported, and give each pipeline or model `device: "auto"`.
 *
 * @example
 * ```ts ignore
 * useInTransformersJs();
 * const { pipeline } = await import("@huggingface/transformers");
 * const embed = await pipeline("feature-extraction", "Xenova/all-MiniLM-L6-v2", { device: "auto" });
 * console.log(await embed("Gabbro is a rock.", { pooling: "mean" }));
 * ```
 */
export function useInTransformersJs(options: TransformersJsOptions = {}): void {
  const op = "useInTransformersJs";
  checkArguments(op, arguments, 1);
  const { device } = checkOptions(op, options, ["device"]);
  if (device !== undefined) resolveModelDevice(op, device);
  if (Reflect.get(globalThis, hook) !== runtime && isImportedAlready()) {
    const remedy = 'call this first, and then `await import("@huggingface/transformers")`';
    throw invalidArgument(op, `transformers.js has been imported already, and would go on with onnxruntime; ${remedy}`);
  }
  chosenDevice = device;
  Reflect.set(globalThis, hook, runtime);
}
