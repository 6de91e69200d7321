import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { assertClose } from "../support/close.ts";
import { vulkanTest } from "../support/devices.ts";
import { floats, int64s, model, node, types, value } from "../support/onnx.ts";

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

/** A Loop of `count` turns from the state x, whose body makes `next` and `out` from `turn`, `goes` and `state`. */
function looping(nodes, { condition = "goes", out = value("out") } = {}) {
  const inputs = [value("turn", [], types.i64), value("goes", [], types.bool), value("state")];
  const body = { nodes, inputs, outputs: [value(condition, [], types.bool), value("next"), out] };
  return model([node("Loop", ["count", "start", "x"], ["last", "y"], { body })], {
    inputs: [value("x"), value("count", [], types.i64), value("start", [], types.bool)],
    outputs: [value("last"), value("y")],
    initializers: [floats("rate", [2], [1, -1]), int64s("ten", [10], [])],
  });
}

const counting = [
  node("Cast", ["turn"], "entry", { to: types.f32 }),
  ...summing,
];

test("a Loop of no turns keeps its state and collects an empty axis", async () => {
  using traced = await loadOnnx(looping(counting));
  const reading = [node("Identity", ["state"], "next"), node("NonZero", ["state"], "out")];
  using declared = await loadOnnx(looping(reading, { out: value("out", [1, "found"], types.i64) }));
  for (const [count, start] of [[0, true], [5, false], [-1, true]]) {
    const { last, y } = await traced.run({ x: [3, 4], count, start });
    assertEquals([last.toArray(), y.shape, y.dtype], [[3, 4], [0, 2], "f32"]);
    const { y: found } = declared.apply({ x: [3, 4], count, start });
    assertEquals([found.shape, found.dtype], [[0, 1, 0], "i64"]);
  }
});

test("a long Loop is one kernel with a gradient, unless it may stop early or its state grows", async () => {
  using net = await loadOnnx(looping(counting));
  const inputs = { x: gb.param([0, 10]).to(net.device), count: 1000, start: true }, { last, y } = await net.run(inputs);
  assertEquals([last.toArray(), y.shape, y.toArray()[3]], [[499500, 499510], [1000, 2], [6, -16]]);
  assert(net.explain(inputs).kernels.length < 5);
  assertEquals(gb.grad((x: gb.Tensor) => net.apply({ ...inputs, x }).y.sum())(inputs.x).toArray(), [1000, -1000]);

  using stopping = await loadOnnx(looping([...counting, node("Less", ["turn", "ten"], "more")], { condition: "more" }));
  assertEquals((await stopping.run(inputs)).last.toArray(), [55, 65]);
  const growing = [node("Concat", ["state", "rate"], "next", { axis: 0 }), node("Neg", ["rate"], "out")];
  using grown = await loadOnnx(looping(growing));
  assertEquals((await grown.run({ ...inputs, count: 10 })).last.shape, [22]);
});
