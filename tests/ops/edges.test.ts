// Inputs on which other engines have given wrong numbers.

import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { deviceTest, valueAndGradients } from "../support/each_device.ts";

/** The values 37 times over, so that they fall in vector lanes and in tails. */
const spread = (values) => Array(37).fill(values).flat();

deviceTest("cross-entropy survives huge and infinite logits", () => {
  const huge = gb.param([[-600, 0, 900]]);
  const [loss, gradient] = valueAndGradients(() => gb.crossEntropy(huge, [0]), huge);
  assertClose(loss, [1500]);
  assertClose(gradient, [-1, 0, 1]);
  const masked = gb.param([[1, -Infinity, 2]]);
  for (const target of [[[0, 0, 1]], [2]]) {
    const [loss, gradient] = valueAndGradients(() => gb.crossEntropy(masked, target), masked);
    assertClose(loss, [0.313262]);
    assertClose(gradient, [0.268941, 0, -0.268941]);
  }
  assertClose(gb.binaryCrossEntropy(gb.tensor([-200, 200, Infinity]), [1, 1, 1], { reduction: "none" }), [200, 0, 0]);
  assertClose(gb.softmax(gb.tensor([-20000, -20001])), [0.731059, 0.268941]);
  assertClose(gb.logSumExp(gb.tensor([[1000, 1000], [-Infinity, -Infinity], [Infinity, 0]]), 1), [
    1000 + Math.LN2,
    -Infinity,
    Infinity,
  ]);
});

deviceTest("attention gives zeros and finite gradients for a row that is masked whole", () => {
  const keep = gb.tensor([[true, false, true], [false, false, false]]);
  for (const valueWidth of [4, 3]) {
    for (const mask of [keep, gb.where(keep, 0, -Infinity)]) {
      const [q, k, v] = [[2, 4], [3, 4], [3, valueWidth]].map((shape) => gb.param(gb.randn([1, 1, ...shape])));
      const [out, ...gradients] = valueAndGradients(() => gb.attention(q, k, v, { mask }), q, k, v);
      assertClose(flat(out).slice(valueWidth), Array(valueWidth).fill(0), 0);
      assert(gradients.flatMap(flat).every(Number.isFinite));
    }
  }
});

deviceTest("a finite mask that swamps a whole row shares its weight evenly, in the gradient too", () => {
  for (const [dtype, queries] of [["f32", 1], ["f32", 20], ["bf16", 20]]) {
    for (const fill of [-1e9, -3.4028234663852886e38]) {
      const [q, k, v] = [queries, 32, 32].map((steps) => gb.param(gb.rand([2, 1, steps, 16]), { dtype }));
      const mask = gb.full([32], fill);
      const [, , , ofV] = valueAndGradients(() => gb.attention(q, k, v, { mask }), q, k, v);
      assertClose(ofV, Array(v.size).fill(queries / 32));
    }
  }
});

deviceTest("batch norm keeps the unbiased variance, and a batch of one leaves it finite", () => {
  const statistics = { runningMean: gb.zeros([1]), runningVar: gb.ones([1]), training: true };
  assertClose(gb.batchNorm(gb.tensor([[1], [2], [6]]), statistics), [-0.92582, -0.46291, 1.38873], 1e-5);
  assertClose(gb.concat([statistics.runningMean, statistics.runningVar]), [0.3, 1.6]);
  assertClose(gb.batchNorm(gb.tensor([[5]]), statistics), [0]);
  assertClose(statistics.runningVar, [1.6]);
});

deviceTest("a large mean costs norms and variance no accuracy", () => {
  const small = gb.arange(6 * 301).mul(37).sin().mul(16).round().div(8).reshape([6, 301]);
  const large = small.add(1e6);
  const ops = [
    (x) => x.variance(1),
    (x) => gb.layerNorm(x),
    (x) => gb.batchNorm(x.transpose()),
    (x) => gb.groupNorm(x, { groups: 7 }),
  ];
  for (const op of ops) {
    const [near, far] = [small, large].map((values) => gb.param(values)).map((x) =>
      valueAndGradients(() => op(x).sin(), x)
    );
    far.forEach((result, i) => assertClose(result, near[i], 1e-5, String(op)));
  }
});

