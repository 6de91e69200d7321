// Generated from zig-src/graph/table.zig by `zig build generate`. Do not edit.

export const abiVersion = 7;

export const limits = {
  rank: 8,
  elements: 2147483647,
  instructions: 96,
  loads: 16,
  stores: 6,
  attention_width: 256,
  computed_columns: 32768,
  gpu_fourier_factor: 13,
  nodes: 4194304,
  loop_depth: 16,
  step_alignment: 64,
} as const;

export const DtypeCode = {
  f32: 0,
  f16: 1,
  bf16: 2,
  i32: 3,
  i64: 4,
  i8: 5,
  u8: 6,
  bool: 7,
} as const;

export const ClassCode = {
  f32: 0,
  i32: 1,
  i64: 2,
} as const;

export const OpcodeCode = {
  load: 0,
  constant: 1,
  position: 2,
  result: 3,
  bound: 4,
  gather: 5,
  convert: 6,
  bitcast: 7,
  narrow: 8,
  random: 9,
  select: 10,
  add: 11,
  sub: 12,
  mul: 13,
  div: 14,
  pow: 15,
  max: 16,
  min: 17,
  eq: 18,
  ne: 19,
  lt: 20,
  le: 21,
  bit_and: 22,
  bit_or: 23,
  bit_xor: 24,
  neg: 25,
  abs: 26,
  sqrt: 27,
  exp: 28,
  expm1: 29,
  log: 30,
  log1p: 31,
  sin: 32,
  cos: 33,
  tanh: 34,
  erf: 35,
  floor: 36,
  ceil: 37,
  round: 38,
  rem: 39,
} as const;

export const ReductionCode = {
  sum: 0,
  product: 1,
  max: 2,
  min: 3,
  arg_max: 4,
  arg_min: 5,
} as const;

export const ScatterModeCode = {
  add: 0,
  set: 1,
  max: 2,
  min: 3,
} as const;

export const PoolingCode = {
  max: 0,
  sum: 1,
} as const;

export const PrimitiveCode = {
  map: 0,
  assemble: 1,
  reduce: 2,
  scan: 3,
  top_k: 4,
  scatter: 5,
  matmul: 6,
  linear: 7,
  expert_grad: 8,
  dequantize: 9,
  quantize: 10,
  conv: 11,
  conv_input_grad: 12,
  conv_kernel_grad: 13,
  pool: 14,
  pool_grad: 15,
  softmax: 16,
  softmax_grad: 17,
  norm: 18,
  norm_grad: 19,
  attention: 20,
  attention_grad: 21,
  softmax_statistics: 22,
  norm_statistics: 23,
  product_scan: 24,
  lattice: 25,
  loop: 26,
  factor: 27,
  fourier: 28,
  byte_product: 29,
  byte_pool: 30,
} as const;

export const FormatCode = {
  q4_0: 0,
  q4_1: 1,
  q5_0: 2,
  q5_1: 3,
  q8_0: 4,
  q2_k: 5,
  q3_k: 6,
  q4_k: 7,
  q5_k: 8,
  q6_k: 9,
  iq4_nl: 10,
  iq4_xs: 11,
  mxfp4: 12,
} as const;

export const FactoringCode = {
  solve: 0,
  inverse: 1,
  determinant: 2,
  adjugate: 3,
  cholesky: 4,
  least_squares: 5,
  qr: 6,
  eigh: 7,
  svd: 8,
} as const;

export const StatusCode = {
  ok: 0,
  invalid_argument: 1,
  invalid_graph: 2,
  disposed: 3,
  out_of_memory: 4,
  index_out_of_range: 5,
  no_device: 6,
  device_lost: 7,
  was_out_of_memory: 8,
  singular_matrix: 9,
} as const;

export const blockSizes = {
  q4_0: { weights: 32, bytes: 18 },
  q4_1: { weights: 32, bytes: 20 },
  q5_0: { weights: 32, bytes: 22 },
  q5_1: { weights: 32, bytes: 24 },
  q8_0: { weights: 32, bytes: 34 },
  q2_k: { weights: 256, bytes: 84 },
  q3_k: { weights: 256, bytes: 110 },
  q4_k: { weights: 256, bytes: 144 },
  q5_k: { weights: 256, bytes: 176 },
  q6_k: { weights: 256, bytes: 210 },
  iq4_nl: { weights: 32, bytes: 18 },
  iq4_xs: { weights: 256, bytes: 136 },
  mxfp4: { weights: 32, bytes: 17 },
} as const;
