// The float operators that onnxruntime's optimisers write, as tools/onnx_fused_fixtures.py records them.

import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { JittedEvaluator } from "../../src/onnx/graph/segments.ts";
import { assertClose } from "../support/close.ts";
import { vulkanTest } from "../support/devices.ts";
import { assertRefuses } from "../support/files.ts";
import { readFixtures } from "../support/fixtures.ts";
import { floats, int64s, microsoft, model, node, types, value } from "../support/onnx.ts";
import { assertCase, loadCase } from "../support/onnx_fixtures.ts";

const cases = readFixtures("onnx_fused"), onCpu = { device: "cpu" };
const named = (name: string) => cases.find((each) => each.name.includes(name));

for (const each of cases) test(`${each.name} matches onnxruntime`, () => assertCase(each, "cpu"));

for (const each of ["rows of two lengths", "MultiHeadAttention with a past"].map(named)) {
  vulkanTest(`${each.name} matches onnxruntime, on vulkan`, () => assertCase(each, "vulkan"));
}

test("the weights of fused operators are trained, and their tables of angles are not", async () => {
  const expected = {
    "GELUs": ["b"],
    "FusedConv": ["w", "b"],
    "EmbedLayerNormalization": ["g", "beta", "words", "places", "segments"],
    "Attention with a past, a bias": ["w", "b"],
    "RotaryEmbedding": [],
    "partly rotated": [],
  };
  for (const [name, trained] of Object.entries(expected)) {
    using loaded = await loadCase(named(name), "cpu");
    const { net, inputs } = loaded, weights = net.weights();
    assertEquals(Object.keys(weights).sort(), trained.sort(), name);
    if (trained.length === 0) continue;
    const gradients = gb.backward(gb.withGradTape(() => net.apply(inputs).y1.square().sum()));
    for (const key of trained) assert(Number(gradients.get(weights[key])?.abs().sum().item()) > 0, `${name}: ${key}`);
  }
});

/** Layers that share one past, and get their lengths from a mask: the total by its shape, or by its contents. */
function decoder(layers: number, total: "shape" | "contents") {
  const turns = Array.from({ length: 16 * 4 }, (_, i) => Math.floor(i / 4) * 0.5 ** (i % 4));
  const nodes = [
    node("ReduceSum", ["mask", "second"], "counts"),
    node("Sub", ["counts", "second"], "ends"),
    node("Cast", ["ends"], "last", { to: types.i32 }),
    total === "shape"
      ? node("Shape", ["mask"], "length", { start: 1 })
      : node("ReduceMax", ["counts"], "length", { keepdims: 0 }),
    node("Cast", ["length"], "total", { to: types.i32 }),
    ...Array.from({ length: layers }, (_, i) => {
      const inputs = [`x${i}`, "x0", "x0", "keys", "values", "last", "total", "cos", "sin"];
      const attributes = { num_heads: 1, kv_num_heads: 1, do_rotary: 1 };
      return microsoft("GroupQueryAttention", inputs, [`x${i + 1}`, `k${i + 1}`, `v${i + 1}`], attributes);
    }),
  ];
  const tables = [floats("cos", [16, 4], turns.map(Math.cos)), floats("sin", [16, 4], turns.map(Math.sin))];
  return model(nodes, {
    inputs: [value("x0"), value("mask", undefined, types.i64), value("keys"), value("values")],
    outputs: ["x", "k", "v"].map((name) => value(`${name}${layers}`)),
    initializers: [int64s("second", [1]), ...tables],
  });
}

function feeds(x0: gb.Tensor, keys = gb.zeros([2, 1, 0, 8]), values = keys) {
  return { x0, keys, values, mask: gb.ones([2, keys.shape[2] + x0.shape[1]], { dtype: "i64" }) };
}

