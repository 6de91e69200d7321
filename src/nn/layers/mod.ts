// `gb.layers`. Each function's name is the kind by which a model file asks for it.

export * from "./attention.ts";
export { embedding, type EmbeddingOptions } from "./embedding.ts";
export {
  conv1d,
  type Conv1dOptions,
  conv2d,
  type Conv2dOptions,
  convTranspose2d,
  type ConvTranspose2dOptions,
  dense,
  type DenseOptions,
  depthwiseConv2d,
  type DepthwiseOptions,
  type KernelOptions,
  type LinearOptions,
  type SlidingOptions,
} from "./linear.ts";
export * from "./merge.ts";
export * from "./norms.ts";
export * from "./pooling.ts";
export * from "./recurrent.ts";
export * from "./simple.ts";
