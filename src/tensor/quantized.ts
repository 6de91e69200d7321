import { GabbroError } from "../native/error.ts";
import { blockSizes } from "../native/table.generated.ts";
import type { QuantizedMethods } from "../ops/quantized.ts";
import { checkArguments, invalidArgument, shown } from "./arguments.ts";
import { type Shape, sizeOf } from "./layout.ts";
import { Tensor } from "./tensor.ts";

/** A block format of quantised weights, by its name in GGUF. */
export type QuantizedFormat =
  | `q${4 | 5}_${0 | 1}`
  | "q8_0"
  | `q${2 | 3 | 4 | 5 | 6}_k`
  | "iq4_nl"
  | "iq4_xs"
  | "mxfp4";

export const quantizedFormats = Object.keys(blockSizes) as readonly QuantizedFormat[];

/** The shape of the bytes that hold weights of this shape. */
export function shapeInBytes(shape: Shape, format: QuantizedFormat): Shape {
  const { weights, bytes } = blockSizes[format];
  return shape.with(-1, shape[shape.length - 1] / weights * bytes);
}

const counts = new WeakMap<Tensor, number>();

/** Whether a tensor is the bytes of a `Quantized`. */
export function isBlocks(x: Tensor): boolean {
  return counts.has(x);
}

/** How many weights a tensor holds: its size, unless it is the bytes of quantised ones. */
export function weightCount(x: Tensor): number {
  return counts.get(x) ?? x.size;
}

/** These methods are ops, so ops/quantized.ts adds them. */
export interface Quantized extends QuantizedMethods {}

/**
 * Weights that stay in a block format, for `linear`, `take` and `expertMatmul`. They cannot change, and take no
 * gradient. `quantize` and `Gguf.quantized` make them.
 *
 * @example
 * ```ts
 * const w = gb.quantize(gb.randn([64, 256]), "q4_k");
 * console.log(w.shape, w.format, w.bytes); // [64, 256] q4_k 9216
 * ```
 */
export class Quantized {
  /** That of the weights. The blocks lie along the last axis. */
  readonly shape: Shape;
  /** How the weights are stored. */
  readonly format: QuantizedFormat;
  /** @internal All of a u8 storage, in the shape that `shapeInBytes` gives. */
  readonly blocks: Tensor;

  /** @internal Use `quantize` or `Gguf.quantized`. */
  constructor(blocks: Tensor, format: QuantizedFormat, shape: Shape) {
    if (!(blocks instanceof Tensor) || !Object.hasOwn(blockSizes, format)) {
      throw invalidArgument("Quantized", "make one with quantize() or gguf.quantized()");
    }
    this.shape = Object.freeze(shape);
    this.format = format;
    this.blocks = blocks;
    counts.set(blocks, sizeOf(shape));
  }

  /** The memory that it takes. */
  get bytes(): number {
    return this.blocks.size;
  }

  /** An id from `devices()`. */
  get device(): string {
    return this.blocks.device;
  }

  /** Frees it now, rather than some time after it is unreachable. */
  dispose(): void {
    checkArguments("dispose", arguments, 0);
    this.blocks.dispose();
  }

  /** Frees it at the end of a `using` block. */
  [Symbol.dispose](): void {
    this.dispose();
  }

  /** Its shape, format and device. */
  toString(): string {
    checkArguments("toString", arguments, 0);
    return `Quantized ${shown(this.shape)} ${this.format} on ${this.device}`;
  }
}

Object.defineProperty(Quantized.prototype, Symbol.for("nodejs.util.inspect.custom"), {
  value(this: Quantized): string {
    return this.toString();
  },
});

/** Refuses weights that have been freed, in their own terms rather than those of their bytes. */
export function checkLive(op: string, w: Quantized): Quantized {
  if (!w.blocks.isDisposed) return w;
  throw new GabbroError("disposed", `${op}: the ${w.format} weights of shape ${shown(w.shape)} have been disposed`);
}
