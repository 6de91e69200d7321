// Transforms against their definition in float64, at lengths and counts of rows that reach each method.

import { test } from "node:test";
import { assert } from "@std/assert";
import { assertClose } from "../support/close.ts";
import { vulkanTest } from "../support/devices.ts";
import { numbers } from "../support/fixtures.ts";
import * as gb from "gabbro";
import { fourierTransform } from "../../src/ops/fourier.ts";

const lengths = [
  ...Array.from({ length: 70 }, (_, i) => i + 1),
  ...[127, 256, 400, 2 * 61 * 7, 1021, 1024, 3 ** 7, 8192, 8194, 44_100, 100_003, 2 ** 18],
];

function seeded(shape) {
  return gb.tensor(numbers(shape[1], { shape }), { shape, device: "cpu" });
}

/** Holds some bins of the last row of `y` to the sums that define them. */
function assertSpectrum(y, x) {
  const [, length, parts] = x.shape, bins = y.shape[1], samples = x.slice([-1]).data(), found = y.slice([-1]).data();
  for (
    const bin of new Set([0, 1, 5, 17, bins >> 2, bins >> 1, bins - 2, bins - 1].filter((k) => k >= 0 && k < bins))
  ) {
    let real = 0, imaginary = 0;
    for (let j = 0; j < length; j++) {
      const angle = -2 * Math.PI * (j * bin % length) / length, cos = Math.cos(angle), sin = Math.sin(angle);
      const a = samples[j * parts], b = parts === 2 ? samples[2 * j + 1] : 0;
      real += a * cos - b * sin;
      imaginary += a * sin + b * cos;
    }
    const error = Math.hypot(found[2 * bin] - real, found[2 * bin + 1] - imaginary);
    assert(error < 2e-6 * Math.sqrt(length), `bin ${bin} of ${x.shape} is off by ${error}`);
  }
}

function assertTransforms(x) {
  const [, length, parts] = x.shape, transform = { name: "DFT", length, isOneSided: parts === 1 };
  const y = fourierTransform(x, { ...transform, isInverse: false });
  assertSpectrum(y, x);
  assertClose(fourierTransform(y, { ...transform, isInverse: true }).sub(x).abs().max(), [0], 3e-6, `${x.shape}`);
}

test("real and complex transforms of any length give their defining sums, and their inverses undo them", () => {
  for (const length of lengths) {
    for (const rows of length > 10_000 ? [2] : [1, 19]) {
      for (const parts of [1, 2]) assertTransforms(seeded([rows, length, parts]));
    }
  }
});

vulkanTest("a GPU's transforms do too: in one pass, in many, and as convolutions", () => {
  for (const length of [1, 2, 13, 7 * 11 * 9, 8191, 2 ** 18]) {
    for (const parts of [1, 2]) assertTransforms(seeded([3, length, parts]).to("vulkan"));
  }
});

vulkanTest("stft stays on a GPU, and gives the CPU's values and gradient", () => {
  const x = seeded([2, 300]), window = seeded([1, 20]).squeeze(0);
  const power = (signal) => gb.fft.stft(signal, { size: 24, hop: 5, window }).square().mean();
  assertClose(gb.grad(power)(x.to("vulkan")).to("cpu"), gb.grad(power)(x), 1e-6);
  using onGpu = gb.jit((signal) => gb.fft.stft(signal, { size: 24 }));
  assert(onGpu.explain(x.to("vulkan")).kernels.every(({ device }) => device !== "cpu"));
});

test("stft mirrors the ends of a long signal as it does a short one's", () => {
  const x = seeded([1, 5000]), frames = (signal) => gb.fft.stft(signal, { size: 16, hop: 4 }).transpose([2, 0, 1, 3]);
  assertClose(frames(x).slice([0], [3]), frames(x.slice([0, 0], [1, 40])).slice([0], [3]));
  assertClose(frames(x).slice([-3]), frames(x.slice([0, -40])).slice([-3]));
});

test("a row of NaN spoils no other", () => {
  for (const length of [6, 67, 9000]) {
    const x = gb.concat([gb.ones([1, length], { device: "cpu" }), gb.full([1, length], NaN, { device: "cpu" })]);
    assertClose(gb.fft.irfft(gb.fft.rfft(x), length).slice([0], [1]), Array(length).fill(1), 3e-6);
  }
});
