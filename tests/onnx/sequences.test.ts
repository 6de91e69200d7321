import { test } from "node:test";
import { assert, assertEquals, assertRejects } from "@std/assert";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { settledMemory } from "../support/memory.ts";
import { int64s, model, node, types, value } from "../support/onnx.ts";

const scalar = (name: string, number: number) => int64s(name, [number], []);
const graph = (nodes, inputs: string[], outputs: string[]) => ({
  nodes,
  inputs: inputs.map((name) => value(name)),
  outputs: outputs.map((name) => value(name)),
});
const joined = (sequence: string, output: string) => node("ConcatFromSequence", [sequence], output, { axis: 0 });

test("editing a sequence leaves the earlier ones as they were, whether its positions are known or given", async () => {
  const nodes = [
    node("SplitToSequence", ["x", "two"], "parts"),
    node("Neg", ["x"], "negated"),
    node("SequenceAt", ["parts", "at"], "picked"),
    node("SequenceInsert", ["parts", "picked"], "longer"),
    node("SequenceInsert", ["parts", "negated"], "other"),
    node("SequenceErase", ["longer", "at"], "erased"),
    node("SequenceInsert", ["erased", "picked", "zero"], "last"),
    node("SequenceLength", ["last"], "length"),
    ...["parts", "other", "last"].map((name) => joined(name, `${name}!`)),
  ];
  const outputs = [value("parts!"), value("other!"), value("last!"), value("length", [], types.i64)];
  const initializers = [scalar("two", 2), scalar("zero", 0)], x = [1, 2, 3, 4, 5];
  using known = await loadOnnx(model(nodes, { outputs, initializers: [...initializers, scalar("at", -2)] }));
  using given = await loadOnnx(model(nodes, { outputs, initializers, inputs: [value("x"), value("at", [], 7)] }));
  for (let round = 0; round < 2; round++) {
    for (const results of [await known.run({ x }), await given.run({ x, at: -2 }), given.apply({ x, at: -2 })]) {
      assertEquals(Object.values(results).map((y) => y.cast("f32").toArray()), [
        x,
        [...x, -1, -2, -3, -4, -5],
        [3, 4, 1, 2, 3, 4, 3, 4],
        4,
      ]);
    }
  }
  await assertRejects(() => given.run({ x, at: 3 }), gb.GabbroError, "a sequence of 3 has no position 3");
});

test("a Loop builds a sequence through an If, with one tensor for each item", async () => {
  const appending = graph([node("SequenceInsert", ["list", "sum"], "more")], [], ["more"]);
  const keeping = graph([node("Identity", ["list"], "same")], [], ["same"]);
  const body = graph(
    [
      node("Add", ["total", "x"], "sum"),
      node("Greater", ["turn", "zero"], "isLater"),
      node("If", ["isLater"], "next", { then_branch: appending, else_branch: keeping }),
    ],
    ["turn", "goes", "total", "list"],
    ["goes", "sum", "next"],
  );
  using net = await loadOnnx(
    model([
      node("SequenceEmpty", [], "empty"),
      node("Loop", ["count", "", "x", "empty"], ["", "all"], { body }),
      joined("all", "y"),
    ], { inputs: [value("x"), value("count", [], types.i64)], initializers: [scalar("zero", 0)] }),
    { device: "cpu" },
  );
  for (const count of [3, 2000, 3]) {
    const before = settledMemory().tensors, { y } = await net.run({ x: [1], count });
    assertEquals(y.toArray(), Array.from({ length: count - 1 }, (_, i) => i + 3));
    assert(gb.memory().tensors < before + 10);
  }
});

test("SequenceMap takes sequences and tensors, has gradients, and keeps the rows of a fixed batch apart", async () => {
  const body = graph([node("Mul", ["item", "whole"], "product")], ["item", "whole"], ["product"]);
  using net = await loadOnnx(model([
    node("SplitToSequence", ["x"], "columns", { axis: 1, keepdims: 0 }),
    node("ReduceSum", ["x"], "sum", { keepdims: 0 }),
    node("SequenceMap", ["columns", "sum"], "scaled", { body }),
    node("ConcatFromSequence", ["scaled"], "y", { axis: -1, new_axis: 1 }),
  ], { inputs: [value("x", [1, 2])] }));
  assertEquals((await net.run({ x: [[1, 2]] })).y.toArray(), [[3, 6]]);
  assertEquals(net.apply({ x: [[1, 2], [3, 4]] }).y.toArray(), [[3, 6], [21, 28]]);
  using slope = gb.jit(gb.grad((x: gb.Tensor) => net.apply({ x }).y.sum()));
  assertEquals(slope(gb.tensor([[1, 2]], { device: net.device })).toArray(), [[6, 6]]);
});

test("an optional holds a value or nothing, and a sequence is no tensor", async () => {
  const [then_branch, else_branch] = [["x"], []].map((inputs) => graph([node("Optional", inputs, "o")], [], ["o"]));
  const choosing = (type: string) =>
    loadOnnx(model([node("If", ["c"], "maybe", { then_branch, else_branch }), node(type, ["maybe"], "y")], {
      inputs: [value("x"), value("c", [], types.bool)],
    }));
  using has = await choosing("OptionalHasElement"), get = await choosing("OptionalGetElement");
  for (const c of [true, false, true]) assertEquals(Boolean((await has.run({ x: [7], c })).y.item()), c);
  assertEquals((await get.run({ x: [7], c: true })).y.toArray(), [7]);
  await assertRejects(() => get.run({ x: [7], c: false }), gb.GabbroError, "its optional is empty");
  using wrong = await loadOnnx(model([node("SequenceConstruct", ["x"], "list"), node("Neg", ["list"], "y")]));
  await assertRejects(() => wrong.run({ x: [7] }), gb.GabbroError, "input 0 is a sequence, not a tensor");
});
