// What export is tried on, both by the tests, which read the files back, and by tools/export_peer.ts.

import * as gb from "gabbro";
import { chooser, randomModel } from "./random_model.ts";
import { positionalStages, stages } from "./sequence_stages.ts";

const { layers } = gb, keep = { keepDims: true };
const sequence = { shape: ["batch", "steps", 4] }, image = { shape: ["batch", "height", "width", 4] };
const ids = { shape: ["batch", "steps"], dtype: "i32" };

/** Functions make their weights once, as a user's would. */
const made = new Map();
function weight(...shape) {
  if (!made.has(`${shape}`)) made.set(`${shape}`, gb.param(gb.randn(shape).mul(0.5)));
  return made.get(`${shape}`);
}

const unary = (names, prepare = (x) => x) => (x) => names.split(" ").map((name) => gb[name](prepare(x)));
const whole = (x) => x.mul(4).cast("i32");
const heads = (x, count = 2) => x.reshape([x.shape[0], x.shape[1], count, 4 / count]).transpose([0, 2, 1, 3]);
const lengthsOf = (x) => x.greater(0).any(2).sum(1);

/** Each takes sequences `[batch, steps, 4]`, and gives a list. */
const ofSequences = {
  activations: unary("relu leakyRelu sigmoid tanh silu softplus elu gelu hardSigmoid hardSwish mish"),
  settings: (
    x,
  ) => [x.gelu({ approximate: true }), x.leakyRelu(0.3), x.clamp(-1, 0.5), x.clamp(0), x.clamp(null, x.sin())],
  unary: unary("neg abs sign square exp expm1 sin cos erf floor ceil round trunc atan sinh cosh asinh"),
  positive: unary("sqrt rsqrt reciprocal log log1p log2 log10 acosh", (x) => x.abs().add(1.5)),
  bounded: unary("tan asin acos atanh log1p", (x) => x.sin().mul(0.9)),
  tiny: (x) => [x.mul(1e-9).log1p().mul(1e9), x.mul(1e-9).expm1().mul(1e9)],
  truth: unary("isNaN isInf isFinite logicalNot", (x) => x.log()),
  binary: (x) =>
    [
      "add sub mul maximum minimum atan2 logicalAnd logicalOr logicalXor",
      "equal notEqual less lessEqual greater greaterEqual",
    ].flatMap((names) => names.split(" ")).map((name) => gb[name](x.round(), x.flip(1).round())),
  quotients: (
    x,
  ) => [
    x.div(3),
    gb.div(2, x.exp()),
    x.abs().pow(x),
    x.pow(2),
    x.mod(0.75),
    x.floorDiv(-0.75),
    gb.where(x, 1, x.cos()),
  ],
  integers: (x) => {
    const a = whole(x), b = a.flip(2), bytes = a.cast("i8"), flags = x.greater(0), others = x.less(1);
    return [
      ...[
        a.add(b),
        a.mod(3),
        a.mod(-3),
        a.mod(b),
        a.floorDiv(b),
        a.div(2),
        a.pow(b.abs()),
        a.relu(),
        a.sign(),
        a.clamp(-2, 2),
      ],
      ...[bytes.mul(50), bytes.cast("u8").add(bytes), a.cast("i64").mul(2 ** 40), a.abs().neg(), a.sigmoid()],
      ...[flags.add(others), flags.mul(others), gb.where(flags, others, flags), flags.equal(others), flags.mul(2.5)],
    ];
  },
  halves: (x) => ["f16", "bf16"].map((dtype) => x.cast(dtype).flip(1).mul(2).max(1).cast("f32")),
  making: (x) => {
    const [n, steps] = x.shape;
    return [
      ...[
        gb.zeros([n, steps]),
        gb.ones([steps, 2], { dtype: "bool" }),
        gb.full([n], steps),
        gb.zerosLike(x),
        gb.onesLike(whole(x)),
      ],
      ...[
        gb.fullLike(x, 0.5),
        gb.eye(steps),
        gb.eye(n, steps),
        gb.linspace(-1, 1, steps),
        gb.tensor([[1, n], [steps, 2]]),
      ],
      ...[gb.arange(steps), gb.arange(steps - 1, -1, -1), gb.arange(1, steps + 4, 2), gb.arange(0.5, steps, 0.5)],
      ...[
        gb.tensor(x, { shape: [steps * n, 4] }),
        gb.tensor(Array.from({ length: steps }, (_, i) => 2 * i + n)),
        x.detach(),
        x.to("cpu"),
      ],
    ];
  },
  reshapes: (x) => {
    const [n, steps] = x.shape;
    return [
      ...[
        x.reshape([n, -1]),
        x.reshape([n * steps, 4]),
        x.reshape([steps, 2, n, 2]),
        x.reshape([2 * n, steps, 2]),
        x.flatten(),
      ],
      ...[x.flatten(1), x.transpose(), x.unsqueeze(-2).squeeze(2), x.mean(1, keep).broadcastTo([2, n, steps + 1, 4])],
    ];
  },
  slices: (x) => {
    const steps = x.shape[1];
    return [
      ...[
        x.slice([0, 1]),
        x.slice([0, -1]),
        x.slice([0, steps - 1], [null, steps]),
        x.slice([], [null, 7]),
        x.slice([], [], [1, 2, -1]),
      ],
      ...[
        x.slice([null, -3], [], [1, -2]),
        x.slice([null, 4], [null, 0], [1, -1]),
        x.flip([0, 2]),
        ...gb.split(x, [1, 3], -1),
      ],
      ...gb.split(x, [steps >> 1, steps - (steps >> 1)], 1),
    ];
  },
  joins: (x) => [
    ...[gb.concat([x, whole(x)], 1), gb.stack([x, x.neg()], -1), gb.tile(x, [2, 1, 2, 1]), x.repeat(3, 1), x.repeat(2)],
    ...[x.roll(3, 1), x.roll([1, -5], [0, 1]), x.roll(2), gb.pad(x, [[0, 1], [2, 0], [0, 0]], { value: 3 })],
    ...["replicate", "circular"].map((mode) => gb.pad(x, [[0, 0], [3, 2], [0, 1]], { mode })),
    gb.pad(x, [[0, 0], [0, 0], [3, 2]], { mode: "reflect" }),
  ],
  triangles: (x) => {
    const matrix = x.sum(0), vector = matrix.sum(1);
    return [
      x.tril(),
      x.triu(-1),
      whole(x).tril(1),
      x.greater(0).triu(),
      matrix.diag(),
      matrix.diag(-2),
      vector.diag(1),
      vector.diag(-1),
    ];
  },
  indexing: (x) => {
    const best = x.argMax(1, keep), order = x.argSort();
    return [
      ...[
        x.take(-1, 1),
        x.take([[0, 3]], 2),
        weight(4, 3).take(order),
        x.gather(best, 1),
        x.gather([[[1, 0]]], 2),
        gb.oneHot(order, 5),
      ],
      ...[undefined, "sum", "max", "min"].map((reduce) => gb.scatter(x, best, x.mean(1, keep), 1, { reduce })),
      ...[
        gb.scatterAdd(x, order.mod(2), x, 2),
        gb.scatter(x, [[[2]]], x.neg(), 2),
        gb.booleanMask(x.transpose(), [true, false, true, true]),
      ],
    ];
  },
  assign: (x) => {
    const [n, steps] = x.shape, cache = gb.zeros([n, steps + 3, 4]), rows = gb.ones(cache.shape), before = cache.add(1);
    cache.assign(x, { axis: 1, start: 2 });
    rows.assign(x, { axis: 1, start: gb.arange(n).mod(3) });
    return [before, cache, rows, x.neg().assign(x.sin())];
  },
  reductions: (x) =>
    "sum mean max min prod logSumExp variance std norm any all median".split(" ")
      .flatMap((name) => [gb[name](x.sin(), 1), gb[name](x.sin(), [0, -1], keep), gb[name](x.sin())]),
  integerReductions: (x) =>
    ["sum", "mean", "max", "argMin"].flatMap((name) => [whole(x), x.greater(0)].map((y) => gb[name](y, 1))),
  orders: (x) => [
    ...[
      x.argMax(),
      x.argMin(-1, keep),
      x.cumsum(1),
      whole(x).cumsum(),
      x.sin().cumprod(1),
      x.quantile([0.25, 0.75, 1], 1),
      x.quantile(0.9, 2),
    ],
    ...[x.round().sort({ axis: 1 }), x.round().topK(2), whole(x).topK(1, { axis: 0, largest: false })].flatMap(
      Object.values,
    ),
    x.round().argSort({ axis: 1, descending: true }),
    gb.searchSorted(x.flatten().round().sort().values, x.round()),
    gb.searchSorted(x.round().sort().values, x.round(), { side: "right" }),
  ],
  norms: (x) => {
    const settings = { weight: weight(4), bias: weight(4).sin() },
      statistics = { runningMean: weight(4), runningVar: weight(4).exp() };
    return [
      ...[
        x.softmax(),
        x.logSoftmax(1),
        gb.layerNorm(x),
        gb.layerNorm(x, settings),
        gb.rmsNorm(x, { weight: weight(4) }),
      ],
      ...[
        gb.batchNorm(x, { ...settings, ...statistics }),
        gb.batchNorm(x, { eps: 0.1 }),
        gb.groupNorm(x, { groups: 2, eps: 0.1, ...settings }),
      ],
      ...[
        gb.normalize(x),
        x.norm(1, { p: 3 }),
        x.norm(1, { p: Infinity }),
        gb.cosineSimilarity(x, weight(4)),
        gb.cdist(x, weight(5, 4)),
      ],
    ];
  },
  products: (x) => [
    ...[
      x.matmul(weight(4, 3)),
      x.matmul(weight(4)),
      x.matmul(x.transpose([0, 2, 1])),
      whole(x).matmul(whole(weight(4, 3))),
    ],
    ...[
      gb.linear(x, weight(4, 4), weight(4)),
      gb.einsum("bqd,bKd->bqK", x, x),
      gb.einsum("...i,ii,...j", x, weight(4, 4), x.mean(1, keep)),
    ],
    ...[
      gb.linalg.det(x.reshape([-1, 2, 2])),
      gb.expertMatmul(x.flatten(0, 1), weight(4, 4, 3), x.flatten(0, 1).topK(2).indices),
    ],
  ],
  attention: (x) => {
    const q = heads(x), k = heads(gb.concat([x.cos(), x], 1)), shared = k.slice([], [null, 1]), lengths = lengthsOf(x);
    return [
      ...[{}, { causal: true }, { window: 3, softcap: 2 }, { window: 2, causal: false, scale: 0.3 }, {
        lengths,
        causal: true,
      }]
        .map((options) => gb.attention(q, k, k, options)),
      ...[
        gb.attention(k, q, q, { causal: true }),
        gb.attention(q, shared, shared),
        gb.attention(q, k, k, { lengths, starts: lengths }),
      ],
      ...[x.greater(0).any(2), x.sum(2)].map((mask) => gb.attention(q, q, q, { mask: mask.unsqueeze(1).unsqueeze(1) })),
    ];
  },
  positions: (x) => [
    ...[false, true].map((interleaved) => gb.rope(heads(x, 1), gb.arange(x.shape[1]), { interleaved })),
    gb.relPosBias(x.mean(1, keep).add(weight(6, 4)), weight(3, 4), weight(5, 4)),
  ],
  losses: (x) => {
    const shares = x.flip(1).softmax(), labels = x.flip(1).argMax(2);
    return [
      ...["mse", "mae", "huber", "binaryCrossEntropy", "klDiv", "crossEntropy"].map((name) => gb[name](x, shares)),
      ...[
        gb.crossEntropy(x, labels, { labelSmoothing: 0.1, ignoreIndex: 2, reduction: "none" }),
        gb.crossEntropy(x, labels),
      ],
    ];
  },
  fourier: (x) => {
    const signals = gb.concat([x, x, x.cos()], 1).flatten(1), spectra = gb.fft.rfft(x);
    return [
      spectra,
      gb.fft.irfft(spectra),
      gb.fft.irfft(spectra, 5),
      gb.fft.stft(signals, { size: 8, hop: 3, window: weight(6) }),
    ];
  },
  scan: (x) => {
    const matrix = weight(4, 4);
    const step = ({ state, count }, row) => {
      const next = row.matmul(matrix).add(state.reshape([2 * x.shape[0], 2]).reshape(state.shape)).div(x.shape[1])
        .tanh();
      const [inner] = gb.scan((sum, column) => [sum.add(column).sin(), null], gb.zeros([x.shape[0]]), next.transpose());
      return [{ state: next, count: count.add(1) }, [next, inner, row]];
    };
    const start = { state: gb.zeros([x.shape[0], 4]), count: gb.tensor(0, { dtype: "i32" }) };
    const [{ state, count }, ys] = gb.scan(step, start, x.transpose([1, 0, 2]));
    return [state, count, ...ys];
  },
  gradient: (x) => [gb.grad((x) => x.matmul(weight(4, 3)).tanh().square().mean())(x)],
  windowsOfSteps: (x) => [
    gb.maxPool2d(x.unsqueeze(1), { poolSize: [1, 3], stride: [2, 2], padding: "same" }),
    gb.im2col1d(x, { kernelSize: 3, stride: 2, dilation: 2, padding: "same" }),
    gb.im2col1d(x, { kernelSize: 2, padding: 1 }),
    gb.conv1d(x, weight(3, 2, 6), { groups: 2, stride: 3, padding: "same" }),
  ],
  arithmeticOfSizes: (x) => {
    const [n, steps] = x.shape;
    return [
      ...[
        steps,
        n * steps,
        1 / steps,
        Math.sqrt(4 * steps),
        steps ** -0.5,
        Math.log(steps + 1),
        n / steps,
        n + steps,
        steps ** 0.3,
      ],
      ...[
        Math.min(steps, 300),
        Math.max(steps - 1, 1),
        Math.ceil(steps / 100),
        steps % 3,
        steps > 50 ? 0.25 : 0.5,
        Math.floor(steps * 0.75),
      ],
    ].map((number) => x.mul(number));
  },
  paddedToMultiple: (x) => {
    const spare = (8 - x.shape[1] % 8) % 8, padded = spare > 0 ? gb.pad(x, [[0, 0], [0, spare], [0, 0]]) : x;
    return [padded.reshape([x.shape[0], padded.shape[1] / 8, 32])];
  },
};

