// Products along an axis. Their gradients are those of trees of multiplications, which are right where a factor is 0.

import { definedAs } from "../autograd/fused.ts";
import { input, primitive } from "../graph/dispatch.ts";
import { isFloat } from "../tensor/dtype.ts";
import { checkAxis } from "../tensor/layout.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { padAxis, shifted } from "./axes.ts";
import { mul } from "./binary.ts";
import { runOp } from "./call.ts";
import { cast } from "./convert.ts";
import { split } from "./join.ts";
import { aroundAxis } from "./order.ts";
import { type Axes, checkReduction, type ReduceOptions } from "./reduce.ts";
import { reduce } from "./reduction.ts";
import { reshape } from "./shape.ts";

type Step = (wide: Tensor) => Tensor;

/** What `fused` gives in f32 or i64, with the gradients of `tree`. */
function widely(op: string, x: Tensor, fused: Step, tree: Step): Tensor {
  return tidy(() => {
    const wide = cast(x, isFloat(x.dtype) ? "f32" : "i64");
    const y = definedAs(op, [wide], () => [fused(wide)], ([factors]) => [tree(factors as Tensor)])[0] as Tensor;
    return isFloat(x.dtype) ? cast(y, x.dtype) : y;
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
    const reduction = checkReduction(op, x, axis, options), { axes, shape } = reduction;
    const fused: Step = (wide) => reduce("product", wide, reduction, wide.dtype);
    return widely(op, x, fused, (wide) => reshape(axes.reduce(productAlong, wide), shape));
  });
}

/** Running products along an axis. Integers and bools give i64. */
export function cumprod(x: Tensor, axis = 0): Tensor {
  return runOp("cumprod", arguments, [x, axis], (op) => {
    const along = checkAxis(op, axis, input(op, x).shape);
    const { shape } = x;
    const fused: Step = (wide) => primitive(op, "product_scan", [wide], aroundAxis(shape, along), shape, wide.dtype);
    return widely(op, x, fused, (wide) => {
      let y = wide;
      for (let reach = 1; reach < shape[along]; reach *= 2) y = mul(y, shifted(y, along, reach, 1));
      return y;
    });
  });
}
