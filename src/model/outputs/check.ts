// Traces a model on stand-ins, so that `compile` can refuse an output that its loss or a metric cannot read.

import { copy, filled } from "../../graph/dispatch.ts";
import { Trace } from "../../graph/trace.ts";
import { hasOpenAxis } from "../../nn/probe.ts";
import { inFormOf, listOf, type SymbolicTensor } from "../../nn/symbolic.ts";
import { withMode, withModes } from "../../tensor/modes.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { withLastAxis } from "../labelled_output.ts";
import { connect, type Graph } from "../network.ts";
import type { Objective } from "../objective.ts";
import { firstThatWorks } from "../rehearsal.ts";
import { Analysis } from "./analysis.ts";
import { type Derived, scores } from "./facts.ts";
import { unbounded } from "./interval.ts";
import { kindOf, UnclearOutput } from "./kind.ts";
import { probabilitiesByTrial } from "./trials.ts";

const batch = 3;
/** For open axes. The next is tried if a layer refuses one. */
const openSizes = [8, 64, 2048];

/** The part of the graph from its last layers with weights on. What came before them seldom matters. */
function headOf({ inputs, outputs }: Graph): Graph {
  const starts = new Set<SymbolicTensor>(), needed = new Set(listOf(outputs));
  for (const value of needed) {
    const source = inputs.includes(value) ? undefined : value.source;
    if (!source) starts.add(value);
    else {for (const x of listOf(source.inputs)) {
        (source.layer.allWeights().length > 0 && !source.layer.isOp ? starts : needed).add(x);
      }}
  }
  return connect("compile", [...starts], outputs);
}

function applied({ inputs, steps, outputs }: Graph, standIns: readonly Tensor[]): Tensor[] {
  const values = new Map(inputs.map((x, i) => [x, standIns[i]]));
  const valuesOf = (form: Graph["outputs"]) => listOf(form).map((each) => values.get(each) as Tensor);
  for (const step of steps) {
    const results = step.layer.apply(inFormOf(step.inputs, valuesOf(step.inputs)), { training: step.training });
    for (const [i, y] of listOf(results).entries()) if (!values.has(step.outputs[i])) values.set(step.outputs[i], y);
  }
  return valuesOf(outputs);
}

/** What `inspect` makes of the traced outputs, or undefined if the layers refuse the stand-ins, which `fit` will tell. */
function traced<Result>(
  graph: Graph,
  device: string,
  given: Derived,
  inspect: (outputs: Tensor[], analysis: Analysis) => Result,
): Result | undefined {
  const trace = new Trace(), { inputs } = graph;
  const standInsOf = (size: number) =>
    inputs.map(({ shape, dtype }) => {
      return copy("compile", filled("compile", [batch, ...shape.map((each) => each ?? size)], 0, dtype, device));
    });
  const run = (): Result | undefined => {
    const sizes = inputs.some(hasOpenAxis) ? openSizes : openSizes.slice(0, 1);
    const found = firstThatWorks(
      sizes.map(standInsOf),
      (standIns) => ({ standIns, outputs: applied(graph, standIns) }),
    );
    return found && inspect(found.outputs, new Analysis(trace, found.standIns, given));
  };
  try {
    return withModes({ probing: true, taping: false, observer: undefined, device }, () => trace.record(run));
  } finally {
    for (const constant of trace.constants) constant.dispose();
  }
}

function isClear(output: Tensor, analysis: Analysis): boolean {
  return (["classes", "binary"] as const).every((task) => typeof kindOf(analysis.analyze(output), task) === "string");
}

/** Whether a loss or a metric needs to know may depend on the form of the target, so both are tried. */
function refusalOf(objective: Objective, index: number, output: Tensor, analysis: Analysis): UnclearOutput | undefined {
  const { shape, device } = output, rows = withLastAxis(shape).slice(0, -1);
  let refusal: UnclearOutput | undefined;
  for (const target of [filled("compile", shape, 0, "f32", device), filled("compile", rows, 0, "i32", device)]) {
    try {
      objective.evaluateOutput("compile", index, output, target, analysis);
      return undefined;
    } catch (error) {
      // Any other error is about a target that was only a guess.
      if (error instanceof UnclearOutput) refusal ??= error;
    }
  }
  return refusal;
}

export function checkOutputs(graph: Graph, device: string, objective: Objective): void {
  if (!objective.readsKinds) return;
  const anything: Derived = { origin: "probabilities", bounds: unbounded };
  if (traced(headOf(graph), device, anything, (outputs, analysis) => outputs.every((y) => isClear(y, analysis)))) {
    return;
  }
  const refusal = traced(graph, device, scores, (outputs, analysis) => {
    for (const y of outputs) analysis.assume(y, probabilitiesByTrial(y, analysis));
    return outputs.map((y, i) => isClear(y, analysis) ? undefined : refusalOf(objective, i, y, analysis)).find(Boolean);
  });
  if (refusal) throw refusal;
}

/** For each output, what trials show beyond the rules. They run on a small batch, whatever the model is given. */
export function tryOutputs(graph: Graph, device: string, training: boolean): (Derived | undefined)[] {
  const inspect = (outputs: Tensor[], analysis: Analysis) => outputs.map((y) => probabilitiesByTrial(y, analysis));
  const inMode = (training: boolean) => withMode("training", training, () => traced(graph, device, scores, inspect));
  // A layer may train only on batches of certain sizes.
  return inMode(training) ?? inMode(false) ?? [];
}
