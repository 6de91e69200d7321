// Layers and losses whose result for one sample depends on the others, or on how many there are.

import * as gb from "gabbro";
import { chooser } from "../support/random_model.ts";

type Mixer = (x: gb.Tensor) => gb.Tensor;

const rowsOf = (x: gb.Tensor): number => x.shape[0];

/** Scales the whole gradient to length 1, which no rank could do from its own rows. */
const unitGradient = gb.customOp({
  forward: (x: gb.Tensor) => x.mul(1),
  backward: (upstream) => [upstream.div(upstream.norm().add(1))],
});

const rounded = gb.customOp({ forward: (x: gb.Tensor) => x.mul(4).round().div(4), backward: (upstream) => [upstream] });

/** Each takes `[n, 4]` and gives the same. A rank makes the calls of these that mix nothing on its own rows. */
export const mixers: Record<string, Mixer> = {
  softmax: (x) => x.softmax(0).add(x.transpose().logSoftmax(-1).transpose()),
  order: (x) => gb.sort(x, { axis: 0 }).values.add(x.cumsum(0)).add(x.flip()).add(gb.roll(x, 1, 0)),
  mixup: (x) => x.add(x.take(gb.randPerm(rowsOf(x))).mul(gb.rand([rowsOf(x), 1]))),
  positions: (x) => x.mul(gb.arange(rowsOf(x)).unsqueeze(1).add(Math.log(rowsOf(x) + 1))),
  attention: (x) => gb.dropout(x.matmul(x.transpose()).softmax(), 0.2).matmul(x),
  "two views": (x) =>
    gb.sub(...gb.split(gb.dropout(gb.concat([x, x.tanh()]), 0.2), [rowsOf(x), rowsOf(x)]) as [never, never]),
  reshapes: (x) => x.reshape([4, -1]).softmax(0).reshape([-1, 4]).add(x.transpose().flatten().reshape([-1, 4])),
  neighbours: (x) => gb.pad(x.slice([1]).sub(x.slice([0], [-1])), [[1, 0], [0, 0]]).add(x.slice([0], [1])),
  extremes: (x) => x.sub(x.round().detach().add(x).sub(x.detach()).max(0)).add(x.logSumExp(0)).add(gb.median(x, 0)),
  sizes: (x) => x.sub(x.sum(0).div(Math.max(1, rowsOf(x) * (rowsOf(x) - 1)))).mul(Math.min(rowsOf(x), 3)),
  contractions: (x) => gb.einsum("ia,ja->ja", x, x.tanh()).add(x.matmul(gb.einsum("ia,ib->ab", x, x))).mul(0.1),
  squeezes: (x) => x.add(x.unsqueeze(1).squeeze().softmax(1)),
  "large integers": (x) => x.add(gb.mod(x.greater(0).cast("i64").mul(2 ** 30 + 1).sum(), 7).cast("f32").mul(0.1)),
  recomputed: gb.recompute((x) => x.softmax(0).mul(x.mean(0)).add(x.matmul(x.transpose()).tanh().matmul(x))),
  "custom ops": (x) => unitGradient(rounded(x)).add(unitGradient(x.mean(0))),
  "a loop over steps": (x) => gb.scan((h, v) => [h.add(v).tanh(), h], x.sum(1), x.transpose())[1].transpose(),
};

/** No rank can follow these call by call. */
export const wholeMixers: Record<string, Mixer> = {
  "a loop over samples": (x) => gb.scan((h, v) => [h.add(v).tanh(), h], gb.ones([4]), x)[1],
  "a loop of JavaScript": (x) => gb.concat(gb.split(x, Array(rowsOf(x)).fill(1)).map((row, i) => row.mul(i + 1))),
  "a guard": (x) => rowsOf(x) > 1 ? x.div(x.std(0).add(1)) : x,
  "a slope": (x) => gb.grad((x) => x.tanh().square().sum())(x),
};

