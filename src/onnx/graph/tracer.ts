// Adds a graph's steps to a trace, which has to be done for each new size. Few of them run: a step that is given the
// forms that another of its kind was, in an earlier block or for an earlier size, repeats that one's nodes.

import { Fragment } from "../../graph/fragment.ts";
import type { Trace, TraceValue } from "../../graph/trace.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { type Evaluator, invoke, locate, type Values } from "./evaluate.ts";
import { absent, type Form, Forms, Recent } from "./forms.ts";
import type { Graph, Step } from "./graph.ts";
import { kindOf } from "./kinds.ts";
import { Sequence } from "./sequence.ts";
import { longestShapeList, shapeArithmetic } from "./shape_arithmetic.ts";
import { Known, NeedsContents, type Value } from "./value.ts";

/** A step with its values numbered. Slot 0 stands for any that is left out. */
interface Task {
  readonly step: Step;
  readonly inputs: readonly number[];
  readonly outputs: readonly number[];
  /** 0 until it has first been reached. */
  kind: number;
  /** A later step needs its result's contents. */
  isNeededOnHost: boolean;
}

/** What a step did. */
interface Outcome {
  readonly kind: number;
  readonly inputs: readonly Form[];
  readonly outputs: readonly Form[];
  /** Undefined if all its results are known. */
  readonly fragment: Fragment | undefined;
  /** The constants of the one trace for which it holds, if it reads any. */
  readonly constants: readonly Tensor[] | undefined;
}

/** The values of one pass over a graph, by slot. */
interface Pass {
  readonly trace: Trace;
  readonly forms: Form[];
  readonly traced: (TraceValue | undefined)[];
  /** The tensors that have contents, such as weights. */
  readonly real: (Tensor | undefined)[];
}

export class Tracer {
  /** The position of the step that failed last. */
  failedAt = 0;
  readonly #evaluator: Evaluator;
  readonly #slots = new Map<string, number>([["", 0]]);
  readonly #tasks: readonly Task[];
  /** By slot: the step that makes it, or else the file's tensor and the form of that or of its known value. */
  readonly #makers: number[] = [];
  readonly #stored: (Tensor | undefined)[];
  readonly #storedForms: Form[];
  readonly #kinds = new Map<string, number>();
  readonly #forms = new Forms();
  readonly #outcomes = new Recent<number, Outcome>();
  #lastConstants: readonly Tensor[] | undefined;

