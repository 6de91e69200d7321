import { attention } from "../../ops/mod.ts";
import { sequenceAxes } from "../../ops/window.ts";
import { checkArguments, checkBoolean, checkInteger, invalidArgument } from "../../tensor/arguments.ts";
import type { Shape } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { Layer, type LayerContext, type LayerOptions } from "../layer.ts";
import { checkPenalty, type PenaltyOptions, penaltyOptions } from "../penalty.ts";
import { listOf, type Tensors } from "../symbolic.ts";
import { checkAxisNames, checkLayerOptions, checkRate } from "./builtin.ts";
import { dense } from "./linear.ts";

/** Options of {@linkcode multiHeadAttention}. */
export interface MultiHeadAttentionOptions extends LayerOptions, PenaltyOptions {
  /** How many heads. */
  numHeads: number;
  /** The width of each head. */
  keyDim: number;
  /** Hides later steps from each query. */
  causal?: boolean;
  /** In training, the share of attention weights to zero at random; 0 unless given. */
  dropout?: number;
  /** True unless given. */
  useBias?: boolean;
}

class MultiHeadAttention extends Layer<Tensors> {
  readonly query: Layer;
  readonly key: Layer;
  readonly value: Layer;
  output!: Layer;
  readonly #heads: number;
  readonly #width: number;
  readonly #causal: boolean;
  readonly #dropout: number;
  readonly #useBias: boolean;
  readonly #penalty: PenaltyOptions;

  constructor(options: MultiHeadAttentionOptions) {
    super("multiHeadAttention", options);
    this.#heads = checkInteger(this.kind, "numHeads", options.numHeads, 1);
    this.#width = checkInteger(this.kind, "keyDim", options.keyDim, 1);
    this.#causal = checkBoolean(this.kind, "causal", options.causal ?? false);
    this.#dropout = checkRate(this.kind, "dropout", options.dropout ?? 0);
    this.#penalty = checkPenalty(this.kind, options);
    this.#useBias = checkBoolean(this.kind, "useBias", options.useBias ?? true);
    [this.query, this.key, this.value] = ["query", "key", "value"].map((part) =>
      this.#projection(part, this.#heads * this.#width)
    );
  }

  #projection(part: string, units: number): Layer {
    return dense({ units, useBias: this.#useBias, ...this.#penalty, name: `${this.name}.${part}` });
  }

  protected override checkInputs(inputs: readonly Tensor[]): void {
    if (inputs.length > 3) throw invalidArgument(this.name, "it takes x, [query, value] or [query, value, key]");
    for (const x of inputs) checkAxisNames(this.name, x, sequenceAxes);
  }

  protected override build(shapes: Shape | Shape[]): void {
    const query = (Array.isArray(shapes[0]) ? shapes[0] : shapes) as Shape;
    this.output = this.#projection("output", query[2]);
  }

  protected forward(inputs: Tensors, { training }: LayerContext): Tensor {
    const [query, value = query, key = value] = listOf(inputs);
    const byHead = (x: Tensor) => x.reshape([x.shape[0], x.shape[1], this.#heads, this.#width]).transpose([0, 2, 1, 3]);
    const [q, k, v] = [this.query.apply(query), this.key.apply(key), this.value.apply(value)].map(byHead);
    const mixed = attention(q, k, v, { causal: this.#causal, dropout: training ? this.#dropout : 0 }).transpose([
      0,
      2,
      1,
      3,
    ]);
    return this.output.apply(mixed.reshape([query.shape[0], query.shape[1], this.#heads * this.#width]));
  }
}

/**
 * Attention of sequences `[n, steps, features]` to themselves, or given `[query, value]` or `[query, value, key]`, to
 * others. Padding is never attended to. The output has the query's shape.
 *
 * @example
 * ```ts
 * gb.layers.multiHeadAttention({ numHeads: 4, keyDim: 8, causal: true }).apply(gb.randn([2, 10, 32]));
 * ```
 */
export function multiHeadAttention(options: MultiHeadAttentionOptions): Layer<Tensors> {
  checkArguments("multiHeadAttention", arguments, 1);
  const known = ["numHeads", "keyDim", "causal", "dropout", "useBias", ...penaltyOptions] as const;
  return new MultiHeadAttention(checkLayerOptions("multiHeadAttention", options, known));
}
