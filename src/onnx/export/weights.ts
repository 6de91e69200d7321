// The tensors that an exported function reads, as values that all its tracings share.

import { alias } from "../../graph/dispatch.ts";
import { broadcastTo, reshape, slice } from "../../ops/shape.ts";
import { cast, to } from "../../ops/convert.ts";
import { persistent, tensor, upload } from "../../ops/create.ts";
import { concat } from "../../ops/join.ts";
import { dequantized } from "../../ops/quantized.ts";
import type { Values } from "../../ops/values.ts";
import { blockSizes } from "../../native/table.generated.ts";
import type { Dtype } from "../../tensor/dtype.ts";
import type { Shape } from "../../tensor/layout.ts";
import { isBlocks, Quantized, type QuantizedFormat } from "../../tensor/quantized.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { allOperands, type Graph, op, sameTable, type Table, type Value, type Weight } from "./graph.ts";

/** A table of more numbers is kept once, however many tracings make it. */
const mostCopiedElements = 1024;

/** Formats whose block is an f16 scale and then 32 whole numbers that fit a byte, as DequantizeLinear has them. */
const linearFormats: readonly QuantizedFormat[] = ["q8_0", "q4_0", "q5_0", "iq4_nl"];
/** The bytes of the f16 1. */
const one = Uint8Array.of(0x00, 0x3c);

export class Weights implements Disposable {
  readonly #values = new Map<Tensor, Value>();
  /** The tensor that each weight is read from. */
  readonly #sources = new Map<Weight, Tensor>();
  readonly #snapshots = new Map<Tensor, Tensor>();
  readonly #parts = new Map<Tensor, Value[]>();
  readonly #tables: Table[] = [];

  constructor(readonly names: ReadonlyMap<Tensor, string>) {}

  #derived(x: Tensor, suffix: string, dtype: Dtype, shape: Shape, derive: (x: Tensor) => Tensor): Value {
    const name = (this.names.get(x) ?? "weight") + suffix;
    const weight = {
      name,
      isQuantized: isBlocks(x),
      read: () => derive(to(alias(op, this.#snapshots.get(x) as Tensor), "cpu")),
    };
    this.#sources.set(weight, x);
    return { dtype, shape, weight };
  }

  valueFor(x: Tensor): Value {
    const value = this.#values.get(x) ?? this.#derived(x, "", x.dtype, x.shape, (same) => same);
    this.#values.set(x, value);
    return value;
  }

  /** The weights as i8 and a scale for each 32 if their format allows that, and else as f32. */
  partsOf({ blocks, format, shape }: Quantized): Value[] {
    const floats = (bytes: Tensor) => dequantized(op, new Quantized(bytes, format, shape), "f32");
    const inRows = (bytes: Tensor) => reshape(bytes, [-1, blockSizes[format].bytes]);
    const integers = (bytes: Tensor): Tensor => {
      const rows = inRows(bytes), scales = broadcastTo(tensor(one, { device: "cpu" }), [rows.shape[0], 2]);
      return cast(floats(reshape(concat([scales, slice(rows, [0, 2])], 1), bytes.shape)), "i8");
    };
    const ofBlocks = shape.with(-1, shape[shape.length - 1] / blockSizes[format].weights);
    const scales = (bytes: Tensor): Tensor => {
      const halves = slice(inRows(bytes), [], [null, 2]).data();
      return upload(op, { shape: ofBlocks, bytes: halves, stored: "f16", dtype: "f32" }, "cpu");
    };
    const parts = this.#parts.get(blocks) ??
      (linearFormats.includes(format)
        ? [this.#derived(blocks, "", "i8", shape, integers), this.#derived(blocks, ".scales", "f32", ofBlocks, scales)]
        : [this.#derived(blocks, "", "f32", shape, floats)]);
    this.#parts.set(blocks, parts);
    return parts;
  }

  /** A table with these contents, which their owner may go on to change. */
  tableOf(shape: Shape, values: Table["values"] & { slice(): Table["values"] }): Table {
    if (values.length <= mostCopiedElements) return { shape, values: values.slice() };
    const known = this.#tables.find((each) => sameTable(each, { shape, values }));
    return known ?? this.#tables[this.#tables.push({ shape, values: values.slice() }) - 1];
  }

  /** Keeps the graph's weights as they are now, so that training may go on while they are written. */
  hold(graph: Graph): void {
    for (const { weight } of allOperands(graph)) {
      const x = weight && this.#sources.get(weight);
      if (!x || this.#snapshots.has(x)) continue;
      this.#snapshots.set(x, Object.assign(persistent(() => alias(op, x)), { masks: undefined }));
    }
  }

  [Symbol.dispose](): void {
    for (const x of this.#snapshots.values()) x.dispose();
  }
}

/** A constant as a new tensor on the CPU, under the terms of `Weight.read`. */
export function contentsOf({ dtype, weight, table }: Value): Tensor {
  if (weight) return weight.read();
  const { shape, values } = table as Table;
  return tensor(values as Values, { shape, dtype, device: "cpu" });
}
