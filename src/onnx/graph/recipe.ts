// How a trace came about, kept so that it can be had for other sizes. Each distinct step runs again if the forms of its
// inputs have changed, once for all the steps that repeated it. Where that gives other nodes, or tells apart two forms
// that were equal, the trace cannot serve.

import type { Fragment } from "../../graph/fragment.ts";
import type { Source } from "../../graph/node.ts";
import type { Trace } from "../../graph/trace.ts";
import { noteReplacement, type Resizing } from "../../jit/resizing.ts";
import { GabbroError } from "../../native/error.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { Evaluator } from "./evaluate.ts";
import { evidenceOf } from "./evidence.ts";
import { type Form, formOf, isSameForm, isSameKind, valueOfForm } from "./forms.ts";
import type { Step } from "./graph.ts";
import { type Outcome, outcomeOf, type Place } from "./outcome.ts";
import { Sequence } from "./sequence.ts";
import type { Value } from "./value.ts";

/** A distinct step. Forms go by their numbers. */
export interface Entry {
  readonly position: number;
  readonly step: Step;
  readonly place: Place;
  readonly inputs: readonly number[];
  readonly outputs: readonly number[];
  readonly fragment: Fragment | undefined;
}

interface Given {
  readonly form: number;
  /** Its place among jit's tensors, or else the tensor of the model that it was. */
  readonly tensor: number | Tensor | undefined;
}

export class Recipe {
  #isSpoilt = false;
  readonly #given: Given[] = [];
  #wanted: readonly number[] = [];
  readonly #steady = new Set<number>([0]);
  readonly #entries: Entry[] = [];
  /** For each of the trace's nodes: the position of its entry, and its own in that entry's fragment. */
  readonly #added: [entry: number, node: number][] = [];

  constructor(readonly evaluator: Evaluator, readonly forms: readonly Form[]) {}

  takes(value: Value, form: number, trace: Trace): void {
    const tensor = value instanceof Tensor ? value.traced ? trace.inputs.get(value)?.argument : value : undefined;
    if (value instanceof Sequence || (value as Tensor).masks) this.spoil();
    this.#given.push({ form, tensor });
  }

  gives(forms: readonly number[]): void {
    this.#wanted = forms;
  }

  /** For the form of something that no step makes, or that has steered the graph. */
  needsSteady(form: number): void {
    this.#steady.add(form);
  }

  add(step: Omit<Entry, "position">): Entry {
    const entry = { ...step, position: this.#entries.length };
    this.#entries.push(entry);
    return entry;
  }

  adds({ position }: Entry, nodes: readonly number[]): void {
    for (const node of nodes) this.#added.push([position, node]);
  }

  /** For a trace that has nodes of which it knows nothing. */
  spoil(): void {
    this.#isSpoilt = true;
  }

  get isSpoilt(): boolean {
    return this.#isSpoilt;
  }

  resize(values: readonly Value[], tensors: readonly Tensor[], scratch: Trace): Resizing | undefined {
    const old = this.forms, forms: Form[] = Array(old.length).fill(undefined), sources = new Map<Source, Source>();
    const settle = (number: number, form: Form): boolean => {
      if (forms[number] || number === 0) return isSameForm(forms[number], form);
      forms[number] = isSameForm(old[number], form) ? old[number] : form;
      return isSameKind(old[number], form);
    };
    const replace = (source: Source, by: Source) => noteReplacement(sources, source, by);
    for (const number of this.#steady) forms[number] = old[number];
    if (!this.#takesAlike(values, tensors) || !this.#given.every(({ form }, i) => settle(form, formOf(values[i])))) {
      return undefined;
    }

    const fragments: (Fragment | undefined)[] = [];
    for (const entry of this.#entries) {
      const { inputs, outputs, fragment: before } = entry;
      const now = inputs.every((number) => forms[number] === old[number])
        ? { outputs: outputs.map((number) => old[number]), fragment: before }
        : this.#again(entry, inputs.map((number) => forms[number]), scratch);
      if (!now || !outputs.every((number, i) => settle(number, now.outputs[i]))) return undefined;
      const { fragment } = now;
      if (fragment !== before && !(fragment && before?.resembles(fragment))) return undefined;
      if (fragment && !before?.captured.every((source, i) => replace(source, fragment.captured[i]))) return undefined;
      fragments.push(fragment);
    }
    const nodes = this.#added.map(([entry, node]) => (fragments[entry] as Fragment).nodes[node]);
    const result = this.#wanted.map((number) => valueOfForm(forms[number], scratch));
    return { nodes, sources, result, evidence: () => evidenceOf(this.#entries, forms, this.#wanted) };
  }

  #takesAlike(values: readonly Value[], tensors: readonly Tensor[]): boolean {
    const places = new Set<number>();
    return this.#given.every(({ tensor }, i) => {
      if (typeof tensor === "number") return places.add(tensor) && values[i] === tensors[tensor];
      return tensor ? values[i] === tensor : !(values[i] instanceof Tensor);
    }) && places.size === tensors.length;
  }

  /** A step that fails does so again in a new trace, which says where. */
  #again({ step, place, fragment }: Entry, inputs: readonly Form[], scratch: Trace): Outcome | undefined {
    try {
      return outcomeOf(step, inputs, place === "by size" && fragment ? "plan" : place, this.evaluator, scratch);
    } catch (error) {
      if (error instanceof GabbroError) return undefined;
      throw error;
    }
  }
}
