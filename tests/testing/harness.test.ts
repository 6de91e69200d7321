import { test } from "node:test";
import { assert, assertEquals, assertMatch } from "@std/assert";
import { isFailure, testAdamwSteps, testBackendOps } from "gabbro/testing";
import { primitive } from "../../src/graph/dispatch.ts";
import { Trace } from "../../src/graph/trace.ts";
import { OpcodeCode, PrimitiveCode, ReductionCode } from "../../src/native/table.generated.ts";
import { drawInputs, forward, normal } from "../../src/testing/case.ts";
import { cases } from "../../src/testing/cases/mod.ts";
import { compare } from "../../src/testing/compare.ts";
import { vulkanTest } from "../support/devices.ts";
import { deviceTest } from "../support/each_device.ts";
import * as gb from "gabbro";

test("the CPU against itself gives exactly 0 for every case, and leaves the random stream alone", async () => {
  const state = gb.randomState();
  const rows = await testBackendOps("cpu");
  assertEquals(rows, cases.map(({ name }) => ({ op: name, nmse: 0, note: null })));
  assertEquals([new Set(rows.map(({ op }) => op)).size, gb.randomState()], [rows.length, state]);
});

vulkanTest("Vulkan runs every case, and agrees with the CPU", async () => {
  assertEquals((await testBackendOps("vulkan")).filter((row) => isFailure(row) || row.nmse === null), []);
});

deviceTest("AdamW steps of one plan agree with the CPU", async (device) => {
  const rows = await testAdamwSteps(device);
  assert(rows.length >= 10 && new Set(rows.map(({ wCpu }) => wCpu)).size === rows.length);
  assertEquals(rows.filter(({ absDiff }) => !(absDiff <= 1e-4)), []);
});

test("a filter keeps the cases whose name contains it", async () => {
  const names = (await testBackendOps("cpu", { filter: "rel_pos_bias" })).map(({ op }) => op);
  assertEquals(names, ["rel_pos_bias", "rel_pos_bias_rect", "rel_pos_bias_botnet"]);
});

test("the cases that users rely on by name exist", () => {
  const products = [
    "",
    "_batched",
    "_broadcast",
    "_f16",
    "_large",
    "_unaligned",
    "_noncont",
    "_id",
    "_id_vec",
    "_vec_p021",
    "_vec_nc",
  ];
  const others = [
    "add",
    "mul_broadcast",
    "relu",
    "soft_max",
    "permute_cont",
    "im2col_1d",
    "conv_2d",
    "batch_norm_infer",
    "batch_norm_train",
  ];
  assertEquals(
    [...products.map((kind) => `mul_mat${kind}`), ...others].filter((name) =>
      !cases.some((each) => each.name === name)
    ),
    [],
  );
});

test("every primitive, reduction and opcode has a case", () => {
  const seen = new Set(["opcode result", "opcode narrow"]); // Fusion adds these two.
  const named = (table, code) => Object.keys(table).find((name) => table[name] === code);
  for (const each of cases) {
    const trace = new Trace();
    gb.scope(() => {
      const inputs = drawInputs(each);
      trace.record(() => each.run(...inputs));
    });
    for (const { primitive, attributes } of trace.nodes) {
      seen.add(primitive);
      if (primitive === "reduce") seen.add(`reduce ${attributes.kind}`);
      for (let i = 1; primitive === "map" && i < attributes.instructions.length; i += 4) {
        seen.add(`opcode ${named(OpcodeCode, attributes.instructions[i] & 0xff)}`);
      }
    }
  }
  const all = [[PrimitiveCode, ""], [ReductionCode, "reduce "], [OpcodeCode, "opcode "]]
    .flatMap(([table, prefix]) => Object.keys(table).map((name) => prefix + name));
  assertEquals(all.filter((name) => !seen.has(name)), []);
});

deviceTest("the harness catches planted faults", (device) => {
  const honest = forward("planted", [normal([64])], (x) => x.exp());
  const planted = (run) => compare(honest, device, { ...honest, run });
  assert(!isFailure(planted(honest.run)));
  assert(isFailure(planted((x) => x.exp().mul(1.002))));

  const drift = gb.zeros([]);
  const fromSecondRun = planted((x) => {
    const y = x.exp().add(drift);
    drift.assign(1);
    return y;
  });
  assert(isFailure(fromSecondRun) && fromSecondRun.nmse !== null);

  // Both halves go to the first half, so the second is never written.
  const half = { shape: [32], strides: [1], start: 0 };
  const unwritten = planted((x) =>
    primitive("planted", "assemble", gb.split(x.exp(), [32, 32]), { count: 64, places: [half, half] }, [64], "f32")
  );
  assertMatch(unwritten.note, /run 1, result 0: element 32 is NaN/);
  assert(isFailure(compare(forward("nan_on_both_sides", [normal([4])], (x) => x.sub(9).log()), device)));
});
