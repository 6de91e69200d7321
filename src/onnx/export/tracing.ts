// One tracing of the source, at one size of each free axis, as a graph that holds for those sizes.

import { Trace } from "../../graph/trace.ts";
import { GabbroError } from "../../native/error.ts";
import { persistent } from "../../ops/create.ts";
import { shown } from "../../tensor/arguments.ts";
import { checkLimits, rowMajor, sizeOf } from "../../tensor/layout.ts";
import { withMode } from "../../tensor/modes.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { type Graph, op, pruned, refusal, type Value, type Weight } from "./graph.ts";
import { Recorder } from "./recorder.ts";
import { shapesAt, type Source } from "./source.ts";
import type { Weights } from "./weights.ts";

export interface Tracing {
  /** One for each of the source's axes. */
  readonly sizes: readonly number[];
  readonly graph: Graph;
  readonly outputNames: readonly string[];
  /** A line for each node. Two graphs have the same only if they differ in nothing but shapes and tables. */
  readonly outline: readonly string[];
  /** The ops that the source's own code called. */
  readonly calls: readonly string[];
}

export function hasSameOutline(a: Tracing, b: Tracing): boolean {
  return a.outline.length === b.outline.length && a.outline.every((line, i) => line === b.outline[i]);
}

/** Ops that code often skips where they would change nothing. */
const moves =
  /^(reshape|flatten|(un)?squeeze|transpose|broadcastTo|slice|pad|concat|resize|zeros|tensor|cast|to|withMask)$/;

/** Where the source's own arithmetic first differs between two tracings, if it does. */
export function firstOtherCall(a: Tracing, b: Tracing): string | undefined {
  const [own, other] = [a, b].map(arithmeticOf);
  return own.find((name, i) => name !== other[i]) ?? other[own.length];
}

/** Whether the source's own arithmetic in one tracing is that of another, less some calls. */
export function onlySkips(shorter: Tracing, longer: Tracing): boolean {
  const own = arithmeticOf(shorter);
  return arithmeticOf(longer).reduce((found, name) => found + Number(name === own[found]), 0) === own.length;
}

function arithmeticOf({ calls }: Tracing): string[] {
  return calls.filter((name) => !moves.test(name));
}

const weightNumbers = new WeakMap<Weight, number>();
let weightCount = 0;

function outlineOf(graph: Graph, numbers: Map<Value, number> = new Map()): string[] {
  const define = (value: Value): string => {
    numbers.set(value, numbers.size);
    return `${value.dtype}^${value.shape?.length}`;
  };
  const refer = (value: Value | undefined): unknown => {
    if (value?.table) return `${value.dtype}^${value.table.shape.length}`;
    if (!value?.weight) return value && numbers.get(value);
    if (!weightNumbers.has(value.weight)) weightNumbers.set(value.weight, weightCount++);
    return `w${weightNumbers.get(value.weight)}`;
  };
  graph.inputs.forEach(define);
  return graph.nodes.map(({ type, inputs, outputs, attributes, body }) => {
    const inner = body ? `{${outlineOf(body, numbers).join(";")}}` : "";
    return `${type} ${inputs.map(refer)} ${JSON.stringify(attributes)}${inner} ${outputs.map(define)}`;
  });
}

/** The source's inputs. They have no storage, so no size costs memory. */
export function standInsAt(trace: Trace, source: Source, sizes: readonly number[]): Tensor[] {
  return shapesAt(source, sizes).map((shape, i) => {
    checkLimits(op, shape);
    return trace.standIn(new Tensor(rowMajor(shape), source.inputs[i].dtype, source.device, sizeOf(shape)), i);
  });
}

function record(trace: Trace, source: Source, weights: Weights, sizes: readonly number[]): Tracing {
  const recorder = new Recorder(weights), standIns = standInsAt(trace, source, sizes);
  const inputs = standIns.map(({ shape, dtype }) => ({ shape: [...shape], dtype }));
  standIns.forEach((x, i) => recorder.bind(x, inputs[i]));
  const results = withMode("exporter", recorder, () => source.run(standIns));
  for (const { tensor, argument, initial, current } of trace.inputs.values()) {
    if (initial === current || argument !== undefined) continue;
    const name = shown(source.weightNames.get(tensor) ?? tensor.shape);
    const problem = `assign changes the tensor ${name}, which is from outside the function, but ONNX keeps no state`;
    throw new GabbroError("tracing", `${problem}; make it an input and an output`);
  }
  const outputs = Object.values(results).map((y) => recorder.node("Identity", [recorder.value(y)], {}, y));
  const graph = pruned({ inputs, nodes: recorder.nodesIn(trace), outputs });
  if (recorder.overflow) throw recorder.overflow;
  const calls = [...recorder.scopes.keys()].flatMap((scope) => scope.calls.map(({ name }) => name));
  return { sizes, graph, outputNames: Object.keys(results), outline: outlineOf(graph), calls };
}

/** The source's own error, if it does not take these sizes. */
export function traceAt(source: Source, weights: Weights, sizes: readonly number[], mayRepeat = true): Tracing | Error {
  const trace = new Trace();
  try {
    const tracing = persistent(() => trace.record(() => record(trace, source, weights, sizes)));
    // A function that makes its weights at first use does other work that once.
    return mayRepeat && tracing.calls.includes("param") ? traceAt(source, weights, sizes, false) : tracing;
  } catch (error) {
    if (trace.initializesFromArguments) throw refusal("the model cannot be traced: param reads a tensor's values");
    const code = error instanceof GabbroError && error.code;
    if (code === "tracing") {
      const problem = (error as Error).message.replace(
        /: cannot read a tensor inside jit.*/,
        " reads a tensor's values",
      );
      throw refusal(`the model cannot be traced: ${problem}`, error);
    }
    // A function does not say where its weights are.
    const elsewhere = [...trace.inputs.keys()].find(({ device }) => device !== source.device);
    if (code !== "device_mismatch" || !elsewhere || !mayRepeat) {
      return error instanceof Error ? error : new Error(`${error}`);
    }
    source.device = elsewhere.device;
    return traceAt(source, weights, sizes, false);
  } finally {
    for (const constant of trace.constants) constant.dispose();
  }
}
