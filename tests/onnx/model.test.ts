import { test } from "node:test";
import { setImmediate } from "node:timers";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { lastTicket } from "../../src/native/wait.ts";
import { seededUniform } from "../../src/testing/case.ts";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { vulkanTest } from "../support/devices.ts";
import { deviceTest } from "../support/each_device.ts";
import { assertRefuses, scratch } from "../support/files.ts";
import { settledMemory } from "../support/memory.ts";
import { floats, int64s, model, node, types, value, varints } from "../support/onnx.ts";

async function runOnce(bytes: Uint8Array, x: gb.Tensor | number[]): Promise<gb.Tensor> {
  using net = await loadOnnx(bytes);
  return (await net.run({ x })).y;
}

const waves = (name: string, dims: number[], shift = 0) =>
  floats(
    name,
    dims,
    Array.from({ length: dims.reduce((a, b) => a * b, 1) }, (_, i) => Math.sin(7 * i + name.length) / 2 + shift),
  );

/** Two convolutions with a batch norm and a shortcut, and a dense layer behind shape arithmetic. */
function convNet(batch: number | string = "n"): Uint8Array {
  return model([
    node("Conv", ["x", "first"], "a", { pads: [1, 1, 1, 1] }),
    node("BatchNormalization", ["a", "scale", "shift", "mean", "variance"], "b"),
    node("Relu", ["b"], "c"),
    node("Conv", ["c", "second"], "d"),
    node("Add", ["d", "c"], "e"),
    node("Resize", ["e", "", "scales"], "f"),
    node("GlobalAveragePool", ["f"], "g"),
    node("Shape", ["g"], "sizes", { end: 1 }),
    node("Concat", ["sizes", "rest"], "shape", { axis: 0 }),
    node("Reshape", ["g", "shape"], "h"),
    node("Gemm", ["h", "head"], "y", { transB: 1 }),
  ], {
    inputs: [value("x", [batch, 2, 4, 4])],
    outputs: [value("y", [batch, 2])],
    initializers: [
      waves("first", [3, 2, 3, 3]),
      waves("scale", [3], 1),
      waves("shift", [3]),
      waves("mean", [3]),
      waves("variance", [3], 1),
      waves("second", [3, 3, 1, 1]),
      waves("head", [2, 3]),
      floats("scales", [4], [1, 1, 1, 1]),
      int64s("rest", [-1]),
    ],
    metadata: [{ key: "classes", value: "low,high" }],
  });
}

/** Images whose class is the sign of their mean. */
function images(count: number) {
  gb.seed(3);
  const labels = Array.from({ length: count }, (_, i) => i % 2);
  return { labels, x: gb.randn([count, 2, 4, 4]).add(gb.tensor(labels, { shape: [count, 1, 1, 1] }).mul(2).sub(1)) };
}

deviceTest("Softmax has each opset's own default axis", async () => {
  for (const [opset, share] of [[11, 0.1], [13, 0.2]]) {
    assertClose(
      await runOnce(model([node("Softmax", ["x"], "y")], { opset }), gb.zeros([1, 2, 5])),
      Array(10).fill(share),
    );
  }
});

deviceTest("Slice takes the limits of int64 as the ends", async () => {
  const sliced = (start: bigint, end: bigint, step: number) => {
    const initializers = [int64s("start", [start]), int64s("end", [end]), int64s("step", [step])];
    return runOnce(model([node("Slice", ["x", "start", "end", "", "step"], "y")], { initializers }), [10, 20, 30, 40]);
  };
  assertEquals((await sliced(2n, -(2n ** 63n), -1)).toArray(), [30, 20, 10]);
  assertEquals((await sliced(1n, 2n ** 63n - 1n, 1)).toArray(), [20, 30, 40]);
  assertEquals((await sliced(-9n, -(2n ** 63n), -1)).toArray(), [10]);
});

