// Attention whose mask is integers. A hidden key's score is lowered by `mask_filter_value`, and not to minus infinity,
// so a query that sees nothing but padding attends to that.

import { quantizedMatmul } from "../../../ops/affine_quantization.ts";
import { attentionStages } from "../../../ops/attention_definition.ts";
import { sliceAxis, unstack } from "../../../ops/axes.ts";
import * as ops from "../../../ops/mod.ts";
import { shown } from "../../../tensor/arguments.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import { flag, float, int, ints, oneOf } from "../../graph/attributes.ts";
import { type AttributesOf, type Call, operator, type Operators } from "../../graph/operator.ts";
import { mergeHeads, splitHeads } from "../attention.ts";
import { plusAny } from "../linear.ts";
import { quantizedOf } from "../quantized.ts";

const shared = { num_heads: int(), scale: float(0), mask_filter_value: float(-10_000), unidirectional: flag(false) };
const selfAttributes = {
  ...shared,
  qkv_hidden_sizes: ints(undefined),
  do_rotary: flag(false),
  rotary_embedding_dim: int(0),
  past_present_share_buffer: oneOf(0),
};

interface Extras {
  readonly mask?: Tensor;
  readonly bias?: Tensor;
  /** The keys and values of earlier steps. */
  readonly past?: readonly Tensor[];
}

/** Which keys each query sees, as bools that broadcast to `[n, 1, queries, keys]`. */
function visibleKeys(call: Call, mask: Tensor, [batch, , queries]: readonly number[], keys: number): Tensor {
  const { shape } = mask;
  if (shape.length === 4) return sliceAxis(sliceAxis(mask, 2, keys - queries, keys), 3, 0, keys).greater(0);
  if (shape.length === 3) return mask.unsqueeze(1).greater(0);
  if (shape.length === 2) return mask.reshape([shape[0], 1, 1, shape[1]]).greater(0);
  // Where each row's keys end. Then come where they start, or else offsets that only a GPU's kernel wants.
  if (![batch, 2 * batch, 3 * batch + 2].includes(mask.size)) {
    call.fail(`a mask of shape ${shown(shape)} does not suit a batch of ${batch}`);
  }
  const places = ops.arange(keys, { device: mask.device });
  const part = (i: number) => sliceAxis(mask, 0, i * batch, (i + 1) * batch).reshape([batch, 1, 1, 1]);
  const beforeEnd = places.less(part(0));
  return mask.size === 2 * batch ? ops.logicalAnd(beforeEnd, places.greaterEqual(part(1))) : beforeEnd;
}

/** From `[n, heads, steps, width]` each: the result, all the keys and values, and the scores if wanted. */
function attend(
  call: Call,
  given: AttributesOf<typeof shared>,
  [q, ...fresh]: readonly Tensor[],
  { mask, bias, past }: Extras,
): (Tensor | undefined)[] {
  const [k, v] = fresh.map((own, i) => past ? ops.concat([past[i], own], 2) : own);
  const [, , queries, width] = q.shape;
  const causal = given.unidirectional && queries > 1;
  if (causal && fresh[0].shape[2] !== queries) call.refuse("unidirectional attention to keys of other steps");
  const nothing = ops.zeros([], { dtype: "f32", device: call.device });
  const lowered = mask && ops.where(visibleKeys(call, mask, q.shape, k.shape[2]), nothing, given.mask_filter_value);
  const options = { causal, scale: given.scale || 1 / Math.sqrt(width), mask: lowered ? plusAny(lowered, bias) : bias };
  if (!call.wants(3)) return [mergeHeads(ops.attention(q, k, v, options)), k, v];
  const { output, masked } = attentionStages(q, k, v, options);
  return [mergeHeads(output).cast(q.dtype), k, v, masked.cast(q.dtype)];
}

/** `projected` has the queries, keys and values side by side. The cache holds keys and values in one tensor. */
function selfAttention(
  call: Call,
  given: AttributesOf<typeof selfAttributes>,
  projected: Tensor,
  { past: cache, ...extras }: { mask?: Tensor; bias?: Tensor; past?: Tensor },
): (Tensor | undefined)[] {
  const sizes = given.qkv_hidden_sizes ?? Array(3).fill(Number(projected.shape.at(-1)) / 3);
  if (sizes.length !== 3) call.fail(`qkv_hidden_sizes is ${shown(sizes)}, not three sizes`);
  if (cache && (cache.shape.length !== 5 || cache.shape[0] !== 2)) {
    call.fail(`its past is ${shown(cache.shape)}, not [2, batch, heads, steps, width]`);
  }
  const turn = (x: Tensor): Tensor => {
    const [, , steps, width] = x.shape, turning = given.rotary_embedding_dim || width;
    const positions = ops.arange(steps, { device: call.device }).add(cache?.shape[3] ?? 0);
    const [turned, still] = ops.split(x, [turning, width - turning], -1);
    return ops.concat([ops.rope(turned, positions), still], -1);
  };
  const parts = ops.split(projected, sizes, -1).map((part) => splitHeads(call, part, given.num_heads));
  const placed = parts.map((part, i) => given.do_rotary && i < 2 ? turn(part) : part);
  const [y, k, v] = attend(call, given, placed, { ...extras, past: cache && unstack(cache) }) as Tensor[];
  return [y, call.wants(1) ? ops.stack([k, v]) : undefined];
}

/** The queries, keys and values with their biases. Keys and values that come with heads have had theirs. */
function separateHeads(call: Call, heads: number): Tensor[] {
  const unpack = (x: Tensor) => {
    const [batch, steps, , , width] = x.shape;
    return unstack(x.transpose([3, 0, 1, 2, 4])).map((part) => part.reshape([batch, steps, heads * width]));
  };
  const parts = [0, 1, 2].flatMap((input) => call.optional(input) ?? []).flatMap((x) => {
    return x.shape.length === 5 ? unpack(x) : x;
  });
  if (parts.length !== 3) call.fail("it needs queries, keys and values, apart or packed");
  const sizes = parts.map(({ shape }) => shape.length === 4 ? shape[1] * shape[3] : Number(shape.at(-1)));
  const biases = call.has(3) ? ops.split(call.input(3), sizes) : [];
  return parts.map((x, i) => x.shape.length === 4 ? x : splitHeads(call, plusAny(x, biases[i]), heads));
}

export const attentions: Operators = {
  Attention: operator(selfAttributes, (call, given) => {
    const projected = plusAny(call.input(0).matmul(call.input(1)), call.optional(2));
    const [mask, past, bias] = [3, 4, 5].map((input) => call.optional(input));
    return selfAttention(call, given, projected, { mask, past, bias });
  }, { isLayer: true, batched: [0, 3, 5] }),
  QAttention: operator(selfAttributes, (call, given) => {
    const x = quantizedOf(call, call.input(0), 3, 6), weights = quantizedOf(call, call.input(1), 4, 7);
    const projected = plusAny(quantizedMatmul("QAttention", x, weights), call.optional(2)).cast(call.value(3).dtype);
    return selfAttention(call, given, projected, { mask: call.optional(5), past: call.optional(8) });
  }, { isLayer: true, batched: [0, 5], settings: [3, 4] }),
  MultiHeadAttention: operator(shared, (call, given) => {
    if (call.has(8) || call.has(9)) call.refuse("a cache that past and present share");
    const past = call.has(6) ? [call.input(6), call.input(7)] : undefined;
    return attend(call, given, separateHeads(call, given.num_heads), {
      mask: call.optional(4),
      bias: call.optional(5),
      past,
    });
  }, { isLayer: true, batched: [0, 1, 2, 4, 5, 6, 7] }),
};
