// Traces one call of a jitted function.

import { TapeNode } from "../autograd/tape.ts";
import { makeDense } from "../graph/eager.ts";
import { Replay } from "../graph/replay.ts";
import { Trace } from "../graph/trace.ts";
import { GabbroError } from "../native/error.ts";
import { refusePromise } from "../tensor/arguments.ts";
import { modes, withMode } from "../tensor/modes.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { mapTensors } from "../tensor/tree.ts";
import { FoldedPlan, type FoldTable } from "./folding.ts";
import { splitInvariants } from "./invariants.ts";
import { Guards } from "./guards.ts";
import { Resizable, ResizableTrace } from "./resizing.ts";
import { ResultForm } from "./result_form.ts";
import { byRetracing, type Recorded } from "./retracing.ts";
import { TracedCall } from "./traced_call.ts";

type Call = (args: unknown[]) => unknown;

/** `tensors` are the distinct tensors in `args`. It also gives the trace, if that can serve other sizes. */
export function traceCall(
  call: Call,
  args: readonly unknown[],
  tensors: readonly Tensor[],
  fuse: boolean,
  table: FoldTable,
): [TracedCall, ResizableTrace?] {
  const trace = new Trace();
  makeDense("jit", tensors);
  const recorded = record(call, trace, args, tensors), { graph, form, resizable } = recorded;
  const whole = new Replay("jit", graph, { fuse }), guards = new Guards(trace, recorded.dropsMask);
  const fixed = trace.inputs.values().filter((each) => each.argument === undefined && each.initial === each.current);
  // A function with no tensor arguments is given its data through the tensors that it captures.
  const settled = fuse && tensors.length > 0 ? fixed.toArray() : undefined;
  const split = settled && splitInvariants(graph, settled);
  const folded = split && new FoldedPlan(split.varying, split.invariants.map((each) => table.foldFor(each)), table);
  const traced = new TracedCall({ guards, form, folded, whole, captured: guards.captured, own: [] });
  if (!resizable || !settled) return [traced];
  const resize = resizable.resize ?? byRetracing(record.bind(undefined, call), args, recorded);
  return [traced, new ResizableTrace({ trace, graph, settled, guards, table, resize })];
}

function record(
  call: Call,
  trace: Trace,
  args: readonly unknown[],
  tensors: readonly Tensor[],
): Recorded & { form: ResultForm; resizable: Resizable | undefined } {
  const { standIns, result: given, dropsMask } = withMode("maskDropped", false, () => {
    return { ...recordCall(trace, call, args, tensors), dropsMask: modes.maskDropped };
  });
  if (trace.initializesFromArguments) checkInitializesOnce(call, args, tensors);
  const result = Resizable.resultOf(given), results: Tensor[] = [], form = new ResultForm(result, standIns, results);
  form.checkComplete(trace);
  for (const x of results) trace.capture("jit", x);
  const resizable = given instanceof Resizable ? given : undefined;
  return { trace, graph: trace.graph("jit", results), result, dropsMask, form, resizable };
}

function recordCall(
  trace: Trace,
  call: Call,
  args: readonly unknown[],
  tensors: readonly Tensor[],
): { standIns: Tensor[]; result: unknown } {
  const standIns = tensors.map((x, index) => {
    const standIn = trace.standIn(x, index);
    // So that `backward` refuses to go past a taped argument, rather than leave out the gradients behind it.
    if (x.node) standIn.node = new TapeNode("jit", [], []);
    return standIn;
  });
  const standInFor = (x: Tensor) => standIns[tensors.indexOf(x)] ?? x;
  tensors.forEach(({ masks }, i) =>
    standIns[i].masks = masks?.map((mask) => ({ ...mask, real: standInFor(mask.real) }))
  );
  const passed = mapTensors(args, standInFor, standInFor) as unknown[];
  try {
    return { standIns, result: trace.record(() => refusePromise("jit", call(passed))) };
  } catch (error) {
    for (const constant of trace.constants) constant.dispose();
    throw error;
  }
}

/**
 * A parameter is made once, outside the plan. One that the function makes from its arguments on every call would keep
 * the first call's values, and only a second tracing tells it from a weight that is made at first use.
 */
function checkInitializesOnce(call: Call, args: readonly unknown[], tensors: readonly Tensor[]): void {
  const again = new Trace();
  recordCall(again, call, args, tensors);
  for (const constant of again.constants) constant.dispose();
  if (!again.initializesFromArguments) return;
  const problem = "the function makes a param() from its arguments on every call, but a replay would reuse the first";
  throw new GabbroError("tracing", `jit: ${problem}; for an argument's gradient, set requiresGrad on its detach()`);
}