deviceTest("Range counts exactly where an int64 is more than a number holds", async () => {
  const far = 2n ** 60n, scalars = ["start", "limit", "step"];
  using net = await loadOnnx(model([node("Range", scalars, "y")], {
    inputs: scalars.map((name) => value(name, [], types.i64)),
    outputs: [value("y", ["n"], types.i64)],
  }));
  const range = async (
    start: bigint,
    limit: bigint,
    step: bigint,
  ) => [...(await net.run({ start, limit, step })).y.data()];
  assertEquals(await range(far, far + 3n, 2n), [far, far + 2n]);
  assertEquals(await range(far + 4n, far, -2n), [far + 4n, far + 2n]);
  assertEquals(await range(far + 1n, far, 2n), []);
  await assertRefuses(range(1n, 0n, 0n), "invalid_graph", /its step is 0/);
});

deviceTest("a remainder is exact however large the quotient", async () => {
  const bytes = model([node("Mod", ["x", "by"], "y", { fmod: 1 })], { initializers: [floats("by", [], [3])] });
  assertEquals((await runOnce(bytes, [2 ** 43, 2 ** 80])).toArray(), [2, 1]);
});

deviceTest("before opset 24, a mask of one column is for every key", async () => {
  using net = await loadOnnx(model([node("Attention", ["zeros", "zeros", "x", "mask"], "y")], {
    opset: 23,
    initializers: [floats("zeros", [1, 1, 2, 1], [0, 0]), floats("mask", [2, 1], [0, 0])],
  }));
  assertClose((await net.run({ x: [[[[1], [3]]]] })).y, [2, 2]);
});

deviceTest("an empty name leaves out an input", async () => {
  const bytes = model([node("Clip", ["x", "", "max"], "y")], { initializers: [floats("max", [], [4])] });
  assertEquals((await runOnce(bytes, [-5, 1, 9])).toArray(), [-5, 1, 4]);
});

deviceTest("f16 is read from the bits in int32_data, and stays f16", async () => {
  const y = await runOnce(
    model([node("Mul", ["x", "w"], "y")], {
      inputs: [value("x", [2], types.f16)],
      outputs: [value("y", [2], types.f16)],
      initializers: [{ name: "w", dims: [2], type: types.f16, int32s: varints([16896, 47104]) }],
    }),
    gb.ones([2]),
  );
  assertEquals([y.dtype, y.toArray()], ["f16", [3, -0.5]]);
});

test("it describes its inputs, outputs and weights", async () => {
  using net = await loadOnnx(convNet());
  assertEquals(net.inputs, [{ name: "x", dtype: "f32", shape: ["n", 2, 4, 4] }]);
  assertEquals([net.outputs[0].shape, net.metadata], [["n", 2], { classes: "low,high" }]);
  const weights = Object.entries(net.weights());
  assertEquals(weights.map(([name]) => name), ["first", "scale", "shift", "mean", "variance", "second", "head"]);
  assertEquals(weights.filter(([, w]) => !w.requiresGrad).map(([name]) => name), ["mean", "variance"]);
  assertEquals(net.weights().first.shape, [3, 2, 3, 3]);
});

test("a float initializer that decides a shape is no weight, so the graph can be jitted", async () => {
  using net = await loadOnnx(model([
    node("Shape", ["x"], "a"),
    node("Cast", ["a"], "b", { to: types.f32 }),
    node("Mul", ["b", "factors"], "c"),
    node("Cast", ["c"], "shape", { to: types.i64 }),
    node("Reshape", ["x", "shape"], "y"),
  ], { initializers: [floats("factors", [2], [0.5, 2])] }));
  assertEquals(net.weights(), {});
  assertEquals(gb.jit((x: gb.Tensor) => net.apply({ x }).y)(gb.ones([4, 1])).shape, [2, 2]);
});

