// All that tells one decoder from another. A family's file fills this in, and the decoder knows no family.

/** A rotary position embedding. */
export interface Rotary {
  /** Radians for each position, of each pair. What a head has beyond these pairs is not turned. */
  readonly frequencies: readonly number[];
  /** Multiplies the cosines and sines. */
  readonly magnitude: number;
  /** LongRoPE: every position of a sequence of more than `after` tokens turns at these frequencies instead. */
  readonly long?: { readonly after: number; readonly frequencies: readonly number[] };
}

/** A mixture of experts, in place of the MLP. */
export interface ExpertsConfig {
  /** The layers that have it. */
  readonly layers: ReadonlySet<number>;
  readonly count: number;
  /** How many each token goes to. */
  readonly used: number;
  readonly mlpWidth: number;
  /** Whether the shares of a token's experts are scaled to sum to 1. */
  readonly normalizes: boolean;
}

export type Activation = "silu" | "gelu" | "geluTanh" | "relu";

export interface DecoderConfig {
  readonly vocabulary: number;
  /** The most tokens that the model was made for. */
  readonly context: number;
  readonly layers: number;
  readonly width: number;
  readonly mlpWidth: number;
  readonly heads: number;
  readonly kvHeads: number;
  readonly headWidth: number;
  /** For each layer, how many positions a query sees, its own among them. Undefined is all of them. */
  readonly windows: readonly (number | undefined)[];
  readonly rotary: Rotary;
  readonly normEps: number;
  readonly activation: Activation;
  /** The projections that have a bias, such as `"q_proj"`. */
  readonly biases: readonly string[];
  /** Whether the embeddings serve as output weights where there are none. */
  readonly isTied: boolean;

  /** That of the layers with a window, if they have their own. */
  readonly windowRotary?: Rotary;
  /** Whether the rows of q and k are stored with each rotated pair as neighbours, not half a head apart. */
  readonly isInterleaved?: boolean;
  /** Multiplies attention's scores; one over the root of `headWidth` unless given. */
  readonly attentionScale?: number;
  readonly embeddingScale?: number;
  readonly logitSoftcap?: number;
  /** Added to each norm's stored weight. */
  readonly normOffset?: number;
  /** Whether each head of q and k has a norm. */
  readonly hasHeadNorms?: boolean;
  /** Whether attention and the MLP have a norm after them as well as before. */
  readonly hasOutputNorms?: boolean;
  /** Whether q, k and v are the one projection `qkv_proj`, and gate and up `gate_up_proj`. */
  readonly isFused?: boolean;
  readonly experts?: ExpertsConfig;
}
