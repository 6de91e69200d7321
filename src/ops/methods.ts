// The ops that are also methods. The class cannot import them, since they are built on it.

import { checkArguments, invalidArgument } from "../tensor/arguments.ts";
import type { Device } from "../tensor/device.ts";
import type { Dtype } from "../tensor/dtype.ts";
import type { Shape } from "../tensor/layout.ts";
import { Tensor } from "../tensor/tensor.ts";
import {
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
import { assign, type AssignOptions } from "./assign.ts";
import {
  add,
  clamp,
  div,
  equal,
  greater,
  greaterEqual,
  less,
  lessEqual,
  maximum,
  minimum,
  mul,
  notEqual,
  pow,
  sub,
} from "./binary.ts";
import { cast, detach, to } from "./convert.ts";
import type { TensorOrNumber } from "./elementwise.ts";
import { tensorHtml, tensorText } from "./format.ts";
import { gather, type Indices, take } from "./indexing.ts";
import { isFinite, isInf, logicalAnd, logicalNot, logicalOr, logicalXor } from "./logic.ts";
import { matmul } from "./matmul.ts";
import { argMax, argMin, cumsum } from "./order.ts";
import { cumprod, prod } from "./product.ts";
import { median, quantile } from "./quantile.ts";
import { data, item, type NestedNumbers, read, toArray, type TypedArrays } from "./read.ts";
import {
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
import { floorDiv, mod } from "./remainder.ts";
import { broadcastTo, flatten, flip, reshape, slice, squeeze, transpose, unsqueeze } from "./shape.ts";
import { logSoftmax, softmax } from "./softmax.ts";
import { argSort, sort, type SortOptions, type TopK, topK, type TopKOptions } from "./sorting.ts";
import { repeat, roll, tile } from "./tiling.ts";
import { diag, tril, triu } from "./triangle.ts";
import { acos, acosh, asin, asinh, atan, atan2, atanh, cosh, sinh, tan } from "./trigonometry.ts";
import {
  abs,
  ceil,
  cos,
  erf,
  exp,
  expm1,
  floor,
  isNaN,
  log,
  log10,
  log1p,
  log2,
  neg,
  reciprocal,
  round,
  rsqrt,
  sign,
  sin,
  sqrt,
  square,
  trunc,
} from "./unary.ts";
import type { Values } from "./values.ts";
import { norm, std, type VectorNormOptions } from "./vector_norm.ts";

/** The methods of a {@linkcode Tensor}. */
export interface TensorMethods {
  /** A flat copy of the elements, converted to `dtype` if one is given. f16 and bf16 come as a `Float32Array`. */
  data<D extends Dtype = Dtype>(dtype?: D): TypedArrays[D];
  /** `data()` without blocking the event loop. It gives the contents as they are at the call. */
  read<D extends Dtype = Dtype>(dtype?: D): Promise<TypedArrays[D]>;
  /** The elements as nested arrays of numbers. An i64 past 2^53 throws. */
  toArray<Nested extends NestedNumbers = NestedNumbers>(): Nested;
  /** What `JSON.stringify` and `Response.json` write for it, which is `toArray()`. */
  toJSON(): NestedNumbers;
  /** The only element, as a number. An i64 past 2^53 throws. */
  item(): number;
  /** The shape, dtype, device and values, cut short. */
  toString(): string;
  /**
   * Overwrites this tensor, or with options a range of it, converting dtype and device. Views made earlier keep
   * their contents. It is never taped, and returns this tensor.
   */
  assign(values: Tensor | Values, options?: AssignOptions): Tensor;
  /** {@linkcode add} of this tensor. */
  add(other: TensorOrNumber): Tensor;
  /** {@linkcode sub} of this tensor. */
  sub(other: TensorOrNumber): Tensor;
  /** {@linkcode mul} of this tensor. */
  mul(other: TensorOrNumber): Tensor;
  /** {@linkcode div} of this tensor. */
  div(other: TensorOrNumber): Tensor;
  /** {@linkcode pow} of this tensor. */
  pow(other: TensorOrNumber): Tensor;
  /** {@linkcode maximum} of this tensor. */
  maximum(other: TensorOrNumber): Tensor;
  /** {@linkcode minimum} of this tensor. */
  minimum(other: TensorOrNumber): Tensor;
  /** {@linkcode equal} of this tensor. */
  equal(other: TensorOrNumber): Tensor;
  /** {@linkcode notEqual} of this tensor. */
  notEqual(other: TensorOrNumber): Tensor;
  /** {@linkcode less} of this tensor. */
  less(other: TensorOrNumber): Tensor;
  /** {@linkcode lessEqual} of this tensor. */
  lessEqual(other: TensorOrNumber): Tensor;
  /** {@linkcode greater} of this tensor. */
  greater(other: TensorOrNumber): Tensor;
  /** {@linkcode greaterEqual} of this tensor. */
  greaterEqual(other: TensorOrNumber): Tensor;
  /** {@linkcode mod} of this tensor. */
  mod(other: TensorOrNumber): Tensor;
  /** {@linkcode floorDiv} of this tensor. */
  floorDiv(other: TensorOrNumber): Tensor;
  /** {@linkcode atan2} of this tensor. */
  atan2(other: TensorOrNumber): Tensor;
  /** {@linkcode logicalAnd} of this tensor. */
  logicalAnd(other: Tensor): Tensor;
  /** {@linkcode logicalOr} of this tensor. */
  logicalOr(other: Tensor): Tensor;
  /** {@linkcode logicalXor} of this tensor. */
  logicalXor(other: Tensor): Tensor;
  /** {@linkcode clamp} of this tensor. */
  clamp(min?: TensorOrNumber | null, max?: TensorOrNumber | null): Tensor;
  /** {@linkcode neg} of this tensor. */
  neg(): Tensor;
  /** {@linkcode abs} of this tensor. */
  abs(): Tensor;
  /** {@linkcode sign} of this tensor. */
  sign(): Tensor;
  /** {@linkcode square} of this tensor. */
  square(): Tensor;
  /** {@linkcode sqrt} of this tensor. */
  sqrt(): Tensor;
  /** {@linkcode rsqrt} of this tensor. */
  rsqrt(): Tensor;
  /** {@linkcode exp} of this tensor. */
  exp(): Tensor;
  /** {@linkcode log} of this tensor. */
  log(): Tensor;
  /** {@linkcode log1p} of this tensor. */
  log1p(): Tensor;
  /** {@linkcode sin} of this tensor. */
  sin(): Tensor;
  /** {@linkcode cos} of this tensor. */
  cos(): Tensor;
  /** {@linkcode erf} of this tensor. */
  erf(): Tensor;
  /** {@linkcode floor} of this tensor. */
  floor(): Tensor;
  /** {@linkcode ceil} of this tensor. */
  ceil(): Tensor;
  /** {@linkcode round} of this tensor. */
  round(): Tensor;
  /** {@linkcode isNaN} of this tensor. */
  isNaN(): Tensor;
  /** {@linkcode tan} of this tensor. */
  tan(): Tensor;
  /** {@linkcode asin} of this tensor. */
  asin(): Tensor;
  /** {@linkcode acos} of this tensor. */
  acos(): Tensor;
  /** {@linkcode atan} of this tensor. */
  atan(): Tensor;
  /** {@linkcode sinh} of this tensor. */
  sinh(): Tensor;
  /** {@linkcode cosh} of this tensor. */
  cosh(): Tensor;
  /** {@linkcode asinh} of this tensor. */
  asinh(): Tensor;
  /** {@linkcode acosh} of this tensor. */
  acosh(): Tensor;
  /** {@linkcode atanh} of this tensor. */
  atanh(): Tensor;
  /** {@linkcode expm1} of this tensor. */
  expm1(): Tensor;
  /** {@linkcode log2} of this tensor. */
  log2(): Tensor;
  /** {@linkcode log10} of this tensor. */
  log10(): Tensor;
  /** {@linkcode reciprocal} of this tensor. */
  reciprocal(): Tensor;
  /** {@linkcode trunc} of this tensor. */
  trunc(): Tensor;
  /** {@linkcode isInf} of this tensor. */
  isInf(): Tensor;
  /** {@linkcode isFinite} of this tensor. */
  isFinite(): Tensor;
  /** {@linkcode logicalNot} of this tensor. */
  logicalNot(): Tensor;
  /** {@linkcode hardSigmoid} of this tensor. */
  hardSigmoid(): Tensor;
  /** {@linkcode hardSwish} of this tensor. */
  hardSwish(): Tensor;
  /** {@linkcode mish} of this tensor. */
  mish(): Tensor;
  /** {@linkcode relu} of this tensor. */
  relu(): Tensor;
  /** {@linkcode sigmoid} of this tensor. */
  sigmoid(): Tensor;
  /** {@linkcode tanh} of this tensor. */
  tanh(): Tensor;
  /** {@linkcode silu} of this tensor. */
  silu(): Tensor;
  /** {@linkcode softplus} of this tensor. */
  softplus(): Tensor;
  /** {@linkcode elu} of this tensor. */
  elu(): Tensor;
  /** {@linkcode leakyRelu} of this tensor. */
  leakyRelu(slope?: number): Tensor;
  /** {@linkcode gelu} of this tensor. */
  gelu(options?: GeluOptions): Tensor;
  /** {@linkcode softmax} of this tensor. */
  softmax(axis?: number): Tensor;
  /** {@linkcode logSoftmax} of this tensor. */
  logSoftmax(axis?: number): Tensor;
  /** {@linkcode sum} of this tensor. */
  sum(axis?: Axes, options?: ReduceOptions): Tensor;
  /** {@linkcode mean} of this tensor. */
  mean(axis?: Axes, options?: ReduceOptions): Tensor;
  /** {@linkcode max} of this tensor. */
  max(axis?: Axes, options?: ReduceOptions): Tensor;
  /** {@linkcode min} of this tensor. */
  min(axis?: Axes, options?: ReduceOptions): Tensor;
  /** {@linkcode logSumExp} of this tensor. */
  logSumExp(axis?: Axes, options?: ReduceOptions): Tensor;
  /** {@linkcode variance} of this tensor. */
  variance(axis?: Axes, options?: VarianceOptions): Tensor;
  /** {@linkcode argMax} of this tensor. */
  argMax(axis?: number, options?: ReduceOptions): Tensor;
  /** {@linkcode argMin} of this tensor. */
  argMin(axis?: number, options?: ReduceOptions): Tensor;
  /** {@linkcode cumsum} of this tensor. */
  cumsum(axis?: number): Tensor;
  /** {@linkcode prod} of this tensor. */
  prod(axis?: Axes, options?: ReduceOptions): Tensor;
  /** {@linkcode any} of this tensor. */
  any(axis?: Axes, options?: ReduceOptions): Tensor;
  /** {@linkcode all} of this tensor. */
  all(axis?: Axes, options?: ReduceOptions): Tensor;
  /** {@linkcode median} of this tensor. */
  median(axis?: Axes, options?: ReduceOptions): Tensor;
  /** {@linkcode std} of this tensor. */
  std(axis?: Axes, options?: VarianceOptions): Tensor;
  /** {@linkcode norm} of this tensor. */
  norm(axis?: Axes, options?: VectorNormOptions): Tensor;
  /** {@linkcode quantile} of this tensor. */
  quantile(q: number | readonly number[], axis?: Axes, options?: ReduceOptions): Tensor;
  /** {@linkcode cumprod} of this tensor. */
  cumprod(axis?: number): Tensor;
  /** {@linkcode sort} of this tensor. */
  sort(options?: SortOptions): TopK;
  /** {@linkcode argSort} of this tensor. */
  argSort(options?: SortOptions): Tensor;
  /** {@linkcode topK} of this tensor. */
  topK(k: number, options?: TopKOptions): TopK;
  /** {@linkcode reshape} of this tensor. */
  reshape(shape: Shape): Tensor;
  /** {@linkcode transpose} of this tensor. */
  transpose(order?: readonly number[]): Tensor;
  /** {@linkcode slice} of this tensor. */
  slice(starts: readonly (number | null)[], ends?: readonly (number | null)[], steps?: readonly number[]): Tensor;
  /** {@linkcode broadcastTo} of this tensor. */
  broadcastTo(shape: Shape): Tensor;
  /** {@linkcode squeeze} of this tensor. */
  squeeze(axis?: Axes): Tensor;
  /** {@linkcode unsqueeze} of this tensor. */
  unsqueeze(axis: number): Tensor;
  /** {@linkcode flip} of this tensor. */
  flip(axis?: Axes): Tensor;
  /** {@linkcode flatten} of this tensor. */
  flatten(from?: number, to?: number): Tensor;
  /** {@linkcode tile} of this tensor. */
  tile(counts: readonly number[]): Tensor;
  /** {@linkcode repeat} of this tensor. */
  repeat(count: number, axis?: number): Tensor;
  /** {@linkcode roll} of this tensor. */
  roll(shift: number | readonly number[], axis?: number | readonly number[]): Tensor;
  /** {@linkcode tril} of this tensor. */
  tril(diagonal?: number): Tensor;
  /** {@linkcode triu} of this tensor. */
  triu(diagonal?: number): Tensor;
  /** {@linkcode diag} of this tensor. */
  diag(diagonal?: number): Tensor;
  /** {@linkcode take} of this tensor. */
  take(indices: Indices, axis?: number): Tensor;
  /** {@linkcode gather} of this tensor. */
  gather(indices: Indices, axis?: number): Tensor;
  /** {@linkcode matmul} of this tensor. */
  matmul(other: Tensor): Tensor;
  /** {@linkcode cast} of this tensor. */
  cast(dtype: Dtype): Tensor;
  /** {@linkcode to} of this tensor. */
  to(device: Device): Tensor;
  /** {@linkcode detach} of this tensor. */
  detach(): Tensor;
}

type Method = (x: Tensor, ...args: never[]) => unknown;

/** A method that is no op, with the check of its arguments that an op has. */
function reader(name: string, fn: Method, most: number): Method {
  return (x, ...args) => {
    checkArguments(name, args, most);
    return fn(x, ...args.slice(0, most));
  };
}

const functions: Record<keyof TensorMethods, Method> = {
  ...{ data: reader("data", data, 1), read: reader("read", read, 1), toArray: reader("toArray", toArray, 0) },
  // JSON.stringify passes the key.
  ...{ toJSON: reader("toJSON", (x) => toArray(x), 1) },
  ...{ item: reader("item", item, 0), toString: reader("toString", tensorText, 0), assign },
  ...{ add, sub, mul, div, pow, maximum, minimum, equal, notEqual, less, lessEqual, greater, greaterEqual, clamp },
  ...{ neg, abs, sign, square, sqrt, rsqrt, exp, log, log1p, sin, cos, erf, floor, ceil, round, isNaN },
  ...{ relu, sigmoid, tanh, silu, softplus, elu, leakyRelu, gelu },
  ...{ softmax, logSoftmax },
  ...{ tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh },
  ...{ expm1, log2, log10, reciprocal, trunc, isInf, isFinite, logicalNot, hardSigmoid, hardSwish, mish },
  ...{ mod, floorDiv, atan2, logicalAnd, logicalOr, logicalXor },
  ...{ prod, any, all, median, std, norm, quantile, cumprod, sort, argSort, topK },
  ...{ flatten, tile, repeat, roll, tril, triu, diag },
  ...{ sum, mean, max, min, logSumExp, variance },
  ...{ argMax, argMin, cumsum },
  ...{ reshape, transpose, slice, broadcastTo, squeeze, unsqueeze, flip },
  ...{ take, gather },
  ...{ matmul },
  ...{ cast, to, detach },
};

for (const [name, op] of Object.entries(functions)) {
  defineMethod(name, function (this: Tensor, first: never): unknown {
    // Spreading costs a tenth of a small op.
    if (arguments.length <= 1) return arguments.length === 0 ? op(this) : op(this, first);
    return op(this, ...arguments as unknown as never[]);
  });
}

defineMethod(Symbol.for("nodejs.util.inspect.custom"), function (this: Tensor): string {
  return tensorText(this);
});

defineMethod(Symbol.for("Jupyter.display"), function (this: Tensor): Record<string, string> {
  return { "text/plain": tensorText(this), "text/html": tensorHtml(this) };
});

// JavaScript would compare or multiply the tensor's text, and give false or NaN.
defineMethod(Symbol.toPrimitive, function (this: Tensor, hint: string): string {
  if (hint === "string") return tensorText(this);
  const advice =
    "read its value with item(), compute with methods such as mul() and greater(), or print it with `${x}`";
  throw invalidArgument("Tensor", `JavaScript's operators do not work on a tensor; ${advice}`);
});

function defineMethod(key: string | symbol, value: (this: Tensor, ...args: never[]) => unknown): void {
  Object.defineProperty(Tensor.prototype, key, { value, configurable: true, writable: true });
}
