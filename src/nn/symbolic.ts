// Placeholders from which the functional form builds a model.

import { Placeholder } from "../ops/call.ts";
import { checkArguments, checkInteger, checkList, checkOptions, invalidArgument, shown } from "../tensor/arguments.ts";
import { checkDtype, type Dtype } from "../tensor/dtype.ts";
import type { Shape } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { AnyLayer } from "./layer.ts";

/** The shape of one sample, so without the batch. An axis of any size is null. */
export type SampleShape = readonly (number | null)[];

/** What a layer takes or gives. */
export type Tensors = Tensor | Tensor[];

/** The symbolic counterpart of a tensor or a list of them. */
export type Symbolic<Real extends Tensors> = Real extends Tensor ? SymbolicTensor : SymbolicTensor[];

/** One use of a layer on symbolic tensors. */
export interface Application {
  readonly layer: AnyLayer;
  readonly inputs: SymbolicTensor | SymbolicTensor[];
  readonly outputs: SymbolicTensor[];
  /** Set if this use always, or never, behaves as in training. */
  readonly training: boolean | undefined;
  /** Later uses have larger numbers. */
  readonly order: number;
  /** The outputs of an op whose first axis is not the batch, such as a mean of all. Their shapes are whole. */
  readonly unbatched: Set<SymbolicTensor>;
}

/** To the type checker it is a tensor, so that every op takes and gives one. It has no values to read. */
export interface SymbolicTensor extends Tensor {}

/** Stands for a batch that will flow through a model. {@linkcode input} makes one, and layers and ops make more. */
export class SymbolicTensor extends Placeholder {
  /** Without the batch. An axis of any size is null. */
  readonly shape: Shape;
  /** What it will hold. */
  readonly dtype: Dtype;
  /** An input's name, if it was given one. */
  readonly name?: string;
  /** @internal Undefined for an input. */
  readonly source?: Application;

  /** @internal */
  constructor(shape: SampleShape, dtype: Dtype, name?: string, source?: Application) {
    super();
    this.shape = shape as Shape;
    this.dtype = dtype;
    this.name = name;
    this.source = source;
  }
}

export function isUnbatched(x: SymbolicTensor): boolean {
  return x.source?.unbatched.has(x) ?? false;
}

/** Options of {@linkcode input}. */
export interface InputOptions {
  /** Without the batch. An axis of any size, such as a sequence's steps, is null. */
  shape: SampleShape;
  /** Data is converted to this; `"f32"` unless given. */
  dtype?: Dtype;
  /** For `summary()` and for errors. */
  name?: string;
}

/**
 * An input of a model in the functional form.
 *
 * @example
 * ```ts
 * const input = gb.input({ shape: [64] });
 * const output = gb.layers.dense({ units: 2 }).apply(input);
 * gb.model({ inputs: input, outputs: output }).summary();
 * ```
 */
export function input(options: InputOptions): SymbolicTensor {
  const op = "input";
  checkArguments(op, arguments, 1);
  const { shape, dtype = "f32", name } = checkOptions(op, options, ["shape", "dtype", "name"]);
  return new SymbolicTensor(checkSampleShape(op, "shape", shape), checkDtype(op, dtype), checkName(op, name));
}

export function checkSampleShape(op: string, name: string, shape: SampleShape): SampleShape {
  return Array.from(
    checkList(op, name, shape),
    (size) => size === null ? null : checkInteger(op, `each size in ${name} that is not null`, size, 1),
  );
}

export function checkName(op: string, name: unknown): string | undefined {
  if (name === undefined || (typeof name === "string" && name !== "")) return name;
  throw invalidArgument(op, `the name must be a string that is not empty, not ${shown(name)}`);
}

/** With `n` for the batch, as errors and summaries show it. */
export function batchShapeText(shape: SampleShape): string {
  return `[${["n", ...shape.map((size) => size ?? "?")].join(", ")}]`;
}

export function listOf<Item>(items: Item | readonly Item[]): Item[] {
  return Array.isArray(items) ? Array.from(items) : [items as Item];
}

/** `items` as a list, or as its only item, whichever `form` is. */
export function inFormOf<Item>(form: unknown, items: Item[]): Item | Item[] {
  return Array.isArray(form) ? items : items[0];
}
