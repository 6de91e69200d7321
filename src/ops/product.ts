// Products along an axis. They are trees of multiplications, so their gradients are right where a factor is 0.

import { input } from "../graph/dispatch.ts";
import { isFloat } from "../tensor/dtype.ts";
import { checkAxis } from "../tensor/layout.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { padAxis, shifted } from "./axes.ts";
import { mul } from "./binary.ts";
import { runOp } from "./call.ts";
import { cast } from "./convert.ts";
import { split } from "./join.ts";
import { type Axes, checkReduction, type ReduceOptions } from "./reduce.ts";
import { reshape } from "./shape.ts";

/** Runs `fn` in f32 or i64. */
function widely(x: Tensor, fn: (wide: Tensor) => Tensor): Tensor {
  return tidy(() => {
    const y = fn(cast(x, isFloat(x.dtype) ? "f32" : "i64"));
    return reshape(isFloat(x.dtype) ? cast(y, x.dtype) : y, y.shape);
  });
}

function productAlong(x: Tensor, axis: number): Tensor {
  const size = x.shape[axis], half = Math.max(1, Math.ceil(size / 2));
  if (size === 1) return x;
  const [first, second] = split(padAxis(x, axis, 0, 2 * half - size, 1), [half, half], axis);
  return productAlong(mul(first, second), axis);
}

/** The product along an axis, several, or all. Integers and bools give i64. */
export function prod(x: Tensor, axis?: Axes, options: ReduceOptions = {}): Tensor {
  return runOp("prod", arguments, [x, axis, options], (op) => {
    const { axes, shape } = checkReduction(op, x, axis, options);
    return widely(x, (wide) => reshape(axes.reduce(productAlong, wide), shape));
  });
}

/** Running products along an axis. Integers and bools give i64. */
export function cumprod(x: Tensor, axis = 0): Tensor {
  return runOp("cumprod", arguments, [x, axis], (op) => {
    const along = checkAxis(op, axis, input(op, x).shape);
    return widely(x, (wide) => {
      let y = wide;
      for (let reach = 1; reach < x.shape[along]; reach *= 2) y = mul(y, shifted(y, along, reach, 1));
      return y;
    });
  });
}
