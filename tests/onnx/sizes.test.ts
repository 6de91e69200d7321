// `run` plans a new size from the trace of an earlier one. `apply` runs every node anew, and so is the reference.

import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { library } from "../../src/native/library.ts";
import { Recipe } from "../../src/onnx/graph/recipe.ts";
import { Tracer } from "../../src/onnx/graph/tracer.ts";
import { seededUniform } from "../../src/testing/case.ts";
import { assertClose } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import { assertRefuses } from "../support/files.ts";
import { settledMemory } from "../support/memory.ts";
import { mergedDecoder } from "../support/merged_decoder.ts";
import { floats, int64s, model, node, types, value } from "../support/onnx.ts";

const width = 4;
const initializers = [
  ...[0, 1, 2, 3, 8, 20, 37, 45].flatMap((n) => [int64s(`${n}`, [n], []), int64s(`[${n}]`, [n])]),
  int64s("[-1]", [-1]),
  int64s("[end]", [2n ** 63n - 1n]),
  int64s("spikes", Array.from({ length: 400 }, (_, i) => Number(i % 41 === 40))),
  floats("square", [width, width], Array.from({ length: width ** 2 }, (_, i) => Math.sin(i * i))),
  floats("table", [200, width], Array.from({ length: 200 * width }, (_, i) => Math.cos(i))),
  floats("kernel", [width, width, 3], Array.from({ length: 3 * width ** 2 }, (_, i) => Math.sin(3 * i) / 2)),
  floats("gates", [1, width, width], Array.from({ length: width ** 2 }, (_, i) => Math.cos(5 * i) / 2)),
];

/** Each takes and gives `[batch, steps, width]`, and does something else with the sizes. */
const blocks = {
  dense: (op, x) => op("Tanh", [op("MatMul", [x, op("Transpose", ["square"])])]),
  positions: (op, x, steps) => op("Add", [x, op("Gather", ["table", op("Range", ["0", steps, "1"])])]),
  "table's first rows": (op, x, steps) =>
    op("Mul", [x, op("Slice", ["table", "[0]", op("Unsqueeze", [steps, "[0]"])])]),
  "division by the length": (op, x, steps) => op("Div", [x, op("Cast", [op("Add", [steps, "1"])], { to: types.f32 })]),
  "length at every cell": (op, x, steps) =>
    op("Add", [x, op("Sin", [op("Expand", [op("Cast", [steps], { to: types.f32 }), op("Shape", [x])])])]),
  "padding to a multiple": (op, x, steps) => {
    const short = op("Unsqueeze", [op("Mod", [op("Neg", [steps]), "8"]), "[0]"]);
    return op("Pad", [x, op("Concat", ["[0]", "[0]", "[0]", "[0]", short, "[0]"], { axis: 0 })]);
  },
  "last few": (op, x) => op("Slice", [x, op("Neg", ["[20]"]), "[end]", "[1]"]),
  "second half": (op, x, steps) => op("Slice", [x, op("Unsqueeze", [op("Div", [steps, "2"]), "[0]"]), "[end]", "[1]"]),
  "one more step": (op, x) => op("Concat", [x, op("ReduceSum", [x, "[1]"])], { axis: 1 }),
  "strided convolution": (op, x) => {
    const y = op("Conv", [op("Transpose", [x], { perm: [0, 2, 1] }), "kernel"], { strides: [2], pads: [2, 2] });
    return op("Transpose", [y], { perm: [0, 2, 1] });
  },
  "causal attention": (op, x, steps) => {
    const places = op("Range", ["0", steps, "1"]), isLater = op("Greater", [places, op("Unsqueeze", [places, "[1]"])]);
    const mask = op("Cast", [op("Mul", [op("Cast", [isLater], { to: types.i64 }), op("Neg", ["20"])])], { to: 1 });
    const scores = op("Add", [op("MatMul", [x, op("Transpose", [x], { perm: [0, 2, 1] })]), mask]);
    return op("MatMul", [op("Softmax", [scores]), x]);
  },
  "branch on the length": (op, x, steps) => {
    const branch = (type: string) => ({ nodes: [node(type, [x], `${x} ${type}`)], outputs: [value(`${x} ${type}`)] });
    return op("If", [op("Equal", [op("Mod", [steps, "3"]), "0"])], {
      then_branch: branch("Sin"),
      else_branch: branch("Cos"),
    });
  },
  "shape from a long list": (op, x, steps) => {
    const count = op("ReduceMax", [op("Range", ["0", op("Add", [steps, "1"]), "1"])]);
    return op("Reshape", [x, op("Concat", ["[0]", count, op("Shape", [x], { start: 2 })], { axis: 0 })], {});
  },
  recurrence: (op, x) => {
    const y = op("RNN", [op("Transpose", [x], { perm: [1, 0, 2] }), "gates", "gates"], { hidden_size: width });
    return op("Transpose", [op("Squeeze", [y, "[1]"])], { perm: [1, 0, 2] });
  },
};

