// Losses. Each is worked out in f32 and returned in its inputs' dtype. A target never broadcasts.

import { composite } from "../graph/composite.ts";
import { input } from "../graph/dispatch.ts";
import { constant, type Expression } from "../graph/formula.ts";
import { Scalar } from "../graph/node.ts";
import { checkChoice, checkInteger, checkNumber, checkOptions, shapeMismatch, shown } from "../tensor/arguments.ts";
import { type Dtype, promote } from "../tensor/dtype.ts";
import { checkAxis, sameShape, sizeOf } from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import { checkFloatTensor, checkTensor, Tensor } from "../tensor/tensor.ts";
import { logistic, softplusOf } from "./activations.ts";
import { add, div, mul, notEqual } from "./binary.ts";
import { runOp } from "./call.ts";
import { classLosses } from "./class_losses.ts";
import { cast } from "./convert.ts";
import { tensorLike } from "./create.ts";
import { Elementwise, floatDtype } from "./elementwise.ts";
import { indexTensor } from "./indexing.ts";
import { mean, sum } from "./reduce.ts";
import { rowSoftmax } from "./softmax.ts";
import { hostData, type Values } from "./values.ts";

/** Options of the losses. */
export interface LossOptions {
  /** `"mean"` unless given. `"none"` gives the loss of each element, or for `crossEntropy` of each sample. */
  reduction?: "mean" | "sum" | "none";
}

/** Options of {@linkcode huber}. */
export interface HuberOptions extends LossOptions {
  /** The error at which it turns from quadratic to linear; 1 unless given. */
  delta?: number;
}

/** Options of {@linkcode crossEntropy}. */
export interface CrossEntropyOptions extends LossOptions {
  /** The share of each target, from 0 to 1, that is spread evenly over all the classes. */
  labelSmoothing?: number;
  /** Samples with this class index have no loss, and a mean leaves them out. -100 unless given. */
  ignoreIndex?: number;
}

/** Options of {@linkcode klDiv}. */
export interface KlDivOptions {
  /**
   * `"mean"`, over all the elements as in PyTorch, unless given. `"batchMean"` divides the sum by the size of the first
   * axis, which gives the mean divergence of a batch's rows.
   */
  reduction?: LossOptions["reduction"] | "batchMean";
}

const reductions = ["mean", "sum", "none"] as const;

function reductionOf(op: string, { reduction = "mean" }: LossOptions): typeof reductions[number] {
  return checkChoice(op, "reduction", reduction, reductions);
}

function reduced(losses: Tensor, reduction: LossOptions["reduction"], dtype: Dtype): Tensor {
  return cast(reduction === "none" ? losses : reduction === "sum" ? sum(losses) : mean(losses), dtype);
}

function pointwise(
  op: string,
  loss: Elementwise,
  output: Tensor,
  target: Tensor | Values,
  options: LossOptions,
  ...extra: number[]
): Tensor {
  return tidy(() => {
    const expected = tensorLike(op, target, input(op, output));
    if (!sameShape(output.shape, expected.shape)) {
      throw shapeMismatch(
        op,
        `the output has shape ${shown(output.shape)}, but the target ${shown(expected.shape)}; reshape one of them`,
      );
    }
    const reduction = reductionOf(op, options), dtype = floatDtype(promote(output.dtype, expected.dtype));
    return composite(op, `${reduction} ${extra}`, [output, expected], (...both) => {
      return reduced(loss.apply(op, [...both, ...extra.map((value) => new Scalar(value))], "f32"), reduction, dtype);
    });
  });
}

/** A loss that depends on the error alone, with its derivative. */
function ofError(value: (error: Expression, setting: Expression) => Expression, slope: typeof value): Elementwise {
  const error = (output: Expression, target: Expression) => output.to("f32").sub(target);
  return new Elementwise(
    (output, target, setting) => value(error(output, target), setting),
    (g, _y, output, target, setting) => g.mul(slope(error(output, target), setting)),
    (g, _y, output, target, setting) => g.mul(slope(error(output, target), setting)).neg(),
  );
}

const squaredError = ofError((error) => error.square(), (error) => error.mul(2));
/** The mean squared error. */
export function mse(output: Tensor, target: Tensor | Values, options: LossOptions = {}): Tensor {
  return runOp(
    "mse",
    arguments,
    [output, target, options],
    (op) => pointwise(op, squaredError, output, target, checkOptions(op, options, ["reduction"])),
  );
}

const absoluteError = ofError((error) => error.abs(), (error) => error.gt(0).sub(error.lt(0)));
/** The mean absolute error. */
export function mae(output: Tensor, target: Tensor | Values, options: LossOptions = {}): Tensor {
  return runOp(
    "mae",
    arguments,
    [output, target, options],
    (op) => pointwise(op, absoluteError, output, target, checkOptions(op, options, ["reduction"])),
  );
}

const huberError = ofError(
  (error, delta) => {
    const size = error.abs(), slope = size.min(delta);
    return size.sub(slope.mul(0.5)).mul(slope);
  },
  (error, delta) => error.max(delta.neg()).min(delta),
);
/** Half the squared error up to `delta`, and linear beyond. */
export function huber(output: Tensor, target: Tensor | Values, options: HuberOptions = {}): Tensor {
  return runOp("huber", arguments, [output, target, options], (op) => {
    const { delta = 1 } = checkOptions(op, options, ["reduction", "delta"]);
    return pointwise(
      "huber",
      huberError,
      output,
      target,
      options,
      checkNumber(op, "delta", delta, Number.MIN_VALUE),
    );
  });
}

