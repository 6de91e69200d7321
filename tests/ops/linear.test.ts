import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { quantizedFormats } from "../../src/tensor/quantized.ts";
import { seededUniform } from "../../src/testing/case.ts";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import { settledMemory } from "../support/memory.ts";

/** The worst of any row's NMSE. */
function worstError(found, exact) {
  assertEquals(found.shape, exact.shape);
  const unit = exact.abs().max(-1, { keepDims: true }).maximum(1e-37);
  return found.sub(exact).div(unit).square().sum(-1).div(exact.div(unit).square().sum(-1).maximum(1)).max().item();
}

function assertNear(found, exact, what = "") {
  const error = worstError(found.to("cpu").cast("f32"), exact.to("cpu"));
  assert(error <= 1e-4, `${what}: an NMSE of ${error}`);
}

/** The result, and the gradient of each argument under an uneven upstream one. */
function withGradients(f, ...xs) {
  const { value, pullback } = gb.vjp((all) => f(...all), xs);
  return [value, ...pullback(gb.arange(value.size, { device: value.device }).sin().reshape(value.shape))];
}

const onCpu = (x) => x.to("cpu");

/** Every expert's matrix is fetched for each choice of it. */
function expertsByDefinition(x, experts, ids) {
  const rows = x.shape.length === 2 ? x.unsqueeze(1) : x;
  return rows.unsqueeze(2).matmul(gb.take(experts, ids)).squeeze(2);
}

/** Activations that rounding to 8 bits in blocks serves badly. */
const activations = {
  normal: (shape) => gb.randn(shape),
  "heavy tails": (shape) => gb.randn(shape).mul(gb.randn(shape).mul(1.5).exp()),
  "a channel 100 times the rest": (shape) => gb.randn(shape).add(gb.oneHot(5, shape[1]).mul(100)),
  "a channel 1,000 times the rest": (shape) => gb.randn(shape).add(gb.oneHot(17, shape[1]).mul(1000)),
  "an offset": (shape) => gb.randn(shape).add(30),
  tiny: (shape) => gb.randn(shape).mul(1e-20),
  huge: (shape) => gb.randn(shape).mul(1e20),
  zeros: (shape) => gb.zeros(shape),
};

test("over random shapes, formats and activations, linear is the product with the dequantised weights", () => {
  const next = seededUniform("linear"), pick = (items) => items[Math.floor(next() * items.length)];
  gb.seed(1);
  for (const format of quantizedFormats) {
    for (const [kind, draw] of Object.entries(activations)) {
      gb.scope(() => {
        const rows = pick([1, 1, 2, 3, 5, 8, 13, 17, 33, 100]), outputs = pick([500, 511, 530, 641]);
        const inputs = pick([1, 2, 3, 9]) * (/_k|xs/.test(format) ? 256 : pick([32, 96]));
        const w = gb.quantize(gb.randn([outputs, inputs]), format), x = draw([rows, inputs]), exact = w.dequantize();
        const found = withGradients((x) => gb.linear(x, w), x), wanted = withGradients((x) => gb.linear(x, exact), x);
        found.forEach((y, i) => assertNear(y, wanted[i], `${kind} [${x.shape}] by ${w}, result ${i}`));
      });
    }
  }
});

test("the bound holds for each row where few of the weights' columns, rows or directions count", () => {
  gb.seed(5);
  const [outputs, inputs] = [512, 2048], spread = (shape) => gb.randn(shape).exp();
  const channels = spread([inputs]),
    isLoud = gb.mod(gb.arange(inputs), 32).equal(5),
    plain = gb.randn([outputs, inputs]);
  const weights = {
    "undoing the channels": plain.div(channels),
    "deaf to loud channels": gb.where(isLoud, 0, plain),
    "of rank 4": gb.randn([outputs, 4]).matmul(gb.randn([4, inputs])),
    "with uneven rows": plain.mul(spread([outputs, 1]).pow(3)),
  };
  for (const [kind, floats] of Object.entries(weights)) {
    const w = gb.quantize(floats, "q5_0");
    using jitted = gb.jit((x) => gb.linear(x, w));
    for (const scales of [1, channels, gb.where(isLoud, 30, 1)]) {
      const x = gb.randn([50, inputs]).mul(scales);
      assertNear(jitted(x), gb.linear(x, w.dequantize()), kind);
      assertClose(jitted(x), gb.linear(x, w), 0, kind);
    }
  }
});

