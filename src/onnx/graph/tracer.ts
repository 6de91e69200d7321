// Adds a graph's steps to a trace. Few of them run: a step that is given the forms that another of its kind was, as in
// an earlier block of the model, repeats that one's nodes.

import type { Trace, TraceValue } from "../../graph/trace.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { type Evaluator, invoke, locate } from "./evaluate.ts";
import { formOf, FormTable, TensorForm } from "./forms.ts";
import type { Graph, Step } from "./graph.ts";
import { kindOf } from "./kinds.ts";
import { outcomeOf } from "./outcome.ts";
import { type Entry, Recipe } from "./recipe.ts";
import { Known, NeedsContents, type Value } from "./value.ts";

/** What tracing has shown about a model's steps, and holds for all sizes. */
export class StepFacts {
  /** A later step needs the contents of their results. */
  readonly neededOnHost: Set<Step> = new Set();
  readonly #kinds = new Map<Step, number>();
  readonly #numbers = new Map<string, number>();

  /** The same for steps that do the same. */
  kindOf(step: Step, values: () => (Value | undefined)[]): number {
    let kind = this.#kinds.get(step);
    if (kind !== undefined) return kind;
    const text = kindOf(step, values());
    this.#numbers.set(text, kind = this.#numbers.get(text) ?? this.#numbers.size);
    this.#kinds.set(step, kind);
    return kind;
  }
}

/** A value of the graph in this trace. */
interface Held {
  /** Its number in the table of forms. */
  readonly form: number;
  /** A tensor of the model becomes an input of the trace only when a step reads it. */
  readonly tensor?: TraceValue | Tensor;
  /** The step that made it, if it is a tensor that follows from known values alone, and so could be known too. */
  readonly deferredBy?: Step;
}

const absent: Held = { form: 0 };

interface Frame {
  readonly graph: Graph;
  readonly held: Map<string, Held>;
}

export class Tracer {
  /** The position of the step that failed. */
  failedAt = 0;
  readonly #table = new FormTable();
  readonly recipe: Recipe;
  readonly #entries = new Map<string, Entry>();
  /** So that what each block works out alike, such as its positions, is added once. */
  readonly #lastUses = new Map<Entry, readonly (TraceValue | undefined)[]>();

