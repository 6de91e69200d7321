import { resolve } from "node:path";
import { GabbroError } from "../../native/error.ts";
import { cast } from "../../ops/convert.ts";
import { persistent } from "../../ops/create.ts";
import { dequantized } from "../../ops/quantized.ts";
import { inBackground } from "../../ops/read.ts";
import { checkArguments, checkChoice, checkOptions, invalidArgument, shown } from "../../tensor/arguments.ts";
import { defaultDtype, type Device, resolveDevice } from "../../tensor/device.ts";
import { type Dtype, type FloatDtype, floatDtypes } from "../../tensor/dtype.ts";
import type { Shape } from "../../tensor/layout.ts";
import { Quantized, quantizedFormats, shapeInBytes } from "../../tensor/quantized.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { FilePath } from "../errors.ts";
import { foreignTypes, type StoredType } from "../foreign.ts";
import { Input } from "../input.ts";
import { type LoadOptions, loadOptions, openSource } from "../source.ts";
import { type Entry, type GgufValue, type Header, readHeader } from "./header.ts";
import { laterParts } from "./parts.ts";

/** A tensor of a GGUF file. */
export interface GgufTensorInfo {
  /** What `tensor` takes. */
  readonly name: string;
  /** Row-major, so the reverse of the file's. */
  readonly shape: Shape;
  /** ggml's name for how it is stored, such as `"F16"` or `"Q4_K"`. */
  readonly type: string;
}

/** Options of `Gguf.tensor`. */
export interface GgufTensorOptions {
  /** Unless given, a plain type keeps its own, and a quantised one becomes the default dtype. */
  dtype?: FloatDtype;
  /** The default device unless given. */
  device?: Device;
}

/** Options of `Gguf.quantized`. */
export interface GgufQuantizedOptions {
  /** The default device unless given. */
  device?: Device;
}

const plainDtypes: readonly Dtype[] = [...floatDtypes, "i8", "i32", "i64"];

/** The dtype or format that GGUF calls `type`. */
function named<Name extends string>(names: readonly Name[], type: string): Name | undefined {
  return names.find((name) => name.toUpperCase() === type);
}

function plainType(type: string): StoredType | undefined {
  return named(plainDtypes, type) ?? foreignTypes.get(type);
}

/** A tensor, and the file or part that holds it. */
interface Placed extends Entry {
  readonly path: string;
  readonly edition: string;
}

/** A GGUF file whose header has been read. {@linkcode openGguf} makes one. */
export class Gguf {
  /** By key, such as `"general.architecture"`. */
  readonly metadata: Readonly<Record<string, GgufValue>>;
  /** In the file's order. */
  readonly tensors: readonly GgufTensorInfo[];
  readonly #entries: ReadonlyMap<string, Placed>;
  #isDisposed = false;

  /** @internal */
  constructor(metadata: Header["metadata"], entries: ReadonlyMap<string, Placed>) {
    this.metadata = metadata;
    this.tensors = Array.from(entries.values(), ({ name, shape, type }) => ({ name, shape: [...shape], type }));
    this.#entries = entries;
  }

  /** Reads one tensor, and dequantises it on its device. */
  async tensor(name: string, options: GgufTensorOptions = {}): Promise<Tensor> {
    const op = "gguf.tensor";
    checkArguments(op, arguments, 2);
    const { dtype, device } = checkOptions(op, options, ["dtype", "device"]);
    if (dtype !== undefined) checkChoice(op, "dtype", dtype, floatDtypes);
    const ofBlocks = dtype ?? defaultDtype();
    using stored = await this.#read(op, this.#entry(op, name), resolveDevice(op, device));
    return persistent(() =>
      inBackground(() =>
        stored instanceof Quantized
          ? dequantized(op, stored, ofBlocks)
          : cast(stored, dtype ?? stored.dtype).reshape(stored.shape)
      )
    );
  }

  /** Reads a quantised tensor as it is in the file, for `linear`, `take` and `expertMatmul`. */
  async quantized(name: string, options: GgufQuantizedOptions = {}): Promise<Quantized> {
    const op = "gguf.quantized";
    checkArguments(op, arguments, 2);
    const entry = this.#entry(op, name), { device } = checkOptions(op, options, ["device"]);
    if (plainType(entry.type)) {
      throw invalidArgument(op, `the tensor ${shown(name)} is ${entry.type}, which is not quantised; use tensor()`);
    }
    return await this.#read(op, entry, resolveDevice(op, device)) as Quantized;
  }

  #entry(op: string, name: string): Placed {
    if (this.#isDisposed) throw new GabbroError("disposed", `${op}: the GGUF file has been disposed`);
    const entry = this.#entries.get(name);
    if (entry) return entry;
    throw invalidArgument(op, `there is no tensor ${shown(name)}; there are ${shown([...this.#entries.keys()])}`);
  }

  async #read(op: string, entry: Placed, device: string): Promise<Tensor | Quantized> {
    const { name, type, position } = entry;
    // Opening it for each tensor leaves no descriptor to leak.
    await using file = await Input.open(op, entry.path);
    if (file.edition !== entry.edition) throw file.invalid("has changed since it was opened");
    const plain = plainType(type), format = named(quantizedFormats, type);
    if (plain) return await file.tensor(name, position, file.checkShape(name, entry.shape), plain, device);
    if (!format) {
      const supported = [...plainDtypes, "i16", "f64", ...quantizedFormats].join(", ").toUpperCase();
      throw file.unsupported(`stores the tensor ${shown(name)} as ${type}; the types supported are ${supported}`);
    }
    const shape = file.checkShape(name, entry.shape), inBytes = file.checkShape(name, shapeInBytes(shape, format));
    return new Quantized(await file.tensor(name, position, inBytes, "u8", device), format, shape);
  }

  /** Refuses further reads. Tensors that were read, or are being read, stay valid. */
  dispose(): void {
    checkArguments("gguf.dispose", arguments, 0);
    this.#isDisposed = true;
  }

  /** Disposes it at the end of a `using` block. */
  [Symbol.dispose](): void {
    this.dispose();
  }
}

/**
 * Reads the metadata and the tensor list of a GGUF file of version 2 or 3. Tensors are read on demand. The
 * first part of a split file stands for all of them.
 *
 * @example
 * ```ts ignore
 * using gguf = await gb.openGguf("model-q4_k_m.gguf");
 * console.log(gguf.metadata["general.architecture"], gguf.tensors.length);
 * const embeddings = await gguf.tensor("token_embd.weight", { dtype: "f16" });
 * ```
 */
export async function openGguf(path: FilePath, options: LoadOptions = {}): Promise<Gguf> {
  checkArguments("openGguf", arguments, 2);
  await using file = await openSource("openGguf", path, "gguf", checkOptions("openGguf", options, loadOptions));
  const header = await readHeader(file), entries = new Map<string, Placed>();
  const list = (part: Input, its: Header): void => {
    for (const [name, entry] of its.entries) {
      if (entries.has(name)) throw part.damaged(`it repeats the tensor ${shown(name)}`);
      entries.set(name, { ...entry, path: resolve(part.name), edition: part.edition });
    }
  };
  list(file, header);
  // A later part opens alone.
  if (!header.metadata["split.no"]) { for await (const [part, its] of laterParts(file, header)) list(part, its); }
  return new Gguf(header.metadata, entries);
}