deviceTest("batch norm, transposes and shape arithmetic cost no kernels", async () => {
  using net = await loadOnnx(convNet());
  // The one map puts the input's channels last.
  assertEquals(net.explain({ x: images(2).x }).kernels.map(({ op }) => op), [
    "map",
    "conv",
    "conv",
    "reduce",
    "matmul",
  ]);
});

deviceTest("arithmetic on an expanded mask is done once for all its repeats", async () => {
  const nodes = [
    node("Expand", ["x", "shape"], "expanded"),
    node("Neg", ["expanded"], "negated"),
    node("Max", ["negated", "floor"], "y"),
  ];
  using net = await loadOnnx(model(nodes, { initializers: [int64s("shape", [30, 3]), floats("floor", [1], [-2])] }));
  const x = gb.tensor([[1, 2, 3]]), expected = Array(30).fill([-1, -2, -2]);
  assertEquals((await net.run({ x })).y.toArray(), expected);
  using storedElements = gb.jit((x) => net.apply({ x }).y.stored);
  assertEquals(storedElements(x), 3);
});

deviceTest("overlapping runs at several shapes each get their own answer", async () => {
  using net = await loadOnnx(convNet());
  const { x } = images(8), whole = net.apply({ x }).y;
  const counts = [1, 8, 3, 1, 8, 3],
    runs = counts.map((count, i) => {
      using part = x.slice([i % 2 * (8 - count)]).slice([0], [count]);
      return net.run({ x: part });
    });
  (await Promise.all(runs)).forEach(({ y }, i) => {
    assertEquals(y.device, "cpu");
    assertClose(y, whole.slice([i % 2 * (8 - counts[i])]).slice([0], [counts[i]]), 1e-5);
  });
});

test("a brief run is not queued and a long one is, and both let the event loop turn", async () => {
  using net = await loadOnnx(model([node("MatMul", ["x", "x"], "y")]), { device: "cpu" });
  async function isQueued(size: number): Promise<boolean> {
    const x = gb.ones([size, size], { device: "cpu" }), before = lastTicket(0);
    let hasTurned = false;
    setImmediate(() => hasTurned = true);
    const { y } = await net.run({ x });
    assertEquals([hasTurned, y.data()[0]], [true, size]);
    return lastTicket(0) > before;
  }
  assert(await isQueued(700));
  // It is queued too while the device is not free, as it may not be just after earlier work.
  let tries = 0;
  while (await isQueued(16)) assert(++tries < 100, "a brief run is always queued");
});

deviceTest("run sees what training does to the weights, and only a training step changes statistics", async () => {
  using net = await loadOnnx(convNet());
  const { x, labels } = images(16), optimizer = gb.adam({ lr: 0.05 });
  const before = (await net.run({ x })).y,
    initial = Object.fromEntries(Object.entries(net.weights()).map(([k, w]) => [k, w.detach()]));
  const step = gb.jit((training: boolean) =>
    optimizer.minimize(() => gb.crossEntropy(net.apply({ x }, { training }).y, labels))
  );
  const first = step(false).item();
  assertClose(net.weights().mean, initial.mean, 0);
  for (let i = 0; i < 20; i++) step(true);
  assert(step(true).item() < 0.6 * first);
  assert(net.weights().mean.sub(initial.mean).abs().min().item() > 0);
  assertClose((await net.run({ x })).y, net.apply({ x }).y, 1e-5);
  net.loadWeights(initial);
  assertClose((await net.run({ x })).y, before, 0);
});

test("Dropout drops only in training", async () => {
  using net = await loadOnnx(
    model([node("Dropout", ["x", "ratio"], "y")], { initializers: [floats("ratio", [], [0.75])] }),
  );
  const x = gb.ones([400]);
  assertEquals((await net.run({ x })).y.min().item(), 1);
  assertEquals(new Set(net.apply({ x }, { training: true }).y.data("f32")), new Set([0, 4]));
});

