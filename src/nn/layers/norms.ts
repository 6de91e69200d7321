import { fusedIfEager } from "../../graph/composite.ts";
import { GabbroError } from "../../native/error.ts";
import { asFloat, persistent, tensorLike } from "../../ops/create.ts";
import * as ops from "../../ops/mod.ts";
import {
  checkArguments,
  checkInteger,
  checkNumber,
  invalidArgument,
  shapeMismatch,
  shown,
} from "../../tensor/arguments.ts";
import type { Shape } from "../../tensor/layout.ts";
import { modes, withMode } from "../../tensor/modes.ts";
import { tidy } from "../../tensor/scope.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { Layer, LayerContext, LayerOptions } from "../layer.ts";
import { checkPenalty, type PenaltyOptions, penaltyOptions } from "../penalty.ts";
import { checkLayerOptions, UnaryLayer } from "./builtin.ts";
import { either } from "./linear.ts";

/** Options of {@linkcode layerNorm} and {@linkcode rmsNorm}. */
export interface NormLayerOptions extends LayerOptions, PenaltyOptions {
  /** Added to the variance; 1e-5 unless given. */
  eps?: number;
  /** Keras's name for `eps`. */
  epsilon?: number;
}

/** Options of {@linkcode batchNorm}. */
export interface BatchNormLayerOptions extends NormLayerOptions {
  /** The batch's share in the new running statistics, as in PyTorch; 0.1 unless given. Keras's 0.99 is 0.01 here. */
  momentum?: number;
}

/** Options of {@linkcode groupNorm}. */
export interface GroupNormLayerOptions extends NormLayerOptions {
  /** How many groups the channels form; 32 unless given. With -1, each channel is a group. */
  groups?: number;
}

const normOptions = ["eps", "epsilon", ...penaltyOptions] as const;

/** A scale and, but for `rmsNorm`, a shift for each channel. */
class Norm extends UnaryLayer {
  protected readonly settings: ops.NormOptions;
  readonly #penalty: PenaltyOptions;

  constructor(kind: string, options: NormLayerOptions) {
    super(kind, options, { fixesChannels: true });
    this.settings = { eps: checkNumber(kind, "eps", either(kind, options, "eps", "epsilon") as number ?? 1e-5, 0) };
    this.#penalty = checkPenalty(kind, options);
  }

