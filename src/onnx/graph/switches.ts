// A switch is a small input whose contents steer the graph, as `use_cache_branch` does a merged decoder's If. Taken as
// a known value, it becomes part of a plan's signature, and the plan need not stop to look at it.

import { isFloat } from "../../tensor/dtype.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { OnnxValueInfo } from "../interface.ts";
import type { Graph, Step } from "./graph.ts";
import { Known } from "./value.ts";

const mostElements = 8;
/** An input that takes more values, such as an offset into a stream, would cost a plan for each. */
const mostValues = 8;

function branchesOf({ type, attributes }: Step): Graph[] {
  return type === "If" ? [attributes.then_branch, attributes.else_branch] as Graph[] : [];
}

function controlInputs({ type, inputs, operator }: Step): string[] {
  const places = type === "If" ? [0] : operator.isPointwise ? [] : operator.settings ?? [];
  return places.map((place) => inputs[place]).filter(Boolean);
}

/** The values whose contents the graph needs, and could work out beforehand if it knew those that are `given`. */
function controlValues(graph: Graph, given: Iterable<string>): Set<string> {
  const knowable = new Set(["", ...given]), control = new Set<string>();
  for (const [name, value] of graph.stored) if (value instanceof Known) knowable.add(name);
  for (const { operator, inputs, outputs } of graph.steps) {
    const isKnowable = operator.isFree || (!operator.isImpure && inputs.every((name) => knowable.has(name)));
    if (isKnowable) outputs.forEach((name) => knowable.add(name));
  }
  for (const step of graph.steps.toReversed()) {
    const leadsOn = !step.operator.isFree && step.outputs.some((name) => name && control.has(name));
    const inBranches = branchesOf(step).flatMap((branch) => {
      const captures = branch.captures.filter((name) => knowable.has(name)), inner = controlValues(branch, captures);
      return captures.filter((name) => inner.has(name));
    });
    for (const name of [...leadsOn ? step.inputs : controlInputs(step), ...inBranches]) {
      if (knowable.has(name)) control.add(name);
    }
  }
  return control;
}

export class Switches {
  /** For each, the values that it has taken. */
  readonly #seen: Map<string, Set<string>>;

  constructor(graph: Graph, inputs: readonly OnnxValueInfo[]) {
    const names = inputs.filter(({ dtype, shape }) => !isFloat(dtype) && shape.length <= 1).map(({ name }) => name);
    const control = names.length > 0 ? controlValues(graph, names) : new Set();
    this.#seen = new Map(names.filter((name) => control.has(name)).map((name) => [name, new Set()]));
  }

  /** Whether what was given for an input is worth a look by `known`. One on a GPU could not be read without a wait. */
  includes(name: string, given: unknown): boolean {
    return this.#seen.has(name) && (!(given instanceof Tensor) || given.device === "cpu");
  }

  /** Undefined if it is too large, or has changed too often. */
  known(name: string, x: Tensor): Known | undefined {
    if (x.size > mostElements) return undefined;
    const value = Known.read(x, false), seen = this.#seen.get(name) as Set<string>;
    if (seen.add(value.contents.join()).size <= mostValues) return value;
    this.#seen.delete(name);
    return undefined;
  }
}
