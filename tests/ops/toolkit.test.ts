// What the fixtures from PyTorch cannot show: exactness, randomness, cost, padding and errors.

import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import { numbers } from "../support/fixtures.ts";
import { contractionOrder } from "../../src/ops/contraction_order.ts";
import * as gb from "gabbro";
import { settledMemory } from "../support/memory.ts";

const range = (from, count) => Array.from({ length: count }, (_, i) => from + i);
const gradientOf = (fn, x) => gb.grad((x) => fn(x).sum())(x);

deviceTest("the logarithms of a base's powers are whole", () => {
  const twos = range(-126, 254), tens = range(-37, 76);
  assertEquals(flat(gb.log2(gb.tensor(twos.map((n) => 2 ** n)))), twos);
  assertEquals(flat(gb.log10(gb.tensor(tens.map((n) => 10 ** n)))), tens);
});

deviceTest("remainders of floats are JavaScript's, over the whole range", () => {
  const wide = (seed) => Float32Array.from(numbers(seed, { shape: [999], low: -28, high: 37 }), (n) => 10 ** n);
  const [a, b] = [wide(1), wide(2)];
  assertEquals(gb.mod(gb.tensor(a), gb.tensor(b)).data(), a.map((each, i) => each % b[i]));
  assertEquals(flat(gb.floorDiv(gb.tensor([1, -1]), 0.1)), [9, -10]);
});

test("the inverse circular functions are within a few roundings of JavaScript's", () => {
  const x = gb.linspace(-1, 1, 4001), steep = x.mul(12).sinh();
  for (const [name, given] of [["asin", x], ["acos", x], ["atan", steep]]) {
    const exact = flat(given).map((each) => Math[name](each));
    assertClose(
      flat(gb[name](given)).map((found, i) => found === exact[i] ? 1 : found / exact[i]),
      exact.map(() => 1),
      3e-7,
      name,
    );
  }
});

test("linspace has exact ends and round steps, and never falls", () => {
  assertEquals(flat(gb.linspace(-5, 5, 11)), range(-5, 11));
  const close = flat(gb.linspace(1000.1, 1000.101, 500));
  assertEquals([close[0], close[499]], [1000.1, 1000.101].map(Math.fround));
  assertEquals(close, close.toSorted((a, b) => a - b));
});

test("randInt and randPerm are uniform, seeded, and fresh at each call of jit", () => {
  gb.seed(1);
  const counts = flat(gb.oneHot(gb.randInt(-2, 4, [60_000]).add(2), 6).sum(0));
  assertClose(counts, Array(6).fill(10_000), 0.04);
  const huge = gb.randInt(0, 2 ** 52, [4000], { dtype: "i64" });
  assertClose([huge.mean().item() / 2 ** 52, huge.mod(2).mean().item()], [0.5, 0.5], 0.03);

  const shuffle = gb.jit(() => gb.randPerm(3)), seen = Map.groupBy(range(0, 3000), () => flat(shuffle()).join(""));
  assertEquals([...seen.keys()].sort(), ["012", "021", "102", "120", "201", "210"]);
  assertClose([...seen.values()].map(({ length }) => length), Array(6).fill(500), 0.15);
  const [first, again] = [0, 1].map(() => (gb.seed(2), flat(gb.randPerm(5000))));
  assertEquals([again, first.toSorted((a, b) => a - b)], [first, range(0, 5000)]);
  assertEquals(gb.randPerm(0).shape, [0]);
});

test("many distances keep their accuracy far from the origin, and equal rows are 0 apart", () => {
  gb.seed(1);
  const points = gb.randn([90, 24]).add(1000), rows = points.toArray();
  const found = gb.cdist(points, points);
  assertClose(found, rows.flatMap((a) => rows.map((b) => Math.hypot(...a.map((each, i) => each - b[i])))), 1e-5);
  assertEquals(flat(found.diag()), Array(90).fill(0));
  const byDifferences = (x) => gb.norm(x.unsqueeze(1).sub(x), -1).sin();
  assertClose(gradientOf((x) => gb.cdist(x, x).sin(), points), gradientOf(byDifferences, points), 1e-4);
});

test("einsum multiplies in a cheap order", () => {
  const order = (terms, result, sizes) =>
    contractionOrder(terms.map((term) => [...term]), [...result], (letter) => sizes[letter]);
  assertEquals(order(["ij", "jk", "k"], "i", { i: 1000, j: 2000, k: 1000 }), [[1, 2], [0, 1]]);
  assertEquals(order(["ij", "jk", "kl"], "il", { i: 1000, j: 100, k: 90, l: 120 }), [[1, 2], [0, 1]]);
  // From left to right, the first product alone would be too large for a tensor.
  const [u, m] = [gb.ones([100_000]), gb.ones([100_000, 2])];
  assertEquals(gb.einsum("i,j,ik,jk", u, u, m, m).item(), Math.fround(2e10));
  const letters = [..."abcdefghijklmnopqrstuvwxyz"], chain = letters.slice(1).map((letter, i) => letters[i] + letter);
  assertEquals(flat(gb.einsum(chain.join(), ...chain.map(() => gb.tensor([[1, 1], [0, 1]])))), [1, 25, 0, 1]);
});

