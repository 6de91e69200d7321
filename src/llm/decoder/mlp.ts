// The gated MLP of a block, and the mixture of experts that may stand in its place.

import { expertMatmul, gather, gelu, linear, Quantized, relu, silu, split, type Tensor, topK } from "../../../mod.ts";
import { rowsOf, type StoredWeight } from "../checkpoint/stored.ts";
import type { Activation, DecoderConfig, ExpertsConfig } from "./config.ts";
import { narrowedFor, type Projection, Projections, runsOf } from "./projection.ts";
import type { Weight, WeightPlan } from "./weights.ts";

export interface Mlp {
  readonly projections: readonly Projection[];
  apply(x: Tensor): Tensor;
}

const activations: Record<Activation, (x: Tensor) => Tensor> = {
  silu,
  gelu,
  geluTanh: (x) => gelu(x, { approximate: "tanh" }),
  relu,
};

/** `results` are those of gate and up, apart or joined. */
function gated(activation: Activation, results: readonly Tensor[]): Tensor {
  const half = results[0].shape[results[0].shape.length - 1] / 2;
  const [gate, up] = results.length === 1 ? split(results[0], [half, half], -1) : results;
  return activations[activation](gate).mul(up);
}

export function denseMlp(plan: WeightPlan, config: DecoderConfig, name: string): Mlp {
  const { width, mlpWidth, activation, isFused } = config;
  const outputs = isFused
    ? { [`${name}.gate_up_proj`]: 2 * mlpWidth }
    : { [`${name}.gate_proj`]: mlpWidth, [`${name}.up_proj`]: mlpWidth };
  const gateUp = new Projections(plan, config, width, outputs);
  const down = new Projections(plan, config, mlpWidth, { [`${name}.down_proj`]: width });
  return {
    projections: [...gateUp.members, ...down.members],
    apply: (x) => down.apply(gated(activation, gateUp.apply(x)))[0],
  };
}

export function expertMlp(plan: WeightPlan, config: DecoderConfig, experts: ExpertsConfig, name: string): Mlp {
  const { width, activation } = config, { count, used, mlpWidth, normalizes } = experts;
  const router = plan.floats([plan.stored(`${name}.gate.weight`, [count, width])], [count, width]);

  const stackName = (kind: string): string | undefined =>
    [`${name}.experts.${kind}`, `${name}.experts.${kind}.weight`].find((each) => plan.has(each));
  /** Each expert's matrix of one kind. They are stored in a stack, or one by one. */
  function matrices(kind: string, rows: number, columns: number): StoredWeight[] {
    const stacked = stackName(kind), stack = stacked && plan.stored(stacked, [count, rows, columns]);
    return Array.from({ length: count }, (_, expert) => {
      if (stack) return rowsOf(stack, expert * rows, rows);
      return plan.stored(`${name}.experts.${expert}.${kind}.weight`, [rows, columns]);
    });
  }
  /** One stack, in which each expert has the rows of all these kinds. */
  function joined(kinds: readonly StoredWeight[][]): Weight {
    const [rows, columns] = kinds[0][0].shape, sources = kinds[0].flatMap((_, i) => kinds.map((kind) => kind[i]));
    return plan.matrix(sources, [count, kinds.length * rows, columns]);
  }
  const kinds = stackName("gate_up_proj")
    ? [matrices("gate_up_proj", 2 * mlpWidth, width)]
    : [matrices("gate_proj", mlpWidth, width), matrices("up_proj", mlpWidth, width)];
  const gateUp = runsOf(kinds, ([first]) => plan.typeOf(first)).map(joined);
  const down = joined([matrices("down_proj", width, mlpWidth)]);

  function apply(x: Tensor): Tensor {
    const tokens = x.reshape([-1, width]),
      scores = linear(tokens, router.value),
      { values, indices } = topK(scores, used);
    const shares = normalizes ? values.softmax() : gather(scores.softmax(), indices, 1);
    const multiply = (rows: Tensor, stack: Weight): Tensor => {
      const matrices = stack.value instanceof Quantized ? stack.value : stack.value.transpose([0, 2, 1]);
      return expertMatmul(narrowedFor(stack, rows), matrices, indices).cast("f32");
    };
    const results = multiply(gated(activation, gateUp.map((stack) => multiply(tokens, stack))), down);
    return results.mul(shares.unsqueeze(2)).sum(1).reshape(x.shape);
  }
  return { projections: [], apply };
}