const windows = [
  { padding: "same" },
  { stride: 2, padding: "same" },
  { stride: [4, 1], padding: "same" },
  { stride: 2, dilation: 2, padding: "same" },
  { stride: [1, 2], padding: [[2, 1], [1, 1]] },
  { stride: 1, dilation: 3, padding: 3 },
];

/** Each takes images `[batch, height, width, 4]`. */
const ofImages = {
  convolutions: (x) => windows.map((options) => gb.conv2d(x, weight(3, 2, 2, 4), { ...options, groups: 2 })),
  transposed: (x) =>
    [{ stride: 2 }, { stride: [3, 4], padding: "same" }, {
      stride: 2,
      padding: [1, 0],
      outputPadding: 1,
      dilation: 2,
      groups: 2,
    }, { outputPadding: 2 }]
      .map((options) => gb.convTranspose2d(x, weight(3, 2, 2, 4), options)),
  pools: (x) =>
    windows.flatMap((options) =>
      [gb.maxPool2d, gb.avgPool2d].map((pool) => pool(x, { poolSize: 3, stride: 1, ...options }))
    ),
  countedPadding: (x) => [
    gb.avgPool2d(x, { poolSize: 3, stride: 2, padding: "same", countPadding: true }),
    gb.avgPool2d(x, { padding: 1, countPadding: false }),
    gb.maxPool2d(gb.pad(x.sub(3), [[0, 0], [1, 1], [1, 1], [0, 0]])),
  ],
  volumes: (x) => {
    const volumes = gb.stack([x, x.sin(), x.cos()], 2), options = { stride: 2, padding: "same" };
    return [
      gb.conv3d(volumes, weight(2, 3, 2, 4, 3), options),
      gb.maxPool3d(volumes, options),
      gb.avgPool3d(volumes, options),
    ];
  },
  resizing: (x) => {
    const modes = ["bilinear", "bicubic"].flatMap((
      mode,
    ) => [{ mode }, { mode, alignCorners: true }, { mode, antialias: true }]);
    const [, height, width] = x.shape, sizes = [[3 * height, 2 * width], [Math.ceil(height / 3), width + 1]];
    return [
      gb.resize(x, [5, 6]),
      ...[{}, ...modes].flatMap((options) => sizes.map((size) => gb.resize(x, size, options))),
    ];
  },
  sampling: (x) =>
    [{}, { padding: "border", alignCorners: true }, { mode: "nearest", padding: "reflection" }, {
      mode: "bicubic",
      padding: "border",
    }]
      .map((options) => gb.gridSample(x, x.slice([0, 0, 0, 2]).add(0.123), options)),
};

