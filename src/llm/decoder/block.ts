// One layer of a decoder: attention and an MLP, each added to the residual stream.

import { rmsNorm, split, type Tensor } from "../../../mod.ts";
import type { DecoderConfig } from "./config.ts";
import { denseMlp, expertMlp } from "./mlp.ts";
import { type Projection, Projections } from "./projection.ts";
import type { Rotate } from "./rotary.ts";
import type { WeightPlan } from "./weights.ts";

/** Options of `attention`, as one layer needs them. */
export interface AttendSettings {
  readonly scale: number;
  readonly window?: number;
}

/**
 * Causal attention, which may keep the keys and values. It gets f32 `[n, heads, steps, headWidth]`, with q and k
 * already turned and with `kvHeads` heads in k and v, and gives the shape of q, in any float dtype.
 */
export type Attend = (layer: number, q: Tensor, k: Tensor, v: Tensor, settings: AttendSettings) => Tensor;

export interface Block {
  readonly projections: readonly Projection[];
  apply(x: Tensor, rotate: Rotate, attend: Attend): Tensor;
}

export type Norm = (x: Tensor) => Tensor;

export function norm(plan: WeightPlan, config: DecoderConfig, name: string, width = config.width): Norm {
  const weight = plan.floats([plan.stored(`${name}.weight`, [width])], [width], config.normOffset);
  return (x) => rmsNorm(x, { weight: weight.value, eps: config.normEps });
}

const noNorm: Norm = (x) => x;
const swapStepsAndHeads = (x: Tensor): Tensor => x.transpose([0, 2, 1, 3]);

function selfAttention(plan: WeightPlan, config: DecoderConfig, layer: number, name: string): Block {
  const { width, heads, kvHeads, headWidth, isFused, hasHeadNorms, attentionScale = headWidth ** -0.5 } = config;
  const settings = { scale: attentionScale, window: config.windows[layer] };
  const sizes = [heads, kvHeads, kvHeads].map((count) => count * headWidth);
  const outputs = isFused
    ? { [`${name}.qkv_proj`]: sizes[0] + sizes[1] + sizes[2] }
    : { [`${name}.q_proj`]: sizes[0], [`${name}.k_proj`]: sizes[1], [`${name}.v_proj`]: sizes[2] };
  const qkv = new Projections(plan, config, width, outputs);
  const output = new Projections(plan, config, sizes[0], { [`${name}.o_proj`]: width });
  const [qNorm, kNorm] = ["q_norm", "k_norm"].map((each) => {
    return hasHeadNorms ? norm(plan, config, `${name}.${each}`, headWidth) : noNorm;
  });
  return {
    projections: [...qkv.members, ...output.members],
    apply(x, rotate, attend) {
      const [n, steps] = x.shape, results = qkv.apply(x), parts = isFused ? split(results[0], sizes, -1) : results;
      const [q, k, v] = parts.map((part, i) => part.reshape([n, steps, sizes[i] / headWidth, headWidth]));
      const [queries, keys, values] = [rotate(qNorm(q)), rotate(kNorm(k)), v].map(swapStepsAndHeads);
      const mixed = attend(layer, queries, keys, values, settings);
      return output.apply(swapStepsAndHeads(mixed).reshape([n, steps, sizes[0]]))[0];
    },
  };
}

export function block(plan: WeightPlan, config: DecoderConfig, layer: number): Block {
  const name = `model.layers.${layer}`, { experts, hasOutputNorms } = config;
  const named = (kind: string): Norm => norm(plan, config, `${name}.${kind}_layernorm`);
  const beforeAttention = named("input"), attention = selfAttention(plan, config, layer, `${name}.self_attn`);
  const [afterAttention, beforeMlp, afterMlp] = hasOutputNorms
    ? ["post_attention", "pre_feedforward", "post_feedforward"].map(named)
    : [noNorm, named("post_attention"), noNorm];
  const mlp = experts?.layers.has(layer)
    ? expertMlp(plan, config, experts, `${name}.mlp`)
    : denseMlp(plan, config, `${name}.mlp`);
  return {
    projections: [...attention.projections, ...mlp.projections],
    apply(x, rotate, attend) {
      const attended = x.add(afterAttention(attention.apply(beforeAttention(x), rotate, attend)));
      return attended.add(afterMlp(mlp.apply(beforeMlp(attended))));
    },
  };
}