deviceTest("one row and many, of any activations, stay within the bound", () => {
  gb.seed(2);
  const w = gb.quantize(gb.randn([300, 512]), "q4_k"), exact = onCpu(w).dequantize();
  for (const [kind, draw] of Object.entries(activations)) {
    for (const x of [draw([1, 512]), draw([40, 512])]) assertNear(gb.linear(x, w), gb.linear(onCpu(x), exact), kind);
  }
});

test("on the CPU, a row has the same bits alone, among others and by way of an expert", () => {
  gb.seed(5);
  // From 12 rows on, AMX multiplies in bf16.
  const rows = gb.devices()[0].features[0] === "amx" ? 11 : 21;
  for (const format of quantizedFormats) {
    gb.scope(() => {
      const inputs = /_k|xs/.test(format) ? 1280 : 1120, weights = gb.randn([1, 70, inputs]);
      const w = gb.quantize(weights.squeeze(0), format), x = activations["heavy tails"]([rows, inputs]);
      const together = gb.linear(x, w).toArray();
      assertEquals(gb.split(x, Array(rows).fill(1)).map((row) => flat(gb.linear(row, w))), together, format);
      assertEquals(
        gb.expertMatmul(x, gb.quantize(weights, format), Array(rows).fill([0])).squeeze(1).toArray(),
        together,
      );
    });
  }
});

test("more rows than are rounded at a time all reach their places", () => {
  gb.seed(6);
  const w = gb.quantize(gb.randn([8, 32]), "q4_0"), x = gb.randn([30_001, 32]);
  assertNear(gb.linear(x, w).reshape([-1]), gb.linear(x, w.dequantize()).reshape([-1]));
});

deviceTest("a NaN reaches its own row, a damaged block its own column, and neither any other", () => {
  const spoilt = (shape, at) => gb.where(gb.arange(shape[0] * shape[1]).equal(at).reshape(shape), NaN, gb.randn(shape));
  const w = gb.quantize(spoilt([20, 512], 7 * 512 + 300), "q4_k");
  for (const [rows, bad] of [[1, -1], [1, 0], [40, 33]]) {
    const found = flat(gb.linear(spoilt([rows, 512], bad * 512 + 9), w));
    assertEquals(found.map(Number.isFinite), found.map((_, i) => i % 20 !== 7 && Math.floor(i / 20) !== bad));
  }
});

deviceTest("linear takes any leading axes and a bias, and keeps the dtype of x", () => {
  const w = gb.quantize(gb.randn([40, 64]), "q8_0"), exact = w.dequantize(), bias = gb.randn([40]);
  for (const x of [gb.randn([64]), gb.randn([3, 2, 64]).transpose([1, 0, 2])]) {
    assertNear(gb.linear(x, w, bias), x.matmul(exact.transpose()).add(bias));
  }
  assertEquals(gb.linear(gb.ones([2, 64], { dtype: "f16" }), w).dtype, "f16");
  assertEquals(gb.linear(gb.ones([0, 64]), w).shape, [0, 40]);
});

