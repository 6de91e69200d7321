// Gathers and scatters. An index may count from the end, and one out of range is an error.

import { withGradient } from "../../autograd/tape.ts";
import { input, map } from "../../graph/dispatch.ts";
import { Formula } from "../../graph/formula.ts";
import { operand } from "../../graph/node.ts";
import { indexTensor, scatter } from "../../ops/indexing.ts";
import * as ops from "../../ops/mod.ts";
import { shapeMismatch, shown } from "../../tensor/arguments.ts";
import { type Shape, sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { int, oneOf } from "../graph/attributes.ts";
import { type Call, operator, type Operators } from "../graph/operator.ts";
import { contentsOf } from "../graph/value.ts";
import { along, axesOf, moveAxis } from "./layout.ts";

/** As i32, from 0 to `extent - 1`. */
function checked(indices: Tensor, extent: number): Tensor {
  const wrap = new Formula((index) =>
    index.lt(0).and(index.ge(-extent)).select(index.add(extent), index).bound(extent)
  );
  return map("run", wrap, [indexTensor("run", indices)], "i32");
}

/** Each element's place along an axis, shaped to broadcast. */
function places({ shape, device }: Tensor, axis: number): Tensor {
  return along(ops.arange(shape[axis], { device }), axis, shape.length);
}

/** The flat positions, within `sizes`, of the tuples along the last axis. */
function flatIndex(tuples: Tensor, sizes: Shape): Tensor {
  if (sizes.length === 0) throw shapeMismatch("run", `indices of shape ${shown(tuples.shape)} name no axis`);
  const parts = ops.split(tuples, sizes.map(() => 1), -1).map((part, axis) => checked(part, sizes[axis]));
  return ops.squeeze(parts.reduce((flat, part, axis) => flat.mul(sizes[axis]).add(part)), -1);
}

/** `base` with some of its rows replaced. `rows` are checked. */
function setRows(base: Tensor, rows: Tensor, updates: Tensor): Tensor {
  const at = () => operand(input("run", ops.broadcastTo(ops.unsqueeze(rows, 1), updates.shape)));
  const cleared = (g: Tensor) =>
    scatter("run", "set", g, at(), ops.zeros(updates.shape, { dtype: g.dtype, device: g.device }), 0);
  return withGradient(
    "run",
    scatter("run", "set", input("run", base), at(), input("run", updates), 0),
    { of: base, keeps: [rows], gradient: cleared },
    { of: updates, keeps: [rows], gradient: (g) => ops.take(g, rows) },
  );
}

const reduction = oneOf("none", "add", "mul", "max", "min");
const combiners = { mul: ops.mul, max: ops.maximum, min: ops.minimum };

/** Scatters into `x` seen as rows of `width` elements. */
function scatterRows(x: Tensor, width: number, at: Tensor, values: Tensor, how: ReturnType<typeof reduction>): Tensor {
  if (values.size === 0) return x;
  const base = x.reshape([-1, width]), rows = at.reshape([-1]), updates = values.reshape([rows.size, width]);
  if (how === "none") return setRows(base, rows, updates).reshape(x.shape);
  if (how === "add") {
    return ops.scatterAdd(base, ops.broadcastTo(ops.unsqueeze(rows, 1), updates.shape), updates).reshape(x.shape);
  }
  // No kernel combines in these ways, so the updates go in rounds, in each of which no row comes twice.
  const visits = new Map<number | bigint, number>(), targets = contentsOf(rows);
  const rounds = Map.groupBy(
    targets.keys(),
    (i) => visits.set(targets[i], (visits.get(targets[i]) ?? 0) + 1).get(targets[i]),
  );
  return rounds.values().reduce((y, members) => {
    const chosen = ops.take(rows, members);
    return setRows(y, chosen, combiners[how](ops.take(y, chosen), ops.take(updates, members)));
  }, base).reshape(x.shape);
}

function scatterElements(call: Call, given: { axis: number; reduction: ReturnType<typeof reduction> }): Tensor {
  const [x, indices, updates] = call.inputs(3), axis = call.axis(given.axis);
  if (indices.shape.length !== x.shape.length || indices.shape.some((size, i) => i !== axis && size > x.shape[i])) {
    call.fail(`indices of shape ${shown(indices.shape)} do not fit ${shown(x.shape)}`);
  }
  const flat = axesOf(x).map((each) => each === axis ? checked(indices, x.shape[axis]) : places(indices, each))
    .reduce((total, part, each) => total.mul(x.shape[each]).add(part));
  return scatterRows(x, 1, flat, updates, given.reduction);
}

export const indexing: Operators = {
  Gather: operator({ axis: int(0) }, (call, given) => {
    const x = call.input(0), axis = call.axis(given.axis), index = call.knownNumber(1), size = x.shape[axis];
    if (index === undefined || !(index >= -size && index < size)) return ops.take(x, call.input(1), axis);
    // One known entry is a view.
    const starts = x.shape.map((_, each) => each === axis ? (index + size) % size : 0);
    const entry = ops.slice(x, starts, x.shape.with(axis, starts[axis] + 1));
    return entry.reshape(x.shape.toSpliced(axis, 1, ...call.value(1).shape));
  }),
  GatherElements: operator({ axis: int(0) }, (call, { axis }) => {
    const [x, indices] = call.inputs(2);
    return ops.gather(x, checked(indices, x.shape[call.axis(axis)]), axis);
  }),
  GatherND: operator({ batch_dims: int(0) }, (call, { batch_dims }) => {
    const [x, tuples] = call.inputs(2), end = batch_dims + (tuples.shape.at(-1) ?? 0);
    const sizes = x.shape.slice(batch_dims, end), batches = x.shape.slice(0, batch_dims);
    const firstRows = ops.arange(sizeOf(batches), { device: x.device }).mul(sizeOf(sizes));
    const rows = flatIndex(tuples, sizes);
    const flat = rows.add(firstRows.reshape(rows.shape.map((_, axis) => batches[axis] ?? 1)));
    return ops.take(x.reshape([sizeOf(x.shape, 0, end), ...x.shape.slice(end)]), flat);
  }),
  Scatter: operator({ axis: int(0), reduction }, scatterElements),
  ScatterElements: operator({ axis: int(0), reduction }, scatterElements),
  ScatterND: operator({ reduction }, (call, { reduction }) => {
    const [x, tuples, updates] = call.inputs(3), depth = tuples.shape.at(-1) ?? 0;
    return scatterRows(x, sizeOf(x.shape, depth), flatIndex(tuples, x.shape.slice(0, depth)), updates, reduction);
  }),
  TensorScatter: operator({ axis: int(-2), mode: oneOf("linear", "circular") }, (call, given) => {
    const cache = call.input(0), update = call.input(1), axis = call.axis(given.axis), length = cache.shape[axis];
    const starts = call.has(2) ? along(call.input(2), 0, axis + 1) : 0;
    const steps = ops.arange(update.shape[axis], { device: cache.device }).add(starts);
    const within = new Formula((step) =>
      (given.mode === "linear" ? step : step.sub(step.div(length).mul(length))).bound(length)
    );
    const sequences = ops.arange(sizeOf(cache.shape, 0, axis), { device: cache.device });
    const rows = sequences.reshape([...cache.shape.slice(0, axis), 1]).mul(length).add(
      map("run", within, [steps], "i32"),
    );
    return scatterRows(cache, sizeOf(cache.shape, axis + 1), rows, update, "none");
  }),
  OneHot: operator({ axis: int(-1) }, (call, { axis }) => {
    const indices = ops.unsqueeze(ops.cast(call.input(0), "i64"), -1), depth = Math.trunc(call.number(1));
    const [off, on] = ops.split(call.input(2), [1, 1]).map((value) => value.reshape([]));
    const isHot = ops.equal(
      ops.where(indices.less(0), indices.add(depth), indices),
      ops.arange(depth, { device: call.device }),
    );
    return moveAxis(ops.where(isHot, on, off), -1, call.axis(axis, indices.shape.length));
  }, { settings: [1, 2] }),
  ReverseSequence: operator({ batch_axis: oneOf(1, 0), time_axis: oneOf(0, 1) }, (call, { batch_axis, time_axis }) => {
    const x = call.input(0), lengths = along(call.input(1), batch_axis, x.shape.length), steps = places(x, time_axis);
    const sources = ops.where(steps.less(lengths), lengths.sub(steps).sub(1), steps);
    return ops.gather(x, ops.broadcastTo(sources, x.shape), time_axis);
  }),
};
