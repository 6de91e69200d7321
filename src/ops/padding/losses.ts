// Padding through the losses, which count real cells alone, whatever the targets hold elsewhere.

import { checkChoice, isRecord } from "../../tensor/arguments.ts";
import { promote } from "../../tensor/dtype.ts";
import { checkAxes, checkAxis, sameShape } from "../../tensor/layout.ts";
import { DependsOnPadding, type Mask } from "../../tensor/mask.ts";
import { checkFloatTensor, checkTensor, Tensor } from "../../tensor/tensor.ts";
import { div, maximum, notEqual } from "../binary.ts";
import { cast } from "../convert.ts";
import { tensorLike } from "../create.ts";
import { ctc } from "../ctc.ts";
import { floatDtype } from "../elementwise.ts";
import { indexTensor, type Indices } from "../indexing.ts";
import {
  binaryCrossEntropy,
  crossEntropy,
  huber,
  type HuberOptions,
  klDiv,
  type LossOptions,
  mae,
  mse,
} from "../loss.ts";
import { sum } from "../reduce.ts";
import { broadcastTo, squeeze } from "../shape.ts";
import { hostData, type Values } from "../values.ts";
import { masksFor } from "./elementwise.ts";
import { packed } from "./packing.ts";
import { RealCells } from "./reductions.ts";
import {
  type Call,
  filledWith,
  isBatchOn,
  lengthsOf,
  marked,
  masksOf,
  merged,
  partition,
  type Rules,
} from "./views.ts";

/** Losses in f32, reduced over their real cells. */
function reducedLoss(
  op: string,
  losses: Tensor,
  masks: readonly Mask[],
  options: LossOptions,
  like: Tensor["dtype"],
): Tensor {
  const kind = checkChoice(op, "reduction", options.reduction ?? "mean", ["mean", "sum", "none"] as const);
  if (kind === "none") return marked(cast(filledWith(losses, 0, masks), like), masks);
  const axes = checkAxes(op, undefined, losses.shape);
  if (masks.length === 0) return cast(div(sum(losses), kind === "sum" ? 1 : losses.size), like);
  return cast(new RealCells(losses, masks, axes, {})[kind](losses), like);
}

function pointwiseLoss(loss: typeof huber) {
  return ({ op, run }: Call, output: Tensor, target: Tensor | Values, options: HuberOptions = {}): Tensor => {
    const expected = tensorLike(op, target, checkTensor(op, output));
    if (!sameShape(output.shape, expected.shape) || !isRecord(options)) return run();
    const masks = masksFor([output, expected], output.shape);
    const [a, b] = [output, expected].map((x) => filledWith(cast(x, "f32"), 0, masks));
    const losses = loss(a, b, { ...options, reduction: "none" });
    return reducedLoss(op, losses, masks, options, floatDtype(promote(output.dtype, expected.dtype)));
  };
}

/** Sequences with their real steps first, and how many those are. Lengths that are given say it all. */
function leadingSteps(x: Indices, lengths: Indices | undefined): [Indices, Indices | undefined] {
  const [mask, ...others] = masksOf(x);
  if (!mask || !(x instanceof Tensor)) return [x, lengths];
  if (others.length > 0 || !isBatchOn(mask, 0) || mask.steps.axis !== 1 || mask.real.shape[1] !== x.shape[1]) {
    throw new DependsOnPadding("its batch and its steps must be its first two axes");
  }
  return [packed(x, mask), lengths ?? broadcastTo(squeeze(lengthsOf(mask.real), 1), [x.shape[0]])];
}

export const lossRules: Rules<"mse" | "mae" | "huber" | "binaryCrossEntropy" | "crossEntropy" | "klDiv" | "ctc"> = {
  mse: pointwiseLoss(mse),
  mae: pointwiseLoss(mae),
  huber: pointwiseLoss(huber),
  binaryCrossEntropy: pointwiseLoss(binaryCrossEntropy),
  klDiv(call, logP, target, options = {}) {
    if (options?.reduction !== "batchMean") return pointwiseLoss(klDiv)(call, logP, target, options as LossOptions);
    const { shape } = checkTensor(call.op, logP);
    if ([logP, target].flatMap(masksOf).some(({ steps }) => steps.axis === 0)) {
      throw new DependsOnPadding("the size of its first axis counts the padding; use another reduction");
    }
    return div(pointwiseLoss(klDiv)(call, logP, target, { ...options, reduction: "sum" }), shape[0]);
  },
  // Masks serve as the lengths, once the real steps are packed at the front.
  ctc(_call, logits, targets, options = {}) {
    const [[scores, inputLengths], [labels, targetLengths]] = [
      leadingSteps(logits, options?.inputLengths),
      leadingSteps(targets, options?.targetLengths),
    ];
    return ctc(scores as Tensor, labels, { ...options, inputLengths, targetLengths });
  },
  crossEntropy({ op, run }, logits, target, options = {}) {
    const ignoreIndex = options?.ignoreIndex ?? -100;
    const last = checkAxis(op, -1, checkFloatTensor(op, logits, "the logits").shape);
    const { shape } = target instanceof Tensor ? target : hostData(op, target, "f32");
    const isLabels = sameShape(shape, logits.shape.slice(0, last));
    if ((!isLabels && !sameShape(shape, logits.shape)) || !isRecord(options)) return run();
    const expected = isLabels ? indexTensor(op, target, logits) : tensorLike(op, target, logits);
    const all = merged([...masksOf(logits), ...masksOf(expected)]), [classes, rows] = partition(all, last);
    if (classes.length > 0 && options.labelSmoothing) {
      throw new DependsOnPadding("smoothing would count padded classes");
    }
    const scores = filledWith(cast(logits, "f32"), -1e30, classes);
    const losses = crossEntropy(scores, filledWith(expected, 0, isLabels ? rows : all), {
      ...options,
      reduction: "none",
    });
    if (isLabels && (options.reduction ?? "mean") === "mean") {
      const count = sum(filledWith(cast(notEqual(expected, ignoreIndex), "f32"), 0, rows));
      return cast(div(sum(filledWith(losses, 0, rows)), maximum(count, 1)), logits.dtype);
    }
    return reducedLoss(op, losses, rows, options, isLabels ? logits.dtype : promote(logits.dtype, expected.dtype));
  },
};
