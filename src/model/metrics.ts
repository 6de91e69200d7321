// Metrics as sums that add up over batches, so that a short batch counts for exactly its samples.

import * as ops from "../ops/mod.ts";
import { invalidArgument, shapeMismatch, shown } from "../tensor/arguments.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { LabelledOutput } from "./labelled_output.ts";
import { type BatchFunction, callBatchFunction, type Loss, takesLogits } from "./losses.ts";
import type { Task } from "./outputs/kind.ts";
import type { LossUse } from "./outputs/loss_use.ts";
import { areaOf, type Ranking } from "./ranking.ts";

/** A metric by name, such as `"top5Accuracy"`, or a function, which is logged under its own name. */
export type Metric =
  | "accuracy"
  | `top${number}Accuracy`
  | "precision"
  | "recall"
  | "auc"
  | "mae"
  | "mse"
  | "rmse"
  | BatchFunction;

/** What a batch adds to a metric. */
export interface Contribution {
  /** f32 tensors with as many elements in all as it keeps sums. */
  readonly sums: Tensor[];
  /** For each of its rankings, any samples, flat and as `withSamples` takes them. */
  readonly samples: (Tensor | undefined)[];
}

export interface Measure {
  readonly name: string;
  /** How many sums and how many rankings it keeps. */
  readonly size: number;
  readonly rankings: number;
  collect(labelled: LabelledOutput, use: LossUse): Contribution;
  result(sums: Float64Array, rankings: readonly Ranking[]): number;
}

function ratio(name: string, sums: (labelled: LabelledOutput, use: LossUse) => Tensor[]): Measure {
  return {
    name,
    size: 2,
    rankings: 0,
    collect: (labelled, use) => ({ sums: sums(labelled, use), samples: [] }),
    result: ([part, whole]) => whole === 0 ? 0 : part / whole,
  };
}

/** The mean of values, where a single one stands for its whole batch. */
export function meanOf(labelled: LabelledOutput, use: LossUse, values: Tensor): [sum: Tensor, count: Tensor] {
  return labelled.total(values.shape.length === 0 ? labelled.spread(values, use) : values, false);
}

function checkForm(name: string, { form, output, target }: LabelledOutput, allowsLabels: boolean): void {
  if (form === "values" || (allowsLabels && form === "labels")) return;
  throw shapeMismatch(name, `it cannot compare an output ${shown(output.shape)} with a target ${shown(target.shape)}`);
}

function accuracy(task: Task): Measure {
  const name = "accuracy";
  return ratio(name, (labelled, use) => {
    if (task === "binary") return labelled.total(labelled.answers(use, name).equal(labelled.target.greater(0.5)));
    return labelled.total(labelled.classScores().argMax(-1).equal(labelled.labels(task)));
  });
}

/** Ties go to the lower class, as they do for `argMax`. */
function topAccuracy(name: string, k: number): Measure {
  return ratio(name, (labelled) => {
    checkForm(name, labelled, true);
    const given = labelled.classScores(), scores = given.shape.length === 1 ? given.unsqueeze(1) : given;
    const labels = labelled.labels("classes").unsqueeze(-1), own = scores.gather(labels, -1);
    const isAhead = ops.where(ops.arange(labelled.classes).less(labels), scores.greaterEqual(own), scores.greater(own));
    return labelled.total(isAhead.cast("f32").sum(-1).less(k));
  });
}

/** Of two classes, 1 is the yes. */
function marginOf(name: string, labelled: LabelledOutput, scores: () => Tensor): Tensor {
  if (labelled.classes > 2) {
    const problem = `it is for two classes or yes-or-no outputs, but the model has ${labelled.classes} classes`;
    throw invalidArgument(name, problem);
  }
  const [no, yes] = ops.split(scores(), [1, 1], -1);
  return yes.sub(no).squeeze(-1);
}

function truthOf(labelled: LabelledOutput, task: Task): Tensor {
  return task === "binary" ? labelled.target.greater(0.5) : labelled.labels(task).equal(1);
}

function hitRate(name: "precision" | "recall", task: Task): Measure {
  return ratio(name, (labelled, use) => {
    const predicted = task === "binary"
      ? labelled.answers(use, name)
      : marginOf(name, labelled, () => labelled.classScores()).greater(0);
    const truth = truthOf(labelled, task);
    return [predicted.mul(truth), name === "precision" ? predicted : truth].map((yes) => labelled.total(yes)[0]);
  });
}