deviceTest("same padding puts the odd cell at the end", () => {
  const y = gb.conv1d(gb.tensor([1, 2, 3, 4, 5, 6], { shape: [1, 6, 1] }), gb.ones([3, 1, 1]), {
    stride: 2,
    padding: "same",
  });
  assertEquals(flat(y), [6, 12, 11]);
});

deviceTest("pooling credits the first of a tie, and max shares it", () => {
  const x = gb.param([5, 5, 1, 5]);
  assertClose(valueAndGradients(() => gb.maxPool2d(x.reshape([1, 2, 2, 1])), x)[1], [1, 0, 0, 0]);
  assertClose(valueAndGradients(() => x.max(), x)[1], [1 / 3, 1 / 3, 0, 1 / 3]);
  assertClose(valueAndGradients(() => x.clamp(1, 5), x)[1], [1, 1, 1, 1]);
});

deviceTest("the gradients of repeated indices add up", () => {
  const table = gb.param([[1], [2], [3]]);
  assertClose(valueAndGradients(() => table.take([2, 0, 2, 2]).mul(gb.tensor([[1], [10], [100], [1000]])), table)[1], [
    10,
    0,
    1101,
  ]);
});

deviceTest("NaN passes through, and saturating functions saturate", () => {
  const x = gb.tensor(spread([NaN, -2, 3]));
  assertClose(x.relu(), spread([NaN, 0, 3]));
  assertEquals(flat(x.isNaN()), spread([1, 0, 0]));
  for (
    const y of [
      x.max(),
      x.min(),
      x.sum(),
      x.matmul(gb.zeros([111])),
      gb.maxPool2d(x.reshape([1, 37, 3, 1]), { poolSize: [37, 3] }),
    ]
  ) {
    assertClose(y, [NaN]);
  }
  const far = gb.param(spread([-25, 25, -1e20, 1e20]));
  for (const approximate of [false, true]) {
    const [y, gradient] = valueAndGradients(() => far.gelu({ approximate }), far);
    assertClose(y, spread([0, 25, 0, 1e20]));
    assertClose(gradient, spread([0, 1, 0, 1]));
  }
  const huge = gb.tensor(spread([-200, 200]));
  assertClose(
    gb.concat([huge.tanh(), huge.sigmoid(), huge.softplus()]),
    [[-1, 1], [0, 1], [0, 200]].flatMap(spread),
    0,
  );
});

deviceTest("empty axes give what NumPy does, after the pool has held other data", () => {
  for (const size of [1, 3, 12, 48]) gb.full([size], NaN).dispose();
  const x = gb.param(gb.zeros([3, 0])), w = gb.param(gb.zeros([0, 4]));
  const [product, ofX, ofW] = valueAndGradients(() => x.matmul(w), x, w);
  assertEquals([product.toArray(), ofX.shape, ofW.shape], [Array(3).fill([0, 0, 0, 0]), [3, 0], [0, 4]]);
  assertClose(gb.concat([x.sum(1), x.mean(1), x.logSumExp(1)]), [
    0,
    0,
    0,
    NaN,
    NaN,
    NaN,
    -Infinity,
    -Infinity,
    -Infinity,
  ]);
  assertEquals([x.softmax(), x.cumsum(1), x.transpose(), x.max(0), gb.layerNorm(x)].map((y) => y.shape), [
    [3, 0],
    [3, 0],
    [0, 3],
    [0],
    [3, 0],
  ]);
  const kernel = gb.param(gb.ones([2, 2, 1, 3])), bias = gb.param([1, 2, 3]);
  const [images, ofKernel, ofBias] = valueAndGradients(
    () => gb.maxPool2d(gb.conv2d(gb.zeros([0, 5, 5, 1]), kernel).add(bias)),
    kernel,
    bias,
  );
  assertEquals([images.shape, flat(ofKernel), flat(ofBias)], [[0, 2, 2, 3], Array(12).fill(0), [0, 0, 0]]);
  assertEquals(flat(valueAndGradients(() => bias.take([]), bias)[1]), [0, 0, 0]);
  assertEquals(flat(gb.attention(gb.ones([1, 1, 2, 2]), gb.ones([1, 1, 0, 2]), gb.ones([1, 1, 0, 2]))), [0, 0, 0, 0]);
});

