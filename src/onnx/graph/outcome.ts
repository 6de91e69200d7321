// What a step does with values of given forms. It runs on placeholders, in a trace of its own, so the outcome holds for
// any values of those forms.

import { Fragment } from "../../graph/fragment.ts";
import { Trace, type TraceValue } from "../../graph/trace.ts";
import { sizeOf } from "../../tensor/layout.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { type Evaluator, invoke, type Values } from "./evaluate.ts";
import { type Form, formOf, TensorForm, valueOfForm } from "./forms.ts";
import type { Step } from "./graph.ts";
import { Sequence } from "./sequence.ts";
import { longestShapeList, shapeArithmetic } from "./shape_arithmetic.ts";
import { type Known, NeedsContents } from "./value.ts";

export interface Outcome {
  readonly outputs: readonly Form[];
  /** Undefined if all its results are known. */
  readonly fragment: Fragment | undefined;
}

/**
 * Where to work out a step whose inputs are all known. A number or a short list may be part of a shape, and belongs on
 * the host. A mask or a range is quicker to leave to the plan.
 */
export type Place = "host" | "plan" | "by size";

/** Undefined if it cannot be kept apart from its values. New constants go to `outer`. */
export function outcomeOf(
  step: Step,
  inputs: readonly Form[],
  place: Place,
  evaluator: Evaluator,
  outer: Trace,
): Outcome | undefined {
  const traced = (run: (values: Values) => Values) => tracedOutcome(inputs, run, evaluator, new Trace(outer));
  const inPlan = () => traced((values) => invoke(step, values, evaluator));
  if (inputs.some((form) => form instanceof Sequence)) return undefined;
  if (step.operator.isImpure || inputs.some((form) => form instanceof TensorForm)) return inPlan();

  const known = inputs as readonly (Known | undefined)[], list = shapeArithmetic(step, known);
  if (list) return { outputs: [list], fragment: undefined };
  if (place !== "host" && !known.every((value) => !value || value.isConstant)) {
    try {
      const outcome = inPlan();
      if (place === "plan" || outcome?.outputs.some((form) => belongsInPlan(step, form))) return outcome;
    } catch (error) {
      if (!(error instanceof NeedsContents)) throw error;
    }
  }
  return traced((values) => evaluator.runStep(step, values));
}

function belongsInPlan({ type }: Step, form: Form): boolean {
  const shape = form instanceof TensorForm ? form.layout.shape : [];
  return sizeOf(shape) > (shape.length === 1 && type !== "Range" ? longestShapeList : 1);
}

function tracedOutcome(
  inputs: readonly Form[],
  run: (values: Values) => Values,
  { op, device }: Evaluator,
  trace: Trace,
): Outcome | undefined {
  const values = inputs.map((form) => valueOfForm(form, trace));
  const ends = (all: Values): (TraceValue | undefined)[] =>
    all.map((value) => value instanceof Tensor ? trace.valueOf(op, value, device) : undefined);
  const given = ends(values), results = trace.record(() => run(values));
  if (results.some((value) => value instanceof Sequence)) return undefined;
  if (trace.nodes.length === 0 && !results.some((value) => value instanceof Tensor)) {
    return { outputs: results as readonly Form[], fragment: undefined };
  }
  const fragment = Fragment.of(trace, device, given, ends(results));
  return fragment && { outputs: results.map(formOf), fragment };
}
