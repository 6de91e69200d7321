// What the PyTorch fixtures cannot hold: special values, large sizes, ops that read contents, and bad input.

import { test } from "node:test";
import { assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { gruCell, lstmCell } from "../../src/ops/cells.ts";
import { plainGruCell, plainLstmCell } from "../../src/ops/plain_cells.ts";
import { recur } from "../../src/ops/recurrence.ts";
import { seededUniform } from "../../src/testing/case.ts";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";

deviceTest("mod is exact for every pair of floats", () => {
  const next = seededUniform("mod"), draw = () => Math.fround((next() - 0.5) * 2 ** Math.floor(next() * 220 - 100));
  const pairs = [...Array.from({ length: 2000 }, () => [draw(), draw()]), [3e38, 3e-30], [6, 3], [5, Infinity]];
  const [a, b] = [0, 1].map((side) => pairs.map((pair) => Math.fround(pair[side])));
  const expected = a.map((value, i) => {
    const rest = value % b[i];
    return Math.fround(rest !== 0 && rest < 0 !== b[i] < 0 ? rest + b[i] : rest);
  });
  assertClose(gb.mod(gb.tensor(a), gb.tensor(b)), expected, 0);
  assertEquals(flat(gb.mod(gb.tensor([Infinity, 1, NaN, 1]), gb.tensor([2, 0, 2, NaN]))), [NaN, NaN, NaN, NaN]);
});

deviceTest("atan2 is Math.atan2 on the axes and at infinity, and has the gradient 0 at the origin", () => {
  const values = [0, -0, 1, -1, 1e-30, -1e30, Infinity, -Infinity];
  const expected = values.flatMap((y) => values.map((x) => Math.atan2(y, x)));
  assertClose(gb.atan2(gb.tensor(values).unsqueeze(1), gb.tensor(values)), expected, 1e-6);
  assertEquals(gb.grad(([y, x]) => gb.atan2(y, x))([gb.zeros([]), gb.zeros([])]).map((g) => g.item() + 0), [0, 0]);
});

deviceTest("a norm has finite derivatives at a vector of zeros", () => {
  for (const p of [0.5, 1, 2, 3, Infinity]) {
    const slope = gb.grad((x) => gb.norm(x, 1, { p }).sum());
    assertClose(slope(gb.zeros([1, 2])), [0, 0], 0);
    assertClose(gb.grad((x) => slope(x).sum())(gb.zeros([1, 2])), [0, 0], 0);
  }
  assertEquals(gb.norm(gb.tensor([300, 400], { dtype: "f16" })).item(), 500);
  assertEquals(gb.norm(gb.tensor([3, -7]), 0, { p: Infinity }).item(), 7);
});

deviceTest("the smallest come in order, with NaN last", () => {
  const { values, indices } = gb.topK(gb.tensor([NaN, 2, Infinity, -Infinity, 2, -1]), 6, { largest: false });
  assertEquals([flat(values), flat(indices)], [[-Infinity, -1, 2, 2, Infinity, NaN], [3, 5, 1, 4, 2, 0]]);
  assertEquals(flat(gb.topK(gb.tensor([0, -(2 ** 31)], { dtype: "i32" }), 1, { largest: false }).indices), [1]);
});

deviceTest("a scatter keeps the last of equal indices, passes on NaN, and refuses a bad index", () => {
  const x = gb.full([3], -Infinity), source = gb.tensor([1, NaN, 2, 7, 4]), at = [0, 0, 0, 2, 2];
  assertEquals(flat(gb.scatter(x, at, source)), [2, -Infinity, 4]);
  assertEquals(flat(gb.scatter(x, at, source, 0, { reduce: "max" })), [NaN, -Infinity, 7]);
  for (const reduce of [undefined, "min"]) {
    assertFails(() => gb.scatter(x, [3], source, 0, { reduce }).data(), "index_out_of_range", /3/);
  }
});

deviceTest("nonzero, unique and booleanMask follow the contents, and say why they cannot be traced", () => {
  const x = gb.tensor([[0, 5, NaN], [-1, 0, 5]]);
  assertEquals(gb.nonzero(x).toArray(), [[0, 1], [0, 2], [1, 0], [1, 2]]);
  assertEquals(flat(gb.unique(x)), [-1, 0, 5, NaN]);
  assertEquals(flat(gb.booleanMask(x, x.greater(0))), [5, 5]);
  assertEquals([gb.nonzero(gb.zeros([2, 2])).shape, gb.unique(gb.zeros([0])).shape], [[0, 2], [0]]);
  for (const op of [gb.nonzero, gb.unique, (y) => gb.booleanMask(y, y)]) {
    assertFails(() => gb.jit(op)(x), "tracing", /inside jit/);
  }
});

deviceTest("nonzero and booleanMask find the same in a tensor that a GPU searches itself", () => {
  const next = seededUniform("nonzero"), values = Float32Array.from({ length: 300 * 257 }, () => Number(next() < 0.01));
  const x = gb.tensor(values, { shape: [300, 257] }), found = [...values.keys()].filter((i) => values[i]);
  assertEquals(gb.nonzero(x).toArray(), found.map((i) => [Math.floor(i / 257), i % 257]));
  assertEquals(flat(gb.booleanMask(gb.arange(x.size).reshape(x.shape), x)), found);
  assertEquals(gb.nonzero(gb.zerosLike(x)).shape, [0, 2]);
});

test("eye has ones on its diagonal", () => {
  assertEquals([gb.eye(2).toArray(), gb.eye(1, 3).toArray()], [[[1, 0], [0, 1]], [[1, 0, 0]]]);
  assertEquals([gb.eye(2, { dtype: "i32" }).dtype, gb.eye(2, 1, { dtype: "bool" }).dtype], ["i32", "bool"]);
});

deviceTest("a long transform finds the waves that it was given, and its inverse undoes it", () => {
  for (const length of [2048, 3 * 1031, 20_000]) {
    const wave = (i) => -1 + Math.cos(2 * Math.PI * 17 * i / length) + 0.5 * Math.sin(2 * Math.PI * 700 * i / length);
    const x = gb.tensor(Float32Array.from({ length }, (_, i) => wave(i))), spectrum = gb.fft.rfft(x);
    const expected = new Float32Array(spectrum.size);
    [expected[0], expected[2 * 17], expected[2 * 700 + 1]] = [-1, 0.5, -0.25];
    assertClose(spectrum.div(length), expected, 1e-6);
    assertEquals(gb.atan2(spectrum.take(1, 1), spectrum.take(0, 1)).data()[0], Math.fround(Math.PI));
    assertClose(gb.fft.irfft(spectrum, length), x, 1e-5);
  }
});

deviceTest("gridSample's zeros hide an infinite edge, and its slope on a padded edge is PyTorch's", () => {
  assertClose(gb.gridSample(gb.full([1, 2, 2, 1], Infinity), gb.tensor([[[[5, 0]]]])), [0]);
  assertClose(gb.gridSample(gb.ones([1, 2, 2, 1]), gb.tensor([[[[NaN, 0]]]])), [NaN]);
  const row = gb.tensor([1, 2, 4], { shape: [1, 1, 3, 1] }), grid = gb.tensor([[[[-1, 0], [0, 0], [1, 0], [2, 0]]]]);
  const slopes = (padding) => gb.grad((at) => gb.gridSample(row, at, { padding, alignCorners: true }).sum())(grid);
  assertClose(slopes("border"), [0, 0, 2, 0, 0, 0, 0, 0]);
  assertClose(slopes("reflection"), [0, 0, 2, 0, 0, 0, -2, 0]);
});

deviceTest("mod takes a float beside an integer", () => {
  assertClose(gb.mod(gb.tensor([-3, 4], { dtype: "i32" }), 2.5), [2, 1.5]);
  assertClose(gb.mod(gb.tensor([-0.5, 7.25], { dtype: "f16" }), gb.tensor([2, -3], { dtype: "i64" })), [1.5, -1.75]);
});

deviceTest("a long signal of prime length has the spectrum of its waves, and comes back", () => {
  for (const n of [1031, 2 * 8209]) {
    const x = gb.tensor(Float32Array.from({ length: n }, (_, i) => 1 + Math.sin(2 * Math.PI * 300 * i / n)));
    const spectrum = gb.fft.rfft(x), expected = Array(spectrum.size).fill(0).with(0, 1).with(601, -0.5);
    assertClose(spectrum.div(n), expected, 1e-5);
    assertClose(gb.fft.irfft(spectrum, n), x, 1e-4);
  }
});

test("the fused cells have the values and gradients of the plain ones", () => {
  const usual = { activations: [gb.sigmoid, gb.tanh, gb.tanh], clip: Infinity, isCoupled: false };
  const order = ["input", "forget", "candidate", "output"];
  for (const cells of [[gruCell, plainGruCell(usual)], [lstmCell, plainLstmCell({ ...usual, order })]]) {
    const { gates, states } = cells[0];
    const inputs = [[4, 2, gates * 3], [3, gates * 3], [gates * 3], ...Array(states).fill([2, 3])].map((shape) =>
      gb.randn(shape)
    );
    const [fused, plain] = cells.map((cell) =>
      gb.valueAndGrad(([projected, kernel, bias, ...initial]) =>
        recur({ cell, projected, kernel, bias, initial, keep: undefined }).map((y) => y.sin().sum()).reduce(gb.add)
      )(inputs)
    );
    assertClose([fused.value, ...fused.grad].flatMap(flat), [plain.value, ...plain.grad].flatMap(flat), 1e-5);
  }
});

test("bad input is refused by name", () => {
  const m = gb.ones([2, 3]), image = gb.ones([1, 2, 2, 1]);
  const refusals = [
    [() => gb.einsum("ij,ji->", m, m), "shape_mismatch", /einsum.*j stands for different sizes/],
    [() => gb.einsum("ii", m), "shape_mismatch", /i stands for different sizes/],
    [() => gb.einsum("i->i", m), "shape_mismatch", /each axis needs a letter/],
    [() => gb.einsum("ij,jk", m), "shape_mismatch", /names 2 operands/],
    [() => gb.einsum("ij->ik", m), "invalid_argument", /each letter in the result/],
    [() => gb.einsum("i1", m), "invalid_argument", /not an equation/],
    [() => gb.norm(m, 0, { p: 0 }), "invalid_argument", /p must be above 0/],
    [() => gb.pad(m, [[0, 0], [1, 1]], { mode: "reflect", value: 2 }), "invalid_argument", /takes no value/],
    [() => gb.pad(gb.ones([0]), [[1, 1]], { mode: "circular" }), "shape_mismatch", /no cells/],
    [() => gb.resize(image, 1, { antialias: true }), "invalid_argument", /antialias needs/],
    [() => gb.gridSample(image, image), "shape_mismatch", /gridSample.*the grid/],
    [() => gb.conv3d(image, image), "shape_mismatch", /conv3d.*depth/],
    [() => gb.conv3d(image.unsqueeze(0), gb.ones([1, 1, 1, 2, 1])), "shape_mismatch", /conv3d.*1 channels/],
    [() => gb.tril(gb.ones([3])), "shape_mismatch", /needs a matrix/],
    [() => gb.tile(m, [-1]), "invalid_argument", /each count/],
    [() => gb.booleanMask(m, [true]), "shape_mismatch", /does not cover/],
    [() => gb.scatter(m, [[0]], m, 0, { reduce: "mean" }), "invalid_argument", /reduce must be/],
    [() => gb.fft.irfft(m), "shape_mismatch", /\[\.\.\., bins, 2\]/],
    [() => gb.mod(gb.arange(3), 0), "invalid_argument", /no remainder by 0/],
    [() => gb.gridSample(gb.ones([1, 0, 2, 1]), gb.ones([1, 1, 1, 2])), "shape_mismatch", /gridSample.*empty/],
    [() => gb.fft.rfft(m, 8), "invalid_argument", /at most 1 argument/],
    [() => gb.fft.stft(m, { size: 2, window: [1, 1, 1] }), "shape_mismatch", /at most 2 samples/],
  ];
  for (const refusal of refusals) assertFails(...refusal);
});