test("an ignored sample changes nothing, even if its logits are NaN", () => {
  const logits = gb.tensor([[1, 2, 3], [NaN, NaN, NaN]]),
    alone = logits.slice([0], [1]),
    options = { labelSmoothing: 0.1 };
  const [loss, lossAlone] = [[0, -100], [0]].map((labels) => (x) => gb.crossEntropy(x, labels, options));
  assertClose(loss(logits), lossAlone(alone));
  assertClose(gradientOf(loss, logits), [...flat(gradientOf(lossAlone, alone)), 0, 0, 0]);
  const padded = gb.withMask(gb.stack([gb.concat([logits, alone])]), gb.tensor([[true, true, false]]));
  assertClose(gb.crossEntropy(padded, [[0, -100, 2]], options), lossAlone(alone));
});

test("ctc takes padding masks for lengths, wherever the padding lies and whatever it holds", () => {
  gb.seed(1);
  const steps = gb.randn([1, 4, 3]), real = gb.tensor([[false, true, true, true, true, false]]);
  const padded = (x) => gb.withMask(gb.pad(x, [[0, 0], [1, 1], [0, 0]], { value: NaN }), real);
  const labels = gb.withMask(gb.tensor([[2, 1, 9]], { dtype: "i32" }), gb.tensor([[true, true, false]]));
  const [masked, plain] = [(x) => gb.ctc(padded(x), labels), (x) => gb.ctc(x, [[2, 1]])];
  assertClose(masked(steps), plain(steps));
  assertClose(gradientOf(masked, steps), gradientOf(plain, steps));
});

test("an op that runs as one graph leaves no tensor behind, and its argument as it was", () => {
  const x = gb.arange(12).reshape([3, 4]).transpose(), images = gb.ones([1, 4, 4, 1]), before = settledMemory().tensors;
  for (let call = 0; call < 2; call++) {
    gb.std(x, 1).dispose();
    gb.resize(images, 7, { mode: "bicubic" }).dispose();
  }
  assert(gb.memory().tensors <= before);
  assertEquals(flat(gb.roll(x, 0, 0)), flat(x));
});

test("such an op works inside recompute, on a tensor with no gradient", () => {
  const data = gb.tensor([[3, 4, 0, 0, 0, 0, 0]]), scaled = gb.recompute((w) => w.square().mul(gb.norm(data, 1)));
  assertClose(gradientOf(scaled, gb.tensor([2])), [20]);
});

test("bad arguments are named", () => {
  const logits = gb.zeros([2, 5, 3]), targets = [[1], [2]];
  for (
    const [call, code, message] of [
      [() => gb.randInt(3, 3, [1]), "invalid_argument", /high must be a whole number of at least 4/],
      [() => gb.randInt(0, 2 ** 40, [1]), "invalid_argument", /i32 cannot hold/],
      [() => gb.randPerm(300, { dtype: "bf16" }), "invalid_argument", /bf16 cannot hold/],
      [() => gb.fullLike(gb.arange(2), 2 ** 40), "invalid_argument", /i32 cannot hold/],
      [() => gb.floorDiv(gb.arange(2), 0), "invalid_argument", /by 0/],
      [() => gb.flatten(logits, 2, 1), "invalid_argument", /comes after/],
      [() => gb.roll(logits, [1, 2], 0), "invalid_argument", /an axis each/],
      [() => gb.diag(logits), "shape_mismatch", /a vector or a matrix/],
      [() => gb.cdist(logits, gb.zeros([5, 4])), "shape_mismatch", /\[n, width\]/],
      [() => gb.crossEntropy(gb.zeros([1, 3]), [-1]), "index_out_of_range", /-1/],
      [() => gb.crossEntropy(gb.zeros([1, 3]), [0], { labelSmoothing: 2 }), "invalid_argument", /from 0 to 1/],
      [() => gb.ctc(logits, [[1]]), "shape_mismatch", /2 sequences, but 1 targets/],
      [() => gb.ctc(logits, [[1], [3]]), "index_out_of_range", /3/],
      [() => gb.ctc(logits, targets, { inputLengths: [5, 6] }), "index_out_of_range", /6/],
      [() => gb.ctc(logits, targets, { targetLengths: 1 }), "shape_mismatch", /targetLengths must have shape \[2\]/],
    ]
  ) assertFails(() => call().data(), code, message);
});
