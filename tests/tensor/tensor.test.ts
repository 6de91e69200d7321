import { test } from "node:test";
import { inspect } from "node:util";
import { assert, assertEquals, assertMatch, assertStrictEquals, assertStringIncludes, assertThrows } from "@std/assert";
import * as gb from "gabbro";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { vulkanTest } from "../support/devices.ts";
import { deviceTest } from "../support/each_device.ts";
import { settledMemory } from "../support/memory.ts";

test("tensors and parameters start as f32 on the CPU, and the setters return what was there", () => {
  for (const x of [gb.tensor([1]), gb.param([1]), gb.zeros([1]), gb.tensor(new Float64Array(1))]) {
    assertEquals([x.dtype, x.device], ["f32", "cpu"]);
  }
  assertEquals([gb.setDefaultDtype("bf16"), gb.setDefaultDtype("f32"), gb.setDefaultDevice("cpu")], [
    "f32",
    "bf16",
    "cpu",
  ]);
  assertFails(() => gb.setDefaultDevice("cuda"), "invalid_argument", /unknown device "cuda"/);
  assertFails(() => gb.setDefaultDevice("vulkan:31"), "no_device", /no device "vulkan:31"/);
  assert(gb.devices().find(({ id }) => id === gb.zeros([], { device: "auto" }).device)?.kind !== "software");
});

deviceTest("each dtype reads back what was put in, as a copy", async (device) => {
  const arrays = {
    f32: Float32Array.of(1.5, -0, NaN),
    i32: Int32Array.of(-(2 ** 31), 2 ** 31 - 1, 3),
    i64: BigInt64Array.of(-(2n ** 63n), 2n ** 53n + 1n, 3n),
    i8: Int8Array.of(-128, 127, 3),
    u8: Uint8Array.of(0, 255, 3),
  };
  for (const [dtype, array] of Object.entries(arrays)) {
    const source = array.slice();
    const x = gb.tensor(source);
    source.reverse();
    assertEquals([x.dtype, x.device, x.data(), await x.read()], [dtype, device, array, array]);
  }
  assertEquals(gb.tensor([true, false]).data(), Uint8Array.of(1, 0));
  assertEquals(
    gb.tensor([1.0009765625, 65520, 1e-8], { dtype: "f16" }).data(),
    Float32Array.of(1.0009765625, Infinity, 0),
  );
  assertEquals(gb.tensor([257, 259, 1e38], { dtype: "bf16" }).data().slice(0, 2), Float32Array.of(256, 260));
  assertEquals(gb.tensor(Float16Array.of(0.5)).dtype, "f16");
  assertEquals(gb.tensor([1.9, -1.9]).data("i32"), Int32Array.of(1, -1));
  assertEquals(gb.tensor(Uint32Array.of(2 ** 32 - 1)).item(), 2 ** 32 - 1);
  assertEquals(gb.tensor([Float32Array.of(1, 2), Float32Array.of(3, 4)]).toArray(), [[1, 2], [3, 4]]);
  assertEquals(gb.tensor(Float32Array.of(9, 1, 2).subarray(1)).toArray(), [1, 2]);
  assertFails(() => gb.tensor(arrays.i64).toArray(), "invalid_argument", /too large to be exact/);
});

test("rows may be typed arrays and lists of any kind, side by side", () => {
  const rows = [Float32Array.of(1, 2), Float64Array.of(0.1, 1e300), [true, 5n], BigInt64Array.of(6n, 7n), [8, 9]];
  assertEquals(gb.tensor(rows).data(), Float32Array.of(1, 2, 0.1, Infinity, 1, 5, 6, 7, 8, 9));
  assertEquals(gb.tensor([Int8Array.of(1, -2), Uint8Array.of(3, 4)]).data(), Int8Array.of(1, -2, 3, 4));
  assertFails(() => gb.tensor([Int8Array.of(1), Uint8Array.of(200)]), "invalid_argument", /\[1, 0\] is 200/);
  assertFails(() => gb.tensor([[1, 2], Array(2).fill(3, 0, 1)]), "invalid_argument", /\[1, 1\] is undefined/);
});

