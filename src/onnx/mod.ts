/**
 * Imports and exports ONNX models. A graph becomes ordinary Gabbro ops, so it is fused, runs on every device and can be
 * trained further. Importing this module also lets `loadModel` read models that contain such a graph.
 *
 * @example
 * ```ts ignore
 * import { loadOnnx } from "gabbro/onnx";
 *
 * using net = await loadOnnx("model.onnx");
 * console.log(net.inputs, net.outputs);
 * const outputs = await net.run({ input_ids: [[101, 7592, 102]] });
 * ```
 *
 * @module
 */

export { exportOnnx, type ExportOnnxOptions } from "./export/export.ts";
export type { ExportedFunction, ExportedInput } from "./export/source.ts";
export type { OnnxValueInfo } from "./interface.ts";
export { loadOnnx, type LoadOnnxOptions } from "./load.ts";
export type { OnnxApplyOptions, OnnxInputs, OnnxModel, OnnxRunOptions } from "./model.ts";
export { type TransformersJsOptions, useInTransformersJs } from "./transformers/install.ts";
