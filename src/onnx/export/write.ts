// Writes a graph's file one constant at a time, so that no second copy of all the weights is ever made.

import { Buffer } from "node:buffer";
import { basename } from "node:path";
import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { rowMajorCopy } from "../../graph/dispatch.ts";
import { readBytes } from "../../graph/storage.ts";
import { chunkBytes } from "../../io/input.ts";
import { replaceFile, type Write } from "../../io/output.ts";
import { writeTensor } from "../../io/safetensors.ts";
import { persistent } from "../../ops/create.ts";
import { dtypeBytes } from "../../tensor/dtype.ts";
import { type Shape, sizeOf } from "../../tensor/layout.ts";
import { encode } from "../file/encode.ts";
import { messages, pathToWeights } from "../file/schema.ts";
import { messagesOf, type NamedGraph, tensorHead } from "./encode.ts";
import { op, refusal, type Value } from "./graph.ts";
import { contentsOf } from "./weights.ts";

/** Protobuf's limit, less room for what is not data. */
const mostFileBytes = 2 ** 31 - 2 ** 20;
/** Smaller constants stay in the model's file, since shape inference reads them there. */
const leastExternalBytes = 1024;
/** So that a runtime can map the data. */
const alignment = 4096;

/** What a file is made of, in order: bytes, and constants that stand for theirs. */
type Piece = Uint8Array | Value;

function lengthOf(pieces: readonly Piece[]): number {
  const own = (piece: Piece) =>
    piece instanceof Uint8Array ? piece.length : sizeOf(piece.shape as Shape) * dtypeBytes[piece.dtype];
  return pieces.reduce((sum, piece) => sum + own(piece), 0);
}

/** A field of a message, with these contents. */
function field(number: number, pieces: readonly Piece[]): Piece[] {
  return [new BinaryWriter().tag(number, WireType.LengthDelimited).uint64(lengthOf(pieces)).finish(), ...pieces];
}

async function writePieces(pieces: readonly Piece[], write: Write): Promise<void> {
  const buffer = new Uint8Array(Math.min(chunkBytes, 8 * Math.ceil(lengthOf(pieces) / 8)));
  // A graph has thousands of tiny constants, which are written together.
  const waiting: Uint8Array[] = [];
  const flush = () => write(Buffer.concat(waiting.splice(0)));
  for (const piece of pieces) {
    if (piece instanceof Uint8Array) waiting.push(piece);
    else if (lengthOf([piece]) < leastExternalBytes) waiting.push(bytesOf(piece));
    else {
      await flush();
      await writeTensor(op, persistent(() => contentsOf(piece)), buffer, write);
    }
  }
  await flush();
}

/** The bytes of a constant, all at once. */
function bytesOf(constant: Value): Uint8Array {
  const bytes = new Uint8Array(lengthOf([constant]));
  persistent(() => readBytes(op, rowMajorCopy(op, contentsOf(constant)), 0, bytes));
  return bytes;
}

/** The pieces of the model's file, and of the file of external data if there is a `location` for one. */
function piecesOf(named: NamedGraph, location?: string): { main: Piece[]; data: Piece[] } {
  const { model, graph, constants } = messagesOf(named), [ofGraph, ofInitializer, ofData] = pathToWeights;
  const data: Piece[] = [];
  let end = 0;
  const initializers = [...constants].flatMap(([name, value]) => {
    const head = tensorHead(name, value), length = lengthOf([value]);
    if (!location || length < leastExternalBytes) {
      return field(ofInitializer, [encode(messages.tensor, head), ...field(ofData, [value])]);
    }
    const offset = Math.ceil(end / alignment) * alignment;
    data.push(new Uint8Array(offset - end), value);
    end = offset + length;
    const external = Object.entries({ location, offset, length }).map(([key, each]) => ({ key, value: `${each}` }));
    return field(ofInitializer, [encode(messages.tensor, { ...head, external, location: 1 })]);
  });
  return {
    main: [encode(messages.model, model), ...field(ofGraph, [encode(messages.graph, graph), ...initializers])],
    data,
  };
}

/** The whole model in memory. */
export function modelBytes(named: NamedGraph): Uint8Array {
  return Buffer.concat(piecesOf(named).main.map((piece) => piece instanceof Uint8Array ? piece : bytesOf(piece)));
}

/** Unless told, it puts the weights in a second file only if one cannot hold them. */
export async function writeModel(named: NamedGraph, path: string, externalData: boolean | undefined): Promise<void> {
  const whole = piecesOf(named), fits = lengthOf(whole.main) <= mostFileBytes;
  if (!fits && externalData === false) throw refusal("a file holds at most 2 GB, so this model needs externalData");
  const { main, data } = externalData || !fits ? piecesOf(named, `${basename(path)}.data`) : whole;
  // The data is replaced last but for the model's renaming, so that a failure leaves an old pair whole.
  await replaceFile(op, path, async (write) => {
    await writePieces(main, write);
    if (data.length > 0) await replaceFile(op, `${path}.data`, (write) => writePieces(data, write));
  });
}
