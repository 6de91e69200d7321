// What an operator is, and what it is given each time a node runs.

import { GabbroError } from "../../native/error.ts";
import { shown } from "../../tensor/arguments.ts";
import { checkAxis } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { Attribute } from "./attributes.ts";
import type { Graph, Step } from "./graph.ts";
import { Sequence } from "./sequence.ts";
import { contentsOf, Known, type Value } from "./value.ts";

/** Outputs that nothing uses may be left out. */
export type Outputs = Value | readonly (Value | undefined)[];

export interface Traits {
  /** The inputs that say how it works, such as the scales of Resize. They are never weights. */
  readonly settings?: readonly number[];
  /** The inputs whose contents give its results' sizes, and that many nodes may share. They are read once for all. */
  readonly sizes?: readonly number[];
  /** The inputs that are weights, but that gradients do not train. */
  readonly statistics?: readonly number[];
  /** It draws random numbers or runs a subgraph, so its results are never known beforehand. */
  readonly isImpure?: boolean;
  /** It reads only the shape of its input. */
  readonly isFree?: boolean;
  /** Each element of its result comes from the same place in its broadcast inputs. */
  readonly isPointwise?: boolean;
  /** It is a layer: the tensors of the file that it reads are its weights. */
  readonly isLayer?: boolean;
  /** The inputs whose first axis is the batch, for an operator that treats each entry of the batch alone. */
  readonly batched?: readonly number[];
  /** It stands for several nodes. */
  readonly isPattern?: boolean;
  /** Its inputs from this one on only save it work. It gives the same without them. */
  readonly hintsFrom?: number;
}

export interface Operator extends Traits {
  readonly attributes: Readonly<Record<string, Attribute<unknown>>>;
  readonly run: (call: Call, attributes: never) => Outputs;
}

/** Operators by their ONNX names. */
export type Operators = Readonly<Record<string, Operator>>;

export type AttributesOf<Declared> = {
  [Name in keyof Declared]: Declared[Name] extends Attribute<infer Read> ? Read : never;
};

export function operator<Declared extends Operator["attributes"]>(
  attributes: Declared,
  run: (call: Call, attributes: AttributesOf<Declared>) => Outputs,
  traits: Traits = {},
): Operator {
  return { attributes, run, ...traits };
}

/** Where and how a graph is being evaluated. */
export interface Evaluation {
  readonly device: string;
  readonly training: boolean;
  tensor(value: Value): Tensor;
  /** Whether training may update it in place. */
  isStatistic(x: Tensor): boolean;
  /** `values` are the graph's inputs and then its captures. */
  evaluate(graph: Graph, values: readonly Value[]): Value[];
}

/** One run of one node. */
export class Call {
  constructor(
    readonly step: Step,
    readonly values: readonly (Value | undefined)[],
    readonly evaluation: Evaluation,
  ) {}

  get opset(): number {
    return this.step.opset;
  }

  get device(): string {
    return this.evaluation.device;
  }

  has(input: number): boolean {
    return this.values[input] !== undefined;
  }

  wants(output: number): boolean {
    return Boolean(this.step.outputs[output]);
  }

  /** An input that may be a sequence. */
  any(input: number): Value {
    return this.values[input] ?? this.fail(`it lacks input ${input}`);
  }

  value(input: number): Tensor | Known {
    const value = this.any(input);
    return value instanceof Sequence ? this.fail(`input ${input} is a sequence, not a tensor`) : value;
  }

  sequence(input: number): Sequence {
    const value = this.any(input);
    return value instanceof Sequence ? value : this.fail(`input ${input} is a tensor, not a sequence`);
  }

  input(input: number): Tensor {
    return this.evaluation.tensor(this.value(input));
  }

  optional(input: number): Tensor | undefined {
    return this.has(input) ? this.input(input) : undefined;
  }

  /** All of them, and at least `least`. */
  inputs(least = 1): Tensor[] {
    return Array.from({ length: Math.max(least, this.values.length) }, (_, input) => this.input(input));
  }

  /** The contents of an input. Unless they are known beforehand, this ends the plan that is being traced. */
  numbers(input: number): number[] {
    return Array.from(contentsOf(this.value(input)) as ArrayLike<number | bigint>, Number);
  }

  optionalNumbers(input: number): number[] | undefined {
    return this.has(input) ? this.numbers(input) : undefined;
  }

  number(input: number, fallback?: number): number {
    if (!this.has(input) && fallback !== undefined) return fallback;
    const { size, shape } = this.value(input);
    return size === 1 ? this.numbers(input)[0] : this.fail(`input ${input} is ${shown(shape)}, not one number`);
  }

  /** The input, if it is one number that is known beforehand. */
  knownNumber(input: number): number | undefined {
    const value = this.values[input];
    return value instanceof Known && value.size === 1 ? Number(value.contents[0]) : undefined;
  }

  /** An axis of the first input, counted from the front. */
  axis(axis: number, rank: number = this.value(0).shape.length): number {
    return checkAxis(this.step.type, axis, this.value(0).shape, rank);
  }

  fail(problem: string): never {
    throw new GabbroError("invalid_graph", problem);
  }

  refuse(what: string): never {
    throw new GabbroError("unsupported", `${what} is not supported`);
  }
}
