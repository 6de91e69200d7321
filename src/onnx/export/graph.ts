// An ONNX graph while it is being made: nodes in the order in which they run, joined by values that have no names yet.

import { GabbroError } from "../../native/error.ts";
import type { Dtype } from "../../tensor/dtype.ts";
import { sameShape, type Shape } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";

export const op = "exportOnnx";

/** What a number was in each of several tracings. */
export type Samples = readonly number[];
/** A size that is always the same, or its samples. */
export type Size = number | Samples;

/** Contents that are on the host. */
export interface Table {
  readonly shape: Shape;
  readonly values: ArrayLike<number | bigint>;
}

/** Contents that stay in a tensor until they are written. */
export interface Weight {
  readonly name: string;
  readonly isQuantized?: boolean;
  /** A new tensor on the CPU. It is called outside any trace, in a scope that frees what else it makes. */
  read(): Tensor;
}

/** One that has no node, weight or table is an input of its graph. */
export interface Value {
  readonly dtype: Dtype;
  /** Unknown for some of the values within an op. */
  shape?: readonly Size[];
  readonly node?: Node;
  readonly weight?: Weight;
  readonly table?: Table;
  /** A table that was not the same in each tracing. */
  readonly tables?: readonly Table[];
}

export type Attributes = Readonly<Record<string, number | string | readonly number[] | readonly string[]>>;

export interface Node {
  readonly type: string;
  /** The op that it is part of, for errors. */
  readonly op: string;
  readonly inputs: (Value | undefined)[];
  readonly outputs: Value[];
  readonly attributes: Attributes;
  /** That of a Scan. It may read any value that comes before the node. */
  body?: Graph;
}

export interface Graph {
  readonly inputs: readonly Value[];
  readonly nodes: readonly Node[];
  readonly outputs: readonly Value[];
}

/** The type of a node that stands for work that cannot be exported. It matters only if an output needs it. */
export const unsupported = "Unsupported";

/** The way out of most refusals that concern a free axis. */
export const advice = "give that axis a fixed size in the option inputs";

export function refusal(problem: string, cause?: unknown): GabbroError {
  return new GabbroError("unsupported", `${op}: ${problem}`, { cause });
}

export function isConstant(value: Value | undefined): value is Value & { shape: Shape } {
  return Boolean(value?.weight ?? value?.table);
}

/** The contents of a table. */
export function numbersOf(value: Value | undefined): number[] | undefined {
  return value?.table && Array.from(value.table.values, Number);
}

export function sameTable(a: Table, b: Table): boolean {
  if (!sameShape(a.shape, b.shape)) return false;
  for (let i = 0; a !== b && i < a.values.length; i++) if (!Object.is(a.values[i], b.values[i])) return false;
  return true;
}

/** The same for small tables with equal contents, and undefined for a large one. */
export function tableKey(dtype: Dtype, { shape, values }: Table): string | undefined {
  return values.length > 64
    ? undefined
    : `${dtype}[${shape}](${Array.from(values, (each) => Object.is(each, -0) ? "-0" : each)})`;
}

export function sizeFrom(samples: Samples): Size {
  return samples.every((each) => Object.is(each, samples[0])) ? samples[0] : samples;
}

/** With those of its loops' bodies, each before its loop. */
export function allNodes({ nodes }: Graph): Node[] {
  return nodes.flatMap((node) => node.body ? [...allNodes(node.body), node] : node);
}

/** Each value that a node reads, as often as it is read. */
export function allOperands(graph: Graph): Value[] {
  return allNodes(graph).flatMap(({ inputs }) => inputs).filter((value) => value !== undefined);
}

/** Without the nodes that no output needs. */
export function pruned({ inputs, nodes, outputs }: Graph, needed: Set<Value | undefined> = new Set()): Graph {
  const live: Node[] = [];
  for (const value of outputs) needed.add(value);
  for (const node of nodes.toReversed()) {
    if (!node.outputs.some((value) => needed.has(value))) continue;
    live.push(node);
    for (const value of node.inputs) needed.add(value);
    node.body &&= pruned(node.body, needed);
  }
  return { inputs, nodes: live.reverse(), outputs };
}
