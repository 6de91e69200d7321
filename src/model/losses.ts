// The losses that `compile` knows by name, and the targets that each can take.

import type { Gaps, Range } from "../data/ranges.ts";
import { batchShapeText } from "../nn/symbolic.ts";
import * as ops from "../ops/mod.ts";
import { checkChoice, shapeMismatch, shown } from "../tensor/arguments.ts";
import { sameShape, type Shape } from "../tensor/layout.ts";
import { modes, withMode } from "../tensor/modes.ts";
import { overBatch } from "../tensor/share.ts";
import { checkTensor, type Tensor } from "../tensor/tensor.ts";
import { type LabelledOutput, targetForm, withLastAxis } from "./labelled_output.ts";
import { type LossUse, lossUseOf, type Use } from "./outputs/loss_use.ts";

/** The cross-entropies take probabilities or logits, and know which from how the output was computed. */
export type LossName =
  | "categoricalCrossentropy"
  | "sparseCategoricalCrossentropy"
  | "binaryCrossentropy"
  | "mse"
  | "mae"
  | "huber";

/** Gives the mean over the batch, or a value for each sample, which sample weights need. */
export type BatchFunction = (output: Tensor, target: Tensor) => Tensor;

/** A loss by name, or a function. */
export type Loss = LossName | BatchFunction;

const each = { reduction: "none" } as const;
const pointwise = (loss: typeof ops.mse) => (labelled: LabelledOutput) =>
  labelled.rowMeans(loss(labelled.output, labelled.target, each));

const named: Record<LossName, (labelled: LabelledOutput, name: LossName, labelSmoothing: number) => Tensor> = {
  categoricalCrossentropy: (labelled, name, labelSmoothing) =>
    ops.crossEntropy(labelled.logits("classes", name), labelled.target, { ...each, labelSmoothing }),
  sparseCategoricalCrossentropy: (labelled, name, labelSmoothing) =>
    ops.crossEntropy(labelled.logits("classes", name), labelled.labels("classes"), { ...each, labelSmoothing }),
  binaryCrossentropy(labelled, name, smoothing) {
    const target = smoothing > 0 ? labelled.target.mul(1 - smoothing).add(smoothing / 2) : labelled.target;
    return labelled.rowMeans(ops.binaryCrossEntropy(labelled.logits("binary", name), target, each));
  },
  mse: pointwise(ops.mse),
  mae: pointwise(ops.mae),
  huber: pointwise(ops.huber),
};

const namesOfOps = new Map<unknown, LossName>([
  [ops.mse, "mse"],
  [ops.mae, "mae"],
  [ops.huber, "huber"],
  [ops.binaryCrossEntropy, "binaryCrossentropy"],
]);

/** Gabbro's own loss ops become their names, which can be weighted and saved. */
export function checkLoss(op: string, loss: Loss): Loss {
  if (typeof loss === "function") return namesOfOps.get(loss) ?? loss;
  return checkChoice(op, "loss", loss, Object.keys(named) as LossName[]);
}

export function takesLogits(loss: Loss): boolean {
  return loss === ops.crossEntropy || (typeof loss === "string" && loss.endsWith("Crossentropy"));
}

export interface LossValues {
  /** One for each row of the output's last axis, or from a function, perhaps one for the whole batch. */
  readonly values: Tensor;
  readonly use: LossUse;
}

export function lossValues(loss: Loss, labelled: LabelledOutput, labelSmoothing = 0): LossValues {
  if (typeof loss === "function" && loss !== ops.crossEntropy) return callBatchFunction("the loss", loss, labelled);
  const ofClasses = labelled.form === "labels" ? "sparseCategoricalCrossentropy" : "categoricalCrossentropy";
  const name = typeof loss === "string" ? loss : ofClasses;
  const task = name === "binaryCrossentropy" ? "binary" : takesLogits(name) ? "classes" : undefined;
  return { values: named[name](labelled, name, labelSmoothing), use: { task, isLikeTarget: !task } };
}

