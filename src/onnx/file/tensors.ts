// The contents of a TensorProto, which lie in the message, further on in the file, or in a file beside it.

import { Buffer } from "node:buffer";
import { posix } from "node:path";
import { BinaryReader } from "@bufbuild/protobuf/wire";
import { allocateTensor, readBytes, writeBytes } from "../../graph/storage.ts";
import { dtypeOfStored, foreignTypes, storedBytes, type StoredType, tensorBytes } from "../../io/foreign.ts";
import { Input } from "../../io/input.ts";
import { persistent } from "../../ops/create.ts";
import { shown } from "../../tensor/arguments.ts";
import { type Dtype, dtypeBytes } from "../../tensor/dtype.ts";
import { type Shape, sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { mostInlineBytes } from "./decode.ts";
import type { TensorProto } from "./schema.ts";

/** `TensorProto.DataType`, by number. */
const typeNames = (
  "UNDEFINED FLOAT UINT8 INT8 UINT16 INT16 INT32 INT64 STRING BOOL FLOAT16 DOUBLE UINT32 UINT64 COMPLEX64 COMPLEX128 " +
  "BFLOAT16 FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ UINT4 INT4 FLOAT4E2M1 FLOAT8E8M0 UINT2 INT2"
).split(" ");

const storedTypes: Partial<Record<number, StoredType>> = {
  1: "f32",
  2: "u8",
  3: "i8",
  4: foreignTypes.get("U16"),
  5: foreignTypes.get("I16"),
  6: "i32",
  7: "i64",
  9: "bool",
  10: "f16",
  11: foreignTypes.get("F64"),
  12: foreignTypes.get("U32"),
  13: foreignTypes.get("U64"),
  16: "bf16",
};

export const dtypeOfType: Partial<Record<number, Dtype>> = Object.fromEntries(
  Object.entries(storedTypes).map(([type, stored]) => [type, dtypeOfStored(stored as StoredType)]),
);

export function typeName(type: number): string {
  return typeNames[type] ?? `number ${type}`;
}

const externalLocation = 1;

const joined = (pieces: Uint8Array[]) => pieces.length === 1 ? pieces[0] : Buffer.concat(pieces);

/** Each number in `width` little-endian bytes. Undefined if one is malformed. */
function unpacked(varints: Uint8Array, width: number): Uint8Array | undefined {
  const reader = new BinaryReader(varints), count = varints.reduce((ends, byte) => ends + Number(byte < 0x80), 0);
  const values = new (width === 8 ? BigInt64Array : width === 4 ? Int32Array : width === 2 ? Uint16Array : Uint8Array)(
    count,
  );
  try {
    for (let i = 0; i < count; i++) values[i] = width === 8 ? BigInt(reader.int64()) : reader.int32();
  } catch {
    return undefined;
  }
  return reader.pos === reader.len ? new Uint8Array(values.buffer) : undefined;
}

/** The little-endian bytes of a tensor that is held in its message. */
function inlineBytes(proto: TensorProto, stored: StoredType): Uint8Array | undefined {
  if (proto.raw?.length) return proto.raw;
  if (dtypeOfStored(stored) === "f32") return joined(stored === "f32" ? proto.floats : proto.doubles);
  const varints = stored === "i64" ? proto.int64s : dtypeOfStored(stored) === "i64" ? proto.uint64s : proto.int32s;
  return unpacked(joined(varints), storedBytes(stored));
}

/** The raw data of a tensor of that type that would be read as `x`. */
export function rawData(op: string, type: number, x: Tensor): Uint8Array {
  if (typeName(type) === "DOUBLE") return new Uint8Array(new Float64Array(x.data("f32")).buffer);
  const own = dtypeBytes[x.dtype], width = storedBytes(storedTypes[type] as StoredType);
  const bytes = new Uint8Array(x.size * own);
  readBytes(op, x, 0, bytes);
  return width === own ? bytes : bytes.filter((_, i) => i % own < width);
}

/** A tensor of one of our dtypes that is held in its message; undefined if its data do not fit its shape or dtype. */
export function inlineTensor(op: string, proto: TensorProto, device: string): Tensor | undefined {
  const stored = storedTypes[proto.type] as StoredType, raw = inlineBytes(proto, stored);
  const bytes = raw?.length === sizeOf(proto.dims) * storedBytes(stored) ? tensorBytes(stored, raw) : undefined;
  return bytes && persistent(() => {
    const x = allocateTensor(op, proto.dims, dtypeOfStored(stored), device);
    writeBytes(op, x, 0, bytes);
    return x;
  });
}

export class TensorReader {
  /** The external file used last, and its name. Most models have one, and some have one for each tensor. */
  #external: readonly [string, Input] | undefined;

  constructor(readonly file: Input, readonly hasFolder: boolean) {}

  /** `isInitializer` is for those of the main graph, whose large raw data `readModel` left on disk. */
  async read(proto: TensorProto, isInitializer: boolean, device: string): Promise<Tensor> {
    const { file } = this, { name, raw } = proto;
    const shape = file.checkShape(name, proto.dims), stored = storedTypes[proto.type] as StoredType;
    if (proto.location === externalLocation) return await this.#readExternal(proto, shape, stored, device);
    const bytes = inlineBytes(proto, stored);
    if (bytes?.length === sizeOf(shape) * storedBytes(stored)) {
      const isOnDisk = isInitializer && bytes === raw && raw.length > mostInlineBytes;
      const source = isOnDisk ? file : Input.of(file.op, bytes, file.name);
      return await source.tensor(name, isOnDisk ? raw.byteOffset : 0, shape, stored, device);
    }
    throw file.damaged(`the data of the tensor ${shown(name)} do not fill its shape ${shown(shape)}`);
  }

  async #readExternal(
    { name, external }: TensorProto,
    shape: Shape,
    stored: StoredType,
    device: string,
  ): Promise<Tensor> {
    const bytes = sizeOf(shape) * storedBytes(stored);
    const { location, offset = "0", length = `${bytes}` } = Object.fromEntries(external.map((e) => [e.key, e.value]));
    if (!location || !/^\d+$/.test(offset) || Number(length) !== bytes) {
      throw this.file.damaged(`the tensor ${shown(name)} has no valid place for its ${bytes} bytes of external data`);
    }
    const held = this.file.companions?.get(posix.normalize(location));
    if (held) return await Input.of(this.file.op, held, location).tensor(name, Number(offset), shape, stored, device);
    if (!this.hasFolder) {
      throw this.file.invalid(
        `keeps weights in ${shown(location)}; load the model from its path, or give externalData`,
      );
    }
    if (this.#external?.[0] !== location) {
      await this[Symbol.asyncDispose]();
      this.#external = [location, await this.file.openBeside(location)];
      const [, data] = this.#external;
      if ((await data.otherFormat("raw"))?.format === "placeholder") throw await data.notOfFormat("external data");
    }
    return await this.#external[1].tensor(name, Number(offset), shape, stored, device);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#external?.[1][Symbol.asyncDispose]();
    this.#external = undefined;
  }
}
