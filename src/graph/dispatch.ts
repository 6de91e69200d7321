// The one door from ops to graphs: a node runs now, or joins the trace that is recording.
// Nothing here is taped; an op attaches its gradient to what it gets back.

import { GabbroError } from "../native/error.ts";
import { defaultDevice } from "../tensor/device.ts";
import { type Dtype, dtypeBytes } from "../tensor/dtype.ts";
import {
  broadcast,
  broadcastShapes,
  checkLimits,
  isRowMajor,
  type Layout,
  rowMajor,
  type Shape,
  sizeOf,
} from "../tensor/layout.ts";
import { checkUnmasked } from "../tensor/mask.ts";
import { modes, withMode } from "../tensor/modes.ts";
import { checkTensor, isDense, Tensor } from "../tensor/tensor.ts";
import type { Attributes } from "./attributes.generated.ts";
import { identity, runNow } from "./eager.ts";
import type { Formula } from "./formula.ts";
import { type Node, Operand, operand, Scalar, type Source } from "./node.ts";
import { Replay } from "./replay.ts";
import { aliasTensor } from "./storage.ts";
import { type Exchange, snapshot, Trace } from "./trace.ts";
import type { Primitive } from "./words.ts";

/**
 * Checks a tensor that an op was given. Call it before looking at the tensor's layout: a trace makes what it
 * captures dense.
 */
export function input(op: string, x: unknown, name?: string): Tensor {
  const checked = checkTensor(op, x, name);
  modes.trace?.capture(op, checked);
  return checked;
}

export function dispatch<Name extends Primitive>(node: Node<Name>): Tensor[] {
  const { op, results, operands } = node;
  for (let i = 0; i < results.length; i++) checkLimits(op, results[i].layout.shape);
  for (let i = 0; i < operands.length; i++) checkUnmasked(op, operands[i].source);
  const trace = modes.trace;
  if (!trace) return runNow(node);
  const made = trace.add(node);
  modes.exporter?.saw(op, "primitive", [], made);
  return made;
}

/** The device of the tensors among the sources, which must agree; the default device if there are none. */
export function commonDevice(op: string, sources: readonly (Source | undefined)[]): string {
  let device: string | undefined;
  for (const source of sources) {
    if (!(source instanceof Tensor) || source.deviceId === (device ??= source.deviceId)) continue;
    throw new GabbroError(
      "device_mismatch",
      `${op}: one tensor is on ${device} and another on ${source.device}; move one with to()`,
    );
  }
  return device ?? defaultDevice();
}

/** A primitive with one row-major result. */
export function primitive<Name extends Primitive>(
  op: string,
  name: Name,
  operands: readonly (Operand | Tensor)[],
  attributes: Attributes[Name],
  shape: Shape,
  dtype: Dtype,
): Tensor {
  const views = operands.map((each) => each instanceof Tensor ? operand(each) : each);
  const device = commonDevice(op, views.map(({ source }) => source));
  return dispatch({
    op,
    primitive: name,
    operands: views,
    attributes,
    results: [{ layout: rowMajor(shape), dtype }],
    device,
  })[0];
}

/** Applies a formula to sources that broadcast against each other. */
export function map(op: string, formula: Formula, sources: readonly Source[], dtype: Dtype): Tensor {
  let shape = sources[0].shape;
  for (let i = 1; i < sources.length; i++) shape = broadcastShapes(op, shape, sources[i].shape);
  return mapTo(op, formula, sources, shape, dtype, commonDevice(op, sources));
}

/** `map` with the result's shape and device given. An `Operand` is taken as it is, not broadcast. */
export function mapTo(
  op: string,
  formula: Formula,
  sources: readonly (Source | Operand)[],
  shape: Shape,
  dtype: Dtype,
  device: string,
): Tensor {
  const { words, used } = formula.program(sources, dtype);
  const trace = modes.trace;
  const operands: Operand[] = [];
  for (const index of used) {
    const each = sources[index];
    if (trace && each instanceof Tensor) trace.capture(op, each);
    operands.push(each instanceof Operand ? each : operand(each, broadcast(each, shape)));
  }
  const results = [{ layout: rowMajor(shape), dtype }];
  const attributes = { count: sizeOf(shape), instructions: words };
  const y = dispatch({ op, primitive: "map", operands, attributes, results, device })[0];
  modes.exporter?.saw(op, "map", [formula, sources], y);
  return y;
}

