import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { model, node, types, value } from "../support/onnx.ts";

test("Bernoulli gives 1 with the probability that it is given, afresh in each run", async () => {
  const nodes = [node("Bernoulli", ["x"], "y", { dtype: types.i32 })];
  using net = await loadOnnx(model(nodes, { outputs: [value("y", undefined, types.i32)] }));
  gb.seed(1);
  const x = gb.tensor([0, 0.2, 1]).broadcastTo([4000, 3]), { y } = await net.run({ x });
  const [never, sometimes, always] = y.sum(0).toArray() as number[];
  assertEquals([y.dtype, Number(never), Number(always)], ["i32", 0, 4000]);
  assert(Math.abs(Number(sometimes) - 800) < 100);
  assert((await net.run({ x })).y.notEqual(y).any().item());
});