test("one plan serves all quantised arguments of a shape and format, and reads no copy of them", () => {
  const layers = [0, 1, 2].map(() => gb.quantize(gb.randn([256, 256]), "q4_0")), x = gb.randn([2, 256]);
  using apply = gb.jit((x, w) => gb.linear(x, w).relu());
  for (const w of layers) assertClose(apply(x, w), gb.linear(x, w).relu(), 0);
  assertEquals([apply.traces, apply.explain(x, layers[0]).kernels.map(({ op }) => op)], [1, ["linear"]]);
  const other = gb.quantize(gb.randn([256, 256]), "iq4_nl");
  assertClose(apply(x, other), gb.linear(x, other).relu(), 0);

  using chain = gb.jit((x) => layers.reduce((y, w) => gb.linear(y, w), x));
  const many = gb.randn([64, 256]), before = settledMemory("cpu").bytes;
  for (let i = 0; i < 4; i++) chain(many).dispose();
  assert(gb.memory("cpu").bytes - before < 256 * 256 * 4);
});

test("an adapter learns through quantised layers, and second derivatives flow too", () => {
  gb.seed(3);
  const [first, second] = [0, 1].map(() => gb.quantize(gb.randn([32, 32]).div(6), "q4_0"));
  const net = (x, change, layers = [first, second]) =>
    gb.linear(gb.linear(x, layers[0]).add(x.matmul(change)).tanh(), layers[1]);
  const x = gb.randn([128, 32]), y = net(x, gb.randn([32, 2]).matmul(gb.randn([2, 32])).div(8));
  const a = gb.param(gb.randn([32, 2]).div(8)), b = gb.param(gb.zeros([2, 32])), optimizer = gb.adam({ lr: 0.03 });
  using step = gb.jit((x) => optimizer.minimize(() => gb.mse(net(x, a.matmul(b)), y)));
  const losses = Array.from({ length: 200 }, () => step(x).item());
  assert(losses.at(-1) < losses[0] / 50, `${losses[0]} to ${losses.at(-1)}`);

  const curvature = (w) => gb.grad((x) => gb.grad((x) => gb.linear(x, w).square().sum())(x).sum())(x);
  assertNear(curvature(first), curvature(first.dequantize()));
});

test("padding passes through quantised products and lookups", () => {
  const table = gb.quantize(gb.randn([9, 32]), "q8_0"), real = gb.tensor([[1, 1, 0]], { dtype: "bool" });
  const pooled = (ids) => gb.linear(gb.take(table, ids), table, gb.ones([9])).mean(1);
  assertClose(pooled(gb.withMask(gb.tensor([[4, 2, 99]], { dtype: "i32" }), real)), pooled([[4, 2]]), 1e-5);
});

function checkExperts(tokens, used, [count, inputs, outputs], ids, isPerChoice, format) {
  const x = gb.randn(isPerChoice ? [tokens, used, inputs] : [tokens, inputs]);
  const what = `[${x.shape}] by ${used} of [${[count, inputs, outputs]}] in ${format}`;
  if (format) {
    const w = gb.quantize(gb.randn([count, outputs, inputs]), format);
    const exact = onCpu(w).dequantize().transpose([0, 2, 1]);
    const wanted = withGradients((x) => expertsByDefinition(x, exact, ids), onCpu(x));
    const found = withGradients((x) => gb.expertMatmul(x, w, ids), x);
    return found.forEach((y, i) => assertNear(y.reshape([-1]), wanted[i].reshape([-1]), what));
  }
  const experts = isPerChoice
    ? gb.randn([count, outputs, inputs]).transpose([0, 2, 1])
    : gb.randn([count, inputs, outputs]);
  const wanted = withGradients((x, w) => expertsByDefinition(x, w, ids), onCpu(x), onCpu(experts));
  withGradients((x, w) => gb.expertMatmul(x, w, ids), x, experts).forEach((y, i) =>
    assertClose(y, wanted[i], 2e-4, what)
  );
}

