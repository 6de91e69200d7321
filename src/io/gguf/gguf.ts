import { resolve } from "node:path";
import { GabbroError } from "../../native/error.ts";
import { cast } from "../../ops/convert.ts";
import { persistent } from "../../ops/create.ts";
import { inBackground } from "../../ops/read.ts";
import { checkArguments, checkChoice, checkOptions, invalidArgument, shown } from "../../tensor/arguments.ts";
import { defaultDtype, type Device, resolveDevice } from "../../tensor/device.ts";
import { type FloatDtype, floatDtypes } from "../../tensor/dtype.ts";
import type { Shape } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { checkPath, type FilePath } from "../errors.ts";
import { Input } from "../input.ts";
import { dequantize, quantizedTypes } from "./dequantize.ts";
import { type GgufValue, type Header, readHeader } from "./header.ts";
import { tensorTypes } from "./types.ts";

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
  /** Unless given, a float type keeps its own, and a quantised one becomes the default dtype. */
  dtype?: FloatDtype;
  /** The default device unless given. */
  device?: Device;
}

/** A GGUF file whose header has been read. {@linkcode openGguf} makes one. */
export class Gguf {
  /** By key, such as `"general.architecture"`. */
  readonly metadata: Readonly<Record<string, GgufValue>>;
  /** In the file's order. */
  readonly tensors: readonly GgufTensorInfo[];
  readonly #path: string;
  readonly #edition: string;
  readonly #entries: Header["entries"];
  #isDisposed = false;

  /** @internal */
  constructor(file: Input, { metadata, entries }: Header) {
    this.metadata = metadata;
    this.tensors = Array.from(entries.values(), ({ name, shape, type }) => ({ name, shape: [...shape], type }));
    this.#path = resolve(file.name);
    this.#edition = file.edition;
    this.#entries = entries;
  }

  /** Reads one tensor, and dequantises it on its device. */
  async tensor(name: string, options: GgufTensorOptions = {}): Promise<Tensor> {
    checkArguments("gguf.tensor", arguments, 2);
    const op = "gguf.tensor", entry = this.#entries.get(name);
    if (this.#isDisposed) throw new GabbroError("disposed", `${op}: the GGUF file has been disposed`);
    if (!entry) {
      throw invalidArgument(op, `there is no tensor ${shown(name)}; there are ${shown([...this.#entries.keys()])}`);
    }
    const { type, position, bytes } = entry, stored = floatDtypes.find((each) => each.toUpperCase() === type);
    const { dtype = stored ?? defaultDtype(), device } = checkOptions(op, options, ["dtype", "device"]);
    const id = resolveDevice(op, device);
    checkChoice(op, "dtype", dtype, floatDtypes);

    // Opening it for each tensor leaves no descriptor to leak.
    await using file = await Input.open(op, this.#path);
    if (file.edition !== this.#edition) throw file.invalid("has changed since it was opened");
    if (!stored && !quantizedTypes.includes(type)) {
      const supported = ["F32", "F16", "BF16", ...quantizedTypes].join(", ");
      throw file.unsupported(`stores the tensor ${shown(name)} as ${type}; the types supported are ${supported}`);
    }
    const shape = file.checkShape(name, entry.shape);
    const blockBytes = Object.values(tensorTypes).find((each) => each?.[0] === type)?.[2] as number;
    using raw = await file.tensor(position, stored ? shape : [bytes / blockBytes, blockBytes], stored ?? "u8", id);
    return persistent(() =>
      inBackground(() => (stored ? cast(raw, dtype) : dequantize(type, raw, dtype)).reshape(shape))
    );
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
 * Reads the metadata and the tensor list of a GGUF file of version 2 or 3. Tensors are read on demand.
 *
 * @example
 * ```ts ignore
 * using gguf = await gb.openGguf("model-q4_k_m.gguf");
 * console.log(gguf.metadata["general.architecture"], gguf.tensors.length);
 * const embeddings = await gguf.tensor("token_embd.weight", { dtype: "f16" });
 * ```
 */
export async function openGguf(path: FilePath): Promise<Gguf> {
  checkArguments("openGguf", arguments, 1);
  await using file = await Input.open("openGguf", checkPath("openGguf", path));
  return new Gguf(file, await readHeader(file));
}
