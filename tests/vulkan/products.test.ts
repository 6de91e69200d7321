// Products in f32, which a GPU may work out from planes of bf16, or join with the map that follows them.

import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { seededUniform } from "../../src/testing/case.ts";
import { assertClose } from "../support/close.ts";
import { vulkanTest } from "../support/devices.ts";

// Large enough to be split into planes on a device that does so.
const [m, k, n] = [640, 512, 768];

function drawn(name, shape, draw) {
  const next = seededUniform(name);
  return Float32Array.from(
    { length: shape[0] * shape[1] },
    (_, i) => draw(next, Math.floor(i / shape[1]), i % shape[1]),
  );
}

function multiplied(a, b) {
  const [x, y] = [[a, [m, k]], [b, [k, n]]].map(([values, shape]) => gb.tensor(values, { shape, device: "vulkan" }));
  return x.matmul(y).data();
}

/** In float64, with the sum of the terms' sizes. */
function exactly(a, b, row, column) {
  let sum = 0, size = 0;
  for (let i = 0; i < k; i++) {
    sum += a[row * k + i] * b[i * n + column];
    size += Math.abs(a[row * k + i] * b[i * n + column]);
  }
  return { sum, size };
}

const wide = (next) => (next() - 0.5) * 2 ** (100 * next() - 50);

for (const [name, draw] of Object.entries({ positive: (next) => 1 + next(), "wide-ranging": wide })) {
  vulkanTest(`a product of ${name} numbers is as near as f32's own sums, with no bias`, () => {
    const [a, b] = [drawn("a", [m, k], draw), drawn("b", [k, n], draw)], found = multiplied(a, b);
    let bias = 0, count = 0;
    for (let at = 0; at < m * n; at += 211, count++) {
      const { sum, size } = exactly(a, b, Math.floor(at / n), at % n), error = (found[at] - sum) / size;
      assert(Math.abs(error) < 2e-6, `element ${at} is off by ${error}`);
      bias += error;
    }
    assert(Math.abs(bias / count) < 2e-7, `the mean error is ${bias / count}`);
  });
}

vulkanTest("a product that only picks elements keeps all their bits", () => {
  const a = drawn("a", [m, k], wide).fill(3.4028234e38, 0, 3);
  const found = multiplied(a, drawn("b", [k, n], (_, row, column) => Number(row === column % k)));
  assertEquals(found, drawn("picked", [m, n], (_, row, column) => a[row * k + column % k]));
});

vulkanTest("an infinity or a NaN in a product reaches what it would in plain arithmetic", () => {
  const [a, b] = [drawn("a", [m, k], (next) => next() - 0.5), drawn("b", [k, n], (next) => Math.round(8 * next()) - 4)];
  [a[5], a[k + 5], a[2 * k + 9], a[3 * k + 7]] = [Infinity, -Infinity, NaN, Infinity];
  [b[7 * n + 3], b[11 * n + 4]] = [-Infinity, NaN];
  const found = multiplied(a, b), kind = (x) => Number.isFinite(x) ? 0 : x;
  for (let at = 0; at < 6 * n; at++) {
    assertEquals(kind(found[at]), kind(exactly(a, b, Math.floor(at / n), at % n).sum), `element ${at}`);
  }
});

vulkanTest("joining a small product with the map that reads blocks of its columns changes no bit", () => {
  for (let seed = 0; seed < 8; seed++) {
    const next = seededUniform(`blocks ${seed}`), upTo = (most) => Math.ceil(most ** next());
    const [blocks, rows, terms, width] = [1 + seed % 4, upTo(12), 1 + upTo(140), 1 + upTo(30)];
    const dtype = seed === 6 ? "bf16" : "f32", what = `${dtype} [${rows}, ${terms}] by ${blocks} blocks of ${width}`;
    gb.seed(seed);
    const shapes = [[rows, terms], seed < 4 ? [terms, blocks * width] : [blocks * width, terms], [blocks * width]];
    const inputs = shapes.map((shape) => gb.randn(shape, { device: "cpu", dtype }));
    const step = (x, w, bias) => {
      const gates = x.matmul(seed < 4 ? w : w.transpose()).add(bias).mul(0.25);
      const mixed = gb.split(gates, Array(blocks).fill(width), 1).reduce((a, b) => a.mul(b).sub(b));
      return [gates, gb.concat([mixed, mixed.neg()], 1)];
    };
    const onGpu = inputs.map((x) => x.to("vulkan")), [joined, apart] = [gb.jit(step)(...onGpu), step(...onGpu)];
    step(...inputs).forEach((expected, i) => {
      assertClose(joined[i], apart[i], 0, what);
      assertClose(joined[i].to("cpu"), expected, dtype === "f32" ? 1e-4 : 0.05, what);
    });
  }
});
