// How each op follows a padding mask. The promise: what an op gives at a real step, and every gradient through it, is
// what it would give if the padding were not there. An op that cannot keep that refuses the mask.

import { DependsOnPadding, noteMaskDropped, refuseMask } from "../../tensor/mask.ts";
import { tidy } from "../../tensor/scope.ts";
import { checkTensor, Tensor } from "../../tensor/tensor.ts";
import { div, pow } from "../binary.ts";
import { type OpName, padding } from "../call.ts";
import { oneHot } from "../indexing.ts";
import { layerNorm, rmsNorm } from "../norm.ts";
import { droppedOut } from "../random.ts";
import { floorDiv, mod } from "../remainder.ts";
import { acos, acosh, asin, atan2, atanh, cosh, sinh, tan } from "../trigonometry.ts";
import { exp, expm1, log, log10, log1p, log2, reciprocal, rsqrt, sqrt } from "../unary.ts";
import { distanceRules } from "./distances.ts";
import { cellwise, guarded, realPositions, rowNorm, rowwise } from "./elementwise.ts";
import { joiningRules } from "./joining.ts";
import { lossRules } from "./losses.ts";
import { pickingRules } from "./picking.ts";
import { productRules } from "./products.ts";
import { reductionRules } from "./reductions.ts";
import { masksOn, reshapingRules } from "./reshaping.ts";
import { type Call, filledWith, marked, type Rules } from "./views.ts";
import { windowRules } from "./windows.ts";

/** For an op that sets the mask itself, or has no tensor to take. */
function unmasked<Result>({ run }: Call<Result>): Result {
  return run();
}

function valuesAlone<Result>({ run }: Call<Result>): Result {
  noteMaskDropped();
  return run();
}

function refused(): never {
  throw new DependsOnPadding("this op cannot keep it apart from the real steps");
}

/** One rule for several ops. */
export function each<Name extends OpName, Rule>(rule: Rule, names: readonly Name[]): Record<Name, Rule> {
  return Object.fromEntries(names.map((name) => [name, rule])) as Record<Name, Rule>;
}

const rules: Rules<OpName> = {
  ...each(cellwise, ["add", "sub", "mul", "maximum", "minimum", "clamp", "where", "cast", "detach"]),
  ...each(cellwise, ["equal", "notEqual", "less", "lessEqual", "greater", "greaterEqual", "isNaN"]),
  ...each(cellwise, ["neg", "abs", "sign", "square", "sin", "cos", "erf", "floor", "ceil", "round"]),
  ...each(cellwise, ["relu", "leakyRelu", "sigmoid", "tanh", "silu", "softplus", "elu", "gelu"]),
  ...each(cellwise, ["hardSigmoid", "hardSwish", "mish", "atan", "asinh"]),
  ...each(cellwise, ["trunc", "zerosLike", "onesLike", "fullLike"]),
  ...each(cellwise, ["isFinite", "isInf", "logicalNot", "logicalAnd", "logicalOr", "logicalXor"]),
  ...{ reciprocal: guarded(reciprocal), mod: guarded(mod), atan2: guarded(atan2), acosh: guarded(acosh, 2) },
  ...{ tan: guarded(tan, 0), asin: guarded(asin, 0), acos: guarded(acos, 0), atanh: guarded(atanh, 0) },
  ...{ sinh: guarded(sinh, 0), cosh: guarded(cosh, 0), floorDiv: guarded(floorDiv) },
  ...{ expm1: guarded(expm1, 0), log2: guarded(log2), log10: guarded(log10) },
  ...{ div: guarded(div), pow: guarded(pow), sqrt: guarded(sqrt), rsqrt: guarded(rsqrt) },
  ...{ exp: guarded(exp, 0), log: guarded(log), log1p: guarded(log1p) },
  ...each(rowwise, ["rope", "linear", "expertMatmul"]),
  ...{ layerNorm: rowNorm(layerNorm), rmsNorm: rowNorm(rmsNorm) },
  ...each(unmasked, [
    "withMask",
    "zeros",
    "ones",
    "full",
    "eye",
    "arange",
    "linspace",
    "rand",
    "randn",
    "randInt",
    "randPerm",
  ]),
  ...each(valuesAlone, ["tensor", "param", "assign"]),
  ...each(refused, ["relPosBias", "tril", "triu", "diag", "scatter", "gridSample", "quantize"]),
  ...each(refused, ["conv3d", "maxPool3d", "avgPool3d", "nonzero", "unique", "booleanMask"]),
  ...each(refused, ["fft.rfft", "fft.irfft", "fft.stft", "linalg.solve", "linalg.lstsq", "linalg.inv", "linalg.det"]),
  ...each(refused, ["linalg.cholesky", "linalg.qr", "linalg.eigh", "linalg.svd", "linalg.pca"]),
  ...reshapingRules,
  ...pickingRules,
  ...joiningRules,
  ...lossRules,
  ...reductionRules,
  ...productRules,
  ...distanceRules,
  ...windowRules,
  oneHot(_call, indices, depth, options) {
    const y = oneHot(filledWith(indices as Tensor, 0), depth, options);
    return marked(y, masksOn(indices as Tensor, y.device));
  },
  // Each real cell gets the draw that it would without the padding.
  dropout: ({ op }, x, rate) => marked(droppedOut(op, x, rate, realPositions(op, x)), x.masks),
};

padding.follow = (name, args, run) => {
  const rule = rules[name] as (call: Call<unknown>, ...args: readonly unknown[]) => unknown;
  for (const x of args) if (x instanceof Tensor) checkTensor(name, x);
  try {
    return tidy(() => rule({ op: name, run }, ...args));
  } catch (error) {
    if (!(error instanceof DependsOnPadding)) throw error;
    refuseMask(name, error.message);
    return run();
  }
};
