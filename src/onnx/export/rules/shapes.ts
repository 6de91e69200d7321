// Ops that move, repeat or drop cells by their positions alone.

import { axesOf, padAxis } from "../../../ops/axes.ts";
import * as ops from "../../../ops/mod.ts";
import { broadcast, canBroadcast, checkAxes, sameLayout } from "../../../tensor/layout.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import { scalar } from "../builder.ts";
import type { Value } from "../graph.ts";
import { axisOf, type Emitter, far, refused, type Rules } from "./rule.ts";

const padModes = { reflect: "reflect", replicate: "edge", circular: "wrap" };

function flipped(g: Emitter, x: Value, axes: readonly number[]): Value {
  return axes.length === 0
    ? x
    : g.node("Slice", [x, axes.map(() => -1), axes.map(() => -far), axes, axes.map(() => -1)]);
}

function triangle(upper: number) {
  return (g: Emitter, _y: Tensor, x: Tensor, diagonal = 0): Value =>
    g.node("Trilu", [g.wide(x), scalar(diagonal, "i64")], { upper });
}

export const shapeRules: Rules<
  | ("view" | "to" | "reshape" | "unsqueeze" | "squeeze" | "transpose" | "broadcastTo" | "slice" | "flip" | "split")
  | ("concat" | "pad" | "tile" | "repeat" | "roll" | "tril" | "triu" | "diag")
> = {
  view(g, y, x, layout) {
    const isBroadcast = canBroadcast(x.shape, layout.shape) && sameLayout(broadcast(x, layout.shape), layout);
    return isBroadcast ? g.expand(g.value(x), y.shape) : refused();
  },
  to: (_g, _y, x) => x,
  reshape: (g, y, x) => g.reshape(g.value(x), y.shape),
  unsqueeze: (g, y, x, axis) => g.node("Unsqueeze", [g.value(x), [axisOf(axis, y)]]),
  squeeze(g, _y, x, axis) {
    const axes = checkAxes(g.op, axis, x.shape).filter((each) => x.shape[each] === 1);
    return axes.length === 0 ? x : g.node("Squeeze", [g.value(x), axes]);
  },
  transpose: (g, _y, x, order) => g.transpose(g.value(x), order?.map((axis) => axisOf(axis, x)) ?? axesOf(x).reverse()),
  broadcastTo: (g, y, x) => g.expand(g.value(x), y.shape),
  slice(g, _y, x, starts, ends = [], steps = []) {
    // A start of 0 stays, since it may be another number at another size.
    const isCut = (axis: number): boolean => (starts[axis] ?? ends[axis] ?? null) !== null || (steps[axis] ?? 1) !== 1;
    const ranges = axesOf(x).filter(isCut).map((axis) => {
      const step = steps[axis] ?? 1, bounds = [starts[axis] ?? -step * Infinity, ends[axis] ?? step * Infinity];
      // Going backwards, ONNX takes a start before the first entry for that entry, where Gabbro gives nothing.
      const isFlipped = step < 0 && bounds[0] < -1;
      const [start, end] = bounds.map((each) => Math.max(-far, Math.min(far, isFlipped ? -1 - each : each)));
      return { axis, start: start === -far ? 0 : start, end, step: isFlipped ? -step : step, isFlipped };
    });
    if (ranges.length === 0) return x;
    const source = flipped(g, g.value(x), ranges.filter(({ isFlipped }) => isFlipped).map(({ axis }) => axis));
    const lists = (["start", "end", "axis", "step"] as const).map((field) => ranges.map((range) => range[field]));
    return g.node("Slice", [source, ...lists]);
  },
  flip: (g, _y, x, axis) => flipped(g, g.value(x), checkAxes(g.op, axis, x.shape)),
  split: (g, parts, x, sizes, axis = 0) => g.many("Split", [g.value(x), sizes], { axis: axisOf(axis, x) }, parts),
  concat(g, y, xs, axis = 0) {
    const parts = xs.map((x) => g.value(x, y.dtype));
    return parts.length === 1 ? parts : g.node("Concat", parts, { axis: axisOf(axis, y) });
  },
  pad(g, _y, x, paddings, { mode = "constant", value = 0 } = {}) {
    const pads = [0, 1].flatMap((side) => paddings.map((pair) => pair[side]));
    if (pads.length === 0) return x;
    if (mode !== "constant") return g.node("Pad", [g.wide(x), pads], { mode: padModes[mode] });
    return g.node("Pad", [g.wide(x), pads, x.dtype === "bool" ? Number(value !== 0) : value]);
  },
  tile(g, y, x, counts) {
    const widened = (sizes: readonly number[]): number[] => [...Array(y.shape.length - sizes.length).fill(1), ...sizes];
    return counts.length === 0 ? x : g.node("Tile", [g.reshape(g.wide(x), widened(x.shape)), widened(counts)]);
  },
  repeat(g, y, x, count, axis) {
    const after = axis === undefined ? x.shape.length : axisOf(axis, x) + 1;
    const column = g.node("Unsqueeze", [g.value(x), [after]], {}, { shape: x.shape.toSpliced(after, 0, 1) });
    return g.reshape(g.expand(column, x.shape.toSpliced(after, 0, count)), y.shape);
  },
  roll(_g, y, x, shift, axis) {
    const shifts = [shift].flat();
    const rolled = [axis ?? 0].flat().reduce((z, along, i) => {
      const size = z.shape[axisOf(along, z)], places = ops.arange(size, { device: z.device });
      return size === 0 ? z : ops.take(z, ops.mod(ops.sub(places, shifts[i] ?? shifts[0]), size), along);
    }, axis === undefined ? ops.flatten(x) : x);
    return ops.reshape(rolled, y.shape);
  },
  tril: triangle(0),
  triu: triangle(1),
  diag(_g, y, x, diagonal = 0) {
    const { dtype, device } = x, places = ops.arange(y.shape[0], { device });
    if (x.shape.length === 2) {
      const columns = x.shape[1], first = diagonal < 0 ? -diagonal * columns : diagonal;
      return ops.take(ops.flatten(x), ops.add(ops.mul(places, columns + 1), first));
    }
    const cells = ops.unsqueeze(padAxis(x, 0, 0, Math.abs(diagonal)), diagonal < 0 ? 0 : 1);
    const isOnIt = ops.equal(ops.sub(places, ops.unsqueeze(places, 1)), diagonal);
    return ops.where(isOnIt, cells, ops.zeros([], { dtype, device }));
  },
};
