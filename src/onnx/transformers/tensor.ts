// The tensors that transformers.js exchanges with its runtime, which have the members of onnxruntime's.

import { readBytes } from "../../graph/storage.ts";
import { GabbroError } from "../../native/error.ts";
import { tensor } from "../../ops/create.ts";
import { arrayTypes } from "../../ops/values.ts";
import { invalidArgument, shown } from "../../tensor/arguments.ts";
import type { Dtype } from "../../tensor/dtype.ts";
import type { Tensor } from "../../tensor/tensor.ts";

type TypedArray = ArrayBufferView<ArrayBuffer> & ArrayLike<number | bigint>;

/** What a session is fed. */
export interface Feed {
  readonly type: string;
  readonly dims: readonly number[];
  readonly data: TypedArray;
}

/** JavaScript has no array of bf16, so those are widened. */
export const typeNames: Readonly<Record<Dtype, string>> = {
  f32: "float32",
  f16: "float16",
  bf16: "float32",
  i32: "int32",
  i64: "int64",
  i8: "int8",
  u8: "uint8",
  bool: "bool",
};

/** An output. Its contents stay in Gabbro until they are read, so one that is only fed back is never copied. */
export class SessionTensor implements Feed {
  readonly type: string;
  /** transformers.js reshapes by assigning it. */
  dims: readonly number[];
  readonly size: number;
  #contents: Tensor | TypedArray | undefined;

  /** It takes over `x`, which is row-major. */
  constructor(x: Tensor, private readonly isCache: boolean) {
    this.type = typeNames[x.dtype];
    this.dims = [...x.shape];
    this.size = x.size;
    this.#contents = x;
  }

  /** transformers.js disposes the entries of a cache that it is done with only if they seem to be on a GPU. */
  get location(): string {
    if (!this.#contents) return "none";
    return this.isCache && !ArrayBuffer.isView(this.#contents) ? "gpu-buffer" : "cpu";
  }

  /** Callers write to the array, so from then on it is the only copy. */
  get data(): TypedArray {
    const contents = this.#live("data");
    if (ArrayBuffer.isView(contents)) return contents;
    const { dtype, size } = contents;
    const array = dtype === "bf16" ? contents.data() : new (dtype === "f16" ? Float16Array : arrayTypes[dtype])(size);
    if (dtype !== "bf16") readBytes("data", contents, 0, array);
    contents.dispose();
    return this.#contents = array;
  }

  getData(): Promise<TypedArray> {
    return Promise.try(() => this.data);
  }

  dispose(): void {
    if (!ArrayBuffer.isView(this.#contents)) this.#contents?.dispose();
    this.#contents = undefined;
  }

  #live(op: string): Tensor | TypedArray {
    if (this.#contents) return this.#contents;
    throw new GabbroError("disposed", `${op}: the ${this.type} tensor of shape ${shown(this.dims)} has been disposed`);
  }

  /** A new tensor with the contents of one of these, or of one of onnxruntime's. */
  static contentsOf(name: string, feed: Feed): Tensor {
    const held = feed instanceof SessionTensor && feed.#live("run");
    if (held && !ArrayBuffer.isView(held)) return held.reshape([...feed.dims]);
    if (!ArrayBuffer.isView(feed?.data) || !Array.isArray(feed.dims)) {
      throw invalidArgument("run", `the input ${shown(name)} must be a tensor of numbers, not ${shown(feed)}`);
    }
    const { type, dims: shape, data } = feed;
    // transformers.js passes halves as their bits.
    const values = type === "float16" ? new Float16Array(data.buffer, data.byteOffset, data.length) : data;
    const dtype = type === "bool" ? "bool" : type === "float64" ? "f32" : undefined;
    return tensor(values, { shape: [...shape], dtype, device: "cpu" });
  }
}
