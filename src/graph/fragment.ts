// The nodes of a short trace as a function of its placeholders, to be added to other traces without running any op.

import type { Layout } from "../tensor/layout.ts";
import { Scalar, type Source } from "./node.ts";
import { tensorOf, type Trace, type TraceNode, type TraceValue } from "./trace.ts";

/** Values are numbered: those that it is given, then those that it captures, then the results of its nodes. */
interface FragmentNode extends Pick<TraceNode, "primitive" | "attributes"> {
  readonly operands: readonly { readonly value: number; readonly layout: Layout }[];
  readonly results: readonly Pick<TraceValue, "dtype" | "count">[];
}

/** Where a fragment begins and ends. A value is left out where there is none. */
type Ends = readonly (TraceValue | undefined)[];

export class Fragment {
  private constructor(
    readonly device: string,
    readonly nodes: readonly FragmentNode[],
    readonly captured: readonly Source[],
    readonly outputs: readonly number[],
  ) {}

  /** Undefined if the trace leaves the device. */
  static of(trace: Trace, device: string, inputs: Ends, outputs: Ends): Fragment | undefined {
    const made = trace.nodes.flatMap(({ results }) => results), known = new Set([...inputs, ...made]);
    const read = trace.nodes.flatMap(({ operands }) => operands.map(({ value }) => value));
    const outside = [...new Set([...read, ...outputs]).difference(known)].filter((value) => value !== undefined);
    const captured = outside.map((value) => value.origin.kind === "number" ? value.origin.scalar : tensorOf(value));
    const values = [...inputs, ...outside, ...made];
    if (captured.includes(undefined) || values.some((value) => value && value.device !== device)) return undefined;
    const numbers = new Map(values.map((value, number) => [value, number]));
    const numberOf = (value: TraceValue | undefined) => value ? numbers.get(value) as number : -1;
    const nodes = trace.nodes.map(({ primitive, attributes, operands, results }): FragmentNode => ({
      primitive,
      attributes,
      operands: operands.map(({ value, layout }) => ({ value: numberOf(value), layout })),
      results: results.map(({ dtype, count }) => ({ dtype, count })),
    }));
    return new Fragment(device, nodes, captured as Source[], outputs.map(numberOf));
  }

  /**
   * Adds its nodes, and gives their positions in it. `values` are its inputs, and are extended so that `outputs` index
   * them. `earlier` are the values of its last use in this trace, whose nodes serve again where they read the same.
   */
  addTo(op: string, trace: Trace, values: (TraceValue | undefined)[], earlier?: Ends): number[] {
    const { device } = this, added: number[] = [];
    for (const source of this.captured) values.push(earlier?.[values.length] ?? trace.valueOf(op, source, device));
    this.nodes.forEach(({ primitive, attributes, operands, results }, position) => {
      if (earlier && operands.every(({ value }) => values[value] === earlier[value])) {
        return results.forEach(() => values.push(earlier[values.length]));
      }
      const views = operands.map(({ value, layout }) => ({ value: values[value] as TraceValue, layout }));
      for (const value of trace.append(primitive, views, attributes, results, device)) values.push(value);
      added.push(position);
    });
    return added;
  }

  /** Whether the two differ only in layouts, attributes and the constants that they capture. */
  resembles(other: Fragment): boolean {
    return pairwise(this.outputs, other.outputs, Object.is) && pairwise(this.captured, other.captured, isSameKind) &&
      pairwise(this.nodes, other.nodes, isWiredAlike);
  }
}

/** Whether two lists are of one length, and the items at each position pass the test. */
export function pairwise<Item>(
  a: readonly Item[],
  b: readonly Item[],
  test: (a: Item, b: Item, position: number) => unknown,
): boolean {
  return a.length === b.length && a.every((each, i) => test(each, b[i], i));
}

function isWiredAlike(a: FragmentNode, b: FragmentNode): boolean {
  return a.primitive === b.primitive && pairwise(a.operands, b.operands, (a, b) => a.value === b.value) &&
    pairwise(a.results, b.results, (a, b) => a.dtype === b.dtype);
}

/** A number that is read anew for each run must be read in the same way. */
function isSameKind(a: Source, b: Source): boolean {
  const kindOf = (each: Source) => each instanceof Scalar && (typeof each.value === "number" || each.value);
  return a.dtype === b.dtype && kindOf(a) === kindOf(b);
}