deviceTest("over random routings, expertMatmul and its gradients are those of the definition", (device) => {
  const next = seededUniform("experts"), pick = (items) => items[Math.floor(next() * items.length)];
  gb.seed(4);
  for (let round = 0; round < (device === "cpu" ? 60 : 4); round++) {
    const tokens = pick([1, 2, 7, 40, 300]), used = pick([1, 2, 3]), count = pick([1, 4, 64]), skew = pick([1, 8, 1e3]);
    const ids = Array.from({ length: tokens }, () => Array.from({ length: used }, () => (next() ** skew * count) | 0));
    const format = round % 2 ? pick(["q8_0", "q4_1", "mxfp4"]) : undefined;
    const inputs = format ? pick([32, 96]) : pick([1, 17, 96]);
    gb.scope(() => checkExperts(tokens, used, [count, inputs, pick([20, 33, 70])], ids, round % 4 < 2, format));
  }
});

deviceTest("an expert that no token chose reaches no result, and gets a gradient of zeros", () => {
  const experts = gb.stack([gb.ones([32, 32]), gb.full([32, 32], NaN), gb.ones([32, 32])]), x = gb.ones([9, 32]);
  const ids = Array(9).fill([2, 0]);
  assertEquals(new Set(flat(gb.expertMatmul(x, experts, ids))), new Set([32]));
  assertClose(gb.expertMatmul(x, gb.quantize(experts, "q8_0"), ids), gb.full([9, 2, 32], 32), 1e-3);
  assertEquals(flat(gb.grad((w) => gb.expertMatmul(x, w, ids).sum())(experts).mean([1, 2])), [9, 0, 9]);
});

test("experts may be empty, integers or of another dtype than the tokens", () => {
  const experts = gb.arange(12).reshape([2, 3, 2]), x = gb.tensor([[1, 2, 3]], { dtype: "i32" });
  for (const [a, b, dtype] of [["i32", "i32", "i32"], ["i32", "f16", "f16"], ["f32", "bf16", "f32"]]) {
    const y = gb.expertMatmul(x.cast(a), experts.cast(b), [[1, 0]]);
    assertEquals([y.dtype, y.toArray()], [dtype, [[[52, 58], [16, 22]]]]);
  }
  const none = (shape) => gb.zeros(shape, { dtype: "i32" }), floats = experts.cast("f32");
  assertEquals(gb.expertMatmul(gb.ones([4, 3]), floats, none([4, 0])).shape, [4, 0, 2]);
  assertEquals(
    flat(gb.grad((w) => gb.expertMatmul(gb.ones([0, 3]), w, none([0, 2])).sum())(floats)),
    Array(12).fill(0),
  );
  assertEquals(flat(gb.expertMatmul(gb.ones([1, 0]), gb.ones([2, 0, 3]), [[1]])), [0, 0, 0]);
});

deviceTest("a wrong shape, device or expert is an error that says so", (device) => {
  const w = gb.quantize(gb.ones([8, 32]), "q8_0"), experts = gb.quantize(gb.ones([2, 8, 32]), "q8_0");
  const x = gb.ones([1, 32]);
  assertFails(() => gb.linear(gb.ones([1, 8]), w), "shape_mismatch", /w \[out, in\].*\[1, 8\], \[8, 32\]/);
  assertFails(() => gb.linear(x, w, gb.ones([32])), "shape_mismatch", /bias \[out\]/);
  assertFails(() => gb.linear(x, experts), "shape_mismatch");
  assertFails(() => gb.linear(x.cast("i32"), w), "dtype_mismatch");
  assertFails(() => gb.expertMatmul(gb.ones([1, 8]), experts, [[0]]), "shape_mismatch", /\[e, out, in\]/);
  assertFails(() => gb.expertMatmul(gb.ones([1, 3, 32]), experts, [[0, 1]]), "shape_mismatch");
  for (const id of [2, -1]) assertFails(() => gb.expertMatmul(x, experts, [[id]]).data(), "index_out_of_range");
  if (device !== "cpu") assertFails(() => gb.linear(onCpu(x), w), "device_mismatch");
});
