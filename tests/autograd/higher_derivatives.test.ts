// Every float op's second and third derivatives against PyTorch in float64.

import { assertEquals } from "@std/assert";
import { assertClose, flat } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import { numbers, readFixtures } from "../support/fixtures.ts";
import { makeInputs, named, substitute } from "../support/op_fixtures.ts";
import * as gb from "gabbro";

const fixtures = readFixtures("ops");
const eagerOnGpu = ["gelu", "matmul", "conv2d", "maxPool2d", "softmax", "layerNorm", "batchNorm", "attention"];

/** The second derivatives, then the third, as `higher_derivatives` in tools/op_fixtures.py. */
function differentiateAgain({ op, args }, inputs) {
  const along = (order, tensors) =>
    tensors.map((x, i) => x.mul(gb.tensor(numbers(100 * order + i, x), { shape: x.shape })).sum()).reduce(gb.add);
  const curved = (leaves) => {
    const given = inputs.map((x) => x.requiresGrad ? leaves[trained.indexOf(x)] : x);
    const result = named(op)(...substitute(args, (_, i) => given[i]));
    const outputs = result instanceof gb.Tensor ? [result] : Object.values(result);
    return outputs.filter((y) => y.requiresGrad).map((y) => y.div(4).sin());
  };
  const trained = inputs.filter((x) => x.requiresGrad);
  const next = (order, fn) => gb.grad((leaves) => along(order, fn(leaves)));
  const second = next(2, next(1, curved));
  return [...second(trained), ...next(3, second)(trained)];
}

for (const [op, own] of Map.groupBy(fixtures.filter(({ second }) => second), ({ op }) => op)) {
  deviceTest(`the second and third derivatives of ${op} match PyTorch`, (device) => {
    // The rules are the same on every device, and a GPU driver compiles a pipeline for each distinct kernel.
    for (const fixture of device === "cpu" ? own : own.slice(0, 1)) {
      const inputs = makeInputs(fixture, device);
      using jitted = gb.jit((...tensors) => differentiateAgain(fixture, tensors));
      const replayed = jitted(...inputs);
      [...fixture.second, ...fixture.third].forEach(({ shape, values }, i) => {
        const what = `derivative ${i} of ${JSON.stringify(fixture.args)}`;
        // Terms of the size of the largest cancel in each.
        const scale = Math.max(1, ...values.map((value) => Math.abs(value) || 0));
        assertEquals(replayed[i].shape, shape, what);
        assertClose(flat(replayed[i]).map((value) => value / scale), values.map((value) => value / scale), 2e-5, what);
      });
      // Eager ops have many more kernels.
      if (device !== "cpu" && !eagerOnGpu.includes(op)) continue;
      assertEquals(differentiateAgain(fixture, inputs).map(flat), replayed.map(flat), "eager");
    }
  });
}
