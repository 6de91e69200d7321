// Operators that rearrange a tensor, or make one from a shape.

import { axesOf } from "../../ops/axes.ts";
import * as ops from "../../ops/mod.ts";
import { padOrCrop } from "../../ops/pad.ts";
import { inStorageOrder } from "../../ops/storage_order.ts";
import { depthToSpace, spaceToDepth } from "../../ops/tiling.ts";
import { triangle } from "../../ops/triangle.ts";
import { shown } from "../../tensor/arguments.ts";
import { isFloat } from "../../tensor/dtype.ts";
import { broadcastShapes, sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { dtype, element, flag, float, int, ints, oneOf } from "../graph/attributes.ts";
import { type Call, operator, type Operators } from "../graph/operator.ts";
import { contentsOf, Known } from "../graph/value.ts";
import { channelsFirst, channelsLast } from "./layout.ts";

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

const padModes = { constant: "constant", reflect: "reflect", edge: "replicate", wrap: "circular" } as const;

/** `amountsOf` gives the padding before and after an axis. */
function padded(x: Tensor, amountsOf: (axis: number) => number[], options: Parameters<typeof padOrCrop>[2]): Tensor {
  return inStorageOrder([x], ([stored], place) => {
    return padOrCrop(stored, axesOf(x).toSorted((a, b) => place(a) - place(b)).map(amountsOf), options);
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

export const shapes: Operators = {
  Identity: operator({}, (call) => call.any(0)),
  Shape: operator({ start: int(0), end: int(undefined) }, (call, { start, end }) => {
    return Known.sizes(call.value(0).shape.slice(start, end));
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
    return ops.tile(x, repeats);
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
      const amountsOf = (axis: number) =>
        [0, axes.length].map((from) => axes.includes(axis) ? pads[from + axes.indexOf(axis)] : 0);
      const known = x.dtype === "i64" ? undefined : call.knownNumber(2);
      return padded(x, amountsOf, { mode: padModes[mode], value: known ?? call.optional(2) ?? value });
    },
    { settings: [1, 2] },
  ),
  CenterCropPad: operator({ axes: ints(undefined) }, (call, given) => {
    const x = call.input(0), sizes = call.numbers(1), axes = given.axes?.map((axis) => call.axis(axis)) ?? axesOf(x);
    const growth = x.shape.map((size, axis) => (sizes[axes.indexOf(axis)] ?? size) - size);
    return padded(x, (axis) => [Math.trunc(growth[axis] / 2), growth[axis] - Math.trunc(growth[axis] / 2)], {});
  }),
  DepthToSpace: operator({ blocksize: int(), mode: oneOf("DCR", "CRD") }, (call, { blocksize, mode }) => {
    return channelsFirst(depthToSpace(channelsLast(call.input(0)), blocksize, mode === "CRD"));
  }),
  SpaceToDepth: operator({ blocksize: int() }, (call, { blocksize }) => {
    return channelsFirst(spaceToDepth(channelsLast(call.input(0)), blocksize));
  }),
  ConstantOfShape: operator({ value: element(Known.of(0, "f32", true)) }, (call, { value }) => {
    return ops.broadcastTo(call.evaluation.tensor(value), call.numbers(0));
  }, { settings: [0] }),
  Range: operator({}, range, { settings: [0, 1, 2] }),
  EyeLike: operator({ dtype: dtype(undefined), k: int(0) }, (call, { dtype = call.value(0).dtype, k }) => {
    const [rows, columns] = call.value(0).shape, shift = Math.max(-rows, Math.min(columns, k));
    return padOrCrop(ops.eye(rows, columns - shift, { dtype, device: call.device }), [[0, 0], [shift, 0]]);
  }),
  Trilu: operator({ upper: flag(true) }, (call, { upper }) => {
    const name = upper ? "triu" : "tril", diagonal = call.has(1) ? call.knownNumber(1) : 0;
    if (diagonal === undefined) return triangle(name, call.input(0), call.input(1).reshape([]));
    return ops[name](call.input(0), Math.max(-(2 ** 31), Math.min(2 ** 31, diagonal)));
  }),
};
