// The safetensors format: the header's length in 8 bytes, a JSON header, and then the tensors' bytes with no gaps.

import { basename, extname } from "node:path";
import { rowMajorCopy, view } from "../graph/dispatch.ts";
import { copyToHost, readBytes } from "../graph/storage.ts";
import { detach } from "../ops/convert.ts";
import { persistent } from "../ops/create.ts";
import { inBackground } from "../ops/read.ts";
import { checkArguments, checkOptions, invalidArgument, isRecord, shown } from "../tensor/arguments.ts";
import { type Device, resolveDevice } from "../tensor/device.ts";
import { dtypeBytes, dtypes } from "../tensor/dtype.ts";
import { rowMajor, type Shape, sizeOf } from "../tensor/layout.ts";
import { checkTensor, type Tensor } from "../tensor/tensor.ts";
import { checkPath, type FilePath } from "./errors.ts";
import { foreignTypes, storedBytes, type StoredType } from "./foreign.ts";
import { chunkBytes, Input } from "./input.ts";
import { replaceFile, type Write } from "./output.ts";
import { type LoadOptions, loadOptions, openSource } from "./source.ts";

/** What {@linkcode loadSafetensors} gives. */
export interface Safetensors {
  /** By name, in the file's order. */
  tensors: Record<string, Tensor>;
  /** Empty if the file has none. */
  metadata: Record<string, string>;
}

/** Options of {@linkcode loadSafetensors}. */
export interface LoadSafetensorsOptions extends LoadOptions {
  /** The default device unless given. */
  device?: Device;
}

/** Options of {@linkcode saveSafetensors}. */
export interface SaveSafetensorsOptions {
  /** Strings to keep in the header. */
  metadata?: Record<string, string>;
}

interface Entry {
  readonly name: string;
  /** As the file spells it. */
  readonly code: string;
  readonly type: StoredType;
  readonly shape: Shape;
  /** Positions in the file. */
  readonly begin: number;
  readonly end: number;
}

/** The limit of the format's own reader. */
const mostHeaderBytes = 100_000_000;
const metadataKey = "__metadata__";

/**
 * Reads a safetensors file, or all the shards that a `.index.json` file lists. A type that Gabbro lacks, such as
 * F64, is read as the nearest dtype.
 *
 * @example
 * ```ts
 * await gb.saveSafetensors("weights.safetensors", { w: gb.randn([2, 3]) }, { metadata: { step: "100" } });
 * const { tensors, metadata } = await gb.loadSafetensors("weights.safetensors");
 * console.log(tensors.w.shape, metadata.step);
 * ```
 */
export async function loadSafetensors(path: FilePath, options: LoadSafetensorsOptions = {}): Promise<Safetensors> {
  checkArguments("loadSafetensors", arguments, 2);
  return await readSafetensors("loadSafetensors", path, options);
}

/** `loadSafetensors`, with errors in the name of another op. */
export async function readSafetensors(
  op: string,
  path: FilePath,
  options: LoadSafetensorsOptions,
): Promise<Safetensors> {
  const device = resolveDevice(op, checkOptions(op, options, ["device", ...loadOptions]).device);
  await using file = await openSource(op, path, "safetensors", options);
  const tensors = new Map<string, Tensor>();
  let metadata: Record<string, string> = {};
  try {
    for await (const shard of shardsOf(file)) {
      metadata = { ...metadata, ...shard.metadata };
      for (const { name, begin, shape, type } of shard.entries) {
        tensors.set(name, await shard.file.tensor(name, begin, shape, type, device));
      }
    }
    return { tensors: Object.fromEntries(tensors), metadata };
  } catch (error) {
    for (const x of tensors.values()) x.dispose();
    throw error;
  }
}

/** The metadata of one file, whose tensors are not read. */
export async function readMetadata(op: string, path: string): Promise<Record<string, string>> {
  await using file = await Input.open(op, path);
  return (await readHeader(file)).metadata;
}

/** A safetensors file, and those of its tensors that count. */
interface Shard {
  readonly file: Input;
  readonly entries: readonly Entry[];
  readonly metadata: Record<string, string>;
}

