// How each op is exported. The table is total, so a new op does not compile until it has an entry.

import type { OpName } from "../../../ops/call.ts";
import type { InnerSteps } from "../../../ops/exporter.ts";
import { elementwiseRules } from "./elementwise.ts";
import { formula } from "./formula.ts";
import { indexingRules } from "./indexing.ts";
import { loopRules } from "./loops.ts";
import { makingRules } from "./making.ts";
import { productRules } from "./products.ts";
import { reductionRules } from "./reductions.ts";
import { composed, refused, type Rules } from "./rule.ts";
import { shapeRules } from "./shapes.ts";
import { windowRules } from "./windows.ts";
import { each } from "../../../ops/padding/rules.ts";

export const rules: Rules<OpName | keyof InnerSteps> = {
  primitive: refused,
  map: formula,

  // Each is one formula.
  ...each(composed, ["add", "sub", "mul", "div", "pow", "floorDiv", "maximum", "minimum", "where", "cast"]),
  ...each(composed, ["equal", "notEqual", "less", "lessEqual", "greater", "greaterEqual", "isNaN", "isFinite"]),
  ...each(composed, ["logicalNot", "logicalAnd", "logicalOr", "logicalXor", "floor", "ceil", "round", "trunc"]),
  ...each(composed, ["neg", "abs", "square", "sqrt", "rsqrt", "sin", "cos", "tanh", "erf", "linspace"]),
  ...each(composed, ["exp", "expm1", "log", "log1p", "log2", "log10", "rand", "randInt"]),

  // Each is made of steps that have rules.
  ...each(composed, ["param", "zeros", "ones", "zerosLike", "onesLike", "fullLike", "detach", "withMask"]),
  ...each(composed, ["flatten", "stack", "scatterAdd", "booleanMask", "argSort", "randPerm", "dropout", "categorical"]),
  ...each(composed, ["sum", "prod", "max", "min", "any", "all", "argMax", "argMin", "logSumExp"]),
  ...each(composed, ["variance", "std", "norm", "median", "quantile", "normalize", "cosineSimilarity", "cdist"]),
  ...each(composed, ["mse", "mae", "huber", "binaryCrossEntropy", "crossEntropy", "klDiv"]),
  ...each(composed, ["rope", "relPosBias", "fft.rfft", "fft.irfft", "fft.stft"]),

  ...each(refused, ["nonzero", "unique", "quantize", "ctc", "linalg.solve", "linalg.lstsq", "linalg.inv"]),
  ...each(refused, ["linalg.cholesky", "linalg.qr", "linalg.eigh", "linalg.svd", "linalg.pca"]),

  ...elementwiseRules,
  ...makingRules,
  ...shapeRules,
  ...indexingRules,
  ...reductionRules,
  ...productRules,
  ...windowRules,
  ...loopRules,
};
