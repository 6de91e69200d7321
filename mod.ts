/**
 * Neural networks for Deno and Bun, on tuned CPU kernels or any Vulkan GPU.
 *
 * @example
 * ```ts
 * const w = gb.param([[0], [0]]);
 * const x = gb.randn([64, 2]), y = x.matmul(gb.tensor([[2], [-1]]));
 * const optimizer = gb.adam({ lr: 0.1 });
 * for (let step = 0; step < 200; step++) optimizer.minimize(() => gb.mse(x.matmul(w), y));
 * console.log(w);
 * ```
 *
 * @module
 */

export * from "./src/ops/mod.ts";
export { maskOf } from "./src/ops/mask.ts";
export { scan } from "./src/ops/scan.ts";

export { type ErrorCode, GabbroError } from "./src/native/error.ts";
export {
  defaultDevice,
  defaultDtype,
  type Device,
  type DeviceInfo,
  devices,
  memory,
  type MemoryUse,
  setDefaultDevice,
  setDefaultDtype,
  setThreads,
  synchronize,
} from "./src/tensor/device.ts";
export type { Dtype, FloatDtype } from "./src/tensor/dtype.ts";
export type { Shape } from "./src/tensor/layout.ts";
export { Quantized, type QuantizedFormat } from "./src/tensor/quantized.ts";
export { type RandomState, randomState, seed, setRandomState } from "./src/tensor/random_state.ts";
export { scope } from "./src/tensor/scope.ts";
export { Tensor } from "./src/tensor/tensor.ts";

export { backward, type Gradients } from "./src/autograd/backward.ts";
export { customOp, type CustomOpDefinition } from "./src/autograd/custom_op.ts";
export { gradcheck, type GradcheckOptions, type GradcheckResult } from "./src/autograd/gradcheck.ts";
export { grad, type ValueAndGrad, valueAndGrad, type Vjp, vjp } from "./src/autograd/grad.ts";
export { recompute } from "./src/autograd/recompute.ts";
export { noGrad, withGradTape } from "./src/autograd/tape.ts";
export type { Explanation, KernelReport } from "./src/jit/explain.ts";
export { jit, type JitControls, type JitOptions } from "./src/jit/jit.ts";
export { clipGradNorm, type ClippedGradients } from "./src/optim/gradients.ts";
export type {
  MinimizeOptions,
  Optimizer,
  OptimizerOptions,
  ParameterGroup,
  StepOptions,
} from "./src/optim/optimizer.ts";
export {
  adam,
  type AdamOptions,
  adamw,
  muon,
  type MuonOptions,
  rmsprop,
  type RmspropOptions,
  sgd,
  type SgdOptions,
} from "./src/optim/rules.ts";

export type { FilePath } from "./src/io/errors.ts";
export {
  type Gguf,
  type GgufQuantizedOptions,
  type GgufTensorInfo,
  type GgufTensorOptions,
  openGguf,
} from "./src/io/gguf/gguf.ts";
export { downloadFile, type LoadOptions, type LoadProgress } from "./src/io/source.ts";
export type { GgufValue } from "./src/io/gguf/header.ts";
export {
  loadSafetensors,
  type LoadSafetensorsOptions,
  type Safetensors,
  saveSafetensors,
  type SaveSafetensorsOptions,
} from "./src/io/safetensors.ts";

export type { Activation } from "./src/nn/activations.ts";
export type { Initializer } from "./src/nn/initializers.ts";
export {
  type AnyLayer,
  type ApplyOptions,
  Layer,
  type LayerContext,
  type LayerOptions,
  type SaveOptions,
  type Shapes,
  type WeightOptions,
} from "./src/nn/layer.ts";
export type { PenaltyOptions } from "./src/nn/penalty.ts";
/** The built-in layers, such as `gb.layers.dense({ units: 10 })`. */
export * as layers from "./src/nn/layers/mod.ts";
export {
  input,
  type InputOptions,
  type SampleShape,
  type Symbolic,
  SymbolicTensor,
  type Tensors,
} from "./src/nn/symbolic.ts";

export type { Data, Samples } from "./src/data/examples.ts";
export type { Batch, Batches } from "./src/data/feed.ts";
export { type ImageBatches, type ImageFolder, imageFolder, type ImageFolderOptions } from "./src/data/image_folder.ts";
export type { DecodedImage } from "./src/data/pixels.ts";
export type { Callback, SchedulePosition, Training } from "./src/model/callback.ts";
/** Early stopping, checkpoints and learning-rate schedules, for `fit`. */
export * as callbacks from "./src/model/callbacks.ts";
export type { EvaluateOptions, FitOptions, PredictOptions } from "./src/model/options.ts";
export type { History, Plot } from "./src/model/history.ts";
export { loadModel, type LoadModelOptions } from "./src/model/load.ts";
export type { BatchFunction, Loss, LossName } from "./src/model/losses.ts";
export type { Metric } from "./src/model/metrics.ts";
export { type CompileOptions, Model, model, type ModelOptions, sequential } from "./src/model/model.ts";
export type { Network } from "./src/model/network.ts";
export type { Logs, ObjectiveOptions } from "./src/model/objective.ts";
