// Turns the steps of a graph into ordinary ops. A step whose inputs are all known is run at once, on the CPU and
// outside any trace.

import { GabbroError } from "../../native/error.ts";
import { persistent } from "../../ops/create.ts";
import { reshape } from "../../ops/shape.ts";
import { shown } from "../../tensor/arguments.ts";
import { withMode } from "../../tensor/modes.ts";
import { tidy } from "../../tensor/scope.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { type Graph, lastUses, type Step } from "./graph.ts";
import type { ModelTensors } from "./model_tensors.ts";
import { Call, type Evaluation } from "./operator.ts";
import { Sequence } from "./sequence.ts";
import { shapeArithmetic } from "./shape_arithmetic.ts";
import { Known, NeedsContents, type Value } from "./value.ts";

/** The values that a graph has made so far, or been given. */
export type Scope = Map<string, Value>;
export type Values = readonly (Value | undefined)[];

/** A larger result, such as the mask of a long sequence, is cheaper to compute on the device than to keep. */
const mostFoldedElements = 2 ** 16;

/** An error that already names its node. */
const located = new WeakSet<object>();

export function locate(op: string, { type, name, outputs }: Step, error: unknown): unknown {
  if (!(error instanceof Error) || located.has(error)) return error;
  const message = `${op}: in the ${type} node ${shown(name || outputs.find(Boolean))}: ${error.message}`;
  const code = error instanceof GabbroError ? error.code : "invalid_graph";
  const named = error instanceof NeedsContents
    ? new NeedsContents(message)
    : new GabbroError(code, message, { cause: error });
  located.add(named);
  return named;
}

export function invoke(step: Step, values: Values, evaluation: Evaluation): (Value | undefined)[] {
  if (values.includes(Sequence.unseen)) throw new NeedsContents();
  const call = new Call(step, values, evaluation);
  const results = [step.operator.run(call, step.attributes as never)].flat();
  return step.outputs.map((name, i) => name ? results[i] ?? call.refuse(`output ${i}`) : undefined);
}

/** The results of steps that read only small constants, which every trace would otherwise work out again. */
const constantResults = new WeakMap<Step, { sources: Values; results: Values }>();

/** Evaluates with ordinary ops, so gradients reach the weights. */
export class Evaluator implements Evaluation {
  constructor(readonly op: string, readonly tensors: ModelTensors, readonly training: boolean) {}

  get device(): string {
    return this.tensors.device;
  }

  tensor(value: Value): Tensor {
    if (value instanceof Tensor) return value;
    if (value instanceof Sequence) throw new GabbroError("unsupported", `${this.op}: an output cannot be a sequence`);
    return value.asNumber(this.device) ?? (value.isConstant ? this.tensors.upload(value) : value.upload(this.device));
  }

  isStatistic(x: Tensor): boolean {
    return this.tensors.statistics.has(x);
  }

  evaluate(graph: Graph, values: readonly Value[]): Value[] {
    const scope = scopeFor(graph, values);
    this.runSteps(graph, scope, 0, graph.steps.length);
    return graph.outputs.map((name) => lookUp(graph, scope, name) as Value);
  }

  /** Frees each tensor that these steps make as soon as the graph is done with it. */
  runSteps(graph: Graph, scope: Scope, from: number, to: number): void {
    const last = lastUses(graph), made = new Set<string>();
    for (let position = from; position < to; position++) {
      const step = graph.steps[position];
      try {
        this.runStep(step, step.inputs.map((name) => lookUp(graph, scope, name))).forEach((value, i) => {
          if (value) scope.set(step.outputs[i], value);
          if (value instanceof Tensor) made.add(step.outputs[i]);
        });
      } catch (error) {
        throw locate(this.op, step, error);
      }
      for (const name of step.inputs) {
        if (last.get(name) === position && made.has(name)) (scope.get(name) as Tensor).dispose();
      }
    }
  }

  /** Every tensor that it returns is new, so that it can be freed on its own. */
  runStep(step: Step, values: Values): Values {
    const isKnown = !step.operator.isImpure && values.every((value) => !value || value instanceof Known);
    return (isKnown && this.#runKnown(step, values)) || tidy(() =>
      invoke(step, values, this).map((value, i, all) => {
        if (!(value instanceof Tensor)) return value;
        const isShared = values.includes(value) || all.indexOf(value) < i || this.tensors.all.has(value);
        return isShared ? reshape(value, value.shape) : value;
      })
    );
  }

  /** Undefined if a result is too large. */
  #runKnown(step: Step, values: Values): Values | undefined {
    const list = shapeArithmetic(step, values), earlier = constantResults.get(step);
    if (list) return [list];
    if (earlier?.sources.every((source, i) => source === values[i])) return earlier.results;
    const isConstant = !earlier && values.every((value) => !value || (value as Known).isConstant);
    const compute = () => {
      const made = invoke(step, values, new HostEvaluator(this.op, this.tensors, false));
      return made.some((value) => value && value.size > mostFoldedElements) ? undefined : made.map((value) => {
        if (value instanceof Tensor) return Known.read(value, isConstant);
        return value && new Known(value.shape, value.dtype, (value as Known).contents, isConstant);
      });
    };
    // The results are read at once, so handing the work to the queue's thread would only add two waits.
    const results = withMode("queued", false, () => persistent(compute));
    if (results && isConstant) constantResults.set(step, { sources: values, results });
    return results;
  }
}

class HostEvaluator extends Evaluator {
  override get device(): string {
    return "cpu";
  }

  override tensor(value: Value): Tensor {
    return value instanceof Known ? value.upload("cpu") : super.tensor(value);
  }
}

export function scopeFor({ inputs, captures }: Graph, values: readonly Value[]): Scope {
  const names = [...inputs, ...captures];
  if (names.length === values.length) return new Map(names.map((name, i) => [name, values[i]]));
  throw new GabbroError(
    "invalid_graph",
    `its subgraph takes ${inputs.length} inputs, not ${values.length - captures.length}`,
  );
}

export function lookUp(graph: Graph, scope: Scope, name: string): Value | undefined {
  return scope.get(name) ?? graph.stored.get(name);
}
