// Sizes that JavaScript reads stay free, or else the export is refused.

import { test } from "node:test";
import { assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { fit } from "../../../src/onnx/export/sizes/fit.ts";
import { sweepLimits } from "../../../src/onnx/export/sizes/sweep.ts";
import { chooser } from "../../support/random_model.ts";
import { assertNotExported, assertRoundTrip, ofSteps, usualSweep } from "../../support/round_trip.ts";

const stepsOf = (x) => x.shape[1], firstSteps = (x, count) => x.slice([], [null, count]);

test("random arithmetic on sizes holds at sizes that were never traced", async () => {
  const sizeSets = [[1, 1], [1, 10], [11, 47], [2, 149], [3, 150], [2, 333], [1, 1777]];
  for (let seed = 0; seed < 12; seed++) {
    const { pick, below } = chooser(seed), c = 2 + below(200), b = below(c), a = 1 + below(5);
    const formulas = [
      (n, t) => a * t + b * n - c,
      (n, t) => n * t * t + b,
      (_, t) => Math.floor((t + b) / c) * a,
      (_, t) => (t + b) % c,
      (_, t) => Math.min(t, c),
      (_, t) => Math.max(t - c, 0),
      (_, t) => t > c ? a : -b,
      (n, t) => a / Math.sqrt(n * t),
      (_, t) => b / c / (t + 1),
      (_, t) => (1 - 1 / c) ** t,
    ];
    const chosen = [formulas[seed % formulas.length], pick(...formulas)];
    await assertRoundTrip(ofSteps((x) => chosen.map((formula) => gb.full([], formula(...x.shape)))), sizeSets);
  }
});

test("no formula is found for noise", () => {
  const sizes = [1, 2, 3, 4, 5, 6, 7, 8, 16, 31, 64, 100, 129, 256, 511];
  for (let seed = 0; seed < 40; seed++) {
    const { below } = chooser(seed), noise = sizes.map((size) => seed % 2 ? below(5) : size + below(3));
    assertEquals(fit(noise, [sizes], seed % 4 > 1, () => true), undefined);
  }
});

test("branches that compute the same, or that only move steps, are exported", async () => {
  const sizeSets = [[1, 1], [1, 10], [2, 301], [3, 700]];
  const fns = [
    (x) => x.shape[0] === 1 ? x.mean(1) : x.sum(1).div(stepsOf(x)),
    (x) => stepsOf(x) > 300 ? firstSteps(x, 300) : x,
    (x) => x.slice([0, Math.max(0, stepsOf(x) - 8)]),
  ];
  for (const fn of fns) await assertRoundTrip(ofSteps(fn), sizeSets);
});

test("code that takes only some sizes keeps those free", async () => {
  const grid = (x) => x.reshape([x.shape[0], Math.sqrt(stepsOf(x)), Math.sqrt(stepsOf(x)), 4]).max(1);
  await assertRoundTrip(ofSteps(grid), [[1, 9], [2, 49]]);
  await assertRoundTrip(ofSteps((x) => x.reshape([x.shape[0] * stepsOf(x) / 14, 14, 4]).mean(1)), [[1, 14], [3, 70]]);
  const make = () => {
    const [a, b] = [0, 1].map(() => gb.input({ shape: [null, 4] }));
    return gb.model({
      inputs: [a, b],
      outputs: gb.layers.lambda(([a, b]) => a.mul(b).sum(1).div(stepsOf(b))).apply([a, b]),
    });
  };
  await assertRoundTrip({ make }, [[2, 9, 9], [3, 1, 10], [3, 10, 1]]);
});

test("what would be wrong at another size is refused", async () => {
  const table = (x) => gb.tensor(Array.from({ length: stepsOf(x) }, (_, i) => [Math.sin(i)]));
  const refused = [
    [(x) => gb.split(x, Array(stepsOf(x)).fill(1), 1).reduce((a, b) => a.add(b).tanh()), /other ops at .* with scan/],
    [(x) => stepsOf(x) > 2000 ? x.clamp(-50, 50) : x, /other ops at .*steps = 4099.* from clamp on/],
    [(x) => x.shape[0] === 1 ? x.mul(2) : x, /another way at batch = 1.* where the model gives/],
    [(x) => stepsOf(x) > 310 ? firstSteps(x, 300) : x, /slice works in another way at .*steps = 311/],
    [(x) => x.leakyRelu(1 / stepsOf(x)), /leakyRelu works in another way/],
    [(x) => x.sum(2, { keepDims: true }).squeeze(), /squeeze works in another way/],
    [(x) => x.shape[0] === 1 ? x : gb.dropout(x, 0.5), /random results cannot be compared/],
    [(x) => x.add(table(x)), /add is given a table/],
    [(x) => x.mul(Math.sin(stepsOf(x))), /mul is given a number/],
    [(x) => x.add(gb.ones([64, 4])), /no other size of "steps" than 64/],
  ];
  for (const [fn, message] of refused) {
    const { make, inputs } = ofSteps(fn);
    await assertNotExported(make(), { inputs }, "unsupported", message);
  }
  await assertRoundTrip({ ...ofSteps((x) => x.add(table(x))), inputs: { x: { shape: ["batch", 6, 4] } } });
});

test("a branch for one size alone is found, wherever its number is kept", async (t) => {
  const { sizes } = sweepLimits;
  sweepLimits.sizes = usualSweep;
  t.after(() => void (sweepLimits.sizes = sizes));
  const { below } = chooser(1), special = 9 + below(500), isSpecial = (x) => stepsOf(x) === special;
  const [a, b] = [gb.ones([4]), gb.zeros([4])], inputs = { x: { shape: [2, "steps", 4] } };
  const branching = [
    (x) => isSpecial(x) ? x.relu() : x,
    (x) => x.mul(isSpecial(x) ? 2 : 3),
    (x) => x.div(isSpecial(x) ? special - 1 : stepsOf(x)),
    (x) => x.add(isSpecial(x) ? a : b),
    (x) => [x.sin(), x.cos()][Number(isSpecial(x))],
    (x) => gb.scan((sum, row) => [isSpecial(x) ? sum.sub(row) : sum.add(row), null], x.sum(0), x)[0],
  ];
  for (const fn of branching) await assertNotExported(({ x }) => fn(x), { inputs }, "unsupported", /./);
  await assertNotExported(({ x }) => x.shape[1] === 1500 ? x.neg() : x, { inputs }, "unsupported", /steps = 1500/);
  await assertNotExported(({ x }) => x.shape[1] > 480_000 ? x.neg() : x, { inputs }, "unsupported", /steps = 480001/);
  const images = { x: { shape: [1, "height", "width"] } };
  const ofSquare = ({ x }) => x.shape[1] === special && x.shape[2] === special ? x.neg() : x;
  await assertNotExported(ofSquare, { inputs: images }, "unsupported", new RegExp(`width = ${special}`));

  class Cached extends gb.Layer {
    trainedLength = 777;
    forward(x: gb.Tensor): gb.Tensor {
      return x.mul(x.shape[1] === this.trainedLength ? 1 : 2);
    }
  }
  const model = gb.sequential([new Cached("Cached", { inputShape: [null, 4] })]);
  await assertNotExported(model, {}, "unsupported", /mul is given a number/);

  // A shortcut is exported if it changes no result.
  await assertNotExported(({ x }) => isSpecial(x) ? x : x.mul(2), { inputs }, "unsupported", /where the model gives/);
  const skipping = (x) => isSpecial(x) ? x : x.mul(special).div(stepsOf(x));
  await assertRoundTrip({ make: () => ({ x }) => skipping(x), inputs }, [[special], [special + 1]]);
});
