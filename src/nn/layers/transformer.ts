import { asFloat } from "../../ops/create.ts";
import { sequenceAxes } from "../../ops/window.ts";
import { checkArguments, checkBoolean, checkInteger, shapeMismatch } from "../../tensor/arguments.ts";
import type { Shape } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { type Activation, checkActivation } from "../activations.ts";
import type { Layer, LayerOptions } from "../layer.ts";
import { checkPenalty, type PenaltyOptions, penaltyOptions } from "../penalty.ts";
import type { Tensors } from "../symbolic.ts";
import { multiHeadAttention } from "./attention.ts";
import { checkLayerOptions, checkRate, UnaryLayer } from "./builtin.ts";
import { dense, either } from "./linear.ts";
import { layerNorm } from "./norms.ts";
import { dropout } from "./simple.ts";

/** Options of {@linkcode transformerBlock}. */
export interface TransformerBlockOptions extends LayerOptions, PenaltyOptions {
  /** How many heads. */
  numHeads: number;
  /** The width of each head; the input's features over the heads unless given. */
  keyDim?: number;
  /** The width of the feed-forward network; 4 times the input's features unless given. */
  ffDim?: number;
  /** Keras's name for `ffDim`. */
  intermediateDim?: number;
  /** Of the feed-forward network; `"gelu"` unless given. */
  activation?: Activation;
  /** Hides later steps from each step. */
  causal?: boolean;
  /** In training, the share to zero of the attention weights and of each branch's output; 0 unless given. */
  dropout?: number;
  /** Normalises each branch's input, which trains without a warm-up. False normalises each sum. True unless given. */
  normFirst?: boolean;
  /** Of the norms; 1e-5 unless given. */
  eps?: number;
}

class TransformerBlock extends UnaryLayer {
  readonly attentionNorm: Layer;
  attention!: Layer<Tensors>;
  readonly feedForwardNorm: Layer;
  expand!: Layer;
  contract!: Layer;
  readonly dropout: Layer;
  readonly #normsFirst: boolean;
  readonly #ffDim: number | undefined;

  constructor(options: TransformerBlockOptions) {
    super("transformerBlock", options, { axes: sequenceAxes, fixesChannels: true });
    const { kind } = this, { numHeads, keyDim = 1, activation = "gelu", causal = false, eps } = options;
    const ffDim = either(kind, options, "ffDim", "intermediateDim");
    checkInteger(kind, "numHeads", numHeads, 1);
    checkInteger(kind, "keyDim", keyDim, 1);
    checkActivation(kind, activation);
    checkBoolean(kind, "causal", causal);
    checkPenalty(kind, options);
    this.#ffDim = ffDim === undefined ? undefined : checkInteger(kind, "ffDim", ffDim, 1);
    this.#normsFirst = checkBoolean(kind, "normFirst", options.normFirst ?? true);
    this.attentionNorm = layerNorm({ eps });
    this.feedForwardNorm = layerNorm({ eps });
    this.dropout = dropout({ rate: checkRate(kind, "dropout", options.dropout ?? 0) });
  }

  protected override build([, , features]: Shape): void {
    const options = this.layerOptions as TransformerBlockOptions;
    const { numHeads, keyDim = features / numHeads, activation = "gelu", causal, dropout, l1, l2 } = options;
    if (!Number.isInteger(keyDim)) {
      throw shapeMismatch(this.name, `${numHeads} heads do not divide the input's ${features} features; give keyDim`);
    }
    this.attention = multiHeadAttention({ numHeads, keyDim, causal, dropout, l1, l2 });
    this.expand = dense({ units: this.#ffDim ?? 4 * features, activation, l1, l2 });
    this.contract = dense({ units: features, l1, l2 });
  }

  #residual(x: Tensor, norm: Layer, branch: (x: Tensor) => Tensor): Tensor {
    const sum = x.add(this.dropout.apply(branch(this.#normsFirst ? norm.apply(x) : x)));
    return this.#normsFirst ? sum : norm.apply(sum);
  }

  protected forward(x: Tensor): Tensor {
    const attended = this.#residual(asFloat(x), this.attentionNorm, (x) => this.attention.apply(x));
    return this.#residual(attended, this.feedForwardNorm, (x) => this.contract.apply(this.expand.apply(x)));
  }
}

/**
 * Self-attention and then a feed-forward network, each with a layer norm and a residual link. It takes and gives
 * sequences `[n, steps, features]`.
 *
 * @example
 * ```ts
 * gb.layers.transformerBlock({ numHeads: 4, causal: true }).apply(gb.randn([2, 10, 32]));
 * ```
 */
export function transformerBlock(options: TransformerBlockOptions): Layer {
  checkArguments("transformerBlock", arguments, 1);
  return new TransformerBlock(checkLayerOptions("transformerBlock", options, [
    ...[
      "numHeads",
      "keyDim",
      "ffDim",
      "intermediateDim",
      "activation",
      "causal",
      "dropout",
      "normFirst",
      "eps",
    ] as const,
    ...penaltyOptions,
  ]));
}
