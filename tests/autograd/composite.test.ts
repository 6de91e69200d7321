// Ops that are traced once and then run as fused graphs, forward and backward.

import { test } from "node:test";
import { assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { seededUniform } from "../../src/testing/case.ts";
import { assertClose, flat } from "../support/close.ts";
import { settledMemory } from "../support/memory.ts";

const grid = gb.tensor([[[[-0.7, 0.2], [0.4, 1.1]]], [[[0.1, -0.9], [0.8, 0.3]]]]);
const composites: Record<string, (x: gb.Tensor) => gb.Tensor> = {
  variance: (x) => gb.variance(x, [1, 3]),
  cosineSimilarity: (x) => gb.cosineSimilarity(x, x.flip(1)),
  layerNorm: (x) => gb.layerNorm(x, { weight: x.mean([0, 1, 2]) }),
  resize: (x) => gb.resize(x, [7, 3], { mode: "bicubic" }),
  gridSample: (x) => gb.gridSample(x, grid),
  pad: (x) => gb.pad(x, [[0, 0], [2, 1], [1, 3], [0, 0]], { mode: "reflect" }),
  sort: (x) => gb.sort(x, { axis: 1 }).values,
};

test("first and second derivatives have the same bits eagerly and jitted, beside other uses of the input", () => {
  gb.seed(1);
  for (const [name, op] of Object.entries(composites)) {
    for (const dtype of ["f32", "bf16"] as const) {
      const first = gb.grad((x) => x.exp().sum().add(op(x).sin().sum()).add(x.square().sum()));
      const second = gb.grad((x) => first(x).cos().sum()), x = gb.randn([2, 4, 5, 3], { dtype });
      for (const derivative of [first, second]) {
        assertEquals(flat(gb.jit(derivative)(x)), flat(derivative(x)), `${name} in ${dtype}`);
      }
    }
  }
});

test("a large transposed view has the bits of its copy, and so has its gradient", () => {
  const view = gb.randn([200, 130]).transpose(), dense = gb.tensor(view);
  for (const op of [(x: gb.Tensor) => x.sum(1), (x: gb.Tensor) => gb.normalize(x)]) {
    const [ofView, ofCopy] = [view, dense].map((x) => gb.valueAndGrad((x) => op(x).sin().sum())(x));
    assertEquals([flat(ofView.value), flat(ofView.grad)], [flat(ofCopy.value), flat(ofCopy.grad)]);
  }
});

test("a gradient is that of the values that the op saw, though its input has been assigned since", () => {
  const w = gb.param([1, 2, 6]), loss = gb.withGradTape(() => gb.variance(w));
  w.assign([0, 0, 0]);
  assertClose(gb.backward(loss).get(w), [-2, -1, 3]);
});

test("the gradient of one input is right when another has one that is not wanted", () => {
  const target = gb.param([1, 1]);
  assertClose(gb.grad((x) => gb.mse(x, target))(gb.tensor([2, 4])), [1, 3]);
});

test("a taped call leaves no tensor behind", () => {
  const x = gb.randn([2, 4, 5, 3]), before = settledMemory().tensors;
  for (const op of Object.values(composites)) gb.scope(() => void gb.grad((x) => op(x).sum())(x));
  assertEquals(gb.memory().tensors, before);
});

test("the gradient of resizing, padding or windows of any size is the transpose of the op", () => {
  const next = seededUniform("transposes"), upTo = (most: number) => 1 + Math.floor(next() * most);
  for (let round = 0; round < 40; round++) {
    const x = gb.randn([2, upTo(9), upTo(9), upTo(3)]), size = [upTo(40), upTo(12)];
    const margins = x.shape.map((cells, axis) => axis % 3 === 0 ? [0, 0] : [upTo(cells) - 1, upTo(cells) - 1]);
    const window = { kernelSize: upTo(x.shape[1] * x.shape[2]), stride: upTo(4), padding: upTo(3) - 1 };
    const linear: ((x: gb.Tensor) => gb.Tensor)[] = [
      (x) => gb.resize(x, size, { mode: (["nearest", "bilinear", "bicubic"] as const)[round % 3] }),
      (x) => gb.pad(x, margins, { mode: (["reflect", "replicate", "circular"] as const)[round % 3] }),
      (x) => gb.im2col1d(x.flatten(1, 2), window),
    ];
    for (const op of linear) {
      const { value, pullback } = gb.vjp(op, x), seed = gb.randn(value.shape), scale = Math.sqrt(value.size);
      assertClose(pullback(seed).mul(x).sum().sub(value.mul(seed).sum()).div(scale).add(1), [1], 1e-5);
    }
  }
});

test("a cell that resizing never reads gets no gradient from one that is not finite", () => {
  const { pullback } = gb.vjp((x: gb.Tensor) => gb.resize(x, [1, 2]), gb.ones([1, 1, 4, 1]));
  assertEquals(flat(pullback(gb.tensor([NaN, Infinity], { shape: [1, 1, 2, 1] }))), [NaN, 0, Infinity, 0]);
});
