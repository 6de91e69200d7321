// The public ops. Importing this also gives tensors their methods.

import "./methods.ts";

export { elu, gelu, type GeluOptions, leakyRelu, relu, sigmoid, silu, softplus, tanh } from "./activations.ts";
export type { AssignOptions } from "./assign.ts";
export { attention, type AttentionOptions } from "./attention.ts";
export * from "./binary.ts";
export * from "./conv.ts";
export { cast, detach, to } from "./convert.ts";
export { arange, type CreationOptions, full, ones, param, tensor, type TensorOptions, zeros } from "./create.ts";
export type { TensorOrNumber } from "./elementwise.ts";
export { gather, type Indices, oneHot, scatterAdd, take } from "./indexing.ts";
export { concat, pad, type PadOptions, split, stack } from "./join.ts";
export * from "./loss.ts";
export * from "./matmul.ts";
export type { TensorMethods } from "./methods.ts";
export * from "./norm.ts";
export { argMax, argMin, cumsum, type TopK, topK } from "./order.ts";
export * from "./pool.ts";
export * from "./position.ts";
export * from "./random.ts";
export type { NestedNumbers, TypedArrays } from "./read.ts";
export {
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
export * from "./resize.ts";
export { broadcastTo, flip, reshape, slice, squeeze, transpose, unsqueeze } from "./shape.ts";
export { logSoftmax, softmax } from "./softmax.ts";
export * from "./unary.ts";
export type { Values } from "./values.ts";
export type { Padding, PerAxis, WindowOptions } from "./window.ts";
