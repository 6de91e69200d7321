// Steps of a model that take padded sequences `[n, steps, 4]` to others, for the property tests of padding.

import * as gb from "gabbro";

export const width = 4;

/** One's own layer, which knows nothing of masks. */
export class Own extends gb.Layer {
  constructor(compute, inner = []) {
    super("Own");
    Object.assign(this, { compute, inner });
  }
  build() {
    this.matrix = this.addWeight("matrix", [width, width]);
    this.table = this.addWeight("table", [512, width]);
  }
  forward(x) {
    return this.compute(x, this);
  }
}

const { layers } = gb;
const own = (compute, inner) => () => new Own(compute, inner?.());
const keep = { keepDims: true };
const heads = (x) => x.reshape([x.shape[0], -1, 2, 2]).transpose([0, 2, 1, 3]);
const joined = (x) => x.transpose([0, 2, 1, 3]).reshape([x.shape[0], -1, width]);
const window = (pick) => ({ stride: pick([1, 1, 2, 3]), padding: pick(["same", "same", "valid", 1, [[1, 0]]]) });
const asImage = (fn) => own((x, layer) => fn(x.unsqueeze(2), layer).squeeze(2));

const centre = gb.customOp({ forward: (x) => x.sub(x.mean(1, keep)), backward: (g) => [g.sub(g.mean(1, keep))] });

