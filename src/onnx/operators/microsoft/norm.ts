// Normalisations of a sum: of a residual connection, or of embeddings.

import { dequantized } from "../../../ops/affine_quantization.ts";
import { takeEntries } from "../../../ops/indexing.ts";
import * as ops from "../../../ops/mod.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import { flag, float, ignored, int, oneOf } from "../../graph/attributes.ts";
import { type AttributesOf, type Call, type Operator, operator, type Operators } from "../../graph/operator.ts";
import { channelsFirst, channelsLast } from "../layout.ts";
import { plusAny } from "../linear.ts";
import { rowStatistics } from "../norm.ts";
import { quantizedOf } from "../quantized.ts";

const epsilon = float(1e-12);

/** The sum is taken in f32, and is also the fourth output. The bias that it has comes after the norm's own inputs. */
function afterSkip(centres: boolean): Operator {
  return operator({ epsilon }, (call, { epsilon: eps }) => {
    const x = call.input(0), sum = plusAny(x.cast("f32"), call.optional(centres ? 4 : 3)).add(call.input(1));
    const options = { weight: call.input(2), eps };
    const y = centres ? ops.layerNorm(sum, { ...options, bias: call.optional(3) }) : ops.rmsNorm(sum, options);
    const [mean, scale] = call.wants(1) || call.wants(2) ? rowStatistics(sum, -1, eps, centres) : [];
    return [y.cast(x.dtype), mean, scale, sum.cast(x.dtype)];
  }, { isLayer: true, batched: [0, 1] });
}

/** `read` gives the f32 values of what is stored in one of the inputs 2 to 6. */
function embedded(
  call: Call,
  eps: number,
  positions: Tensor | undefined,
  read: (input: number, stored: Tensor) => Tensor,
): Tensor[] {
  const ids = call.input(0), { device } = call;
  if (ids.shape.length !== 2) call.fail("its ids must be [batch, steps]");
  const rows = (table: number, at: Tensor) => read(table, takeEntries("take", call.input(table), at, 0, false));
  const placed = rows(2, ids).add(rows(3, positions ?? ops.arange(ids.shape[1], { device })));
  const sum = call.has(1) ? placed.add(rows(4, call.input(1))) : placed;
  const [weight, bias] = [5, 6].map((input) => read(input, call.input(input)));
  const lengths = call.optional(7)?.equal(1).sum(1).cast("i32") ?? ops.zeros([ids.shape[0]], { dtype: "i32", device });
  return [ops.layerNorm(sum, { weight, bias, eps }), lengths, sum];
}

const groupAttributes = { groups: int(), epsilon: float(1e-5), activation: oneOf(0, 1), channels_last: flag(true) };

/** `adding` gives the channels-last images to normalise, which are the second output. */
function groupNorm(
  call: Call,
  given: AttributesOf<typeof groupAttributes>,
  adding: (x: Tensor, inOrder: (x: Tensor) => Tensor) => Tensor,
): Tensor[] {
  const inOrder = (x: Tensor) => given.channels_last ? x : channelsLast(x), { groups, epsilon: eps } = given;
  const sum = adding(inOrder(call.input(0)), inOrder);
  const y = ops.groupNorm(sum, { groups, weight: call.input(1), bias: call.input(2), eps });
  const results = [given.activation ? y.silu() : y, sum].map((each) => each.cast(call.value(0).dtype));
  return given.channels_last ? results : results.map(channelsFirst);
}

export const norms: Operators = {
  SkipLayerNormalization: afterSkip(true),
  SkipSimplifiedLayerNormalization: afterSkip(false),
  EmbedLayerNormalization: operator({ epsilon, mask_index_type: ignored }, (call, given) => {
    const [y, lengths, sum] = embedded(call, given.epsilon, call.optional(8), (_, stored) => stored.cast("f32"));
    return [y.cast(call.value(2).dtype), lengths, sum.cast(call.value(2).dtype)];
  }, { isLayer: true, batched: [0, 1, 7, 8] }),
  QEmbedLayerNormalization: operator({ epsilon, mask_index_type: ignored }, (call, given) => {
    const read = (input: number, stored: Tensor) => dequantized(quantizedOf(call, stored, input + 6, input + 11));
    return embedded(call, given.epsilon, undefined, read);
  }, { isLayer: true, batched: [0, 1, 7], settings: [8, 9, 10, 11, 12] }),
  GroupNorm: operator(groupAttributes, (call, given) => groupNorm(call, given, (x) => x), {
    isLayer: true,
    batched: [0],
  }),
  SkipGroupNorm: operator(groupAttributes, (call, given) => {
    return groupNorm(call, given, (x, inOrder) => {
      const skip = call.input(3), [batch, channels] = skip.shape;
      const added = skip.shape.length === 2 ? skip.reshape([batch, 1, 1, channels]) : inOrder(skip);
      return plusAny(x.add(added), call.optional(4));
    });
  }, { isLayer: true, batched: [0, 3] }),
};