/** Within the function, the cross-entropy ops read what they are given as the named losses read an output. */
export function callBatchFunction(what: string, fn: BatchFunction, labelled: LabelledOutput): LossValues {
  const op = fn.name || "compile", { output, target } = labelled, { trace } = labelled.source.analysis.record;
  const start = trace.calls.length, crossEntropies: Use[] = [];
  const asLogits = (name: "crossEntropy" | "binaryCrossEntropy", x: Tensor): Tensor => {
    if (modes.trace !== trace) return x;
    crossEntropies.push({ name, x });
    const task = name === "crossEntropy" ? "classes" : "binary";
    return withMode("share", undefined, () => labelled.logitsOf(x, task, `${name} in ${what}`));
  };
  const returned = overBatch([output, target], ([a, b]) => withMode("asLogits", asLogits, () => fn(a, b)));
  const use = lossUseOf(trace.calls.slice(start), crossEntropies, output, target);
  const values = checkTensor(op, returned, `what ${what} returns`).cast("f32"), { shape } = values;
  if (sameShape(shape, output.shape)) return { values: labelled.rowMeans(values), use };
  if (sameShape(shape, output.shape.slice(0, shape.length))) return { values, use };
  if (sameShape(shape, [output.shape[0], 1])) return { values: values.squeeze(1), use };
  const forms = `one number, or one for each of the ${output.shape[0]} samples`;
  throw shapeMismatch(op, `${what} must return ${forms}, not shape ${shown(shape)}`);
}

/** Refuses a target of the wrong shape, and says which values it may hold. */
export function checkTarget(op: string, name: string, loss: Loss, output: Shape, target: Shape): Range | undefined {
  const form = targetForm(output, target);
  if (loss === ops.crossEntropy) loss = form === "labels" ? "sparseCategoricalCrossentropy" : "categoricalCrossentropy";
  if (typeof loss === "function") return undefined;
  const classes = withLastAxis(output).at(-1) as number;
  const isSparse = loss === "sparseCategoricalCrossentropy", isCategorical = loss === "categoricalCrossentropy";
  const refuse = (advice: string) => {
    const shapes = `${name} has shape ${shown(target)} and the output ${batchShapeText(output.slice(1))}`;
    return shapeMismatch(op, `${shapes}; ${advice}`);
  };
  if ((isSparse || isCategorical) && classes === 1) {
    throw refuse(`${loss} needs a unit for each class, so with one unit use "binaryCrossentropy"`);
  }
  if (isSparse && form === "values") {
    throw refuse(`${loss} takes class numbers, so for one-hot labels use "categoricalCrossentropy"`);
  }
  if (!isSparse && form === "labels" && takesLogits(loss)) {
    throw refuse(`${loss} takes one-hot labels, so for class numbers use "sparseCategoricalCrossentropy"`);
  }
  if (form !== (isSparse ? "labels" : "values")) {
    const wanted = batchShapeText(output.slice(1, isSparse ? -1 : undefined));
    throw refuse(`${loss} needs a target of shape ${wanted}, so reshape ${name} or change the last layer`);
  }
  if (isSparse) {
    const rule = `the model has ${classes} classes, so labels must be whole numbers from 0 to ${classes - 1}`;
    return { least: 0, most: classes - 1, isWhole: true, code: "index_out_of_range", rule };
  }
  const rule = `${loss} needs targets from 0 to 1`;
  return takesLogits(loss) ? { least: 0, most: 1, isWhole: false, code: "invalid_argument", rule } : undefined;
}

/** Class numbers may be ignored, and only a loss of the user's can know what to do with NaN. */
export function gapsFor(loss: Loss, output: Shape, target: Shape): Gaps {
  return { ignored: targetForm(output, target) === "labels", nan: typeof loss === "function" && !takesLogits(loss) };
}

/** What `classWeight` asks of a target that its loss leaves free. Only a loss function may mean soft labels. */
export function classRange(loss: Loss, output: Shape, target: Shape): Range | undefined {
  if (targetForm(output, target) !== "values") return undefined;
  const rule = "classWeight needs targets of 0 or 1; for a regression use sampleWeight";
  return { least: 0, most: 1, isWhole: typeof loss === "string", code: "invalid_argument", rule };
}