const chain = (inputShape, ...rest) =>
  gb.sequential([layers.activation({ activation: "linear", inputShape }), ...rest]);
const words = (...rest) =>
  gb.sequential([layers.embedding({ inputDim: 4, outputDim: 4, maskZero: true, inputShape: [null] }), ...rest]);

const models = {
  perceptron: () =>
    chain(
      [5],
      layers.normalization({ mean: 1, variance: 2 }),
      layers.dense({ units: 8, activation: "relu" }),
      layers.batchNorm(),
      layers.dropout({ rate: 0.5 }),
      layers.dense({ units: 3, activation: "softmax" }),
    ),
  convolutional: () =>
    chain(
      [9, 8, 3],
      layers.rescaling({ scale: 0.5, offset: 1 }),
      layers.randomFlip(),
      layers.randomRotation({ factor: 0.1 }),
      layers.randomColor({ brightness: 0.2 }),
      layers.randomCrop({ height: 8, width: 8 }),
      layers.conv2d({ filters: 4, kernelSize: 3, activation: "relu" }),
      layers.maxPool2d(),
      layers.flatten(),
      layers.reshape({ targetShape: [-1, 6] }),
    ),
  residual: () => {
    const pixels = gb.input({ shape: [null, null, 3], name: "pixels" }),
      same = { filters: 4, kernelSize: 3, padding: "same" };
    const run = (x, ...all) => all.reduce((y, layer) => layer.apply(y), x);
    const stem = run(
      pixels,
      layers.conv2d({ ...same, strides: 2 }),
      layers.batchNorm(),
      layers.activation({ activation: "relu" }),
    );
    const branch = run(stem, layers.separableConv2d(same), layers.depthwiseConv2d({ kernelSize: 2, padding: "same" }));
    const joined = layers.concatenate().apply([
      layers.add().apply([stem, branch]),
      layers.multiply().apply([stem, branch]),
    ]);
    const large = run(
      joined,
      layers.avgPool2d({ padding: "same" }),
      layers.upsampling2d(),
      layers.convTranspose2d({ ...same, strides: 2 }),
    );
    const pooled = [layers.globalAvgPool2d({ name: "mean" }), layers.globalMaxPool2d({ name: "most" })].map((layer) =>
      layer.apply(large)
    );
    return gb.model({ inputs: pixels, outputs: pooled });
  },
  volumetric: () =>
    chain(
      [null, 3, 3, 2],
      layers.conv3d({ filters: 4, kernelSize: 2, padding: "same" }),
      layers.groupNorm({ groups: 2 }),
    ),
  recurrent: () =>
    chain(
      [null, 4],
      ...[layers.lstm, layers.gru, layers.simpleRnn].map((layer) => layer({ units: 3, returnSequences: true })),
      layers.simpleRnn({ units: 2, activation: gb.sin }),
    ),
  translator: () => {
    const [source, target] = ["source", "target"].map((name) =>
      gb.input({ shape: [null], name, dtype: name === "source" ? "i64" : "f32" })
    );
    const embed = layers.embedding({ inputDim: 4, outputDim: 4, maskZero: true });
    const [memory, ...states] = layers.lstm({ units: 4, returnSequences: true, returnState: true }).apply(
      embed.apply(source),
    );
    const decoded = layers.lstm({ units: 4, returnSequences: true }).apply([embed.apply(target), ...states]);
    const attended = layers.multiHeadAttention({ numHeads: 2, keyDim: 2, causal: true }).apply([decoded, memory]);
    return gb.model({ inputs: [source, target], outputs: [layers.globalMaxPool1d().apply(attended), states[1]] });
  },
  encoder: () =>
    words(
      layers.positionEmbedding({ maxLength: 80 }),
      layers.transformerBlock({ numHeads: 2 }),
      layers.globalAvgPool1d(),
    ),
  decoder: () =>
    chain(
      [null, 4],
      layers.positionEmbedding({ maxLength: 80 }),
      layers.transformerBlock({ numHeads: 2, causal: true }),
      layers.rmsNorm(),
    ),
  masking: () => chain([null, 4], layers.masking(), layers.bidirectional({ layer: layers.lstm({ units: 3 }) })),
};

