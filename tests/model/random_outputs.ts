// Random ways to end a model, each of a kind that is known by construction. Every one gives `[n, classes]`.

import * as gb from "gabbro";

export const classes = 4, features = 5;

export type Pick = <Item>(items: readonly Item[]) => Item;

export function picker(seed: number): Pick {
  let state = Math.imul(seed + 1, 2654435761);
  return (items) => {
    state = Math.imul(state ^ state >>> 15, 1664525) + 1013904223;
    return items[(state >>> 8) % items.length];
  };
}

export type Kind = "distribution" | "probabilities" | "logs" | "logits" | "unclear";

const rows = { keepDims: true };
const same = gb.customOp({ forward: (x: gb.Tensor) => x.mul(1), backward: (g) => [g] });
const column = (x: gb.Tensor, at: number) => x.slice([0, at], [null, at + 1]);
const asImage = (parts: gb.Tensor[]) => gb.stack(parts, 1).reshape([-1, 2, 2, classes]);

/** Ops that leave every kind as it is. */
const neutral: ((x: gb.Tensor) => gb.Tensor)[] = [
  (x) => x.reshape([-1, 2, 2]).reshape([-1, classes]),
  (x) => x.unsqueeze(1).squeeze(1),
  (x) => x.transpose().transpose(),
  (x) => x.flip(1),
  (x) => gb.repeat(x.unsqueeze(1), 2, 1).mean(1),
  (x) => x.take([2, 0, 3, 1], 1),
  (x) => gb.concat(gb.split(x, [1, 3], 1).reverse(), 1),
  (x) => x.unsqueeze(1).broadcastTo([x.shape[0], 3, classes]).slice([0, 2]).squeeze(1),
  (x) => gb.stack([x, x], 2).max(2),
  (x) => gb.where(x.greater(0.3), x, x.reshape(x.shape)),
  (x) => gb.layers.dropout({ rate: 0.5 }).apply(x, { training: false }),
  (x) => gb.sequential([gb.layers.flatten()]).apply(x),
  same,
  gb.recompute((x) => x.flip(1)),
];

export class RandomOutput extends gb.Layer {
  heads = Array.from({ length: 3 }, () => gb.layers.dense({ units: classes }));
  after = gb.layers.dense({ units: classes });
  share!: gb.Tensor;

  constructor(readonly options: { seed: number; kind: Kind }) {
    super("RandomOutput", options);
  }

  override build(shape: gb.Shape) {
    this.share = this.addWeight("share", [3], { initializer: (size) => gb.randn(size) });
    for (const head of this.heads) head.apply(gb.zeros(shape));
    this.after.apply(gb.zeros([1, classes]));
  }

