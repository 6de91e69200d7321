// Operators whose output's size depends on the input's contents.

import { moveAxis, sliceAxis } from "../../ops/axes.ts";
import * as ops from "../../ops/mod.ts";
import { bestBoxes, distinctEntries } from "../../ops/selection.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { flag, int } from "../graph/attributes.ts";
import { type Call, operator, type Operators } from "../graph/operator.ts";
import { contentsOf, refuseTrace } from "../graph/value.ts";

/** The first input with that axis first, or flattened if there is none, and the way back. */
function entriesOf(call: Call, axis: number | undefined): [Tensor, (entries: Tensor) => Tensor] {
  const x = call.input(0), at = axis === undefined ? 0 : call.axis(axis);
  return [axis === undefined ? x.reshape([x.size]) : moveAxis(x, at, 0), (entries) => moveAxis(entries, 0, at)];
}

function suppress(call: Call, { center_point_box }: { center_point_box: boolean }): Tensor {
  const [corners, scores] = [0, 1].map((input) => contentsOf(call.value(input)) as Float32Array);
  const [batch, classes, count] = call.value(1).shape, selected: number[] = [];
  const limits = {
    areCentred: center_point_box,
    most: call.number(2, 0),
    mostOverlap: call.number(3, 0),
    leastScore: call.number(4, -Infinity),
  };
  if (corners.length !== batch * count * 4) call.fail("its boxes and scores differ in number");
  for (let row = 0; row < batch * classes && count > 0; row++) {
    const image = Math.floor(row / classes), own = scores.subarray(row * count, (row + 1) * count);
    for (const index of bestBoxes(corners.subarray(image * count * 4), own, limits)) {
      selected.push(image, row % classes, index);
    }
  }
  return ops.tensor(selected, { shape: [selected.length / 3, 3], dtype: "i64", device: call.device });
}

export const selection: Operators = {
  NonZero: operator({}, (call) => {
    refuseTrace();
    return ops.nonzero(call.input(0)).transpose().cast("i64");
  }),
  Compress: operator({ axis: int(undefined) }, (call, { axis }) => {
    const [entries, restore] = entriesOf(call, axis), mask = contentsOf(call.value(1));
    return restore(ops.booleanMask(sliceAxis(entries, 0, 0, mask.length), mask.subarray(0, entries.shape[0])));
  }),
  Unique: operator({ axis: int(undefined), sorted: flag(true) }, (call, { axis, sorted }) => {
    const [entries, restore] = entriesOf(call, axis);
    const { firsts, inverse, counts } = distinctEntries(contentsOf(entries), entries.shape[0], sorted);
    const lists = [firsts, inverse, counts].map((list) => ops.tensor(list, { dtype: "i64", device: call.device }));
    return [restore(entries.take(firsts)), ...lists];
  }),
  NonMaxSuppression: operator({ center_point_box: flag(false) }, suppress, { settings: [3, 4] }),
};
