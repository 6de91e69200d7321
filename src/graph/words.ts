// The encoding of graphs as 32-bit words. zig-src/graph/decode.zig gives the format.

import { DtypeCode, PrimitiveCode } from "../native/table.generated.ts";
import { classOf, type Dtype, type DtypeClass } from "../tensor/dtype.ts";
import type { Layout } from "../tensor/layout.ts";
import { type Attributes, encoders } from "./attributes.generated.ts";

export type Primitive = keyof Attributes;

/** A count that may follow the shapes of a node's operands, unlike the flags and kinds among its attributes. */
export type Size = number;

/** A map's program: the number of instructions, then four words for each. */
export type Instructions = readonly number[];

const halves = new Int32Array(2);
const asFloat = new Float32Array(halves.buffer);
const asLong = new BigInt64Array(halves.buffer);

/** The low and high word of a number in a class. The array is reused. */
export function numberBits(value: number, type: DtypeClass): Int32Array {
  halves[1] = 0;
  if (type === "f32") asFloat[0] = value;
  else if (type === "i32") halves[0] = value;
  else asLong[0] = BigInt(Math.trunc(value));
  return halves;
}

export class Words {
  array: Int32Array;
  length = 0;

  /** Empty, with room for so many words; or full of these. */
  constructor(start: number | Int32Array = 256) {
    this.array = typeof start === "number" ? new Int32Array(start) : start;
    if (typeof start !== "number") this.length = start.length;
  }

  push(word: number): void {
    if (this.length === this.array.length) this.#grow();
    this.array[this.length++] = word;
  }

  append(words: ArrayLike<number>): void {
    while (this.length + words.length > this.array.length) this.#grow();
    const { array, length } = this;
    for (let i = 0; i < words.length; i++) array[length + i] = words[i];
    this.length += words.length;
  }

  #grow(): void {
    const longer = new Int32Array(2 * this.array.length);
    longer.set(this.array);
    this.array = longer;
  }

  /** Starts over with a new graph. */
  header(inputs: number, feeds: number, nodes: number, outputs: number, writes: number): void {
    const { array } = this;
    array[0] = inputs;
    array[1] = feeds;
    array[2] = nodes;
    array[3] = outputs;
    array[4] = writes;
    this.length = 5;
  }

  input(dtype: Dtype, count: number): void {
    this.push(DtypeCode[dtype]);
    this.size(count);
  }

  node(primitive: Primitive, dtype: Dtype, operands: number): void {
    this.push(PrimitiveCode[primitive]);
    this.push(DtypeCode[dtype]);
    this.push(operands);
  }

  attributes<Name extends Primitive>(primitive: Name, attributes: Attributes[Name]): void {
    encoders[primitive](this, attributes);
  }

  size(size: Size): void {
    this.push(size);
  }

  float(value: number): void {
    this.push(numberBits(value, "f32")[0]);
  }

  list(items: ArrayLike<number>): void {
    this.push(items.length);
    this.append(items);
  }

  layouts(layouts: readonly Layout[]): void {
    this.push(layouts.length);
    for (const layout of layouts) this.#layout(layout);
  }

  number(value: number, dtype: Dtype): void {
    const bits = numberBits(value, classOf(dtype));
    this.push(bits[0]);
    this.push(bits[1]);
  }

  valueOperand(value: number, layout: Layout): void {
    this.push(value);
    this.#layout(layout);
  }

  /** All of a value, as one axis. */
  wholeOperand(value: number, count: number): void {
    this.push(value);
    this.push(1);
    this.push(0);
    this.size(count);
    this.push(1);
  }

  constantOperand(value: number, dtype: Dtype, layout: Layout): void {
    this.push(-1);
    this.push(DtypeCode[dtype]);
    this.number(value, dtype);
    this.#layout(layout);
  }

  feedOperand(feed: number, dtype: Dtype, layout: Layout): void {
    this.push(-2);
    this.push(DtypeCode[dtype]);
    this.push(feed);
    this.#layout(layout);
  }

  #layout({ shape, strides, start }: Layout): void {
    const rank = shape.length;
    while (this.length + 2 * rank + 2 > this.array.length) this.#grow();
    const { array } = this;
    let end = this.length;
    array[end++] = rank;
    array[end++] = start;
    for (let axis = 0; axis < rank; axis++) {
      array[end++] = shape[axis];
      array[end++] = strides[axis];
    }
    this.length = end;
  }
}
