// A graph ready to evaluate: nodes in order, each tied to its operator, and nothing that the outputs do not need.

import type { ValueInfoProto } from "../file/schema.ts";
import type { Operator } from "./operator.ts";
import type { Value } from "./value.ts";

export interface Step {
  /** The operator's name, after its domain unless that is the standard one, and the node's name. */
  readonly type: string;
  readonly name: string;
  readonly opset: number;
  readonly operator: Operator;
  readonly attributes: Readonly<Record<string, unknown>>;
  /** Empty where an optional one is left out. The captures of its subgraphs come last. */
  readonly inputs: readonly string[];
  /** Empty where nothing uses one. */
  readonly outputs: readonly string[];
}

export interface Graph {
  readonly inputs: readonly string[];
  /** The values of enclosing graphs that it reads. */
  readonly captures: readonly string[];
  readonly outputs: readonly string[];
  /** What the file says of the outputs. */
  readonly declared: readonly ValueInfoProto[];
  readonly steps: readonly Step[];
  /** Initializers, and the outputs of Constant nodes. */
  readonly stored: ReadonlyMap<string, Value>;
}

const knownVariants = new WeakMap<Graph, Map<string, Graph>>();

/** The graph with some of its initializers as further inputs. Plans are kept by graph, so each is made once. */
export function withInputs(graph: Graph, names: readonly string[]): Graph {
  if (names.length === 0) return graph;
  const variants = knownVariants.get(graph) ?? new Map<string, Graph>(), key = JSON.stringify(names);
  if (!variants.has(key)) {
    const stored = new Map(graph.stored.entries().filter(([name]) => !names.includes(name)));
    knownVariants.set(graph, variants.set(key, { ...graph, inputs: [...graph.inputs, ...names], stored }));
  }
  return variants.get(key) as Graph;
}

const knownLastUses = new WeakMap<Graph, ReadonlyMap<string, number>>();

/** For each value, the position of the last step that reads it; one past the end for an output. */
export function lastUses(graph: Graph): ReadonlyMap<string, number> {
  const known = knownLastUses.get(graph);
  if (known) return known;
  const { steps, outputs } = graph, last = new Map<string, number>();
  knownLastUses.set(graph, last);
  steps.forEach(({ inputs }, position) => inputs.forEach((name) => last.set(name, position)));
  for (const name of outputs) last.set(name, steps.length);
  last.delete("");
  return last;
}

/** The steps that the outputs need. */
export function liveSteps(steps: readonly Step[], outputs: readonly string[]): Step[] {
  const needed = new Set(outputs), live: Step[] = [];
  for (const step of steps.toReversed()) {
    if (!step.outputs.some((name) => name && needed.has(name))) continue;
    step.inputs.forEach((name) => needed.add(name));
    live.push(step);
  }
  return live.reverse();
}

/** Moves work on the file's tensors to just before its first use, into the same segment, where jit can fold it. */
export function withWeightWorkLast(steps: readonly Step[], given: readonly string[]): Step[] {
  const varying = new Set(given), firstUses = new Map<string, number>(), places = new Map<Step, number>();
  steps.forEach((step, position) => {
    if (!step.operator.isImpure && !step.inputs.some((name) => name && varying.has(name))) return;
    step.outputs.forEach((name) => varying.add(name));
    places.set(step, position);
  });
  const firstUse = (name: string) => name && firstUses.has(name) ? firstUses.get(name) as number : steps.length;
  for (const step of steps.toReversed()) {
    const place = places.get(step) ?? step.outputs.reduce((first, name) => Math.min(first, firstUse(name)), Infinity);
    places.set(step, place);
    for (const name of step.inputs) firstUses.set(name, Math.min(place, firstUse(name)));
  }
  return steps.toSorted((a, b) => Number(places.get(a)) - Number(places.get(b)));
}

/** For each value, the steps that read it and as which input. Hints do not count. */
export function usesOf(steps: readonly Step[]): Map<string, { step: Step; input: number; name: string }[]> {
  return Map.groupBy(
    steps.flatMap((step) =>
      step.inputs.slice(0, step.operator.hintsFrom).map((name, input) => ({ step, input, name }))
    ),
    (use) => use.name,
  );
}
