import { test } from "node:test";
import { assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { assertClose } from "../support/close.ts";
import { vulkanTest } from "../support/devices.ts";
import { floats, model, node, value } from "../support/onnx.ts";

const steps = 2 ** 15 + 1;

/** A Scan over x from the state `first`, whose body makes `next` and `out` from `state` and `entry`. */
function scanning(nodes, attributes = {}) {
  const body = { nodes, inputs: [value("state"), value("entry")], outputs: [value("next"), value("out")] };
  return model([node("Scan", ["first", "x"], ["last", "y"], { body, num_scan_inputs: 1, ...attributes })], {
    outputs: [value("last"), value("y")],
    initializers: [floats("first", [2], [0, 10]), floats("rate", [2], [1, -1])],
  });
}

const summing = [node("Add", ["state", "entry"], "next"), node("Mul", ["next", "rate"], "out")];

test("Scan follows its axes and directions, over no steps or very many", async () => {
  using turned = await loadOnnx(
    scanning(summing, { scan_input_axes: [1], scan_input_directions: [1], scan_output_axes: [1] }),
  );
  const { last, y } = await turned.run({ x: [[1, 2, 3], [4, 5, 6]] });
  assertEquals([last.toArray(), y.toArray()], [[6, 25], [[3, 5, 6], [-16, -21, -25]]]);
  using plain = await loadOnnx(scanning(summing));
  for (const count of [0, steps]) {
    const { last, y } = await plain.run({ x: gb.ones([count, 2]) });
    assertEquals([last.toArray(), y.shape], [[count, count + 10], [count, 2]]);
  }
});

test("a Scan whose body reads values runs a turn at a time", async () => {
  using net = await loadOnnx(scanning([node("Add", ["state", "entry"], "next"), node("NonZero", ["entry"], "out")]));
  const { last, y } = await net.run({ x: [[0, 2], [3, 0]] });
  assertEquals([last.toArray(), y.toArray()], [[3, 12], [[[1]], [[0]]]]);
});

vulkanTest("a Scan on a GPU may hold a DFT, which runs on the CPU", async () => {
  const nodes = [node("Identity", ["state"], "next"), node("DFT", ["entry"], "out")];
  using net = await loadOnnx(scanning(nodes), { device: "vulkan" });
  const { y } = await net.run({ x: [[[[1], [2]]], [[[5], [1]]]] });
  assertClose(y, [3, 0, -1, 0, 6, 0, 4, 0]);
});

test("a recurrent operator takes a very long sequence", async () => {
  using net = await loadOnnx(
    model([node("RNN", ["x", "w", "w"], "y")], { initializers: [floats("w", [1, 1, 1], [0.5])] }),
  );
  const x = Float32Array.from({ length: steps }, (_, t) => Math.sin(t));
  let state = 0;
  const { y } = await net.run({ x: gb.tensor(x, { shape: [steps, 1, 1] }) });
  assertClose(y, Array.from(x, (entry) => state = Math.tanh((entry + state) / 2)), 1e-5);
});