test("values that do not make a tensor are refused by place", () => {
  assertFails(() => gb.tensor([[1, 2], [3]]), "shape_mismatch", /ragged: the value at \[1\] has length 1/);
  assertFails(() => gb.tensor([[1, "2"]]), "invalid_argument", /at \[0, 1\] is "2"/);
  assertFails(() => gb.tensor([1, 2, 3], { shape: [2, 2] }), "shape_mismatch", /3 values/);
  assertFails(() => gb.tensor([256], { dtype: "u8" }), "invalid_argument", /u8 cannot hold/);
  assertFails(() => gb.tensor([1], { dType: "f32" }), "invalid_argument", /unknown option "dType"/);
  assertFails(() => gb.zeros(Array(9).fill(1)), "invalid_argument", /more than 8 axes/);
  assertFails(() => gb.zeros([1e6, 1e6]), "invalid_argument", /too large/);
  assertFails(
    () => gb.matmul(gb.zeros([32, 784]), gb.zeros([128, 10])),
    "shape_mismatch",
    /^matmul: .*inner sizes 784 and 128 differ/,
  );
  assertFails(() => gb.mse(gb.zeros([4, 1]), gb.zeros([4])), "shape_mismatch", /\[4, 1\].*\[4\]/);
});

test("dtypes promote as in PyTorch", () => {
  const of = (dtype, shape = [1]) => gb.ones(shape, { dtype });
  const pairs = [
    [of("f16"), of("bf16"), "f32"],
    [of("f16"), of("i64"), "f16"],
    [of("u8"), of("i8"), "i32"],
    [of("bool"), of("u8"), "u8"],
    [of("i32"), of("i64"), "i64"],
    [of("f16"), of("f32", []), "f16"],
    [of("i32"), of("f16", []), "f16"],
    [of("u8"), 2, "u8"],
    [of("i32"), 0.5, "f32"],
    [of("bf16"), 0.5, "bf16"],
    [of("bool"), 2, "i32"],
  ];
  assertEquals(pairs.map(([a, b]) => gb.mul(a, b).dtype), pairs.map((pair) => pair[2]));
  assertEquals(gb.tensor([200], { dtype: "u8" }).less(300).item(), 1);
  assertEquals(gb.tensor([0.1], { dtype: "f16" }).equal(0.1).item(), 1);
  assertEquals(gb.tensor([2 ** -10], { dtype: "f16" }).mul(65536).item(), 64);
  assertEquals([gb.arange(3), gb.arange(5, 0, -2), gb.arange(0, 1, 0.5)].map((x) => [x.dtype, ...flat(x)]), [
    ["i32", 0, 1, 2],
    ["i32", 5, 3, 1],
    ["f32", 0, 0.5],
  ]);
});

deviceTest("under a 16-bit default, tensors carry that dtype in 16 bits and stay near f32", () => {
  const compute = () => {
    gb.seed(3);
    const w = gb.param(gb.randn([64, 8]).mul(0.1));
    return [w, gb.randn([4, 64]).matmul(w).tanh()];
  };
  const [, exact] = compute();
  for (const dtype of ["f16", "bf16"]) {
    gb.setDefaultDtype(dtype);
    try {
      const [w, y] = compute();
      assertEquals([w.dtype, y.dtype], [dtype, dtype]);
      assertClose(y, exact, 1e-2);
      const before = settledMemory().bytes;
      using _stored = gb.tensor(Array(1000).fill(1));
      assertEquals(gb.memory().bytes - before, 2000);
    } finally {
      gb.setDefaultDtype("f32");
    }
  }
});

