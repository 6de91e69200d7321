// Finds the work in a trace that is the same at every replay, and splits off what is worth keeping.

import type { Graph, GraphInput, TraceNode, TraceValue } from "../graph/trace.ts";
import { rowMajor } from "../tensor/layout.ts";

/** A result of at most this many elements is kept even if it is larger than what it was made from. */
const smallCount = 4096;

export interface Split {
  /** Graphs that share no node. Each reads only constants and fixed inputs. */
  readonly invariants: readonly Graph[];
  /** The rest. Its inputs are those of the whole, and then the results of each of `invariants`. */
  readonly varying: Graph;
}

/**
 * `fixed` are the inputs that are expected to stay as they are, and `unsettled` the nodes that are not. Undefined if
 * nothing is worth keeping.
 */
export function splitInvariants(
  whole: Graph,
  fixed: readonly GraphInput[],
  unsettled?: ReadonlySet<TraceNode>,
): Split | undefined {
  const allowances = findInvariants(whole, fixed, unsettled);
  if (allowances.size === fixed.length) return undefined;
  const { nodes, kept } = chooseKept(whole, allowances);
  if (kept.length === 0) return undefined;
  const invariants = graphsFor(kept, whole.nodes);
  const added = invariants.flatMap(({ results }) => results.map(({ value }) => unchanged(value)));
  return { invariants, varying: { ...whole, nodes, inputs: [...whole.inputs, ...added] } };
}

function unchanged(value: TraceValue): GraphInput {
  return { initial: value, current: value };
}

/** For each invariant value, the elements that it may have if it is to be kept: those of its largest source. */
function findInvariants(
  { nodes, feeds }: Graph,
  fixed: readonly GraphInput[],
  unsettled?: ReadonlySet<TraceNode>,
): Map<TraceValue, number> {
  const allowances = new Map(fixed.map(({ initial }) => [initial, initial.count]));
  const fed = new Set(feeds);
  const isInvariant = (value: TraceValue) =>
    value.origin.kind === "number" ? !fed.has(value.origin.scalar) : allowances.has(value);
  for (const node of nodes) {
    const { primitive, operands, results } = node;
    if (!operands.every(({ value }) => isInvariant(value)) || unsettled?.has(node)) continue;
    // Parts that are joined count as one source.
    const combine = primitive === "assemble" ? (a: number, b: number) => a + b : Math.max;
    const allowance = operands.reduce((most, { value }) => combine(most, allowances.get(value) ?? 0), 0);
    for (const result of results) allowances.set(result, allowance);
  }
  return allowances;
}

/** Whether elementwise work on `count` elements adds next to nothing to its reader, so that memory would buy no time. */
function fusesCheaply(count: number, { primitive, results }: TraceNode): boolean {
  return primitive === "map" && (count > smallCount ? results[0].count >= count : results[0].count === count);
}

/** Four bytes count as one element, as they would in an f32: packed weights may grow a little as they are repacked. */
function weightOf({ count, dtype }: TraceValue): number {
  return dtype === "u8" || dtype === "i8" ? count / 4 : count;
}

/** From the results backwards: the nodes that run at each replay, and the invariant values that they read. */
function chooseKept(
  whole: Graph,
  allowances: ReadonlyMap<TraceValue, number>,
): { nodes: TraceNode[]; kept: TraceValue[] } {
  /** For each invariant value that a replay reads, whether every reader could compute it in passing. */
  const read = new Map<TraceValue, boolean>();
  const readByKept = new Set<TraceValue>(), nodes: TraceNode[] = [], kept: TraceValue[] = [];
  const noteRead = (value: TraceValue, reader?: TraceNode): void => {
    if (value.origin.kind === "transfer") return noteRead(value.origin.from);
    if (!allowances.has(value)) return;
    // With no reader it is a result, which must be copied in any case.
    read.set(value, (read.get(value) ?? true) && (!reader || fusesCheaply(value.count, reader)));
  };
  for (const { value } of whole.results) noteRead(value);
  for (const { current } of whole.inputs) noteRead(current);
  for (const value of whole.exchanged ?? []) noteRead(value);

  for (const node of whole.nodes.toReversed()) {
    const { primitive, operands, results } = node;
    const isWorthKeeping = (value: TraceValue) =>
      weightOf(value) <= Math.max(smallCount, allowances.get(value) ?? 0) && !(primitive === "map" && read.get(value));
    const wanted = results.filter((value) => read.has(value));
    const isKept = wanted.length > 0 && wanted.every(isWorthKeeping);
    const servesKept = isKept || results.some((value) => readByKept.has(value));
    if (isKept) kept.push(...wanted);
    if (servesKept) operands.forEach(({ value }) => readByKept.add(value));
    if (isKept || (servesKept && wanted.length === 0)) continue;
    nodes.push(node);
    for (const { value } of operands) noteRead(value, node);
  }
  return { nodes: nodes.reverse(), kept };
}

/** As many graphs as can be, so that plans for other shapes can share those that do not depend on the shape. */
function graphsFor(kept: readonly TraceValue[], nodes: readonly TraceNode[]): Graph[] {
  const makers = new Map<TraceValue, TraceNode>();
  for (const node of nodes) for (const value of node.results) makers.set(value, node);

  const neighbours = new Map<TraceNode, TraceNode[]>(kept.map((value) => [makers.get(value) as TraceNode, []]));
  for (const [node, own] of neighbours) {
    for (const { value } of node.operands) {
      const maker = makers.get(value);
      if (!maker) continue;
      if (!neighbours.has(maker)) neighbours.set(maker, []);
      neighbours.get(maker)?.push(node);
      own.push(maker);
    }
  }
  const groups = new Map<TraceNode, Set<TraceNode>>();
  for (const first of neighbours.keys()) {
    if (groups.has(first)) continue;
    const group = new Set([first]);
    for (const node of group) {
      groups.set(node, group);
      for (const neighbour of neighbours.get(node) ?? []) group.add(neighbour);
    }
  }

  const isKept = new Set(kept);
  const grouped = Map.groupBy(nodes.filter((node) => groups.has(node)), (node) => groups.get(node));
  return Array.from(grouped.values(), (members) => {
    const operands = new Set(members.flatMap(({ operands }) => operands.map(({ value }) => value)));
    const results = members.flatMap(({ results }) => results.filter((value) => isKept.has(value)));
    return {
      nodes: members,
      inputs: [...operands].filter(({ origin }) => origin.kind === "input").map(unchanged),
      feeds: [],
      results: results.map((value) => ({ value, layout: rowMajor([value.count]) })),
    };
  });
}
