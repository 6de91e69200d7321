import { axesOf } from "../../ops/axes.ts";
import * as ops from "../../ops/mod.ts";
import { avgPoolAxes, maxPoolAxes, placesOfMaxima, sumPoolAxes } from "../../ops/pool_nd.ts";
import { normsOver } from "../../ops/vector_norm.ts";
import type { Slide } from "../../ops/window.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { flag, int, ints } from "../graph/attributes.ts";
import { type AttributesOf, type Call, operator, type Operators } from "../graph/operator.ts";
import { channelsFirst, channelsLast } from "./layout.ts";
import { keepDims, type Reduce, reduceOver } from "./reduce.ts";
import { slidesOf, windowAttributes } from "./window.ts";

const poolAttributes = { ...windowAttributes, kernel_shape: ints(), ceil_mode: flag(false) };

function pooled(
  call: Call,
  given: AttributesOf<typeof poolAttributes>,
  pool: (x: Tensor, slides: Slide[]) => Tensor,
): Tensor {
  const roundsUp = given.ceil_mode && ["NOTSET", ""].includes(given.auto_pad);
  return channelsFirst(pool(channelsLast(call.input(0)), slidesOf(call, given.kernel_shape, given, roundsUp)));
}

const globally = (call: Call, reduce: Reduce) => reduceOver(call.input(0), axesOf(call.value(0)).slice(2), reduce);

export const pools: Operators = {
  MaxPool: operator({ ...poolAttributes, storage_order: flag(false) }, (call, given) => {
    const indices = (x: Tensor, slides: Slide[]) => placesOfMaxima(x, slides, given.storage_order).cast("i64");
    return [pooled(call, given, maxPoolAxes), call.wants(1) ? pooled(call, given, indices) : undefined];
  }),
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
