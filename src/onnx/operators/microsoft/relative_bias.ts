import * as ops from "../../../ops/mod.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import { flag, int } from "../../graph/attributes.ts";
import { operator, type Operators } from "../../graph/operator.ts";

/** T5's buckets: half are for one distance each, and the rest grow evenly in the logarithm up to `farthest`. */
function bucketsOf(distances: Tensor, count: number, farthest: number): Tensor {
  const exact = Math.floor(count / 2), growth = Math.log(farthest / exact) / (count - exact);
  // Where each wider bucket starts. A logarithm on the device could round a distance into its neighbour's.
  const starts = Array.from(
    { length: count - exact - 1 },
    (_, i) => Math.ceil(exact * Math.exp(growth * (i + 1)) - 1e-6),
  );
  return starts.reduce(
    (buckets, start) => buckets.add(distances.greaterEqual(start).cast("i32")),
    distances.minimum(exact),
  );
}

export const relativeBias: Operators = {
  RelativePositionBias: operator({ max_distance: int(), is_bidirectional: flag(false) }, (call, given) => {
    const [count, heads] = call.value(0).shape, { device } = call, [queries, keys] = [call.number(1), call.number(2)];
    // Each difference of places is worked out once.
    const ahead = ops.arange(1 - queries, keys, { device }), half = Math.floor(count / 2);
    const buckets = given.is_bidirectional
      ? bucketsOf(ahead.abs(), half, given.max_distance).add(ahead.greater(0).cast("i32").mul(half))
      : bucketsOf(ahead.neg().maximum(0), count, given.max_distance);
    const places = ops.arange(keys, { device }).add(ops.arange(queries, { device }).flip(0).unsqueeze(1));
    // The table is stored a head at a time, whatever its shape says.
    return call.input(0).reshape([heads, count]).take(buckets, 1).take(places, 1).unsqueeze(0);
  }, { isLayer: true, sizes: [1, 2] }),
};
