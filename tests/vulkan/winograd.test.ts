// Winograd's transforms mix the pixels of a tile and the taps of a kernel. A value that is not finite must still reach
// only the results that depend on it.

import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { seededUniform } from "../../src/testing/case.ts";
import { vulkanTest } from "../support/devices.ts";

// On most devices all three passes of this size take Winograd's method, and a small one takes the batch in two shares.
const [batch, side, channels] = [8, 24, 192];
const shapes = {
  x: [batch, side, side, channels],
  kernel: [3, 3, channels, channels],
  grad: [batch, side - 2, side - 2, channels],
};

const next = seededUniform("winograd");
const finite = Object.fromEntries(
  Object.entries(shapes).map(([name, shape]) => {
    return [name, Float32Array.from({ length: shape.reduce((a, b) => a * b) }, () => next() - 0.5)];
  }),
);

function indexOf(name, place) {
  return place.reduce((index, at, axis) => index * shapes[name][axis] + at);
}

const passes = gb.jit((x, kernel, grad) => {
  x.requiresGrad = kernel.requiresGrad = true;
  const [y, loss] = gb.withGradTape(() => {
    const y = gb.conv2d(x, kernel);
    return [y, y.mul(grad).sum()];
  });
  const gradients = gb.backward(loss);
  return { y, dx: gradients.get(x), dkernel: gradients.get(kernel) };
});

/** Each change is an operand's name, a place in it and a value. */
function results(device, changes) {
  const operands = Object.keys(shapes).map((name) => {
    const values = finite[name].slice();
    for (const [changed, place, value] of changes) if (changed === name) values[indexOf(name, place)] = value;
    return gb.tensor(values, { shape: shapes[name], device });
  });
  return Object.fromEntries(Object.entries(passes(...operands)).map(([name, result]) => [name, result.data()]));
}

function assertLikeCpu(changes) {
  const [expected, actual] = ["cpu", "vulkan"].map((device) => results(device, changes));
  for (const name of Object.keys(expected)) {
    let [error, size] = [0, 0];
    expected[name].forEach((value, i) => {
      const got = actual[name][i];
      if (!Number.isFinite(value)) return assertEquals(got, value, `${name}[${i}]`);
      error += (got - value) ** 2;
      size += value ** 2;
    });
    assert(error / size < 1e-10, `${name} has an NMSE of ${error / size}`);
  }
  return actual;
}

function tapsReached(dkernel) {
  const taps = new Set();
  dkernel.forEach((value, i) => Number.isFinite(value) || taps.add(Math.floor(i / channels ** 2)));
  return [...taps];
}

vulkanTest("a NaN in a corner pixel reaches one tap of the kernel's gradient, from either end of the batch", () => {
  assertEquals(tapsReached(assertLikeCpu([["x", [0, 0, 0, 5], NaN]]).dkernel), [0]);
  assertEquals(tapsReached(assertLikeCpu([["x", [batch - 1, side - 1, side - 1, 190], NaN]]).dkernel), [8]);
});

vulkanTest("infinities keep their signs in all three passes", () => {
  const { y, dx, dkernel } = assertLikeCpu([
    ["x", [1, 5, 6, 0], Infinity],
    ["x", [6, 0, 9, 77], -Infinity],
    ["grad", [4, 21, 3, 130], Infinity],
  ]);
  const infinities = (values) => values.filter((value) => Math.abs(value) === Infinity).length;
  assertEquals([infinities(y), infinities(dx)], [(9 + 3) * channels, 9 * channels]);
  assert(infinities(dkernel) > 20 * channels);
});

vulkanTest("a NaN in the output's gradient, or in the kernel, reaches what it does on the CPU", () => {
  assertLikeCpu([["grad", [3, 7, 8, 9], NaN], ["kernel", [0, 2, 100, 40], NaN]]);
});

vulkanTest("a finite value that overflows only in the transforms leaves every result finite", () => {
  const actual = assertLikeCpu([["x", [2, 10, 10, 3], 3e38], ["grad", [5, 2, 2, 8], -3e38]]);
  for (const values of Object.values(actual)) assert(values.every(Number.isFinite));
});

vulkanTest("finite operands give the same bits before and after a run that met a NaN", () => {
  const before = results("vulkan", []);
  results("vulkan", [["x", [0, 4, 4, 0], NaN]]);
  assert(results("vulkan", []).dkernel.every((value, i) => value === before.dkernel[i]));
});
