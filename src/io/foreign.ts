// Element types that files have and Gabbro lacks. Each is read as the nearest dtype that holds it.

import { type Dtype, dtypeBytes } from "../tensor/dtype.ts";

export interface ForeignType {
  readonly dtype: Dtype;
  /** Of one element in the file. */
  readonly bytes: number;
  /** From whole elements to those of the dtype. Undefined if one does not fit. */
  readonly convert: (stored: ArrayBuffer) => ArrayBufferView | undefined;
}

export type StoredType = Dtype | ForeignType;

/** The 16 bits that each of the 256 codes of an 8-bit float becomes. */
function byTable(dtype: Dtype, bitsOf: (code: number) => number): ForeignType {
  const convert = (stored: ArrayBuffer) => {
    const table = new Uint16Array(256).map((_, code) => bitsOf(code));
    return new Uint16Array(new Uint8Array(stored)).map((code) => table[code]);
  };
  return { dtype, bytes: 1, convert };
}

/** One with no infinity, and with NaN at those codes. */
function finiteFloat8(fractionBits: number, bias: number, nans: readonly number[]): ForeignType {
  return byTable("f16", (code) => {
    const exponent = (code & 0x7f) >> fractionBits, fraction = code / 2 ** fractionBits % 1;
    const size = nans.includes(code) ? NaN : (exponent > 0 ? 1 + fraction : 2 * fraction) * 2 ** (exponent - bias);
    return new Uint16Array(Float16Array.of(code & 0x80 ? -size : size).buffer)[0];
  });
}

function unsignedLongs(stored: ArrayBuffer): BigInt64Array | undefined {
  const values = new BigInt64Array(stored);
  return values.some((value) => value < 0n) ? undefined : values;
}

/** By their names in safetensors, which are also those in GGUF. */
export const foreignTypes: ReadonlyMap<string, ForeignType> = new Map<string, ForeignType>([
  ["F64", { dtype: "f32", bytes: 8, convert: (stored) => new Float32Array(new Float64Array(stored)) }],
  ["I16", { dtype: "i32", bytes: 2, convert: (stored) => new Int32Array(new Int16Array(stored)) }],
  ["U16", { dtype: "i32", bytes: 2, convert: (stored) => new Int32Array(new Uint16Array(stored)) }],
  ["U32", { dtype: "i64", bytes: 4, convert: (stored) => BigInt64Array.from(new Uint32Array(stored), BigInt) }],
  ["U64", { dtype: "i64", bytes: 8, convert: unsignedLongs }],
  ["F8_E4M3", finiteFloat8(3, 7, [0x7f, 0xff])],
  ["F8_E4M3FNUZ", finiteFloat8(3, 8, [0x80])],
  ["F8_E5M2", byTable("f16", (code) => code << 8)],
  ["F8_E5M2FNUZ", finiteFloat8(2, 16, [0x80])],
  // A power of two alone, of which the least is subnormal in bf16.
  ["F8_E8M0", byTable("bf16", (code) => code === 0 ? 0x0040 : code === 0xff ? 0x7fc0 : code << 7)],
]);

export function dtypeOfStored(type: StoredType): Dtype {
  return typeof type === "string" ? type : type.dtype;
}

export function storedBytes(type: StoredType): number {
  return typeof type === "string" ? dtypeBytes[type] : type.bytes;
}

/** A file's bytes as those of a tensor. Undefined if an element does not fit. */
export function tensorBytes(type: StoredType, stored: Uint8Array): Uint8Array | undefined {
  if (typeof type === "string") return type === "bool" ? stored.map(Math.sign) : stored;
  // The copy is aligned.
  const values = type.convert(new Uint8Array(stored).buffer);
  return values && new Uint8Array(values.buffer);
}
