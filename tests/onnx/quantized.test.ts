// Quantised operators, as tools/onnx_quantized_fixtures.py records them, and weights in blocks at larger sizes.

import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { assertClose, flat } from "../support/close.ts";
import { vulkanTest } from "../support/devices.ts";
import { assertRefuses, scratch } from "../support/files.ts";
import { readFixtures } from "../support/fixtures.ts";
import { settledMemory } from "../support/memory.ts";
import { floats, microsoft, model, node, types, value } from "../support/onnx.ts";
import { assertCase } from "../support/onnx_fixtures.ts";

const cases = readFixtures("onnx_quantized"), onCpu = { device: "cpu" };
const int4 = 22;

/** The bound of `linear` over quantised weights. */
function assertWithinBound(y: gb.Tensor, expected: number[], what: string): void {
  const energy = (values: number[]) => values.reduce((total, each) => total + each * each, 0);
  const error = energy(flat(y).map((each, i) => each - expected[i])) / energy(expected);
  assert(y.size === expected.length && error <= 1e-4, `${what}: the NMSE is ${error}`);
}

for (const each of cases) {
  const check = (device: string) => assertCase(each, device, /^blocks/.test(each.name) ? assertWithinBound : undefined);
  test(`${each.name} matches onnxruntime`, () => check("cpu"));
  if (/no f16 holds|Quantized of 4 bits/.test(each.name)) {
    vulkanTest(`${each.name} matches onnxruntime, on vulkan`, () => check("vulkan"));
  }
}

const randomBelow = (end: number, count: number) => flat(gb.rand([count]).mul(end).floor());

function packed(name: string, numbers: number[], bits: number, type = types.u8, dims?: number[]) {
  const raw = new Uint8Array(Math.ceil(numbers.length * bits / 8));
  numbers.forEach((number, i) => raw[Math.floor(i * bits / 8)] |= (number & (2 ** bits - 1)) << (i * bits % 8));
  return { name, dims: dims ?? [raw.length], type, raw };
}

/** A MatMulNBits of random weights, the size of each row, and the `[n, k]` floats that they stand for. */
function blockLayer(n: number, k: number, bits: number, size: number, zeros: "none" | "packed" | "floats") {
  const blocks = Math.ceil(k / size), perRow = Math.ceil(blocks * bits / 8) * 8 / bits;
  const values = randomBelow(2 ** bits, n * blocks * size), whole = randomBelow(2 ** bits, n * perRow);
  const fractions = flat(gb.rand([n * blocks]).mul(2 ** bits));
  const sizes = gb.rand([n]).mul(40).sub(25).exp(), scales = flat(gb.randn([n, blocks]).mul(sizes.unsqueeze(1)));
  const weights = Array.from({ length: n * k }, (_, i) => {
    const row = Math.floor(i / k), block = Math.floor(i % k / size), place = row * blocks + block;
    const zero = zeros === "none"
      ? 2 ** (bits - 1)
      : zeros === "packed"
      ? whole[row * perRow + block]
      : fractions[place];
    return (values[row * blocks * size + i % k] - zero) * scales[place];
  });
  const origins =
    { none: [], packed: [packed("z", whole, bits)], floats: [floats("z", [n, blocks], fractions)] }[zeros];
  const initializers = [packed("w", values, bits), floats("s", [n, blocks], scales), ...origins];
  const attributes = { K: k, N: n, bits, block_size: size };
  const nodes = [microsoft("MatMulNBits", ["x", ...initializers.map(({ name }) => name)], "y", attributes)];
  return { file: model(nodes, { initializers }), sizes, weights: gb.tensor(weights, { shape: [n, k], dtype: "f32" }) };
}

test("MatMulNBits keeps its bound at any size and scale, and repacks its weights once", async () => {
  gb.seed(1);
  for (const bits of [2, 4, 8]) {
    for (const size of [16, 32, 128]) {
      for (const zeros of ["none", "packed", "floats"] as const) {
        const [n, odd, rows] = randomBelow(64, 3).map((each, i) => each + [64, 230, 1][i]), k = bits === 4 ? 288 : odd;
        const { file, weights, sizes } = blockLayer(n, k, bits, size, zeros),
          what = `${[n, k, rows, bits, size, zeros]}`;
        using net = await loadOnnx(file, onCpu);
        for (const x of [gb.randn([rows, k]), gb.randn([1, 1, k])]) {
          // Each output counts alike, however small its weights.
          assertWithinBound((await net.run({ x })).y.div(sizes), flat(gb.linear(x, weights).div(sizes)), what);
        }
        // Only an input that does not fill its blocks is copied.
        const ops = net.explain({ x: gb.randn([1, k]) }).kernels.map(({ op }) => op);
        const copies = Number(size === 16) + Number(k % Math.min(size, 32) > 0);
        assert(ops.includes("linear") && ops.filter((op) => op === "assemble").length <= copies, `${what}: ${ops}`);
      }
    }
  }
});

