import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { quantizedFormats } from "../../src/tensor/quantized.ts";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import { fixture } from "../support/files.ts";
import { settledMemory } from "../support/memory.ts";

const roundTrip = (x, format) => gb.quantize(x, format).dequantize();

test("the error is no greater than llama.cpp's, in every format and on every kind of weights", async () => {
  const { weights, ...theirs } = (await gb.loadSafetensors(fixture("quantizer.safetensors"))).tensors;
  assertEquals(Object.keys(theirs).sort(), quantizedFormats.toSorted());
  for (const format of quantizedFormats) {
    const ours = roundTrip(weights, format).sub(weights).square().mean([1, 2]);
    assert(flat(ours.lessEqual(theirs[format])).every(Boolean), `${format}: ${ours.div(theirs[format])}`);
  }
});

test("weights that a format holds exactly are kept", () => {
  for (const format of quantizedFormats) assertClose(roundTrip(gb.zeros([3, 256]), format), gb.zeros([3, 256]), 0);
  const steps = gb.mod(gb.arange(64).mul(5), 16).sub(8).mul(0.25).cast("f32");
  for (const format of ["q4_0", "q4_1"]) assertClose(roundTrip(steps, format), steps, 0, format);
});

test("a block depends on no other, nor on the threads, the dtype or the layout of the weights", () => {
  gb.seed(1);
  const x = gb.randn([37, 768]).cast("bf16");
  for (const format of quantizedFormats) {
    const whole = roundTrip(x.cast("f32"), format), threads = gb.setThreads(1);
    const corner = roundTrip(x.transpose().mul(1).transpose().slice([4, 256], [9, 512]), format);
    gb.setThreads(threads);
    assertClose(corner, whole.slice([4, 256], [9, 512]), 0, format);
  }
});

test("a weight that a format cannot hold spoils its own block and no other", () => {
  for (const format of quantizedFormats) {
    for (const bad of format === "mxfp4" ? [NaN, Infinity] : [NaN, -Infinity, 1e30]) {
      const values = new Float32Array(768).fill(0.5).with(300, bad);
      const found = flat(roundTrip(gb.tensor(values), format));
      const [first, end] = /_k|xs/.test(format) ? [256, 512] : [288, 320];
      assertEquals(found.map(Number.isFinite), found.map((_, i) => i < first || i >= end), `${bad} in ${format}`);
    }
  }
});

test("tiny and huge weights keep their accuracy, as far as a format's scales reach", () => {
  gb.seed(2);
  const x = gb.randn([4, 256]);
  const error = (scale, format) => roundTrip(x.mul(scale), format).div(scale).sub(x).square().mean().item();
  for (const scale of [2 ** -100, 2 ** 100]) assertClose([error(scale, "mxfp4")], [error(1, "mxfp4")]);
  for (const format of quantizedFormats) assert(error(2 ** 12, format) < 1.01 * error(1, format), format);
  for (const format of ["q4_0", "q4_k", "q6_k"]) assert(error(2 ** -14, format) < 2 * error(1, format), format);
});

deviceTest("quantised weights say what they are, and take only their own bytes", (device) => {
  const x = gb.param(gb.randn([2, 3, 256])), before = settledMemory(device);
  const w = gb.withGradTape(() => gb.quantize(x, "q4_k"));
  assertEquals([w.shape, w.format, w.bytes, w.device], [[2, 3, 256], "q4_k", 6 * 144, device]);
  assertEquals([w instanceof gb.Tensor, `${w}`], [false, `Quantized [2, 3, 256] q4_k on ${device}`]);
  assertEquals(gb.memory(device).tensors, before.tensors + 1);
  assert(w.to(device) === w);
  assertClose(w.to("cpu").dequantize(), roundTrip(x.to("cpu"), "q4_k"), 0);
  assertClose(w.dequantize({ dtype: "bf16" }), w.dequantize().cast("bf16"), 0);
  assertEquals(roundTrip(gb.zeros([0, 32]), "q8_0").shape, [0, 32]);

  const kept = gb.scope(() => ({ w: gb.quantize(x, "q4_k") }));
  assertClose(kept.w.dequantize(), w.dequantize(), 0);
  w.dispose();
  for (const use of [() => w.dequantize(), () => gb.take(w, [0]), () => w.to("cpu"), () => gb.jit(() => 1)(w)]) {
    assertFails(use, "disposed", /q4_k weights of shape \[2, 3, 256\]/);
  }
});

deviceTest("take gives rows of the dequantised weights, and refuses an index out of range", () => {
  const w = gb.quantize(gb.randn([7, 2, 32]), "q5_1"), ids = [[6, 0, -7], [-1, 3, 3]];
  const taken = gb.take(w, gb.tensor(ids, { dtype: "i64" }));
  assertEquals(taken.shape, [2, 3, 2, 32]);
  assertClose(taken, gb.take(w.dequantize(), ids), 0);
  assertEquals(gb.take(w, []).shape, [0, 2, 32]);
  for (const id of [7, -8]) assertFails(() => gb.take(w, [id]).data(), "index_out_of_range");
  assertFails(() => gb.take(w, [0], 1), "invalid_argument", /axis 0/);
});

test("what cannot be quantised is refused, with the cause", () => {
  assertFails(() => gb.quantize(gb.ones([4, 96]), "q4_k"), "shape_mismatch", /256 divides.*\[4, 96\].*"q4_0"/);
  assertFails(() => gb.quantize(gb.tensor(1), "q8_0"), "shape_mismatch", /32 divides/);
  assertFails(() => gb.quantize(gb.ones([32]), "Q9"), "invalid_argument", /"q8_0"/);
  assertFails(() => gb.quantize(gb.ones([32], { dtype: "i32" }), "q8_0"), "dtype_mismatch");
  assertFails(
    () => gb.matmul(gb.ones([1, 32]), gb.quantize(gb.ones([32, 32]), "q8_0")),
    "invalid_argument",
    /Quantized/,
  );
  assertFails(() => new gb.Quantized(), "invalid_argument", /quantize\(\)/);
});