function areaUnderCurve(task: Task): Measure {
  const name = "auc";
  return {
    name,
    size: 0,
    rankings: 1,
    collect(labelled, { isLikeTarget }): Contribution {
      // Two classes rank by the difference of their logits, which for probabilities is not their own difference.
      const ofClasses = () => isLikeTarget ? labelled.scores(task, name) : labelled.logits(task, name);
      const scores = task === "binary" ? labelled.scores(task, name) : marginOf(name, labelled, ofClasses);
      const real = labelled.counted(scores), truth = truthOf(labelled, task).cast("f32");
      const [values, answers] = [scores, truth].map((x) => ops.withMask(x, null).reshape([-1]));
      const pairs = ops.stack([values, real ? ops.where(real.reshape([-1]), answers, -1) : answers], 1);
      return { sums: [], samples: [pairs.reshape([-1])] };
    },
    result: (_sums, [ranking]) => areaOf(ranking),
  };
}

/** How many rows of the target are no distribution over classes, and how many values are no probability. */
function targetCounts(labelled: LabelledOutput): Tensor[] {
  const { target } = labelled;
  return [target.sum(-1).sub(1).abs().greater(0.02), target.sub(0.5).abs().greater(0.5)]
    .map((isOdd) => labelled.total(isOdd)[0]);
}

/**
 * A metric that differs between classes and yes-or-no answers. Where the model and its loss leave that open, both are
 * kept, and the targets decide: they are answers if they lie from 0 to 1 and some row does not sum to 1.
 */
function byTask(loss: Loss, mostClasses: number, measureFor: (task: Task) => Measure): Measure {
  const measures = { classes: measureFor("classes"), binary: measureFor("binary") };
  const { name, size, rankings, result } = measures.classes;
  const mayBeOpen = loss === "binaryCrossentropy" || !takesLogits(loss);
  return {
    name,
    size: mayBeOpen ? 2 * size + 2 : size,
    rankings: mayBeOpen ? 2 * rankings : rankings,
    collect(labelled, use): Contribution {
      checkForm(name, labelled, true);
      const task = labelled.task(use) ?? (labelled.classes > mostClasses ? "binary" : undefined);
      const first = measures[task ?? "classes"].collect(labelled, use);
      if (!mayBeOpen) return first;
      const unused = () => ({
        sums: [ops.zeros([size + 2], { dtype: "f32" })],
        samples: Array(rankings).fill(undefined),
      });
      const second = task ? unused() : measures.binary.collect(labelled, use);
      return {
        sums: [...first.sums, ...second.sums, ...task ? [] : targetCounts(labelled)],
        samples: [...first.samples, ...second.samples],
      };
    },
    result(sums, all): number {
      const isSecond = mayBeOpen && sums[2 * size] > 0 && sums[2 * size + 1] === 0;
      return isSecond ? result(sums.subarray(size), all.slice(rankings)) : result(sums, all);
    },
  };
}

/** The metrics that compare an output with its target as they are. */
export const errorMetrics = ["mae", "mse", "rmse"] as const;

function meanError(name: typeof errorMetrics[number]): Measure {
  const mean = ratio(name, (labelled) => {
    checkForm(name, labelled, false);
    const error = name === "mae" ? ops.mae : ops.mse;
    return labelled.total(error(labelled.output, labelled.target, { reduction: "none" }));
  });
  return name === "rmse" ? { ...mean, result: (...all) => Math.sqrt(mean.result(...all)) } : mean;
}

export function measureOf(op: string, metric: Metric, loss: Loss): Measure {
  if (typeof metric === "function") {
    return ratio(metric.name || "metric", (labelled, use) => {
      return meanOf(labelled, use, callBatchFunction("the metric", metric, labelled).values);
    });
  }
  if (metric === "accuracy") return byTask(loss, Infinity, accuracy);
  if (metric === "precision" || metric === "recall") return byTask(loss, 2, (task) => hitRate(metric, task));
  if (metric === "auc") return byTask(loss, 2, areaUnderCurve);
  if (metric === "mae" || metric === "mse" || metric === "rmse") return meanError(metric);
  const k = typeof metric === "string" && /^top([1-9]\d*)Accuracy$/.exec(metric);
  if (k) return topAccuracy(metric, Number(k[1]));
  const known =
    `"accuracy", "top5Accuracy" (for any k), "precision", "recall", "auc", "mae", "mse", "rmse" or a function`;
  throw invalidArgument(op, `a metric must be ${known}, not ${shown(metric)}`);
}