/** Each makes a layer, given a function that picks from a list. */
export const stages = {
  dense: () => layers.dense({ units: width, activation: "tanh" }),
  batchNorm: () => layers.batchNorm(),
  layerNorm: () => layers.layerNorm({ eps: 0.1 }),
  dropout: () => layers.dropout({ rate: 0.3 }),
  conv1d: (pick) => layers.conv1d({ filters: width, kernelSize: pick([1, 2, 3, 4]), ...window(pick) }),
  causal: (pick) => layers.conv1d({ filters: width, kernelSize: 3, dilation: pick([1, 2]), padding: "causal" }),
  maxPool1d: (pick) => layers.maxPool1d({ poolSize: pick([2, 3]), ...window(pick) }),
  avgPool1d: (pick) => layers.avgPool1d({ poolSize: pick([2, 3]), ...window(pick) }),
  upsampling1d: (pick) => layers.upsampling1d({ interpolation: pick(["nearest", "bilinear"]) }),
  lstm: () => layers.lstm({ units: width, returnSequences: true }),
  simpleRnn: () => layers.simpleRnn({ units: width, returnSequences: true, dropout: 0.2, recurrentDropout: 0.3 }),
  droppedGru: () => layers.gru({ units: width, returnSequences: true, dropout: 0.2, recurrentDropout: 0.3 }),
  bidirectional: () => layers.bidirectional({ layer: layers.gru({ units: width / 2, returnSequences: true }) }),
  selfAttention: (pick) => layers.multiHeadAttention({ numHeads: 2, keyDim: 3, causal: pick([true, false]) }),
  groupNormLayer: () => layers.groupNorm({ groups: 2, eps: 0.1 }),
  positionEmbedding: () => layers.positionEmbedding({ maxLength: 512 }),
  transformerBlock: (pick) =>
    layers.transformerBlock({ numHeads: 2, causal: pick([true, false]), dropout: 0.2, eps: 0.1 }),
  timeDistributed: () =>
    layers.timeDistributed({
      layer: gb.sequential([
        layers.reshape({ targetShape: [2, 1, 2] }),
        layers.separableConv2d({ filters: 2, kernelSize: 2, padding: "same" }),
        layers.batchNorm({ eps: 0.1 }),
        layers.dropout({ rate: 0.2 }),
        layers.flatten(),
      ]),
    }),
  lambda: () => layers.lambda((x) => x.sub(x.mean(1, keep))),
  regroup: () => gb.sequential([layers.reshape({ targetShape: [-1, 2] }), layers.dense({ units: width })]),
  crossAttention: own(
    (x, { inner: [attend, shrink] }) => attend.apply([x, shrink.apply(x)]),
    () => [layers.multiHeadAttention({ numHeads: 1, keyDim: 2 }), layers.avgPool1d({ padding: "same" })],
  ),
  learnedQueries: own(
    (x, { table, inner: [attend] }) => attend.apply([table.slice([0], [9]).broadcastTo([x.shape[0], 9, width]), x]),
    () => [layers.multiHeadAttention({ numHeads: 1, keyDim: 2 })],
  ),
  causalCache: own((x) => {
    const both = heads(gb.concat([x.cos(), x], 1));
    return joined(gb.attention(heads(x), both, both, { causal: true }));
  }),
  droppedAttention: (pick) =>
    layers.multiHeadAttention({ numHeads: 2, keyDim: 3, causal: pick([true, false]), dropout: 0.3 }),
  localAttention: (pick) => {
    const options = { window: pick([1, 2, 3]), causal: pick([true, false]), softcap: 2 };
    return new Own((x) => {
      const both = heads(gb.concat([x.cos(), x], 1)), mask = gb.tensor([0.5, -1]).reshape([2, 1, 1]);
      return joined(gb.attention(heads(x), both, both, { ...options, mask }));
    });
  },
  writtenAttention: own((x, { matrix }) => {
    const q = heads(x.matmul(matrix)), k = heads(x);
    return joined(gb.dropout(q.matmul(k.transpose([0, 1, 3, 2])).softmax(), 0).matmul(k));
  }),
  centred: own((x) => x.sub(x.mean(1, keep)).div(x.variance(1, { ...keep, correction: 0 }).add(0.5).sqrt())),
  extremes: own((x) => x.add(x.max(1, keep)).sub(x.min([1, 2], keep)).add(x.logSumExp(1, keep)).tanh()),
  unitLength: own((x) => x.add(0.01).div(x.add(0.01).square().sum(-1, keep).sqrt())),
  logarithm: own((x) => x.square().add(x.square().mean(-1, keep)).add(0.1).log()),
  softmaxOfSteps: own((x) => x.softmax(1).add(x.transpose([0, 2, 1]).logSoftmax().transpose([0, 2, 1]).mul(0.1))),
  runningSum: own((x) => x.flip(1).cumsum(1).flip(1).sin()),
  gram: own((x) => x.matmul(x.transpose([0, 2, 1]).matmul(x).mul(0.1)).tanh()),
  flatRows: own((x, { matrix }) => x.reshape([-1, width]).matmul(matrix).reshape(x.shape)),
  timeMajor: own((x) =>
    gb.stack(gb.split(x.transpose([1, 0, 2]), [2, 2], 2), 0).transpose([2, 1, 0, 3]).reshape(x.shape)
  ),
  ends: own((x) => x.add(x.slice([0, 0], [null, 1])).mul(x.take(-1, 1).unsqueeze(1).cos())),
  shifted: own((x) => gb.pad(x, [[0, 0], [1, 0], [0, 0]]).slice([], [null, -1]).cos()),
  prefixed: own((x, { table }) => gb.concat([table.slice([0], [1]).broadcastTo([x.shape[0], 1, width]), x], 1)),
  ownConvolution: own((x, { table }) =>
    gb.conv1d(gb.pad(x, [[0, 0], [1, 1], [0, 0]]), table.slice([0], [12]).reshape([3, width, width]))
  ),
  windows: own((x) => gb.im2col1d(x, { kernelSize: 2, padding: "same" }).slice([0, 0, 2], [null, null, 6])),
  groupNorm: own((x) => gb.groupNorm(x, { groups: 2, eps: 0.1 })),
  largest: own((x) => x.add(gb.topK(x.transpose([0, 2, 1]), 1).values.mean(2).unsqueeze(1))),
  smallest: own((x) => x.add(gb.topK(x, 1, { axis: 1, largest: false }).values)),
  angles: own((x) =>
    gb.atan2(gb.asin(x.tanh().mul(0.9)), gb.cosh(x.sin())).add(gb.mish(gb.reciprocal(x.square().add(1))))
  ),
  lengths: own((x) => x.div(gb.norm(x, 1, keep).add(1)).add(gb.norm(x, -1, keep))),
  products: own((x) => gb.cumprod(x.mul(0.3).cos(), 1).add(gb.prod(x.mul(0.2).cos(), 1, keep))),
  directions: own((x) =>
    gb.normalize(x.add(0.01), { axis: 1, eps: 0.1 }).add(gb.cosineSimilarity(x.cos(), x.add(3)).unsqueeze(2))
  ),
  distances: own((x) => gb.cdist(x, x.add(1)).neg().softmax().matmul(x)),
  spreads: own((x) =>
    x.add(gb.std(x.add(gb.arange(width)), [1, 2], keep)).add(gb.any(x.greater(1), 1, keep)).add(
      gb.all(x.less(1), 1, keep),
    )
  ),
  middles: own((x) =>
    gb.roll(x, 1, 2).add(gb.median(x.add(gb.arange(0, 400, 100)), 2, keep).sub(150)).add(gb.zerosLike(x))
  ),
  sorted: own((x) => gb.sort(x, { axis: 1 }).values.cumsum(1).sin().sum(1, keep).add(x)),
  bicubic: asImage((x) => gb.resize(x, [2 * x.shape[1], 1], { mode: "bicubic" })),
  batchHalves: own((x) => gb.concat(gb.split(x, [1, x.shape[0] - 1]).map((half) => half.sin()))),
  imagePool: asImage((x) => gb.avgPool2d(x, { poolSize: [3, 2], stride: [2, 1], padding: "same" })),
  transposed: asImage((x, { table }) =>
    gb.convTranspose2d(x, table.slice([0], [12]).reshape([3, 1, width, width]), { stride: [2, 1] })
  ),
  einsum: own((x) => gb.einsum("bqk,bkd->bqd", gb.einsum("bqd,bkd->bqk", x, x).softmax(), x)),
  repeated: own((x) => gb.tile(gb.repeat(x.slice([0, 0, 0], [null, null, 1]), 2, 2), [2]).add(x)),
  stretched: own((x) => gb.repeat(x, 2, 1)),
  beams: own(
    (x, { inner: [read] }) => read.apply(gb.repeat(x, 2, 0)).take(gb.arange(x.shape[0]).mul(2)),
    () => [layers.bidirectional({ layer: layers.gru({ units: width / 2, returnSequences: true }) })],
  ),
  eachStepAlone: own(
    (x, { inner: [read] }) => read.apply(x.reshape([-1, 2, 2])).reshape(x.shape),
    () => [layers.lstm({ units: width })],
  ),
  withFeature: own((x) => gb.concat([x.mean(2, keep), gb.ones([...x.shape.slice(0, 2), 3])], 2).cumsum(1).sin()),
  withConstant: own((x) => gb.stack([x, gb.ones(x.shape)]).mean(0)),
  routed: own((x) => {
    const rows = x.reshape([-1, width]), order = gb.arange(rows.shape[0]).flip();
    return rows.take(order).tanh().take(order).reshape(x.shape);
  }),
  shares: own((x) => x.square().add(0.1).div(x.square().add(0.1).sum(1, keep))),
  customOp: own((x) => centre(x)),
  recomputed: own((x, { matrix }) => gb.recompute((x) => x.matmul(matrix).sub(x.mean(1, keep)))(x)),
};

/** These count positions from the start of the tensor, so their padding must follow the real steps. */
export const positionalStages = {
  positions: own((x, { table }) => x.add(table.slice([0], [x.shape[1]]))),
  rope: own((x) => gb.rope(x, gb.arange(x.shape[1]))),
  everyOther: own((x) => x.slice([], [], [1, 2])),
};
