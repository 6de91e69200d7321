// Tensors whose last axis is a few elements long, which the CPU's kernels take many rows at a time.

import { test } from "node:test";
import * as gb from "gabbro";
import { assertClose, flat } from "../support/close.ts";

const dtypes = ["f32", "bf16", "f16", "i32", "i64", "u8", "i8"] as const;
const widths = [1, 2, 3, 4, 5, 8, 9];
const drawn = (shape: number[], dtype: gb.Dtype) => gb.randInt(0, 11, shape).cast(dtype);

function tabulate(rows: number, columns: number, at: (row: number, column: number) => number): number[] {
  return Array.from({ length: rows * columns }, (_, i) => at(Math.floor(i / columns), i % columns));
}

test("short rows are sliced, scaled, picked and interlaced from planes", () => {
  for (const dtype of dtypes) {
    for (const width of widths) {
      const rows = 1500 + width, what = `${dtype} ${width}`;
      const [wide, column, planes] = [[rows, width + 2], [rows, 1], [2, width, rows]].map((each) => drawn(each, dtype));
      const picks = gb.randInt(0, rows, [rows]), [x, scales, plane, at] = [wide, column, planes, picks].map(flat);
      const inner = wide.slice([0, 1], [null, -1]), element = (i: number, j: number) => x[i * (width + 2) + j + 1];
      assertClose(inner.mul(column), tabulate(rows, width, (i, j) => element(i, j) * scales[i]), 0, what);
      assertClose(inner.take(picks), tabulate(rows, width, (i, j) => element(at[i], j)), 0, what);
      const pixel = (i: number, j: number) => plane[(Math.floor(i / rows) * width + j) * rows + i % rows];
      assertClose(planes.transpose([0, 2, 1]).add(0), tabulate(2 * rows, width, pixel), 0, what);
    }
  }
});

test("a sum of products is right along either axis, whichever factor is broadcast", () => {
  for (const dtype of ["f32", "i32", "i64"] as const) {
    for (const [rows, columns] of [[700, 3], [37, 70], [3, 5001]]) {
      for (const shape of [[rows, columns], [rows, 1], [1, columns], [1, 1]]) {
        const [a, b] = [drawn([rows, columns], dtype), drawn(shape, dtype)];
        const [x, y] = [a, b.broadcastTo(a.shape)].map(flat), sums = [Array(columns).fill(0), Array(rows).fill(0)];
        x.forEach((value, i) => {
          sums[0][i % columns] += value * y[i];
          sums[1][Math.floor(i / columns)] += value * y[i];
        });
        for (const axis of [0, 1]) assertClose(gb.jit(() => a.mul(b).sum(axis))(), sums[axis], 0, `${dtype} ${shape}`);
      }
    }
  }
});

test("stacks of tiny products may be transposed or broadcast, and have an epilogue", () => {
  for (const [m, k, n] of [[3, 3, 3], [1, 8, 2], [8, 1, 8], [4, 5, 1], [2, 2, 7]]) {
    const count = 701, left = drawn([count, m, k], "f32"), bias = drawn([n], "f32");
    for (const right of [drawn([count, n, k], "f32").transpose([0, 2, 1]), drawn([1, k, n], "f32")]) {
      const [a, b, c] = [left, right.broadcastTo([count, k, n]), bias].map(flat);
      const expected = tabulate(count * m, n, (i, j) => {
        const terms = a.slice(i * k, (i + 1) * k).map((value, l) => value * b[(Math.floor(i / m) * k + l) * n + j]);
        return terms.reduce((sum, term) => sum + term, c[j]);
      });
      assertClose(gb.jit(() => left.matmul(right).add(bias))(), expected, 0, `${m} ${k} ${n}`);
    }
  }
});

test("groupNorm and its gradient are those of layerNorm on each group, however narrow", () => {
  for (const [cells, groups, channels] of [[35, 5, 1], [35, 8, 4], [40, 3, 32], [2, 3, 4], [40, 2, 33]]) {
    const x = gb.randn([2, cells, groups * channels]).add(50), upstream = gb.randn(x.shape);
    const byLayerNorm = (x: gb.Tensor) => {
      const rows = x.reshape([2, cells, groups, channels]).transpose([0, 2, 1, 3]);
      return gb.layerNorm(rows.reshape([2, groups, -1])).reshape(rows.shape).transpose([0, 2, 1, 3]).reshape(x.shape);
    };
    const [own, expected] = [(x: gb.Tensor) => gb.groupNorm(x, { groups }), byLayerNorm].map((fn) => {
      return [fn(x), gb.vjp(fn, x).pullback(upstream)].flatMap(flat);
    });
    assertClose(own, expected, 1e-5);
  }
});

