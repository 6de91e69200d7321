// GroupQueryAttention. Each row's keys lie from the start of the cache, and `seqlens_k` says where its last one goes.
// Those lengths stay on the device. Only the size of the cache that it gives is needed on the host.

import { attentionStages } from "../../../ops/attention_definition.ts";
import { along, padAxis, placesAlong, sliceAxis } from "../../../ops/axes.ts";
import * as ops from "../../../ops/mod.ts";
import { modes } from "../../../tensor/modes.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import { flag, float, ignored, int, oneOf } from "../../graph/attributes.ts";
import { type AttributesOf, type Call, operator, type Operators } from "../../graph/operator.ts";
import { mergeHeads, rotated, splitHeads } from "../attention.ts";
import { anglesAt, positionsFrom } from "./rotary.ts";

const attributes = {
  num_heads: int(),
  kv_num_heads: int(),
  scale: float(0),
  softcap: float(0),
  causal: flag(true),
  local_window_size: int(-1),
  smooth_softmax: int(0),
  do_rotary: flag(false),
  rotary_interleaved: flag(false),
  qk_norm_epsilon: float(1e-6),
  q_norm_epsilon: float(undefined),
  k_norm_epsilon: float(undefined),
  qk_output: oneOf(0),
  sliding_window_cache: oneOf(0),
  k_quant_type: oneOf("NONE"),
  v_quant_type: oneOf("NONE"),
  kv_cache_bit_width: ignored,
};
type Given = AttributesOf<typeof attributes>;

/** The inputs, by their places. */
const pastKeys = 3, lastPlaces = 5, totalLength = 6, cosines = 7, positionIds = 9, scoreBias = 10, sinks = 11;
const normWeights = 14, queryCounts = 16;

/** The queries, keys and values as `[n, heads, steps, width]`. */
function headsOf(call: Call, given: Given): Tensor[] {
  const counts = [given.num_heads, given.kv_num_heads, given.kv_num_heads];
  const parts = call.has(1)
    ? counts.map((heads, input) => splitHeads(call, call.input(input), heads))
    : ops.split(splitHeads(call, call.input(0), counts[0] + 2 * counts[1]), counts, 1);
  return parts.map((x, i) => {
    if (i === 2 || !call.has(normWeights + i)) return x;
    const eps = [given.q_norm_epsilon, given.k_norm_epsilon][i] ?? given.qk_norm_epsilon;
    return ops.rmsNorm(x, { weight: call.input(normWeights + i), eps });
  });
}

/** The caches with the new keys and values at `[n, steps]` places. After those they are zeros. */
function appended(call: Call, fresh: readonly Tensor[], places: Tensor, capacity: number): Tensor[] {
  const [batch, , steps] = fresh[0].shape;
  // Unlike padding, a concatenation writes each element once, and takes in the selections around it.
  const filled = (x: Tensor): Tensor => {
    const { shape, dtype, device } = x, blank = ops.zeros([], { dtype, device });
    // Export can find a formula for the capacity, but not for what each part lacks of it.
    if (modes.exporter) return sliceAxis(padAxis(x, 2, 0, capacity), 2, 0, capacity);
    return shape[2] === capacity ? x : ops.concat([x, blank.broadcastTo(shape.with(2, capacity - shape[2]))], 2);
  };
  if (!call.has(pastKeys) || call.value(pastKeys).shape[2] === 0) return fresh.map(filled);
  const at = places.reshape([batch, 1, places.shape[1], 1]);
  const isEarlier = placesAlong(call.input(pastKeys), 2).less(sliceAxis(at, 2, 0, 1));
  return fresh.map((own, i) => {
    const past = call.input(pastKeys + i);
    if (steps === 0) return filled(past);
    return ops.scatter(filled(ops.where(isEarlier, past, 0)), at.broadcastTo(own.shape), own, 2);
  });
}

/** The bias, which may be shorter than the cache. With `ends`, queries that are padding see no keys that are. */
function maskOf(call: Call, capacity: number, ends: Tensor | undefined): Tensor | undefined {
  const given = call.optional(scoreBias), { device } = call;
  const bias = given && padAxis(sliceAxis(given, 3, 0, capacity), 3, 0, Math.max(0, capacity - given.shape[3]));
  const isReal = ends && ops.arange(capacity, { device }).less(along(ends, 0, 4));
  return isReal && bias ? ops.where(isReal, bias, -Infinity) : isReal ?? bias;
}

function groupQueryAttention(call: Call, given: Given): Tensor[] {
  const parts = headsOf(call, given), [batch, , steps, width] = parts[0].shape, { device } = call;
  const total = call.number(totalLength);
  const capacity = Math.max(total, call.has(pastKeys) ? call.value(pastKeys).shape[2] : 0);
  if (given.local_window_size === 0) call.refuse("a local_window_size of 0, in which a query sees no key,");
  if (total < steps) call.fail(`total_sequence_length is ${total}, but there are ${steps} new steps`);

  const ends = call.input(lastPlaces).reshape([batch]).add(1);
  // In a first prompt, a shorter row is padded on the right.
  const isPrompt = total === steps && !call.has(queryCounts);
  const starts = ends.sub(call.optional(queryCounts) ?? steps).maximum(0), first = starts.unsqueeze(1);
  const places = steps === 1 ? first : first.add(ops.arange(steps, { device }));
  let [q, k] = parts;
  if (given.do_rotary) {
    const ids = call.optional(positionIds);
    const positions = ids && isPrompt ? positionsFrom(sliceAxis(ids.flatten(), 0, 0, 1), steps) : ids ?? places;
    const angles = anglesAt(call, cosines, positions), turning = 2 * angles[0].shape[2];
    [q, k] = [q, k].map((x) => x.size > 0 ? rotated(x, angles, turning, given.rotary_interleaved) : x);
  }
  const [keys, values] = appended(call, [k, parts[2]], places, capacity);

  // An exported file must serve a prompt and a later call alike. The mask hides nothing more in the latter.
  const mayBePadded = (steps > 1 && isPrompt) || modes.exporter !== undefined,
    { causal, local_window_size: window } = given;
  const options = {
    causal,
    lengths: causal ? starts.add(steps) : ends,
    window: window > 0 ? window : undefined,
    mask: maskOf(call, capacity, mayBePadded ? ends : undefined),
    scale: given.scale || 1 / Math.sqrt(width),
    softcap: Math.max(0, given.softcap),
  };
  if (given.smooth_softmax !== 1 && !call.has(sinks)) {
    return [mergeHeads(ops.attention(q, keys, values, options)), keys, values];
  }
  // A sink is the score of one more key, whose value is zeros.
  const { masked, output } = attentionStages(q, keys, values, options);
  const sink = call.has(sinks) ? along(call.input(sinks), 1, 4) : 0;
  const share = ops.logSumExp(masked, 3, { keepDims: true }).sub(sink).sigmoid();
  return [mergeHeads(output.mul(share)).cast(q.dtype), keys, values];
}

export const groupedAttention: Operators = {
  GroupQueryAttention: operator(attributes, groupQueryAttention, {
    isLayer: true,
    settings: [cosines, cosines + 1],
    sizes: [totalLength],
    batched: [0, 1, 2, pastKeys, pastKeys + 1, lastPlaces, positionIds, scoreBias, queryCounts],
  }),
};
