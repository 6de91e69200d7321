// Metrics as sums that add up over batches, so that a short batch counts for exactly its samples.

import * as ops from "../ops/mod.ts";
import { invalidArgument, shapeMismatch, shown } from "../tensor/arguments.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { type BatchFunction, callBatchFunction, type Loss } from "./losses.ts";
import type { Outcome } from "./outcome.ts";

/** A metric by name, such as `"top5Accuracy"`, or a function, which is logged under its own name. */
export type Metric =
  | "accuracy"
  | `top${number}Accuracy`
  | "precision"
  | "recall"
  | "auc"
  | "mae"
  | "mse"
  | BatchFunction;

export interface Measure {
  readonly name: string;
  /** How many sums it keeps. */
  readonly size: number;
  /** f32 tensors with that many elements in all. */
  sums(outcome: Outcome): Tensor[];
  result(sums: Float64Array): number;
}

export function ratio(name: string, sums: Measure["sums"]): Measure {
  return { name, size: 2, sums, result: ([part, whole]) => whole === 0 ? 0 : part / whole };
}

/** The mean of values, where a single one stands for each sample of its batch. */
export function meanOf(outcome: Outcome, values: Tensor): [sum: Tensor, count: Tensor] {
  return outcome.total(values.shape.length === 0 ? values.broadcastTo(outcome.output.shape.slice(0, 1)) : values);
}

function checkForm(name: string, { form, output, target }: Outcome, allowsLabels: boolean): void {
  if (form === "values" || (allowsLabels && form === "labels")) return;
  throw shapeMismatch(name, `it cannot compare an output ${shown(output.shape)} with a target ${shown(target.shape)}`);
}

/** Whether each unit is a yes or no of its own, rather than one of several classes. */
function isBinary(outcome: Outcome, loss: Loss): boolean {
  return outcome.classes === 1 || loss === "binaryCrossentropy";
}

/** Scores that are above 0 for a predicted yes, and bools for the true answers. Of two classes, 1 is the yes. */
function answers(name: string, outcome: Outcome, loss: Loss): { scores: Tensor; truth: Tensor } {
  checkForm(name, outcome, true);
  if (isBinary(outcome, loss)) {
    return { scores: outcome.binaryLogits(), truth: outcome.rowsOf(outcome.target).greater(0.5) };
  }
  if (outcome.classes > 2) {
    throw invalidArgument(
      name,
      `it is for two classes or yes-or-no outputs, but the model has ${outcome.classes} classes`,
    );
  }
  const [no, yes] = ops.split(outcome.classLogits(), [1, 1], -1);
  return { scores: yes.sub(no).squeeze(-1), truth: outcome.labels().equal(1) };
}

function accuracy(loss: Loss): Measure {
  return ratio("accuracy", (outcome) => {
    checkForm("accuracy", outcome, true);
    if (!isBinary(outcome, loss)) return outcome.total(outcome.classLogits().argMax(-1).equal(outcome.labels()));
    const { scores, truth } = answers("accuracy", outcome, loss);
    return outcome.total(scores.greater(0).equal(truth));
  });
}

/** Ties go to the lower class, as they do for `argMax`. */
function topAccuracy(name: string, k: number): Measure {
  return ratio(name, (outcome) => {
    checkForm(name, outcome, true);
    const scores = outcome.classLogits(), labels = outcome.labels().unsqueeze(-1);
    const own = scores.gather(labels, -1);
    const isAhead = ops.where(ops.arange(outcome.classes).less(labels), scores.greaterEqual(own), scores.greater(own));
    return outcome.total(isAhead.cast("f32").sum(-1).less(k));
  });
}

function hitRate(name: "precision" | "recall", loss: Loss): Measure {
  return ratio(name, (outcome) => {
    const { scores, truth } = answers(name, outcome, loss);
    const predicted = scores.greater(0);
    return [predicted.mul(truth), name === "precision" ? predicted : truth].map((yes) => outcome.total(yes)[0]);
  });
}

/** Logits fall into bins 0.002 wide near 0 and 0.07 wide at 10, so confident predictions still rank apart. */
const aucBins = 2048;

function areaUnderCurve(loss: Loss): Measure {
  return {
    name: "auc",
    size: 2 * aucBins,
    sums(outcome): Tensor[] {
      const { scores, truth } = answers("auc", outcome, loss);
      const finite = scores.clamp(-1e30, 1e30);
      const bins = finite.div(finite.abs().add(2)).add(1).mul(aucBins / 2).cast("i32").minimum(aucBins - 1);
      const counts = outcome.keep(scores.shape)?.cast("f32") ?? ops.ones(scores.shape, { dtype: "f32" });
      const places = bins.mul(2).add(truth).reshape([-1]);
      return [ops.scatterAdd(ops.zeros([2 * aucBins], { dtype: "f32" }), places, counts.reshape([-1]))];
    },
    // The share of pairs of a yes and a no in which the yes scores higher. A tie counts half.
    result(counts): number {
      let noes = 0, yeses = 0, ordered = 0;
      for (let at = 0; at < counts.length; at += 2) {
        ordered += counts[at + 1] * (noes + counts[at] / 2);
        noes += counts[at];
        yeses += counts[at + 1];
      }
      return ordered / (noes * yeses);
    },
  };
}

function meanError(name: "mae" | "mse"): Measure {
  return ratio(name, (outcome) => {
    checkForm(name, outcome, false);
    return outcome.total(ops[name](outcome.output, outcome.target, { reduction: "none" }));
  });
}

export function measureOf(op: string, metric: Metric, loss: Loss): Measure {
  if (typeof metric === "function") {
    return ratio(
      metric.name || "metric",
      (outcome) => meanOf(outcome, callBatchFunction("the metric", metric, outcome)),
    );
  }
  if (metric === "accuracy") return accuracy(loss);
  if (metric === "precision" || metric === "recall") return hitRate(metric, loss);
  if (metric === "auc") return areaUnderCurve(loss);
  if (metric === "mae" || metric === "mse") return meanError(metric);
  const k = typeof metric === "string" && /^top([1-9]\d*)Accuracy$/.exec(metric);
  if (k) return topAccuracy(metric, Number(k[1]));
  const known = `"accuracy", "top5Accuracy" (for any k), "precision", "recall", "auc", "mae", "mse" or a function`;
  throw invalidArgument(op, `a metric must be ${known}, not ${shown(metric)}`);
}
