// Makes a `loop` node of part of a body. Nothing here is taped.

import { limits } from "../native/table.generated.ts";
import { type Dtype, dtypeBytes } from "../tensor/dtype.ts";
import { broadcast, checkLimits, type Layout, rowMajor, sizeOf } from "../tensor/layout.ts";
import { asStep } from "../tensor/share.ts";
import { isDense, type Tensor } from "../tensor/tensor.ts";
import type { Body } from "./body.ts";
import { copy, dispatch, filled, mapTo, primitive, view } from "./dispatch.ts";
import { identity } from "./eager.ts";
import { type Operand, operand, Scalar } from "./node.ts";
import { encodeWhole } from "./stages.ts";
import { liveNodes, snapshot, type TraceValue, type TraceView } from "./trace.ts";

/** What one step hands to the next. `from` is a dense port of the body, and `to` what the step makes of it. */
export interface Carry {
  readonly initial: Tensor;
  readonly from: Tensor;
  readonly to: Tensor;
}

/** A tensor from `inSteps`, and the port that stands for one entry of its first axis. */
export interface Stepped {
  readonly steps: Tensor;
  readonly port: Tensor;
}

export interface Loop {
  readonly body: Body;
  /** At least 1. */
  readonly length: number;
  /** Whether the last entry comes first. Results are in the order of the entries all the same. */
  readonly reverse: boolean;
  readonly carries: readonly Carry[];
  readonly inputs: readonly Stepped[];
  /** Tensors of the body whose every step is wanted. */
  readonly outputs: readonly Tensor[];
}

const unitOf = (dtype: Dtype): number => limits.step_alignment / dtypeBytes[dtype];
/** As `Value.pitch` in zig-src/graph/graph.zig. */
const pitchOf = (count: number, dtype: Dtype): number => Math.ceil(Math.max(count, 1) / unitOf(dtype)) * unitOf(dtype);

/** The storage under the first entry, from an aligned start, and how the entry lies in it. */
function firstEntry(x: Tensor): { start: number; count: number; layout: Layout } {
  const shape = x.shape.slice(1), strides = x.strides.slice(1);
  if (sizeOf(shape) === 0) return { start: 0, count: 0, layout: rowMajor(shape) };
  const reach = (side: (a: number, b: number) => number) =>
    shape.reduce((end, size, axis) => end + side(0, (size - 1) * strides[axis]), x.start);
  const start = reach(Math.min) - reach(Math.min) % unitOf(x.dtype);
  return { start, count: reach(Math.max) + 1 - start, layout: { shape, strides, start: x.start - start } };
}

/** A new tensor with the contents of `x`, whose entries along the first axis all start alike within a cache line. */
export function inSteps(op: string, x: Tensor): Tensor {
  const { shape, dtype } = x, [length] = shape, size = sizeOf(shape, 1), pitch = pitchOf(size, dtype);
  const isAligned = length === 1 || x.strides[0] % unitOf(dtype) === 0;
  const isUsable = isAligned && x.traced?.origin.kind !== "number" && length * firstEntry(x).count <= limits.elements;
  if (isUsable || x.size === 0) return view(op, x, x);
  if (size === pitch) return copy(op, x);
  const whole = rowMajor([length, pitch]), zero = new Scalar(0, dtype);
  const place = stacked(length, pitch, rowMajor(shape.slice(1)), 0);
  const parts = [operand(zero, broadcast(zero, whole.shape)), x];
  using padded = primitive(
    op,
    "assemble",
    parts,
    { count: length * pitch, places: [whole, place] },
    whole.shape,
    dtype,
  );
  return view(op, padded, place);
}

export function portFor(body: Body, steps: Tensor): Tensor {
  const { layout, count } = firstEntry(steps);
  return body.port(layout, count, steps.dtype);
}

/** `length` entries like one, from entry `first` on. */
function stacked(length: number, pitch: number, { shape, strides, start }: Layout, first: number): Layout {
  return { shape: [length, ...shape], strides: [pitch, ...strides], start: first * pitch + start };
}

/** An output that is a view of a value at most this many times its size is kept as all of it, which takes no copy. */
const mostUnseen = 4;

