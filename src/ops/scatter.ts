// Writing at computed positions.

import { isTaped, untaped, withGradient } from "../autograd/tape.ts";
import { composite } from "../graph/composite.ts";
import { input } from "../graph/dispatch.ts";
import { checkChoice, checkOptions } from "../tensor/arguments.ts";
import { promote } from "../tensor/dtype.ts";
import { checkAxis } from "../tensor/layout.ts";
import { checkUnmasked } from "../tensor/mask.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { shifted } from "./axes.ts";
import { div, equal, maximum, mul, notEqual, where } from "./binary.ts";
import { runOp } from "./call.ts";
import { cast, detach } from "./convert.ts";
import { corner, gather, indexTensor, type Indices, scatterAdd, scatterElements } from "./indexing.ts";
import { flip } from "./shape.ts";
import { topK } from "./sorting.ts";

/** Options of {@linkcode scatter}. */
export interface ScatterOptions {
  /** Combines each element of `x` with all that are sent to it. Without this, the last one replaces it. */
  reduce?: "max" | "min" | "sum";
}

/** A scatter that no kernel does. Sorting brings equal indices together, and each run of them is combined by doubling. */
export function scatterCombining(
  op: string,
  combine: (a: Tensor, b: Tensor) => Tensor,
  x: Tensor,
  at: Tensor,
  source: Tensor,
  axis: number,
): Tensor {
  for (const each of [x, at, source]) checkUnmasked(op, each);
  const count = at.shape[axis], { values: places, indices: order } = topK(at, count, { axis });
  const wide = cast(places, "i64");
  let totals = gather(corner(op, source, at, -1), order, axis);
  for (let reach = 1; reach < count; reach *= 2) {
    totals = where(
      equal(shifted(wide, axis, reach, -1), wide),
      combine(shifted(totals, axis, reach, 0), totals),
      totals,
    );
  }
  const combined = combine(gather(x, places, axis), totals);
  // Only the last of a run is written, so the others must get no gradient.
  const isLast = notEqual(flip(shifted(flip(wide, axis), axis, 1, -1), axis), wide);
  return scatterElements(op, "set", x, places, where(isLast, combined, detach(combined)), axis);
}

/** Ties share the gradient evenly. */
function scatterExtreme(op: string, mode: "max" | "min", x: Tensor, at: Tensor, whole: Tensor, axis: number): Tensor {
  const y = untaped(() => scatterElements(op, mode, x, at, whole, axis));
  if (!isTaped([x, whole])) return y;
  const source = corner(op, whole, at, -1);
  const [ownShare, sentShare] = untaped(() => {
    const [own, sent] = [equal(x, y), equal(source, gather(y, at, axis))].map((isTied) => cast(isTied, "f32"));
    const ties = maximum(scatterAdd(own, at, sent, axis), 1);
    return [div(own, ties), div(sent, gather(ties, at, axis))];
  });
  return withGradient(
    op,
    y,
    { of: x, keeps: [ownShare], gradient: (g) => mul(g, ownShare) },
    { of: source, keeps: [at, sentShare], gradient: (g) => mul(gather(g, at, axis), sentShare) },
  );
}

/**
 * A copy of `x` with `source` written into it, as PyTorch's `scatter` and `scatter_reduce`: along axis 0,
 * `out[indices[i][j]][j] = source[i][j]`.
 *
 * @example
 * ```ts
 * gb.scatter(gb.zeros([3]), [2, 0, 2], gb.tensor([5, 6, 4]), 0, { reduce: "max" }); // [6, 0, 5]
 * ```
 */
export function scatter(x: Tensor, indices: Indices, source: Tensor, axis = 0, options: ScatterOptions = {}): Tensor {
  return runOp("scatter", arguments, [x, indices, source, axis, options], (op) => {
    const along = checkAxis(op, axis, input(op, x).shape), { reduce } = checkOptions(op, options, ["reduce"]);
    if (reduce !== undefined) checkChoice(op, "reduce", reduce, ["max", "min", "sum"]);
    const dtype = promote(x.dtype, input(op, source, "the source").dtype);
    return tidy(() => {
      const at = indexTensor(op, indices, x);
      return composite(op, `${along} ${reduce}`, [x, input(op, at), source], (x, at, source) => {
        if (reduce === undefined || reduce === "sum") {
          return scatterElements(op, reduce ? "add" : "set", x, at, source, along);
        }
        return scatterExtreme(op, reduce, cast(x, dtype), at, cast(source, dtype), along);
      });
    });
  });
}