test("loadWeights changes nothing unless all that it is given fits", async () => {
  using net = await loadOnnx(convNet());
  const shift = net.weights().shift.data();
  assertFails(
    () => net.loadWeights({ shift: gb.zeros([3]), head: gb.zeros([3, 2]) }),
    "shape_mismatch",
    /"head" has shape \[2, 3\]/,
  );
  assertFails(
    () => net.loadWeights({ shift: gb.zeros([3]), tail: gb.zeros([3]) }),
    "invalid_argument",
    /no weight "tail"/,
  );
  assertEquals(net.weights().shift.data(), shift);
});

deviceTest("in a model it is trained, saved and loaded, even if its file fixes the batch", async () => {
  using folder = scratch();
  const net = await loadOnnx(convNet(1)), { x, labels } = images(16), input = gb.input({ shape: [2, 4, 4] });
  const kernel = net.weights().first.detach();
  using tuned = gb.model({ inputs: input, outputs: gb.layers.dense({ units: 2 }).apply(net.apply({ x: input }).y) });
  tuned.compile({ optimizer: gb.adam({ lr: 0.05 }), loss: "sparseCategoricalCrossentropy" });
  const { loss } = await tuned.fit(x, labels, { epochs: 8, batchSize: 8, verbose: false });
  assert(loss[7] < loss[0] / 2 && net.weights().first.sub(kernel).abs().max().item() > 0);
  await tuned.save(folder.file("tuned.safetensors"));
  using again = await gb.loadModel(folder.file("tuned.safetensors"));
  assertClose(await again.predict(x), await tuned.predict(x), 0);
});

test("weights that were frozen before they joined a model thaw with it, and statistics do not", async () => {
  const net = await loadOnnx(convNet()), input = gb.input({ shape: [2, 4, 4] });
  const trained = () => Object.values(net.weights()).map((weight) => weight.requiresGrad), atFirst = trained();
  for (const weight of Object.values(net.weights())) weight.requiresGrad = false;
  using tuned = gb.model({ inputs: input, outputs: net.apply({ x: input }).y });
  assert(!trained().includes(true));
  tuned.trainable = true;
  assertEquals(trained(), atFirst);
});

vulkanTest("it follows a model that moves it to another device", async () => {
  const net = await loadOnnx(convNet(), { device: "cpu" }), { x } = images(2), input = gb.input({ shape: [2, 4, 4] });
  const before = (await net.run({ x })).y;
  using moved = gb.model({ inputs: input, outputs: net.apply({ x: input }).y });
  moved.compile({ optimizer: "sgd", loss: "mse", device: "vulkan" });
  assertEquals(net.device, moved.device);
  assertClose((await net.run({ x })).y, before, 1e-5);
  assertClose(await moved.predict(x), before, 1e-5);
});

const fixedAt = (batch: number, nodes, initializers = []) =>
  loadOnnx(model(nodes, { inputs: [value("x", [batch, 3])], outputs: [value("y", [batch, 3])], initializers }));

deviceTest("a batch size that is written into the nodes never mixes rows", async () => {
  using net = await fixedAt(1, [
    node("Reshape", ["x", "flat"], "a"),
    node("Softmax", ["a"], "b"),
    node("Reshape", ["b", "rows"], "y"),
  ], [int64s("flat", [1, -1]), int64s("rows", [-1, 3])]);
  const x = gb.tensor([[0, 0, 0], [0, Math.LN2, 0]]);
  assertClose(net.apply({ x }).y, [1 / 3, 1 / 3, 1 / 3, 0.25, 0.5, 0.25]);
  assertEquals(gb.jit((x) => net.apply({ x })).explain(x).kernels.map(({ op }) => op), ["softmax"]);
});

