// What an op asks for: one primitive applied to views of tensors.

import type { Dtype } from "../tensor/dtype.ts";
import type { Layout, Shape } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { Attributes } from "./attributes.generated.ts";
import type { Primitive } from "./words.ts";

/** A JS number as an operand. A function is a number that a jitted call reads anew each time. */
export class Scalar implements Layout {
  readonly shape: Shape = noAxes;
  readonly strides: readonly number[] = noAxes;
  readonly start = 0;
  readonly masks = undefined;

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

export interface Node<Name extends Primitive = Primitive> {
  /** The op's name, for errors. */
  readonly op: string;
  readonly primitive: Name;
  readonly operands: readonly Operand[];
  readonly attributes: Attributes[Name];
  readonly results: readonly Result[];
  readonly device: string;
}
