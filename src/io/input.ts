// Reading a file, or bytes in memory, piece by piece. Every range is checked before anything is allocated for it.

import { type FileHandle, open, realpath, stat } from "node:fs/promises";
import { dirname, isAbsolute, resolve } from "node:path";
import { allocateTensor, writeBytes } from "../graph/storage.ts";
import { GabbroError } from "../native/error.ts";
import { persistent } from "../ops/create.ts";
import { shown, throwIfAborted } from "../tensor/arguments.ts";
import { dtypeBytes } from "../tensor/dtype.ts";
import { limits } from "../native/table.generated.ts";
import { type Shape, sizeOf } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { otherFormat, withIo } from "./errors.ts";
import { dtypeOfStored, storedBytes, type StoredType, tensorBytes } from "./foreign.ts";
import { belongsWith, isWithin } from "./links.ts";

/** How much of a tensor is in JS memory at a time. */
export const chunkBytes = 4 * 2 ** 20;

export class Input {
  /** A chunk's buffer, kept between tensors. */
  #spare: Uint8Array | undefined;
  /** Brings a file that this one names into its folder. */
  fetchBeside?: (path: string) => Promise<void>;
  /** The contents of files that this one names, where the caller has them. */
  companions?: ReadonlyMap<string, Uint8Array>;
  /** Stops the reading. */
  signal?: AbortSignal;

  private constructor(
    readonly op: string,
    readonly name: string,
    readonly size: number,
    private readonly source: FileHandle | Uint8Array,
    /** Changes when the file does. */
    readonly edition: string = "",
  ) {}

  static open(op: string, path: string): Promise<Input> {
    return withIo(op, `read ${path}`, async () => {
      // Opening a pipe would wait for ever.
      const found = await stat(path);
      if (!found.isFile()) throw new Error(found.isDirectory() ? "it is a folder" : "it is not a regular file");
      const handle = await open(path), { size, mtimeMs, ino } = await handle.stat();
      return new Input(op, path, size, handle, `${size} ${mtimeMs} ${ino}`);
    });
  }

  static of(op: string, bytes: Uint8Array, name = "the data"): Input {
    return new Input(op, name, bytes.length, bytes);
  }

  /** Opens a file that this one names, which must lie in its folder. */
  async openBeside(name: string): Promise<Input> {
    const folder = dirname(resolve(this.name)), path = resolve(folder, name);
    const outside = () => this.invalid(`names the file ${shown(name)}, which is outside its folder`);
    if (isAbsolute(name) || !isWithin(folder, path)) throw outside();
    await this.fetchBeside?.(path);
    const belongs = await withIo(this.op, `read ${path}, which ${this.name} needs`, async () => {
      return belongsWith(this.name, await realpath(path));
    });
    if (!belongs) throw outside();
    return Object.assign(await Input.open(this.op, path), { signal: this.signal });
  }

  invalid(problem: string): GabbroError {
    return new GabbroError("invalid_file", `${this.op}: ${this.name} ${problem}`);
  }

  damaged(problem: string): GabbroError {
    return this.invalid(`is damaged: ${problem}`);
  }

  unsupported(problem: string): GabbroError {
    return new GabbroError("unsupported", `${this.op}: ${this.name} ${problem}`);
  }

  async otherFormat(expected: string): Promise<ReturnType<typeof otherFormat>> {
    return otherFormat(expected, await this.read(0, Math.min(this.size, 256)));
  }

  async notOfFormat(format: string): Promise<GabbroError> {
    const other = await this.otherFormat(format);
    if (this.size === 0) return this.invalid("is empty");
    return this.invalid(`is not in the ${format} format${other ? `: it is ${other.description}` : ""}`);
  }

  /** Refuses a file that ends before byte `end`. */
  need(end: number, what: string): void {
    if (!(end <= this.size)) throw this.invalid(`is cut short: it has ${this.size} bytes, but ${what} ends at ${end}`);
  }

  /** Refuses a shape that no tensor can have. */
  checkShape(name: string, shape: unknown): Shape {
    if (!Array.isArray(shape) || !shape.every((size) => Number.isSafeInteger(size) && size >= 0)) {
      throw this.damaged(`the tensor ${shown(name)} has the shape ${shown(shape)}`);
    }
    if (shape.length <= limits.rank && sizeOf(shape.map((size) => size || 1)) <= limits.elements) return shape;
    const most = `${limits.rank} axes and ${limits.elements} elements`;
    throw this.unsupported(`has the tensor ${shown(name)} of shape ${shown(shape)}; the limit is ${most}`);
  }

  /** The result may share memory with the source. */
  async read(position: number, length: number, into?: Uint8Array): Promise<Uint8Array> {
    throwIfAborted(this.op, this.signal);
    this.need(position + length, "the part being read");
    const { source } = this;
    if (source instanceof Uint8Array) return source.subarray(position, position + length);
    return await withIo(this.op, `read ${this.name}`, async () => {
      const bytes = into?.subarray(0, length) ?? new Uint8Array(length);
      for (let done = 0; done < length;) {
        const { bytesRead } = await source.read(bytes, done, Math.min(length - done, 2 ** 28), position + done);
        if (bytesRead === 0) throw this.invalid("was cut short while it was being read");
        done += bytesRead;
      }
      return bytes;
    });
  }

  /** Passes a range to `use` in pieces of whole `unit`s. Each piece is overwritten by the next. */
  async stream(
    position: number,
    length: number,
    use: (piece: Uint8Array, offset: number) => void,
    unit = 1,
  ): Promise<void> {
    const step = chunkBytes - chunkBytes % unit;
    const buffer = this.source instanceof Uint8Array
      ? undefined
      : this.#spare ?? new Uint8Array(Math.min(chunkBytes, this.size));
    this.#spare = undefined;
    for (let offset = 0; offset < length; offset += step) {
      use(await this.read(position + offset, Math.min(step, length - offset), buffer), offset);
    }
    this.#spare = buffer;
  }

  /** A tensor from its little-endian bytes, which pass through a chunk at a time. */
  async tensor(name: string, position: number, shape: Shape, type: StoredType, device: string): Promise<Tensor> {
    const dtype = dtypeOfStored(type), length = sizeOf(shape) * storedBytes(type);
    this.need(position + length, "a tensor");
    const x = persistent(() => allocateTensor(this.op, shape, dtype, device));
    try {
      await this.stream(position, length, (piece, offset) => {
        const bytes = tensorBytes(type, piece);
        if (!bytes) throw this.unsupported(`has a number in the tensor ${shown(name)} that does not fit ${dtype}`);
        writeBytes(this.op, x, offset / storedBytes(type) * dtypeBytes[dtype], bytes);
      });
      return x;
    } catch (error) {
      x.dispose();
      throw error;
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (!(this.source instanceof Uint8Array)) await this.source.close();
  }
}