test("rows of a few elements are reduced in every way, with a NaN among them", () => {
  for (const width of [2, 3, 4, 5, 7]) {
    const values = flat(drawn([4500, width], "f32")).with(width + 1, NaN),
      x = gb.tensor(values, { shape: [4500, width] });
    const byRow = (fn: (row: number[]) => number) =>
      tabulate(4500, 1, (i) => fn(values.slice(i * width, (i + 1) * width)));
    assertClose(x.sum(1), byRow((row) => row.reduce((a, b) => a + b)), 0);
    assertClose(x.prod(1), byRow((row) => row.reduce((a, b) => a * b)), 0);
    assertClose(x.min(1), byRow((row) => Math.min(...row)), 0);
    assertClose(x.argMax(1), byRow((row) => row.findIndex((value) => Object.is(value, Math.max(...row)))), 0);
  }
});

test("rows are copied, picked, reversed, thinned, transposed and joined in every dtype", () => {
  for (const dtype of dtypes) {
    for (const [rows, columns] of [[41, 37], [3, 5003], [600, 8]]) {
      const x = drawn([rows, columns], dtype), values = flat(x), at = (i: number, j: number) => values[i * columns + j];
      const [down, across] = [rows, columns].map((size) => gb.randInt(0, size, [size])),
        [is, js] = [down, across].map(flat);
      const check = (y: gb.Tensor, element: typeof at) =>
        assertClose(gb.tensor(y), tabulate(y.shape[0], y.shape[1], element), 0, `${dtype} ${rows}`);
      check(x.slice([1, 2]), (i, j) => at(i + 1, j + 2));
      check(x.take(down), (i, j) => at(is[i], j));
      check(x.take(across, 1), (i, j) => at(i, js[j]));
      check(x.flip(1), (i, j) => at(i, columns - 1 - j));
      check(x.slice([0, 1], [], [1, 2]), (i, j) => at(i, 2 * j + 1));
      check(x.transpose(), (i, j) => at(j, i));
      check(gb.concat([x, x.slice([], [null, 3])], 1), (i, j) => at(i, j % columns));
    }
  }
});

test("the gradient of taken rows adds each in order, however the threads share the table", () => {
  for (const [outer, entries, inner] of [[1, 50, 3], [1, 7, 40], [2, 90, 300]]) {
    const picks = gb.randInt(0, entries, [900]),
      seed = gb.randn([outer, 900, inner]),
      [at, g] = [picks, seed].map(flat);
    const expected = new Float32Array(outer * entries * inner);
    g.forEach((value, i) => {
      const row = Math.floor(i / inner);
      expected[(Math.floor(row / 900) * entries + at[row % 900]) * inner + i % inner] += value;
    });
    for (const threads of [1, 5]) {
      const before = gb.setThreads(threads);
      const gradient = gb.vjp((x: gb.Tensor) => x.take(picks, 1), gb.zeros([outer, entries, inner])).pullback(seed);
      gb.setThreads(before);
      assertClose(gradient, expected, 0);
    }
  }
});

test("a few terms are summed over axes that lie apart, for many short rows of results", () => {
  for (const dtype of ["f32", "bf16"] as const) {
    const x = drawn([2, 300, 2, 3], dtype).flip(1), values = flat(x);
    const at = (a: number, i: number, b: number, j: number) => values[((a * 300 + i) * 2 + b) * 3 + j];
    const expected = tabulate(300, 3, (i, j) => at(0, i, 0, j) + at(0, i, 1, j) + at(1, i, 0, j) + at(1, i, 1, j));
    for (const sum of [(x: gb.Tensor) => x.sum([0, 2]), gb.jit((x) => x.sum([0, 2]))]) assertClose(sum(x), expected, 0);
  }
});

test("arithmetic on 16-bit floats is that of f32, rounded, whether or not the operands can be read in place", () => {
  const formula = (a: gb.Tensor, b: gb.Tensor, round: (x: gb.Tensor) => gb.Tensor) => {
    const product = round(a.mul(b));
    return [round(product.sub(a)), round(gb.where(b.greater(0), round(product.sin()), b)), round(a.square())];
  };
  for (const dtype of ["f16", "bf16"] as const) {
    for (const [rows, columns] of [[1, 16], [70, 64], [33, 37], [5, 4112]]) {
      const wide = gb.randn([rows, columns + 3], { dtype }), b = gb.randn([rows, columns], { dtype });
      const views = [wide.slice([0, 3]), gb.tensor(b.flip(1)), gb.randn([columns, rows], { dtype }).transpose()];
      for (const a of views) {
        const expected = formula(a.cast("f32"), b.cast("f32"), (x) => x.cast(dtype).cast("f32")).map(flat);
        const own = (a: gb.Tensor, b: gb.Tensor) => formula(a, b, (x) => x);
        for (const run of [own, gb.jit(own)]) run(a, b).forEach((y, i) => assertClose(y, expected[i], 0));
      }
    }
  }
});
