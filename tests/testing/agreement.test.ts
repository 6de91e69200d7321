// Vulkan against the CPU, and against plain arithmetic, through the public ops.

import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertClose, flat } from "../support/close.ts";
import { vulkanTest } from "../support/devices.ts";
import { deviceTest, valueAndGradients } from "../support/each_device.ts";

const largestDifference = (a, b) => a.to("cpu").sub(b.to("cpu")).abs().max().item();

vulkanTest("convolutions are within 1e-3 of the CPU", () => {
  // Batch, image, in, out, kernel, stride, padding, dilation.
  const rows = [
    [1, 8, 16, 16, 1, 1, 0, 1],
    [1, 64, 16, 16, 1, 1, 0, 1],
    [4, 16, 8, 8, 1, 1, 0, 1],
    [1, 16, 8, 8, 3, 1, 1, 1],
    [1, 32, 8, 16, 3, 2, 1, 1],
    [1, 32, 8, 8, 3, 1, 2, 2],
    [1, 64, 3, 16, 7, 2, 3, 1],
  ];
  gb.seed(1);
  for (const [batch, side, inputs, outputs, size, stride, padding, dilation] of rows) {
    const x = gb.randn([batch, side, side, inputs]), kernel = gb.randn([size, size, inputs, outputs]);
    const [onCpu, onGpu] = ["cpu", "vulkan"].map((device) =>
      gb.conv2d(x.to(device), kernel.to(device), { stride, padding, dilation })
    );
    assert(largestDifference(onCpu, onGpu) < 1e-3, `${side}x${side} by ${size}x${size}`);
  }
});

deviceTest("forward values match plain JS arithmetic", () => {
  const rows = [[1.5, -2, 0.25], [0, 3, -0.75]], x = gb.tensor(rows), positive = x.abs();
  const each = (fn) => rows.flatMap((row, i) => row.map((value, j) => fn(value, i, j, row)));
  const sum = (values) => values.reduce((total, value) => total + value);
  const columns = [0, 1, 2].map((j) => rows.map((row) => row[j]));
  assertClose(x.relu(), each((value) => Math.max(value, 0)), 1e-6);
  assertClose(x.softmax(), each((value, _i, _j, row) => Math.exp(value) / sum(row.map(Math.exp))), 1e-5);
  assertClose(x.add(gb.tensor([[10], [20]])), each((value, i) => value + 10 * (i + 1)), 1e-5);
  assertClose(x.add(gb.tensor([[1, 2, 3]])), each((value, _i, j) => value + j + 1), 1e-5);
  [columns, rows].forEach((groups, axis) => {
    assertEquals(x.sum(axis, { keepDims: true }).shape, x.shape.with(axis, 1));
    assertClose(x.sum(axis, { keepDims: true }), groups.map(sum), 1e-5);
    assertClose(x.mean(axis, { keepDims: true }), groups.map((group) => sum(group) / group.length), 1e-5);
  });
  for (const power of [2, 0.5, 3]) assertClose(positive.pow(power), each((value) => Math.abs(value) ** power), 1e-5);
  assertClose(
    x.matmul(x.transpose()),
    rows.flatMap((a) => rows.map((b) => sum(a.map((value, k) => value * b[k])))),
    1e-4,
  );
  const w = gb.param(rows);
  assertEquals(flat(valueAndGradients(() => w.relu(), w)[1]), [1, 0, 1, 0, 1, 0]);
});

vulkanTest("ten epochs from one seed have the CPU's gradients and losses, and end at its accuracy", () => {
  const [onCpu, onGpu] = ["cpu", "vulkan"].map((device) => {
    gb.seed(4);
    const x = gb.randn([200, 6], { device }), labels = x.square().slice([0, 0], [null, 3]).argMax(1);
    const [first, second] = [[6, 32], [32, 3]].map((shape) => gb.param(gb.randn(shape, { device }).mul(0.3)));
    const logits = (rows) => rows.matmul(first).relu().matmul(second);
    const gradients = valueAndGradients(() => gb.crossEntropy(logits(x), labels), first, second).flatMap(flat);
    const optimizer = gb.adam({ lr: 0.02 });
    const step = gb.jit((rows, targets) => optimizer.minimize(() => gb.crossEntropy(logits(rows), targets)));
    const batch = (data, i) => data.slice([i % 5 * 40], [i % 5 * 40 + 40]);
    const losses = Array.from({ length: 50 }, (_, i) => step(batch(x, i), batch(labels, i)).item());
    return { gradients, losses, accuracy: logits(x).argMax(1).equal(labels).mean().item() };
  });
  assertClose(onGpu.gradients, onCpu.gradients, 1e-4);
  assertClose(onGpu.losses, onCpu.losses, 1e-4);
  assert(
    onCpu.accuracy > 0.8 && Math.abs(onGpu.accuracy - onCpu.accuracy) <= 0.01,
    `${onCpu.accuracy} and ${onGpu.accuracy}`,
  );
});
