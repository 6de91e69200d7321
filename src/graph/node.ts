// What an op asks for: one primitive applied to views of tensors.

import type { Dtype } from "../tensor/dtype.ts";
import type { Layout, Shape } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { Primitive } from "./words.ts";

/** A JS number as an operand. A function is a number that a jitted call reads anew each time. */
export class Scalar implements Layout {
  readonly shape: Shape = noAxes;
  readonly strides: readonly number[] = noAxes;
  readonly start = 0;

  constructor(readonly value: number | (() => number), readonly dtype: Dtype = "f32") {}

  read(): number {
    return typeof this.value === "number" ? this.value : this.value();
  }
}

const noAxes: Shape = [];

export type Source = Tensor | Scalar;

/** Any view of a source's storage, without the cost of a tensor for it. */
export class Operand {
  readonly dtype: Dtype;

  constructor(readonly source: Source, readonly layout: Layout) {
    this.dtype = source.dtype;
  }
}

export function operand(source: Source, layout: Layout = source): Operand {
  return new Operand(source, layout);
}

export interface Result {
  /** How to see the dense result. */
  readonly layout: Layout;
  readonly dtype: Dtype;
}

export interface Node {
  /** The op's name, for errors. */
  readonly op: string;
  readonly primitive: Primitive;
  readonly operands: readonly Operand[];
  /** In the order of the primitive's fields in zig-src/graph/graph.zig. */
  readonly attributes: readonly number[];
  /** The rest of a map's attributes, which all nodes of one formula share. */
  readonly program?: readonly number[];
  readonly results: readonly Result[];
  readonly device: string;
}
