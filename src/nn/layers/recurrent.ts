import { type Cell, gruCell, lstmCell } from "../../ops/cells.ts";
import { maskOf } from "../../ops/mask.ts";
import { hasBatchIn, marked, masksOf } from "../../ops/padding/views.ts";
import { plainRnnCell } from "../../ops/plain_cells.ts";
import { recur } from "../../ops/recurrence.ts";
import { sequenceAxes } from "../../ops/window.ts";
import {
  checkArguments,
  checkBoolean,
  checkChoice,
  checkInteger,
  checkNumber,
  invalidArgument,
  shapeMismatch,
  shown,
} from "../../tensor/arguments.ts";
import { sameShape, type Shape } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { type Activation, checkActivation } from "../activations.ts";
import { checkInitializer, type Initializer } from "../initializers.ts";
import { type AnyLayer, Layer, type LayerContext, type LayerOptions } from "../layer.ts";
import { checkPenalty, type PenaltyOptions, penaltyOptions } from "../penalty.ts";
import { listOf, type Tensors } from "../symbolic.ts";
import {
  checkAxisNames,
  checkChannels,
  checkLayerOptions,
  checkRate,
  UnaryLayer,
  withFixedChannels,
} from "./builtin.ts";
import * as ops from "../../ops/mod.ts";

/** Options of {@linkcode gru}. */
export interface RecurrentOptions extends LayerOptions, PenaltyOptions {
  /** The size of the state. */
  units: number;
  /** Gives the output of every step, `[n, steps, units]`, rather than of the last. */
  returnSequences?: boolean;
  /** Gives a list: the output, then the last states. */
  returnState?: boolean;
  /** `"glorotUniform"` unless given. */
  kernelInitializer?: Initializer;
  /** `"glorotUniform"` unless given, but `"orthogonal"` for a `simpleRnn`. */
  recurrentInitializer?: Initializer;
  /** In training, the share of each sequence's features to zero, the same ones at every step; 0 unless given. */
  dropout?: number;
  /** Likewise for the output on its way into the next step. */
  recurrentDropout?: number;
}

/** Options of {@linkcode simpleRnn}. */
export interface SimpleRnnOptions extends RecurrentOptions {
  /** `"tanh"` unless given. */
  activation?: Activation;
}

/** Options of {@linkcode lstm}. */
export interface LstmOptions extends RecurrentOptions {
  /** Where the forget gate's bias starts; 0 unless given. 1, as in Keras, helps on long sequences. */
  forgetBias?: number;
}

const recurrentOptions = [
  "units",
  "returnSequences",
  "returnState",
  "kernelInitializer",
  "recurrentInitializer",
  "dropout",
  "recurrentDropout",
  ...penaltyOptions,
] as const;

class Recurrent extends Layer<Tensors, Tensors> {
  readonly #cell: Cell;
  readonly #settings: Required<Omit<LstmOptions, keyof LayerOptions>>;
  #kernel: Tensor | undefined;
  #recurrentKernel!: Tensor;
  #bias!: Tensor;

