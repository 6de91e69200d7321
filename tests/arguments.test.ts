// No export and no method ignores an argument.

import { test } from "node:test";
import { assertEquals } from "@std/assert";
import { assertFails, flat } from "./support/close.ts";
import * as gb from "gabbro";
import { join } from "gabbro/distributed";
import * as llm from "gabbro/llm";
import * as onnx from "gabbro/onnx";
import * as testing from "gabbro/testing";

const isClass = (value) => /^class\b/.test(Function.prototype.toString.call(value));

/** The functions among these that do not refuse eight arguments for their number. */
async function careless(prefix, owner, names) {
  const found = [];
  for (const name of names) {
    if (typeof owner[name] !== "function" || isClass(owner[name])) continue;
    const message = await Promise.try(() => owner[name](...Array(8).fill(1))).then(() => "", (error) => error.message);
    if (!/it takes (no|at most \d) argument/.test(message)) found.push(prefix + name);
  }
  return found;
}

test("every exported function refuses a surplus argument", async () => {
  const modules = {
    "": gb,
    "layers.": gb.layers,
    "callbacks.": gb.callbacks,
    "distributed.": { join },
    "llm.": llm,
    "onnx.": onnx,
    "testing.": testing,
  };
  const found = [];
  for (const [prefix, module] of Object.entries(modules)) {
    found.push(...await careless(prefix, module, Object.keys(module)));
  }
  // It takes as many operands as its equation names.
  assertEquals(found, ["einsum"]);
  assertFails(() => gb.einsum("i", gb.ones([1]), gb.ones([1])), "shape_mismatch", /names 1 operand/);
});

test("every public method refuses a surplus argument", async () => {
  const model = gb.sequential([gb.layers.dense({ units: 1, inputShape: [1] })]).compile({ loss: "mse", device: "cpu" });
  const history = await model.fit([[1]], [1], { verbose: false }), step = gb.jit((x) => x.neg());
  const ofLayers = ["apply", "weights", "loadWeights", "losses", "save", "summary", "to", "dispose"];
  const ofModels = ["compile", "fit", "evaluate", "predict", "layer", "outputOf"];
  const ofTensors = Object.entries(Object.getOwnPropertyDescriptors(gb.Tensor.prototype))
    .flatMap(([name, { value }]) => value && !["leaveTape", "freeIfUnused"].includes(name) ? [name] : []);
  const owners = [
    ["Tensor.", gb.ones([1]), ofTensors],
    ["Model.", model, [...ofModels, ...ofLayers]],
    ["Layer.", gb.layers.normalization(), ["adapt", ...ofLayers]],
    ["Optimizer.", gb.adam(), ["step", "minimize", "state", "loadState"]],
    ["Group.", await join(), ["allReduce", "broadcast", "allGather", "barrier"]],
    ["History.", history, ["plot"]],
    ["Plot.", history.plot(), ["save"]],
    ["Explanation.", step.explain(gb.ones([1])), ["chromeTrace"]],
    ["jit.", step, ["dispose"]],
    ["Vjp.", gb.vjp(gb.neg, gb.ones([1])), ["pullback"]],
  ];
  const found = [];
  for (const [prefix, owner, names] of owners) found.push(...await careless(prefix, owner, names));
  assertEquals(found, []);
});

test("an op can still be an array's callback, unless it would take the index for an argument", () => {
  const xs = [gb.tensor([-1, 2]), gb.tensor([3, -4])];
  assertEquals([xs.map(gb.relu).map(flat), flat(xs.reduce(gb.add))], [[[0, 2], [3, 0]], [2, -2]]);
  assertFails(() => xs.map(gb.leakyRelu), "invalid_argument", /^leakyRelu: it takes at most 2 arguments/);
  assertFails(() => gb.matmul(xs[0], xs[1], false, true), "invalid_argument", /cannot obey false/);
  assertFails(() => xs[0].reshape(2, 1), "invalid_argument", /if \[2, 1\] is one list, pass it as an array/);
  assertFails(() => gb.dropout(xs[0], 0.5, { training: false }), "invalid_argument", /^dropout: /);
  assertEquals(flat(xs[0].relu(undefined)), [0, 2]);
});

test("JavaScript's operators refuse a tensor, and a template prints it", () => {
  const loss = gb.tensor(2);
  for (
    const use of [() => loss > 1, () => loss * 2, () => 1 + loss, () => loss == 2, () => Math.exp(loss), () => +loss]
  ) {
    assertFails(use, "invalid_argument", /item\(\)/);
  }
  assertEquals([`${loss}`, String(loss)], Array(2).fill("Tensor [] f32 on cpu: 2"));
});

test("JSON has a tensor's values", async () => {
  const response = Response.json({ loss: gb.tensor(2), rows: gb.tensor([[1, 2], [3, 4]]).transpose() });
  assertEquals(await response.json(), { loss: 2, rows: [[1, 3], [2, 4]] });
});
