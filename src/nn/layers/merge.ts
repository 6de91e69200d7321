// Layers that make one tensor of a list.

import { checkArguments, checkInteger, invalidArgument, shapeMismatch } from "../../tensor/arguments.ts";
import { checkAxis } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { Layer, type LayerOptions } from "../layer.ts";
import { batchShapeText } from "../symbolic.ts";
import { checkLayerOptions } from "./builtin.ts";
import * as ops from "../../ops/mod.ts";

class Merge extends Layer<Tensor[]> {
  readonly #combine: (xs: Tensor[]) => Tensor;

  constructor(kind: string, options: LayerOptions, combine: (xs: Tensor[]) => Tensor) {
    super(kind, options);
    this.#combine = combine;
  }

  protected override checkInputs(inputs: readonly Tensor[]): void {
    if (inputs.length < 2) throw invalidArgument(this.name, "it takes a list of at least two tensors");
    // Broadcasting across ranks would line the batch up with some other axis.
    if (inputs.every(({ shape }) => shape.length === inputs[0].shape.length)) return;
    const shapes = inputs.map(({ shape }) => batchShapeText(shape.slice(1))).join(" and ");
    throw shapeMismatch(this.name, `the inputs ${shapes} differ in rank; reshape one of them`);
  }

  protected forward(xs: Tensor[]): Tensor {
    return this.#combine(xs);
  }
}

/**
 * The sum of a list of tensors of one rank. Axes of size 1 broadcast.
 *
 * @example
 * ```ts
 * const x = gb.input({ shape: [16] });
 * gb.layers.add().apply([x, gb.layers.dense({ units: 16 }).apply(x)]); // a residual link
 * ```
 */
export function add(options: LayerOptions = {}): Layer<Tensor[]> {
  checkArguments("add", arguments, 1);
  return new Merge("add", checkLayerOptions("add", options, []), (xs) => xs.reduce((a, b) => ops.add(a, b)));
}

/** The product of a list of tensors of one rank. Axes of size 1 broadcast. */
export function multiply(options: LayerOptions = {}): Layer<Tensor[]> {
  checkArguments("multiply", arguments, 1);
  return new Merge("multiply", checkLayerOptions("multiply", options, []), (xs) => xs.reduce((a, b) => ops.mul(a, b)));
}

/** Options of {@linkcode concatenate}. */
export interface ConcatenateOptions extends LayerOptions {
  /** The last unless given. The batch is axis 0, and cannot be joined. */
  axis?: number;
}

/** Joins a list of tensors along an axis. */
export function concatenate(options: ConcatenateOptions = {}): Layer<Tensor[]> {
  const kind = "concatenate";
  checkArguments(kind, arguments, 1);
  const axis = checkInteger(kind, "axis", checkLayerOptions(kind, options, ["axis"]).axis ?? -1);
  return new Merge(kind, options, (xs) => {
    const along = checkAxis(kind, axis, xs[0].shape);
    if (along === 0) throw invalidArgument(kind, `axis ${axis} is the batch`);
    return ops.concat(xs, along);
  });
}