/** Numbers that look steady or straight for a while, and are not. */
const surprises = {
  "one length": (op, steps) => op("Where", [op("Equal", [steps, "37"]), "3", "1"]),
  "one length, by a difference": (op, steps) =>
    op("Cast", [op("Cast", [op("Sub", [steps, "37"])], { to: 9 })], { to: 7 }),
  "a range of lengths": (op, steps) => {
    return op("Cast", [op("And", [op("Greater", [steps, "37"]), op("Less", [steps, "45"])])], { to: types.i64 });
  },
  "a table": (op, steps) => op("Gather", ["spikes", steps]),
  "a remainder": (op, steps) => op("Div", [op("Mod", [steps, "45"]), "37"]),
  "a dent": (op, steps) => op("Min", [op("Abs", [op("Sub", [steps, "37"])]), "3"]),
  "a dent, by clamps": (op, steps) => op("Min", [op("Max", [op("Sub", [steps, "37"]), op("Sub", ["37", steps])]), "3"]),
  "a parabola": (op, steps) => op("Min", [op("Mul", [op("Sub", [steps, "37"]), op("Sub", [steps, "45"])]), "1"]),
};
for (const [name, number] of Object.entries(surprises)) {
  blocks[name] = (op, x, steps) => op("Add", [x, op("Cast", [number(op, steps)], { to: types.f32 })]);
}
blocks["a window that the steps pass through"] = (op, x, steps) => {
  const start = op("Unsqueeze", [op("Max", [op("Sub", [steps, "8"]), "37"]), "[0]"]);
  return op("Add", [x, op("ReduceSum", [op("Slice", [x, start, "[45]", "[1]"]), "[1]"])]);
};

/** An output that is worked out from sizes, as `shape` is, rules a trend out. */
function chain(names: string[], givesShape = false): Uint8Array {
  const nodes = [];
  const op = (type, inputs, attributes?) => `v${nodes.push(node(type, inputs, `v${nodes.length + 1}`, attributes))}`;
  const last = names.reduce((x, name) => blocks[name](op, x, op("Gather", [op("Shape", [x]), "1"])), "x");
  return model([...nodes, node("Identity", [last], "y"), node("Shape", [last], "shape")], {
    inputs: [value("x", ["batch", "steps", width])],
    outputs: [value("y"), ...givesShape ? [value("shape", [3], types.i64)] : []],
    initializers,
  });
}

async function assertAgrees(names: string[], shapes: number[][], givesShape = false): Promise<void> {
  using net = await loadOnnx(chain(names, givesShape));
  for (const shape of shapes) {
    using x = gb.randn([...shape, width]);
    const what = `${names} at ${shape} of ${shapes.join(" ")}`, { y, shape: found } = await net.run({ x });
    const expected = net.apply({ x }).y;
    assertEquals([y.shape, found?.toArray().map(Number) ?? y.shape], [expected.shape, expected.shape], what);
    assertClose(y, expected, 1e-4, what);
  }
}

/** How often `fn` traces a graph. */
async function tracesIn(fn: () => Promise<unknown>): Promise<number> {
  const { run } = Tracer.prototype;
  let count = 0;
  Tracer.prototype.run = function (...args) {
    count++;
    return run.apply(this, args);
  };
  await fn().finally(() => Tracer.prototype.run = run);
  return count;
}

test("random graphs give each of a stream of sizes its own answer", async () => {
  const names = Object.keys(blocks);
  for (let seed = 0; seed < 40; seed++) {
    const next = seededUniform(`sizes ${seed}`), below = (end: number) => Math.floor(next() * end);
    const chosen = Array.from({ length: 1 + below(3) }, () => names[below(names.length)]);
    // Small sizes equal the width, the batch and each other by chance.
    const shapes = Array.from({ length: 14 }, () => [1 + below(2) * below(5), 1 + below(below(2) ? 6 : 70)]);
    gb.seed(seed);
    await assertAgrees([names[seed % names.length], ...chosen, ...chosen], shapes, seed % 2 === 0);
  }
});

