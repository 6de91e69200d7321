// Cuts a trace into stages, each a graph for one device, and encodes them. Most traces are one stage.
// Values pass between stages in numbered registers, of which the trace's inputs are the first.

import type { Dtype } from "../tensor/dtype.ts";
import { rowMajor, type Shape } from "../tensor/layout.ts";
import type { Scalar } from "./node.ts";
import type { Exchange, Graph, TraceNode, TraceValue, TraceView } from "./trace.ts";
import { Words } from "./words.ts";

/** From one register to another: an exchange, or else a copy to the device. */
interface Transfer {
  readonly from: number;
  readonly to: number;
  readonly device: string;
  readonly exchange?: Exchange;
}

export interface Stage {
  readonly device: string;
  /** They come first. */
  readonly transfers: Transfer[];
  readonly inputs: number[];
  /** Positions in the trace's feeds. */
  readonly feeds: number[];
  readonly outputs: { readonly register: number; readonly shape: Shape; readonly dtype: Dtype }[];
  readonly words: Words;
}

interface Draft extends Stage {
  readonly phase: number;
  readonly nodes: TraceNode[];
  readonly outputViews: TraceView[];
  readonly writes: { readonly target: TraceValue; readonly contents: TraceValue }[];
}

function emptyDraft(device: string, phase: number): Draft {
  const lists = { transfers: [], inputs: [], feeds: [], outputs: [], nodes: [], outputViews: [], writes: [] };
  return { device, phase, words: new Words(), ...lists };
}

function whole(value: TraceValue): TraceView {
  return { value, layout: rowMajor([value.count]) };
}

/** Returns the stages in order, and the register of each result. */
export function cutIntoStages(graph: Graph): [Stage[], number[]] {
  const drafts = new Map<string, Draft>();
  const registers = new Map(graph.inputs.map(({ initial }, index) => [initial, index]));
  const given = new Set(registers.keys());
  let registerCount = registers.size;
  let latest: Draft | undefined;

  function stageOf({ device, phase }: { device: string; phase: number }): Draft {
    if (latest?.device === device && latest.phase === phase) return latest;
    const key = `${phase} ${device}`;
    latest = drafts.get(key) ?? emptyDraft(device, phase);
    drafts.set(key, latest);
    return latest;
  }

  function output(view: TraceView): number {
    const stage = stageOf(view.value);
    stage.outputViews.push(view);
    stage.outputs.push({ register: registerCount, shape: view.layout.shape, dtype: view.value.dtype });
    return registerCount++;
  }

  function registerOf(value: TraceValue): number {
    if (!registers.has(value) && value.origin.kind === "transfer") {
      const { from: source, exchange } = value.origin;
      // An exchange works in place, so it gets an output that nothing else reads.
      const from = exchange ? output(whole(source)) : registerOf(source);
      stageOf(value).transfers.push({ from, to: registerCount, device: value.device, exchange });
      registers.set(value, registerCount++);
    } else if (!registers.has(value)) registers.set(value, output(whole(value)));
    return registers.get(value) as number;
  }

  for (const node of graph.nodes) stageOf(node.results[0]).nodes.push(node);
  graph.exchanged?.forEach(registerOf);
  const resultRegisters = graph.results.map(output);
  const written = graph.inputs.filter(({ initial, current }) => initial !== current);
  // Writes come last of all, so that no stage sees a new value where it reads the old one.
  const lastPhase = Math.max(
    0,
    ...Array.from(drafts.values(), ({ phase }) => phase),
    ...written.map(({ current }) => current.phase),
  );
  for (const { initial, current } of written) {
    stageOf({ device: initial.device, phase: lastPhase }).writes.push({ target: initial, contents: current });
  }

  // Last first, because a stage's needs add outputs to earlier ones.
  const feeds = new Map(graph.feeds.map((scalar, index) => [scalar, index]));
  const stages: Stage[] = [];
  for (let phase = lastPhase; phase >= 0; phase--) {
    const together: Stage[] = [];
    for (const draft of drafts.values()) {
      if (draft.phase === phase) together.push(encode(draft, given, registerOf, feeds));
    }
    // One stage may write what another copies from, so all of a phase's copies come before its first stage.
    for (const { transfers } of together.slice(1)) together[0].transfers.push(...transfers.splice(0));
    stages.unshift(...together);
  }
  return [stages, resultRegisters];
}

/** The words of a graph that is all on one device and has no feeds, with exactly these inputs. */
export function encodeWhole(
  device: string,
  nodes: TraceNode[],
  inputs: TraceValue[],
  results: TraceView[],
): Int32Array {
  const outputs = results.map(({ value: { dtype }, layout: { shape } }, register) => ({ register, shape, dtype }));
  const draft = { ...emptyDraft(device, 0), nodes, outputs, outputViews: results };
  const { words } = encode(draft, new Set(inputs), () => 0, new Map(), inputs);
  return words.array.subarray(0, words.length);
}

/** `given` are the graph's inputs. In a part of a trace, some of them are the results of nodes. `first` come first. */
function encode(
  draft: Draft,
  given: ReadonlySet<TraceValue>,
  registerOf: (value: TraceValue) => number,
  feedPositions: Map<Scalar, number>,
  first: readonly TraceValue[] = [],
): Stage {
  const { device, transfers, inputs, feeds, outputs, words, nodes, outputViews, writes } = draft;
  const numbers = new Map<TraceValue, number>();
  const feedNumbers = new Map<Scalar, number>();
  function need(value: TraceValue): void {
    const { origin } = value;
    if (origin.kind === "number") {
      const position = feedPositions.get(origin.scalar);
      if (position !== undefined && !feedNumbers.has(origin.scalar)) {
        feedNumbers.set(origin.scalar, feeds.push(position) - 1);
      }
    } else if ((origin.kind !== "node" || value.phase < draft.phase || given.has(value)) && !numbers.has(value)) {
      numbers.set(value, inputs.push(registerOf(value)) - 1);
    }
  }
  first.forEach(need);
  for (const { operands } of nodes) for (const { value } of operands) need(value);
  for (const { value } of outputViews) need(value);
  for (const { target, contents } of writes) [target, contents].forEach(need);

  function operand({ value, layout }: TraceView): void {
    if (value.origin.kind !== "number") return words.valueOperand(numbers.get(value) as number, layout);
    const feed = feedNumbers.get(value.origin.scalar);
    if (feed === undefined) words.constantOperand(value.origin.scalar.read(), value.dtype, layout);
    else words.feedOperand(feed, value.dtype, layout);
  }

  words.header(inputs.length, feeds.length, nodes.length, outputs.length, writes.length);
  for (const { dtype, count } of numbers.keys()) words.input(dtype, count);
  for (const node of nodes) {
    words.node(node.primitive, node.results[0].dtype, node.operands.length);
    node.operands.forEach(operand);
    words.attributes(node.primitive, node.attributes);
    for (const result of node.results) numbers.set(result, numbers.size);
  }
  outputViews.forEach(operand);
  for (const { target, contents } of writes) {
    words.push(numbers.get(target) as number);
    operand(whole(contents));
  }
  return { device, transfers, inputs, feeds, outputs, words };
}