  constructor(cell: Cell, options: LstmOptions) {
    const { kind } = cell;
    super(kind, options);
    this.#cell = cell;
    this.#settings = {
      units: checkInteger(kind, "units", options.units, 1),
      returnSequences: checkBoolean(kind, "returnSequences", options.returnSequences ?? false),
      returnState: checkBoolean(kind, "returnState", options.returnState ?? false),
      kernelInitializer: checkInitializer(kind, options.kernelInitializer),
      recurrentInitializer: checkInitializer(kind, options.recurrentInitializer),
      forgetBias: checkNumber(kind, "forgetBias", options.forgetBias ?? 0),
      dropout: checkRate(kind, "dropout", options.dropout ?? 0),
      recurrentDropout: checkRate(kind, "recurrentDropout", options.recurrentDropout ?? 0),
      ...checkPenalty(kind, options),
    };
  }

  /** A layer with the same options and weights of its own, if this one gives a single tensor. */
  twin(): Layer | undefined {
    return this.#settings.returnState
      ? undefined
      : new Recurrent(this.#cell, this.layerOptions as LstmOptions) as Layer;
  }

  protected override prepare([x, ...initial]: Tensor[]): Tensor[] {
    return [withFixedChannels(x), ...initial];
  }

  protected override checkInputs([x, ...initial]: readonly Tensor[]): void {
    const advice = x.shape.length === 2 ? "; if a recurrent layer comes before it, give that returnSequences" : "";
    checkAxisNames(this.name, x, sequenceAxes, advice);
    checkChannels(this.name, x, this.#kernel?.shape[0]);
    if (x.shape[1] === 0) throw shapeMismatch(this.name, `the sequences ${shown(x.shape)} have no steps`);
    const { states } = this.#cell, { units } = this.#settings;
    const fits = initial.length === states && initial.every(({ shape }) => sameShape(shape, [x.shape[0], units]));
    if (fits || initial.length === 0) return;
    const found = shown(initial.map(({ shape }) => shape));
    throw shapeMismatch(this.name, `after the input it takes ${states} initial states [n, ${units}], not ${found}`);
  }

  protected override build(shapes: Shape | Shape[]): void {
    const [, , features] = (Array.isArray(shapes[0]) ? shapes[0] : shapes) as Shape;
    const { units, kernelInitializer, recurrentInitializer, forgetBias, l1, l2 } = this.#settings;
    const width = this.#cell.gates * units;
    this.#kernel = this.addWeight("kernel", [features, width], { initializer: kernelInitializer, l1, l2 });
    this.#recurrentKernel = this.addWeight("recurrentKernel", [units, width], {
      initializer: recurrentInitializer,
      l1,
      l2,
    });
    // A GRU's reset gate scales the recurrent bias, so it cannot be merged with the input's.
    this.#bias = this.#cell === gruCell
      ? this.addWeight("bias", [2, width], { initializer: "zeros" })
      : this.addWeight("bias", [width], {
        initializer: () => ops.tensor(new Float32Array(width).fill(forgetBias, units, 2 * units)),
      });
  }

  protected forward(inputs: Tensors, { dtype, training }: LayerContext): Tensors {
    const [padded] = listOf(inputs), mask = maskOf(padded);
    const [x, ...given] = listOf(inputs).map((each) => each.masks ? ops.withMask(each, null) : each);
    const { units, returnSequences, returnState, dropout, recurrentDropout } = this.#settings;
    const cell = this.#cell;
    const dropoutScale = (width: number, rate: number) =>
      training && rate > 0 ? ops.dropout(ops.ones([x.shape[0], width], { dtype }), rate) : undefined;
    const steps = x.cast(dtype).transpose([1, 0, 2]), inputScale = dropoutScale(x.shape[2], dropout);
    const scaled = inputScale ? steps.mul(inputScale) : steps, kernel = (this.#kernel as Tensor).cast(dtype);
    const projected = scaled.matmul(kernel);
    // An LSTM's bias joins each step's epilogue, which spares the large product one of its own.
    const biases = this.#bias.cast(dtype);
    const [inputBias, bias] = cell === gruCell ? ops.split(biases, [1, 1]) : [undefined, biases];
    const [sequence, ...states] = recur({
      cell,
      projected: inputBias ? projected.add(inputBias) : projected,
      projection: { steps: scaled, kernel, bias: inputBias },
      kernel: this.#recurrentKernel.cast(dtype),
      bias: bias.reshape([-1]),
      initial: Array.from(
        { length: cell.states },
        (_, i) => given[i]?.cast("f32") ?? ops.zeros([x.shape[0], units], { dtype: "f32" }),
      ),
      keep: mask?.transpose().unsqueeze(2),
      recurrentScale: dropoutScale(units, recurrentDropout),
    });
    const output = returnSequences ? sequence.transpose([1, 0, 2]) : states[0].cast(dtype).reshape(states[0].shape);
    // Whole sequences are padding if they are the steps of an outer one, as the words of a sentence are.
    const ofRows = masksOf(padded).filter((each) => each.steps.axis === 0 && !hasBatchIn(each, 1));
    for (const state of states) marked(state, ofRows);
    marked(output, returnSequences ? padded.masks : ofRows);
    return returnState ? [output, ...states] : output;
  }
}

/** With `returnState`, it gives `[output, h, c]`. */
export function lstm(options: LstmOptions & { returnState: true }): Layer<Tensors, Tensor[]>;
/**
 * A long short-term memory over sequences `[n, steps, features]`, or over `[sequences, h, c]` to start from those
 * states. Padding leaves the states as they were.
 *
 * @example
 * ```ts
 * gb.layers.lstm({ units: 16 }).apply(gb.randn([2, 10, 4])); // shape [2, 16]
 * ```
 */