test("an atan2 whose numbers are vectors of one gives π on the negative axis", async () => {
  const nodes = [
    node("Mul", ["x", "nought"], "height"),
    node("Abs", ["height"], "up"),
    node("Div", ["up", "x"], "slope"),
    node("Atan", ["slope"], "angle"),
    node("Greater", ["up", "zero"], "isAbove"),
    node("Less", ["x", "zero"], "isLeft"),
    node("Add", ["angle", "pi"], "above"),
    node("Sub", ["angle", "pi"], "below"),
    node("Where", ["isAbove", "above", "below"], "left"),
    node("Where", ["isLeft", "left", "angle"], "y"),
  ];
  const initializers = [floats("nought", [], [0]), floats("zero", [1], [0]), floats("pi", [1], [Math.PI])];
  assertClose(await runOnce(model(nodes, { initializers }), [-1, 1, 0]), [Math.PI, 0, 0]);
});

test("each row is quantised by its own range", async () => {
  using net = await fixedAt(1, [
    node("DynamicQuantizeLinear", ["x"], ["q", "scale", "zero"]),
    node("DequantizeLinear", ["q", "scale", "zero"], "y"),
  ]);
  assertClose(net.apply({ x: [[0, 1, 255], [0, 1000, 255000]] }).y, [0, 1, 255, 0, 1000, 255000]);
});

test("rows that do not fill whole batches are an error, if a node may mix them", async () => {
  using mixing = await fixedAt(2, [node("Softmax", ["x"], "y", { axis: 0 })]);
  assertFails(() => mixing.apply({ x: gb.ones([3, 3]) }), "shape_mismatch", /only works for a batch of 2, not 3/);
  using apart = await fixedAt(2, [node("Softmax", ["x"], "y", { axis: 1 })]);
  assertClose(apart.apply({ x: gb.ones([3, 3]) }).y, Array(9).fill(1 / 3));
});

test("random graphs that are fixed at one row give each of several rows its own answer", async () => {
  const next = seededUniform("rows"), pick = (items) => items[Math.floor(next() * items.length)];
  const lists = {
    flat: [1, -1],
    column: [-1, 1],
    all: [-1],
    pairs: [-1, 2],
    two: [2, -1],
    zero: [0],
    one: [1],
    last: [-1],
  };
  const initializers = [...Object.entries(lists).map(([name, list]) => int64s(name, list)), waves("w", [2, 2])];
  const axis = () => pick([0, 0, 1, -1, -2]), axes = () => pick(["zero", "one", "last"]);
  const kinds = [
    (a, _, y) => node("Reshape", [a, pick(["flat", "column", "all", "pairs", "two"])], y),
    (a, _, y) => node(pick(["Softmax", "Flatten", "LpNormalization"]), [a], y, { axis: axis() }),
    (a, _, y) => node(pick(["ReduceMean", "ReduceMax"]), [a, pick([axes(), ""])], y, { keepdims: pick([0, 1]) }),
    (a, _, y) => node(pick(["Squeeze", "Unsqueeze", "CumSum"]), [a, axes()], y),
    (a, _, y) => node("Transpose", [a], y),
    (a, _, y) => node("Slice", [a, "zero", "one", axes()], y),
    (a, _, y) => node("Gather", [a, "zero"], y, { axis: axis() }),
    (a, b, y) => node(pick(["Add", "Mul", "MatMul", "Gemm"]), pick([[a, b], [a, "w"], ["w", a]]), y),
    (a, b, y) => node("Concat", [a, pick([b, "w"])], y, { axis: axis() }),
  ];
  const x = gb.randn([2, 2, 2]), rows = gb.split(x, [1, 1]), inputs = [value("x", [1, 2, 2])];
  for (let graph = 0; graph < 60; graph++) {
    const nodes = [], names = ["x"];
    while (nodes.length < 6) {
      const name = `v${nodes.length}`, last = pick(kinds)(names.at(-1), pick(names), name);
      using net = await loadOnnx(model([...nodes, last], { opset: 18, inputs, outputs: [value(name)], initializers }));
      const alone = await Promise.all(rows.map((row) => net.run({ x: row }))).catch(() => undefined);
      // The node does not suit its inputs.
      if (!alone) continue;
      nodes.push(last);
      names.push(name);
      assertClose(
        net.apply({ x })[name],
        alone.flatMap((outputs) => flat(outputs[name])),
        1e-5,
        JSON.stringify(nodes, (_, item) => typeof item === "bigint" ? Number(item) : item),
      );
    }
  }
});

