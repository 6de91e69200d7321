// The public ops. Importing this also gives tensors their methods, and ops their rules for padding.

import "./methods.ts";
import "./padding/rules.ts";

export {
  elu,
  gelu,
  type GeluOptions,
  hardSigmoid,
  hardSwish,
  leakyRelu,
  mish,
  relu,
  sigmoid,
  silu,
  softplus,
  tanh,
} from "./activations.ts";
export type { AssignOptions } from "./assign.ts";
export { attention, type AttentionOptions } from "./attention.ts";
export * from "./binary.ts";
export {
  conv1d,
  conv2d,
  type ConvOptions,
  convTranspose2d,
  type ConvTransposeOptions,
  im2col1d,
  type Im2colOptions,
} from "./conv.ts";
export { conv3d } from "./conv_nd.ts";
export { cast, detach, to } from "./convert.ts";
export {
  arange,
  type CreationOptions,
  full,
  fullLike,
  linspace,
  ones,
  onesLike,
  param,
  tensor,
  type TensorOptions,
  zeros,
  zerosLike,
} from "./create.ts";
export { ctc, type CtcOptions } from "./ctc.ts";
export * from "./distances.ts";
export { einsum } from "./einsum.ts";
export type { TensorOrNumber } from "./elementwise.ts";
/** Fourier transforms. A complex tensor has a last axis of 2: the real part, then the imaginary. */
export * as fft from "./fft.ts";
/** Systems of equations and factorisations, such as `gb.linalg.solve(a, b)`. */
export * as linalg from "./linalg/mod.ts";
export { gridSample, type GridSampleOptions } from "./grid_sample.ts";
export { gather, type Indices, oneHot, scatterAdd, take } from "./indexing.ts";
export { concat, split, stack } from "./join.ts";
export { pad, type PadOptions } from "./pad.ts";
export { expertMatmul, linear } from "./linear.ts";
export { isFinite, isInf, logicalAnd, logicalNot, logicalOr, logicalXor } from "./logic.ts";
export * from "./loss.ts";
export { withMask } from "./mask.ts";
export { matmul } from "./matmul.ts";
export type { TensorMethods } from "./methods.ts";
export {
  batchNorm,
  type BatchNormOptions,
  groupNorm,
  type GroupNormOptions,
  layerNorm,
  type NormOptions,
  rmsNorm,
  type RmsNormOptions,
} from "./norm.ts";
export { argMax, argMin, cumsum } from "./order.ts";
export { type AveragePoolOptions, avgPool2d, maxPool2d, type PoolOptions } from "./pool.ts";
export { avgPool3d, maxPool3d } from "./pool_nd.ts";
export { relPosBias, rope, type RopeOptions } from "./position.ts";
export { cumprod, prod } from "./product.ts";
export { median, quantile } from "./quantile.ts";
export { type DequantizeOptions, quantize, type QuantizedMethods } from "./quantized.ts";
export { categorical, dropout, rand, randInt, randn, randPerm } from "./random.ts";
export type { NestedNumbers, TypedArrays } from "./read.ts";
export {
  all,
  any,
  type Axes,
  logSumExp,
  max,
  mean,
  min,
  type ReduceOptions,
  sum,
  variance,
  type VarianceOptions,
} from "./reduce.ts";
export { floorDiv, mod } from "./remainder.ts";
export * from "./resize.ts";
export { scatter, type ScatterOptions } from "./scatter.ts";
export { booleanMask, nonzero, unique } from "./selection.ts";
export { broadcastTo, flatten, flip, reshape, slice, squeeze, transpose, unsqueeze } from "./shape.ts";
export { logSoftmax, softmax } from "./softmax.ts";
export {
  argSort,
  type SearchOptions,
  searchSorted,
  sort,
  type SortOptions,
  type TopK,
  topK,
  type TopKOptions,
} from "./sorting.ts";
export { repeat, roll, tile } from "./tiling.ts";
export { diag, eye, tril, triu } from "./triangle.ts";
export * from "./trigonometry.ts";
export * from "./unary.ts";
export type { Values } from "./values.ts";
export { norm, std, type VectorNormOptions } from "./vector_norm.ts";
export type { Padding, PerAxis, WindowOptions } from "./window.ts";
