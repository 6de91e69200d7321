// A stretch of a trace, kept so that it can be added again, to any trace, without running the ops that made it.

import type { Layout } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { Source } from "./node.ts";
import type { Trace, TraceNode, TraceValue } from "./trace.ts";

/** Values are numbered: those that it is given, then those that it captures, then the results of its nodes. */
interface FragmentNode extends Pick<TraceNode, "primitive" | "attributes"> {
  readonly operands: readonly { readonly value: number; readonly layout: Layout }[];
  readonly results: readonly Pick<TraceValue, "dtype" | "count">[];
}

/** Where a fragment begins and ends. A value is left out where there is none, or none is needed. */
type Ends = readonly (TraceValue | undefined)[];

export class Fragment {
  private constructor(
    readonly device: string,
    readonly nodes: readonly FragmentNode[],
    /** For each input, the first that was the same value. The nodes read only that one. */
    readonly firsts: readonly number[],
    readonly captured: readonly Source[],
    readonly outputs: readonly number[],
  ) {}

  /**
   * The nodes of a trace from `first` on, as a function of `inputs`. Undefined if they leave the device, read a number
   * that changes, or read anything else but the tensors that `capturable` gives.
   */
  static cut(
    trace: Trace,
    first: number,
    device: string,
    [inputs, outputs]: readonly [Ends, Ends],
    capturable: (value: TraceValue) => Tensor | undefined,
  ): Fragment | undefined {
    const own = trace.nodes.slice(first), made = own.flatMap(({ results }) => results);
    const numbers = new Map<TraceValue | undefined, number>(), captured: Source[] = [];
    inputs.forEach((value, i) => numbers.has(value) || numbers.set(value, i));
    for (const value of made) numbers.set(value, -1);
    for (const value of [...own.flatMap(({ operands }) => operands.map(({ value }) => value)), ...outputs, ...made]) {
      if (value && value.device !== device) return undefined;
      if (!value || numbers.has(value)) continue;
      const source = value.origin.kind === "number" ? value.origin.scalar : capturable(value);
      if (!source || ("value" in source && typeof source.value === "function")) return undefined;
      numbers.set(value, inputs.length + captured.push(source) - 1);
    }
    made.forEach((value, i) => numbers.set(value, inputs.length + captured.length + i));
    const numberOf = (value: TraceValue | undefined) => value ? numbers.get(value) as number : -1;
    const nodes = own.map(({ primitive, attributes, operands, results }): FragmentNode => ({
      primitive,
      attributes,
      operands: operands.map(({ value, layout }) => ({ value: numberOf(value), layout })),
      results: results.map(({ dtype, count }) => ({ dtype, count })),
    }));
    return new Fragment(device, nodes, inputs.map(numberOf), captured, outputs.map(numberOf));
  }

  /** Whether the inputs that were one value still are. */
  accepts(inputs: Ends): boolean {
    const { firsts } = this;
    for (let i = 0; i < firsts.length; i++) if (firsts[i] >= 0 && inputs[firsts[i]] !== inputs[i]) return false;
    return true;
  }

  /** Adds its nodes. `values` are its inputs, and are extended so that `outputs` index them. */
  addTo(op: string, trace: Trace, values: (TraceValue | undefined)[]): void {
    const { device } = this;
    for (const source of this.captured) values.push(trace.valueOf(op, source, device));
    for (const { primitive, attributes, operands, results } of this.nodes) {
      const views = operands.map(({ value, layout }) => ({ value: values[value] as TraceValue, layout }));
      for (const value of trace.append(primitive, views, attributes, results, device)) values.push(value);
    }
  }
}
