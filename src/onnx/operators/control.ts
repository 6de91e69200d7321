// Branches and loops. One that shapes or constants decide is unrolled into the plan around it, unless it is a Scan or
// a long Loop, whose body is traced once and repeated.

import { GabbroError } from "../../native/error.ts";
import { moveAxis, unstack } from "../../ops/axes.ts";
import { repeat, type Step } from "../../ops/loop.ts";
import * as ops from "../../ops/mod.ts";
import { sameShape } from "../../tensor/layout.ts";
import { modes } from "../../tensor/modes.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { ValueInfoProto } from "../file/schema.ts";
import { dtypeOfType } from "../file/tensors.ts";
import { int, ints, subgraph } from "../graph/attributes.ts";
import type { Graph } from "../graph/graph.ts";
import { type Call, operator, type Operators } from "../graph/operator.ts";
import { Sequence } from "../graph/sequence.ts";
import { contentsOf, Known, NeedsContents, type Value } from "../graph/value.ts";

/** So few turns gain more from fusing with each other than they cost to plan. */
const mostAlwaysUnrolled = 8;
/** A longer loop that cannot be repeated runs its body's plan once for each turn. */
const mostUnrolled = 256;
/** So does one that has made more ops than this, as loops within loops soon do. */
const mostUnrolledOps = 2 ** 17;
/** A loop holds the thread, so one that never ends must not run for ever. */
const mostTurns = 100_000;

function runSubgraph(call: Call, graph: Graph, inputs: readonly Value[]): Value[] {
  const captures = graph.captures.map((name) => call.any(call.step.inputs.lastIndexOf(name)));
  return call.evaluation.evaluate(graph, [...inputs, ...captures]);
}

/** The node's own inputs from `first` on, which come before the body's captures. */
function ownInputs(call: Call, body: Graph, first: number): Value[] {
  const count = call.values.length - body.captures.length - first;
  return Array.from({ length: count }, (_, i) => call.any(first + i));
}

function stacked(turns: readonly (readonly Tensor[])[], output: number): Tensor {
  return ops.stack(turns.map((turn) => turn[output]));
}

function isSteady(next: readonly Tensor[], carried: readonly Tensor[]): boolean {
  return next.every(({ shape, dtype }, i) => sameShape(shape, carried[i].shape) && dtype === carried[i].dtype);
}

/** What no turns collect, by the file's word. A size that it leaves open is 0. */
function noEntries(call: Call, { type }: ValueInfoProto): Tensor {
  const sizes = type?.tensor?.shape?.dims.map(({ value }) => Math.max(0, Number(value ?? 0))) ?? [];
  return ops.zeros([0, ...sizes], { dtype: dtypeOfType[type?.tensor?.type ?? 0] ?? "f32", device: call.device });
}

/**
 * A Loop's outputs from one trace of its body. Undefined if the body reads contents, may stop early or changes the
 * shape of its state. A body that is at fault fails again when it runs a turn at a time.
 */
function repeated(call: Call, body: Graph, count: number, initial: readonly Value[]): Tensor[] | undefined {
  if (initial.some((value) => value instanceof Sequence)) return undefined;
  const step: Step = (carried, [counter]) => {
    const [goesOn, ...results] = runSubgraph(call, body, [counter, Known.of(true, "bool"), ...carried]);
    const outputs = results.map((value) => call.evaluation.tensor(value)), next = outputs.splice(0, carried.length);
    const mayStop = call.has(1) && !(goesOn instanceof Known && goesOn.contents[0]);
    if (count > 0 && (mayStop || !isSteady(next, carried))) throw new NeedsContents();
    return [next, outputs];
  };
  try {
    return repeat("Loop", step, initial as Tensor[], [ops.arange(count, { dtype: "i64", device: call.device })]).flat();
  } catch (error) {
    if (error instanceof GabbroError) return undefined;
    throw error;
  }
}

