import { map } from "../../graph/dispatch.ts";
import { Formula } from "../../graph/formula.ts";
import { GabbroError } from "../../native/error.ts";
import { takeEntries } from "../../ops/indexing.ts";
import { maskOf } from "../../ops/mask.ts";
import { where, withMask } from "../../ops/mod.ts";
import { marked, realCells, sequenceMask } from "../../ops/padding/views.ts";
import { sequenceAxes } from "../../ops/window.ts";
import { checkArguments, checkBoolean, checkInteger, shapeMismatch } from "../../tensor/arguments.ts";
import { type Dtype, isFloat } from "../../tensor/dtype.ts";
import type { Shape } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { checkInitializer, type Initializer } from "../initializers.ts";
import type { Layer, LayerContext, LayerOptions, WeightOptions } from "../layer.ts";
import { checkPenalty, type PenaltyOptions, penaltyOptions } from "../penalty.ts";
import { checkLayerOptions, UnaryLayer } from "./builtin.ts";
import { either } from "./linear.ts";

/** Options of {@linkcode embedding}. */
export interface EmbeddingOptions extends LayerOptions, PenaltyOptions {
  /** The size of the vocabulary: ids run from 0 to one less than this. */
  inputDim: number;
  /** The size of each id's vector. */
  outputDim: number;
  /** Id 0 is padding, which later layers and the loss skip. */
  maskZero?: boolean;
  /** `"glorotUniform"` unless given. */
  embeddingsInitializer?: Initializer;
}

/** The last of the consecutive whole numbers that each float dtype holds. */
const exactUpTo: Partial<Record<Dtype, number>> = { bf16: 256, f16: 2048, f32: 2 ** 24 };

/** Refuses a dtype that has already rounded some of `count` ids or classes. */
export function checkHoldsIds(op: string, name: string, dtype: Dtype, count: number): void {
  if (count - 1 <= (exactUpTo[dtype] ?? Infinity)) return;
  const problem = `${name} came as ${dtype}, which rounds whole numbers above ${exactUpTo[dtype]}`;
  throw new GabbroError("dtype_mismatch", `${op}: ${problem}; make the tensor with { dtype: "i32" }`);
}

/** A fraction becomes an index that is out of range, rather than a neighbouring id. */
const wholeOrInvalid = new Formula((x) => x.eq(x.floor()).select(x, -1));

function tableOptions(kind: string, options: EmbeddingOptions | PositionEmbeddingOptions): WeightOptions {
  return { initializer: checkInitializer(kind, options.embeddingsInitializer), ...checkPenalty(kind, options) };
}

export class Embedding extends UnaryLayer {
  readonly vocabulary: number;
  readonly #width: number;
  readonly #masksZero: boolean;
  readonly #tableOptions: WeightOptions;
  #table!: Tensor;

  constructor(options: EmbeddingOptions) {
    super("embedding", options, {});
    this.vocabulary = checkInteger(this.kind, "inputDim", options.inputDim, 1);
    this.#width = checkInteger(this.kind, "outputDim", options.outputDim, 1);
    this.#masksZero = checkBoolean(this.kind, "maskZero", options.maskZero ?? false);
    this.#tableOptions = tableOptions(this.kind, options);
  }

  protected override build(): void {
    this.#table = this.addWeight("embeddings", [this.vocabulary, this.#width], this.#tableOptions);
  }

  protected forward(x: Tensor, { dtype }: LayerContext): Tensor {
    checkHoldsIds(this.name, "the ids", x.dtype, this.vocabulary);
    const given = x.masks ? where(realCells(x.masks, x.shape), withMask(x, null), 0) : x;
    const ids = isFloat(given.dtype) ? map(this.name, wholeOrInvalid, [given], "i32") : given;
    const vectors = takeEntries(this.name, this.#table, ids, 0, false).cast(dtype);
    if (!this.#masksZero || ids.shape.length < 2) return marked(vectors, x.masks);
    // A step of several ids is padding if all are 0.
    const isWord = ids.notEqual(0), inner = ids.shape.slice(2).map((_, axis) => axis + 2);
    return marked(vectors, [sequenceMask(inner.length > 0 ? isWord.max(inner) : isWord)]);
  }
}

/**
 * Looks up a vector for each whole-number id: `[n, steps]` becomes `[n, steps, outputDim]`.
 *
 * @example
 * ```ts
 * gb.layers.embedding({ inputDim: 100, outputDim: 8, maskZero: true }).apply(gb.tensor([[5, 7, 0]]));
 * ```
 */
export function embedding(options: EmbeddingOptions): Layer {
  checkArguments("embedding", arguments, 1);
  const known = ["inputDim", "outputDim", "maskZero", "embeddingsInitializer", ...penaltyOptions] as const;
  return new Embedding(checkLayerOptions("embedding", options, known));
}

/** Options of {@linkcode positionEmbedding}. */
export interface PositionEmbeddingOptions extends LayerOptions, PenaltyOptions {
  /** The most steps that a sequence may have, padding included. */
  maxLength?: number;
  /** Keras's name for `maxLength`. One of the two must be given. */
  sequenceLength?: number;
  /** `"glorotUniform"` unless given. */
  embeddingsInitializer?: Initializer;
}

class PositionEmbedding extends UnaryLayer {
  readonly #length: number;
  readonly #tableOptions: WeightOptions;
  #table!: Tensor;

  constructor(options: PositionEmbeddingOptions) {
    super("positionEmbedding", options, { axes: sequenceAxes, fixesChannels: true });
    this.#length = checkInteger(this.kind, "maxLength", either(this.kind, options, "maxLength", "sequenceLength"), 1);
    this.#tableOptions = tableOptions(this.kind, options);
  }

  protected override build(shape: Shape): void {
    this.#table = this.addWeight("embeddings", [this.#length, shape[2]], this.#tableOptions);
  }

  protected forward(x: Tensor, { dtype }: LayerContext): Tensor {
    const steps = x.shape[1], real = maskOf(x);
    if (steps > this.#length) {
      throw shapeMismatch(this.name, `the sequences have ${steps} steps, but its maxLength is ${this.#length}`);
    }
    const vectors = real
      ? this.#table.take(real.cast("i32").cumsum(1).sub(1).maximum(0))
      : this.#table.slice([0], [steps]);
    return x.cast(dtype).add(vectors.cast(dtype));
  }
}

/**
 * Adds a learnt vector for each position to sequences `[n, steps, features]`. Positions count the real steps alone, so
 * padding may lie anywhere.
 *
 * @example
 * ```ts
 * gb.layers.positionEmbedding({ maxLength: 128 }).apply(gb.randn([2, 10, 32]));
 * ```
 */
export function positionEmbedding(options: PositionEmbeddingOptions): Layer {
  checkArguments("positionEmbedding", arguments, 1);
  const known = ["maxLength", "sequenceLength", "embeddingsInitializer", ...penaltyOptions] as const;
  return new PositionEmbedding(checkLayerOptions("positionEmbedding", options, known));
}