for (const total of ["shape", "contents"] as const) {
  test(`GroupQueryAttention gives step by step what it gives at once, with a length from ${total}`, async () => {
    using net = await loadOnnx(decoder(3, total), onCpu);
    gb.seed(1);
    const x = gb.randn([2, 14, 8]), whole = await net.run(feeds(x));
    const results: Record<string, gb.Tensor>[] = [];
    for (const part of gb.split(x, [2, ...Array(12).fill(1)], 1)) {
      results.push(await net.run(feeds(part, results.at(-1)?.k3, results.at(-1)?.v3)));
    }
    assertClose(gb.concat(results.map(({ x3 }) => x3), 1), whole.x3, 1e-5);
    assertClose(results[12].k3, whole.k3, 1e-5);
  });
}

test("GroupQueryAttention reads no length on the host, or else one for all its layers", async () => {
  const inputs = feeds(gb.randn([2, 1, 8]), gb.randn([2, 1, 3, 8]));
  using byShape = await loadOnnx(decoder(3, "shape"), onCpu);
  using byContents = await loadOnnx(decoder(3, "contents"), onCpu);
  const jitted = gb.jit((given: typeof inputs) => byShape.apply(given).x3);
  assertClose(jitted(inputs), (await byContents.run(inputs)).x3, 1e-5);
  const { advance } = JittedEvaluator.prototype;
  let pieces = 0;
  JittedEvaluator.prototype.advance = function (...given) {
    pieces++;
    return advance.apply(this, given);
  };
  try {
    await byContents.run(inputs);
  } finally {
    JittedEvaluator.prototype.advance = advance;
  }
  assertEquals(pieces, 3, "a plan, the read, and a plan for all the layers");
});

test("a length that the cache cannot hold is an error, and the model goes on", async () => {
  using loaded = await loadCase(named("rows of two lengths"), "cpu");
  const { net, inputs } = loaded, before = await net.run(inputs);
  await assertRefuses(net.run({ ...inputs, last: [7, 1] }), "index_out_of_range", /./);
  await assertRefuses(net.run({ ...inputs, total: [0] }), "invalid_graph", /total_sequence_length is 0/);
  assertClose((await net.run(inputs)).y1, before.y1, 0);
});

test("attention that was exported for one row keeps other numbers of rows apart, in its cache too", async () => {
  gb.seed(2);
  const initializers = [floats("w", [2, 6], gb.randn([12]).data("f32"))];
  const nodes = [
    microsoft("Attention", ["x", "w"], ["a", "present"], { num_heads: 1 }),
    node("Transpose", ["present"], "cache", { perm: [1, 0, 2, 3, 4] }),
    microsoft("MultiHeadAttention", ["a", "x", "x"], "y", { num_heads: 2 }),
  ];
  const ends = { inputs: [value("x", [1, 3, 2])], outputs: [value("y"), value("cache")] };
  using net = await loadOnnx(model(nodes, { ...ends, initializers }), onCpu);
  const x = gb.randn([2, 3, 2]), all = net.apply({ x }), rows = gb.split(x, [1, 1]).map((x) => net.apply({ x }));
  for (const name of ["y", "cache"]) assertClose(all[name], gb.concat(rows.map((row) => row[name])), 1e-5, name);
});

test("forms of attention that Gabbro lacks are refused by name", async () => {
  const load = (type: string, attributes: object) => loadOnnx(model([microsoft(type, ["x"], "y", attributes)]));
  const heads = { num_heads: 1, kv_num_heads: 1 };
  await assertRefuses(load("GroupQueryAttention", { ...heads, k_quant_type: "PER_TENSOR" }), "unsupported", /k_quant/);
  await assertRefuses(load("Attention", { num_heads: 1, past_present_share_buffer: 1 }), "unsupported", /share_buffer/);
  await assertRefuses(load("FusedConv", { activation: "Swirl" }), "unsupported", /the activation Swirl/);
  const blind = { ...heads, local_window_size: 0 }, ends = { inputs: [value("x", [1, 1, 24])] };
  const nodes = [microsoft("GroupQueryAttention", ["x", "", "", "", "", "last", "total"], "y", blind)];
  const initializers = [int64s("last", [0]), int64s("total", [1])];
  using net = await loadOnnx(model(nodes, { ...ends, initializers }), onCpu);
  await assertRefuses(net.run({ x: gb.ones([1, 1, 24]) }), "unsupported", /local_window_size of 0/);
});