/** The file itself, or each shard that it lists if it is an index. A shard stays open until the next is asked for. */
export async function* shardsOf(source: Input): AsyncGenerator<Shard> {
  if (!source.name.endsWith(".json")) return yield { file: source, ...await readHeader(source) };
  const places = parseJson(await source.read(0, Math.min(source.size, mostHeaderBytes)))?.weight_map;
  if (!isStrings(places)) throw await source.notOfFormat("safetensors index");
  for (const [shard, names] of Map.groupBy(Object.keys(places), (name) => places[name])) {
    await using file = await source.openBeside(shard);
    const { entries, metadata } = await readHeader(file), present = new Set(entries.map(({ name }) => name));
    const missing = names.find((name) => !present.has(name));
    if (missing !== undefined) throw file.invalid(`lacks the tensor ${shown(missing)}, which the index puts there`);
    yield { file, entries: entries.filter(({ name }) => places[name] === shard), metadata };
  }
}

function parseJson(bytes: Uint8Array): Record<string, unknown> | undefined {
  try {
    const parsed: unknown = JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(bytes));
    return isRecord(parsed) ? parsed : undefined;
  } catch {
    return undefined;
  }
}

function isStrings(value: unknown): value is Record<string, string> {
  return isRecord(value) && Object.values(value).every((each) => typeof each === "string");
}

async function readHeader(file: Input): Promise<{ entries: Entry[]; metadata: Record<string, string> }> {
  const start = await file.read(0, Math.min(file.size, 9));
  if (file.size === 0 || start.subarray(4, 8).some(Boolean) || (start[8] ?? 0x7b) !== 0x7b) {
    throw await file.notOfFormat("safetensors");
  }
  file.need(8, "the header's length");
  const length = new DataView(start.buffer, start.byteOffset).getUint32(0, true);
  file.need(8 + length, "the header");
  if (length > mostHeaderBytes) throw file.damaged(`a header of ${length} bytes is more than the format allows`);
  const header = parseJson(await file.read(8, length));
  if (!header) throw file.damaged("its header is not a JSON object");
  const metadata = header[metadataKey] ?? {};
  if (!isStrings(metadata)) throw file.damaged("its metadata are not all strings");

  const entries = Object.keys(header).filter((name) => name !== metadataKey).map((name) => {
    return checkEntry(file, name, header[name], 8 + length);
  });
  let position = 8 + length;
  for (const { name, begin, end } of entries.toSorted((a, b) => a.begin - b.begin || a.end - b.end)) {
    file.need(end, `the tensor ${shown(name)}`);
    if (begin !== position) {
      throw file.damaged(`the tensor ${shown(name)} ${begin < position ? "overlaps another" : "follows a gap"}`);
    }
    position = end;
  }
  if (position < file.size) throw file.damaged(`${file.size - position} bytes follow its last tensor`);
  return { entries, metadata };
}

function checkEntry(file: Input, name: string, entry: unknown, base: number): Entry {
  const { dtype: code, shape: sizes, data_offsets: offsets } = isRecord(entry) ? entry : {} as Record<string, unknown>;
  if (typeof code !== "string" || !Array.isArray(offsets) || offsets.length !== 2) {
    throw file.damaged(`the tensor ${shown(name)} has no dtype or no offsets`);
  }
  const type = dtypes.find((each) => each.toUpperCase() === code) ?? foreignTypes.get(code);
  if (!type) {
    const known = [...dtypes, ...foreignTypes.keys()].join(", ").toUpperCase();
    throw file.unsupported(`stores the tensor ${shown(name)} as ${shown(code)}; the dtypes supported are ${known}`);
  }
  const shape = file.checkShape(name, sizes);
  const bytes = sizeOf(shape) * storedBytes(type);
  if (!offsets.every((offset) => Number.isSafeInteger(offset) && offset >= 0) || offsets[1] - offsets[0] !== bytes) {
    throw file.damaged(`the tensor ${shown(name)} needs ${bytes} bytes, but has the offsets ${shown(offsets)}`);
  }
  return { name, code, type, shape, begin: base + offsets[0], end: base + offsets[1] };
}

/**
 * Writes the tensors as they are at this call; training may go on meanwhile. The file is replaced atomically, so a
 * crash or a full disk leaves the old one whole.
 *
 * @example
 * ```ts
 * await gb.saveSafetensors("weights.safetensors", { kernel: gb.randn([4, 2]), bias: gb.zeros([2]) });
 * ```
 */
