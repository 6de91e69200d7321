// Losses. Each is worked out in f32 and returned in its inputs' dtype. A target never broadcasts.

import { input } from "../graph/dispatch.ts";
import { constant, type Expression } from "../graph/formula.ts";
import { Scalar } from "../graph/node.ts";
import { checkChoice, checkNumber, checkOptions, shapeMismatch, shown } from "../tensor/arguments.ts";
import { type Dtype, promote } from "../tensor/dtype.ts";
import { checkAxis, sameShape } from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import { checkFloatTensor, checkTensor, Tensor } from "../tensor/tensor.ts";
import { logistic, softplusOf } from "./activations.ts";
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

function reduced(op: string, losses: Tensor, { reduction = "mean" }: LossOptions, dtype: Dtype): Tensor {
  checkChoice(op, "reduction", reduction, ["mean", "sum", "none"]);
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
    const losses = loss.apply(op, [output, expected, ...extra.map((value) => new Scalar(value))], "f32");
    return reduced(op, losses, options, floatDtype(promote(output.dtype, expected.dtype)));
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
  (error, delta) => error.abs().lt(delta).select(error.square().mul(0.5), error.abs().sub(delta.mul(0.5)).mul(delta)),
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
export function crossEntropy(logits: Tensor, target: Tensor | Values, options: LossOptions = {}): Tensor {
  logits = logitsFor("crossEntropy", logits);
  return runOp("crossEntropy", arguments, [logits, target, options], (op) => {
    const { shape, dtype } = checkFloatTensor(op, input(op, logits), "the logits");
    const samples = shape.slice(0, checkAxis(op, -1, shape));
    checkOptions(op, options, ["reduction"]);
    const given = (target instanceof Tensor ? target : hostData(op, target, "f32")).shape;
    return tidy(() => {
      if (sameShape(given, samples)) {
        return reduced(op, classLosses(op, logits, indexTensor(op, target, logits)), options, dtype);
      }
      if (!sameShape(given, shape)) {
        const forms = `class indices ${shown(samples)} or probabilities ${shown(shape)}`;
        throw shapeMismatch(op, `logits ${shown(shape)} need ${forms}, but the target has shape ${shown(given)}`);
      }
      const shares = tensorLike(op, target, logits);
      const losses = sum(surprise.apply(op, [rowSoftmax(op, logits, true, "f32"), shares], "f32"), -1);
      return reduced(op, losses, options, promote(dtype, shares.dtype));
    });
  });
}
