// Each fused op against its plain definition, at seeded shapes. Attention's is in attention.test.ts.

import * as gb from "gabbro";
import { plainClassLosses } from "../../src/ops/class_losses.ts";
import { plainNorm } from "../../src/ops/norm.ts";
import { assertClose } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import { numbers } from "../support/fixtures.ts";

const sizes = (seed, count) => numbers(seed, { shape: [count], low: 1, high: 20, whole: true });

function assertSameFunction(fused, definition, inputs, what) {
  const withGradients = (fn) =>
    gb.jit(() => {
      const { value, pullback } = gb.vjp((xs) => fn(...xs), inputs);
      return [value, ...pullback(value.detach().cos())];
    })();
  const expected = withGradients(definition);
  withGradients(fused).forEach((found, i) => assertClose(found, expected[i], 5e-5, `result ${i} of ${what}`));
}

deviceTest("the fused norms are their definition", () => {
  for (let seed = 0; seed < 3; seed++) {
    gb.seed(seed);
    const x = gb.randn(sizes(seed, 3).map((size) => size + 2)).add(seed * 3);
    const cases = [[gb.layerNorm, [2], true], [gb.rmsNorm, [2], false], [gb.batchNorm, [0, 1], true]];
    for (const [norm, axes, center] of cases) {
      assertSameFunction((x) => norm(x), (x) => plainNorm(x, axes, 1e-5, center).y, [x], `${norm.name}, seed ${seed}`);
    }
  }
});

deviceTest("the gradients that work from rows' statistics are their definition", () => {
  for (const [seed, shape] of [[3, 5, 7], [2, 2300]].entries()) {
    gb.seed(seed);
    const x = gb.randn(shape).add(1000 * seed), weight = gb.randn(shape.slice(-1));
    const labels = gb.rand(shape.slice(0, -1)).mul(7).cast("i32");
    const fused = (x) => gb.crossEntropy(x, labels, { reduction: "none" });
    assertSameFunction(fused, (x) => plainClassLosses("crossEntropy", x, labels), [x], `crossEntropy of ${shape}`);
    for (const [norm, center] of [[gb.layerNorm, true], [gb.rmsNorm, false]]) {
      const plain = (weight) => plainNorm(x, [shape.length - 1], 1e-5, center).y.mul(weight);
      assertSameFunction((weight) => norm(x, { weight }), plain, [weight], `${norm.name} of ${shape}`);
    }
  }
});

deviceTest("the second derivatives of recurrent layers match differences of their gradients", () => {
  for (const make of [gb.layers.lstm, gb.layers.gru]) {
    gb.seed(1);
    const layer = make({ units: 3, returnSequences: true }),
      mask = gb.tensor([[true, true, false], [true, true, true]]);
    const x = gb.randn([2, 3, 2]), direction = gb.randn([2, 3, 2]);
    const slope = gb.grad((x) => layer.apply(x, { mask }).square().sum());
    const at = gb.jit(slope), step = 1 / 128;
    const differences = at(x.add(direction.mul(step))).sub(at(x.sub(direction.mul(step)))).div(2 * step);
    assertClose(gb.jit(gb.grad((x) => slope(x).mul(direction).sum()))(x), differences, 1e-3);
  }
});
