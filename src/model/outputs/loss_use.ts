// What a loss takes its output for. For a function that is read from the ops that it called, so that no metric depends
// on whether a loss was named, wrapped or written out.

import type { OpCall, OpName } from "../../ops/call.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { Task } from "./kind.ts";
import { tensorsAmong } from "./record.ts";

export interface LossUse {
  readonly task: Task | undefined;
  /** It pulls the output itself towards the target, so that a yes is above 0.5 rather than above 0. */
  readonly isLikeTarget: boolean;
}

/** An op that was given a tensor. */
export interface Use {
  readonly name: OpName;
  readonly x: Tensor;
}

const tasks: Partial<Record<OpName, Task>> = {
  ...{ crossEntropy: "classes", softmax: "classes", logSoftmax: "classes", logSumExp: "classes" },
  ...{ binaryCrossEntropy: "binary", sigmoid: "binary", softplus: "binary", log1p: "binary" },
} as const;
const ofLogits: readonly OpName[] = [
  ...["crossEntropy", "softmax", "logSoftmax", "logSumExp", "binaryCrossEntropy", "sigmoid", "softplus"] as const,
  ...["exp", "tanh"] as const,
];
const comparisons: readonly OpName[] = ["sub", "mse", "mae", "huber"];
/** What comes out of another network says nothing of the output. */
const products: readonly OpName[] = ["matmul", "linear", "conv1d", "conv2d", "conv3d", "convTranspose2d", "attention"];

const fromOutput = 1, fromTarget = 2;

/** `crossEntropies` are those among the calls with the tensors that they were given, which the record has as logits. */
export function lossUseOf(
  calls: readonly OpCall[],
  crossEntropies: readonly Use[],
  output: Tensor,
  target: Tensor,
): LossUse {
  const sources = new Map([[output, fromOutput], [target, fromTarget]]);
  const isOfOutput = (x: unknown) => ((sources.get(x as Tensor) ?? 0) & fromOutput) !== 0;
  const names: OpName[] = [];
  let isCompared = false, hasComplement = false;
  for (const { name, args, result } of calls) {
    const operands = tensorsAmong(args).map((x) => sources.get(x) ?? 0);
    if (isOfOutput(args[0])) names.push(name);
    hasComplement ||= name === "sub" && args[0] === 1 && sources.get(args[1] as Tensor) === fromOutput;
    const compares = comparisons.includes(name) && operands.includes(fromOutput) && operands.includes(fromTarget);
    isCompared ||= compares;
    if (compares || products.includes(name)) continue;
    for (const y of tensorsAmong([result])) if (!sources.has(y)) sources.set(y, operands.reduce((a, b) => a | b, 0));
  }
  names.unshift(...crossEntropies.filter(({ x }) => isOfOutput(x)).map(({ name }) => name));
  const takesLog = names.includes("log");
  return {
    task: names.map((name) => tasks[name]).find((task) => task) ?? (hasComplement && takesLog ? "binary" : undefined),
    isLikeTarget: (isCompared || takesLog) && !names.some((name) => ofLogits.includes(name)),
  };
}
