// Gathers and scatters. An index may count from the end, and one out of range is an error.

import { along, moveAxis, placesAlong, sliceAxis } from "../../ops/axes.ts";
import { checkedIndices, type Scatter, scatterAt, takeAt } from "../../ops/coordinates.ts";
import * as ops from "../../ops/mod.ts";
import { scatterCombining } from "../../ops/scatter.ts";
import { int, oneOf } from "../graph/attributes.ts";
import { operator, type Operators } from "../graph/operator.ts";

const reduction = oneOf("none", "add", "mul", "max", "min");

function scatterWith(how: ReturnType<typeof reduction>): Scatter {
  if (how === "mul") return (...given) => scatterCombining("scatter", ops.mul, ...given);
  return (...given) => ops.scatter(...given, { reduce: how === "none" ? undefined : how === "add" ? "sum" : how });
}

const scatterElements = operator({ axis: int(0), reduction }, (call, given) => {
  const [x, indices, updates] = call.inputs(3), axis = call.axis(given.axis);
  return scatterWith(given.reduction)(x, checkedIndices("scatter", indices, x.shape[axis]), updates, axis);
});

export const indexing: Operators = {
  Gather: operator({ axis: int(0) }, (call, given) => {
    const x = call.input(0), axis = call.axis(given.axis), index = call.knownNumber(1), size = x.shape[axis];
    if (index === undefined || !(index >= -size && index < size)) return x.take(call.input(1), axis);
    // One known entry is a view.
    return sliceAxis(x, axis, index, index + 1 || size).reshape(x.shape.toSpliced(axis, 1, ...call.value(1).shape));
  }),
  GatherElements: operator({ axis: int(0) }, (call, { axis }) => {
    const [x, indices] = call.inputs(2);
    return x.gather(checkedIndices("gather", indices, x.shape[call.axis(axis)]), axis);
  }),
  GatherND: operator(
    { batch_dims: int(0) },
    (call, given) => takeAt("take", call.input(0), call.input(1), given.batch_dims),
  ),
  Scatter: scatterElements,
  ScatterElements: scatterElements,
  ScatterND: operator({ reduction }, (call, { reduction }) => {
    return scatterAt("scatter", scatterWith(reduction), call.input(0), call.input(1), call.input(2));
  }),
  TensorScatter: operator({ axis: int(-2), mode: oneOf("linear", "circular") }, (call, given) => {
    const [cache, update] = call.inputs(2), axis = call.axis(given.axis);
    const steps = placesAlong(update, axis).add(call.has(2) ? along(call.input(2), 0, cache.shape.length) : 0);
    const places = given.mode === "linear" ? steps : ops.mod(steps, cache.shape[axis]);
    return ops.scatter(cache, places.broadcastTo(update.shape), update, axis);
  }),
  OneHot: operator({ axis: int(-1) }, (call, { axis }) => {
    const indices = call.input(0).cast("i64").unsqueeze(-1), depth = Math.trunc(call.number(1));
    const [off, on] = ops.split(call.input(2), [1, 1]).map((value) => value.reshape([]));
    const isHot = ops.where(indices.less(0), indices.add(depth), indices).equal(
      ops.arange(depth, { device: call.device }),
    );
    return moveAxis(ops.where(isHot, on, off), -1, call.axis(axis, indices.shape.length));
  }, { settings: [1, 2] }),
  ReverseSequence: operator({ batch_axis: oneOf(1, 0), time_axis: oneOf(0, 1) }, (call, { batch_axis, time_axis }) => {
    const x = call.input(0),
      lengths = along(call.input(1), batch_axis, x.shape.length),
      steps = placesAlong(x, time_axis);
    return x.gather(ops.where(steps.less(lengths), lengths.sub(steps).sub(1), steps).broadcastTo(x.shape), time_axis);
  }),
};
