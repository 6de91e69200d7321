// Padding through matrix products and attention.

import { isRecord } from "../../tensor/arguments.ts";
import { isFloat } from "../../tensor/dtype.ts";
import { canBroadcast } from "../../tensor/layout.ts";
import { DependsOnPadding, type Mask, noteMaskDropped } from "../../tensor/mask.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { attention, type AttentionOptions } from "../attention.ts";
import { lessEqual, mul, sub } from "../binary.ts";
import { arange } from "../create.ts";
import { einsum, parseEquation } from "../einsum.ts";
import { matmul } from "../matmul.ts";
import { broadcastTo, squeeze, swapAxes, unsqueeze } from "../shape.ts";
import { checkRowsAreReal } from "./elementwise.ts";
import { packed, unpacked } from "./packing.ts";
import {
  chosen,
  filledWith,
  hasBatchIn,
  lengthsOf,
  marked,
  masksOf,
  merged,
  moved,
  partition,
  ranksOf,
  rowsAlong,
  type Rules,
  spread,
  stepsAlong,
  whole,
} from "./views.ts";

/** A factor with zeros for the padding along the axis that is summed, and its other masks. */
function summedOver(x: Tensor, axis: number): [Tensor, Mask[]] {
  const [along, others] = partition(masksOf(x), axis);
  if (others.some((mask) => hasBatchIn(mask, axis))) throw new DependsOnPadding("it would sum over the sequences");
  return [filledWith(x, 0, along), others];
}

/** The mask of the steps of `[n, heads, steps, width]`. */
function stepMask(x: Tensor, masks: readonly Mask[]): Mask | undefined {
  const [along] = partition(masks, 2);
  return along.length > 0 ? stepsAlong(x, 2, along) : undefined;
}

/** For each step, how many real ones follow it: i32, laid along axis 2. */
function distancesFromEnd(x: Tensor, mask: Mask | undefined): Tensor {
  if (!mask) return unsqueeze(arange(x.shape[2] - 1, -1, -1, { device: x.device }), 1);
  return spread(sub(sub(lengthsOf(mask.real), 1), ranksOf(mask.real)), mask, x.shape);
}

/**
 * For the options that count steps. The real keys go to the front, where lengths set them apart, and the real queries
 * to the back, so that the last of each line up.
 */
function packedAttention(
  q: Tensor,
  k: Tensor,
  v: Tensor,
  options: AttentionOptions,
  queries?: Mask,
  keys?: Mask,
): Tensor {
  const scores = q.shape.with(3, k.shape[2]), before = queries && sub(q.shape[2], lengthsOf(queries.real));
  let { mask, lengths } = options;
  if (mask && !(mask instanceof Tensor && canBroadcast(mask.shape, scores))) return attention(q, k, v, options);
  if (keys) {
    if (lengths !== undefined) throw new DependsOnPadding("lengths would count it among the keys");
    if (keys.real.shape[0] > 1 && !hasBatchIn(keys, 0)) throw new DependsOnPadding("its sequences are not in axis 0");
    lengths = broadcastTo(squeeze(lengthsOf(rowsAlong(k, keys, 0)), 1), [scores[0]]);
    [k, v] = [k, v].map((x) => packed(x, keys));
    mask &&= packed(broadcastTo(mask, scores), { ...keys, steps: whole(3) });
  }
  if (!queries) return marked(attention(q, k, v, { ...options, mask, lengths }), q.masks);
  mask &&= packed(broadcastTo(mask, scores), queries, { before });
  const y = attention(packed(q, queries, { before }), k, v, { ...options, mask, lengths });
  return marked(unpacked(y, queries, queries.real, [], before), q.masks);
}

export const productRules: Rules<"matmul" | "einsum" | "attention"> = {
  matmul({ run }, a, b) {
    if (!(a instanceof Tensor && b instanceof Tensor)) return run();
    const left = a.shape.length, right = b.shape.length, inner = Math.max(0, right - 2);
    const [first, ofRows] = summedOver(a, left - 1), [second, ofColumns] = summedOver(b, inner);
    // Steps that are mixed by a matrix of the user's own may be steps again.
    if (!a.masks !== !b.masks && (first !== a || second !== b)) noteMaskDropped();
    const y = matmul(first, second), rank = y.shape.length;
    return marked(
      y,
      merged([
        ...moved(ofRows, (axis) => right === 1 ? axis : axis + rank - left),
        ...moved(ofColumns, (axis) => left > 1 ? axis + rank - right : Math.min(axis, rank - 1)),
      ]),
    );
  },
  einsum(_call, equation, ...operands) {
    const [terms, result] = parseEquation(equation, operands), masks: Mask[] = [];
    const factors = terms.map(({ x, letters }) => {
      const place = (axis: number): number => result.indexOf(letters[axis]);
      const summed = masksOf(x).filter(({ steps }) => place(steps.axis) < 0);
      const others = masksOf(x).filter((mask) => !summed.includes(mask));
      if (others.some((mask) => hasBatchIn(mask, mask.batch.axis) && place(mask.batch.axis) < 0)) {
        throw new DependsOnPadding("it would sum over the sequences");
      }
      masks.push(...moved(others, place));
      return filledWith(x, 0, summed);
    });
    return marked(einsum(equation, ...factors), merged(masks));
  },
  attention({ run }, q, k, v, options = {}) {
    if (![q, k, v].every((x) => x instanceof Tensor && x.shape.length === 4) || !isRecord(options)) return run();
    [q, k, v].forEach(checkRowsAreReal);
    const queries = stepMask(q, masksOf(q)), keys = stepMask(k, merged([...masksOf(k), ...masksOf(v)]));
    // The last real query lines up with the last real key. Sequences that are padded alike do so as they lie.
    const arePaddedAlike = queries && keys ? queries.real === keys.real : q.shape[2] === k.shape[2] || queries === keys;
    // Packing only one of two such would line them up otherwise, and dropout must not change what a query sees.
    const mustStay = options.causal === true && arePaddedAlike && !queries !== !keys;
    const countsSteps = options.lengths !== undefined || options.window !== undefined || (options.dropout && !mustStay);
    if (countsSteps) return packedAttention(q, k, v, options, queries, keys);
    const visible = keys ? [swapAxes(spread(keys.real, keys, k.shape), 2, 3)] : [];
    const realigns = options.causal === true && !arePaddedAlike;
    if (realigns) {
      const ofKeys = distancesFromEnd(k, keys), rank = ofKeys.shape.length;
      visible.push(lessEqual(distancesFromEnd(q, queries), swapAxes(ofKeys, rank - 2, rank - 1)));
    }
    if (visible.length === 0) return marked(run(), q.masks);
    const allowed = visible.reduce((a, b) => mul(a, b)), given = options.mask as Tensor | undefined;
    if (given !== undefined && !(given instanceof Tensor && (given.dtype === "bool" || isFloat(given.dtype)))) {
      return run();
    }
    const mask = given ? chosen(allowed, given, given.dtype === "bool" ? 0 : -Infinity) : allowed;
    return marked(attention(q, k, v, { ...options, mask, ...realigns && { causal: false } }), q.masks);
  },
};