  constructor(evaluator: Evaluator, graph: Graph) {
    this.#evaluator = evaluator;
    const slots = this.#slots;
    const slotOf = (name: string) => slots.get(name) ?? slots.set(name, slots.size).size - 1;
    [...graph.inputs, ...graph.captures, ...graph.outputs].forEach(slotOf);
    this.#tasks = graph.steps.map((step, position) => {
      const inputs = step.inputs.map(slotOf), outputs = step.outputs.map(slotOf);
      for (const slot of outputs) this.#makers[slot] = position;
      return { step, inputs, outputs, kind: 0, isNeededOnHost: false };
    });
    const stored = Array.from(slots.keys(), (name) => graph.stored.get(name));
    this.#stored = stored.map((value) => value instanceof Tensor ? value : undefined);
    this.#storedForms = stored.map((value) => value ? this.#forms.of(value) : absent);
  }

  /** Runs the steps from `from` up to `to` on the values that are given by name, and returns those that are wanted. */
  run(
    trace: Trace,
    [from, to]: readonly [number, number],
    names: readonly string[],
    given: readonly Value[],
    wanted: readonly string[],
  ): Value[] {
    // A loop's body is run many times in one trace.
    if (trace.constants !== this.#lastConstants) for (const table of [this.#forms, this.#outcomes]) table.age();
    this.#lastConstants = trace.constants;
    const traced = Array(this.#stored.length).fill(undefined);
    const pass: Pass = { trace, forms: this.#storedForms.slice(), traced, real: this.#stored.slice() };
    names.forEach((name, i) => this.#put(pass, this.#slots.get(name) as number, given[i], false));
    let position = from;
    try {
      for (; position < to; position++) if (!this.#repeat(pass, this.#tasks[position])) this.#perform(pass, position);
    } catch (error) {
      this.failedAt = position;
      throw locate(this.#evaluator.op, this.#tasks[position].step, error);
    }
    return wanted.map((name) => this.#valueAt(pass, this.#slots.get(name) as number) as Value);
  }

  #put({ trace, forms, traced, real }: Pass, slot: number, value: Value | undefined, isDeferred: boolean): void {
    if (slot === 0 || !value) return;
    const x = value instanceof Tensor ? value : undefined;
    real[slot] = x?.traced ? undefined : x;
    traced[slot] = x?.traced && trace.valueOf(this.#evaluator.op, x, x.device);
    forms[slot] = this.#forms.of(value, isDeferred);
  }

  /** A real tensor becomes an input of the trace when a step first reads it. */
  #tracedAt({ trace, traced, real }: Pass, slot: number): TraceValue | undefined {
    const x = real[slot];
    return traced[slot] ??= x && trace.valueOf(this.#evaluator.op, x, x.device);
  }

  #valueAt({ trace, forms, traced, real }: Pass, slot: number): Value | undefined {
    const { layout, value } = forms[slot];
    return layout ? real[slot] ?? trace.tensor(traced[slot] as TraceValue, layout) : value;
  }

  /** Whether an earlier outcome has served. */
  #repeat(pass: Pass, task: Task): boolean {
    const { inputs, outputs, kind } = task, { forms, traced, trace } = pass;
    const outcome = this.#outcomes.get(keyOf(task, forms));
    if (outcome?.kind !== kind || outcome.inputs.length !== inputs.length) return false;
    for (let i = 0; i < inputs.length; i++) if (outcome.inputs[i] !== forms[inputs[i]]) return false;
    const { fragment, constants } = outcome;
    if (fragment) {
      const values = inputs.map((slot) => this.#tracedAt(pass, slot));
      if (!fragment.accepts(values) || (constants && constants !== trace.constants)) return false;
      fragment.addTo(this.#evaluator.op, trace, values);
      for (let i = 0; i < outputs.length; i++) if (outputs[i] > 0) traced[outputs[i]] = values[fragment.outputs[i]];
    }
    for (let i = 0; i < outputs.length; i++) forms[outputs[i]] = outcome.outputs[i];
    return true;
  }

  #perform(pass: Pass, position: number): void {
    const task = this.#tasks[position], { step, inputs, outputs } = task, { trace, forms } = pass;
    const values = inputs.map((slot) => this.#valueAt(pass, slot)), firstNode = trace.nodes.length;
    if (task.kind === 0) {
      const kind = `${kindOf(step, values)} ${task.isNeededOnHost}`;
      task.kind = this.#kinds.get(kind) ?? this.#kinds.set(kind, this.#kinds.size + 1).size;
      if (this.#repeat(pass, task)) return;
    }
    let results: Values;
    try {
      results = this.#resultsOf(task, values, trace);
    } catch (error) {
      trace.nodes.length = firstNode;
      if (error instanceof NeedsContents && this.#workOutInputs(pass, task)) return this.#perform(pass, position);
      throw error;
    }
    const isPure = !step.operator.isImpure && ![...values, ...results].some((value) => value instanceof Sequence);
    const isDeferred = isPure && inputs.every((slot) => !forms[slot].layout || forms[slot].isDeferred);
    outputs.forEach((slot, i) => this.#put(pass, slot, results[i], isDeferred));
    if (isPure) this.#remember(pass, task, firstNode, results.some((value) => value instanceof Tensor));
  }

  /** What follows from shapes alone is known if it is short. A mask or a range is quicker to leave to the plan. */
  #resultsOf({ step, isNeededOnHost }: Task, values: Values, trace: Trace): Values {
    const evaluator = this.#evaluator, firstNode = trace.nodes.length;
    if (step.operator.isImpure || !values.every((value) => !value || value instanceof Known)) {
      return invoke(step, values, evaluator);
    }
    const list = shapeArithmetic(step, values);
    if (list) return [list];
    if (!isNeededOnHost && !values.every((value) => !value || value.isConstant)) {
      try {
        const results = invoke(step, values, evaluator);
        if (results.some((value) => value instanceof Tensor && value.size > longestShapeList)) return results;
      } catch (error) {
        if (!(error instanceof NeedsContents)) throw error;
      }
      trace.nodes.length = firstNode;
    }
    return evaluator.runStep(step, values);
  }

  /** Makes a step's deferred inputs known, now and in later traces. False if that has changed none. */
  #workOutInputs(pass: Pass, { inputs }: Task): boolean {
    const isDeferred = (slot: number) => pass.forms[slot].isDeferred;
    const due = inputs.filter(isDeferred), makers = new Set(due.map((slot) => this.#makers[slot]));
    for (const position of makers) {
      for (const slot of this.#tasks[position].inputs) if (isDeferred(slot)) makers.add(this.#makers[slot]);
    }
    for (const position of [...makers].sort((a, b) => a - b)) {
      Object.assign(this.#tasks[position], { kind: 0, isNeededOnHost: true });
      this.#perform(pass, position);
    }
    return !due.every(isDeferred);
  }

  #remember(pass: Pass, task: Task, firstNode: number, makesTensors: boolean): void {
    const { trace, forms } = pass, { device, tensors } = this.#evaluator, ends = [task.inputs, task.outputs];
    let constants: Outcome["constants"], fragment: Fragment | undefined;
    const capturable = ({ origin }: TraceValue) => {
      const x = origin.kind === "input" ? origin.tensor : undefined;
      if (!x || tensors.isUpload(x)) return x;
      return (constants = trace.constants).includes(x) ? x : undefined;
    };
    if (makesTensors || trace.nodes.length > firstNode) {
      const [inputs, outputs] = ends.map((slots) => slots.map((slot) => this.#tracedAt(pass, slot)));
      fragment = Fragment.cut(trace, firstNode, device, [inputs, outputs], capturable);
      if (!fragment) return;
    }
    const [inputs, outputs] = ends.map((slots) => slots.map((slot) => forms[slot]));
    this.#outcomes.set(keyOf(task, forms), { kind: task.kind, inputs, outputs, fragment, constants });
  }
}

/** A hash of 30 bits, which engines keep as a small integer. */
function keyOf({ kind, inputs }: Task, forms: readonly Form[]): number {
  let hash = kind;
  for (let i = 0; i < inputs.length; i++) hash = Math.imul(hash, 0x9e3779b1) + forms[inputs[i]].id | 0;
  return hash & 0x3fffffff;
}