  constructor(readonly evaluator: Evaluator, readonly facts: StepFacts, readonly trace: Trace) {
    this.recipe = new Recipe(evaluator, this.#table.forms);
  }

  /** Runs the steps from `from` up to `to` on the values that are given by name, and returns those that are wanted. */
  run(
    graph: Graph,
    [from, to]: readonly [number, number],
    given: ReadonlyMap<string, Value>,
    wanted: readonly string[],
  ): Value[] {
    const frame = { graph, held: new Map(given.entries().map(([name, value]) => [name, this.#hold(value)])) };
    for (const [name, value] of given) this.recipe.takes(value, this.#read(frame, name).form, this.trace);
    this.#runSteps(frame, from, to);
    const results = wanted.map((name) => this.#read(frame, name));
    this.recipe.gives(results.map(({ form }) => form));
    return results.map((held) => this.#valueOf(held) as Value);
  }

  #runSteps(frame: Frame, from: number, to: number): void {
    for (let position = from; position < to; position++) {
      const step = frame.graph.steps[position];
      try {
        this.#runStep(frame, step);
      } catch (error) {
        this.failedAt = position;
        throw locate(this.evaluator.op, step, error);
      }
    }
  }

  #runStep(frame: Frame, step: Step): void {
    const inputs = step.inputs.map((name) => this.#read(frame, name));
    try {
      const results = this.#branch(step, inputs) ?? this.#repeated(step, inputs) ?? this.#direct(step, inputs);
      step.outputs.forEach((name, i) => name && frame.held.set(name, results[i]));
    } catch (error) {
      if (!(error instanceof NeedsContents && this.#makeKnown(frame, step))) throw error;
      this.#runStep(frame, step);
    }
  }

  /** The steps of an If whose condition is known count as the graph's own. */
  #branch({ type, attributes, inputs: names, outputs }: Step, inputs: readonly Held[]): Held[] | undefined {
    const condition = type === "If" && this.#table.forms[inputs[0]?.form];
    if (!(condition instanceof Known) || condition.size !== 1) return undefined;
    const graph = (condition.contents[0] ? attributes.then_branch : attributes.else_branch) as Graph;
    if (graph.inputs.length > 0 || graph.outputs.length < outputs.length) return undefined;
    const settled = ({ form, tensor }: Held): Held => ({ form, tensor });
    const held = new Map(graph.captures.map((name) => [name, settled(inputs[names.lastIndexOf(name)])]));
    this.recipe.needsSteady(inputs[0].form);
    this.#runSteps({ graph, held }, 0, graph.steps.length);
    return graph.outputs.map((name) => settled(this.#read({ graph, held }, name)));
  }

  #repeated(step: Step, inputs: readonly Held[]): Held[] | undefined {
    const isMasked = inputs.some(({ tensor }) => tensor instanceof Tensor && tensor.masks);
    const entry = !isMasked && this.#entryFor(step, inputs);
    if (!entry) return undefined;
    const { fragment, outputs } = entry;
    if (!fragment) return outputs.map((form) => ({ form }));
    const values = inputs.map((held) => this.#traced(held));
    this.recipe.adds(entry, fragment.addTo(this.evaluator.op, this.trace, values, this.#lastUses.get(entry)));
    this.#lastUses.set(entry, values);
    const isDeferred = !step.operator.isImpure && inputs.every(({ tensor, deferredBy }) => !tensor || deferredBy);
    return outputs.map((form, i) => {
      const tensor = values[fragment.outputs[i]];
      return { form, tensor, deferredBy: tensor && isDeferred ? step : undefined };
    });
  }

  #entryFor(step: Step, held: readonly Held[]): Entry | undefined {
    const { facts, evaluator } = this, table = this.#table, inputs = held.map(({ form }) => form);
    const place = facts.neededOnHost.has(step) ? "host" : "by size";
    const key = `${facts.kindOf(step, () => held.map((each) => this.#valueOf(each)))} ${place} ${inputs}`;
    const earlier = this.#entries.get(key);
    if (earlier) return earlier;
    const outcome = outcomeOf(step, inputs.map((form) => table.forms[form]), place, evaluator, this.trace);
    if (!outcome) return undefined;
    const outputs = outcome.outputs.map((form) => table.numberOf(form));
    const entry = this.recipe.add({ step, place, inputs, outputs, fragment: outcome.fragment });
    // Each random step has draws of its own.
    if (!step.operator.isImpure) this.#entries.set(key, entry);
    return entry;
  }

  /** For a step with sequences or padding masks, or one that leaves the device. */
  #direct(step: Step, inputs: readonly Held[]): Held[] {
    this.recipe.spoil();
    return invoke(step, inputs.map((held) => this.#valueOf(held)), this.evaluator).map((value) => this.#hold(value));
  }

  /** Works out a step's deferred inputs on the host, now and in later traces. False if that has changed none. */
  #makeKnown(frame: Frame, { inputs }: Step): boolean {
    const makersOf = (names: readonly string[]) => names.flatMap((name) => frame.held.get(name)?.deferredBy ?? []);
    const due = makersOf(inputs), makers = new Set(due);
    for (const maker of makers) for (const earlier of makersOf(maker.inputs)) makers.add(earlier);
    for (const step of makers.size > 0 ? frame.graph.steps : []) {
      if (!makers.has(step)) continue;
      this.facts.neededOnHost.add(step);
      this.#runStep(frame, step);
    }
    return makersOf(inputs).length < due.length;
  }

  #read({ graph, held }: Frame, name: string): Held {
    if (!name) return absent;
    const earlier = held.get(name);
    if (earlier) return earlier;
    const stored = this.#hold(graph.stored.get(name));
    this.recipe.needsSteady(stored.form);
    held.set(name, stored);
    return stored;
  }

  #hold(value: Value | undefined): Held {
    const form = this.#table.numberOf(formOf(value));
    if (!(value instanceof Tensor)) return { form };
    if (!value.traced || value.masks) return { form, tensor: value };
    return { form, tensor: this.trace.valueOf(this.evaluator.op, value, value.device) };
  }

  #traced({ tensor }: Held): TraceValue | undefined {
    return tensor instanceof Tensor ? this.trace.valueOf(this.evaluator.op, tensor, tensor.device) : tensor;
  }

  #valueOf({ form: number, tensor }: Held): Value | undefined {
    const form = this.#table.forms[number];
    if (!(form instanceof TensorForm)) return form;
    return tensor instanceof Tensor ? tensor : this.trace.tensor(tensor as TraceValue, form.layout);
  }
}
