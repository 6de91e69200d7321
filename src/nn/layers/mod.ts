// `gb.layers`. Each function's name is the kind by which a model file asks for it.

export * from "./attention.ts";
export * from "./augmentation.ts";
export { embedding, type EmbeddingOptions, positionEmbedding, type PositionEmbeddingOptions } from "./embedding.ts";
export {
  conv1d,
  type Conv1dOptions,
  conv2d,
  type Conv2dOptions,
  conv3d,
  convTranspose2d,
  type ConvTranspose2dOptions,
  dense,
  type DenseOptions,
  depthwiseConv2d,
  type DepthwiseOptions,
  type KernelOptions,
  type LinearOptions,
  separableConv2d,
  type SeparableOptions,
  type SlidingOptions,
} from "./linear.ts";
export * from "./merge.ts";
export * from "./norms.ts";
export * from "./pooling.ts";
export * from "./recurrent.ts";
export * from "./simple.ts";
export * from "./transformer.ts";
export { lambda, type LambdaOptions, timeDistributed, type TimeDistributedOptions } from "./wrappers.ts";

// Keras's longer names.
export { convTranspose2d as conv2dTranspose } from "./linear.ts";
export {
  avgPool1d as averagePooling1d,
  avgPool2d as averagePooling2d,
  globalAvgPool1d as globalAveragePooling1d,
  globalAvgPool2d as globalAveragePooling2d,
  globalMaxPool1d as globalMaxPooling1d,
  globalMaxPool2d as globalMaxPooling2d,
  maxPool1d as maxPooling1d,
  maxPool2d as maxPooling2d,
  upsampling1d as upSampling1d,
  upsampling2d as upSampling2d,
} from "./pooling.ts";