function loop(call: Call, { body }: { body: Graph }): Value[] {
  const turns: Tensor[][] = [], nodesBefore = modes.trace?.nodes.length ?? 0;
  const carry = (value: Value) => value instanceof Sequence ? value : call.evaluation.tensor(value);
  let carried = ownInputs(call, body, 2).map(carry), condition = call.values[1] ?? Known.of(true, "bool");
  const most = contentsOf(condition)[0] ? Math.max(0, call.number(0, Infinity)) : 0;
  const collected = body.declared.slice(1 + carried.length);
  const wantsOneTrace = most === 0 ? collected.length > 0 : most > mostAlwaysUnrolled && most <= mostTurns;
  const outputs = wantsOneTrace && repeated(call, body, most, carried);
  if (outputs) return outputs;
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
    [condition, carried] = [next, results.splice(0, carried.length).map(carry)];
    turns.push(results.map((value) => call.evaluation.tensor(value)));
  }
  return [...carried, ...collected.map((info, i) => turns.length > 0 ? stacked(turns, i) : noEntries(call, info))];
}

/** `repeat` outside any trace, where the body may look at contents: a turn at a time. */
function byTurns(call: Call, step: Step, initial: Tensor[], sequences: Tensor[]): [readonly Tensor[], Tensor[]] {
  if (sequences[0].shape[0] > mostTurns) call.refuse(`a loop of more than ${mostTurns} turns`);
  const entries = sequences.map(unstack);
  let carried: readonly Tensor[] = initial;
  const turns = entries[0].map((_, turn) => {
    const [next, outputs] = step([...carried], entries.map((each) => each[turn]));
    carried = next;
    return outputs;
  });
  return [carried, turns[0].map((_, i) => stacked(turns, i))];
}

/** The body runs for each position of the sequences. An input that is a tensor is passed whole each time. */
function sequenceMap(call: Call, { body }: { body: Graph }): Sequence[] {
  const inputs = ownInputs(call, body, 0), { size } = call.sequence(0);
  if (inputs.some((input) => input instanceof Sequence && input.size !== size)) {
    call.fail("its sequences differ in length");
  }
  const turns = Array.from({ length: size }, (_, turn) => {
    return runSubgraph(call, body, inputs.map((input) => input instanceof Sequence ? input.at(turn) : input));
  });
  return body.outputs.map((_, i) => Sequence.of(turns.map((results) => results[i])));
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
  SequenceMap: operator({ body: subgraph }, sequenceMap, { isImpure: true }),
  Scan: operator(scanAttributes, (call, given) => {
    if (call.opset < 9) call.refuse("its form before opset 9");
    const turned = (x: Tensor, isReversed: number) => isReversed ? ops.flip(x, 0) : x;
    const initial = ownInputs(call, given.body, 0).map((value) => call.evaluation.tensor(value));
    const sequences = initial.splice(-given.num_scan_inputs).map((whole, i) => {
      return turned(moveAxis(whole, given.scan_input_axes[i] ?? 0, 0), given.scan_input_directions[i]);
    });
    const lengths = sequences.map(({ shape }) => shape[0]);
    if (new Set(lengths).size > 1) call.refuse(`sequences of the lengths ${lengths.join(", ")}`);
    const step: Step = (carried, entries) => {
      const results = runSubgraph(call, given.body, [...carried, ...entries]).map((y) => call.evaluation.tensor(y));
      const next = results.splice(0, carried.length);
      if (!isSteady(next, carried) && modes.trace) throw new NeedsContents("its state changes shape from turn to turn");
      return [next, results];
    };
    const [last, outputs] = modes.trace || lengths[0] === 0
      ? repeat("Scan", step, initial, sequences)
      : byTurns(call, step, initial, sequences);
    const collected = outputs.map((y, i) => {
      return moveAxis(turned(y, given.scan_output_directions[i]), 0, given.scan_output_axes[i] ?? 0);
    });
    return [...last, ...collected];
  }, { isImpure: true }),
};