function quantized() {
  const matrix = gb.randn([4, 256]),
    all = ["q8_0", "q4_0", "q5_0", "iq4_nl", "q4_k", "q6_k"].map((format) => gb.quantize(matrix, format));
  const experts = gb.quantize(gb.randn([4, 3, 256]), "q8_0");
  return ({ x }) => [
    ...all.flatMap((w) => [gb.linear(gb.take(w, x), w), w.dequantize()]),
    gb.expertMatmul(gb.take(all[0], x.flatten()), experts, x.reshape([-1, 1])),
  ];
}

export interface ExportCase {
  make(): unknown;
  inputs?: Record<string, unknown>;
  /** Of an output's largest element. */
  tolerance?: number;
}

const mapped = (table, make) => Object.fromEntries(Object.entries(table).map(([name, each]) => [name, make(each)]));

export const exportCases: Record<string, ExportCase> = {
  ...mapped(ofSequences, (fn) => ({ make: () => ({ x }) => fn(x), inputs: { x: sequence } })),
  ...mapped(ofImages, (fn) => ({ make: () => ({ x }) => fn(x), inputs: { x: image } })),
  ...mapped(models, (make) => ({ make })),
  // Gabbro may round the other factor of such a product to 8 bits.
  quantized: { make: quantized, inputs: { x: ids }, tolerance: 1e-2 },
};

