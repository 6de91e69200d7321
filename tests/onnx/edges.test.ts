// The edges of a graph: where it is cut, inputs that have initializers, and types that Gabbro lacks.

import { test } from "node:test";
import { assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { assertRefuses, scratch } from "../support/files.ts";
import { floats, int64s, model, node, types, value, varints } from "../support/onnx.ts";

const [u16, i16, u32, u64] = [4, 5, 12, 13];
const numbers = (y: gb.Tensor) => Array.from(y.data() as ArrayLike<number>, Number);

/** The graph within a model that has been saved and loaded again. */
async function reloaded(net, size: number) {
  using folder = scratch();
  const x = gb.input({ shape: [size] }), [y] = Object.values<gb.SymbolicTensor>(net.apply({ x }));
  await gb.model({ inputs: x, outputs: y }).save(folder.file("model.safetensors"));
  return await gb.loadModel(folder.file("model.safetensors"));
}

const classifier = model([
  { ...node("Mul", ["x", "weight"], "/body/Mul_output_0"), name: "/body/Mul" },
  node("ArgMax", ["/body/Mul_output_0"], "best", { axis: 1 }),
  node("Greater", ["best", "labels"], "isPast"),
  node("Unknown", ["isPast", "head"], "y"),
], {
  inputs: [value("x", ["n", 2]), value("labels", undefined, types.i64)],
  initializers: [
    floats("weight", [2], [2, 3]),
    { name: "head", dims: [9], type: types.f32, location: 1, external: [{ key: "location", value: "absent" }] },
  ],
});

test("outputs cuts a graph, which then needs nothing past the cut, and is saved that way", async () => {
  using net = await loadOnnx(classifier, { outputs: ["/body/Mul_output_0", "best"] });
  assertEquals([net.inputs.map(({ name }) => name), Object.keys(net.weights())], [["x"], ["weight"]]);
  assertEquals(net.outputs.map(({ dtype }) => dtype), ["f32", "i64"]);
  assertEquals(Object.values(await net.run({ x: [[5, 4]] })).map(numbers), [[10, 12], [1]]);
  using loaded = await reloaded(net, 2);
  assertEquals(numbers(await loaded.predict([[1, 2]])), [2, 6]);

  using later = await loadOnnx(classifier, { outputs: ["isPast", "x", "weight"] });
  assertEquals(later.outputs.map(({ dtype }) => dtype), ["bool", "f32", "f32"]);
  assertEquals(Object.values(await later.run({ x: [[5, 4]], labels: [0] })).map(numbers), [[1], [5, 4], [2, 3]]);
});

test("a cut keeps what a subgraph reads", async () => {
  const branch = { nodes: [node("Shape", ["negated"], "size")], outputs: [{ name: "size" }] };
  const nodes = [
    node("Neg", ["x"], "negated"),
    node("If", ["c"], "inner", { then_branch: branch, else_branch: branch }),
    node("Unknown", ["inner"], "y"),
  ];
  const inputs = [value("x"), value("c", [], types.bool)];
  using net = await loadOnnx(model(nodes, { inputs }), { outputs: ["inner"] });
  assertEquals([net.outputs[0].dtype, numbers((await net.run({ x: [1, 2, 3], c: true })).inner)], ["i64", [3]]);
});

test("a wrong name for a cut gets the nearest ones", async () => {
  for (
    const [outputs, message] of [
      [["body/mul_output"], /no value "body\/mul_output"; the nearest are "\/body\/Mul_output_0"/],
      [["/body/Mul"], /that is a node, which makes "\/body\/Mul_output_0"/],
      ...[[], "best", ["best", "best"], [1]].map((given) => [given, /a list of one or more different names/]),
    ]
  ) await assertRefuses(loadOnnx(classifier, { outputs }), "invalid_argument", message);
});

test("an input with an initializer has that value unless another is given", async () => {
  using net = await loadOnnx(model([node("Add", ["x", "bias"], "sum"), node("Reshape", ["sum", "shape"], "y")], {
    inputs: [value("x", [2]), value("bias", [2]), value("shape", [2], types.i64)],
    initializers: [floats("bias", [2], [10, 20]), int64s("shape", [1, 2])],
  }));
  assertEquals(net.inputs.map(({ name }) => name), ["x"]);
  for (const run of [(inputs) => net.run(inputs), (inputs) => net.apply(inputs), (inputs) => net.run(inputs)]) {
    assertEquals((await run({ x: [1, 2], bias: [0, 1] })).y.toArray(), [[1, 3]]);
    assertEquals((await run({ x: [1, 2] })).y.toArray(), [[11, 22]]);
    assertEquals((await run({ shape: [2, 1], x: [1, 2], bias: [5, 5] })).y.toArray(), [[6], [7]]);
  }
  await assertRefuses(net.run({ x: [1, 2], bias: [1] }), "shape_mismatch", /the input "bias"/);
});

test("DOUBLE runs in f32, at the edges and inside, and survives saving", async () => {
  const bytes = (values: number[]) => new Uint8Array(Float64Array.from(values).buffer);
  const table = Array.from({ length: 5000 }, (_, i) => i / 2);
  using net = await loadOnnx(model([
    node("Mul", ["x", "gain"], "scaled"),
    node("Cast", ["scaled"], "whole", { to: types.i64 }),
    node("Gather", ["table", "whole"], "half"),
    node("Cast", ["whole"], "back", { to: types.f64 }),
    node("Sum", ["half", "back", "offset"], "y"),
  ], {
    inputs: [value("x", ["n", 2], types.f64)],
    outputs: [value("y", undefined, types.f64)],
    initializers: [
      { name: "gain", dims: [2], type: types.f64, doubles: [bytes([1.5]), bytes([1000])] },
      { name: "table", dims: [5000], type: types.f64, raw: bytes(table) },
      { name: "offset", dims: [], type: types.f64, raw: bytes([0.25]) },
    ],
  }));
  assertEquals([net.inputs[0].dtype, net.outputs[0].dtype], ["f32", "f32"]);
  assertEquals(numbers((await net.run({ x: [Float64Array.of(3, 4)] })).y), [6.25, 6000.25]);
  using loaded = await reloaded(net, 2);
  assertEquals(numbers(await loaded.predict([[3, 4]])), [6.25, 6000.25]);
});

test("16-bit and unsigned integers wrap round as their own types do", async () => {
  for (
    const [type, Stored, field] of [[i16, Int16Array, "int32s"], [u16, Uint16Array, "int32s"], [
      u32,
      Uint32Array,
      "uint64s",
    ]]
  ) {
    const x = [-3, 40_000, 70_001], k = Stored.of(-7, 30_001, 65_000);
    using net = await loadOnnx(model([
      node("Cast", ["x"], "whole", { to: types.i64 }),
      node("Cast", ["whole"], "narrow", { to: type }),
      node("Mul", ["narrow", "k"], "product"),
      node("BitwiseNot", ["product"], "flipped"),
      node("Max", ["flipped", "narrow"], "y"),
    ], {
      outputs: [value("y", undefined, type)],
      initializers: [{ name: "k", dims: [3], type, [field]: varints([...k]) }],
    }));
    const narrow = Stored.from(x), flipped = narrow.map((each: number, i: number) => ~Math.imul(each, k[i]));
    const expected = Array.from(flipped, (each: number, i) => Math.max(each, narrow[i]));
    assertEquals(numbers((await net.run({ x })).y), expected);
    using loaded = await reloaded(net, 3);
    assertEquals(numbers(await loaded.predict([x])), expected);
  }
  const huge = { name: "k", dims: [1], type: u64, raw: new Uint8Array(8).fill(255) };
  const reading = model([node("Identity", ["k"], "y")], { initializers: [huge] });
  await assertRefuses(loadOnnx(reading), "unsupported", /tensor "k" that does not fit i64/);
});

test("BitShift moves unsigned integers of each width by any number of places", async () => {
  for (const [width, type] of [[8, 2], [16, 4], [32, 12], [64, 13]]) {
    const places = Array.from({ length: width + 3 }, (_, i) => BigInt(i)), large = 2n ** BigInt(width - 1) - 3n;
    const nodes = ["LEFT", "RIGHT"].map((direction) => node("BitShift", ["x", "by"], direction, { direction }));
    const [inputs, outputs] = [["x", "by"], ["LEFT", "RIGHT"]].map((names) =>
      names.map((x) => value(x, undefined, type))
    );
    using net = await loadOnnx(model(nodes, { inputs, outputs }), { device: "cpu" });
    const given = (values: bigint[]) => width > 16 ? values : values.map(Number);
    const { LEFT, RIGHT } = await net.run({ x: given([large]), by: given(places) });
    const read = (y: gb.Tensor) =>
      Array.from<number | bigint, bigint>(y.data(), (each) => BigInt.asUintN(64, BigInt(each)));
    assertEquals(read(LEFT), places.map((by) => BigInt.asUintN(width, large << by)), `left, in ${width} bits`);
    assertEquals(read(RIGHT), places.map((by) => large >> by), `right, in ${width} bits`);
  }
});
