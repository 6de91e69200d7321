// The shaders' own arithmetic, against JS's doubles, over the whole range of f32.

import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { vulkanTest } from "../support/devices.ts";

const smallestNormal = 2 ** -126;
const specials = [0, -0, 1, -1, 2, -2, 0.5, -0.5, 3, -3, 9, -9, Infinity, -Infinity, NaN];

/** Every exponent with both signs, then ordinary sizes, the neighbours of 1 and the multiples of pi / 2. */
function sweep() {
  const values = [...specials];
  for (let i = 0; i < 4000; i++) {
    const wide = 2 ** (i / 4000 * 253.9 - 126);
    values.push(wide, -wide, (i - 2000) / 19.7, (i - 2000) / 997, 1 + (i - 2000) * 2 ** -23, i * Math.PI / 2);
  }
  return Float32Array.from(values);
}

function assertWithin(units, actual, exact, describe) {
  actual.forEach((value, i) => {
    const expected = exact(i), rounded = Math.fround(expected);
    if (Object.is(value, rounded)) return;
    // A device may flush subnormal results.
    const allowed = Math.abs(expected) < smallestNormal ? smallestNormal : units * 2 ** -23 * Math.abs(expected);
    const close = Number.isFinite(rounded) && Math.abs(value - expected) <= allowed;
    assert(close, `${describe(i)} is ${value}, not ${expected}`);
  });
}

/** By the series with only positive terms, so that doubles lose nothing. */
function erf(x) {
  if (!(Math.abs(x) < 6)) return Math.sign(x);
  let sum = 0;
  for (let n = 0, term = x; n < 200; term *= 2 * x * x / (2 * ++n + 1)) sum += term;
  return 2 / Math.sqrt(Math.PI) * Math.exp(-x * x) * sum;
}

const { exp, log, log1p, sin, cos, tanh, sqrt } = Math;
const elu = (x) => x > 0 ? x : Math.expm1(x);
for (const [name, exact] of Object.entries({ exp, log, log1p, sin, cos, tanh, sqrt, erf, elu })) {
  vulkanTest(`${name} on Vulkan is within 2 units in the last place everywhere`, () => {
    const xs = sweep();
    const actual = gb[name](gb.tensor(xs, { device: "vulkan" })).data();
    assertWithin(2, actual, (i) => exact(xs[i]), (i) => `${name}(${xs[i]})`);
  });
}

vulkanTest("pow on Vulkan follows C, and keeps its accuracy under large exponents", () => {
  const pairs = specials.flatMap((a) => specials.map((b) => [a, b]));
  sweep().forEach((a, i) => pairs.push([a, (i % 241 - 120) / Math.log2(Math.abs(a))], [a, i % 23 - 11]));
  const [as, bs] = [0, 1].map((side) => Float32Array.from(pairs, (pair) => pair[side]));
  const actual = gb.pow(gb.tensor(as, { device: "vulkan" }), gb.tensor(bs, { device: "vulkan" })).data();
  const exact = (i) => as[i] === 1 || (as[i] === -1 && Math.abs(bs[i]) === Infinity) ? 1 : as[i] ** bs[i];
  assertWithin(4, actual, exact, (i) => `pow(${as[i]}, ${bs[i]})`);
});

vulkanTest("exact quotients and roots are exact on Vulkan", () => {
  const whole = Float32Array.from({ length: 4096 }, (_, i) => i + 1);
  const x = gb.tensor(whole, { device: "vulkan" }), y = gb.flip(x, 0);
  assertEquals(x.mul(y).div(y).data(), whole);
  assertEquals(gb.sqrt(x.mul(x)).data(), whole);
});

vulkanTest("f16 rounds to nearest even on Vulkan, through its subnormals and past its largest", () => {
  const xs = Float32Array.from([...sweep(), 65519.99, 65520, 2049, 2051, 2 ** -25, 3 * 2 ** -25]);
  const actual = gb.tensor(xs, { device: "vulkan" }).cast("f16").data();
  xs.forEach((x, i) => assert(Object.is(actual[i], Math.f16round(x)), `${x} became ${actual[i]}`));
});

// On most devices a convolution of this size takes Winograd's method.
const wide = { images: [8, 24, 24, 192], kernel: [3, 3, 192, 192] };

vulkanTest("a large 3x3 convolution on Vulkan keeps f32's accuracy over a wide range of inputs", () => {
  gb.seed(1);
  const x = gb.randn(wide.images).mul(gb.randn(wide.images).mul(3).exp()), kernel = gb.randn(wide.kernel);
  const actual = gb.conv2d(x.to("vulkan"), kernel.to("vulkan")).data(), [xs, ws] = [x.data(), kernel.data()];
  let [error, size] = [0, 0];
  for (let at = 0; at < 22 * 22 * 192; at += 37) {
    const pixel = Math.floor(at / 192), corner = Math.floor(pixel / 22) * 24 + pixel % 22;
    let exact = 0;
    for (let k = 0; k < 9 * 192; k++) {
      exact += xs[(corner + Math.floor(k / 576) * 24) * 192 + k % 576] * ws[k * 192 + at % 192];
    }
    error += (actual[at] - exact) ** 2;
    size += exact ** 2;
  }
  assert(error / size < 1e-10, `NMSE ${error / size}`);
});

vulkanTest("rounding on Vulkan sends halves to even and keeps the sign of zero", () => {
  const x = gb.tensor([0.5, 1.5, -2.5, -0.3, 0.49999997, 8388609, -Infinity], { device: "vulkan" });
  const expected = [0, 2, -2, -0, 0, 8388609, -Infinity];
  gb.round(x).data().forEach((value, i) => assert(Object.is(value, expected[i]), `${value}, not ${expected[i]}`));
  assert(Object.is(gb.ceil(x).data()[3], -0));
});
