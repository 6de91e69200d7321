// The contents of a TensorProto, which lie in the message, further on in the file, or in a file beside it.

import { Buffer } from "node:buffer";
import { posix } from "node:path";
import { BinaryReader } from "@bufbuild/protobuf/wire";
import { allocateTensor, writeBytes } from "../../graph/storage.ts";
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

export const dtypeOfType: Partial<Record<number, Dtype>> = {
  1: "f32",
  2: "u8",
  3: "i8",
  6: "i32",
  7: "i64",
  9: "bool",
  10: "f16",
  16: "bf16",
};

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
function inlineBytes({ raw, floats, int32s, int64s }: TensorProto, dtype: Dtype): Uint8Array | undefined {
  if (raw?.length) return raw;
  return dtype === "f32" ? joined(floats) : unpacked(joined(dtype === "i64" ? int64s : int32s), dtypeBytes[dtype]);
}

/** A tensor of one of our dtypes that is held in its message; undefined if its data do not fit its shape. */
export function inlineTensor(op: string, proto: TensorProto, device: string): Tensor | undefined {
  const dtype = dtypeOfType[proto.type] as Dtype;
  const bytes = inlineBytes(proto, dtype);
  if (bytes?.length !== sizeOf(proto.dims) * dtypeBytes[dtype]) return undefined;
  return persistent(() => {
    const x = allocateTensor(op, proto.dims, dtype, device);
    writeBytes(op, x, 0, dtype === "bool" ? bytes.map(Math.sign) : bytes);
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
    const shape = file.checkShape(name, proto.dims), dtype = dtypeOfType[proto.type] as Dtype;
    if (proto.location === externalLocation) return await this.#readExternal(proto, shape, dtype, device);
    if (isInitializer && raw && raw.length > mostInlineBytes && raw.length === sizeOf(shape) * dtypeBytes[dtype]) {
      return await file.tensor(raw.byteOffset, shape, dtype, device);
    }
    const x = inlineTensor(file.op, proto, device);
    if (x) return x;
    throw file.damaged(`the data of the tensor ${shown(name)} do not fill its shape ${shown(shape)}`);
  }

  async #readExternal({ name, external }: TensorProto, shape: Shape, dtype: Dtype, device: string): Promise<Tensor> {
    const bytes = sizeOf(shape) * dtypeBytes[dtype];
    const { location, offset = "0", length = `${bytes}` } = Object.fromEntries(external.map((e) => [e.key, e.value]));
    if (!location || !/^\d+$/.test(offset) || Number(length) !== bytes) {
      throw this.file.damaged(`the tensor ${shown(name)} has no valid place for its ${bytes} bytes of external data`);
    }
    const held = this.file.companions?.get(posix.normalize(location));
    if (held) return await Input.of(this.file.op, held, location).tensor(Number(offset), shape, dtype, device);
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
    return await this.#external[1].tensor(Number(offset), shape, dtype, device);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#external?.[1][Symbol.asyncDispose]();
    this.#external = undefined;
  }
}
