// Which calls treat each sample alone, so that a rank can make them on its own rows. An op without a rule is taken to
// mix them, which costs an exchange and is never wrong.

import { filled } from "../graph/dispatch.ts";
import type { OpArguments, OpName } from "../ops/call.ts";
import { parseEquation } from "../ops/einsum.ts";
import { each } from "../ops/padding/rules.ts";
import { isFloat } from "../tensor/dtype.ts";
import { sizeOf } from "../tensor/layout.ts";
import type { StepName } from "../tensor/share.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { BatchCall } from "./outline.ts";

/** Each of the call's tensors has one axis of samples, or none. */
type Rule<Args = readonly unknown[]> = (call: BatchCall, args: Args) => boolean;

const cellwiseOps = [
  ...["add", "sub", "mul", "div", "pow", "mod", "floorDiv", "atan2", "maximum", "minimum", "clamp", "where"] as const,
  ...["equal", "notEqual", "less", "lessEqual", "greater", "greaterEqual", "isNaN", "isInf", "isFinite"] as const,
  ...["logicalNot", "logicalAnd", "logicalOr", "logicalXor", "neg", "abs", "sign", "square", "sqrt", "rsqrt"] as const,
  ...["reciprocal", "exp", "expm1", "log", "log1p", "log2", "log10", "erf", "floor", "ceil", "round", "trunc"] as const,
  ...["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"] as const,
  ...["relu", "leakyRelu", "sigmoid", "silu", "softplus", "elu", "gelu", "hardSigmoid", "hardSwish", "mish"] as const,
  ...["cast", "to", "detach", "zerosLike", "onesLike", "fullLike"] as const,
];
const reshapes = ["reshape", "flatten", "squeeze", "unsqueeze"] as const;
const randomOps: readonly StepName[] = ["rand", "randn", "randInt", "randPerm", "dropout", "categorical"];

const always: Rule = () => true;

/** Whether an op that works along these axes of `x`, or along all without any, leaves its samples alone. */
function spares({ splitOf }: BatchCall, x: unknown, axes: number | readonly number[] | undefined): boolean {
  const split = splitOf(x);
  if (split === undefined) return true;
  return axes !== undefined && [axes].flat().every((axis) => axis !== split && axis + rankOf(x) !== split);
}

const rankOf = (x: unknown): number => (x as Tensor).shape.length;

/** For an op on the last axes of its first tensors. Any others are weights. */
function onLastAxes(count: number, operands = 1): Rule {
  return ({ inputs, splitOf }) =>
    inputs.every((x, i) => splitOf(x) === undefined || (i < operands && splitOf(x) as number < rankOf(x) - count));
}

/** For an op whose first axis is a batch, in all its tensors but the weights. */
function batchFirst(leastRank: number, ...weights: number[]): Rule {
  return ({ inputs, splitOf }) =>
    splitOf(inputs[0]) === 0 && rankOf(inputs[0]) >= leastRank &&
    inputs.every((x, i) => splitOf(x) === undefined || (splitOf(x) === 0 && !weights.includes(i)));
}

/** An index reads the row of `x` that it lies in, but along the axis. */
function indexed(call: BatchCall, x: Tensor, axis: number | undefined): boolean {
  return call.splitOf(x) === undefined ? !spares(call, call.results[0], axis) : spares(call, x, axis);
}

