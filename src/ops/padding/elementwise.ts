// Padding through ops that take each cell, or each row of the last axis, on its own.

import { broadcastShapes, type Shape, sizeOf } from "../../tensor/layout.ts";
import { DependsOnPadding, type Mask } from "../../tensor/mask.ts";
import { modes } from "../../tensor/modes.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { add, mul, sub, where } from "../binary.ts";
import { cast } from "../convert.ts";
import { arange } from "../create.ts";
import type { RmsNormOptions } from "../norm.ts";
import { cumsum } from "../order.ts";
import { sum } from "../reduce.ts";
import { broadcastTo, withShape } from "../shape.ts";
import {
  aligned,
  type Call,
  chosen,
  filledWith,
  hasBatchIn,
  lengthsOf,
  marked,
  masksOf,
  merged,
  ranksOf,
  realCells,
} from "./views.ts";

/** The result has the masks of all the operands. */
export function cellwise({ run }: Call, ...operands: unknown[]): Tensor {
  const y = run();
  return operands.includes(y) ? y : marked(y, masksFor(operands, y.shape));
}

export function masksFor(operands: readonly unknown[], shape: Shape): Mask[] {
  return merged(operands.flatMap((x) => aligned(x, shape.length)));
}

/**
 * For an op that is not finite everywhere, in value or in slope: padding is first given a safe number. A NaN there would
 * reach the weights' gradients, although its own gradient is 0.
 */
export function guarded<Args extends unknown[]>(
  apply: (...operands: Args) => Tensor,
  safe = 1,
): (call: Call, ...operands: Args) => Tensor {
  return ({ op }, ...operands) => {
    const shape = operands.reduce<Shape>((all, x) => x instanceof Tensor ? broadcastShapes(op, all, x.shape) : all, []);
    const masks = masksFor(operands, shape);
    const given = operands.map((x) => {
      if (!(x instanceof Tensor)) return x;
      if (x.masks) return filledWith(x, safe);
      // Even the divisor of a whole sequence, which is 0 if that is all padding.
      return x.shape.length > 0 && masks.length > 0 ? chosen(realCells(masks, shape), x, safe) : x;
    });
    return marked(apply(...given as Args), masks);
  };
}

/** For an op that mixes the last axis of `x` and no other. */
export function rowwise({ run }: Call, x: Tensor): Tensor {
  checkRowsAreReal(x);
  return marked(run(), x.masks);
}

/** Without `eps` a row of equal values has no norm, and padding is often zeros. It is given a ramp. */
export function rowNorm(normalize: (x: Tensor, options?: RmsNormOptions) => Tensor) {
  return (call: Call, x: Tensor, options?: RmsNormOptions): Tensor => {
    if (options?.eps !== 0 || !x.masks) return rowwise(call, x);
    const ramp = arange(1, x.shape[x.shape.length - 1] + 1, 1, { dtype: x.dtype, device: x.device });
    return rowwise({ ...call, run: () => normalize(where(realCells(masksOf(x), x.shape), x, ramp), options) }, x);
  };
}

export function checkRowsAreReal(x: Tensor): void {
  const last = x.shape.length - 1;
  if (masksOf(x).every((mask) => mask.steps.axis !== last && !hasBatchIn(mask, last))) return;
  throw new DependsOnPadding("its steps are the last axis, which this op takes for features");
}

/** For each real cell, i32: how many come before it. It is the position that it would have without the padding. */
export function realPositions(op: string, x: Tensor): Tensor {
  const cells = realCells(masksOf(x), x.shape);
  // From this axis on, the masks are the same throughout.
  const from = Math.max(1, cells.shape.findLastIndex((size) => size > 1) + 1);
  const leading = x.shape.map((size, axis) => axis < from ? size : 1), inner = sizeOf(x.shape, from);
  const rows = withShape(op, broadcastTo(cells, leading), [sizeOf(leading, 0, from - 1), leading[from - 1]]);
  const lengths = lengthsOf(rows);
  const ranks = add(ranksOf(rows), sub(cast(cumsum(lengths, 0), "i32"), lengths));
  const within = withShape(op, arange(inner, { device: x.device }), x.shape.slice(from));
  const onEarlierRanks = modes.share?.sumBefore(op, cast(sum(lengths), "i32"));
  return add(mul(withShape(op, onEarlierRanks ? add(ranks, onEarlierRanks) : ranks, leading), inner), within);
}