  protected override build(shape: Shape): void {
    this.settings.weight = this.addWeight("gamma", shape.slice(-1), { initializer: "ones", ...this.#penalty });
    if (this.kind !== "rmsNorm") this.settings.bias = this.addWeight("beta", shape.slice(-1), { initializer: "zeros" });
  }

  protected forward(x: Tensor, _context: LayerContext): Tensor {
    return (this.kind === "rmsNorm" ? ops.rmsNorm : ops.layerNorm)(asFloat(x), this.settings);
  }
}

class BatchNorm extends Norm {
  readonly #running: ops.BatchNormOptions;

  constructor(options: BatchNormLayerOptions) {
    super("batchNorm", options);
    this.#running = { momentum: checkNumber(this.kind, "momentum", options.momentum ?? 0.1, 0, 1) };
  }

  protected override build(shape: Shape): void {
    super.build(shape);
    const state = { trainable: false, dtype: "f32" } as const;
    this.#running.runningMean = this.addWeight("runningMean", shape.slice(-1), { ...state, initializer: "zeros" });
    this.#running.runningVar = this.addWeight("runningVar", shape.slice(-1), { ...state, initializer: "ones" });
  }

  protected override forward(x: Tensor, { training }: LayerContext): Tensor {
    return ops.batchNorm(asFloat(x), { ...this.settings, ...this.#running, training: training && this.trainable });
  }
}

class GroupNorm extends Norm {
  readonly #groups: number;

  constructor(options: GroupNormLayerOptions) {
    super("groupNorm", options);
    const { groups = 32 } = options;
    this.#groups = groups === -1 ? groups : checkInteger(this.kind, "groups", groups, 1);
  }

  protected override forward(x: Tensor): Tensor {
    const groups = this.#groups === -1 ? x.shape[x.shape.length - 1] : this.#groups;
    return ops.groupNorm(asFloat(x), { ...this.settings, groups });
  }
}

/** Normalises each channel, the last axis: by the batch's statistics in training, and otherwise by running ones. */
export function batchNorm(options: BatchNormLayerOptions = {}): Layer {
  checkArguments("batchNorm", arguments, 1);
  return new BatchNorm(checkLayerOptions("batchNorm", options, ["momentum", ...normOptions]));
}

/** Gives the last axis mean 0 and variance 1, then scales and shifts it. */
export function layerNorm(options: NormLayerOptions = {}): Layer {
  checkArguments("layerNorm", arguments, 1);
  return new Norm("layerNorm", checkLayerOptions("layerNorm", options, normOptions));
}

/** Divides the last axis by its root mean square, then scales it. */
export function rmsNorm(options: NormLayerOptions = {}): Layer {
  checkArguments("rmsNorm", arguments, 1);
  return new Norm("rmsNorm", checkLayerOptions("rmsNorm", options, normOptions));
}

/** Normalises groups of channels within each sample, so that it works alike at any batch size. */
export function groupNorm(options: GroupNormLayerOptions = {}): Layer {
  checkArguments("groupNorm", arguments, 1);
  return new GroupNorm(checkLayerOptions("groupNorm", options, ["groups", ...normOptions]));
}

/** Options of {@linkcode normalization}. Give both statistics, or neither and call `adapt`. */
export interface NormalizationOptions extends LayerOptions {
  /** One number, or one for each feature. */
  mean?: number | readonly number[];
  /** One number, or one for each feature. */
  variance?: number | readonly number[];
}

/** What {@linkcode normalization} gives. */
export interface Normalization extends Layer {
  /** Takes the mean and variance of each feature, the last axis, from the training data. */
  adapt(data: Tensor | ops.Values): void;
}

/** No variance is negative, so this marks statistics that are yet to be set, in a saved file too. */
const unadapted = -1;

class FixedScaling extends UnaryLayer implements Normalization {
  readonly #given: readonly (readonly number[])[];
  #mean!: Tensor;
  #variance!: Tensor;
  #isAdapted: boolean;

  constructor(options: NormalizationOptions) {
    super("normalization", options, { fixesChannels: true });
    if ((options.mean === undefined) !== (options.variance === undefined)) {
      throw invalidArgument(this.kind, "give both mean and variance, or neither and call adapt(data)");
    }
    const { mean = 0, variance } = options;
    this.#isAdapted = variance !== undefined;
    this.#given = [
      [mean].flat().map((each) => checkNumber(this.kind, "each mean", each)),
      variance === undefined
        ? [unadapted]
        : [variance].flat().map((each) => checkNumber(this.kind, "each variance", each, 0)),
    ];
  }

  protected override build(shape: Shape): void {
    const features = shape.slice(-1);
    const odd = this.#given.find(({ length }) => length !== 1 && length !== features[0]);
    if (odd) {
      throw shapeMismatch(this.name, `it has statistics for ${odd.length} features, but the input has ${features}`);
    }
    [this.#mean, this.#variance] = ["mean", "variance"].map((name, i) => {
      const initializer = () => ops.tensor(this.#given[i], { dtype: "f32" }).broadcastTo(features);
      return this.addWeight(name, features, { initializer, trainable: false, dtype: "f32" });
    });
  }

  protected forward(x: Tensor): Tensor {
    if (!modes.probing) this.#checkAdapted();
    // A feature that was constant is only centred: dividing by nearly 0 would blow up any new value of it.
    return fusedIfEager(this.kind, "", [x, this.#mean, this.#variance], (x, mean, variance) => {
      return x.cast("f32").sub(mean).mul(ops.where(variance.greater(0), variance.rsqrt(), 1));
    });
  }

  /** `loadWeights` and `assign` may set the statistics too, so the values decide. */
  #checkAdapted(): void {
    this.#isAdapted ||= !persistent(() => this.#variance.data("f32")).includes(unadapted);
    if (this.#isAdapted) return;
    const advice = "call its adapt(data) with the training inputs first, or make it with mean and variance";
    throw new GabbroError("invalid_state", `${this.name}: it has no statistics yet; ${advice}`);
  }

  adapt(data: Tensor | ops.Values): void {
    const op = "adapt";
    checkArguments(op, arguments, 1);
    tidy(() => {
      const x = (data instanceof Tensor ? data : tensorLike(op, data, ops.zeros([], { dtype: "f32" }))).cast("f32");
      if (x.size === 0) throw invalidArgument(op, `the data is empty: its shape is ${shown(x.shape)}`);
      // Applying it to one sample checks the features, and makes the weights if there are none yet.
      withMode("probing", true, () => this.apply(x.slice([0], [1]).to(this.#mean?.device ?? x.device)));
      const axes = x.shape.slice(1).map((_, axis) => axis);
      const mean = x.mean(axes), variance = x.variance(axes, { correction: 0 });
      const bad = variance.data("f32").findIndex((each) => !Number.isFinite(each));
      if (bad >= 0) {
        throw new GabbroError(
          "not_finite",
          `${op}: feature ${bad} holds NaN or an infinity; drop or fill in those rows`,
        );
      }
      this.#mean.assign(mean);
      this.#variance.assign(variance);
      this.#isAdapted = true;
    });
  }
}

/**
 * Fixed feature scaling, `(x - mean) / sqrt(variance)`, which is saved with the model and never trained.
 *
 * @example
 * ```ts
 * const scaling = gb.layers.normalization();
 * scaling.adapt([[170, 60], [180, 90], [160, 55]]);
 * gb.sequential([scaling, gb.layers.dense({ units: 1 })]);
 * ```
 */
export function normalization(options: NormalizationOptions = {}): Normalization {
  checkArguments("normalization", arguments, 1);
  return new FixedScaling(checkLayerOptions("normalization", options, ["mean", "variance"]));
}