const rules: { readonly [Name in OpName]?: Rule<OpArguments<Name>> } & Partial<Record<"rowwise", Rule>> = {
  ...each(always, cellwiseOps),
  ...each(always, ["zeros", "ones", "full", "rand", "randn", "randInt", "oneHot", "withMask"]),
  ...each(always, [
    "transpose",
    "broadcastTo",
    "stack",
    "matmul",
    "mse",
    "mae",
    "huber",
    "binaryCrossEntropy",
    "klDiv",
  ]),
  // Along the samples, these would leave no axis of them.
  ...each(always, ["sum", "mean", "max", "min", "prod", "any", "all", "variance", "std", "norm", "logSumExp"]),
  ...each(always, ["argMax", "argMin", "median", "quantile", "cosineSimilarity", "categorical"]),
  ...each(onLastAxes(1), ["layerNorm", "rmsNorm", "batchNorm", "linear", "fft.rfft", "fft.stft"]),
  ...each(onLastAxes(2), ["tril", "triu", "fft.irfft", "linalg.inv", "linalg.det", "linalg.cholesky"]),
  ...each(onLastAxes(2, 2), ["linalg.qr", "linalg.eigh", "linalg.svd", "linalg.solve", "linalg.lstsq"]),
  ...each(batchFirst(3, 1, 2), ["conv1d", "conv2d", "conv3d", "convTranspose2d", "im2col1d", "resize", "relPosBias"]),
  ...each(batchFirst(3), ["maxPool2d", "avgPool2d", "maxPool3d", "avgPool3d", "gridSample"]),
  ...each(batchFirst(3), ["attention", "rope", "ctc"]),
  groupNorm: batchFirst(2, 1, 2),
  expertMatmul: batchFirst(2, 1),
  cdist: onLastAxes(1, 2),
  ...each(
    ({ inputs: [x], results: [y], splitOf }: BatchCall) =>
      sizeOf(x.shape, 0, splitOf(x)) === sizeOf(y.shape, 0, splitOf(y)),
    reshapes,
  ),
  ...each(
    (call: BatchCall, [x, axis]: readonly unknown[]) => spares(call, x, axis as number | undefined),
    ["softmax", "logSoftmax", "cumsum", "cumprod", "flip"],
  ),
  ...each(
    (call: BatchCall, args: readonly unknown[]) => spares(call, args[0], (args.at(-1) as { axis?: number }).axis ?? -1),
    ["sort", "argSort", "topK", "normalize"],
  ),
  ...each(
    (call: BatchCall, [x, , axis]: readonly unknown[]) => spares(call, x, axis as number | undefined),
    ["roll", "split", "take"],
  ),
  ...each(
    (call: BatchCall, [x, indices, , axis]: readonly unknown[]) =>
      call.splitOf(indices) === call.splitOf(x) && spares(call, x, axis as number),
    ["scatter", "scatterAdd"],
  ),
  gather: (call, [x, , axis]) => indexed(call, x, axis),
  concat: (call, [, axis]) => spares(call, call.results[0], axis),
  repeat: ({ splitOf }, [x, , axis]) => axis !== undefined || splitOf(x) === 0,
  tile: ({ splitOf }, [x, counts]) => (counts.at(splitOf(x) as number - rankOf(x)) ?? 1) === 1,
  pad: ({ splitOf }, [x, sizes]) => sizes.length === rankOf(x) && sizes[splitOf(x) as number].every((n) => n === 0),
  slice({ splitOf, results: [y] }, [x, , , steps]) {
    const axis = splitOf(x) as number;
    return y.shape[axis] === x.shape[axis] && (steps?.[axis] ?? 1) === 1;
  },
  // The draws of padded sequences are counted from the first axis.
  dropout: ({ splitOf }, [x]) => !x.masks || splitOf(x) === 0,
  searchSorted: (call, [sorted]) => spares(call, sorted, -1),
  crossEntropy: (call, [logits]) => call.splitOf(logits) !== undefined && spares(call, logits, -1),
  einsum({ inputs, splitOf }, [equation]) {
    const [terms] = parseEquation(
      equation,
      inputs.map(({ shape, device }) => filled("einsum", shape, 0, "f32", device)),
    );
    return new Set(terms.flatMap(({ letters }, i) => letters[splitOf(inputs[i]) ?? -1] ?? [])).size === 1;
  },
  // The one axis of a vector of floats may be taken for its features.
  rowwise: ({ inputs, splitOf }) =>
    inputs.every((x) => splitOf(x) === undefined || (splitOf(x) === 0 && (rankOf(x) > 1 || !isFloat(x.dtype)))),
};

/** Whether no tensor and no setting of the call has to do with the batch. */
export function ignoresBatch({ inputs, results, axesOf, readsSize }: BatchCall): boolean {
  return !readsSize && [...inputs, ...results].every((x) => axesOf(x).length === 0);
}

/** Whether each sample's part of the work is apart from the others'. The results may still be sums over them. */
export function isSeparable(call: BatchCall): boolean {
  const { name, inputs, results, axesOf, splitOf } = call;
  const isPlain = (x: Tensor) => axesOf(x).length === Number(splitOf(x) !== undefined);
  if (![...inputs, ...results].every(isPlain)) return false;
  if (call.readsSize && !cellwiseOps.some((each) => each === name)) return false;
  if (name === "compound") return isBatchFirst(call) && (call.parts?.every(isHarmlessPart) ?? false);
  return (rules[name as OpName] as Rule | undefined)?.(call, call.args) ?? false;
}

/** Whether a rank's rows of the results follow from its rows of the inputs. */
export function isLocal(call: BatchCall): boolean {
  return call.results.every((y) => call.splitOf(y) !== undefined) && isSeparable(call);
}

function isBatchFirst({ inputs, results, splitOf }: BatchCall): boolean {
  return [...inputs, ...results].every((x) => !splitOf(x));
}

/** The calls within a compound step are made as they are. It may interleave the samples, so long as it ends well. */
function isHarmlessPart(call: BatchCall): boolean {
  if (ignoresBatch(call)) return !randomOps.includes(call.name);
  if (reshapes.some((name) => name === call.name)) return call.splitOf(call.results[0]) !== undefined;
  return !call.readsSize && isLocal(call) && (!randomOps.includes(call.name) || isBatchFirst(call));
}
