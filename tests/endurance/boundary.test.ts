import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { seededUniform } from "../../src/testing/case.ts";
import { assertFails } from "../support/close.ts";
import { testDevices } from "../support/devices.ts";
import { deviceTest } from "../support/each_device.ts";
import { fuzzAbi } from "./abi_fuzz.ts";

deviceTest("corrupted graphs, handles and sizes are refused or run, and never crash", (device) => {
  fuzzAbi(device, device === "cpu" ? 10_000 : 150);
});

deviceTest("a tensor too large for the device is refused, and the device works afterwards", (device) => {
  const size = 2 ** 31 - 1;
  const copies = Math.ceil(gb.devices().find(({ id }) => id === device).memory / (8 * size)) + 1;
  const tooMany = gb.jit(() => Array.from({ length: copies }, () => gb.ones([size], { dtype: "i64" })));
  assertFails(tooMany, "out_of_memory", /cannot allocate/);
  assertEquals(gb.ones([3]).sum().item(), 3);
});

/** Arguments of every wrong kind, and some right ones, so that the checks behind the first are reached. */
function oddities() {
  const disposed = gb.ones([2, 3]);
  disposed.dispose();
  const tensors = [[], [0], [3], [2, 3], [3, 2], [1, 2, 3], [1, 2, 3, 2], [2, 2, 2, 2]].map((shape) => gb.ones(shape));
  tensors.push(...["i32", "bool", "f16", "i64"].map((dtype) => gb.ones([2, 3], { dtype })), disposed);
  const elsewhere = testDevices.includes("vulkan") ? [gb.ones([5, 7], { device: "vulkan" })] : [];
  const values = [
    undefined,
    null,
    NaN,
    -1,
    0,
    1,
    2,
    0.5,
    1e12,
    -Infinity,
    "f32",
    "",
    true,
    3n,
    Symbol(),
    () => 1,
    new Map([[1, 2]]),
    new Date(0),
  ];
  const lists = [
    [],
    [1],
    [2, 3],
    [-1, -1],
    [NaN],
    [[1, 2], [3]],
    [[0, 1], [1, 0]],
    Array(2),
    ["a"],
    [null],
    tensors.slice(2, 4),
    Float32Array.of(1),
  ];
  const keys = [
    "dtype",
    "device",
    "shape",
    "axis",
    "start",
    "stride",
    "padding",
    "groups",
    "poolSize",
    "weight",
    "mask",
    "lr",
    "eps",
    "reduction",
    "keepDims",
  ];
  const options = keys.flatMap((key) =>
    [null, -1, "x", 2, [2], tensors[2], disposed].map((value) => ({ [key]: value }))
  );
  return { tensors: [...tensors, ...elsewhere], others: [...values, ...lists, {}], options };
}

test("every public function meets wrong arguments with a GabbroError, and works afterwards", async () => {
  const next = seededUniform("arguments");
  const pick = (items) => items[Math.floor(next() * items.length)];
  const changesTheProcess = /^(set[A-Z]|seed$|save|GabbroError$)/;
  const methods = Object.entries(Object.getOwnPropertyDescriptors(gb.Tensor.prototype))
    .filter(([name, { value }]) => value && !["constructor", "dispose", "leaveTape", "freeIfUnused"].includes(name))
    .map(([name, { value }]) => [`Tensor.${name}`, (...args) => value.apply(gb.ones([2, 3]), args)]);
  const optimizer = gb.adam();
  const functions = [
    ...Object.entries({ ...gb, ...gb.layers, ...gb.callbacks }).filter(([name, fn]) =>
      typeof fn === "function" && !changesTheProcess.test(name)
    ),
    ...methods,
    ...["step", "minimize", "state", "loadState"].map((name) => [`optimizer.${name}`, optimizer[name].bind(optimizer)]),
  ];
  const { tensors, others, options } = oddities();
  const escaped = new Map();
  for (const [name, fn] of functions) {
    const isClass = /^[A-Z]\w*$/.test(name);
    for (let round = 0; round < 150; round++) {
      const args = Array.from(
        { length: Math.floor(next() * 5) },
        (_, i) => pick(pick([tensors, others, i < 2 ? tensors : options])),
      );
      // One tensor alone on Vulkan would compile a shader for each call; beside a CPU one it must be refused.
      if (args[0]?.device?.startsWith?.("vulkan")) continue;
      try {
        await (isClass ? new fn(...args) : fn(...args));
      } catch (error) {
        if (!(error instanceof gb.GabbroError) || error.code === "invalid_graph") escaped.set(name, `${error}`);
      }
    }
  }
  assertEquals([...escaped].map((entry) => entry.join(": ")).join("\n"), "");
  assert(functions.length > 150 && gb.ones([3]).sum().item() === 3);
});