/** A model of stages that take sequences, with or without a padding mask. */
export function stageCase(names: string[], isMasked: boolean, seed: number): ExportCase {
  const { pick } = chooser(seed), all = { ...stages, ...positionalStages };
  const own = () => names.map((name) => all[name]((items) => pick(...items)));
  return { make: () => chain([null, 4], ...isMasked ? [layers.masking()] : [], ...own()) };
}

export const stageNames = Object.keys({ ...stages, ...positionalStages });

export const randomCase = (seed: number): ExportCase => ({ make: () => randomModel(chooser(seed)) });

const dtypes = ["f32", "f32", "f16", "bf16", "i32", "i64", "i8", "u8", "bool"];

/** Each takes and gives a tensor of rank 3. On small whole numbers all are exact, whatever the dtype. */
const exactSteps = [
  (x, _, { pick }) => x.transpose(pick([0, 2, 1], [1, 0, 2], [2, 0, 1], [1, 2, 0])),
  (x, _, { pick }) => x.transpose(pick([0, 2, 1], [2, 1, 0])).add(x.sum().mod(3)),
  (x, _, { pick }) => x.cast("i32").clamp(-9, 9).cast(pick(...dtypes)),
  (x, axis, { pick }) => gb[pick("add", "mul", "maximum", "less", "logicalXor")](x, x.flip(axis)),
  (x, axis, { pick }) => gb[pick("add", "minimum")](x[pick("max", "min", "sum", "any")](axis, keep), x),
  (x, axis, { pick }) => x[pick("max", "sum", "argMax", "argMin")](axis).unsqueeze(pick(0, 1, 2)),
  (x, axis) => gb.where(x.greater(0), x, x.roll(1, axis)),
  (x, axis) => x.add(gb.arange(x.shape[axis]).mod(4).reshape([1, 1, 1].with(axis, -1))),
  (x, axis) => gb.concat([x, x.relu()], axis),
  (x, axis, { pick }) =>
    gb.pad(x, x.shape.map((_, each) => each === axis ? [1, 2] : [0, 0]), pick({ value: 1 }, { mode: "circular" })),
  (x, axis, { pick }) => x.slice([], [], [1, 1, 1].with(axis, pick(2, -1, -3))),
  (x, axis, { pick }) =>
    pick(() => x.sort({ axis }).values, () => x.argSort({ axis, descending: true }), () => x.cumsum(axis))(),
  (x, axis) => x.gather(x.argMax(axis, keep), axis),
  (x, axis) => gb.scatter(x, x.argMin(axis, keep), x.max(axis, keep), axis),
  (x, _, { pick }) => x.reshape(pick([x.shape[0] * x.shape[1], 1, x.shape[2]], [x.shape[2], x.shape[0], -1])),
  (x, axis, { pick }) => pick(() => x.tril(), () => gb.tile(x, [1, 1, 1].with(axis, 2)), () => x.repeat(2, axis))(),
  (x) => gb.maxPool2d(x.cast("f32").unsqueeze(3), { padding: "same" }).squeeze(3),
];

