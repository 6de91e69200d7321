// The cross-entropy of each row of logits against one class, in f32.

import { type Definition, recordFused } from "../autograd/fused.ts";
import { type Rule, untaped } from "../autograd/tape.ts";
import { commonDevice, map, primitive } from "../graph/dispatch.ts";
import { constant, type Expression, Formula } from "../graph/formula.ts";
import { Scalar } from "../graph/node.ts";
import { modes } from "../tensor/modes.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { add, mul, notEqual, sub, where } from "./binary.ts";
import { gatherElements, positionsUpTo } from "./indexing.ts";
import { mean } from "./reduce.ts";
import { squeeze, unsqueeze } from "./shape.ts";
import { planesOf, rowsOf, rowSoftmax } from "./softmax.ts";
import { neg } from "./unary.ts";

export interface Labelling {
  /** The share of each label that is spread over all the classes. */
  readonly labelSmoothing: number;
  /** A row with this label has a loss and a gradient of 0, whatever it holds. */
  readonly ignoreIndex: number;
}

const hardLabels: Labelling = { labelSmoothing: 0, ignoreIndex: -100 };

const classLoss = new Formula((counts, x, peak, logSum) => counts.select(x.sub(peak).sub(logSum).neg(), 0));
const smoothedLoss = new Formula((counts, x, peak, logSum, average, share) => {
  return counts.select(logSum.sub(constant(1).sub(share).mul(x.sub(peak)).add(share.mul(average))), 0);
});

function gradientOf(target: (isLabel: Expression, ...shares: Expression[]) => Expression): Formula {
  return new Formula((counts, x, peak, logSum, column, label, g, ...shares) => {
    return counts.select(x.sub(peak).sub(logSum).exp().sub(target(column.eq(label), ...shares)).mul(g), 0);
  });
}
const classGradient = gradientOf((isLabel) => isLabel);
const smoothedGradient = gradientOf((isLabel, most, least) => isLabel.select(most, least));

/** Whether each row counts, and a class of it that can be read. Both have a last axis of 1. */
function countedRows(labels: Tensor, ignoreIndex: number): [counts: Tensor, chosen: Tensor] {
  const column = unsqueeze(labels, -1), counts = notEqual(column, ignoreIndex);
  return [counts, where(counts, column, 0)];
}

/** The definition of `classLosses`. */
export function plainClassLosses(op: string, logits: Tensor, labels: Tensor, labelling = hardLabels): Tensor {
  const { labelSmoothing: share, ignoreIndex } = labelling, [counts, chosen] = countedRows(labels, ignoreIndex);
  const logP = rowSoftmax(op, where(counts, logits, 0), true, "f32");
  const own = gatherElements(op, logP, chosen, logits.shape.length - 1);
  const expected = share === 0 ? own : add(mul(own, 1 - share), mul(mean(logP, -1, { keepDims: true }), share));
  return squeeze(where(counts, neg(expected), 0), -1);
}

/** Keeps two numbers for each row, from which one map takes the logits to their gradient. No probability is stored. */
export function classLosses(op: string, logits: Tensor, labels: Tensor, labelling = hardLabels): Tensor {
  if (modes.exporter) return plainClassLosses(op, logits, labels, labelling);
  const { shape, dtype } = logits, rows = rowsOf(logits), { labelSmoothing: share, ignoreIndex } = labelling;
  const device = commonDevice(op, [logits, labels]);
  const [counts, chosen] = countedRows(labels, ignoreIndex);
  const statistics = primitive(op, "softmax_statistics", [logits], { shape: rows }, [2, rows.rows], "f32");
  const planes = planesOf(op, statistics, logits);
  const losses = untaped(() => {
    const sources = [counts, gatherElements(op, logits, chosen, shape.length - 1), ...planes];
    if (share === 0) return squeeze(map(op, classLoss, sources, "f32"), -1);
    const average = mean(sub(logits, planes[0]), -1, { keepDims: true });
    return squeeze(map(op, smoothedLoss, [...sources, average, new Scalar(share)], "f32"), -1);
  });
  const rule: Rule = ([g]) => {
    const sources = [
      counts,
      logits,
      ...planes,
      positionsUpTo(rows.columns, device),
      chosen,
      unsqueeze(g as Tensor, -1),
    ];
    if (share === 0) return [map(op, classGradient, sources, dtype)];
    const shares = [1 - share, 0].map((own) => new Scalar(own + share / rows.columns));
    return [map(op, smoothedGradient, [...sources, ...shares], dtype)];
  };
  const definition: Definition = ([x, given]) => [plainClassLosses(op, x as Tensor, given as Tensor, labelling)];
  recordFused(op, [losses], [logits, labels], [...planes, counts, chosen], rule, definition);
  return losses;
}
