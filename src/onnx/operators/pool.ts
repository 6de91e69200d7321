import { axesOf } from "../../ops/axes.ts";
import { checkedIndices } from "../../ops/coordinates.ts";
import * as ops from "../../ops/mod.ts";
import { avgPoolAxes, maxPoolAxes, placesOfMaxima, sumPoolAxes } from "../../ops/pool_nd.ts";
import { normsOver } from "../../ops/vector_norm.ts";
import type { Slide } from "../../ops/window.ts";
import { sameShape, sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { flag, int, ints } from "../graph/attributes.ts";
import { type AttributesOf, type Call, operator, type Operators } from "../graph/operator.ts";
import { channelsFirst, channelsLast } from "./layout.ts";
import { keepDims, type Reduce, reduceOver } from "./reduce.ts";
import { slidesOf, windowAttributes, windowOptions } from "./window.ts";

const poolAttributes = { ...windowAttributes, kernel_shape: ints(), ceil_mode: flag(false) };
const unpoolAttributes = { kernel_shape: ints(), pads: ints(undefined), strides: ints(undefined) };

export function pooled(
  call: Call,
  given: AttributesOf<typeof poolAttributes>,
  pool: (x: Tensor, slides: Slide[]) => Tensor,
): Tensor {
  const roundsUp = given.ceil_mode && ["NOTSET", ""].includes(given.auto_pad);
  return channelsFirst(pool(channelsLast(call.input(0)), slidesOf(call, given.kernel_shape, given, roundsUp)));
}

/** The indices count through the whole result, as those of MaxPool do through its input. */
function maxUnpool(call: Call, given: AttributesOf<typeof unpoolAttributes>): Tensor {
  const [x, indices] = call.inputs(2), window = given.kernel_shape;
  if (!sameShape(x.shape, indices.shape)) call.fail("its values and indices differ in shape");
  const { stride, padding } = windowOptions(call, window, { ...given, auto_pad: "NOTSET", dilations: undefined });
  const sizes = padding.map(([before, after], i) => (x.shape[2 + i] - 1) * stride[i] + window[i] - before - after);
  const shape = call.optionalNumbers(2) ?? [...x.shape.slice(0, 2), ...sizes];
  const blank = ops.zeros([sizeOf(shape)], { dtype: x.dtype, device: call.device });
  return ops.scatter(blank, checkedIndices("scatter", indices.flatten(), blank.size), x.flatten(), 0).reshape(shape);
}

const globally = (call: Call, reduce: Reduce) => reduceOver(call.input(0), axesOf(call.value(0)).slice(2), reduce);

export const pools: Operators = {
  MaxPool: operator({ ...poolAttributes, storage_order: flag(false) }, (call, given) => {
    const indices = (x: Tensor, slides: Slide[]) => placesOfMaxima(x, slides, given.storage_order).cast("i64");
    return [pooled(call, given, maxPoolAxes), call.wants(1) ? pooled(call, given, indices) : undefined];
  }),
  MaxUnpool: operator(unpoolAttributes, maxUnpool),
  AveragePool: operator({ ...poolAttributes, count_include_pad: flag(false) }, (call, given) => {
    return pooled(call, given, (x, slides) => avgPoolAxes(x, slides, given.count_include_pad));
  }),
  LpPool: operator({ ...poolAttributes, p: int(2) }, (call, given) => {
    return pooled(
      call,
      given,
      (x, slides) => normsOver(x, given.p, (powers) => sumPoolAxes(powers, slides)).cast(x.dtype),
    );
  }),
  GlobalAveragePool: operator({}, (call) => globally(call, (x, axes) => x.mean(axes, keepDims))),
  GlobalMaxPool: operator({}, (call) => globally(call, (x, axes) => x.max(axes, keepDims))),
  GlobalLpPool: operator(
    { p: int(2) },
    (call, { p }) => globally(call, (x, axes) => ops.norm(x, axes, { p, ...keepDims })),
  ),
};
