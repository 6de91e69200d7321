// Runs graphs as jitted plans, one for each set of input shapes. A graph is one plan unless a node has to look at
// the contents of a tensor, as NonZero does. Tracing finds such nodes; each then runs on its own, between two plans.

import { activeTrace } from "../../graph/trace.ts";
import type { Explanation } from "../../jit/explain.ts";
import { jit, type JitControls } from "../../jit/jit.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { FoldingEvaluator, lookUp, type Scope, scopeFor } from "./evaluate.ts";
import { type Graph, lastUses } from "./graph.ts";
import type { Store } from "./store.ts";
import { Known, NeedsContents, type Value } from "./value.ts";

/** For each stretch of a graph; the one unused for longest goes first. */
const mostPlans = 64;
/** A known value of at most this many elements is part of a plan's key by its contents, not by its identity. */
const mostKeyElements = 16;

interface Plan {
  readonly run: ((tensors: Tensor[]) => Record<number, Tensor>) & JitControls<[Tensor[]]>;
  /** The results that tracing settled, by position. */
  settled: (Value | undefined)[];
  /** Tables that were uploaded for this plan alone. */
  tables: Tensor[];
}

/** Steps that become one plan. */
interface Stretch {
  readonly from: number;
  readonly to: number;
  readonly inputs: readonly string[];
  readonly outputs: readonly string[];
  /** In order of last use. */
  readonly plans: Map<string, Plan>;
}

function stretchOf(graph: Graph, from: number, to: number): Stretch {
  const steps = graph.steps.slice(from, to), last = lastUses(graph);
  const made = new Set(steps.flatMap(({ outputs }) => outputs));
  const read = new Set(steps.flatMap(({ inputs }) => inputs));
  return {
    from,
    to,
    inputs: [...read.difference(made)].filter((name) => name && !graph.stored.has(name)),
    outputs: [...made].filter((name) => (last.get(name) ?? -1) >= to),
    plans: new Map(),
  };
}

function free({ run, tables }: Plan): void {
  run.dispose();
  for (const x of tables) x.dispose();
}

export class PlanningEvaluator extends FoldingEvaluator {
  /** For each graph, the stretch that begins at each position. An empty one stands for a node that runs on its own. */
  readonly #stretches = new Map<Graph, Map<number, Stretch>>();
  readonly #identities = new WeakMap<Value, number>();
  #identitiesGiven = 0;
  /** While it is set, each plan is also profiled. */
  explanations: Explanation[] | undefined;

  constructor(store: Store) {
    super("run", store, false);
  }

  override evaluate(graph: Graph, values: readonly Value[]): Value[] {
    if (activeTrace()) return super.evaluate(graph, values);
    const scope = scopeFor(graph, values);
    for (let position = 0; position < graph.steps.length;) position = this.advance(graph, scope, position);
    return graph.outputs.map((name) => lookUp(graph, scope, name) as Value);
  }

  /** Runs one plan, or one node that looks at contents, and returns the position after it. */
  advance(graph: Graph, scope: Scope, from: number): number {
    const stretches = this.#stretches.get(graph) ?? new Map<number, Stretch>();
    const stretch = stretches.get(from) ?? stretchOf(graph, from, graph.steps.length);
    this.#stretches.set(graph, stretches.set(from, stretch));
    if (stretch.to === from) {
      this.runSteps(graph, scope, from, from + 1);
      return from + 1;
    }
    const progress = { position: from };
    try {
      this.#runStretch(graph, stretch, scope, progress);
      return stretch.to;
    } catch (error) {
      if (!(error instanceof NeedsContents)) throw error;
      stretch.plans.forEach(free);
      for (const start of [from, progress.position]) stretches.set(start, stretchOf(graph, start, progress.position));
      return from;
    }
  }

  #runStretch(graph: Graph, stretch: Stretch, scope: Scope, progress: { position: number }): void {
    const { plans, inputs, outputs } = stretch;
    const values = inputs.map((name) => scope.get(name) as Value);
    const key = values.map((value) => this.#describe(value)).join(" ");
    const plan = plans.get(key) ?? this.#plan(graph, stretch, values, progress);
    const tensors = values.filter((value) => this.#varies(value));
    plans.delete(key);
    let results: Record<number, Tensor>;
    try {
      results = plan.run(tensors);
    } catch (error) {
      free(plan);
      throw error;
    }
    for (const [oldKey, old] of plans.entries().take(Math.max(0, plans.size + 1 - mostPlans))) {
      free(old);
      plans.delete(oldKey);
    }
    plans.set(key, plan);
    this.explanations?.push(plan.run.explain(tensors));
    outputs.forEach((name, i) => scope.set(name, plan.settled[i] ?? results[i]));
  }

  #plan(graph: Graph, stretch: Stretch, values: readonly Value[], progress: { position: number }): Plan {
    const fixed = values.map((value) => this.#varies(value) ? undefined : value);
    const run = jit((tensors: Tensor[]) => {
      const rest = [...tensors];
      const scope: Scope = new Map(stretch.inputs.map((name, i) => [name, fixed[i] ?? rest.shift() as Tensor]));
      try {
        this.runSteps(graph, scope, stretch.from, stretch.to, (position) => progress.position = position);
      } finally {
        plan.tables.push(...activeTrace()?.inputs.keys().filter((x) => !x.traced && !this.store.holds(x)) ?? []);
      }
      const results = stretch.outputs.map((name) => scope.get(name) as Value);
      plan.settled = results.map((value) => this.#varies(value) ? undefined : value);
      return Object.fromEntries(results.flatMap((value, i) => this.#varies(value) ? [[i, value]] : []));
    });
    const plan: Plan = { run, settled: [], tables: [] };
    return plan;
  }

  #varies(value: Value): value is Tensor {
    return value instanceof Tensor && !this.store.holds(value);
  }

  #describe(value: Value): string {
    const form = `${value.dtype}[${value.shape}]`;
    if (this.#varies(value)) return form;
    if (value instanceof Known && value.size <= mostKeyElements) return `${form}=${value.contents}`;
    if (!this.#identities.has(value)) this.#identities.set(value, this.#identitiesGiven++);
    return `#${this.#identities.get(value)}`;
  }

  dispose(): void {
    for (const stretches of this.#stretches.values()) for (const { plans } of stretches.values()) plans.forEach(free);
    this.#stretches.clear();
  }
}