/** In-batch negatives: each output should be nearer its own target than the others. */
export function infoNce(output: gb.Tensor, target: gb.Tensor): gb.Tensor {
  const logits = gb.normalize(output).matmul(gb.normalize(target).transpose()).mul(3);
  const labels = gb.arange(rowsOf(output));
  return gb.crossEntropy(logits, labels).add(gb.crossEntropy(logits.transpose(), labels));
}

/** One value for each sample. */
export function hardestNegative(output: gb.Tensor, target: gb.Tensor): gb.Tensor {
  const distances = gb.cdist(output, target, { p: 1 });
  return gb.diag(distances).sub(distances.add(gb.eye(rowsOf(output)).mul(9)).min(1)).softplus();
}

/** `axis` is one of those of `x`, which may be that of the samples. */
type Move = (x: gb.Tensor, axis: number) => gb.Tensor;

const at = <Item>(x: gb.Tensor, axis: number, item: Item, others: Item): Item[] =>
  x.shape.map((_, i) => i === axis ? item : others);
const last = (x: gb.Tensor): number => x.shape[x.shape.length - 1];
const keepDims = true;

const moves: Move[] = [
  (x) => x.transpose(),
  (x, axis) => x.transpose(x.shape.map((_, i) => (i + axis) % x.shape.length)),
  (x, axis) => x.reshape(x.shape.toReversed()).flip(axis),
  (x, axis) => axis > 0 ? x.flatten(axis - 1, axis).unsqueeze(axis) : x,
  (x, axis) => x.softmax(axis).add(x.cumsum(axis)).add(gb.normalize(x, { axis })),
  (x, axis) => gb.topK(x, 1, { axis }).values.add(gb.roll(x, 1, axis)),
  (x, axis) => x.sub(x.mean(axis, { keepDims })).add(x.variance(axis, { keepDims, correction: 0 })),
  (x, axis) => x.sum(axis, { keepDims }).div(x.shape[axis]).add(x.min(axis, { keepDims })),
  (x, axis) => gb.concat([x, x.sin()], axis),
  (x, axis) => gb.tile(x, at(x, axis, 2, 1)),
  (x, axis) => gb.repeat(x, 2, axis),
  (x, axis) => gb.pad(x, at(x, axis, [1, 0], [0, 0])),
  (x, axis) => x.slice(at(x, axis, 0, 0), x.shape, at(x, axis, 2, 1)),
  (x, axis) => x.take([0, -1], axis),
  (x, axis) => x.gather(x.argMax(axis, { keepDims }), axis),
  (x, axis) => gb.scatterAdd(x, gb.zeros([1, 1, 1], { dtype: "i32" }), x, axis),
  (x) => gb.layerNorm(x, { eps: 1 }).add(gb.tril(x)),
  (x) => gb.batchNorm(x, { eps: 1 }),
  (x) => gb.dropout(x, 0.3).add(gb.randn(x.shape)),
  (x) => x.matmul(x.transpose([0, 2, 1])).tanh(),
  (x) => gb.einsum("abc,adc->dbc", x, x.cos()).tanh(),
  (x, axis) => gb.attention(x.unsqueeze(axis), x.unsqueeze(axis), x.unsqueeze(axis), { causal: true }).squeeze(axis),
  (x) => gb.conv1d(x, gb.randn([2, last(x), 2]), { padding: "same" }),
  (x) => gb.crossEntropy(x, x.cos().argMax(-1)).add(x),
  (x) => gb.layers.activation({ activation: "softmax" }).apply(x),
];

/** A chain of ops on three axes, among which the samples wander. Each cell of its end reaches the result. */
export function randomMixer(seed: number): Mixer {
  const { below } = chooser(seed);
  const chain = Array.from({ length: 4 }, () => [moves[below(moves.length)], below(3)] as const);
  return (x) => {
    const cells = chain.reduce((y, [move, axis]) => move(y, axis), x.reshape([-1, 2, 2])).flatten();
    return x.mul(cells.mul(gb.arange(cells.size).sin()).mean().add(1));
  };
}
