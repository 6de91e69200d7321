// From a file to its messages. The weights stay on disk: `raw` of a large initializer only marks their place.

import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import type { Input } from "../../io/input.ts";
import { GabbroError } from "../../native/error.ts";
import { type GraphProto, type Message, messages, type ModelProto, pathToWeights, type Scalar } from "./schema.ts";

/** Each subgraph takes three levels. */
const deepestNesting = 100;
/** Enough for a graph of some 400,000 nodes. Two bytes of a file can make an object, and a full heap is fatal. */
const mostItems = 2 ** 22;
/** Raw data of more bytes than this is not read along with the graph. */
export const mostInlineBytes = 16 * 1024;
/** A field's tag and its length or number. */
const mostFieldHeadBytes = 20;

const scalars: Record<Scalar, readonly [WireType, (reader: BinaryReader) => unknown, unknown?]> = {
  string: [WireType.LengthDelimited, (reader) => reader.string(), ""],
  bytes: [WireType.LengthDelimited, (reader) => reader.bytes()],
  number: [WireType.Varint, (reader) => Number(reader.int64()), 0],
  int64: [WireType.Varint, (reader) => BigInt(reader.int64()), 0n],
  float: [WireType.Bit32, (reader) => reader.float(), 0],
  floatBytes: [WireType.Bit32, (reader) => reader.skip(WireType.Bit32)],
  doubleBytes: [WireType.Bit64, (reader) => reader.skip(WireType.Bit64)],
  varintBytes: [WireType.Varint, (reader) => reader.skip(WireType.Varint)],
};

class TooManyItems extends Error {}

export function decode<Proto>(message: Message, bytes: Uint8Array, depth = 0, tally = { items: 0 }): Proto {
  if (depth > deepestNesting) throw new Error("its graphs are nested too deeply");
  const result: Record<string, unknown> = {};
  for (const number in message) {
    const [name, kind, presence] = message[number];
    result[name] = presence === "repeated" ? [] : typeof kind === "string" && !presence ? scalars[kind][2] : undefined;
  }
  const reader = new BinaryReader(bytes);
  const append = (list: unknown[], value: unknown) => {
    if (++tally.items > mostItems) throw new TooManyItems();
    list.push(value);
  };
  while (reader.pos < reader.len) {
    const [number, wireType] = reader.tag();
    if (!message[number]) {
      reader.skip(wireType, number);
      continue;
    }
    const [name, kind, presence] = message[number];
    const list = presence === "repeated" ? result[name] as unknown[] : undefined;
    if (wireType === (typeof kind === "string" ? scalars[kind][0] : WireType.LengthDelimited)) {
      const value = typeof kind === "string"
        ? scalars[kind][1](reader)
        : decode(kind, reader.bytes(), depth + 1, tally);
      if (list) append(list, value);
      else result[name] = value;
    } else if (!list || typeof kind !== "string" || wireType !== WireType.LengthDelimited) {
      throw new Error(`the field "${name}" has the wrong type`);
    } else if (kind.endsWith("Bytes")) append(list, reader.bytes());
    else {
      const packed = new BinaryReader(reader.bytes());
      while (packed.pos < packed.len) append(list, scalars[kind][1](packed));
    }
  }
  return result as Proto;
}

/**
 * The file, with zeros in place of the large raw data of its initializers. Pages that are never touched take no
 * memory, so this costs what the graph does.
 */
async function outline(file: Input): Promise<Uint8Array> {
  const bytes = new Uint8Array(file.size);
  let loaded = 0;

  async function load(from: number, to: number): Promise<void> {
    if (Math.min(to, file.size) <= loaded) return;
    const start = Math.max(from, loaded);
    loaded = Math.min(file.size, Math.max(to, start + mostInlineBytes));
    bytes.set(await file.read(start, loaded - start, bytes.subarray(start)), start);
  }

  async function walk(start: number, end: number, depth: number): Promise<void> {
    const reader = new BinaryReader(bytes.subarray(0, end));
    for (reader.pos = start; reader.pos < end;) {
      await load(reader.pos, reader.pos + mostFieldHeadBytes);
      const [number, wireType] = reader.tag();
      if (wireType === WireType.StartGroup) throw new Error("it has a field of an unknown kind");
      if (wireType !== WireType.LengthDelimited) {
        reader.skip(wireType);
        continue;
      }
      const length = reader.bytes().length, from = reader.pos - length;
      if (number !== pathToWeights[depth] || length <= mostInlineBytes) await load(from, reader.pos);
      else if (depth + 1 < pathToWeights.length) await walk(from, reader.pos, depth + 1).catch(withinFile);
    }
  }

  await walk(0, file.size, 0);
  return bytes;
}

/** The reader's RangeError says that a field runs past its message. Only for the outermost is the file too short. */
function withinFile(error: unknown): never {
  throw error instanceof RangeError ? new Error("a field runs past the end of its message") : error;
}

export async function readModel(file: Input): Promise<ModelProto & { graph: GraphProto }> {
  // Every writer begins with field 1, the IR version.
  if (file.size === 0 || (await file.read(0, 1))[0] !== 0x08) throw await file.notOfFormat("ONNX");
  if (file.size > 2 ** 32) throw file.damaged("it is larger than protobuf allows; weights belong in external files");
  let model: ModelProto;
  try {
    model = await outline(file).then((bytes) =>
      Promise.try(decode<ModelProto>, messages.model, bytes).catch(withinFile)
    );
  } catch (error) {
    if (error instanceof GabbroError) throw error;
    if (error instanceof TooManyItems) throw file.unsupported(`has more than ${mostItems} items in its graph`);
    if (await file.otherFormat("ONNX")) throw await file.notOfFormat("ONNX");
    if (error instanceof RangeError) throw file.invalid(`is cut short: its ${file.size} bytes end within a field`);
    throw file.damaged((error as Error).message);
  }
  const { graph, opsets } = model;
  if (graph && opsets.length > 0) return { ...model, graph };
  throw file.invalid(`is cut short, or is no ONNX model: it has no ${graph ? "opset" : "graph"}`);
}
