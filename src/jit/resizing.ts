// Plans for new sizes without a new trace. JavaScript hides what a function does with a size, so a function must ask
// for this, as an ONNX graph and a model of built-in layers do.

import { Scalar, type Source } from "../graph/node.ts";
import { Replay } from "../graph/replay.ts";
import { type Program, programBySizes } from "../graph/stages.ts";
import { type Graph, type GraphInput, tensorOf, Trace, type TraceNode, type TraceValue } from "../graph/trace.ts";
import type { NodeSizes, Sizes } from "../graph/wiring.ts";
import { Words } from "../graph/words.ts";
import { sameLayout } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { type Fold, FoldedPlan, type FoldTable } from "./folding.ts";
import { splitInvariants } from "./invariants.ts";
import type { Guards } from "./guards.ts";
import { ResultForm } from "./result_form.ts";
import { ambient } from "./signature.ts";
import { TracedCall } from "./traced_call.ts";
import type { Evidence } from "./trend.ts";

/** A trace for other arguments, which has the same nodes, wired alike. */
export interface Resizing {
  /** One for each of the trace's nodes. */
  readonly nodes: readonly NodeSizes[];
  /** The numbers and constants that take the places of the trace's. */
  readonly sources: ReadonlyMap<Source, Source>;
  /** Only the layouts of its tensors count. */
  readonly result: unknown;
  evidence(): Evidence | undefined;
}

/** Adds to the `sources` of a resizing. False if something else already takes that one's place. */
export function noteReplacement(sources: Map<Source, Source>, old: Source, now: Source): boolean {
  if ((sources.get(old) ?? now) !== now) return false;
  sources.set(old, now);
  return true;
}

/**
 * Undefined if these arguments need other nodes, or differ in more than sizes from those that were traced. New
 * constants go to `scratch`.
 */
export type Resize = (args: readonly unknown[], tensors: readonly Tensor[], scratch: Trace) => Resizing | undefined;

/** What such a function returns to jit. Its caller gets `result`. Without `resize`, it is traced again as needed. */
export class Resizable {
  constructor(readonly result: unknown, readonly resize?: Resize) {}

  static resultOf(returned: unknown): unknown {
    return returned instanceof Resizable ? returned.result : returned;
  }
}

interface Traced {
  readonly trace: Trace;
  readonly graph: Graph;
  /** The inputs whose contents may be folded. */
  readonly settled: readonly GraphInput[];
  readonly guards: Guards;
  readonly table: FoldTable;
  readonly resize: Resize;
}

type ProgramOf = (sizes: Sizes) => Program;

/** The part of a trace that is folded for every size, and the rest. */
interface Folding {
  readonly nodes: readonly TraceNode[];
  readonly folds: readonly Fold[];
  readonly varying: ProgramOf | undefined;
}

function attributeText({ primitive }: TraceNode, { attributes }: NodeSizes): string {
  const words = new Words();
  words.attributes(primitive, attributes);
  return words.array.subarray(0, words.length).join();
}

/** A trace at one set of sizes. */
export interface Resized {
  /** Less what is folded. */
  readonly program: Program;
  readonly whole: () => Program;
  readonly folding: Folding;
  readonly form: ResultForm;
  readonly captured: readonly Tensor[];
  /** The constants that were made for it. */
  readonly own: readonly Tensor[];
  readonly evidence: () => Evidence | undefined;
}

export class ResizableTrace {
  readonly guards: Guards;
  readonly #traced: Traced;
  readonly #ambient = ambient();
  /** The nodes that have been seen to follow the sizes, and so are never folded. */
  readonly #unsettled = new Set<TraceNode>();
  /** These wait for a second size, which many functions never see. */
  #known: { readonly positions: ReadonlyMap<TraceNode, number>; readonly whole: ProgramOf | undefined } | undefined;
  #folding: Folding | undefined;

  constructor(traced: Traced) {
    this.guards = traced.guards.hold();
    this.#traced = traced;
  }

  /** The tensors are dense, or stand for such. */
  resize(args: readonly unknown[], tensors: readonly Tensor[]): Resized | undefined {
    const { trace, graph, guards, resize } = this.#traced;
    const { positions, whole } = this.#known ??= {
      positions: new Map(graph.nodes.map((node, position) => [node, position])),
      whole: programBySizes(graph),
    };
    if (!whole || ambient() !== this.#ambient) return undefined;
    const scratch = new Trace();
    for (const [contents, constant] of trace.smallConstants) scratch.smallConstants.set(contents, constant);
    const resizing = resize(args, tensors, scratch);
    if (!resizing) return void scratch.constants.forEach((constant) => constant.dispose());

    const { nodes, sources, result, evidence } = resizing,
      results: Tensor[] = [],
      form = new ResultForm(result, [], results);
    const replaced = <Each extends Source>(source: Each) => (sources.get(source) ?? source) as Each;
    const counts = new Map(tensors.map(({ stored }, i) => [graph.inputs[i].initial, stored]));
    const sizes: Sizes = {
      count: (input) => counts.get(input) ?? (sources.get(tensorOf(input) as Tensor) as Tensor)?.stored ?? input.count,
      node: (node) => nodes[positions.get(node) as number],
      scalar: replaced,
      output: (_, position) => results[position],
    };
    const folding = this.#foldingFor((node) => hasChanged(node, sizes.node(node), replaced));
    const program = (folding.varying ?? whole)(sizes), captured = guards.captured.map(replaced);
    return { program, whole: () => whole(sizes), folding, form, captured, own: scratch.constants, evidence };
  }

  /** Whether its folds are still held. */
  isCurrent({ folding }: Resized): boolean {
    return folding === this.#folding;
  }

  callOf({ program, whole, folding, form, captured, own }: Resized): TracedCall {
    const { guards, table } = this.#traced,
      planned = (program: Program) => new Replay("jit", program, { fuse: true });
    const plans = folding.varying
      ? { folded: new FoldedPlan(program, folding.folds, table), whole: () => planned(whole()) }
      : { folded: undefined, whole: planned(program) };
    return new TracedCall({ guards, form, captured, own, ...plans });
  }

  #foldingFor(hasChanged: (node: TraceNode) => boolean): Folding {
    const { graph, settled, table } = this.#traced, earlier = this.#folding;
    if (earlier && !earlier.nodes.some(hasChanged)) return earlier;
    for (const node of graph.nodes) if (hasChanged(node)) this.#unsettled.add(node);
    const split = splitInvariants(graph, settled, this.#unsettled), invariants = split?.invariants ?? [];
    const folds = table.hold(invariants.map((each) => table.foldFor(each)));
    table.release(earlier?.folds ?? []);
    const nodes = invariants.flatMap(({ nodes }) => nodes);
    return this.#folding = { nodes, folds, varying: split && programBySizes(split.varying) };
  }

  dispose(): void {
    this.#traced.table.release(this.#folding?.folds ?? []);
    this.guards.release();
  }
}

function hasChanged(node: TraceNode, now: NodeSizes, replaced: (source: Source) => Source): boolean {
  const isReplaced = (value: TraceValue): boolean => {
    const old = value.origin.kind === "number" ? value.origin.scalar : tensorOf(value), source = old && replaced(old);
    return source !== old && !(source instanceof Scalar && Object.is(source.value, (old as Scalar).value));
  };
  return node.operands.some(({ value, layout }, i) =>
    !sameLayout(layout, now.operands[i].layout) || isReplaced(value)
  ) ||
    (now.attributes !== node.attributes && attributeText(node, now) !== attributeText(node, node));
}
