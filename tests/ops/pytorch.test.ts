// Every op's values and gradients against PyTorch in float64.

import { test } from "node:test";
import { assertEquals } from "@std/assert";
import { assertClose, flat } from "../support/close.ts";
import { testDevices } from "../support/devices.ts";
import { numbers, readFixtures } from "../support/fixtures.ts";
import { makeInputs, named, substitute } from "../support/op_fixtures.ts";
import * as gb from "gabbro";
import * as ops from "../../src/ops/mod.ts";

const fixtures = readFixtures("ops");

/** The same values as a view that is transposed, reversed, stepped and offset. */
function scrambled(x) {
  if (x.shape.length === 0) return gb.stack([x, x]).slice([1]).reshape([]);
  const stored = gb.pad(x.flip(0).transpose(), x.shape.map(() => [1, 2]));
  return stored.slice(x.shape.map(() => 1), x.shape.map(() => -2)).transpose().flip(0);
}

/** The outputs, then the gradients. */
function evaluate({ op, args, gradients }, inputs, viewOf) {
  const { outputs, loss } = gb.withGradTape(() => {
    const result = named(op)(...substitute(args, (_, i) => viewOf(inputs[i])));
    const outputs = result instanceof gb.Tensor ? [result] : Object.values(result);
    const terms = outputs.flatMap((y, i) => {
      return y.requiresGrad
        ? [y.cast("f32").mul(gb.tensor(numbers(100 + i, y), { shape: y.shape, device: y.device })).sum()]
        : [];
    });
    return { outputs, loss: gradients.length > 0 && terms.reduce((total, term) => total.add(term)) };
  });
  const found = loss && gb.backward(loss);
  return [...outputs, ...found ? inputs.filter((x) => x.requiresGrad).map((x) => found.get(x)) : []];
}

function check(fixture, results, how) {
  const expected = [...fixture.outputs, ...fixture.gradients];
  assertEquals(results.length, expected.length, how);
  expected.forEach(({ shape, values }, i) => {
    const what = `${how}, ${i < fixture.outputs.length ? "output" : "gradient"} of ${JSON.stringify(fixture.args)}`;
    assertEquals(results[i].shape, shape, what);
    assertClose(results[i], values.map(Number), 5e-6, what);
  });
}

/** Without a tape an op may run as one graph, which is traced at the first call and found again at the second. */
function checkUntaped(fixture, inputs) {
  for (const how of ["untaped", "untaped again"]) {
    const result = named(fixture.op)(...substitute(fixture.args, (_, i) => scrambled(inputs[i])));
    check({ ...fixture, gradients: [] }, result instanceof gb.Tensor ? [result] : Object.values(result), how);
  }
}

for (const [op, own] of Map.groupBy(fixtures, ({ op }) => op)) {
  for (const device of testDevices) {
    test(`${op} matches PyTorch on ${device}`, () => {
      // A GPU driver compiles a pipeline for each distinct kernel, so it takes the edges only when it is tested alone.
      for (const fixture of own.filter(({ isEdge }) => !isEdge || device === testDevices[0])) {
        const inputs = makeInputs(fixture, device);
        const previous = gb.setDefaultDevice(device);
        try {
          using jitted = gb.jit((...tensors) => evaluate(fixture, tensors, (x) => x));
          check(fixture, jitted(...inputs), "jitted");
          check(fixture, evaluate(fixture, inputs, scrambled), "eager, on views");
          if (device === testDevices[0]) checkUntaped(fixture, inputs);
        } finally {
          gb.setDefaultDevice(previous);
        }
      }
    });
  }
}

// The conformance cases hold Vulkan to the CPU in 16 bits.
for (const [dtype, limit] of testDevices.includes("cpu") ? [["f16", 1e-5], ["bf16", 1e-4]] : []) {
  test(`every op keeps ${dtype}, and stays close to f32`, () => {
    for (const fixture of fixtures.filter(({ isEdge }) => !isEdge)) {
      const inputs = makeInputs(fixture, "cpu", dtype);
      const widened = inputs.map((x) =>
        x.dtype !== dtype ? x : (x.requiresGrad ? gb.param : gb.tensor)(x, { dtype: "f32" })
      );
      const exact = evaluate(fixture, widened, (x) => x);
      evaluate(fixture, inputs, scrambled).forEach((result, i) => {
        const what = `result ${i} of ${fixture.op} ${JSON.stringify(fixture.args)}`;
        if (exact[i].dtype === "f32" && inputs.some((x) => x.dtype === dtype)) assertEquals(result.dtype, dtype, what);
        const wanted = flat(exact[i]), found = flat(result);
        const error = wanted.reduce((total, value, k) => total + (value - found[k]) ** 2, 0);
        const energy = wanted.reduce((total, value) => total + value ** 2, 0);
        assertEquals(error <= limit * energy, true, `${what}: NMSE ${error / energy}`);
      });
    }
  });
}

test("every op has a fixture, except those that make or move tensors, or cannot be traced", () => {
  const covered = new Set(fixtures.map(({ op }) => op.split(".")[0]));
  assertEquals(Object.keys(ops).filter((name) => !covered.has(name)).sort(), [
    ...[
      "arange",
      "cast",
      "categorical",
      "detach",
      "dropout",
      "eye",
      "full",
      "nonzero",
      "ones",
      "param",
      "quantize",
      "rand",
      "randInt",
      "randPerm",
      "randn",
      "tensor",
      "to",
      "unique",
      "withMask",
      "zeros",
    ],
  ]);
});
