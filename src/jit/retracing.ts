// For a function that can only be traced again for other sizes, but is known to treat all sizes alike, so that a trend
// may be followed. Only the library's own code is known to: a user's may do anything at one length.

import { pairwise } from "../graph/fragment.ts";
import type { Source } from "../graph/node.ts";
import { type Graph, tensorOf, type Trace, type TraceNode, type TraceValue } from "../graph/trace.ts";
import { GabbroError } from "../native/error.ts";
import { withoutDrawing } from "../tensor/random_state.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { tensorsIn } from "../tensor/tree.ts";
import { noteReplacement, type Resize } from "./resizing.ts";
import { signature } from "./signature.ts";

export interface Recorded {
  readonly trace: Trace;
  readonly graph: Graph;
  readonly result: unknown;
  readonly dropsMask: boolean;
}

type Record = (trace: Trace, args: readonly unknown[], tensors: readonly Tensor[]) => Recorded;

const sizeless = (items: readonly unknown[]) => signature(undefined, items, [], false);
const outline = ({ trace, result, dropsMask }: Recorded) => sizeless([result, dropsMask, trace.beforeRun.length]);

/** `first` is what `record` gave for `args`. */
export function byRetracing(record: Record, args: readonly unknown[], first: Recorded): Resize {
  const family = sizeless(args), expected = outline(first);
  return (args, tensors, trace) => {
    if (sizeless(args) !== family) return undefined;
    let again: Recorded;
    try {
      again = record(trace, args, tensors);
    } catch (error) {
      if (error instanceof GabbroError) return undefined;
      throw error;
    }
    const sources = outline(again) === expected && pairedSources(first, again, tensors.length);
    const evidence = () => {
      const shapes = trace.calls.flatMap(({ name, result }) =>
        tensorsIn(name, "the result", result).map((y) => y.shape)
      );
      return { linear: shapes.flat(), steady: shapes.map((shape) => shape.includes(0) ? NaN : shape.length) };
    };
    return sources ? { nodes: trace.nodes, sources, result: again.result, evidence } : undefined;
  };
}

/** What takes the place of each number and constant. Undefined unless the two are wired alike. */
function pairedSources(first: Recorded, again: Recorded, argumentCount: number): Map<Source, Source> | undefined {
  const a = first.graph,
    b = again.graph,
    pairs = new Map<TraceValue, TraceValue>(),
    sources = new Map<Source, Source>();
  const pair = (old: TraceValue, now: TraceValue) =>
    old.dtype === now.dtype && old.device === now.device && pairs.set(old, now);
  const replace = (old: Source, now: Source) => noteReplacement(sources, old, now);
  const isPaired = (old: TraceValue, now: TraceValue): unknown => {
    if (old.origin.kind !== "number" || now.origin.kind !== "number") return pairs.get(old) === now;
    const [from, to] = [old.origin.scalar, now.origin.scalar];
    return old.dtype === now.dtype && typeof from.value === typeof to.value && replace(from, to);
  };
  const isSameInput = (old: TraceValue, now: TraceValue, position: number) => {
    const [from, to] = [old, now].map(tensorOf) as Tensor[];
    if (position < argumentCount || from === to) return pair(old, now);
    return first.trace.constants.includes(from) && again.trace.constants.includes(to) && pair(old, now) &&
      replace(from, to);
  };
  const isSameNode = (old: TraceNode, now: TraceNode) =>
    old.primitive === now.primitive && pairwise(old.operands, now.operands, (old, now) =>
      isPaired(old.value, now.value)) &&
    pairwise(old.results, now.results, pair);
  // The first trace's feeds go on being read, so they must give what the new ones would.
  const [fedBefore, fedNow] = [a, b].map(({ feeds }) => withoutDrawing(() => feeds.map((feed) => feed.read())));
  const isAlike = pairwise(a.feeds, b.feeds, replace) && pairwise(fedBefore, fedNow, Object.is) &&
    pairwise(a.inputs, b.inputs, (old, now, position) => isSameInput(old.initial, now.initial, position)) &&
    pairwise(a.nodes, b.nodes, isSameNode) &&
    pairwise(a.results, b.results, (old, now) => isPaired(old.value, now.value)) &&
    pairwise(a.inputs, b.inputs, (old, now) => {
      return isPaired(old.current, now.current) &&
        (old.current === old.initial || old.initial.count === now.initial.count);
    });
  return isAlike ? sources : undefined;
}
