// On the CPU, products and loops take subnormals for zero, and nothing else does.

import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertClose, assertFails, flat } from "../support/close.ts";

const tiny = 2 ** -140;
const distinct = (x: gb.Tensor) => [...new Set(flat(x))];

function withThreads(count: number, run: () => void): void {
  const threads = gb.setThreads(count);
  try {
    run();
  } finally {
    gb.setThreads(threads);
  }
}

/** The arguments are read at run time, so that no compiler can work the product out. */
function assertOwnArithmetic(): void {
  const [least, two] = Float64Array.of(Number.MIN_VALUE, 2);
  assertEquals(new BigInt64Array(Float64Array.of(least * two).buffer)[0], 2n);
}

test("every thread flushes in a product, and none in its epilogue or in the map after it", () => {
  const [small, ones] = [gb.full([256, 256], tiny), gb.ones([256, 256])];
  for (const count of [1, 3]) {
    withThreads(count, () => {
      assertEquals(distinct(small.matmul(ones)), [0]);
      assertEquals(distinct(small.mul(2)), [2 * tiny]);
      assertEquals(distinct(small.sum(1)), [256 * tiny]);
      assertEquals(distinct(gb.jit(() => ones.matmul(ones).mul(small))()), [256 * tiny]);
    });
  }
});

test("JavaScript keeps its subnormals after products and loops, and after a loop that fails", () => {
  const x = gb.ones([16, 16]), images = gb.ones([1, 4, 4, 16]);
  const runs = [
    () => x.matmul(x),
    () => gb.conv2d(images, gb.ones([3, 3, 16, 2])),
    () => gb.attention(images, images, images),
    () => gb.scan((h, row) => [h.matmul(x).mul(row).tanh(), null], x, x),
    () =>
      assertFails(
        () => gb.scan((h, at) => [h.take(at), null], x, gb.full([9, 16], 99, { dtype: "i32" })),
        "index_out_of_range",
      ),
  ];
  for (const run of runs) {
    run();
    assertOwnArithmetic();
  }
});

test("what decays in a loop goes from the normal numbers to zero", () => {
  const [, powers] = gb.scan((h) => [h.mul(0.5), h], gb.tensor(2 ** -120), gb.zeros([10]));
  assertEquals(flat(powers), Array.from({ length: 10 }, (_, i) => i <= 6 ? 2 ** (-120 - i) : 0));
});

test("in a loop, a function takes a subnormal for zero or for itself, and f16 keeps its own", () => {
  const x = gb.tensor([[tiny, -tiny]]), zeros = gb.tensor([[0, -0]]), half = gb.tensor([[2 ** -24]], { dtype: "f16" });
  const inLoop = (fn: (x: gb.Tensor) => gb.Tensor, xs: gb.Tensor) => gb.scan((_, x) => [null, fn(x)], null, xs)[1];
  const powers = [(x) => x.pow(0.1), (x) => gb.pow(2, x), (x) => gb.mod(1, x), (x) => x.softmax()];
  for (const fn of [gb.log, gb.log1p, gb.sqrt, gb.rsqrt, gb.exp, gb.tanh, gb.erf, gb.sin, gb.floor, ...powers]) {
    const allowed = [flat(fn(x)), flat(fn(zeros))];
    flat(inLoop(fn, x)).forEach((value, i) => {
      assert(allowed.some((each) => [each[i]].includes(value)), `${fn.name || fn} gave ${value}`);
    });
  }
  assertEquals(flat(inLoop((x) => x.mul(3), half)), [3 * 2 ** -24]);
  assertEquals(flat(half.matmul(gb.full([1, 1], 3, { dtype: "f16" }))), [3 * 2 ** -24]);
});

test("quantised weights multiply tiny rows in a loop as they do outside", () => {
  const w = gb.quantize(gb.randn([64, 64]), "q8_0"), xs = gb.randn([3, 64]).mul(gb.tensor([[0], [2 ** -124], [tiny]]));
  const [, ys] = gb.scan((_, x) => [null, gb.linear(x, w)], null, xs);
  assertClose(ys, gb.linear(xs, w), 0);
});
