// Writing GGUF, for tests and benchmarks.

import { Buffer } from "node:buffer";
import { tensorTypes } from "../../src/io/gguf/types.ts";

/** A whole number is written as one, unless it comes alone in a `Float32Array`, and any other as an f32. */
export type Metadata = Readonly<Record<string, unknown>>;

export interface TensorEntry {
  readonly name: string;
  /** Row-major. */
  readonly shape: readonly number[];
  /** Such as `"f32"` or `"q4_k"`. */
  readonly type: string;
}

const alignment = 32;
const aligned = (bytes: number): number => Math.ceil(bytes / alignment) * alignment;
const u32 = (value: number): Uint8Array => new Uint8Array(Uint32Array.of(value).buffer);
const u64 = (value: number): Uint8Array => new Uint8Array(BigUint64Array.of(BigInt(value)).buffer);
const text = (value: string): Uint8Array => Buffer.concat([u64(Buffer.byteLength(value)), Buffer.from(value)]);

function ggmlType(type: string): { code: number; blockElements: number; blockBytes: number } {
  const [code, found] = Object.entries(tensorTypes).find(([, found]) => found?.[0] === type.toUpperCase())!;
  return { code: Number(code), blockElements: found![1], blockBytes: found![2] };
}

export function tensorBytes({ shape, type }: TensorEntry): number {
  const { blockElements, blockBytes } = ggmlType(type);
  return shape.reduce((product, size) => product * size) / blockElements * blockBytes;
}

function encoded(value: unknown, isFloat = !Number.isInteger(value)): [type: number, bytes: Uint8Array] {
  if (value instanceof Float32Array) return encoded(value[0], true);
  if (typeof value === "string") return [8, text(value)];
  if (typeof value === "boolean") return [7, Uint8Array.of(Number(value))];
  if (typeof value === "number") return isFloat ? [6, new Uint8Array(Float32Array.of(value).buffer)] : [4, u32(value)];
  const list = value as unknown[], hasFloats = !list.every(Number.isInteger);
  const items = list.map((item) => encoded(item, hasFloats));
  return [9, Buffer.concat([u32(items[0]?.[0] ?? 4), u64(items.length), ...items.map(([, bytes]) => bytes)])];
}

/** All that comes before the tensors' data, which must follow in order, each padded to 32 bytes. */
export function ggufHeader(metadata: Metadata, tensors: readonly TensorEntry[]): Uint8Array {
  const pairs = Object.entries(metadata).filter(([, value]) => value !== undefined);
  const parts: Uint8Array[] = [Buffer.from("GGUF"), u32(3), u64(tensors.length), u64(pairs.length)];
  for (const [key, value] of pairs) {
    const [type, bytes] = encoded(value);
    parts.push(text(key), u32(type), bytes);
  }
  let offset = 0;
  for (const tensor of tensors) {
    const { name, shape, type } = tensor;
    parts.push(text(name), u32(shape.length), ...shape.toReversed().map(u64), u32(ggmlType(type).code), u64(offset));
    offset += aligned(tensorBytes(tensor));
  }
  return Buffer.concat(parts, aligned(parts.reduce((total, part) => total + part.length, 0)));
}

export interface GgufTensor extends TensorEntry {
  readonly data: ArrayBufferView;
}

export function ggufFile(metadata: Metadata, tensors: readonly GgufTensor[] = []): Uint8Array {
  const padded = tensors.map(({ data: { buffer, byteOffset, byteLength } }) => {
    return Buffer.concat([new Uint8Array(buffer, byteOffset, byteLength)], aligned(byteLength));
  });
  return Buffer.concat([ggufHeader(metadata, tensors), ...padded]);
}