test("padding changes no real step of a graph, or is refused", async () => {
  const through = async (type, inputs, attributes) => {
    const turn = (from, to) => node("Transpose", [from], to, { perm: [0, 2, 1] });
    const initializers = [waves("w", [2, 2, 3]), floats("twice", [3], [1, 1, 2])];
    using net = await loadOnnx(
      model([turn("x", "a"), node(type, ["a", ...inputs], "b", attributes), turn("b", "y")], { initializers }),
    );
    const steps = gb.randn([1, 5, 2]), alone = net.apply({ x: steps }).y;
    const padded = gb.withMask(gb.pad(steps, [[0, 0], [0, 3], [0, 0]]), gb.arange(8).less(5).unsqueeze(0));
    assertClose(gb.withMask(net.apply({ x: padded }).y, null).slice([], [1, alone.shape[1]]), alone, 1e-5, type);
  };
  const window = { kernel_shape: [3], pads: [1, 1], strides: [2] };
  await through("Conv", ["w"], window);
  await through("MaxPool", [], window);
  await through("AveragePool", [], window);
  await through("Softmax", [], { axis: 2 });
  await through("ReduceL2", [], { axes: [2] });
  const refused = [
    ["Conv", ["w"], { auto_pad: "SAME_UPPER", strides: [2] }],
    ["AveragePool", [], { ...window, ceil_mode: 1 }],
    ["Resize", ["", "twice"], { mode: "linear" }],
  ];
  for (const each of refused) await assertRefuses(through(...each), "unsupported", /has padding/);
});

test("trainable freezes it, in a loop and in a model", async () => {
  const net = await loadOnnx(convNet()), { x, labels } = images(8), input = gb.input({ shape: [2, 4, 4] });
  const state = () => Object.values(net.weights()).flatMap(flat), before = state(), scale = gb.param(1);
  const optimizer = gb.sgd({ lr: 0.1 });
  net.trainable = false;
  optimizer.minimize(() => gb.crossEntropy(net.apply({ x }, { training: true }).y.mul(scale), labels));
  using tuned = gb.model({ inputs: input, outputs: gb.layers.dense({ units: 2 }).apply(net.apply({ x: input }).y) });
  await tuned.compile({ loss: "sparseCategoricalCrossentropy" }).fit(x, labels, { verbose: false });
  assertEquals([net.trainable, state()], [false, before]);
  tuned.trainable = true;
  assertEquals([net.trainable, net.weights().first.requiresGrad, net.weights().mean.requiresGrad], [true, true, false]);
  assertFails(() => net.trainable = 0, "invalid_argument", /true or false/);
});

test("statistics that an exporter has merged with weights are parted from them", async () => {
  const nodes = [
    node("Identity", ["shift"], "mean"),
    node("BatchNormalization", ["x", "scale", "shift", "mean", "scale"], "y"),
  ];
  using net = await loadOnnx(model(nodes, { initializers: [floats("scale", [1], [1]), floats("shift", [1], [0])] }));
  net.apply({ x: [[1], [3]] }, { training: true });
  const weights = net.weights();
  assertEquals(Object.keys(weights), ["scale", "shift", "mean", "y.running_var"]);
  assertEquals(Object.values(weights).map((weight) => weight.requiresGrad), [true, true, false, false]);
  assertClose(gb.concat(Object.values(weights)), [1, 0, 0.2, 1.1]);
});

