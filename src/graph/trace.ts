// Records nodes instead of running them. An assignment only renames: later reads of the tensor see the
// new value, and the last one is written back when the graph runs.

import type { OpCall } from "../ops/call.ts";
import type { Dtype } from "../tensor/dtype.ts";
import { type Layout, rowMajor, sizeOf } from "../tensor/layout.ts";
import { withMode } from "../tensor/modes.ts";
import { isDense, Tensor } from "../tensor/tensor.ts";
import { densify, escapedTrace, handleOf } from "./eager.ts";
import { type Node, Scalar, type Source } from "./node.ts";

/** A step on the host between two stages, in which processes combine their contents of a tensor. */
export interface Exchange {
  /** `x` is dense and is given up. The result has its size, dtype and device, and may be `x` itself. */
  run(x: Tensor): Tensor;
  /** In place of `run` when an earlier stage has failed, so that no other process waits for this one. */
  abandon(error: unknown): void;
}

/** A dense run of elements, or one number, in a trace. */
export interface TraceValue {
  readonly trace: Trace;
  readonly dtype: Dtype;
  readonly count: number;
  readonly device: string;
  /** How many moves between devices, and exchanges, lie before it. */
  readonly phase: number;
  readonly origin:
    | { readonly kind: "input"; readonly tensor?: Tensor }
    | { readonly kind: "node" }
    | { readonly kind: "number"; readonly scalar: Scalar }
    | { readonly kind: "transfer"; readonly from: TraceValue; readonly exchange?: Exchange };
}

export interface TraceView {
  readonly value: TraceValue;
  readonly layout: Layout;
}

export interface TraceNode {
  readonly primitive: Node["primitive"];
  readonly operands: readonly TraceView[];
  readonly attributes: Node["attributes"];
  readonly results: readonly TraceValue[];
}

export interface GraphInput {
  readonly initial: TraceValue;
  /** Differs from `initial` once it has been assigned. */
  current: TraceValue;
}

/** A finished trace, or a part of one. */
export interface Graph {
  readonly nodes: readonly TraceNode[];
  readonly inputs: readonly GraphInput[];
  readonly feeds: readonly Scalar[];
  readonly results: readonly TraceView[];
  /** The results of its exchanges. Each is made, in this order, whether or not anything reads it. */
  readonly exchanged?: readonly TraceValue[];
}

/** A real tensor that the trace reads or writes. */
export interface TraceInput extends GraphInput {
  /** For an argument, the one passed when tracing. */
  readonly tensor: Tensor;
  /** Its place among the arguments; undefined if it was captured. */
  readonly argument?: number;
  /** Set if what was traced holds for this very tensor only, as an optimizer's state does. */
  isPinned: boolean;
  readonly version: number;
}

const madeByNode = { kind: "node" } as const;

/** The layout as it is now. A Tensor is a Layout, but its own may change. */
export function snapshot({ shape, strides, start }: Layout): Layout {
  return { shape, strides, start };
}

export class Trace {
  readonly nodes: TraceNode[] = [];
  /** The public ops that made the nodes, in order. Gradient rules and ops within ops are left out. */
  readonly calls: OpCall[] = [];
  /** Keyed by a captured tensor, or by the stand-in for an argument. */
  readonly inputs: Map<Tensor, TraceInput> = new Map();
  /** The numbers to read anew for each run, in the order of their first use. */
  readonly feeds: Set<Scalar> = new Set();
  /** Data uploaded while it was recording, which nothing but its plan can reach. */
  readonly constants: Tensor[];
  /** The small ones among those, by their contents. */
  readonly smallConstants: Map<string, Tensor>;
  /** Called on the host before each run. One that throws stops the run. */
  readonly beforeRun: (() => void)[] = [];

  readonly #exchanged: TraceValue[] = [];

  /** Whether `param` has been given a tensor computed from the arguments. */
  initializesFromArguments = false;

  /** A trace within another shares its constants. */
  constructor(outer?: Trace) {
    this.constants = outer?.constants ?? [];
    this.smallConstants = outer?.smallConstants ?? new Map();
  }

  /** Runs `fn` with this trace recording. */
  record<Result>(fn: () => Result): Result {
    try {
      return withMode("trace", this, fn);
    } finally {
      for (const [tensor, { version }] of this.inputs) tensor.version = version;
    }
  }

