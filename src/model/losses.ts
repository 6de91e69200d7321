// The losses that `compile` knows by name, and the targets that each can take.

import type { Range } from "../data/ranges.ts";
import { batchShapeText } from "../nn/symbolic.ts";
import * as ops from "../ops/mod.ts";
import { checkChoice, invalidArgument, shapeMismatch, shown } from "../tensor/arguments.ts";
import { sameShape, type Shape } from "../tensor/layout.ts";
import { checkTensor, type Tensor } from "../tensor/tensor.ts";
import { type Outcome, targetForm, withLastAxis } from "./outcome.ts";

/** The cross-entropies work from the logits, whether or not the model ends in a softmax or a sigmoid. */
export type LossName =
  | "categoricalCrossentropy"
  | "sparseCategoricalCrossentropy"
  | "binaryCrossentropy"
  | "mse"
  | "mae"
  | "huber";

/** Gives the mean over the batch, or a value for each sample, which sample weights and padding masks need. */
export type BatchFunction = (output: Tensor, target: Tensor) => Tensor;

/** A loss by name, or a function. */
export type Loss = LossName | BatchFunction;

const each = { reduction: "none" } as const;
const pointwise = (loss: typeof ops.mse) => (outcome: Outcome) =>
  outcome.rowsOf(loss(outcome.output, outcome.target, each)).mean(-1);

const named: Record<LossName, (outcome: Outcome) => Tensor> = {
  categoricalCrossentropy: (outcome) => ops.crossEntropy(outcome.classLogits(), outcome.target, each),
  sparseCategoricalCrossentropy: (outcome) => ops.crossEntropy(outcome.classLogits(), outcome.labels(), each),
  binaryCrossentropy(outcome): Tensor {
    if (outcome.isSoftmax && outcome.classes === 1) {
      throw invalidArgument("binaryCrossentropy", `the softmax of one unit is always 1; use the activation "sigmoid"`);
    }
    return ops.binaryCrossEntropy(outcome.binaryLogits(), outcome.rowsOf(outcome.target), each).mean(-1);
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

/** One value for each row of the output's last axis, or from a function, perhaps one for the whole batch. */
export function lossValues(loss: Loss, outcome: Outcome): Tensor {
  if (typeof loss === "string") return named[loss](outcome);
  if (loss !== ops.crossEntropy) return callBatchFunction("the loss", loss, outcome);
  return named[outcome.form === "labels" ? "sparseCategoricalCrossentropy" : "categoricalCrossentropy"](outcome);
}

export function callBatchFunction(what: string, fn: BatchFunction, { output, target }: Outcome): Tensor {
  const op = fn.name || "compile";
  const values = checkTensor(op, fn(output, target), `what ${what} returns`).cast("f32");
  const { shape } = values;
  if (sameShape(shape, output.shape) && shape.length > 1) return values.mean(-1);
  if (sameShape(shape, output.shape.slice(0, shape.length))) return values;
  if (sameShape(shape, [output.shape[0], 1])) return values.squeeze(1);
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

/** What `classWeight` asks of a target that its loss leaves free. Only a loss function may mean soft labels. */
export function classRange(loss: Loss, output: Shape, target: Shape): Range | undefined {
  if (targetForm(output, target) !== "values") return undefined;
  const rule = "classWeight needs targets of 0 or 1; for a regression use sampleWeight";
  return { least: 0, most: 1, isWhole: typeof loss === "string", code: "invalid_argument", rule };
}
