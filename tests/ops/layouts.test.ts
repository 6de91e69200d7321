// Large views, which the CPU's kernels copy, transpose and reduce in blocks.

import { test } from "node:test";
import { assertEquals, assertThrows } from "@std/assert";
import * as gb from "gabbro";
import { assertClose, flat } from "../support/close.ts";

const dtypes = ["f32", "f16", "i64", "u8", "i8"] as const;
const drawn = (shape: number[], dtype: gb.Dtype) => gb.randInt(dtype === "u8" ? 0 : -99, 100, shape).cast(dtype);

function tabulate([planes, rows, columns]: gb.Shape, at: (plane: number, row: number, column: number) => number) {
  return Array.from({ length: planes * rows * columns }, (_, i) => {
    return at(Math.floor(i / columns / rows), Math.floor(i / columns) % rows, i % columns);
  });
}

function withThreads<Result>(threads: number, fn: () => Result): Result {
  const before = gb.setThreads(threads);
  try {
    return fn();
  } finally {
    gb.setThreads(before);
  }
}

test("runs of any length are repeated, picked, overlapped and joined without touching their neighbours", () => {
  withThreads(3, () => {
    for (const dtype of dtypes) {
      for (const run of [2, 3, 5, 8, 13, 17, 33, 70]) {
        const rows = Math.ceil(3000 / run), x = drawn([3, rows, run], dtype), values = flat(x);
        const picks = gb.randInt(0, rows, [rows + 2]), picked = flat(picks);
        const at = (p: number, i: number, j: number) => values[(p * rows + i) * run + j];
        const check = (y: gb.Tensor, element: typeof at) => {
          assertClose(y, tabulate(y.shape, element), 0, `${dtype} ${run}`);
        };
        check(x.repeat(3, 1), (p, i, j) => at(p, Math.floor(i / 3), j));
        check(x.take(picks, 1), (p, i, j) => at(p, picked[i], j));
        check(x.flip(1).take(picks, 1), (p, i, j) => at(p, rows - 1 - picked[i], j));
        check(gb.concat([x, x.flip(0)], 2), (p, i, j) => at(j < run ? p : 2 - p, i, j % run));
        const padded = gb.pad(x, [[0, 0], [0, 0], [1, 2]], { value: 7 });
        check(padded, (p, i, j) => j < 1 || j > run ? 7 : at(p, i, j - 1));
        if (dtype === "f32") check(gb.im2col1d(x, { kernelSize: 3 }), (p, i, j) => at(p, i, j));
      }
    }
  });
});

test("an index out of range is found in any lane of a take, and the last lanes of a vector are not indices", () => {
  const table = gb.randn([5, 3]), indices = gb.tensor([...Array(37).fill(1), 99, -99], { dtype: "i32" });
  for (const dtype of ["i32", "i64"] as const) {
    assertEquals(gb.gather(table.flatten(), indices.cast(dtype).slice([0], [37])).data().length, 37);
    for (const [place, index] of [[0, 15], [17, -1], [36, 2 ** 31 - 1]]) {
      const wrong = gb.tensor(Array(37).fill(1).with(place, index), { dtype });
      assertThrows(() => gb.gather(table.flatten(), wrong).data(), gb.GabbroError, `${index}`);
    }
  }
});

test("planes of any height are transposed, in every dtype", () => {
  for (const dtype of dtypes) {
    for (const shape of [[3, 49, 131], [2, 8, 1031], [5, 3, 203], [2, 4, 77], [1, 531, 19]]) {
      const [planes, rows, columns] = shape, stored = drawn([planes, columns, rows], dtype), values = flat(stored);
      const expected = tabulate(shape, (p, i, j) => values[(p * columns + j) * rows + i]);
      const x = stored.transpose([0, 2, 1]);
      assertClose(gb.tensor(x), expected, 0, `${dtype} ${shape}`);
      assertClose(
        x.greater(x.flip(0)),
        tabulate(shape, (p, i, j) => {
          return Number(values[(p * columns + j) * rows + i] > values[((planes - 1 - p) * columns + j) * rows + i]);
        }),
        0,
      );
    }
  }
});

test("a sum of columns has the same bits from any layout, fused or not, on any number of threads", () => {
  const terms = (x: gb.Tensor) => [x.sin(), x.cos(), x.abs().log1p(), x.expm1()].reduce((a, b) => a.mul(b).add(b));
  for (const [planes, rows, columns] of [[1, 203, 531], [2, 1031, 47], [3, 67, 130], [2, 700, 16]]) {
    const stored = gb.randn([planes, columns, rows]), x = stored.transpose([0, 2, 1]), values = flat(x);
    const expected = withThreads(1, () => gb.tensor(x).sum(1));
    const exact = tabulate([planes, 1, columns], (p, _, j) => {
      return Array.from({ length: rows }, (_, i) => values[(p * rows + i) * columns + j]).reduce((a, b) => a + b);
    });
    assertClose(expected, exact, 1e-5);
    withThreads(3, () => {
      assertEquals(x.sum(1).data(), expected.data());
      const fused = gb.jit((stored: gb.Tensor) => terms(stored.transpose([0, 2, 1])).sum(1));
      assertEquals(fused(stored).data(), terms(x).sum(1).data());
    });
  }
});

test("the place of a column's extreme is its first NaN, or else the first of its ties", () => {
  for (const dtype of ["f32", "i32", "i64"] as const) {
    for (const [rows, columns] of [[9, 17], [301, 531], [2100, 21]]) {
      const values = flat(gb.randInt(0, 40, [rows, columns]));
      if (dtype === "f32") { for (let i = 5; i < values.length; i += 1009) values[i] = NaN; }
      const x = gb.tensor(values, { shape: [rows, columns], dtype });
      for (const [op, pick] of [[gb.argMax, Math.max], [gb.argMin, Math.min]] as const) {
        const expected = Array.from({ length: columns }, (_, j) => {
          const column = Array.from({ length: rows }, (_, i) => values[i * columns + j]), extreme = pick(...column);
          return column.findIndex((value) => Object.is(value, extreme));
        });
        for (const view of [x, gb.tensor(x.transpose()).transpose()]) assertClose(op(view, 0), expected, 0, dtype);
      }
    }
  }
});

test("gathers and windows give a transposed view the results and gradients of its copy", () => {
  const x = gb.randn([2, 5, 61, 67]).transpose([0, 2, 3, 1]), picks = gb.randInt(0, 67, [50]);
  const ops = [
    (x: gb.Tensor) => x.take(picks, 2),
    (x: gb.Tensor) => gb.resize(x, [70, 45], { mode: "bilinear" }),
    (x: gb.Tensor) => gb.im2col1d(x.reshape([2, -1, 5]), { kernelSize: 3 }),
  ];
  for (const op of ops) {
    const seed = gb.randn(op(x).shape);
    const [own, expected] = [x, gb.tensor(x)].map((each) => [op(each), gb.vjp(op, each).pullback(seed)].flatMap(flat));
    assertClose(own, expected, 0);
  }
});

test("a number fills runs of any length in every dtype", () => {
  for (const dtype of [...dtypes, "bool"] as const) {
    for (const length of [15, 17, 49, 63, 65, 127, 4099]) {
      const value = dtype === "bool" ? 1 : 7, padded = gb.pad(gb.zeros([1], { dtype }), [[length, length]], { value });
      assertClose(padded, Array(2 * length + 1).fill(value).with(length, 0), 0, `${dtype} ${length}`);
    }
  }
});
