// Runs a graph under jit. It is one jitted function unless a node has to look at the contents of a tensor, as NonZero
// does. Tracing finds such nodes; each then runs on its own, between two segments.

import type { Trace } from "../../graph/trace.ts";
import type { Explanation } from "../../jit/explain.ts";
import { jit, type JitControls } from "../../jit/jit.ts";
import { Resizable } from "../../jit/resizing.ts";
import { modes, withMode } from "../../tensor/modes.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { Evaluator, lookUp, type Scope, scopeFor } from "./evaluate.ts";
import { type Graph, lastUses } from "./graph.ts";
import type { Recipe } from "./recipe.ts";
import { Sequence } from "./sequence.ts";
import { StepFacts, Tracer } from "./tracer.ts";
import { Known, NeedsContents, type Value } from "./value.ts";

/** jit tells tensors apart by their shapes, records by their contents, and functions by their identity. */
type Argument = Tensor | Pick<Known, "shape" | "dtype" | "contents"> | (() => Value);

/** A larger known value is passed by its identity. */
const mostComparedElements = 16;

const getters = new WeakMap<Value, () => Value>();

function valueOf(given: Argument): Value {
  if (typeof given === "function") return given();
  return given instanceof Tensor ? given : new Known(given.shape, given.dtype, given.contents);
}

function resizable(results: unknown, recipe: Recipe): Resizable {
  return new Resizable(results, ([given], ...rest) => recipe.resize((given as Argument[]).map(valueOf), ...rest));
}

interface Segment {
  /** The position after its last step. */
  readonly end: number;
  readonly inputs: readonly string[];
  readonly outputs: readonly string[];
  readonly run: ((given: Argument[]) => (Value | Value[])[]) & JitControls<[Argument[]]>;
}

export class JittedEvaluator extends Evaluator {
  /** For each graph, the segment that begins at each position. An empty one stands for a node that runs on its own. */
  readonly #segments = new Map<Graph, Map<number, Segment>>();
  readonly #facts = new StepFacts();
  /** The position of the step at which tracing last failed. */
  #failedAt = 0;
  /** While it is set, each segment is also profiled. */
  explanations: Explanation[] | undefined;

  override evaluate(graph: Graph, values: readonly Value[]): Value[] {
    if (modes.trace) return super.evaluate(graph, values);
    const scope = scopeFor(graph, values);
    for (let position = 0; position < graph.steps.length;) position = this.advance(graph, scope, position);
    return graph.outputs.map((name) => lookUp(graph, scope, name) as Value);
  }

  /** Runs one segment, or one node that looks at contents, and returns the position after it. */
  advance(graph: Graph, scope: Scope, from: number): number {
    const segments = this.#segments.get(graph) ?? new Map<number, Segment>();
    const { end, inputs, outputs, run } = segments.get(from) ?? this.#cut(graph, segments, from, graph.steps.length);
    if (end === from) {
      // A loop may make any number of brief runs.
      withMode("awaited", false, () => this.runSteps(graph, scope, from, from + 1));
      return from + 1;
    }
    try {
      const given = inputs.map((name) => this.#argumentFor(scope.get(name) as Value));
      const results = withMode("observer", undefined, () => run(given));
      results.forEach((value, i) => scope.set(outputs[i], Array.isArray(value) ? Sequence.of(value) : value));
      this.explanations?.push(run.explain(given));
      return end;
    } catch (error) {
      if (!(error instanceof NeedsContents)) throw error;
      for (const start of [from, this.#failedAt]) this.#cut(graph, segments, start, this.#failedAt);
      return from;
    }
  }

  #cut(graph: Graph, segments: Map<number, Segment>, from: number, end: number): Segment {
    const steps = graph.steps.slice(from, end), last = lastUses(graph);
    const made = new Set(steps.flatMap(({ outputs }) => outputs)),
      read = new Set(steps.flatMap(({ inputs }) => inputs));
    const inputs = [...read.difference(made)].filter((name) => name && !graph.stored.has(name));
    const outputs = [...made].filter((name) => (last.get(name) ?? -1) >= end);
    const trace = (given: Argument[]) => {
      return this.#trace(graph, [from, end], new Map(inputs.map((name, i) => [name, valueOf(given[i])])), outputs);
    };
    const segment = { end, inputs, outputs, run: jit(trace) as Segment["run"] };
    segments.get(from)?.run.dispose();
    this.#segments.set(graph, segments.set(from, segment));
    return segment;
  }

  #trace(graph: Graph, range: [number, number], given: Scope, wanted: readonly string[]): unknown {
    const tracer = new Tracer(this, this.#facts, modes.trace as Trace), { recipe } = tracer;
    try {
      const results = tracer.run(graph, range, given, wanted).map(Sequence.asResult);
      return recipe.isSpoilt ? results : resizable(results, recipe);
    } finally {
      this.#failedAt = tracer.failedAt;
    }
  }

  /** A weight that a subgraph reads is hidden from jit's arguments, so that the work on it is folded. */
  #argumentFor(value: Value): Argument {
    if (value instanceof Sequence && value !== Sequence.unseen) return this.#argumentFor(Sequence.unseen);
    if (value instanceof Tensor && !this.tensors.all.has(value)) return value;
    if (value instanceof Known && value.size <= mostComparedElements) {
      return { shape: value.shape, dtype: value.dtype, contents: value.contents };
    }
    const getter = getters.get(value) ?? (() => value);
    getters.set(value, getter);
    return getter;
  }

  dispose(): void {
    for (const segments of this.#segments.values()) for (const { run } of segments.values()) run.dispose();
    this.#segments.clear();
  }
}
