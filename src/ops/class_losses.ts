// The cross-entropy of each row of logits against one class, in f32.

import { type Definition, recordFused } from "../autograd/fused.ts";
import { type Rule, untaped } from "../autograd/tape.ts";
import { commonDevice, map, primitive } from "../graph/dispatch.ts";
import { Formula } from "../graph/formula.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { gatherElements, positionsUpTo } from "./indexing.ts";
import { squeeze, unsqueeze } from "./shape.ts";
import { planesOf, rowsOf, rowSoftmax } from "./softmax.ts";
import { neg } from "./unary.ts";

const classLoss = new Formula((x, peak, logSum) => x.sub(peak).sub(logSum).neg());
const classGradient = new Formula((x, peak, logSum, column, label, g) => {
  return x.sub(peak).sub(logSum).exp().sub(column.eq(label)).mul(g);
});

/** The definition of `classLosses`. */
export function plainClassLosses(op: string, logits: Tensor, labels: Tensor): Tensor {
  const logP = rowSoftmax(op, logits, true, "f32");
  return neg(squeeze(gatherElements(op, logP, unsqueeze(labels, -1), logits.shape.length - 1), -1));
}

/** Keeps two numbers for each row, from which one map takes the logits to their gradient. No probability is stored. */
export function classLosses(op: string, logits: Tensor, labels: Tensor): Tensor {
  const { shape, dtype } = logits, rows = rowsOf(logits);
  const device = commonDevice(op, [logits, labels]);
  const chosen = unsqueeze(labels, -1);
  const statistics = primitive(op, "softmax_statistics", [logits], { shape: rows }, [2, rows.rows], "f32");
  const planes = planesOf(op, statistics, logits);
  const losses = untaped(() => {
    return squeeze(map(op, classLoss, [gatherElements(op, logits, chosen, shape.length - 1), ...planes], "f32"), -1);
  });
  const rule: Rule = ([g]) => {
    const sources = [logits, ...planes, positionsUpTo(rows.columns, device), chosen, unsqueeze(g as Tensor, -1)];
    return [map(op, classGradient, sources, dtype)];
  };
  const definition: Definition = ([x, given]) => [plainClassLosses(op, x as Tensor, given as Tensor)];
  recordFused(op, [losses], [logits, labels], [...planes, chosen], rule, definition);
  return losses;
}
