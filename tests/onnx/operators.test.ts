// Small graphs against what onnxruntime gave for them, as tools/onnx_fixtures.py records it.

import { test } from "node:test";
import { assert } from "@std/assert";
import * as gb from "gabbro";
import { assertClose } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import { readFixtures } from "../support/fixtures.ts";
import { assertCase, loadCase } from "../support/onnx_fixtures.ts";

const cases = readFixtures("onnx");

for (const each of cases) deviceTest(`${each.name} matches onnxruntime, planned and eager`, () => assertCase(each));

/** Their results jump or are empty, or a weight is not trained, so differences say nothing of their gradients. */
const withSteps =
  /remainders|integer|QLinear|nothing but padding|contents|round up|became inputs|GridSample|no samples|training mode/;

for (const each of cases.filter(({ name }) => !withSteps.test(name))) {
  test(`${each.name} has the gradients that differences give`, async () => {
    using loaded = await loadCase(each);
    const { net, inputs } = loaded, floats = Object.values<gb.Tensor>(inputs).filter(({ dtype }) => dtype === "f32");
    for (const x of floats) x.requiresGrad = true;
    const loss = () =>
      Object.values(net.apply(inputs)).map((y) => y.mul(gb.arange(y.size).cos().reshape(y.shape)).sum()).reduce(gb.add);
    const gradients = gb.backward(gb.withGradTape(loss));
    gb.seed(1);
    for (const x of [...floats, ...Object.values(net.weights())]) {
      const start = x.detach(), direction = gb.randn(x.shape), step = 1e-3;
      const [above, below] = [step, -step].map((by) => (x.assign(start.add(direction.mul(by))), loss().item()));
      x.assign(start);
      assertClose([gradients.get(x).mul(direction).sum().item()], [(above - below) / (2 * step)], 2e-2);
    }
  });
}

test("decomposed norms and attention run as their own kernels, and lookalikes do not", async () => {
  for (const [name, kernel] of [["layer norm", "norm"], ["RMS norm", "norm"], ["attention", "attention"]]) {
    for (const each of cases.filter((each) => each.name === `decomposed ${name}` || each.name === `nearly ${name}`)) {
      using loaded = await loadCase(each);
      const kernels = loaded.net.explain(loaded.inputs).kernels.map(({ op }) => op);
      assert(kernels.includes(kernel) === each.name.startsWith("decomposed"), `${each.name}: ${kernels}`);
    }
  }
});
