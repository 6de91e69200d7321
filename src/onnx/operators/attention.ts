import { attentionStages } from "../../ops/attention_definition.ts";
import { padAxis, sliceAxis } from "../../ops/axes.ts";
import * as ops from "../../ops/mod.ts";
import { rotatePairs } from "../../ops/position.ts";
import { swapAxes } from "../../ops/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { flag, float, ignored, int, oneOf } from "../graph/attributes.ts";
import { type AttributesOf, type Call, operator, type Operators } from "../graph/operator.ts";

/** From `[n, steps, heads * width]` to `[n, heads, steps, width]`. */
export function splitHeads(call: Call, x: Tensor, heads: number | undefined): Tensor {
  if (!heads || x.shape.length !== 3) call.fail("an input needs four axes, or three and the number of heads");
  const [batch, steps, size] = x.shape;
  if (heads < 0 || size % heads !== 0) call.fail(`a width of ${size} cannot be divided among ${heads} heads`);
  return swapAxes(x.reshape([batch, steps, heads, size / heads]), 1, 2);
}

export function mergeHeads(y: Tensor): Tensor {
  const [batch, heads, steps, width] = y.shape;
  return swapAxes(y, 1, 2).reshape([batch, steps, heads * width]);
}

/** An input that may have its heads apart already. */
export function withHeads(call: Call, input: number, heads: number | undefined): Tensor {
  const x = call.input(input);
  return x.shape.length === 4 ? x : splitHeads(call, x, heads);
}

/** In the form and dtype of the first input. */
export function asGiven(call: Call, y: Tensor): Tensor {
  const { shape, dtype } = call.value(0);
  return (shape.length === 4 ? y : mergeHeads(y)).cast(dtype);
}

/** Turns the start of each head, by cosines and sines that are `[n, steps, turning / 2]` or wider. */
export function rotated(x: Tensor, angles: readonly Tensor[], turning: number, interleaved: boolean): Tensor {
  const [cosines, sines] = angles.map((each) => sliceAxis(each, 2, 0, turning / 2).unsqueeze(1));
  const [turned, still] = ops.split(x, [turning, x.shape[3] - turning], -1);
  const y = rotatePairs(turned, cosines, sines, interleaved);
  return still.size > 0 ? ops.concat([y, still], -1) : y;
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

/** What to add to the scores. If `isCausal`, a query sees the keys that were cached before it, and its own. */
function biasOf(call: Call, queries: number, keys: number, isCausal: boolean): Tensor | undefined {
  const { device } = call, mask = call.optional(3), biases: Tensor[] = [];
  const hiding = (keeps: Tensor) => ops.where(keeps, ops.zeros([], { dtype: "f32", device }), -Infinity);
  if (mask) {
    // From opset 24 a short mask hides the keys past its end. Before that it can only broadcast.
    const last = mask.shape.length - 1, shortfall = call.opset >= 24 && last >= 0 ? keys - mask.shape[last] : 0;
    biases.push(padAxis(mask.dtype === "bool" ? hiding(mask) : mask.cast("f32"), last, 0, shortfall, -Infinity));
  }
  if (isCausal) {
    const lastSeen = ops.arange(queries, { device }).unsqueeze(1).add(pastSteps(call));
    biases.push(hiding(ops.arange(keys, { device }).lessEqual(lastSeen)));
  }
  return biases.length > 0 ? biases.reduce((sum, bias) => sum.add(bias)) : undefined;
}

function attention(call: Call, given: AttributesOf<typeof attentionAttributes>): Tensor[] {
  const q = withHeads(call, 0, given.q_num_heads), [, , queries, width] = q.shape;
  const [k, v] = [1, 2].map((input) => {
    const own = withHeads(call, input, given.kv_num_heads);
    return call.has(input + 3) ? ops.concat([call.input(input + 3), own], 2) : own;
  });
  const { softcap, scale = 1 / Math.sqrt(width) } = given, keys = k.shape[2], lengths = call.optional(6);
  // The op lines up the last query with the last key. So does ONNX with lengths, and otherwise the first query with
  // the first new key.
  const causal = given.is_causal && (lengths !== undefined || pastSteps(call) + queries === keys);
  const mask = biasOf(call, queries, keys, given.is_causal && !causal);
  const options = { causal, scale, mask, lengths, softcap: Math.abs(softcap) };
  if (!call.wants(3)) return [asGiven(call, ops.attention(q, k, v, options)), k, v];
  const { masked, shares, output } = attentionStages(q, k, v, options);
  // The scores before the mask are of all the keys, also those past the lengths.
  const { scores, capped } = attentionStages(q, k, v, { ...options, lengths: undefined });
  return [asGiven(call, output), k, v, [scores, capped, masked, shares][given.qk_matmul_output_mode].cast(q.dtype)];
}

const rotaryAttributes = { interleaved: flag(false), num_heads: int(undefined), rotary_embedding_dim: int(0) };

export const attentions: Operators = {
  Attention: operator(attentionAttributes, attention),
  RotaryEmbedding: operator(rotaryAttributes, (call, given) => {
    const x = withHeads(call, 0, given.num_heads), turning = given.rotary_embedding_dim || x.shape[3];
    const angles = [1, 2].map((input) => call.has(3) ? call.input(input).take(call.input(3)) : call.input(input));
    return asGiven(call, rotated(x, angles, turning, given.interleaved));
  }, { settings: [1, 2] }),
};