deviceTest("work on weights is done once, also behind a node that reads contents and inside a branch", async () => {
  const product = {
    nodes: [node("Softmax", ["w"], "shares"), node("MatMul", ["kept", "shares"], "z")],
    outputs: [value("z")],
  };
  using net = await loadOnnx(model([
    node("Softmax", ["w"], "early"),
    node("NonZero", ["x"], "places"),
    node("Gather", ["x", "places"], "found"),
    node("MatMul", ["found", "early"], "kept"),
    node("If", ["flag"], "y", { then_branch: product, else_branch: product }),
  ], { inputs: [value("x"), value("flag", [], types.bool)], initializers: [waves("w", [2, 2])] }));
  const inputs = { x: [1, 0, 2], flag: true }, kernels = net.explain(inputs).kernels.map(({ op }) => op);
  assertEquals(kernels.filter((op) => op !== "map"), ["matmul", "matmul"]);
  net.loadWeights({ w: gb.zeros([2, 2]) });
  for (let run = 0; run < 3; run++) assertClose((await net.run(inputs)).y, [1.5, 1.5]);
});

test("every method refuses a surplus argument", async () => {
  using net = await loadOnnx(convNet());
  const { x } = images(1);
  await assertRefuses(loadOnnx(convNet(), {}, "cpu"), "invalid_argument", /at most 2 arguments/);
  await assertRefuses(net.run({ x }, {}, ["y"]), "invalid_argument", /at most 2 arguments/);
  const calls = { apply: [{ x }, {}], explain: [{ x }], weights: [], loadWeights: [{}], dispose: [] };
  for (const [method, given] of Object.entries(calls)) {
    assertFails(() => net[method](...given, true), "invalid_argument", /cannot obey/);
  }
});

deviceTest("bad inputs are named, and the model works afterwards", async () => {
  using net = await loadOnnx(model([node("Gather", ["table", "ids"], "y")], {
    inputs: [value("ids", ["n"], types.i64)],
    initializers: [floats("table", [3], [5, 6, 7])],
  }));
  await assertRefuses(net.run({}), "invalid_argument", /"ids" is missing/);
  await assertRefuses(net.run({ id: [0] }), "invalid_argument", /no input "id"; the inputs are "ids"/);
  await assertRefuses(net.run({ ids: [[0]] }), "shape_mismatch", /\[1, 1\], but the model takes \[n\]/);
  await assertRefuses(net.run({ ids: gb.tensor([0.5]) }), "dtype_mismatch", /is f32, but the model takes i64/);
  await assertRefuses(net.run({ ids: [0.5] }), "invalid_argument", /not a whole number/);
  await assertRefuses(net.run({ ids: [3] }), "index_out_of_range", /3/);
  assertEquals((await net.run({ ids: gb.tensor([2, 0], { dtype: "i32" }) })).y.toArray(), [7, 5]);
});

deviceTest("a node that reads contents gives each run its own answer, and says why it cannot be jitted", async () => {
  using net = await loadOnnx(model([
    node("Relu", ["x"], "positive"),
    node("NonZero", ["positive"], "places"),
    node("Gather", ["x", "places"], "y"),
  ]));
  const runs = await Promise.all([[1, -2, 3], [-1, 2, -3], [-1, -2, -3]].map((x) => net.run({ x })));
  assertEquals(runs.map(({ y }) => y.toArray()), [[[1, 3]], [[2]], [[]]]);
  assertFails(
    () => gb.jit((x: gb.Tensor) => net.apply({ x }))(gb.ones([3])),
    "tracing",
    /NonZero node "places".*contents/,
  );
});