deviceTest("a dense layer works at any number of units", () => {
  for (const units of [255, 256, 257, 65_536]) {
    const w = gb.param(gb.ones([3, units])), bias = gb.param(gb.arange(units).cast("f32"));
    const [y, ofW] = valueAndGradients(() => gb.tensor([[1, 2, 3], [0, 0, 1]]).matmul(w).add(bias), w);
    assertClose(y, [6, 1].flatMap((sum) => Array.from({ length: units }, (_, unit) => sum + unit)), 0);
    assertClose(ofW, [1, 2, 4].flatMap((sum) => Array(units).fill(sum)), 0);
  }
});

deviceTest("16-bit floats are summed in f32, and bf16 keeps its range", () => {
  for (const dtype of ["f16", "bf16"]) {
    const ones = gb.ones([8192], { dtype });
    assertEquals(
      [ones.sum(), ones.matmul(ones), ones.cumsum(0).slice([-1]), ones.mul(60_000).mean().div(60_000)].map((y) =>
        y.item()
      ),
      [8192, 8192, 8192, 1],
    );
  }
  const large = gb.full([32, 32], 2 ** 60, { dtype: "bf16" });
  assertEquals(large.matmul(large).max().item(), 2 ** 125);
});

deviceTest("sums are exact where they can be, and the same every time", () => {
  assertClose(gb.ones([33, 70]).matmul(gb.ones([70, 47])), Array(33 * 47).fill(70), 0);
  const rows = gb.arange(300).unsqueeze(1).add(gb.arange(1000)).cast("f32");
  const expected = Array.from({ length: 300 }, (_, row) => 1000 * row + 499_500);
  for (let run = 0; run < 200; run++) assertClose(rows.sum(1), expected, 0);
});

deviceTest("rope gives each batch entry its own positions at any rank", () => {
  const x = gb.randn([2, 2, 3, 4]), positions = [[0, 1, 2], [5, 6, 7]];
  for (const interleaved of [false, true]) {
    const expected = gb.rope(x, positions, { interleaved });
    for (const shape of [[2, 1, 2, 3, 4], [2, 1, 1, 1, 1, 2, 3, 4]]) {
      assertClose(gb.rope(x.reshape(shape), positions, { interleaved }), expected);
    }
  }
});

deviceTest("integers are not rounded on their way to a variance or a comparison", () => {
  assertClose(gb.tensor([1e8 + 1, 1e8 + 2, 1e8 + 3], { dtype: "i32" }).variance(), [1]);
  const previous = gb.setDefaultDtype("bf16");
  try {
    assertEquals(flat(gb.tensor([300, 301], { dtype: "i32" }).less(300.5)), [1, 0]);
  } finally {
    gb.setDefaultDtype(previous);
  }
});

deviceTest("a number that an op would pick is refused rather than wrapped into 8 bits", () => {
  const x = gb.tensor([1, 200], { dtype: "u8" });
  const picks = [() => x.clamp(300), () => x.maximum(256), () => x.minimum(-1), () => gb.where(x.greater(5), x, -1)];
  for (const pick of picks) assertFails(pick, "invalid_argument", /u8 cannot hold/);
  for (const y of [x.clamp(-5, 300), x.maximum(-1), x.minimum(256)]) assertEquals(flat(y), [1, 200]);
});

deviceTest("leakyRelu scales only what is not above 0, whatever the slope", () => {
  const values = [-Infinity, -3, -0, 0, 2, Infinity, NaN];
  for (const slope of [0, 1e-50, 0.25, 1, 2, -0.5]) {
    const expected = values.map((value) => value > 0 ? value : value * Math.fround(slope));
    assertClose(gb.leakyRelu(gb.tensor(values), slope), expected, 0, `${slope}`);
  }
});
