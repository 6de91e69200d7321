// Every op's values and gradients against PyTorch in float64.

import { test } from "node:test";
import { assertEquals } from "@std/assert";
import * as gb from "gabbro";
import * as ops from "../../src/ops/mod.ts";
import { assertClose, flat } from "../support/close.ts";
import { testDevices } from "../support/devices.ts";
import { numbers, readFixtures } from "../support/fixtures.ts";

const fixtures = readFixtures("ops");

/** Replaces each random input of a call, in order. */
function substitute(args, replace) {
  let count = 0;
  const visit = (item) => {
    if (item === null || typeof item !== "object") return item;
    if ("random" in item) return replace(item.random, count++);
    return Array.isArray(item)
      ? item.map(visit)
      : Object.fromEntries(Object.entries(item).map(([key, value]) => [key, visit(value)]));
  };
  return visit(args);
}

/** The same values as a view that is transposed, reversed, stepped and offset. */
function scrambled(x) {
  if (x.shape.length === 0) return gb.stack([x, x]).slice([1]).reshape([]);
  const stored = gb.pad(x.flip(0).transpose(), x.shape.map(() => [1, 2]));
  return stored.slice(x.shape.map(() => 1), x.shape.map(() => -2)).transpose().flip(0);
}

/** The outputs, then the gradients. */
function evaluate({ op, args, gradients }, inputs, viewOf) {
  const { outputs, loss } = gb.withGradTape(() => {
    const result = gb[op](...substitute(args, (_, i) => viewOf(inputs[i])));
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

function makeInputs({ args }, device, floatDtype = "f32") {
  const inputs = [];
  substitute(args, (spec, seed) => {
    const make = spec.grad ? gb.param : gb.tensor;
    inputs.push(
      make(numbers(seed, spec), { shape: spec.shape, dtype: spec.dtype === "f32" ? floatDtype : spec.dtype, device }),
    );
  });
  return inputs;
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

for (const [op, own] of Map.groupBy(fixtures, ({ op }) => op)) {
  for (const device of testDevices) {
    test(`${op} matches PyTorch on ${device}`, () => {
      for (const fixture of own) {
        const inputs = makeInputs(fixture, device);
        const previous = gb.setDefaultDevice(device);
        try {
          using jitted = gb.jit((...tensors) => evaluate(fixture, tensors, (x) => x));
          check(fixture, jitted(...inputs), "jitted");
          check(fixture, evaluate(fixture, inputs, scrambled), "eager, on views");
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
    for (const fixture of fixtures) {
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

test("every op has a fixture, except those that make or move tensors", () => {
  const covered = new Set(fixtures.map(({ op }) => op));
  assertEquals(Object.keys(ops).filter((name) => !covered.has(name)).sort(), [
    ...[
      "arange",
      "cast",
      "categorical",
      "detach",
      "dropout",
      "full",
      "ones",
      "param",
      "rand",
      "randn",
      "tensor",
      "to",
      "zeros",
    ],
  ]);
});
