import { Buffer } from "node:buffer";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { assert, assertEquals, assertMatch } from "@std/assert";
import * as gb from "gabbro";
import { libraryPath } from "../../src/native/locate.ts";
import { vulkanTest } from "../support/devices.ts";
import { mustRun, scriptCommand, temporaryFolder } from "../support/subprocess.ts";

const device = "vulkan";

/** Settings are read once, so each needs a process of its own. */
async function output(program, env) {
  const { stdout, stderr } = await mustRun(scriptCommand(new URL(`programs/${program}.ts`, import.meta.url)), {
    env: { GABBRO_LIBRARY: libraryPath(), ...env },
  });
  assert(!stderr.includes("Vulkan validation:"), stderr);
  return stdout.trim();
}

vulkanTest("a tensor past the limits on workgroups and buffer ranges is written whole", async () => {
  const found = JSON.parse(await output("large", { GABBRO_VULKAN_LIMITS: "minimum" }));
  assertEquals(found, { ends: [0, 35_651_586], unitSteps: 35_651_586, neighbours: [0, 0, 0, 0] });
});

vulkanTest("exact arithmetic stays exact without a fused fma or the driver's f16 subnormals", async () => {
  const wrong = JSON.parse(await output("arithmetic", { GABBRO_VULKAN_LIMITS: "minimum" }));
  assertEquals(wrong, { quotients: [0, 0, 0], roots: 0, halves: 0 });
});

vulkanTest("the SPIR-V that MoltenVK gets gives the same bits", async () => {
  // Every opcode, and each shader that has a `precise` sum or divides by a multiplication in a loop.
  const CASES =
    "^(special_values_.*|sin_cos_large|small_arguments|pow|arithmetic_i64|fused_chain_as_f16|rank_8|cumsum|" +
    "scatter_add|soft_max|layer_norm|sum_all|mul_mat_epilogue|conv_2d_strided|avg_pool_2d|attention_float_mask|" +
    "dequantize)$";
  // Apple's GPUs take the cautious route for quotients and roots, as the minimum limits do.
  const env = { CASES, GABBRO_VULKAN_LIMITS: "minimum" };
  const usual = JSON.parse(await output("digests", { ...env, GABBRO_VULKAN_AS_MOLTENVK: "0" }));
  assertEquals(Object.keys(usual).length, 18);
  assertEquals(JSON.parse(await output("digests", { ...env, GABBRO_VULKAN_AS_MOLTENVK: "1" })), usual);
});

vulkanTest("f16 products and attention agree with the CPU on cooperative matrices, where there are any", async () => {
  const errors = JSON.parse(await output("matrices", { GABBRO_VULKAN_LIMITS: "maximum" }));
  for (const name of ["matmul", "experts", "attention", "stored"]) {
    assert(errors[name] !== null && errors[name] < 1e-5, `${name}: ${errors[name]}`);
  }
});

vulkanTest("lavapipe's matrices are left unused in subgroups of 16, where its compiler would crash", async () => {
  assertEquals(await output("half_product", { GABBRO_VULKAN_LIMITS: "maximum", LP_NATIVE_VECTOR_WIDTH: "512" }), "64");
});

vulkanTest("quantised products on cooperative matrices lose no row or column to f16's range", async () => {
  const errors = JSON.parse(await output("ranges", { GABBRO_VULKAN_LIMITS: "maximum" }));
  for (const name of ["product", "gradient"]) {
    assert(errors[name] !== null && errors[name] < 1e-5, `${name}: ${errors[name]}`);
  }
});

vulkanTest("a damaged pipeline cache is ignored and replaced", async () => {
  using folder = temporaryFolder();
  const env = { GABBRO_CACHE: folder.path };
  assertEquals(await output("add", env), "5");
  const [name, ...others] = readdirSync(folder.path);
  assertEquals(others, []);
  const damaged = readFileSync(join(folder.path, name)).fill(255, 16);
  writeFileSync(join(folder.path, name), damaged);
  assertEquals(await output("add", env), "5");
  assert(!readFileSync(join(folder.path, name)).equals(damaged));
});

vulkanTest("a wrong setting, or no driver, is an error that says what to do", async () => {
  assertMatch(
    await output("add", { GABBRO_VULKAN_LIMITS: "low" }),
    /GABBRO_VULKAN_LIMITS is "low": set it to "minimum"/,
  );
  using empty = temporaryFolder();
  const noDriver = { VK_DRIVER_FILES: empty.path, VK_ICD_FILENAMES: empty.path, GABBRO_VULKAN_VALIDATE: undefined };
  assertMatch(await output("add", noDriver), /^no_device: .*Install/);
  const noLayer = { VK_LAYER_PATH: empty.path, GABBRO_VULKAN_VALIDATE: "1" };
  assertMatch(await output("add", noLayer), /validation layer is not installed/);
});

vulkanTest("uploads and downloads larger than the staging memory keep every byte", () => {
  const bytes = new Uint8Array(40 * 2 ** 20 + 3);
  for (let i = 0; i < bytes.length; i++) bytes[i] = i % 251;
  using x = gb.tensor(bytes, { device });
  assertEquals(Buffer.compare(x.data("u8"), bytes), 0);
});

vulkanTest("replays that are queued together each see their own arguments", () => {
  const step = gb.jit((x) => {
    for (let i = 0; i < 3; i++) x = x.add(x.sum());
    return x;
  });
  const results = Array.from({ length: 40 }, (_, i) => step(gb.full([2], i, { device })));
  assertEquals(results.map((x) => x.toArray()), results.map((_, i) => [27 * i, 27 * i]));
});

// Older lavapipe ends a thread's loops after 65,535 turns in all, without a word.
vulkanTest("very long axes are summed to their ends, or refused", () => {
  const ones = (...shape) => gb.ones(shape, { device });
  assertEquals(ones(2, 1_000_000).matmul(ones(1_000_000, 2)).toArray(), [[1e6, 1e6], [1e6, 1e6]]);
  assertEquals(gb.cumsum(ones(3_000_000), 0).max().item(), 3e6);
  const keys = 2 ** 16, halves = gb.concat([gb.zeros([keys / 2], { device }), ones(keys / 2)], 0);
  const means = [
    () => gb.avgPool2d(gb.concat([halves, halves], 0).reshape([1, 256, 512, 1]), { poolSize: [256, 512] }),
    () => gb.attention(ones(1, 1, 1, 1), ones(1, 1, keys, 1), halves.reshape([1, 1, keys, 1])),
  ];
  for (const mean of means) {
    try {
      assertEquals(mean().item(), 0.5);
    } catch (error) {
      assertMatch(error.message, /too long for this software Vulkan driver/);
    }
  }
});

// Some drivers reset the device when one submit takes 2 s. Losing it after a few submits is a way to count them.
vulkanTest("submits are bounded by their work", async () => {
  assertEquals((await output("long_chain", { GABBRO_VULKAN_LOSE_AFTER: "4" })).split("\n"), ["1", "device_lost"]);
});