deviceTest("runs leave nothing behind, and dispose frees the rest, even during a run", async (device) => {
  const { x } = images(2), counts = () => ["cpu", device].map((each) => gb.memory(each).tensors);
  const before = ["cpu", device].map((each) => settledMemory(each).tensors);
  const net = await loadOnnx(convNet());
  (await net.run({ x })).y.dispose();
  const settled = counts();
  (await net.run({ x })).y.dispose();
  net.apply({ x }).y.dispose();
  assertEquals(counts(), settled);
  const last = net.run({ x });
  net.dispose();
  (await last).y.dispose();
  assertEquals(counts(), before);
  await assertRefuses(net.run({ x }), "disposed", /ONNX model/);
});

/** It looks up `ids` in a table, and then needs the contents of `shape`, so that a run takes several plans. */
const lookUpInStages = model([
  node("Gather", ["table", "ids"], "found"),
  node("NonZero", ["ids"], "places"),
  node("Gather", ["found", "places"], "kept"),
  node("Reshape", ["kept", "shape"], "y"),
], {
  inputs: [value("ids", ["n"], types.i64), value("shape", [1], types.i64)],
  initializers: [floats("table", [3], [5, 6, 7])],
});

deviceTest("a bad index fails its own run alone, however many plans a run takes", async () => {
  using net = await loadOnnx(lookUpInStages);
  const answer = (id: number) => net.run({ ids: [id], shape: [1] }).then(({ y }) => y.item(), ({ code }) => code);
  assertEquals(await Promise.all([1, 9, 2, 1].map(answer)), [6, "index_out_of_range", 7, 6]);
  const bad = answer(9);
  net.loadWeights({ table: gb.tensor([10, 20, 30]) });
  assertEquals([await bad, await answer(1)], ["index_out_of_range", 20]);
});

deviceTest("a run that fails for another reason leaves no bad index for the next to meet", async () => {
  const inputs = [value("x"), value("ids", ["n"], types.i64), value("shape", [1], types.i64)];
  using net = await loadOnnx(
    model([node("Gather", ["x", "ids"], "found"), node("Reshape", ["found", "shape"], "y")], { inputs }),
  );
  const good = { x: [4, 5], ids: [1], shape: [1] }, other = await loadOnnx(lookUpInStages);
  const runs = [net.run({ ...good, ids: [9], shape: [7] }), other.run({ ids: [9], shape: [1] }), net.run(good)];
  other.dispose();
  assertEquals((await Promise.allSettled(runs)).map(({ status }) => status), ["rejected", "rejected", "fulfilled"]);
  assertEquals((await net.run(good)).y.toArray(), [5]);
});

vulkanTest("what is worked out from a weight follows it, even past another task's bad index", async () => {
  const nodes = [node("Neg", ["w"], "a"), node("Mul", ["x", "a"], "y")], initializers = [floats("w", [1], [2])];
  using net = await loadOnnx(model(nodes, { initializers }), { device: "vulkan" });
  await net.run({ x: [1] });
  net.loadWeights({ w: gb.tensor([3]) });
  gb.zeros([2], { device: "vulkan" }).take([9]).dispose();
  await assertRefuses(net.run({ x: [1] }), "index_out_of_range", /9/);
  assertEquals((await net.run({ x: [1] })).y.toArray(), [-3]);
});

deviceTest("a shape that depends on a weight's contents follows them", async () => {
  using net = await loadOnnx(model([node("NonZero", ["w"], "places"), node("Gather", ["x", "places"], "y")], {
    initializers: [floats("w", [3], [1, 0, 1])],
  }));
  assertEquals((await net.run({ x: [4, 5, 6] })).y.toArray(), [[4, 6]]);
  net.loadWeights({ w: gb.tensor([0, 1, 0]) });
  assertEquals((await net.run({ x: [4, 5, 6] })).y.toArray(), [[5]]);
});

test("an input that would take too much memory to plan for is refused", async () => {
  const tabled = model([node("Resize", ["x", "", "", "sizes"], "y")], { initializers: [int64s("sizes", [2 ** 30])] });
  await assertRefuses(runOnce(tabled, [1]), "unsupported", /resizing an axis to more than/);
});
