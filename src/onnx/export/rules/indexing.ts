// Ops that read or write at positions which a tensor gives.

import { along } from "../../../ops/axes.ts";
import { indexTensor } from "../../../ops/indexing.ts";
import { repeat } from "../../../ops/loop.ts";
import * as ops from "../../../ops/mod.ts";
import { tensorLike } from "../../../ops/create.ts";
import { sameShape } from "../../../tensor/layout.ts";
import { Quantized } from "../../../tensor/quantized.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import { list, scalar } from "../builder.ts";
import type { Value } from "../graph.ts";
import { floatsOf } from "./products.ts";
import { axisOf, type Emitter, type Rules } from "./rule.ts";

const reductions = { sum: "add", max: "max", min: "min" };

function indices(g: Emitter, given: ops.Indices, beside: { device: string }): Value {
  return g.wide(indexTensor(g.op, given, beside));
}

export const indexingRules: Rules<"take" | "gather" | "scatter" | "oneHot" | "assign" | "searchSorted"> = {
  take(g, y, x, given, axis = 0) {
    if (x instanceof Quantized) return floatsOf(g, x, indexTensor(g.op, given, y));
    return g.node("Gather", [g.value(x), indices(g, given, y)], { axis: axisOf(axis, x) });
  },
  gather: (g, y, x, given, axis = 0) =>
    g.node("GatherElements", [g.value(x), indices(g, given, y)], { axis: axisOf(axis, x) }),
  scatter(g, y, x, given, source, axis = 0, { reduce } = {}) {
    if (!(given instanceof Tensor && sameShape(given.shape, source.shape))) return undefined;
    const attributes = { axis: axisOf(axis, x), ...reduce && { reduction: reductions[reduce] } };
    return g.node("ScatterElements", [g.wide(x, y), g.wide(given), g.wide(source, y)], attributes);
  },
  oneHot(g, y, given, depth) {
    const operands = [g.cast(indices(g, given, y), "i64"), scalar(depth, "i64"), list([0, 1], "f32")];
    return g.node("OneHot", operands, {}, { dtype: "f32" });
  },
  assign(g, _y, target, values, { axis, start } = {}) {
    const { dtype, device } = target;
    const patch = ops.tensor(values, { dtype, device });
    if (axis === undefined && start === undefined) return patch;
    const at = axisOf(axis ?? 0, target), rank = target.shape.length;
    const first = ops.reshape(ops.to(indexTensor(g.op, start ?? 0, target), device), [-1, ...Array(rank - 1).fill(1)]);
    const places = ops.add(first, along(ops.arange(patch.shape[at], { device }), at, rank));
    return ops.scatter(target, ops.broadcastTo(places, patch.shape), patch, at);
  },
  // A binary search with a turn for each bit of a position, so that it suits any length.
  searchSorted(g, y, sorted, given, { side } = {}) {
    const { device } = y, values = tensorLike(g.op, given, sorted), extent = sorted.shape[sorted.shape.length - 1];
    if (extent === 0) return ops.zerosLike(y);
    const liesBefore = (element: Tensor): Tensor =>
      side === "right"
        ? ops.logicalOr(ops.lessEqual(element, values), ops.isNaN(values))
        : ops.logicalOr(ops.less(element, values), ops.greater(ops.isNaN(values), ops.isNaN(element)));
    const distances = ops.tensor(Int32Array.from({ length: 31 }, (_, i) => 2 ** (30 - i)), { device });
    const [[places]] = repeat(
      g.op,
      ([place], [distance]) => {
        const moved = ops.add(place, distance), last = ops.sub(ops.minimum(moved, extent), 1);
        const element = sorted.shape.length === 1 ? ops.take(sorted, last) : ops.gather(sorted, last, -1);
        return [[ops.where(ops.logicalAnd(ops.lessEqual(moved, extent), liesBefore(element)), moved, place)], []];
      },
      [ops.zerosLike(y)],
      [distances],
    );
    return places;
  },
};