test("lengths that grow by one, or come in any order, each get their own answer", async () => {
  const growing = Array.from({ length: 50 }, (_, i) => 9 + i), scattered = growing.map((_, i) => 9 + i * 17 % 50);
  for (const name of Object.keys(blocks)) {
    for (const lengths of [growing, [60, 59, 120, ...scattered, 5, 3, 2, 1], [9, 10, 12, 13, 14, 120, ...scattered]]) {
      await assertAgrees([name], lengths.map((steps) => [2, steps]));
    }
  }
});

deviceTest("a stream of new lengths is traced once", async () => {
  const names = ["positions", "division by the length", "causal attention", "dense", "length at every cell"];
  const shapes = [[2, 17], [2, 18], [3, 41], [2, 5]];
  assertEquals(await tracesIn(() => assertAgrees([...names, ...names], shapes)), 1);
});

test("a cache that grows is not traced again, and its plans hold no more memory as it goes on", async () => {
  using net = await loadOnnx(mergedDecoder(), { device: "cpu" });
  let past = gb.zeros([0, 2], { device: "cpu" });
  const decode = async (tokens: number) => {
    for (let count = past.shape[0] + 1; count <= tokens; count++) {
      const { logits, present } = await net.run({ ids: [1], past, use_cache_branch: [count > 1] });
      assertEquals(logits.toArray(), [2 * count, 20 * count]);
      [logits, past].forEach((x) => x.dispose());
      past = present;
    }
  };
  await decode(100);
  const { tensors } = settledMemory("cpu");
  assertEquals(await tracesIn(() => decode(300)), 0);
  assert(gb.memory("cpu").tensors <= tensors);
});

test("most lengths of a stream run no operator", async () => {
  const { resize } = Recipe.prototype, names = ["positions", "division by the length", "causal attention", "dense"];
  let count = 0;
  Recipe.prototype.resize = function (...args) {
    count++;
    return resize.apply(this, args);
  };
  const shapes = Array.from({ length: 100 }, (_, i) => [2, i < 50 ? 59 + i : 108 - i]);
  await assertAgrees(names, shapes).finally(() => Recipe.prototype.resize = resize);
  assert(count < 12, `${count} of 100`);
});

test("a size that does not fit is named as in a first run, and later sizes work", async () => {
  using net = await loadOnnx(chain(["table's first rows"]));
  const run = (steps: number) => net.run({ x: gb.ones([1, steps, width]) });
  await run(30);
  await assertRefuses(run(201), "shape_mismatch", /in the Mul node/);
  assertEquals((await run(31)).y.shape, [1, 31, width]);
});

test("a size that comes by equal strides is planned beforehand, and sees weights that change meanwhile", async () => {
  // A plan that sorts is never taken to be brief, so it is queued.
  const sorting = node("TopK", ["product", "[2]"], ["y", "places"]);
  const nodes = [node("Exp", ["square"], "folded"), node("MatMul", ["x", "folded"], "product"), sorting];
  using net = await loadOnnx(model(nodes, { initializers }), { device: "cpu" });
  const native = library(), { compile, run } = native;
  let calls: string[] = [];
  const callsFor = async (rows: number) => {
    const inputs = { x: gb.randn([rows, width], { device: "cpu" }) };
    calls = [];
    assertClose((await net.run(inputs)).y, net.apply(inputs).y, 1e-5);
    return calls;
  };
  native.compile = (...args) => (calls.push("compile"), compile(...args));
  native.run = (...args) => (calls.push("run"), run(...args));
  try {
    for (let rows = 5; rows < 23; rows += 3) await callsFor(rows);
    assertEquals(await callsFor(23), ["run", "compile"]);
    net.loadWeights({ square: gb.randn([width, width]) });
    for (const rows of [26, 29, 32]) await callsFor(rows);
    assertEquals(await callsFor(33), ["compile", "run"]);
    for (const rows of [12, 9, 6, 3, 0, 35]) await callsFor(rows);
  } finally {
    Object.assign(native, { compile, run });
  }
});

test("plans of new sizes follow the weights, and tell one tensor given twice from two", async () => {
  const nodes = [
    node("Exp", ["square"], "folded"),
    node("Sub", ["x", "z"], "gap"),
    node("MatMul", ["gap", "folded"], "y"),
  ];
  using net = await loadOnnx(model(nodes, { inputs: [value("x"), value("z")], initializers }));
  for (const [rows, isTwice] of [[5, true], [6, false], [7, true], [8, false], [6, false]]) {
    const x = gb.randn([rows, width]), inputs = { x, z: isTwice ? x : gb.randn([rows, width]) };
    net.loadWeights({ square: gb.randn([width, width]) });
    for (const _ of [1, 2]) assertClose((await net.run(inputs)).y, net.apply(inputs).y, 1e-5);
  }
});
