// Operators whose output's size depends on the input's contents. They choose on the host and gather on the device.

import * as ops from "../../ops/mod.ts";
import { sizeOf } from "../../tensor/layout.ts";
import { flag, int } from "../graph/attributes.ts";
import { type Call, operator, type Operators } from "../graph/operator.ts";
import { contentsOf, Known, type Value } from "../graph/value.ts";
import { moveAxis } from "./layout.ts";

/** In a typed array, since a plain one of a hundred million would end the process. */
function nonZero(value: Value): Int32Array {
  const contents = contentsOf(value), positions = new Int32Array(contents.length);
  let count = 0;
  for (let position = 0; position < contents.length; position++) {
    if (Number(contents[position]) !== 0) positions[count++] = position;
  }
  return positions.subarray(0, count);
}

/** As a tensor, since a known value would tie a plan to its contents. */
function int64s(call: Call, values: ArrayLike<number>, shape: readonly number[] = [values.length]): Value {
  return new Known(shape, "i64", new BigInt64Array(values.length).map((_, i) => BigInt(values[i]))).upload(call.device);
}

function unique(call: Call, { axis: given, sorted }: { axis?: number; sorted: boolean }): Value[] {
  const axis = given === undefined ? 0 : call.axis(given);
  const x = given === undefined ? call.input(0).reshape([call.value(0).size]) : call.input(0);
  const contents = contentsOf(moveAxis(x, axis, 0)), width = contents.length / x.shape[axis];
  const entry = (position: number) => contents.subarray(position * width, (position + 1) * width);
  const groups = [...Map.groupBy(new Int32Array(x.shape[axis]).keys(), (position) => entry(position).join()).values()];
  if (sorted) {
    groups.sort(([first], [second]) => {
      const a = entry(first), b = entry(second), at = a.findIndex((value, i) => value !== b[i]);
      return a[at] < b[at] ? -1 : 1;
    });
  }
  const inverse: number[] = Array(x.shape[axis]);
  groups.forEach((members, group) => members.forEach((position) => inverse[position] = group));
  const firsts = groups.map(([first]) => first), counts = groups.map(({ length }) => length);
  return [ops.take(x, firsts, axis), ...[firsts, inverse, counts].map((list) => int64s(call, list))];
}

type Box = readonly [top: number, left: number, bottom: number, right: number];

function overlap(a: Box, b: Box): number {
  const area = ([top, left, bottom, right]: Box) => Math.max(0, bottom - top) * Math.max(0, right - left);
  const shared = area([Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])]);
  return Math.fround(shared / (area(a) + area(b) - shared));
}

function suppress(call: Call, { center_point_box }: { center_point_box: boolean }): Value {
  const [corners, scores] = [0, 1].map((input) => contentsOf(call.value(input)) as Float32Array);
  const [batch, classes, count] = call.value(1).shape;
  const most = call.number(2, 0), mostOverlap = call.number(3, 0), leastScore = call.number(4, -Infinity);
  if (corners.length !== batch * count * 4) call.fail("its boxes and scores differ in number");
  const box = (position: number): Box => {
    const [a, b, c, d] = corners.subarray(4 * position, 4 * position + 4);
    if (center_point_box) return [a - c / 2, b - d / 2, a + c / 2, b + d / 2];
    return [Math.min(a, c), Math.min(b, d), Math.max(a, c), Math.max(b, d)];
  };
  const selected: number[] = [];
  for (let row = 0; row < batch * classes && count > 0; row++) {
    const image = Math.floor(row / classes), own = scores.subarray(row * count, (row + 1) * count), kept: Box[] = [];
    for (const index of own.keys().filter((i) => own[i] > leastScore).toArray().sort((a, b) => own[b] - own[a])) {
      if (kept.length >= most) break;
      const candidate = box(image * count + index);
      if (kept.some((other) => overlap(candidate, other) > mostOverlap)) continue;
      kept.push(candidate);
      selected.push(image, row % classes, index);
    }
  }
  return int64s(call, selected, [selected.length / 3, 3]);
}

export const selection: Operators = {
  NonZero: operator({}, (call) => {
    const { shape } = call.value(0), found = nonZero(call.value(0));
    const coordinates = new Int32Array(shape.length * found.length);
    shape.forEach((size, axis) => {
      const stride = sizeOf(shape, axis + 1);
      coordinates.set(found.map((at) => Math.floor(at / stride) % size), axis * found.length);
    });
    return int64s(call, coordinates, [shape.length, found.length]);
  }),
  Compress: operator({ axis: int(undefined) }, (call, { axis }) => {
    const chosen = nonZero(call.value(1)), x = call.input(0);
    return axis === undefined ? ops.take(x.reshape([x.size]), chosen) : ops.take(x, chosen, axis);
  }),
  Unique: operator({ axis: int(undefined), sorted: flag(true) }, unique),
  NonMaxSuppression: operator({ center_point_box: flag(false) }, suppress, { settings: [3, 4] }),
};
