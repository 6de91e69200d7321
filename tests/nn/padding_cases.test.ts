// Masks that could be lost, or could hide real data, in programs that users write.

import { test } from "node:test";
import { assertEquals } from "@std/assert";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { Own } from "../support/sequence_stages.ts";
import * as gb from "gabbro";

const { layers } = gb;

/** Sequences of one feature, in which 0 is padding. */
const padded = (rows) => layers.masking().apply(gb.tensor(rows).unsqueeze(2));

test("a category 0 that is flattened into features still counts in the loss", async () => {
  for (const flatten of [layers.flatten(), layers.reshape({ targetShape: [2] }), new Own((x) => x.squeeze(1))]) {
    using model = gb.sequential([
      layers.embedding({ inputDim: 3, outputDim: 2, maskZero: true }),
      flatten,
      layers.dense({ units: 1, kernelInitializer: "zeros" }),
    ]);
    model.compile({ loss: "mse", device: "cpu" });
    assertClose((await model.evaluate([[0], [1]], [[4], [2]])).loss, 10);
  }
});

test("a sequence that is shorter than a window has one window, wherever its padding lies", () => {
  const x = padded([[3, 5, 0, 0, 0], [0, 0, 0, 3, 5], [0, 3, 0, 5, 0], [0, 0, 0, 0, 0]]);
  for (const stride of [1, 2]) {
    const sum = layers.conv1d({ filters: 1, kernelSize: 4, stride, kernelInitializer: "ones" });
    assertEquals(flat(sum.apply(x).sum(1)), [8, 8, 8, 0]);
    assertEquals(flat(layers.maxPool1d({ poolSize: 4, stride }).apply(x).sum(1)), [5, 5, 5, 0]);
  }
});

test("a decoding loop may read any step of a result, but no gradient is taken through such a pick", () => {
  const y = padded([[3, 5, 7, 0, 0]]);
  assertEquals([y.slice([0, 2], [1, 3]), y.take(1, 1), y.slice([0, -3]).sum()].map(flat), [[7], [5], [7]]);
  assertFails(() => gb.withGradTape(() => y.take(1, 1)), "unsupported", /step 1 may be part of it/);
});

test("a layer that takes steps by position keeps its input's mask", () => {
  class Loop extends gb.Layer {
    forward(x, { mask }) {
      return gb.stack([0, 1].map((t) => gb.where(mask.take(t, 1).unsqueeze(1), x.take(t, 1), 0)), 1);
    }
  }
  const x = padded([[3, 0], [5, 7]]);
  const computations = [
    (x) => gb.tensor([[1, 0], [1, 1]]).matmul(x),
    (x) => gb.gather(x, gb.zeros(x.shape, { dtype: "i32" }), 1),
    (x) => gb.zeros(x.shape).assign(x),
  ];
  const replayed = new Own(gb.jit(computations[0]));
  for (const layer of [new Loop("Loop"), ...computations.map((compute) => new Own(compute)), replayed, replayed]) {
    assertEquals(flat(gb.maskOf(layer.apply(x))), flat(gb.maskOf(x)));
  }
  const caching = new Own(([queries, keys]) => queries.add(gb.zeros(keys.shape).assign(keys).sum()));
  assertEquals(gb.maskOf(caching.apply([gb.ones(x.shape), x])), undefined);
});

test("a norm with no eps makes no NaN of padding", () => {
  const x = gb.withMask(gb.tensor([[[3, 4], [0, 0]]]), gb.tensor([[true, false]]));
  const gradient = (norm) => gb.grad((weight) => norm(x, { weight, eps: 0 }).sum())(gb.ones([2]));
  assertClose(gradient(gb.layerNorm), [-1, 1]);
  assertClose(gradient(gb.rmsNorm), [3 / Math.sqrt(12.5), 4 / Math.sqrt(12.5)]);
});

test("maskOf has a row for each copy of a sequence, and finds the steps of ids that were time-major", () => {
  const [yes, no] = [true, false], rows = (x) => gb.maskOf(x).toArray().map((row) => row.map(Boolean));
  assertEquals(rows(padded([[3, 0]]).broadcastTo([2, 2, 1])), [[yes, no], [yes, no]]);
  assertEquals(rows(gb.repeat(padded([[3, 0], [0, 5]]), 2, 0)), [[yes, no], [yes, no], [no, yes], [no, yes]]);
  assertEquals(rows(padded([[3, 1], [5, 0], [7, 0]]).transpose([1, 0, 2])), [[yes, yes, yes], [yes, no, no]]);
});

test("steps that a reshape layer cuts, or makes channels, are features to the layers after it", () => {
  const x = padded([[1, 2, 3, 4, 5, 0]]);
  assertEquals(flat(layers.reshape({ targetShape: [2, -1] }).apply(x).sum(2)), [6, 9]);
  const asChannels = layers.reshape({ targetShape: [1, 6] }).apply(x);
  assertEquals(flat(layers.maxPool1d({ padding: "same" }).apply(asChannels)), [1, 2, 3, 4, 5, 0]);
});
