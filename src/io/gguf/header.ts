// A GGUF header: the magic, the version, two counts, the metadata and the tensor list. The data follow, aligned.

import { shown } from "../../tensor/arguments.ts";
import { type Shape, sizeOf } from "../../tensor/layout.ts";
import type { Input } from "../input.ts";
import { tensorTypes } from "./types.ts";

/** A value of a GGUF file's metadata. A 64-bit integer is a bigint only if a number could not hold it. */
export type GgufValue = number | bigint | boolean | string | GgufValue[];

export interface Entry {
  readonly name: string;
  /** Row-major. */
  readonly shape: Shape;
  readonly type: string;
  /** Where its data lie in the file, and how many bytes they have. */
  readonly position: number;
  readonly bytes: number;
}

export interface Header {
  readonly metadata: Record<string, GgufValue>;
  readonly entries: ReadonlyMap<string, Entry>;
}

const magic = "GGUF";
const usualAlignment = 32;
const deepestArrays = 8;
const mostAxes = 8;
/** Far more than any vocabulary, and few enough for JS to hold. */
const mostItems = 2 ** 24;
const mostHeaderBytes = 2 ** 29;
const [stringType, arrayType] = [8, 9];

const exact = (value: bigint) => Number.isSafeInteger(Number(value)) ? Number(value) : value;

/** The value types of a fixed size, by number. */
const fixed: Partial<Record<number, readonly [bytes: number, read: (view: DataView, at: number) => GgufValue]>> = {
  0: [1, (view, at) => view.getUint8(at)],
  1: [1, (view, at) => view.getInt8(at)],
  2: [2, (view, at) => view.getUint16(at, true)],
  3: [2, (view, at) => view.getInt16(at, true)],
  4: [4, (view, at) => view.getUint32(at, true)],
  5: [4, (view, at) => view.getInt32(at, true)],
  6: [4, (view, at) => view.getFloat32(at, true)],
  7: [1, (view, at) => view.getUint8(at) !== 0],
  10: [8, (view, at) => exact(view.getBigUint64(at, true))],
  11: [8, (view, at) => exact(view.getBigInt64(at, true))],
  12: [8, (view, at) => view.getFloat64(at, true)],
};

/** The header goes on past what has been read of the file. */
class NeedsMore extends Error {}

class Cursor {
  position = magic.length;
  #items = 0;
  readonly #view: DataView;
  // A token may begin with a byte-order mark.
  readonly #decoder = new TextDecoder("utf-8", { ignoreBOM: true });

  constructor(readonly file: Input, readonly bytes: Uint8Array) {
    this.#view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  #take(length: number): number {
    if (this.position + length > this.bytes.length) {
      this.file.need(this.position + length, "a part of its header");
      throw new NeedsMore();
    }
    return (this.position += length) - length;
  }

  u32(): number {
    return this.#view.getUint32(this.#take(4), true);
  }

  u64(): number {
    return this.u32() + this.u32() * 2 ** 32;
  }

  string(): string {
    const start = this.#take(this.u64());
    return this.#decoder.decode(this.bytes.subarray(start, this.position));
  }

  list<Item>(count: number, read: () => Item): Item[] {
    this.file.need(this.position + count, `a list of ${count} items`);
    if ((this.#items += count) > mostItems) {
      throw this.file.unsupported(`has more than ${mostItems} items in its header`);
    }
    return Array.from({ length: count }, read);
  }

  value(type: number, depth = 0): GgufValue {
    const form = fixed[type];
    if (form) return form[1](this.#view, this.#take(form[0]));
    if (type === stringType) return this.string();
    if (type !== arrayType) throw this.file.damaged(`its metadata have a value of the unknown type ${type}`);
    if (depth === deepestArrays) throw this.file.damaged("its metadata are nested too deeply");
    const itemType = this.u32();
    return this.list(this.u64(), () => this.value(itemType, depth + 1));
  }
}

export async function readHeader(file: Input): Promise<Header> {
  const start = String.fromCharCode(...await file.read(0, Math.min(file.size, magic.length)));
  if (start === "" || !magic.startsWith(start)) throw await file.notOfFormat("GGUF");
  // Nothing says how long the header is.
  for (let length = 2 ** 17; length <= mostHeaderBytes; length *= 8) {
    try {
      return parse(file, new Cursor(file, await file.read(0, Math.min(length, file.size))));
    } catch (error) {
      if (!(error instanceof NeedsMore)) throw error;
    }
  }
  throw file.unsupported(`has a header of more than ${mostHeaderBytes} bytes`);
}

function parse(file: Input, cursor: Cursor): Header {
  const version = cursor.u32();
  if (version !== 2 && version !== 3) {
    const kind = version > 0 && version % 2 ** 24 === 0 ? "is big-endian" : `has version ${version}`;
    throw file.unsupported(`${kind}; Gabbro reads little-endian GGUF of versions 2 and 3`);
  }
  const tensorCount = cursor.u64();
  const pairs = cursor.list(cursor.u64(), () => [cursor.string(), cursor.value(cursor.u32())] as const);
  const metadata = Object.fromEntries(pairs);
  if (Object.keys(metadata).length < pairs.length) throw file.damaged("its metadata have one key twice");
  const listed = cursor.list(tensorCount, () => {
    const name = cursor.string(), rank = cursor.u32();
    if (rank > mostAxes) throw file.damaged(`the tensor ${shown(name)} has ${rank} axes`);
    return { name, shape: cursor.list(rank, () => cursor.u64()).reverse(), code: cursor.u32(), offset: cursor.u64() };
  });

  const alignment = metadata["general.alignment"] ?? usualAlignment;
  if (typeof alignment !== "number" || !Number.isInteger(alignment) || alignment <= 0) {
    throw file.damaged(`its general.alignment is ${shown(alignment)}, not a whole number above 0`);
  }
  const dataStart = Math.ceil(cursor.position / alignment) * alignment, entries = new Map<string, Entry>();
  for (const { name, shape, code, offset } of listed) {
    const [type, blockElements, blockBytes] = tensorTypes[code] ?? [`type ${code}`, 1, 0],
      what = `the tensor ${shown(name)}`;
    if (entries.has(name)) throw file.damaged(`it lists ${what} twice`);
    if (offset % alignment !== 0) throw file.damaged(`${what} is at ${offset}, which is no multiple of ${alignment}`);
    if ((shape.at(-1) ?? 1) % blockElements !== 0) {
      throw file.damaged(`${what} has shape ${shown(shape)}, but ${type} has blocks of ${blockElements}`);
    }
    const bytes = sizeOf(shape) / blockElements * blockBytes;
    file.need(dataStart + offset + bytes, what);
    entries.set(name, { name, shape, type, position: dataStart + offset, bytes });
  }
  let end = cursor.position;
  const stored = [...entries.values()].filter(({ bytes }) => bytes > 0).sort((a, b) => a.position - b.position);
  for (const { name, position, bytes } of stored) {
    if (position < end) throw file.damaged(`the tensor ${shown(name)} overlaps another`);
    end = position + bytes;
  }
  // A writer pads the end in full or not at all.
  if (file.size > end) file.need(Math.ceil(end / alignment) * alignment, "its last padding");
  return { metadata, entries };
}