/** Another view of the same storage. */
export function view(op: string, x: Tensor, layout: Layout): Tensor {
  checkLimits(op, layout.shape);
  checkUnmasked(op, x);
  const trace = modes.trace;
  if (!trace) return aliasTensor(op, x, layout);
  const y = trace.tensor(trace.valueOf(op, x, x.device), snapshot(layout));
  modes.exporter?.saw(op, "view", [x, layout], y);
  return y;
}

/** Another tensor with the same contents and masks, and no gradient. */
export function alias(op: string, x: Tensor): Tensor {
  const y = x.masks ? withMode("insideOp", true, () => view(op, x, x)) : view(op, x, x);
  y.masks = x.masks;
  return y;
}

/** A new dense tensor with the same contents, converted to a dtype. */
export function copy(op: string, x: Tensor, dtype: Dtype = x.dtype): Tensor {
  return mapTo(op, identity, [x], x.shape, dtype, x.device);
}

/** A new row-major tensor in that dtype: a view if that is enough, else a copy. */
export function rowMajorCopy(op: string, x: Tensor, dtype: Dtype = x.dtype): Tensor {
  return dtype === x.dtype && isRowMajor(x) ? view(op, x, x) : copy(op, x, dtype);
}

/** From this many bytes on, the lines that a strided walk fetches are gone before it comes back for more of them. */
const leastWalkedBytes = 2 ** 16;

/**
 * Whether a reduction, which must add in row-major order, or a gather of so many elements would be quicker on a copy,
 * which transposes in tiles.
 */
export function isBetterCopied(x: Tensor, reads = Infinity): boolean {
  const last = x.shape.length - 1;
  const isTransposed = last > 0 && x.shape[last] > 1 && x.strides[last] >= 16 && x.strides.includes(1);
  if (!isTransposed || x.deviceId !== "cpu" || 4 * reads < x.size) return false;
  return x.size <= x.stored && x.size * dtypeBytes[x.dtype] >= leastWalkedBytes;
}

/** One number at every position. In a trace it takes no memory and no kernel. */
export function filled(op: string, shape: Shape, value: number, dtype: Dtype, device: string): Tensor {
  const scalar = new Scalar(dtype === "bool" ? Number(value !== 0) : value, dtype);
  const trace = modes.trace;
  if (!trace) return mapTo(op, identity, [scalar], shape, dtype, device);
  const y = trace.tensor(trace.valueOf(op, scalar, device), broadcast(scalar, shape));
  modes.exporter?.saw(op, "full", [shape, value], y);
  return y;
}

/**
 * Runs `fn` as one fused graph, or as part of the trace that is recording, and returns the tensors that it does.
 * It must not be taped. This is also how tensors are assigned.
 */
export function asOneGraph(op: string, fn: (trace: Trace) => readonly Tensor[] | void): readonly Tensor[] {
  const outer = modes.trace;
  if (outer) return fn(outer) ?? [];
  const trace = new Trace();
  const results = trace.record(() => fn(trace)) ?? [];
  for (const check of trace.beforeRun) check();
  return new Replay(op, trace.graph(op, results)).run([...trace.inputs.keys()]);
}

/** What an exchange between processes makes of `x`, which stays as it is. */
export function exchanged(op: string, x: Tensor, exchange: Exchange): Tensor {
  return asOneGraph(op, (trace) => {
    return [trace.exchange(op, isDense(input(op, x)) ? x : copy(op, x), exchange)];
  })[0];
}

/** Within `asOneGraph`: gives the target contents of its own shape, dtype and device. */
export function overwrite(op: string, trace: Trace, target: Tensor, contents: Tensor): void {
  modes.observer?.assign(target);
  trace.assign(op, target, isDense(input(op, contents)) ? contents : copy(op, contents));
  target.leaveTape();
}
