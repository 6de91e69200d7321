// From tensors to JS values.

import process from "node:process";
import { rowMajorCopy } from "../graph/dispatch.ts";
import { readBytes, readyOnHost } from "../graph/storage.ts";
import { GabbroError } from "../native/error.ts";
import { invalidArgument, shapeMismatch, shown } from "../tensor/arguments.ts";
import { checkDtype, type Dtype, isFloat } from "../tensor/dtype.ts";
import { isRowMajor, type Shape, sizeOf } from "../tensor/layout.ts";
import { modes, withMode } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import { checkTensor, type Tensor } from "../tensor/tensor.ts";
import { arrayTypes } from "./values.ts";

/** The typed array in which each dtype is read. */
export interface TypedArrays {
  /** As it is stored. */
  f32: Float32Array<ArrayBuffer>;
  /** Widened. */
  f16: Float32Array<ArrayBuffer>;
  /** Widened. */
  bf16: Float32Array<ArrayBuffer>;
  /** As it is stored. */
  i32: Int32Array<ArrayBuffer>;
  /** As it is stored. */
  i64: BigInt64Array<ArrayBuffer>;
  /** As it is stored. */
  i8: Int8Array<ArrayBuffer>;
  /** As it is stored. */
  u8: Uint8Array<ArrayBuffer>;
  /** 0 or 1. */
  bool: Uint8Array<ArrayBuffer>;
}

/** A number, or arrays of them nested as deep as a tensor's rank. */
export type NestedNumbers = number | NestedNumbers[];

/** Row-major, in the dtype of the typed array that `dtype` is read as: `x` itself, if it is that already. */
function readable(op: string, x: Tensor, dtype: Dtype | undefined): Tensor {
  checkTensor(op, x);
  if (modes.trace) {
    const why = "the function runs once, before there are values, and later calls replay it without running your code";
    throw new GabbroError("tracing", `${op}: cannot read a tensor inside jit: ${why}. Return the tensor instead`);
  }
  const wanted = dtype === undefined ? x.dtype : checkDtype(op, dtype);
  if (wanted === x.dtype && !(isFloat(wanted) && wanted !== "f32") && isRowMajor(x)) return x;
  const read = isFloat(wanted) ? "f32" : wanted, first = wanted === x.dtype ? read : wanted;
  const converted = withMode("insideOp", true, () => rowMajorCopy(op, x, first));
  if (first === read) return converted;
  using rounded = converted;
  return rowMajorCopy(op, rounded, read);
}

function toTypedArray(op: string, x: Tensor): TypedArrays[Dtype] {
  const array = new arrayTypes[x.dtype as keyof typeof arrayTypes](x.size);
  readBytes(op, x, 0, array);
  return array;
}

export function data(x: Tensor, dtype?: Dtype, op = "data"): TypedArrays[Dtype] {
  const source = readable(op, x, dtype);
  using _made = source === x ? undefined : source;
  return toTypedArray(op, source);
}

export async function read(x: Tensor, dtype?: Dtype): Promise<TypedArrays[Dtype]> {
  // The scope ends before the first await: the queue holds on to what it needs.
  using onHost = await tidy(() => readyOnHost("read", inBackground(() => readable("read", x, dtype))));
  return toTypedArray("read", onHost);
}

/** Ops called in `fn` only join their device's queue, whose thread runs them. An awaited read follows. */
export function inBackground<Result>(fn: () => Result): Result {
  return withMode("queued", true, fn);
}

function numbers(op: string, values: TypedArrays[Dtype]): ArrayLike<number> {
  if (!(values instanceof BigInt64Array)) return values;
  return Array.from(values, (value) => {
    if (value <= 2n ** 53n && value >= -(2n ** 53n)) return Number(value);
    throw invalidArgument(op, `${value} is too large to be exact as a number; use data(), which gives bigints`);
  });
}

export function nest<Item>(flat: ArrayLike<Item>, shape: Shape, axis = 0, start = 0): unknown {
  if (axis === shape.length) return flat[start];
  const stride = sizeOf(shape, axis + 1);
  const entries = [];
  for (let i = 0; i < shape[axis]; i++) entries.push(nest(flat, shape, axis + 1, start + i * stride));
  return entries;
}

export function toArray(x: Tensor): NestedNumbers {
  checkFitsHeap(checkTensor("toArray", x).shape);
  return nest(numbers("toArray", data(x, undefined, "toArray")), x.shape) as NestedNumbers;
}

const longestArray = 2 ** 27;

/** V8 ends the process when its heap is full. */
function checkFitsHeap(shape: Shape): void {
  // Each array has a header, and spare room for half its entries and 16 more.
  const bytes = shape.reduce((total, size, axis) => total + sizeOf(shape, 0, axis) * (200 + 12 * size), 0);
  if (bytes < 2 ** 24) return;
  const { total_available_size } = process.getBuiltinModule("node:v8").getHeapStatistics();
  if (bytes <= total_available_size && shape.every((size) => size <= longestArray)) return;
  const problem = `nested arrays of shape ${shown(shape)} do not fit JavaScript's heap`;
  throw new GabbroError("out_of_memory", `toArray: ${problem}; use data(), which gives one typed array`);
}

/** Making an array that native code can fill takes longer than the read. */
const singles: Partial<Record<Dtype, TypedArrays[Dtype]>> = {};

export function item(x: Tensor): number {
  if (checkTensor("item", x).size !== 1) {
    throw shapeMismatch("item", `the tensor has shape ${shown(x.shape)}, not one element; use toArray() or data()`);
  }
  const source = readable("item", x, undefined);
  try {
    const single = singles[source.dtype] ??= new arrayTypes[source.dtype as keyof typeof arrayTypes](1);
    readBytes("item", source, 0, single);
    return numbers("item", single)[0];
  } finally {
    if (source !== x) source.dispose();
  }
}
