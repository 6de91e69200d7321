// Numbers the values of a graph for one device, and writes its words. The numbers do not depend on any size, so one
// wiring can write the graph for other sizes too.

import { type Layout, rowMajor } from "../tensor/layout.ts";
import type { Scalar } from "./node.ts";
import type { TraceNode, TraceValue, TraceView } from "./trace.ts";
import { Words } from "./words.ts";

/** Work for one device. Whatever it reads and does not make is an input. */
export interface Part {
  readonly nodes: readonly TraceNode[];
  readonly outputViews: readonly TraceView[];
  readonly writes: readonly { readonly target: TraceValue; readonly contents: TraceValue }[];
}

/** All of a node that may follow the sizes. */
export interface NodeSizes {
  readonly attributes: TraceNode["attributes"];
  readonly operands: readonly { readonly layout: Layout }[];
}

/** What to write in place of that which was traced. */
export interface Sizes {
  count(input: TraceValue): number;
  node(node: TraceNode): NodeSizes;
  scalar(scalar: Scalar): Scalar;
  output(view: TraceView, position: number): Layout;
}

const asTraced: Sizes = {
  count: ({ count }) => count,
  node: (node) => node,
  scalar: (scalar) => scalar,
  output: ({ layout }) => layout,
};

/** Graphs are written here, and then copied at their own length. */
const scratch = new Words();

export function whole(value: TraceValue): TraceView {
  return { value, layout: rowMajor([value.count]) };
}

export class Wiring {
  readonly inputs: TraceValue[] = [];
  readonly feeds: Scalar[] = [];
  readonly #part: Part;
  /** For each operand in order: a result's number, an input's complement, a feed's number, or -1 for a constant. */
  readonly #sources: number[] = [];

  /** `first` are the first inputs, even those that it does not read or that one of its nodes makes. */
  constructor(part: Part, fed: ReadonlySet<Scalar>, first: readonly TraceValue[] = []) {
    this.#part = part;
    const { inputs, feeds } = this, numbers = new Map<TraceValue | Scalar, number>();
    const add = (source: TraceValue | Scalar, number: number): number => (numbers.set(source, number), number);
    const numberOf = (value: TraceValue): number => {
      if (value.origin.kind !== "number") return numbers.get(value) ?? add(value, -inputs.push(value));
      const { scalar } = value.origin;
      return fed.has(scalar) ? numbers.get(scalar) ?? add(scalar, feeds.push(scalar) - 1) : -1;
    };
    first.forEach(numberOf);
    let made = 0;
    for (const { operands, results } of part.nodes) {
      for (let i = 0; i < operands.length; i++) this.#sources.push(numberOf(operands[i].value));
      for (let i = 0; i < results.length; i++, made++) if (!numbers.has(results[i])) add(results[i], made);
    }
    for (const { value } of part.outputViews) this.#sources.push(numberOf(value));
    for (const { target, contents } of part.writes) this.#sources.push(numberOf(target), numberOf(contents));
  }

  words(sizes: Sizes = asTraced): Words {
    const { nodes, outputViews, writes } = this.#part, { inputs } = this, sources = this.#sources;
    const words = scratch;
    let next = 0;
    function operand({ origin, dtype }: TraceValue, layout: Layout): void {
      const source = sources[next++];
      if (origin.kind !== "number") words.valueOperand(source < 0 ? ~source : inputs.length + source, layout);
      else if (source >= 0) words.feedOperand(source, dtype, layout);
      else words.constantOperand(sizes.scalar(origin.scalar).read(), dtype, layout);
    }

    words.header(inputs.length, this.feeds.length, nodes.length, outputViews.length, writes.length);
    for (const value of inputs) words.input(value.dtype, sizes.count(value));
    for (const node of nodes) {
      const { primitive, operands, results } = node, sized = sizes.node(node);
      words.node(primitive, results[0].dtype, operands.length);
      for (let i = 0; i < operands.length; i++) operand(operands[i].value, sized.operands[i].layout);
      words.attributes(primitive, sized.attributes);
    }
    outputViews.forEach((view, position) => operand(view.value, sizes.output(view, position)));
    for (const { contents } of writes) {
      words.push(~sources[next++]);
      operand(contents, whole(contents).layout);
    }
    return new Words(words.array.slice(0, words.length));
  }
}