deviceTest("a view keeps its contents when its source is assigned", () => {
  const w = gb.tensor([[1, 2], [3, 4]]);
  const row = w.slice([1]), whole = w.detach();
  w.assign(w.transpose());
  row.assign([[7, 8]]);
  assertEquals([w, whole, row].map(flat), [[1, 3, 2, 4], [1, 2, 3, 4], [7, 8]]);
  assertEquals(flat(w.assign(gb.arange(4, { device: "cpu" }).reshape([2, 2]))), [0, 1, 2, 3]);
  assertFails(() => w.assign([1, 2]), "shape_mismatch");
});

deviceTest("read gives the contents as they were at the call", async () => {
  const x = gb.tensor([1, 2, 3]);
  const reading = x.read();
  x.assign([4, 5, 6]).dispose();
  assertEquals(await reading, Float32Array.of(1, 2, 3));
});

vulkanTest("to copies between devices, differentiably, and two devices in one op is an error", () => {
  const x = gb.param([1, 2, 3]);
  const onGpu = x.to("vulkan");
  assertMatch(onGpu.device, /^vulkan:\d+$/);
  assertStrictEquals(onGpu.to("vulkan"), onGpu);
  assertStrictEquals(onGpu.cast("f32"), onGpu);
  assertEquals([onGpu.to("cpu").device, flat(onGpu.flip(0).to("cpu"))], ["cpu", [3, 2, 1]]);
  assertFails(() => x.add(onGpu), "device_mismatch", /cpu.*vulkan:\d/);
  const gradient = () => gb.backward(gb.withGradTape(() => x.square().to("vulkan").mul(onGpu).to("cpu").sum())).get(x);
  for (const found of [gradient(), gb.jit(gradient)()]) assertEquals([found.device, flat(found)], ["cpu", [2, 8, 18]]);
});

deviceTest("a tensor prints its shape, dtype, device and corners", (device) => {
  assertEquals(
    inspect(gb.tensor([[1, -2.5], [30, 1 / 3]])),
    `Tensor [2, 2] f32 on ${device}\n[[      1,    -2.5],\n [     30, 0.33333]]`,
  );
  assertEquals(String(gb.param([1e-9])), `Tensor [1] f32 on ${device}, requiresGrad: [1e-9]`);
  assertStringIncludes(inspect(gb.arange(1000)), "[  0,   1,   2, …, 997, 998, 999]");
  assert(inspect(gb.zeros([9, 9, 9, 9, 9])).split("\n").length < 120);
  const html = gb.arange(10_000).reshape([100, 100])[Symbol.for("Jupyter.display")]()["text/html"];
  assertMatch(html, /<table.*<td>0<\/td>.*⋮.*<td>9999<\/td><\/tr><\/table>$/);
  const gone = gb.ones([2]);
  gone.dispose();
  assertStringIncludes(inspect(gone), "disposed");
});

test("a fraction is not dropped because the first value was an integer", () => {
  for (const values of [[1n, 2.5], [Uint8Array.of(1), Float32Array.of(2.5)]]) {
    assertFails(() => gb.tensor(values), "invalid_argument", /2.5 among integers/);
    assertEquals(flat(gb.tensor(values, { dtype: "f32" })), [1, 2.5]);
  }
});

test("toArray refuses what would overflow JavaScript's heap", () => {
  assertFails(() => gb.zeros([2 ** 31 - 1, 0]).toArray(), "out_of_memory", /use data\(\)/);
  assertFails(() => gb.ones([1]).broadcastTo([2 ** 30]).toArray(), "out_of_memory", /use data\(\)/);
  assertEquals(gb.ones([2000, 1000]).toArray()[1999][999], 1);
});

test("a tensor's shape cannot be changed, and is never the caller's array", () => {
  const shape = [2, 3], x = gb.ones([6]);
  const made = [gb.zeros(shape), gb.rand(shape), gb.tensor(x, { shape }), x.reshape(shape), x.sum().broadcastTo(shape)];
  shape.reverse();
  for (const each of made) {
    assertThrows(() => each.shape.reverse(), TypeError);
    assertEquals(each.add(1).shape, [2, 3]);
  }
});
