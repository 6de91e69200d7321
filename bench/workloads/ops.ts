// Single ops, called eagerly at a small and a large size, each beside the line of Python that does the same.

import * as gb from "gabbro";
import { labels, type Tensors, type Workload } from "./workload.ts";

/** Inputs by name, for matrices of side `n`. The peer takes those of four axes channels first. */
const inputs: Record<string, (n: number) => gb.Tensor> = {
  x: (n) => gb.randn([n, n]),
  y: (n) => gb.randn([n, n]),
  u: (n) => gb.rand([n, n]).mul(0.9).add(0.05),
  over1: (n) => gb.rand([n, n]).add(1.05),
  near1: (n) => gb.randn([n, n]).mul(0.01).add(1),
  long: (n) => gb.randn([n * n]),
  positive: (n) => {
    const x = gb.randn([n, n]);
    return x.add(x.transpose()).add(gb.eye(n).mul(n));
  },
  tall: (n) => gb.randn([4 * n, n >> 2]),
  targets: (n) => gb.randn([4 * n, 2]),
  stack: (n) => gb.randn([4 * n, 4, 4]).add(gb.eye(4).mul(8)),
  prime: (n) => gb.randn([n, n - 3]),
  bins: (n) => gb.randn([n, n / 2 + 1, 2]),
  row: (n) => gb.randn([n]),
  rising: (n) => gb.sort(gb.randn([4 * n])).values,
  few: (n) => gb.randInt(0, n, [n, n], { dtype: "f32" }),
  points: (n) => gb.randn([n, n >> 4 || 3]),
  others: (n) => gb.randn([n, n >> 4 || 3]),
  heads: (n) => gb.randn([8, n >> 2, n >> 2]),
  at: (n) => labels([n, n], n),
  classes: (n) => labels([n], n),
  image: (n) => gb.randn([2, n >> 2, n >> 2, 8]),
  grid: (n) => gb.rand([2, n >> 2, 2 * (n >> 2)]).mul(2).sub(1),
  volume: (n) => gb.randn([2, ...Array(3).fill(Math.round(Math.sqrt(n))), 8]),
  cube: () => gb.randn([3, 3, 3, 8, 16]),
  frames: (n) => gb.randn([n >> 5 || 2, n >> 1, 32]),
  words: (n) => gb.randInt(1, 32, [n >> 5 || 2, n >> 3]),
  column: (n) => gb.randn([n, 1]),
  slim: (n) => gb.randn([n * n >> 2, 4]),
  scales: (n) => gb.randn([n * n >> 2, 1]),
  whole: (n) => gb.randInt(-99, 99, [n >> 2, n >> 2]),
  threes: (n) => gb.randn([n * n >> 4, 3, 3]),
  photo: (n) => gb.randn([1, n >> 1, n >> 1, 3]),
  maps: (n) => gb.randn([8, n >> 5 || 2, n >> 5 || 2, 128]),
  signal: (n) => gb.randn([8, 4 * n, 2]),
  grouped_kernel: () => gb.randn([3, 3, 4, 128]),
};

type Op = readonly [name: string, python: string, call: (t: Tensors, n: number) => gb.Tensor];

type Unary = (x: gb.Tensor) => gb.Tensor;
const snakeCase = (name: string): string => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);

function unary(input: string, owner: string, ops: Record<string, Unary>): Op[] {
  return Object.entries(ops).map((
    [name, op],
  ) => [name, `${owner}.${name.toLowerCase()}(${input})`, (t) => op(t[input])]);
}

function values({ values, indices }: gb.TopK): gb.Tensor {
  indices.dispose();
  return values;
}

/** The gradient of `x`, given that of the result. */
function gradient(fn: Unary, x: gb.Tensor, upstream: gb.Tensor): gb.Tensor {
  return gb.scope(() => gb.vjp(fn, x).pullback(upstream));
}

/** Reads each tensor back only once, so that a call times the way in alone. */
function fromHost(read: (x: gb.Tensor) => gb.Values): Unary {
  const known = new WeakMap<gb.Tensor, gb.Values>();
  return (x) => gb.tensor(known.get(x) ?? known.set(x, read(x)).get(x) as gb.Values);
}

const fromDoubles = fromHost((x) => Float64Array.from(x.data("f32")));
const fromRows = fromHost((x) => gb.split(x, Array(x.shape[0]).fill(1)).map((row) => row.data("f32")));
const convolveGroups = (images: gb.Tensor, kernel: gb.Tensor) => gb.conv2d(images, kernel, { padding: 1, groups: 32 });