export async function saveSafetensors(
  path: FilePath,
  tensors: Record<string, Tensor>,
  options: SaveSafetensorsOptions = {},
): Promise<void> {
  checkArguments("saveSafetensors", arguments, 3);
  await writeSafetensors("saveSafetensors", checkSafetensorsPath("saveSafetensors", path), tensors, options);
}

/** Extensions that promise another format. A `.json` file would be read as the index of shards. */
const otherFormats: readonly string[] = [
  ...[".onnx", ".ort", ".gguf", ".ggml", ".h5", ".hdf5", ".keras", ".pb", ".tflite", ".pt", ".pte", ".pth", ".pkl"],
  ...[".pickle", ".joblib", ".npy", ".npz", ".mlmodel", ".mlpackage", ".json", ".zip", ".gz", ".tar"],
];

export function checkSafetensorsPath(op: string, path: FilePath): string {
  const file = checkPath(op, path), extension = extname(file);
  if (!otherFormats.includes(extension.toLowerCase())) return file;
  const problem = `it writes safetensors, which no reader of ${extension} files could open`;
  throw invalidArgument(op, `${problem}; name it ${basename(file, extension)}.safetensors`);
}

/** `saveSafetensors`, with errors in the name of another op. */
export async function writeSafetensors(
  op: string,
  path: FilePath,
  tensors: Record<string, Tensor>,
  options: SaveSafetensorsOptions,
): Promise<void> {
  const target = checkPath(op, path);
  const { metadata = {} } = checkOptions(op, options, ["metadata"]);
  if (!isStrings(metadata)) throw invalidArgument(op, "the metadata must be a record of strings");
  if (!isRecord(tensors)) throw invalidArgument(op, `the tensors must be a record by name, not ${shown(tensors)}`);
  if (metadataKey in tensors) throw invalidArgument(op, `the format reserves the name ${metadataKey}`);
  const named = Object.entries(tensors);
  for (const [name, x] of named) checkTensor(op, x, shown(name));
  // The widest first, so that each is aligned for a reader that maps the file.
  const stored = named.toSorted(([, a], [, b]) => dtypeBytes[b.dtype] - dtypeBytes[a.dtype]);
  const header = encodeHeader(op, named, stored, metadata);
  const snapshots = persistent(() => stored.map(([, x]) => detach(x)));
  try {
    await replaceFile(op, target, async (write) => {
      await write(header);
      const buffer = new Uint8Array(chunkBytes);
      for (const x of snapshots) await writeTensor(op, x, buffer, write);
    });
  } finally {
    for (const x of snapshots) x.dispose();
  }
}

type Named = readonly (readonly [string, Tensor])[];

function encodeHeader(op: string, named: Named, stored: Named, metadata: Record<string, string>): Uint8Array {
  let end = 0;
  const offsets = new Map(stored.map(([name, x]) => [name, [end, end += x.size * dtypeBytes[x.dtype]]]));
  const fields = named.map(([name, { dtype, shape }]) => {
    return [name, { dtype: dtype.toUpperCase(), shape, data_offsets: offsets.get(name) }];
  });
  const own = Object.keys(metadata).length > 0 ? [[metadataKey, metadata]] : [];
  const json = new TextEncoder().encode(JSON.stringify(Object.fromEntries([...own, ...fields])));
  const length = Math.ceil(json.length / 8) * 8;
  if (length > mostHeaderBytes) throw invalidArgument(op, `the names and metadata exceed ${mostHeaderBytes} bytes`);
  const bytes = new Uint8Array(8 + length).fill(0x20);
  new DataView(bytes.buffer).setBigUint64(0, BigInt(length), true);
  bytes.set(json, 8);
  return bytes;
}

/** Uses up the snapshot, so that an optimizer no longer has to keep the old contents. */
export async function writeTensor(op: string, snapshot: Tensor, buffer: Uint8Array, write: Write): Promise<void> {
  using x = inBackground(() => rowMajorCopy(op, snapshot));
  snapshot.dispose();
  const width = dtypeBytes[x.dtype], step = buffer.length / width;
  for (let first = 0; first < x.size; first += step) {
    using part = view(op, x, rowMajor([Math.min(step, x.size - first)], x.start + first));
    using onHost = await copyToHost(op, part);
    const bytes = buffer.subarray(0, part.size * width);
    readBytes(op, onHost, 0, bytes);
    await write(bytes);
  }
}
