// Operators that rearrange a tensor, or make one from a shape.

import * as ops from "../../ops/mod.ts";
import { shown } from "../../tensor/arguments.ts";
import { isFloat } from "../../tensor/dtype.ts";
import { broadcastShapes, checkShape, sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { dtype, element, flag, float, int, ints, oneOf } from "../graph/attributes.ts";
import { type Call, operator, type Operators } from "../graph/operator.ts";
import { contentsOf, Known } from "../graph/value.ts";
import { axesOf, channelsFirst, channelsLast, inStorageOrder } from "./layout.ts";

/** Exporters write the limits of int64 for "to the end". */
const bound = (value: number) => Number.isSafeInteger(value) ? value : value * Infinity;

function slice(call: Call, given: { starts?: number[]; ends?: number[]; axes?: number[] }): Tensor {
  const x = call.input(0), starts = given.starts ?? call.numbers(1), ends = given.ends ?? call.numbers(2);
  const axes = (given.axes ?? call.optionalNumbers(3) ?? starts.map((_, axis) => axis)).map((axis) => call.axis(axis));
  const steps = call.optionalNumbers(4) ?? starts.map(() => 1);
  if ([ends, axes, steps].some(({ length }) => length !== starts.length)) call.fail("its lists differ in length");
  const perAxis = (list: number[]) => axesOf(x).map((axis): number | undefined => list[axes.indexOf(axis)]);
  return ops.slice(
    x,
    // Going backwards, a start before the first entry is the first entry, where Python's would give nothing.
    perAxis(starts).map((start, axis) => start === undefined ? null : start < -x.shape[axis] ? 0 : bound(start)),
    perAxis(ends).map((end) => end === undefined ? null : bound(end)),
    perAxis(steps).map((step = 1) => Math.max(-(2 ** 31), Math.min(2 ** 31, step))),
  );
}

/** The entry that each mode reads for a place outside 0 to `size - 1`. */
const outside = {
  edge: (place: number, size: number) => Math.max(0, Math.min(size - 1, place)),
  wrap: (place: number, size: number) => (place % size + size) % size,
  reflect: (place: number, size: number) => size - 1 - Math.abs(Math.abs(place) % (2 * size - 2 || 1) - (size - 1)),
};

/** A negative amount crops. */
export function padWith(
  x: Tensor,
  pairs: readonly number[][],
  mode: "constant" | keyof typeof outside,
  fill: Tensor | number = 0,
): Tensor {
  const ends = pairs.map(([, after], axis) => Math.max(0, x.shape[axis] + Math.min(0, after)));
  const cropped = ops.slice(x, pairs.map(([before]) => Math.max(0, -before)), ends);
  // A crop that passes the far end goes on into the padding there.
  const grown = checkShape("Pad", pairs.map(([before, after], axis) => before + x.shape[axis] + after)).map(
    (size, axis) => {
      const before = Math.min(size, Math.max(0, pairs[axis][0]));
      return [before, size - before - cropped.shape[axis]];
    },
  );
  if (grown.every(([before, after]) => before + after === 0)) return cropped;
  return inStorageOrder([cropped], ([stored], place) => {
    const amounts = grown.map((_, axis) => grown[axesOf(x).findIndex((each) => place(each) === axis)]);
    if (mode !== "constant") {
      return amounts.reduce((y, [before, after], axis) => {
        const size = y.shape[axis], places = new Int32Array(before + size + after);
        return before + after === 0 ? y : ops.take(y, places.map((_, i) => outside[mode](i - before, size)), axis);
      }, stored);
    }
    if (typeof fill === "number") return ops.pad(stored, amounts, { value: fill });
    const isInside = ops.pad(ops.ones(stored.shape, { dtype: "bool", device: x.device }), amounts);
    return ops.where(isInside, ops.pad(stored, amounts), fill.reshape([]));
  });
}

function rangeLength(call: Call): number {
  const [start, limit, delta] = [0, 1, 2].map((input) => call.number(input));
  if (delta === 0) call.fail("its step is 0");
  if (isFloat(call.value(0).dtype)) return Math.ceil(Math.fround(Math.fround(limit - start) / delta));
  // An int64 may be more than a number holds.
  const [from, to, step] = [0, 1, 2].map((input) => BigInt(contentsOf(call.value(input))[0]));
  return Number((to - from + step - BigInt(Math.sign(delta))) / step);
}

function range(call: Call): Tensor {
  const steps = ops.arange(Math.max(0, rangeLength(call)), { device: call.device });
  return ops.cast(steps, call.value(0).dtype).mul(call.input(2).reshape([])).add(call.input(0).reshape([]));
}

/** Each element's column less its row. */
function diagonals(call: Call): Tensor {
  const { shape } = call.value(0), { device } = call;
  if (shape.length < 2) call.fail(`${shown(shape)} is no matrix`);
  const [rows, columns] = shape.slice(-2).map((size) => ops.arange(size, { device }));
  return columns.sub(ops.unsqueeze(rows, 1));
}

export const shapes: Operators = {
  Identity: operator({}, (call) => call.value(0)),
  Shape: operator({ start: int(0), end: int(undefined) }, (call, { start, end }) => {
    return Known.of(call.value(0).shape.slice(start, end), "i64");
  }, { isFree: true }),
  Size: operator({}, (call) => Known.of(call.value(0).size, "i64"), { isFree: true }),
  Reshape: operator({ allowzero: flag(false) }, (call, { allowzero }) => {
    const x = call.input(0);
    return x.reshape(call.numbers(1).map((size, axis) => size === 0 && !allowzero ? x.shape[axis] : size));
  }, { settings: [1] }),
  Flatten: operator({ axis: int(1) }, (call, { axis }) => {
    const x = call.input(0), at = axis === x.shape.length ? axis : call.axis(axis);
    return x.reshape([sizeOf(x.shape, 0, at), sizeOf(x.shape, at)]);
  }),
  Squeeze: operator({ axes: ints(undefined) }, (call, { axes = call.optionalNumbers(1) }) => {
    return ops.squeeze(call.input(0), axes?.length ? axes : undefined);
  }),
  Unsqueeze: operator({ axes: ints(undefined) }, (call, { axes = call.numbers(1) }) => {
    const x = call.input(0), places = axes.map((axis) => call.axis(axis, x.shape.length + axes.length));
    return x.reshape(places.sort((a, b) => a - b).reduce((shape, axis) => shape.toSpliced(axis, 0, 1), x.shape));
  }),
  Transpose: operator({ perm: ints(undefined) }, (call, { perm }) => ops.transpose(call.input(0), perm)),
  Expand: operator({}, (call) => {
    return ops.broadcastTo(call.input(0), broadcastShapes("Expand", call.value(0).shape, call.numbers(1)));
  }, { settings: [1] }),
  Tile: operator({}, (call) => {
    const x = call.input(0), repeats = call.numbers(1);
    if (repeats.length !== x.shape.length) call.fail(`${shown(repeats)} are not repeats for ${shown(x.shape)}`);
    return repeats.reduce((y, count, axis) => {
      if (count === 1) return y;
      const copies = ops.broadcastTo(y.reshape([sizeOf(y.shape, 0, axis), 1, sizeOf(y.shape, axis)]), [
        sizeOf(y.shape, 0, axis),
        count,
        sizeOf(y.shape, axis),
      ]);
      return copies.reshape(y.shape.with(axis, y.shape[axis] * count));
    }, x);
  }, { settings: [1] }),
  Concat: operator({ axis: int() }, (call, { axis }) => {
    const all = call.inputs();
    if (all.some(({ shape }) => shape.length !== all[0].shape.length)) call.fail("its inputs differ in rank");
    // Exporters write an empty cache with any sizes on its other axes.
    const parts = all.some(({ size }) => size > 0) ? all.filter(({ size }) => size > 0) : all;
    return inStorageOrder(parts, (stored, place) => ops.concat(stored, place(call.axis(axis))));
  }),
  Split: operator({ axis: int(0), split: ints(undefined), num_outputs: int(undefined) }, (call, given) => {
    const x = call.input(0), axis = call.axis(given.axis), { outputs } = call.step;
    const size = x.shape[axis], each = Math.ceil(size / (given.num_outputs ?? outputs.length));
    const equal = outputs.map((_, part) => Math.max(0, Math.min(each, size - part * each)));
    const sizes = given.split ?? call.optionalNumbers(1);
    return ops.split(x, sizes?.length ? sizes : equal, axis);
  }),
  Slice: operator({ starts: ints(undefined), ends: ints(undefined), axes: ints(undefined) }, slice, {
    settings: [1, 2, 3, 4],
  }),
  Pad: operator(
    { mode: oneOf("constant", "reflect", "edge", "wrap"), pads: ints(undefined), value: float(0) },
    (call, { mode, pads = call.numbers(1), value }) => {
      const x = call.input(0), axes = call.optionalNumbers(3)?.map((axis) => call.axis(axis)) ?? axesOf(x);
      if (pads.length !== 2 * axes.length) {
        call.fail(`${shown(pads)} are not two amounts for each of ${axes.length} axes`);
      }
      const pairs = axesOf(x).map((axis) => axes.indexOf(axis)).map((i) =>
        i < 0 ? [0, 0] : [pads[i], pads[i + axes.length]]
      );
      const known = x.dtype === "i64" ? undefined : call.knownNumber(2);
      return padWith(x, pairs, mode, known ?? call.optional(2) ?? value);
    },
    { settings: [1, 2] },
  ),
  CenterCropPad: operator({ axes: ints(undefined) }, (call, given) => {
    const x = call.input(0), sizes = call.numbers(1), axes = given.axes?.map((axis) => call.axis(axis)) ?? axesOf(x);
    const growth = x.shape.map((size, axis) => (sizes[axes.indexOf(axis)] ?? size) - size);
    return padWith(x, growth.map((total) => [Math.trunc(total / 2), total - Math.trunc(total / 2)]), "constant");
  }),
  DepthToSpace: operator({ blocksize: int(), mode: oneOf("DCR", "CRD") }, (call, { blocksize: block, mode }) => {
    const x = channelsLast(call.input(0)), [batch, height, width, depth] = x.shape, channels = depth / block ** 2;
    const blocks = mode === "DCR"
      ? x.reshape([batch, height, width, block, block, channels]).transpose([0, 1, 3, 2, 4, 5])
      : x.reshape([batch, height, width, channels, block, block]).transpose([0, 1, 4, 2, 5, 3]);
    return channelsFirst(blocks.reshape([batch, height * block, width * block, channels]));
  }),
  SpaceToDepth: operator({ blocksize: int() }, (call, { blocksize: block }) => {
    const x = channelsLast(call.input(0)), [batch, height, width, channels] = x.shape;
    const rows = height / block, columns = width / block;
    const blocks = x.reshape([batch, rows, block, columns, block, channels]).transpose([0, 1, 3, 2, 4, 5]);
    return channelsFirst(blocks.reshape([batch, rows, columns, channels * block ** 2]));
  }),
  ConstantOfShape: operator({ value: element(new Known([], "f32", new Float32Array(1))) }, (call, { value }) => {
    return ops.broadcastTo(call.constant([], value.dtype, value.contents), call.numbers(0));
  }, { settings: [0] }),
  Range: operator({}, range, { settings: [0, 1, 2] }),
  EyeLike: operator({ dtype: dtype(undefined), k: int(0) }, (call, { dtype = call.value(0).dtype, k }) => {
    return ops.cast(ops.equal(diagonals(call), k), dtype);
  }),
  Trilu: operator({ upper: flag(true) }, (call, { upper }) => {
    const x = call.input(0), k = call.optional(1)?.reshape([]) ?? 0;
    const keeps = (upper ? ops.greaterEqual : ops.lessEqual)(ops.cast(diagonals(call), "i64"), k);
    return ops.where(keeps, x, ops.zeros([], { dtype: x.dtype, device: x.device }));
  }),
};
