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
export { type RandomState, randomState, seed, setRandomState } from "./src/tensor/random_state.ts";
export { scope } from "./src/tensor/scope.ts";
export { Tensor } from "./src/tensor/tensor.ts";

export { backward, type Gradients } from "./src/autograd/backward.ts";
export { customOp, type CustomOpDefinition } from "./src/autograd/custom_op.ts";
export { gradcheck, type GradcheckOptions, type GradcheckResult } from "./src/autograd/gradcheck.ts";
export { withGradTape } from "./src/autograd/tape.ts";
export type { Explanation, KernelReport } from "./src/jit/explain.ts";
export { jit, type JitControls, type JitOptions } from "./src/jit/jit.ts";
export { clipGradNorm, type ClippedGradients } from "./src/optim/gradients.ts";
export type { Optimizer, OptimizerOptions, ParameterGroup, StepOptions } from "./src/optim/optimizer.ts";
export {
  adam,
  type AdamOptions,
  adamw,
  rmsprop,
  type RmspropOptions,
  sgd,
  type SgdOptions,
} from "./src/optim/rules.ts";

export type { FilePath } from "./src/io/errors.ts";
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
  type Shapes,
  type WeightOptions,
} from "./src/nn/layer.ts";
export * as layers from "./src/nn/layers/mod.ts";
export {
  input,
  type InputOptions,
  type SampleShape,
  type Symbolic,
  SymbolicTensor,
  type Tensors,
} from "./src/nn/symbolic.ts";