/** A random function of sequences, through any dtypes and layouts. It gives what each step made. */
export function programCase(seed: number): ExportCase {
  return {
    inputs: { x: sequence },
    make: () => ({ x }) => {
      const choose = chooser(seed), outputs = [];
      let y = x.mul(2).round().cast("i32").cast(choose.pick(...dtypes));
      for (let step = 0; step < 6; step++) {
        y = choose.pick(...exactSteps)(y, choose.below(3), choose);
        // Sums in 16 bits are exact only while they are small.
        if (/f16/.test(y.dtype)) y = y.clamp(-9, 9);
        if (step % 3 === 2) outputs.push(y.dtype === "bf16" ? y.cast("f32") : y);
      }
      return outputs;
    },
  };
}

/** Sizes of the batch and of the further free axes. Export traces few of them. */
const usualSizes = [[1, 1, 1], [1, 10, 9], [2, 2, 3], [6, 19, 14], [9, 75, 12]];

/** The model with weights that are all unlike each other, as a trained one's are. */
export function built({ make }: ExportCase) {
  gb.seed(1);
  const model = make();
  const weights = model instanceof gb.Layer ? Object.values(model.weights()) : [];
  for (const each of weights) each.assign(each.add(gb.rand(each.shape).mul(0.2)));
  return model;
}

/** Inputs like those that a file declares, with padding here and there, and what Gabbro makes of them. */
export function* examples(model, infos, sizeSets = usualSizes) {
  const axes = [...new Set(infos.flatMap(({ shape }) => shape).filter((size) => typeof size === "string"))];
  for (const sizes of sizeSets) {
    const inputs = Object.fromEntries(infos.map(({ name, shape, dtype }) => {
      const own = shape.map((size) => typeof size === "string" ? sizes[axes.indexOf(size)] : size);
      if (dtype !== "f32" || name === "target") return [name, gb.randInt(0, 4, own, { dtype })];
      return [name, gb.randn(own).mul(own.length === 3 ? gb.rand(own.with(2, 1)).greater(0.3) : 1)];
    }));
    const given = Object.values(inputs);
    try {
      const outputs = model instanceof gb.Layer ? model.apply(given.length > 1 ? given : given[0]) : model(inputs);
      yield { inputs, outputs: [outputs].flat().map((y) => gb.withMask(y, null)) };
    } catch (error) {
      // A window may not fit the shortest sequences.
      if (sizes[1] > 2) throw error;
    }
  }
}
