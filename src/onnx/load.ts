import { posix } from "node:path";
import type { FilePath } from "../io/errors.ts";
import { Input } from "../io/input.ts";
import { checkLoadOptions, type LoadOptions, loadOptions, openSource } from "../io/source.ts";
import { registeredLayers } from "../nn/layer.ts";
import { checkArguments, checkOptions, invalidArgument, isRecord, shown } from "../tensor/arguments.ts";
import { type Device, resolveModelDevice } from "../tensor/device.ts";
import { OnnxModel } from "./model.ts";
import { readNetwork } from "./network.ts";

/** Options of {@linkcode loadOnnx}. */
export interface LoadOnnxOptions extends LoadOptions {
  /** The default device if one was set, and else `"auto"`. */
  device?: Device;
  /** The contents of files that hold the model's weights, by the names that it has for them. Others are read from disk. */
  externalData?: Record<string, Uint8Array | ArrayBuffer>;
  /** The values to give in place of the file's outputs. Nodes, weights and inputs that they do not need are left out. */
  outputs?: readonly string[];
}

function checkOutputs(op: string, { outputs }: LoadOnnxOptions): void {
  const isList = Array.isArray(outputs) && outputs.length > 0 && outputs.every((name) => typeof name === "string");
  if (outputs === undefined || (isList && new Set(outputs).size === outputs.length)) return;
  throw invalidArgument(op, `outputs must be a list of one or more different names, not ${shown(outputs)}`);
}

function companionsOf(op: string, { externalData = {} }: LoadOnnxOptions): Map<string, Uint8Array> {
  if (!isRecord(externalData)) {
    throw invalidArgument(op, `externalData must be a record of bytes by file name, not ${shown(externalData)}`);
  }
  const entries = Object.entries(externalData).map(([name, data]): [string, Uint8Array] => {
    const bytes = data instanceof ArrayBuffer ? new Uint8Array(data) : data;
    if (bytes instanceof Uint8Array) return [posix.normalize(name), bytes];
    throw invalidArgument(op, `the external data ${shown(name)} must be bytes, not ${shown(data)}`);
  });
  return new Map(entries);
}

/**
 * Imports an ONNX model from a file or from its bytes. If it uses anything unsupported, the error lists all of it.
 *
 * @example
 * ```ts ignore
 * using net = await loadOnnx("resnet18.onnx");
 * const { logits } = await net.run({ pixels: gb.randn([1, 3, 224, 224]) });
 * ```
 */
export async function loadOnnx(
  source: FilePath | Uint8Array | ArrayBuffer,
  options: LoadOnnxOptions = {},
): Promise<OnnxModel> {
  checkArguments("loadOnnx", arguments, 2);
  const op = "loadOnnx",
    device = resolveModelDevice(
      op,
      checkOptions(op, options, ["device", "externalData", "outputs", ...loadOptions]).device,
    );
  checkLoadOptions(op, options);
  checkOutputs(op, options);
  const given = source instanceof ArrayBuffer ? new Uint8Array(source) : source;
  await using file = given instanceof Uint8Array ? Input.of(op, given) : await openSource(op, given, "onnx", options);
  file.companions = companionsOf(op, options);
  return new OnnxModel(
    await readNetwork(file, given instanceof Uint8Array ? "memory" : "file", device, options.outputs),
  );
}

registeredLayers.set("onnx", async ({ skeleton, ...options }: { skeleton: Uint8Array }) => {
  return new OnnxModel(await readNetwork(Input.of("loadModel", skeleton), "skeleton", "cpu")).asLayer(options);
});