/** `share * value`, where a share of 0 cancels even an infinite value. */
const weighted = (share: Expression, value: Expression) => share.eq(0).select(0, share.mul(value));

/** A compiled model's loss and metric functions may give a cross-entropy probabilities. */
function logitsFor(op: "crossEntropy" | "binaryCrossEntropy", x: Tensor): Tensor {
  return modes.asLogits && !modes.insideOp ? modes.asLogits(op, checkTensor(op, x)) : x;
}

const logisticLoss = new Elementwise(
  (x, target) => weighted(target, softplusOf(x.neg())).add(weighted(constant(1).sub(target), softplusOf(x))),
  (g, _y, x, target) => g.mul(logistic(x).sub(target)),
  (g, _y, x) => g.mul(x).neg(),
);
/** The cross-entropy of `sigmoid(logits)` against probabilities, without overflow. */
export function binaryCrossEntropy(logits: Tensor, target: Tensor | Values, options: LossOptions = {}): Tensor {
  logits = logitsFor("binaryCrossEntropy", logits);
  return runOp(
    "binaryCrossEntropy",
    arguments,
    [logits, target, options],
    (op) => pointwise(op, logisticLoss, logits, target, checkOptions(op, options, ["reduction"])),
  );
}

const divergence = new Elementwise(
  (logP, share) => weighted(share, share.log().sub(logP)),
  (g, _y, _logP, share) => g.mul(share).neg(),
  // At 0 the slope is infinite, and would reach the weights behind a target that has underflowed as NaN.
  (g, _y, logP, share) => share.eq(0).select(0, g.mul(share.log().add(1).sub(logP))),
);
/**
 * The Kullback-Leibler divergence of a prediction, given as logarithms, from target probabilities. A target of 0 adds
 * nothing.
 *
 * @example
 * ```ts
 * gb.klDiv(gb.randn([8, 10]).logSoftmax(), gb.randn([8, 10]).softmax(), { reduction: "batchMean" });
 * ```
 */
export function klDiv(logProbabilities: Tensor, target: Tensor | Values, options: KlDivOptions = {}): Tensor {
  return runOp("klDiv", arguments, [logProbabilities, target, options], (op) => {
    const { reduction = "mean" } = checkOptions(op, options, ["reduction"]);
    checkChoice(op, "reduction", reduction, [...reductions, "batchMean"]);
    if (reduction !== "batchMean") return pointwise(op, divergence, logProbabilities, target, { reduction });
    // From the mean, since the sum could overflow 16 bits.
    const perRow = sizeOf(input(op, logProbabilities).shape, 1);
    return tidy(() => mul(pointwise(op, divergence, logProbabilities, target, {}), perRow));
  });
}

const surprise = new Elementwise(
  (logP, share) => weighted(share, logP).neg(),
  (g, _y, _logP, share) => g.mul(share).neg(),
  (g, _y, logP) => g.mul(logP).neg(),
);

/**
 * The cross-entropy of `softmax(logits)`, with classes on the last axis. The target is integer class indices, without
 * that axis, or probabilities, with it.
 *
 * @example
 * ```ts
 * gb.crossEntropy(gb.randn([2, 10]), [3, 7]);
 * ```
 */
export function crossEntropy(logits: Tensor, target: Tensor | Values, options: CrossEntropyOptions = {}): Tensor {
  logits = logitsFor("crossEntropy", logits);
  return runOp("crossEntropy", arguments, [logits, target, options], (op) => {
    const { shape, dtype } = checkFloatTensor(op, input(op, logits), "the logits");
    const samples = shape.slice(0, checkAxis(op, -1, shape));
    checkOptions(op, options, ["reduction", "labelSmoothing", "ignoreIndex"]);
    const { labelSmoothing = 0, ignoreIndex = -100 } = options, reduction = reductionOf(op, options);
    checkNumber(op, "labelSmoothing", labelSmoothing, 0, 1);
    const settings = `${reduction} ${labelSmoothing} ${checkInteger(op, "ignoreIndex", ignoreIndex)}`;
    const given = (target instanceof Tensor ? target : hostData(op, target, "f32")).shape;
    return tidy(() => {
      if (sameShape(given, samples)) {
        return composite(op, settings, [logits, indexTensor(op, target, logits)], (logits, labels) => {
          const losses = classLosses(op, logits, labels, { labelSmoothing, ignoreIndex });
          if (reduction !== "mean") return reduced(losses, reduction, dtype);
          return cast(div(sum(losses), sum(cast(notEqual(labels, ignoreIndex), "f32"))), dtype);
        });
      }
      if (!sameShape(given, shape)) {
        const forms = `class indices ${shown(samples)} or probabilities ${shown(shape)}`;
        throw shapeMismatch(op, `logits ${shown(shape)} need ${forms}, but the target has shape ${shown(given)}`);
      }
      return composite(op, settings, [logits, tensorLike(op, target, logits)], (logits, shares) => {
        const spread = labelSmoothing / shape[samples.length];
        const smoothed = spread > 0 ? add(mul(cast(shares, "f32"), 1 - labelSmoothing), spread) : shares;
        const losses = sum(surprise.apply(op, [rowSoftmax(op, logits, true, "f32"), smoothed], "f32"), -1);
        return reduced(losses, reduction, promote(dtype, shares.dtype));
      });
    });
  });
}