  forward(x: gb.Tensor): gb.Tensor {
    const pick = picker(this.options.seed), z = () => pick(this.heads).apply(x);
    const gate = () => pick([() => column(z(), 0).sigmoid(), () => this.share.slice([0], [1]).sigmoid()])();
    const shares = () =>
      pick([
        () => z().slice([0, 0], [null, 3]).softmax(),
        () => this.share.softmax().unsqueeze(0),
        () => gb.tensor([[0.2, 0.3, 0.5]]),
      ])();
    type Make = () => gb.Tensor;
    const means = (part: Make): Make[] => [
      () => part().add(part()).div(2),
      () => gb.layers.rescaling({ scale: 1 / 3 }).apply(gb.layers.add().apply([part(), part(), part()])),
      () => part().mul(0.3).add(gb.mul(0.7, part())),
      () => {
        const axis = pick([0, 1, -1]);
        return gb.stack([part(), part()], axis).mean(axis);
      },
      () => {
        const w = gate();
        return w.mul(part()).add(gb.sub(1, w).mul(part()));
      },
      () => {
        const q = part();
        return q.add(gate().mul(part().sub(q)));
      },
      () => gb.stack([part(), part(), part()], 1).mul(shares().unsqueeze(2)).sum(1),
      () => shares().unsqueeze(1).matmul(gb.stack([part(), part(), part()], 1)).squeeze(1),
      () => gb.einsum("be,bek->bk", shares(), gb.stack([part(), part(), part()], 1)),
      () => gb.split(shares(), [1, 1, 1], 1).map((w) => w.mul(part())).reduce((a, b) => a.add(b)),
      () => {
        const w = shares();
        return [0, 1, 2].map((i) => part().mul(column(w, i))).reduce((a, b) => a.add(b));
      },
      () => {
        const w = z().slice([0, 0], [null, 2]).sigmoid().unsqueeze(2);
        return gb.stack([part(), part()], 1).mul(w).sum(1).div(w.sum(1));
      },
      () => gb.where(column(x, 0).greater(0), part(), part()),
      () => {
        const [p, q] = [part(), part()];
        return gb.avgPool2d(gb.resize(asImage([p, q, q, p.flip(1)]), 3, { mode: "bilinear" })).reshape([-1, classes]);
      },
    ];

    const make = (kind: Kind, depth: number): gb.Tensor => {
      const of = (inner: Kind) => () => make(inner, depth - 1);
      const [d, p] = [of("distribution"), of("probabilities")];
      const ways: Record<Kind, [leaves: Make[], composites: Make[]]> = {
        distribution: [[
          () => z().softmax(),
          () => z().transpose().softmax(0).transpose(),
          () => z().logSoftmax().exp(),
          () => ((e) => e.mul(gb.div(1, e.sum(1, rows))))(z().exp()),
          () => ((e) => e.div(gb.norm(e, 1, { p: 1, ...rows })))(z().softplus()),
          () => ((s) => s.exp().div(s.exp().sum(-1, rows)))(z()),
          () => ((s) => ((e) => e.div(e.sum(1).unsqueeze(1)))(s.sub(s.max(1, rows)).exp()))(z()),
          () => ((s) => s.sub(s.logSumExp(-1, rows)).exp())(z()),
        ], [
          ...means(d),
          () => d().clamp(1e-7, 1 - 1e-7),
          () => d().mul(0.9).add(0.1 / classes),
          () => d().log().exp(),
          () => ((q) => q.div(q.sum(-1, rows).add(1e-9)))(p().pow(pick([1, 2, 0.5]))),
          () => {
            const w = gate(), pairs = () => z().softmax().reshape([-1, 2, 2]).sum(2);
            return gb.concat([w.mul(pairs()), gb.sub(1, w).mul(pairs())], 1);
          },
        ]],
        probabilities: [[
          () => z().sigmoid(),
          () => gb.div(1, z().neg().exp().add(1)),
          () => ((e) => e.div(e.add(1)))(z().exp()),
          () => z().tanh().add(1).div(2),
          () => z().mul(0.05).add(0.5).clamp(0, 1),
        ], [
          ...means(p),
          d,
          // Cut apart, since the complements of a distribution do not sum to 1, and are refused as classes.
          () => gb.concat(gb.split(gb.sub(1, p()), [2, 2], 1), 1),
          () => z().sigmoid().neg().add(1),
          () => p().mul(p()),
          () => pick([gb.maximum, gb.minimum])(p(), p()),
          () => p().clamp(0.2, 0.9),
          () => p().sqrt(),
          () => gb.prod(gb.stack([p(), z().sigmoid()], 1), 1),
          () => ((a, b) => a.add(gb.sub(1, a).mul(b)))(p(), p()),
          () => gb.concat([p().slice([0, 0], [null, 1]), d().slice([0, 1])], 1),
          () => gb.maxPool2d(asImage([p(), p(), p(), p()])).reshape([-1, classes]),
          () => of("logs")().exp(),
        ]],
        logs: [[() => z().logSoftmax(), () => z().softplus().neg()], [
          () => d().log(),
          () => p().add(1e-9).log(),
          () => of("logs")().add(of("logs")()).div(2),
          () => gb.stack([d().log(), z().logSoftmax()], 1).logSumExp(1).sub(Math.LN2),
        ]],
        logits: [[z, () => z().tanh().mul(5), () => z().relu()], [
          () => this.after.apply(of(pick(["probabilities", "logs", "unclear"]))()),
          () => z().mul(p()),
          () => ((s) => s.mul(s.sigmoid()))(z()),
          () => d().unsqueeze(1).matmul(gb.stack([z(), z(), z(), z()], 1)).squeeze(1),
          () => ((q) => q.log().sub(gb.sub(1, q).log()))(z().sigmoid()),
          () => ((q) => q.log().sub(q.neg().log1p()))(p().clamp(1e-3, 1 - 1e-3)),
          () => ((q) => q.div(gb.sub(1 + 1e-3, q)).log())(z().sigmoid()),
          () => d().log().add(z()),
          () => p().mul(this.share.slice([0], [1])).add(this.share.slice([1], [2])),
          ...means(of("logits")).slice(0, 3),
        ]],
        unclear: [[() => z().softmax().mul(3), () => z().sigmoid().add(z())], [
          () => d().add(z().softmax()).add(z().softmax()),
          () => z().mul(2).sigmoid().sub(p()),
          () => gb.concat([column(z().sigmoid(), 0), z().slice([0, 1])], 1),
          () => gb.where(x.slice([0, 0], [null, classes]).greater(0), z().softmax(), z()),
          () =>
            pick([gb.sin, gb.gelu, gb.layerNorm, gb.variance, gb.tanh])(z().softmax()).sub(
              gb.ones([x.shape[0], classes]),
            ),
          () => ((w) => z().softmax().mul(w).add(z().softmax().mul(gb.sub(1, w))))(this.share.slice([0], [1])),
          ...means(of("unclear")).slice(0, 1),
        ]],
      };
      const y = pick(ways[kind][Number(depth > 0)])();
      return pick([true, false]) ? pick(neutral)(y) : y;
    };
    return make(this.options.kind, this.options.seed % 3);
  }
}
