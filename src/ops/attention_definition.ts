// Attention in other ops, which stores its scores. It is the primitive's oracle, its route to higher derivatives, and
// what runs where the primitive does not.

import { map } from "../graph/dispatch.ts";
import { type Expression, Formula } from "../graph/formula.ts";
import { Scalar } from "../graph/node.ts";
import { checkUnmasked } from "../tensor/mask.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { tanh } from "./activations.ts";
import { add, div, equal, greater, less, lessEqual, minimum, mul, sub, where } from "./binary.ts";
import { cast } from "./convert.ts";
import { arange } from "./create.ts";
import { gather } from "./indexing.ts";
import { matmul } from "./matmul.ts";
import { reduce, reductionOver } from "./reduction.ts";
import { broadcastTo, swapAxes, unsqueeze, withShape } from "./shape.ts";
import { softmax } from "./softmax.ts";

/** The checked options, as `Attention` in zig-src/plan/kernel.zig describes them. */
export interface Settings {
  readonly causal: boolean;
  readonly scale: number;
  readonly window?: number;
  readonly softcap?: number;
  readonly dropout?: number;
  readonly mask?: Tensor;
  /** i32 `[n]`. */
  readonly lengths?: Tensor;
  /** i32 `[n]`, only with `lengths`. */
  readonly starts?: Tensor;
  /** i32 `[n, heads, queries]`, if there is dropout. */
  readonly seeds?: Tensor;
}

const op = "attention";

/** As an unsigned number. No opcode shifts, but a division is exact once the low bits are cleared. */
function shiftedRight(x: Expression, bits: number): Expression {
  return x.and(-(2 ** bits)).div(2 ** bits).and(2 ** (32 - bits) - 1);
}

const dropoutFactor = new Formula((seed, key, rate) => {
  let x = seed.add(key.mul(0x9e3779b9 | 0));
  x = x.xor(shiftedRight(x, 16)).mul(0x7feb352d);
  x = x.xor(shiftedRight(x, 15)).mul(0x846ca68b | 0);
  return shiftedRight(x, 8).ge(rate.mul(2 ** 24)).select(rate.neg().add(1).reciprocal(), 0);
});

/** Keys or values for every batch entry and query head. */
export function forEachHead(x: Tensor, batch: number, heads: number): Tensor {
  const [entries, own, ...rest] = x.shape;
  if (entries === batch && own === heads) return x;
  return withShape(op, broadcastTo(unsqueeze(x, 2), [batch, own, heads / own, ...rest]), [batch, heads, ...rest]);
}

/** Keys or values for every batch entry, each moved so that it begins at its start. */
export function fromStarts(x: Tensor, starts: Tensor): Tensor {
  const shape = x.shape.with(0, starts.size), keys = shape[2];
  if (keys === 0) return x;
  const steps = add(withShape(op, starts, [starts.size, 1, 1, 1]), unsqueeze(arange(keys, { device: x.device }), 1));
  return gather(broadcastTo(x, shape), broadcastTo(minimum(steps, keys - 1), shape), 2);
}

/** The steps of the definition, in f32. Keys and values are those of `fromStarts`, if there are starts. */
export function attentionStages(
  q: Tensor,
  k: Tensor,
  v: Tensor,
  { causal, scale, window, softcap, dropout, mask, lengths, seeds }: Settings,
): Record<"scores" | "capped" | "masked" | "shares" | "output", Tensor> {
  const [batch, heads, queries] = q.shape, keys = k.shape[2], { device } = q;
  for (const x of [q, k, v]) checkUnmasked(op, x);
  const ends = lengths && withShape(op, lengths, [batch, 1, 1, 1]), places = arange(keys, { device });
  // A weight of 0 would not stop a NaN past the end.
  const [realKeys, realValues] = [k, v].map((x) =>
    forEachHead(ends ? where(less(unsqueeze(places, 1), ends), x, 0) : x, batch, heads)
  );
  const scores = mul(matmul(cast(q, "f32"), swapAxes(realKeys, 2, 3)), scale);
  const capped = softcap ? mul(tanh(div(scores, softcap)), softcap) : scores;
  let masked = capped;
  if (mask) masked = mask.dtype === "bool" ? where(mask, masked, -Infinity) : add(masked, mask);
  if (ends) masked = where(less(places, ends), masked, -Infinity);
  if (causal || window) {
    const lead = sub(places, add(unsqueeze(arange(-queries, 0, { device }), 1), ends ?? keys));
    masked = where(lessEqual(lead, causal ? 0 : window as number - 1), masked, -Infinity);
    if (window) masked = where(greater(lead, -window), masked, -Infinity);
  }
  const seesNothing = equal(reduce("max", masked, reductionOver(op, masked.shape, [3], true), "f32"), -Infinity);
  const shares = where(seesNothing, 0, softmax(where(seesNothing, 0, masked)));
  const factors = seeds && map(op, dropoutFactor, [unsqueeze(seeds, 3), places, new Scalar(dropout ?? 0)], "f32");
  return { scores, capped, masked, shares, output: matmul(factors ? mul(shares, factors) : shares, realValues) };
}

export function composedAttention(q: Tensor, k: Tensor, v: Tensor, settings: Settings): Tensor {
  return cast(attentionStages(q, k, v, settings).output, q.dtype);
}