const { tan, asin, acos, atan, sinh, cosh, asinh, atanh, expm1, log2, log10, reciprocal, trunc, isInf, isFinite } = gb;
const { fft, linalg } = gb;
const volume = "volume.permute(0, 4, 1, 2, 3)", channelsLast = ".movedim(1, -1)";
const ctc =
  "F.ctc_loss(frames.log_softmax(2).transpose(0, 1), words, *[[z.shape[1]] * len(z) for z in (frames, words)])";

const ops: Op[] = [
  ["zerosLike", "torch.zeros_like(x)", ({ x }) => gb.zerosLike(x)],
  ["fullLike", "torch.full_like(x, 2)", ({ x }) => gb.fullLike(x, 2)],
  ["eye", "torch.eye(n, device=device)", (_, n) => gb.eye(n)],
  ["linspace", "torch.linspace(0, 1, n * n, device=device)", (_, n) => gb.linspace(0, 1, n * n)],
  ["randInt", "torch.randint(0, 99, (n, n), device=device)", (_, n) => gb.randInt(0, 99, [n, n])],
  ["randPerm", "torch.randperm(n * n, device=device)", (_, n) => gb.randPerm(n * n)],
  ...unary("u", "torch", { tan, asin, acos, atanh, log2, log10, reciprocal }),
  ...unary("x", "torch", { atan, sinh, cosh, asinh, expm1, trunc, isInf, isFinite }),
  ...unary("over1", "torch", { acosh: gb.acosh }),
  ...unary("x", "F", { hardSigmoid: gb.hardSigmoid, hardSwish: gb.hardSwish, mish: gb.mish }),
  ["logicalNot", "x.logical_not()", ({ x }) => gb.logicalNot(x)],
  ...(["logicalAnd", "logicalXor", "atan2"] as const).map((name): Op => {
    return [name, `x.${snakeCase(name)}(y)`, ({ x, y }) => gb[name](x, y)];
  }),
  ["mod", "x % u", ({ x, u }) => gb.mod(x, u)],
  ["floorDiv", "x // u", ({ x, u }) => gb.floorDiv(x, u)],
  ["prod", "near1.prod(1)", ({ near1 }) => gb.prod(near1, 1)],
  ["cumprod", "near1.cumprod(1)", ({ near1 }) => gb.cumprod(near1, 1)],
  ["std", "x.std(1)", ({ x }) => gb.std(x, 1)],
  ["any", "x.any(1)", ({ x }) => gb.any(x, 1)],
  ["all", "x.all()", ({ x }) => gb.all(x)],
  ["norm", "torch.linalg.vector_norm(x, dim=1)", ({ x }) => gb.norm(x, 1)],
  ["median", "x[:, 1:].median(1).values", ({ x }) => gb.scope(() => gb.median(x.slice([0, 1]), 1))],
  ["quantile", "long.quantile(0.3)", ({ long }) => gb.quantile(long, 0.3)],
  ["normalize", "F.normalize(x)", ({ x }) => gb.normalize(x)],
  ["cosineSimilarity", "F.cosine_similarity(x, y)", ({ x, y }) => gb.cosineSimilarity(x, y)],
  ["cdist", "torch.cdist(points, others)", ({ points, others }) => gb.cdist(points, others)],
  ["sort rows", "x.sort(stable=True).values", ({ x }) => values(gb.sort(x))],
  ["sort vector", "long.sort(stable=True).values", ({ long }) => values(gb.sort(long))],
  ["argSort", "x.argsort(dim=0, stable=True)", ({ x }) => gb.argSort(x, { axis: 0 })],
  ["topK", "x.topk(5, largest=False).values", ({ x }) => values(gb.topK(x, 5, { largest: false }))],
  ["searchSorted", "torch.searchsorted(rising, x)", ({ rising, x }) => gb.searchSorted(rising, x)],
  ["flatten", "x.flatten()", ({ x }) => gb.flatten(x)],
  ["tile", "x.tile(2, 2)", ({ x }) => gb.tile(x, [2, 2])],
  ["repeat", "x.repeat_interleave(2, 1)", ({ x }) => gb.repeat(x, 2, 1)],
  ["roll", "x.roll(3, 1)", ({ x }) => gb.roll(x, 3, 1)],
  ["tril", "x.tril()", ({ x }) => gb.tril(x)],
  ["diag", "row.diag()", ({ row }) => gb.diag(row)],
  ...(["reflect", "replicate", "circular"] as const).map((mode): Op => {
    return [`pad ${mode}`, `F.pad(x[None], (2, 2, 2, 2), "${mode}")`, ({ x }) => gb.pad(x, [[2, 2], [2, 2]], { mode })];
  }),
  ["scatter", "x.scatter(1, at, y)", ({ x, at, y }) => gb.scatter(x, at, y, 1)],
  ["scatter max", 'x.scatter_reduce(0, at, y, "amax")', ({ x, at, y }) => gb.scatter(x, at, y, 0, { reduce: "max" })],
  ["nonzero", "(x > 0).nonzero()", ({ x }) => gb.scope(() => gb.nonzero(x.greater(0)))],
  ["unique", "few.unique()", ({ few }) => gb.unique(few)],
  ["booleanMask", "x[y > 0]", ({ x, y }) => gb.scope(() => gb.booleanMask(x, y.greater(0)))],
  ["einsum batch", 'torch.einsum("bij,bkj->bik", heads, heads)', (t) => gb.einsum("bij,bkj->bik", t.heads, t.heads)],
  ["einsum dots", 'torch.einsum("ij,ij->i", x, y)', ({ x, y }) => gb.einsum("ij,ij->i", x, y)],
  ["einsum chain", "x @ (y @ row)", ({ x, y, row }) => gb.einsum("ij,jk,k->i", x, y, row)],
  [
    "conv3d",
    `F.conv3d(${volume}, cube.permute(4, 3, 0, 1, 2), padding=1)${channelsLast}`,
    ({ volume, cube }) => gb.conv3d(volume, cube, { padding: 1 }),
  ],
  ["maxPool3d", `F.max_pool3d(${volume}, 2)${channelsLast}`, ({ volume }) => gb.maxPool3d(volume)],
  ["avgPool3d", `F.avg_pool3d(${volume}, 2)${channelsLast}`, ({ volume }) => gb.avgPool3d(volume)],
  [
    "gridSample",
    `F.grid_sample(image, grid.view(2, n // 4, -1, 2), align_corners=False)${channelsLast}`,
    ({ image, grid }, n) => gb.scope(() => gb.gridSample(image, grid.reshape([2, n >> 2, -1, 2]))),
  ],
  [
    "resize bicubic",
    `F.interpolate(image, n // 2, mode="bicubic")${channelsLast}`,
    ({ image }, n) => gb.resize(image, n >> 1, { mode: "bicubic" }),
  ],
  [
    "resize antialias",
    `F.interpolate(image, n // 12, mode="bilinear", antialias=True)${channelsLast}`,
    ({ image }, n) => gb.resize(image, Math.floor(n / 12), { mode: "bilinear", antialias: true }),
  ],
  ["crossEntropy", "F.cross_entropy(x, classes)", ({ x, classes }) => gb.crossEntropy(x, classes)],
  [
    "crossEntropy smoothed",
    "F.cross_entropy(x, classes, label_smoothing=0.1)",
    ({ x, classes }) => gb.crossEntropy(x, classes, { labelSmoothing: 0.1 }),
  ],
  ["klDiv", 'F.kl_div(x, u, reduction="sum")', ({ x, u }) => gb.klDiv(x, u, { reduction: "sum" })],
  ["solve", "torch.linalg.solve(positive, row)", ({ positive, row }) => linalg.solve(positive, row)],
  ["inv", "torch.linalg.inv(positive)", ({ positive }) => linalg.inv(positive)],
  ["inv batch", "torch.linalg.inv(stack)", ({ stack }) => linalg.inv(stack)],
  ["det", "torch.linalg.det(positive / n)", ({ positive }, n) => gb.scope(() => linalg.det(positive.div(n)))],
  ["cholesky", "torch.linalg.cholesky(positive)", ({ positive }) => linalg.cholesky(positive)],
  ["qr", "torch.linalg.qr(x).Q", ({ x }) => gb.scope(() => linalg.qr(x).q)],
  ["eigh", "torch.linalg.eigh(positive).eigenvalues", ({ positive }) => gb.scope(() => linalg.eigh(positive).values)],
  ["svd", "torch.linalg.svd(x, full_matrices=False).S", ({ x }) => gb.scope(() => linalg.svd(x).s)],
  ["lstsq", "torch.linalg.lstsq(tall, targets).solution", ({ tall, targets }) => linalg.lstsq(tall, targets)],
  [
    "pca",
    "torch.linalg.svd(tall - tall.mean(0), full_matrices=False).S[:2] ** 2 / (len(tall) - 1)",
    ({ tall }) => gb.scope(() => linalg.pca(tall, 2).variances),
  ],
  ["rfft", "torch.view_as_real(torch.fft.rfft(x))", ({ x }) => fft.rfft(x)],
  ["rfft vector", "torch.view_as_real(torch.fft.rfft(long))", ({ long }) => fft.rfft(long)],
  ["rfft of primes", "torch.view_as_real(torch.fft.rfft(prime))", ({ prime }) => fft.rfft(prime)],
  ["irfft", "torch.fft.irfft(torch.view_as_complex(bins))", ({ bins }) => fft.irfft(bins)],
  [
    "stft",
    "torch.view_as_real(torch.stft(long, n, window=row, return_complex=True))",
    ({ long, row }, n) => fft.stft(long, { size: n, window: row }),
  ],
  [
    "tensor from doubles",
    "torch.tensor(doubles(long), dtype=torch.float32, device=device)",
    (t) => fromDoubles(t.long),
  ],
  ["tensor from rows", "torch.from_numpy(np.stack(rows(x))).to(device)", ({ x }) => fromRows(x)],
  ...(["nearest", "bilinear"] as const).flatMap((mode) =>
    Object.entries({ image: 1, photo: 0 }).map(([input, halvings]): Op => [
      `resize ${mode} ${input}`,
      `F.interpolate(${input}, n >> ${halvings}, mode="${mode}")${channelsLast}`,
      (t, n) => gb.resize(t[input], n >> halvings, { mode }),
    ])
  ),
  [
    "im2col1d",
    "signal.unfold(1, 9, 1).transpose(2, 3).flatten(2).contiguous()",
    ({ signal }) => gb.im2col1d(signal, { kernelSize: 9 }),
  ],
  ["scatterAdd", "x.scatter_add(1, at, y)", ({ x, at, y }) => gb.scatterAdd(x, at, y, 1)],
  ["matmul i32", "whole.int() @ whole.int()", ({ whole }) => whole.matmul(whole)],
  ["matmul 3x3", "threes @ threes", ({ threes }) => threes.matmul(threes)],
  ["dot", "long @ long", ({ long }) => long.matmul(long)],
  ["mul column", "x * column", ({ x, column }) => x.mul(column)],
  ["mul column of short rows", "slim * scales", ({ slim, scales }) => slim.mul(scales)],
  ["groupNorm", `F.group_norm(maps, 32)${channelsLast}`, ({ maps }) => gb.groupNorm(maps, { groups: 32 })],
  ["huber", "F.huber_loss(x, y)", ({ x, y }) => gb.huber(x, y)],
  [
    "gather gradient",
    "gradient(lambda z: z.gather(1, at), x, y)",
    ({ x, at, y }) => gradient((z) => gb.gather(z, at, 1), x, y),
  ],
  [
    "cumprod gradient",
    "gradient(lambda z: z.cumprod(1), near1, y)",
    ({ near1, y }) => gradient((z) => gb.cumprod(z, 1), near1, y),
  ],
  [
    "grouped conv images' gradient",
    `gradient(lambda z: F.conv2d(z, grouped_kernel, padding=1, groups=32), maps, maps)${channelsLast}`,
    ({ maps, grouped_kernel }) => gradient((z) => convolveGroups(z, grouped_kernel), maps, maps),
  ],
  [
    "grouped conv kernel's gradient",
    "gradient(lambda z: F.conv2d(maps, z, padding=1, groups=32), grouped_kernel, maps).permute(2, 3, 1, 0)",
    ({ maps, grouped_kernel }) => gradient((z) => convolveGroups(maps, z), grouped_kernel, maps),
  ],
  ["ctc", ctc, ({ frames, words }) => gb.ctc(frames, words)],
];

export const singleOps: Workload[] = ops.flatMap(([name, python, call]) =>
  Object.entries({ small: 16, large: 1024 }).map(([size, n]): Workload => {
    const used = Object.entries(inputs).filter(([input]) => new RegExp(`\\b${input}\\b`).test(python));
    return {
      name: `${name}, ${size}`,
      kind: "expression",
      settings: { python, n },
      bytes: 0,
      isBrief: true,
      isRandom: name.startsWith("rand"),
      tensors: () => Object.fromEntries(used.map(([input, make]) => [input, make(n)])),
      build: (tensors) => () => call(tensors, n),
    };
  })
);
