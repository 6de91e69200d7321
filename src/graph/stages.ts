// Cuts a trace into stages, each a graph for one device, and encodes them. Most traces are one stage.
// Values pass between stages in numbered registers, of which the trace's inputs are the first.

import type { Dtype } from "../tensor/dtype.ts";
import type { Shape } from "../tensor/layout.ts";
import type { Scalar } from "./node.ts";
import type { Exchange, Graph, TraceNode, TraceValue, TraceView } from "./trace.ts";
import { type Sizes, whole, Wiring } from "./wiring.ts";
import type { Words } from "./words.ts";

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

/** All that running a graph takes. */
export interface Program {
  readonly stages: readonly Stage[];
  readonly resultRegisters: readonly number[];
  readonly feeds: readonly Scalar[];
  /** Positions among the inputs of those that it assigns. */
  readonly written: readonly number[];
}

interface Draft extends Pick<Stage, "device" | "transfers" | "outputs"> {
  readonly phase: number;
  readonly nodes: TraceNode[];
  readonly outputViews: TraceView[];
  readonly writes: { readonly target: TraceValue; readonly contents: TraceValue }[];
}

export function cutIntoStages(graph: Graph): Program {
  return wired(graph).program;
}

/** The program for each set of sizes. Undefined if the graph leaves its device. What it assigns keeps its size. */
export function programBySizes(graph: Graph): ((sizes: Sizes) => Program) | undefined {
  const { program, wirings: [wiring] } = wired(graph), [stage] = program.stages;
  if (program.stages.length !== 1 || stage.transfers.length > 0) return undefined;
  return (sizes) => {
    const outputs = stage.outputs.map((output, i) => ({ ...output, shape: sizes.output(graph.results[i], i).shape }));
    return { ...program, stages: [{ ...stage, outputs, words: wiring.words(sizes) }] };
  };
}

/** The words of a graph that is all on one device and has no feeds, with exactly these inputs. */
export function encodeWhole(nodes: TraceNode[], inputs: TraceValue[], outputViews: TraceView[]): Int32Array {
  const words = new Wiring({ nodes, outputViews, writes: [] }, new Set(), inputs).words();
  return words.array.subarray(0, words.length);
}

function wired(graph: Graph): { program: Program; wirings: Wiring[] } {
  const drafts = new Map<string, Draft>();
  const registers = new Map(graph.inputs.map(({ initial }, index) => [initial, index]));
  let registerCount = registers.size;
  let latest: Draft | undefined;

  function stageOf({ device, phase }: { device: string; phase: number }): Draft {
    if (latest?.device === device && latest.phase === phase) return latest;
    const key = `${phase} ${device}`;
    latest = drafts.get(key) ?? { device, phase, transfers: [], outputs: [], nodes: [], outputViews: [], writes: [] };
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
  const feedPositions = new Map(graph.feeds.map((scalar, index) => [scalar, index])), fed = new Set(graph.feeds);
  const stages: Stage[] = [], wirings: Wiring[] = [];
  for (let phase = lastPhase; phase >= 0; phase--) {
    const together: Stage[] = [];
    for (const draft of drafts.values()) {
      if (draft.phase !== phase) continue;
      const { device, transfers, outputs } = draft, wiring = new Wiring(draft, fed);
      const feeds = wiring.feeds.map((scalar) => feedPositions.get(scalar) as number);
      together.push({
        device,
        transfers,
        outputs,
        feeds,
        inputs: wiring.inputs.map(registerOf),
        words: wiring.words(),
      });
      wirings.push(wiring);
    }
    // One stage may write what another copies from, so all of a phase's copies come before its first stage.
    for (const { transfers } of together.slice(1)) together[0].transfers.push(...transfers.splice(0));
    stages.unshift(...together);
  }
  const positions = graph.inputs.flatMap(({ initial, current }, i) => initial !== current ? [i] : []);
  return { program: { stages, resultRegisters, feeds: graph.feeds, written: positions }, wirings };
}
