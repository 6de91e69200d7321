// For running a user's code aside, on made-up values, to learn what it computes.

import { beforeTransfers, type Graph, liveNodes, type TraceValue, type TraceView } from "../graph/trace.ts";
import { GabbroError } from "../native/error.ts";
import { seed, withoutDrawing } from "../tensor/random_state.ts";

/** Runs `fn` on the same random numbers every time, and leaves the stream where it was. */
export function withFixedDraws<Result>(fn: () => Result): Result {
  return withoutDrawing(() => {
    seed(0);
    return fn();
  });
}

/** Whether code failed only because it cannot take the made-up values. */
export function isRefusalOfValues(error: unknown): boolean {
  return error instanceof GabbroError && ["index_out_of_range", "singular_matrix"].includes(error.code);
}

/** The same results, all computed on the CPU, and with nothing assigned. */
export function onCpu(graph: Graph): Graph {
  const moved = new Map<TraceValue, TraceValue>();
  const valueOf = (given: TraceValue) => {
    const value = beforeTransfers(given);
    if (!moved.has(value)) moved.set(value, { ...value, device: "cpu", phase: 0 });
    return moved.get(value) as TraceValue;
  };
  const viewOf = ({ value, layout }: TraceView) => ({ value: valueOf(value), layout });
  return {
    nodes: liveNodes(graph).map((node) => {
      return { ...node, operands: node.operands.map(viewOf), results: node.results.map(valueOf) };
    }),
    inputs: graph.inputs.map(({ initial }) => ({ initial: valueOf(initial), current: valueOf(initial) })),
    feeds: graph.feeds,
    results: graph.results.map(viewOf),
  };
}

/** A user's code may refuse a made-up call in any way it likes, and that must never stop a save or a fit. */
export function firstThatWorks<Item, Result>(
  items: readonly Item[],
  attempt: (item: Item) => Result,
): Result | undefined {
  for (const item of items) {
    try {
      return attempt(item);
    } catch {
      continue;
    }
  }
}
