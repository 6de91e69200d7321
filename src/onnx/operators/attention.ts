import * as ops from "../../ops/mod.ts";
import { swapAxes } from "../../ops/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { flag, float, ignored, int, oneOf } from "../graph/attributes.ts";
import { type AttributesOf, type Call, operator, type Operators } from "../graph/operator.ts";
import { along } from "./layout.ts";
import { padWith } from "./shape.ts";

/** `[n, heads, steps, width]`, from that or from `[n, steps, heads * width]`. */
function withHeads(call: Call, x: Tensor, heads: number | undefined): Tensor {
  if (x.shape.length === 4) return x;
  if (!heads || x.shape.length !== 3) call.fail("an input needs four axes, or three and the number of heads");
  return swapAxes(x.reshape([x.shape[0], x.shape[1], heads, x.shape[2] / heads]), 1, 2);
}

function shapedLike(y: Tensor, { shape }: { shape: readonly number[] }): Tensor {
  return shape.length === 4 ? y : swapAxes(y, 1, 2).reshape([shape[0], shape[1], y.shape[1] * y.shape[3]]);
}

const attentionAttributes = {
  is_causal: flag(false),
  q_num_heads: int(undefined),
  kv_num_heads: int(undefined),
  scale: float(undefined),
  softcap: float(0),
  qk_matmul_output_mode: oneOf(0, 1, 2, 3),
  // It is always f32.
  softmax_precision: ignored,
};

const pastSteps = (call: Call) => call.has(4) ? call.value(4).shape[2] : 0;

/** A row whose keys are all hidden gets zeros, as it does from the kernel. */
function sharesOf(scores: Tensor): Tensor {
  const seesNothing = ops.equal(ops.max(scores, -1, { keepDims: true }), -Infinity);
  return ops.where(seesNothing, 0, ops.softmax(ops.where(seesNothing, 0, scores)));
}

/** What to add to the scores. If `isCausal`, a query sees the keys that were cached before it, and its own. */
function biasOf(call: Call, queries: number, keys: number, isCausal: boolean): Tensor | undefined {
  const { device } = call, mask = call.optional(3), places = ops.arange(keys, { device });
  const lengths = call.has(6) ? along(call.input(6), 0, 4) : undefined;
  const hiding = (keeps: Tensor) => ops.where(keeps, ops.zeros([], { dtype: "f32", device }), -Infinity);
  const biases: Tensor[] = [];
  if (mask) {
    // From opset 24 a short mask hides the keys past its end. Before that it can only broadcast.
    const isPadded = (axis: number) => axis === mask.shape.length - 1 && call.opset >= 24;
    const shortfall = mask.shape.map((size, axis) => [0, isPadded(axis) ? keys - size : 0]);
    biases.push(
      padWith(mask.dtype === "bool" ? hiding(mask) : ops.cast(mask, "f32"), shortfall, "constant", -Infinity),
    );
  }
  if (isCausal) {
    const cached = lengths?.sub(queries) ?? pastSteps(call);
    biases.push(hiding(ops.lessEqual(places, along(ops.arange(queries, { device }), 0, 2).add(cached))));
  }
  if (lengths) biases.push(hiding(ops.less(places, lengths)));
  return biases.length > 0 ? biases.reduce((sum, bias) => sum.add(bias)) : undefined;
}

function attention(call: Call, given: AttributesOf<typeof attentionAttributes>): (Tensor | undefined)[] {
  const q = withHeads(call, call.input(0), given.q_num_heads), [batch, heads, queries, width] = q.shape;
  const [k, v] = [1, 2].map((input) => {
    const own = withHeads(call, call.input(input), given.kv_num_heads);
    return call.has(input + 3) ? ops.concat([call.input(input + 3), own], 2) : own;
  });
  const { softcap, scale = 1 / Math.sqrt(width) } = given, keys = k.shape[2];
  const needsScores = softcap > 0 || call.wants(3);
  // The kernel lines up the last query with the last key, and ONNX the first query with the first new key.
  const causal = given.is_causal && !needsScores && !call.has(6) && pastSteps(call) + queries === keys;
  const mask = biasOf(call, queries, keys, given.is_causal && !causal);
  if (!needsScores) {
    return [shapedLike(ops.cast(ops.attention(q, k, v, { causal, mask, scale }), q.dtype), call.value(0)), k, v];
  }

  const inGroups = (x: Tensor) => x.reshape([batch, k.shape[1], heads / k.shape[1] * queries, x.shape[3]]);
  const products = ops.matmul(inGroups(ops.cast(q, "f32")), swapAxes(k, 2, 3));
  const scores = products.mul(scale).reshape([batch, heads, queries, keys]);
  // The cap comes first: after the mask, it would bring hidden keys back into view.
  const capped = softcap > 0 ? ops.tanh(scores.div(softcap)).mul(softcap) : scores;
  const masked = mask ? capped.add(mask) : capped;
  const stages = [scores, capped, masked, sharesOf(masked)];
  const y = ops.cast(ops.matmul(inGroups(stages[3]), v), q.dtype).reshape([batch, heads, queries, v.shape[3]]);
  return [shapedLike(y, call.value(0)), k, v, ops.cast(stages[given.qk_matmul_output_mode], q.dtype)];
}

function rotate(call: Call, given: { interleaved: boolean; num_heads?: number; rotary_embedding_dim: number }): Tensor {
  const x = withHeads(call, call.input(0), given.num_heads), leading = x.shape.slice(0, 3);
  const turning = given.rotary_embedding_dim || x.shape[3], half = turning / 2;
  const [cos, sin] = [1, 2].map((input) => {
    const perStep = call.has(3) ? ops.take(call.input(input), call.input(3)) : call.input(input);
    const perHead = ops.unsqueeze(ops.slice(perStep, [], [null, null, half]), 1);
    return ops.unsqueeze(perHead, given.interleaved ? -1 : -2);
  });
  const [turned, still] = ops.split(x, [turning, x.shape[3] - turning], -1), pairAxis = given.interleaved ? -1 : -2;
  const [first, second] = ops.split(
    turned.reshape([...leading, ...given.interleaved ? [half, 2] : [2, half]]),
    [1, 1],
    pairAxis,
  );
  const pairs = ops.concat([first.mul(cos).sub(second.mul(sin)), first.mul(sin).add(second.mul(cos))], pairAxis);
  const y = pairs.reshape(turned.shape);
  return shapedLike(still.size > 0 ? ops.concat([y, still], -1) : y, call.value(0));
}

export const attentions: Operators = {
  Attention: operator(attentionAttributes, attention),
  RotaryEmbedding: operator(
    { interleaved: flag(false), num_heads: int(undefined), rotary_embedding_dim: int(0) },
    rotate,
    { settings: [1, 2] },
  ),
};
