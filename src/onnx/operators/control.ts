// Branches and loops. One that shapes or constants decide is unrolled into the plan around it.

import { moveAxis, unstack } from "../../ops/axes.ts";
import * as ops from "../../ops/mod.ts";
import { modes } from "../../tensor/modes.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { int, ints, subgraph } from "../graph/attributes.ts";
import type { Graph } from "../graph/graph.ts";
import { type Call, operator, type Operators } from "../graph/operator.ts";
import { contentsOf, Known, NeedsContents, type Value } from "../graph/value.ts";

/** A longer loop runs its body's plan once for each turn. */
const mostUnrolled = 256;
/** So does one that has made more ops than this, as loops within loops soon do. */
const mostUnrolledOps = 2 ** 17;
/** A loop holds the thread, so one that never ends must not run for ever. */
const mostTurns = 100_000;

/** Tracing a step of an LSTM takes some 14 KB of the heap, and a full heap ends the process. */
const mostSteps = 2 ** 15;

/** For an operator that is unrolled over the first axis. */
export function checkSteps(call: Call, x: Tensor): Tensor {
  return x.shape[0] > mostSteps ? call.refuse(`a sequence of more than ${mostSteps} steps`) : x;
}

function runSubgraph(call: Call, graph: Graph, inputs: readonly Value[]): Value[] {
  const captures = graph.captures.map((name) => call.value(call.step.inputs.lastIndexOf(name)));
  return call.evaluation.evaluate(graph, [...inputs, ...captures]);
}

/** The node's own inputs from `first` on, which come before the body's captures. */
function ownInputs(call: Call, body: Graph, first: number): Tensor[] {
  const count = call.values.length - body.captures.length - first;
  return Array.from({ length: count }, (_, i) => call.input(first + i));
}

/** The outputs of each turn, stacked. Only a turn could tell their shapes, so there must have been one. */
function stacked(call: Call, turns: readonly Tensor[][], output: number): Tensor {
  return turns.length > 0
    ? ops.stack(turns.map((turn) => turn[output]))
    : call.refuse("collecting outputs from no turns");
}

function loop(call: Call, { body }: { body: Graph }): Value[] {
  const most = call.number(0, Infinity), turns: Tensor[][] = [], nodesBefore = modes.trace?.nodes.length ?? 0;
  let carried = ownInputs(call, body, 2), condition = call.values[1] ?? Known.of(true, "bool");
  while (turns.length < most && (!call.has(1) || contentsOf(condition)[0])) {
    const trace = modes.trace;
    if (trace && (turns.length === mostUnrolled || trace.nodes.length - nodesBefore > mostUnrolledOps)) {
      throw new NeedsContents(`jit unrolls at most ${mostUnrolled} turns, and ${mostUnrolledOps} ops`);
    }
    if (turns.length === mostTurns) call.refuse(`a loop of more than ${mostTurns} turns`);
    // Outside a trace, a known counter would give every turn a plan of its own.
    const counter = Known.of(turns.length, "i64");
    const [next, ...results] = runSubgraph(call, body, [
      trace ? counter : counter.upload(call.device),
      condition,
      ...carried,
    ]);
    const tensors = results.map((value) => call.evaluation.tensor(value));
    [condition, carried] = [next, tensors.splice(0, carried.length)];
    turns.push(tensors);
  }
  return [...carried, ...body.outputs.slice(1 + carried.length).map((_, i) => stacked(call, turns, i))];
}

const scanAttributes = {
  body: subgraph,
  num_scan_inputs: int(),
  scan_input_axes: ints([]),
  scan_input_directions: ints([]),
  scan_output_axes: ints([]),
  scan_output_directions: ints([]),
};

export const control: Operators = {
  If: operator({ then_branch: subgraph, else_branch: subgraph }, (call, { then_branch, else_branch }) => {
    return runSubgraph(call, call.number(0) ? then_branch : else_branch, []);
  }, { isImpure: true }),
  Loop: operator({ body: subgraph }, loop, { isImpure: true }),
  Scan: operator(scanAttributes, (call, given) => {
    if (call.opset < 9) call.refuse("its form before opset 9");
    const turned = (x: Tensor, isReversed: number) => isReversed ? ops.flip(x, 0) : x;
    let carried = ownInputs(call, given.body, 0);
    const sequences = carried.splice(-given.num_scan_inputs).map((whole, i) => {
      return unstack(
        turned(checkSteps(call, moveAxis(whole, given.scan_input_axes[i] ?? 0, 0)), given.scan_input_directions[i]),
      );
    });
    const turns = sequences[0].map((_, turn) => {
      const inputs = [...carried, ...sequences.map((entries) => entries[turn])];
      const results = runSubgraph(call, given.body, inputs).map((value) => call.evaluation.tensor(value));
      carried = results.splice(0, carried.length);
      return results;
    });
    const collected = given.body.outputs.slice(carried.length).map((_, i) => {
      return moveAxis(
        turned(stacked(call, turns, i), given.scan_output_directions[i]),
        0,
        given.scan_output_axes[i] ?? 0,
      );
    });
    return [...carried, ...collected];
  }, { isImpure: true }),
};