  /** What has been recorded so far, with these as its results. */
  graph(op: string, results: readonly Tensor[]): Graph {
    const views = results.map((x) => ({ value: this.valueOf(op, x, x.device), layout: snapshot(x) }));
    const inputs = [...this.inputs.values()], exchanged = [...this.#exchanged];
    return { nodes: this.nodes, inputs, feeds: [...this.feeds], results: views, exchanged };
  }

  /** A tensor to pass in place of a dense argument. */
  standIn(argument: Tensor, index: number): Tensor {
    const initial = this.#inputValue(argument);
    const standIn = this.tensor(initial, rowMajor(argument.shape));
    standIn.isParameter = argument.isParameter;
    this.inputs.set(standIn, {
      tensor: argument,
      initial,
      current: initial,
      argument: index,
      isPinned: false,
      version: 0,
    });
    return standIn;
  }

  tensor(value: TraceValue, layout: Layout): Tensor {
    const x = new Tensor(layout, value.dtype, value.device, value.count);
    x.traced = value;
    return x;
  }

  /** A value that nothing in the trace makes, and no real tensor holds. */
  placeholder(dtype: Dtype, count: number, device: string): TraceValue {
    return { trace: this, dtype, count, device, phase: 0, origin: { kind: "input" } };
  }

  /** Makes a real tensor an input, if it is not one yet. From then on it is dense. */
  capture(op: string, x: Tensor): void {
    if (x.traced?.trace === this || this.inputs.has(x)) return;
    this.admit(op, x);
    const initial = this.#inputValue(x);
    this.inputs.set(x, { tensor: x, initial, current: initial, isPinned: true, version: x.version });
  }

  /** Checks a tensor that is about to be captured, and settles its layout. */
  protected admit(op: string, x: Tensor): void {
    if (x.traced) throw escapedTrace(op);
    handleOf(op, x);
    if (!isDense(x)) densify(op, x);
  }

  valueOf(op: string, source: Source, device: string): TraceValue {
    if (source instanceof Scalar) {
      if (typeof source.value === "function") this.feeds.add(source);
      return {
        trace: this,
        dtype: source.dtype,
        count: 1,
        device,
        phase: 0,
        origin: { kind: "number", scalar: source },
      };
    }
    this.capture(op, source);
    return (this.inputs.get(source)?.current ?? source.traced) as TraceValue;
  }

  add({ op, primitive, operands, attributes, results, device }: Node): Tensor[] {
    const views = operands.map(({ source, layout }) => ({
      value: this.valueOf(op, source, device),
      layout: snapshot(layout),
    }));
    const sizes = results.map(({ layout, dtype }) => ({ dtype, count: sizeOf(layout.shape) }));
    return this.append(primitive, views, attributes, sizes, device).map((value, i) => {
      return this.tensor(value, results[i].layout);
    });
  }

  /** `add` for a node whose operands are already values of this trace. */
  append(
    primitive: TraceNode["primitive"],
    operands: readonly TraceView[],
    attributes: TraceNode["attributes"],
    sizes: readonly Pick<TraceValue, "dtype" | "count">[],
    device: string,
  ): TraceValue[] {
    let phase = this.#leastPhase;
    for (let i = 0; i < operands.length; i++) phase = Math.max(phase, operands[i].value.phase);
    const results = sizes.map(({ dtype, count }) => ({ trace: this, dtype, count, device, phase, origin: madeByNode }));
    this.nodes.push({ primitive, operands, attributes, results });
    return results;
  }

  dependsOnArguments(x: Tensor): boolean {
    const dependent = new Set<TraceValue>();
    for (const { argument, initial } of this.inputs.values()) if (argument !== undefined) dependent.add(initial);
    const depends = (value: TraceValue): boolean =>
      value.origin.kind === "transfer" ? depends(value.origin.from) : dependent.has(value);
    for (const { operands, results } of this.nodes) {
      if (operands.some(({ value }) => depends(value))) results.forEach((result) => dependent.add(result));
    }
    return depends(this.valueOf("param", x, x.device));
  }

  /** A copy of a dense tensor on another device. */
  transfer(op: string, x: Tensor, device: string): Tensor {
    const from = this.valueOf(op, x, x.device);
    const origin = from.origin.kind === "number" ? from.origin : { kind: "transfer" as const, from };
    return this.tensor({ ...from, device, phase: from.phase + 1, origin }, rowMajor(x.shape));
  }

  /** What an exchange makes of a dense tensor. */
  exchange(op: string, x: Tensor, exchange: Exchange): Tensor {
    const from = this.valueOf(op, x, x.device), phase = Math.max(from.phase, this.#leastPhase) + 1;
    const value: TraceValue = { ...from, count: x.size, phase, origin: { kind: "transfer", from, exchange } };
    this.#exchanged.push(value);
    return this.tensor(value, rowMajor(x.shape));
  }

  /** What is recorded after an exchange runs after it, so that it fuses with its readers rather than being stored. */
  get #leastPhase(): number {
    return this.#exchanged.at(-1)?.phase ?? 0;
  }

  /** `contents` is dense, and has the target's shape, dtype and device. */
  assign(op: string, target: Tensor, contents: Tensor): void {
    const value = this.valueOf(op, contents, contents.device);
    this.capture(op, target);
    const input = this.inputs.get(target);
    if (input) input.current = value;
    else Object.assign(target, { traced: value, strides: contents.strides, start: 0, stored: value.count });
    target.version++;
  }

  #inputValue(tensor: Tensor): TraceValue {
    const { dtype, stored, device } = tensor;
    return { trace: this, dtype, count: stored, device, phase: 0, origin: { kind: "input", tensor } };
  }
}

/** The tensor that state should be kept for: an argument of jit rather than its stand-in. */
export function identityOf(x: Tensor): Tensor {
  const input = x.traced?.trace.inputs.get(x);
  if (input) input.isPinned = true;
  return input?.tensor ?? x;
}

/** The real tensor that an input of a trace was made for. */
export function tensorOf({ origin }: TraceValue): Tensor | undefined {
  return origin.kind === "input" ? origin.tensor : undefined;
}

/** A move between devices changes no value, and nor does an exchange in one process. */
export function beforeTransfers(value: TraceValue): TraceValue {
  return value.origin.kind === "transfer" ? beforeTransfers(value.origin.from) : value;
}

/** The nodes that lead from the inputs to a result, in order. An input may be the result of a node. */
export function liveNodes({ nodes, inputs, results }: Graph): TraceNode[] {
  const given = new Set(inputs.map(({ initial }) => initial));
  const needed = new Set(results.map(({ value }) => beforeTransfers(value))), live: TraceNode[] = [];
  for (const node of nodes.toReversed()) {
    if (!node.results.some((value) => needed.has(value) && !given.has(value))) continue;
    live.push(node);
    for (const { value } of node.operands) needed.add(beforeTransfers(value));
  }
  return live.reverse();
}
