// The sweep's inputs, by the names that its lines of Python use.

import * as gb from "gabbro";

export interface Input {
  make(n: number): gb.Tensor;
  /** PyTorch takes channels first, and a kernel as `[out, in, ...window]`. */
  readonly layout?: "channels" | "kernel";
}

const normal = (shape: (n: number) => number[], layout?: Input["layout"]): Input => {
  return { make: (n) => gb.randn(shape(n)), layout };
};
const kernel = (...shape: number[]): Input => ({ make: () => gb.randn(shape).mul(0.1), layout: "kernel" });
const square = normal((n) => [n, n]), vector = normal((n) => [n]), points = normal((n) => [n, Math.max(3, n >> 4)]);
const heads = normal((n) => [2, 4, n >> 2, 64]), channel = normal(() => [64]);
const side = (n: number): number => Math.max(4, n >> 5);

export const inputs: Record<string, Input> = {
  x: square,
  y: square,
  u: { make: (n) => gb.rand([n, n]).mul(0.9).add(0.05) },
  shares: { make: (n) => gb.randn([n, n]).softmax() },
  over1: { make: (n) => gb.rand([n, n]).add(1.05) },
  near1: { make: (n) => gb.randn([n, n]).mul(0.01).add(1) },
  few: { make: (n) => gb.randInt(0, n, [n, n], { dtype: "f32" }) },
  flags: { make: (n) => gb.rand([n, n]).less(0.5) },
  at: { make: (n) => gb.randInt(0, n, [n, n]) },
  // Where an index comes twice, PyTorch does not say which value a scatter keeps.
  shuffled: { make: (n) => gb.rand([n, n]).argSort() },
  classes: { make: (n) => gb.randInt(0, n, [n]) },
  whole: { make: (n) => gb.randInt(-99, 99, [n >> 2, n >> 2]) },
  scalar: normal(() => []),
  row: vector,
  shift: vector,
  column: normal((n) => [n, 1]),
  long: normal((n) => [n * n]),
  rising: { make: (n) => gb.sort(gb.randn([4 * n])).values },
  slim: normal((n) => [n * n >> 2, 4]),
  scales: normal((n) => [n * n >> 2, 1]),
  threes: normal((n) => [n * n >> 4, 3, 3]),
  wide: normal((n) => [n >> 2, Math.max(256, 4 * n)]),
  points,
  others: points,

  positive: {
    make(n) {
      const x = gb.randn([n, n]);
      return x.add(x.transpose()).div(n).add(gb.eye(n));
    },
  },
  tall: normal((n) => [4 * n, n >> 2]),
  targets: normal((n) => [4 * n, 2]),
  systems: { make: (n) => gb.randn([4 * n, 4, 4]).add(gb.eye(4).mul(8)) },
  prime: normal((n) => [n, n - 3]),
  // The first and last bins must be real: cuFFT does not ignore their imaginary parts.
  bins: { make: (n) => gb.fft.rfft(gb.randn([n, n])).div(Math.sqrt(n)) },

  q: heads,
  k: heads,
  v: heads,
  steps: { make: (n) => gb.arange(n >> 2) },
  cells: normal((n) => [2, side(n) * 8, 32]),
  down: normal((n) => [2 * side(n) - 1, 32]),
  across: normal(() => [15, 32]),
  tokens: normal((n) => [side(n), n >> 3, 64]),
  words: { make: (n) => gb.randInt(1, 64, [side(n), n >> 4]) },
  routed: normal((n) => [n >> 1, n >> 2]),
  experts: normal((n) => [8, n >> 2, n >> 2]),
  routes: { make: (n) => gb.randInt(0, 8, [n >> 1, 2]) },

  signal: normal((n) => [8, 4 * n, 2]),
  sequence: normal((n) => [side(n), n >> 2, 64], "channels"),
  photo: normal((n) => [1, n >> 1, n >> 1, 3], "channels"),
  photos: { make: (n) => gb.rand([16, n >> 3, n >> 3, 3]), layout: "channels" },
  image: normal((n) => [2, n >> 2, n >> 2, 8], "channels"),
  maps: normal((n) => [8, side(n), side(n), 64], "channels"),
  volume: normal((n) => [2, ...Array(3).fill(Math.round(Math.sqrt(n))), 8], "channels"),
  grid: { make: (n) => gb.rand([2, n >> 2, n >> 2, 2]).mul(2).sub(1) },
  gamma: channel,
  beta: channel,
  variances: { make: () => gb.rand([64]).add(0.5) },
  taps: kernel(3, 64, 64),
  filters: kernel(3, 3, 64, 64),
  pointwise: kernel(1, 1, 64, 64),
  depthwise: kernel(3, 3, 1, 64),
  grouped: kernel(3, 3, 4, 64),
  stem: kernel(7, 7, 3, 16),
  cube: kernel(3, 3, 3, 8, 16),
};

/** The inputs that some Python names, in its order. Attributes and keyword arguments do not count. */
export function namedIn(python: string): string[] {
  return [...new Set(python.match(/(?<![.\w"])\w+\b(?!=)/g))].filter((word) => Object.hasOwn(inputs, word));
}

/** The same values in other storage. `single_ops.py` has the twin of each. */
export const views = {
  dense: (x: gb.Tensor): gb.Tensor => x,
  /** The last axis is stored first, after any batch axis. A vector is every second element of its storage. */
  transposed(x: gb.Tensor): gb.Tensor {
    const last = x.shape.length - 1;
    if (last < 1) return last < 0 ? x : x.repeat(2).slice([0], [null], [2]);
    const order = [...x.shape.keys()].slice(0, -1).toSpliced(last > 1 ? 1 : 0, 0, last);
    return gb.tensor(x.transpose(order)).transpose(order.map((_, axis) => order.indexOf(axis)));
  },
  /** The last axis is cut from a longer one. */
  sliced(x: gb.Tensor): gb.Tensor {
    const onLast = <Item>(other: Item, item: Item): Item[] =>
      x.shape.map((_, i, { length }) => i < length - 1 ? other : item);
    return gb.pad(x, onLast([0, 0], [1, 2])).slice(onLast(0, 1), onLast(null, -2));
  },
};
