// Moving the real steps of each sequence together, and back. An op for which neighbours matter runs in between, and so
// sees what it would if there were no padding, wherever that lies.

import { untaped, withGradient } from "../../autograd/tape.ts";
import type { Mask } from "../../tensor/mask.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { add, clamp, greaterEqual, less, maximum, mul, sub } from "../binary.ts";
import { arange, zeros } from "../create.ts";
import { gather, scatterAdd } from "../indexing.ts";
import { broadcastTo } from "../shape.ts";
import { chosen, kept, lengthsOf, marked, ranksOf, spread, tableOf } from "./views.ts";

/** i32 `[n, steps]`: the position of each sequence's first real step, then of its second, and so on; then zeros. */
export const realOrder: (real: Tensor) => Tensor = tableOf((real) => {
  const { shape, device } = real;
  const positions = chosen(real, arange(shape[1], { device }), 0);
  return scatterAdd(zeros(shape, { dtype: "i32", device }), maximum(ranksOf(real), 0), positions, 1);
});

/** For each sequence, the positions of its real steps of these ranks. A rank that it lacks gives some other position. */
function positionsOf(real: Tensor, ranks: Tensor): Tensor {
  const within = broadcastTo(clamp(ranks, 0, real.shape[1] - 1), [real.shape[0], ranks.shape.at(-1) as number]);
  return gather(realOrder(real), within, 1);
}

/** For each sequence, the steps of `x` at the positions `[n, count]`. The mask has a step for each entry of its axis. */
function stepsAt(x: Tensor, mask: Mask, positions: Tensor): Tensor {
  const { axis } = mask.steps, shape = x.shape.with(axis, positions.shape[1]);
  return gather(x, broadcastTo(spread(positions, mask, shape), shape), axis);
}

/** For each sequence, its real steps of these ranks, `[n, count]`. */
export function atRanks(x: Tensor, mask: Mask, ranks: Tensor): Tensor {
  return stepsAt(x, mask, positionsOf(mask.real, ranks));
}

/** For each step of a result, `[n, steps]`: where it comes from, and whether it comes from anywhere. */
interface Route {
  readonly sources: Tensor;
  readonly isFilled: Tensor;
}

/** The routes between steps that lie where `real` is true, and `size` that hold them in a row after `before` others. */
function routes(real: Tensor, size: number, before: Tensor | number): { pack: Route; unpack: Route } {
  const ranks = sub(arange(size, { device: real.device }), before), places = add(ranksOf(real), before);
  return {
    pack: { sources: positionsOf(real, ranks), isFilled: mul(greaterEqual(ranks, 0), less(ranks, lengthsOf(real))) },
    unpack: { sources: clamp(places, 0, size - 1), isFilled: mul(real, less(places, size)) },
  };
}

/** No step is taken twice, so the gradient is the move back. Unlike that of a `gather`, it fuses. */
function carried(x: Tensor, mask: Mask, there: Route, back: Route, standIn: number): Tensor {
  const y = untaped(() => {
    const steps = stepsAt(x, mask, there.sources);
    return chosen(spread(there.isFilled, mask, steps.shape), steps, standIn);
  });
  const keeps = [there, back].flatMap(({ sources, isFilled }) => [sources, isFilled]);
  return withGradient("mask", y, { of: x, keeps, gradient: (g) => carried(g, mask, back, there, 0) });
}

/** Options of `packed`. */
interface Packing {
  /** The steps of the result; as many as there are unless given. */
  readonly size?: number;
  /** How many come before the first real one: a number, or i32 `[n, 1]`. */
  readonly before?: Tensor | number;
  /** What the others hold. */
  readonly standIn?: number;
}

/** The real steps of each sequence in a row. */
export function packed(x: Tensor, mask: Mask, { size, before = 0, standIn = 0 }: Packing = {}): Tensor {
  const { pack, unpack } = routes(mask.real, size ?? mask.real.shape[1], before);
  return carried(x, mask, pack, unpack, standIn);
}

/**
 * Lays the steps of each sequence, from `before` on, out where `real` is true, with zeros between. `others` are its
 * other masks.
 */
export function unpacked(
  packed: Tensor,
  mask: Mask,
  real: Tensor,
  others: readonly Mask[],
  before: Tensor | number = 0,
): Tensor {
  const { pack, unpack } = routes(real, packed.shape[mask.steps.axis], before);
  return marked(carried(packed, mask, unpack, pack, 0), [...others, { ...mask, real: kept(real) }]);
}