export function lstm(options: LstmOptions): Layer<Tensors>;
export function lstm(options: LstmOptions): AnyLayer {
  checkArguments("lstm", arguments, 1);
  return new Recurrent(lstmCell, checkLayerOptions("lstm", options, [...recurrentOptions, "forgetBias"]));
}

/** With `returnState`, it gives `[output, h]`. */
export function gru(options: RecurrentOptions & { returnState: true }): Layer<Tensors, Tensor[]>;
/** A gated recurrent unit over sequences `[n, steps, features]`, or over `[sequences, h]` to start from that state. */
export function gru(options: RecurrentOptions): Layer<Tensors>;
export function gru(options: RecurrentOptions): AnyLayer {
  checkArguments("gru", arguments, 1);
  return new Recurrent(gruCell, checkLayerOptions("gru", options, recurrentOptions));
}

/** With `returnState`, it gives `[output, h]`. */
export function simpleRnn(options: SimpleRnnOptions & { returnState: true }): Layer<Tensors, Tensor[]>;
/** `h = activation(x @ kernel + h @ recurrentKernel + bias)` at each step. It takes what `gru` does. */
export function simpleRnn(options: SimpleRnnOptions): Layer<Tensors>;
export function simpleRnn(options: SimpleRnnOptions): AnyLayer {
  const kind = "simpleRnn";
  checkArguments(kind, arguments, 1);
  const { activation = "tanh", recurrentInitializer = "orthogonal" } = checkLayerOptions(kind, options, [
    ...recurrentOptions,
    "activation",
  ]);
  const activate = checkActivation(kind, activation);
  const variant = { activations: [(x: Tensor) => activate(x.cast("f32"))], clip: Infinity };
  const form = typeof activation === "string" ? activation : undefined;
  return new Recurrent({ ...plainRnnCell(variant, form !== undefined), kind, form }, {
    ...options,
    recurrentInitializer,
  });
}

/** Options of {@linkcode bidirectional}. */
export interface BidirectionalOptions extends LayerOptions {
  /** An `lstm`, a `gru` or a `simpleRnn`, which reads forwards. A second one like it reads backwards. */
  layer: Layer<Tensors>;
  /** How the two outputs become one; `"concat"` unless given. */
  mergeMode?: "concat" | "sum";
}

class Bidirectional extends UnaryLayer {
  readonly forwards: Layer;
  readonly backwards: Layer;
  readonly #concatenates: boolean;

  constructor(options: BidirectionalOptions) {
    const { layer, mergeMode = "concat" } = options;
    super("bidirectional", { inputShape: layer?.layerOptions?.inputShape, ...options }, { axes: sequenceAxes });
    const twin = (layer as AnyLayer) instanceof Recurrent && (layer as Recurrent).twin();
    if (!twin) {
      throw invalidArgument(
        this.kind,
        `layer must be a simpleRnn, an lstm or a gru without returnState, not ${shown(layer)}`,
      );
    }
    this.forwards = layer as Layer;
    this.backwards = twin;
    this.#concatenates = checkChoice(this.kind, "mergeMode", mergeMode, ["concat", "sum"]) === "concat";
  }

  protected forward(x: Tensor): Tensor {
    const ahead = this.forwards.apply(x);
    const reversed = this.backwards.apply(x.flip(1));
    const isSequence = ahead.shape.length === 3;
    const behind = isSequence ? reversed.flip(1) : reversed;
    const merged = this.#concatenates ? ops.concat([ahead, behind], -1) : ahead.add(behind);
    const mask = maskOf(x);
    return mask && isSequence ? marked(ops.where(mask.unsqueeze(2), merged, 0), ahead.masks) : merged;
  }
}

/**
 * Reads sequences in both directions. Where it gives every step, padding comes out as zeros.
 *
 * @example
 * ```ts
 * gb.layers.bidirectional({ layer: gb.layers.gru({ units: 8 }) }).apply(gb.randn([2, 10, 4])); // shape [2, 16]
 * ```
 */
export function bidirectional(options: BidirectionalOptions): Layer {
  checkArguments("bidirectional", arguments, 1);
  return new Bidirectional(checkLayerOptions("bidirectional", options, ["layer", "mergeMode"]));
}