/** The last of each carry, the steps of each output, and the tensors from outside that it read. */
export function runLoop(loop: Loop): { last: Tensor[]; outputs: Tensor[]; captured: Tensor[] } {
  const { body, length, reverse, carries, inputs } = loop, { op, device } = body;
  asStep("loop", [length], () => {});
  const viewOf = (x: Tensor): TraceView => ({ value: body.valueOf(op, x, device), layout: snapshot(x) });
  const results = carries.map(({ to }) => viewOf(to)), entries = carries.map(() => 2);

  /** For a value that a result holds: that result, and its entry for step 0. */
  const homes = new Map<TraceValue, { result: number; first: number }>();
  carries.forEach(({ from, to }, result) => {
    if (isDense(to)) homes.set(results[result].value, { result, first: reverse ? 0 : 1 });
    homes.set(viewOf(from).value, { result, first: reverse ? 1 : 0 });
  });
  const places = loop.outputs.map((y) => {
    const seen = viewOf(y), { value } = seen;
    if (!homes.has(value) && value.origin.kind === "node" && value.count <= mostUnseen * y.size) {
      homes.set(value, { result: results.push({ value, layout: rowMajor([value.count]) }) - 1, first: 0 });
    }
    const home = homes.get(value);
    if (home && home.result < carries.length) entries[home.result] = length + 1;
    return home
      ? { ...home, layout: seen.layout }
      : { result: results.push(seen) - 1, first: 0, layout: rowMajor(y.shape) };
  });
  if (results.length === 0) return { last: [], outputs: [], captured: [] };

  const nodes = liveNodes({ nodes: body.nodes, inputs: [], feeds: [], results });
  const read = new Set([...results, ...nodes.flatMap(({ operands }) => operands)].map(({ value }) => value));
  const captured = [...body.inputs.values()].filter(({ initial }) => read.has(initial)).map(({ tensor }) => tensor);
  const given = [...carries.map(({ from }) => from), ...inputs.map(({ port }) => port), ...captured];
  const words = encodeWhole(nodes, given.map((x) => viewOf(x).value), results);

  const pitches = results.map(({ value, layout }) => pitchOf(sizeOf(layout.shape), value.dtype));
  const stored = dispatch({
    op,
    primitive: "loop",
    operands: operandsOf(loop, captured),
    attributes: { steps: length, reverse, entries, body: words },
    results: results.map(({ value: { dtype } }, i) => {
      checkLimits(op, [entries[i] ?? length, pitches[i]]);
      return { layout: rowMajor([(entries[i] ?? length) * pitches[i]]), dtype };
    }),
    device,
  });
  const last = carries.map(({ from }, i) => {
    return view(op, stored[i], rowMajor(from.shape, (reverse ? 0 : length % entries[i]) * pitches[i]));
  });
  const outputs = places.map(({ result, first, layout }) => {
    return view(op, stored[result], stacked(length, pitches[result], layout, first));
  });
  return { last, outputs, captured };
}

/** Every operand has at least one element, and all but the carries' are in memory. */
function operandsOf({ body: { op, device }, length, carries, inputs }: Loop, captured: readonly Tensor[]): Operand[] {
  const nothing = ({ dtype }: Tensor) => operand(mapTo(op, identity, [new Scalar(0, dtype)], [1], dtype, device));
  const ofSteps = ({ steps }: Stepped): Operand => {
    const { start, count } = firstEntry(steps);
    return operand(steps, { shape: [length, count], strides: [length > 1 ? steps.strides[0] : 0, 1], start });
  };
  const ofWhole = (x: Tensor): Operand => {
    const whole = rowMajor([x.stored]);
    return x.traced?.origin.kind === "number" ? operand(copy(op, view(op, x, whole))) : operand(x, whole);
  };
  return [
    ...carries.map(({ initial }) => operand(initial.size > 0 ? initial : filled(op, [1], 0, initial.dtype, device))),
    ...inputs.map((each) => each.steps.size > 0 ? ofSteps(each) : nothing(each.steps)),
    ...captured.map((x) => x.stored > 0 ? ofWhole(x) : nothing(x)),
  ];
}