const [inner, columns] = [256, 128];

/** INT4 weights in blocks of 32, and the nodes that multiply x by them. */
function narrowLayer() {
  const values = randomBelow(16, inner * columns).map((each) => each - 8), scales = gb.rand([inner / 32, columns]);
  return {
    initializers: [packed("w", values, 4, int4, [inner, columns]), floats("s", [...scales.shape], flat(scales))],
    nodes: [node("DequantizeLinear", ["w", "s"], "d", { axis: 0, block_size: 32 }), node("MatMul", ["x", "d"], "p")],
    weights: gb.tensor(values, { shape: [inner, columns], dtype: "f32" }).mul(gb.repeat(scales, 32, 0)),
  };
}

test("INT4 weights stay small, in a branch too", async () => {
  gb.seed(2);
  const { initializers, nodes, weights } = narrowLayer(), x = gb.randn([1, inner]), expected = flat(x.matmul(weights));
  const branch = { nodes, inputs: [], outputs: [value("p")], initializers: [] };
  const file = model([node("If", ["flag"], "y", { then_branch: branch, else_branch: branch })], {
    opset: 21,
    inputs: [value("x"), value("flag", [], types.bool)],
    initializers,
  });
  const before = settledMemory("cpu").bytes;
  using net = await loadOnnx(file, onCpu);
  for (const flag of [true, false]) assertWithinBound((await net.run({ x, flag })).y, expected, "the product");
  assertEquals(net.explain({ x, flag: true }).kernels.map(({ op }) => op), ["linear"]);
  const bytesPerWeight = (gb.memory("cpu").bytes - before) / weights.size;
  assert(bytesPerWeight < 1.5, `${bytesPerWeight} bytes for each weight`);
});

test("a model with INT4 weights passes gradients to its input, and is saved and loaded", async () => {
  gb.seed(3);
  using folder = scratch();
  const { initializers, nodes, weights } = narrowLayer(), x = gb.param(gb.randn([2, inner]));
  const ends = { inputs: [value("x", ["n", inner])], outputs: [value("p")] };
  const net = await loadOnnx(model(nodes, { opset: 21, ...ends, initializers }), onCpu);
  const gradient = gb.backward(gb.withGradTape(() => net.apply({ x }).p.sum())).get(x) as gb.Tensor;
  assertWithinBound(gradient, flat(weights.sum(1).broadcastTo([2, inner])), "the gradient");
  const input = gb.input({ shape: [inner] });
  using saved = gb.model({ inputs: input, outputs: net.apply({ x: input }).p });
  await saved.save(folder.file("model.safetensors"));
  using again = await gb.loadModel(folder.file("model.safetensors"), onCpu);
  assertClose(await again.predict(x), await saved.predict(x), 0);
});

test("INT4 is refused where it is not dequantised, and so are weights and scales of the wrong size", async () => {
  const initializers = [packed("w", [1, 2, 3], 4, int4, [3]), floats("s", [], [1]), floats("two", [2], [1, 1])];
  const load = (...nodes: object[]) => loadOnnx(model(nodes, { opset: 21, initializers }), onCpu);
  await assertRefuses(load(node("Cast", ["w"], "y", { to: types.f32 })), "unsupported", /the dtype INT4/);
  await assertRefuses(load(node("QuantizeLinear", ["x", "s", "w"], "y")), "unsupported", /the dtype INT4/);
  using blocked = await load(node("DequantizeLinear", ["w", "two"], "y", { axis: 0, block_size: 4 }));
  await assertRefuses(blocked.run({ x: [1] }), "invalid_graph", /\[2\] scales do not suit blocks of 4/);
  const nodes = [microsoft("MatMulNBits", ["x", "w", "s"], "y", { K: 32, N: 1, block_size: 32 })];
  using short = await loadOnnx(model(nodes, { initializers: [packed("w", [1, 2], 4), initializers[1]] }), onCpu);
  await assertRefuses(short.run({ x: gb.ones([32]) }), "invalid_graph", /not \[1, 32\] of 4 bits each/);
  await assertRefuses(short.run({ x: gb.ones([31]) }), "invalid_graph", /K is 32/);
});
