// Ops along an axis: reductions, scans, sorts, norms and losses.

import * as gb from "gabbro";
import { only, type Op, op, type Traits } from "../op.ts";

/** Along rows and along columns, which are different kernels. `python` has `@` for the axis. */
function along(name: string, python: string, call: (x: gb.Tensor, axis: number) => gb.Tensor, traits?: Traits): Op[] {
  const [input] = python.split(".");
  return ["columns", "rows"].map((lines, axis) =>
    op(`${name} ${lines}`, python.replace("@", String(axis)), (t) => call(t[input], axis), traits)
  );
}

const inexact = { isCheckedOnlyInF32: true };
const lengths = "*[[z.shape[1]] * len(z) for z in (tokens, words)]";

export const reductions: Op[] = [
  ...along("sum", "x.sum(@)", gb.sum),
  op("sum all", "u.sum()", ({ u }) => gb.sum(u)),
  op("sum short rows", "slim.sum(1)", ({ slim }) => gb.sum(slim, 1)),
  op("sum long columns", "slim.sum(0)", ({ slim }) => gb.sum(slim, 0)),
  ...along("mean", "x.mean(@)", gb.mean),
  ...along("max", "x.amax(@)", gb.max),
  op("min", "x.amin()", ({ x }) => gb.min(x)),
  ...along("argMax", "x.argmax(@)", gb.argMax),
  op("argMin", "slim.argmin(1)", ({ slim }) => gb.argMin(slim, 1)),
  ...along("variance", "x.var(@)", gb.variance),
  op("std", "x.std(1)", ({ x }) => gb.std(x, 1)),
  ...along("prod", "near1.prod(@)", gb.prod, inexact),
  ...along("logSumExp", "x.logsumexp(@)", gb.logSumExp),
  ...along("norm", "x.norm(dim=@)", gb.norm),
  op("norm 1", "x.norm(1, 1)", ({ x }) => gb.norm(x, 1, { p: 1 })),
  op("any", "flags.any(1)", ({ flags }) => gb.any(flags, 1)),
  op("all", "x.all()", ({ x }) => gb.all(x)),
  ...along("cumsum", "x.cumsum(@)", gb.cumsum),
  op("cumsum vector", "long.cumsum(0)", ({ long }) => gb.cumsum(long, 0)),
  ...along("cumprod", "near1.cumprod(@)", gb.cumprod, inexact),
  ...along("softmax", "x.softmax(@)", gb.softmax),
  op("softmax short rows", "slim.softmax(1)", ({ slim }) => gb.softmax(slim)),
  op("logSoftmax", "x.log_softmax(1)", ({ x }) => gb.logSoftmax(x)),

  op("median", "prime.median(1).values", ({ prime }) => gb.median(prime, 1)),
  op("quantile", "long.quantile(0.3)", ({ long }) => gb.quantile(long, 0.3), { limit: 2048 }),
  op("sort rows", "x.sort(stable=True).values", ({ x }) => only(gb.sort(x), "values")),
  op("sort vector", "long.sort(stable=True).values", ({ long }) => only(gb.sort(long), "values")),
  op("argSort", "x.argsort(dim=0, stable=True)", ({ x }) => gb.argSort(x, { axis: 0 })),
  op("topK", "x.topk(5, largest=False).values", ({ x }) => only(gb.topK(x, 5, { largest: false }), "values")),
  op("searchSorted", "torch.searchsorted(rising, x)", ({ rising, x }) => gb.searchSorted(rising, x)),

  op("normalize", "F.normalize(x)", ({ x }) => gb.normalize(x)),
  op("cosineSimilarity", "F.cosine_similarity(x, y)", ({ x, y }) => gb.cosineSimilarity(x, y)),
  op("cdist", "torch.cdist(points, others)", ({ points, others }) => gb.cdist(points, others)),
  op("layerNorm", "F.layer_norm(x, (n,), row, shift)", (t) => gb.layerNorm(t.x, { weight: t.row, bias: t.shift })),
  op("rmsNorm", "F.rms_norm(x, (n,), row, 1e-5)", ({ x, row }) => gb.rmsNorm(x, { weight: row, eps: 1e-5 })),
  op("groupNorm", "F.group_norm(maps, 32)", ({ maps }) => gb.groupNorm(maps, { groups: 32 })),
  op(
    "batchNorm",
    "F.batch_norm(maps, None, None, gamma, beta, True)",
    ({ maps, gamma, beta }) => gb.batchNorm(maps, { weight: gamma, bias: beta, training: true }),
  ),

  op("mse", "F.mse_loss(x, y)", ({ x, y }) => gb.mse(x, y)),
  op("mae", "F.l1_loss(x, y)", ({ x, y }) => gb.mae(x, y)),
  op("huber", "F.huber_loss(x, y)", ({ x, y }) => gb.huber(x, y)),
  op("binaryCrossEntropy", "F.binary_cross_entropy_with_logits(x, u)", ({ x, u }) => gb.binaryCrossEntropy(x, u)),
  op(
    "klDiv",
    'F.kl_div(x, u, reduction="batchmean")',
    ({ x, u }) => gb.klDiv(x, u, { reduction: "batchMean" }),
    inexact,
  ),
  op("crossEntropy", "F.cross_entropy(x, classes)", ({ x, classes }) => gb.crossEntropy(x, classes)),
  op("crossEntropy soft", "F.cross_entropy(x, shares)", ({ x, shares }) => gb.crossEntropy(x, shares)),
  op(
    "crossEntropy smoothed",
    "F.cross_entropy(x, classes, label_smoothing=0.1)",
    ({ x, classes }) => gb.crossEntropy(x, classes, { labelSmoothing: 0.1 }),
    inexact,
  ),
  op("ctc", `F.ctc_loss(tokens.log_softmax(2).transpose(0, 1), words, ${lengths})`, (t) => gb.ctc(t.tokens, t.words)),
];
