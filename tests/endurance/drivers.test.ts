// Drivers that fail, stall or claim to be others. Each is the real one behind a mock of Linux's loader.

import { readdirSync } from "node:fs";
import process from "node:process";
import { assert, assertEquals, assertMatch } from "@std/assert";
import { libraryPath } from "../../src/native/locate.ts";
import { vulkanTest } from "../support/devices.ts";
import { scratch } from "../support/files.ts";
import { mustRun, runCommand, scriptCommand } from "../support/subprocess.ts";
import { failDriverCalls } from "./driver_faults.ts";
import { mockLoader } from "./mock_loader.ts";

/** Values of VkDriverId. */
const drivers = { amd: 1, amdvlk: 2, radv: 3, moltenVk: 14, dozen: 23 };
const posingAs = (driver, conformance = 1) => ({ MOCK_DRIVER: `${driver}`, MOCK_CONFORMANCE: `${conformance}` });
const program = (name, ...args) => scriptCommand(new URL(`programs/${name}.ts`, import.meta.url), ...args);

function driverTest(name, fn) {
  if (process.platform !== "linux") return;
  vulkanTest(name, async () => {
    using loader = await mockLoader();
    const base = { ...loader.env, GABBRO_LIBRARY: libraryPath(), GABBRO_DEVICE: "", GABBRO_VULKAN_LIMITS: "" };
    const auto = async (env) => {
      return JSON.parse((await mustRun(program("automatic_device"), { env: { ...base, ...env } })).stdout);
    };
    await fn(auto, base);
  });
}

function assertRanOn({ places, sum, error }, device) {
  assertEquals([error, places.map((id) => id.split(":")[0]), sum], [undefined, [device, device], 5]);
}

if (process.platform === "linux") {
  vulkanTest("a driver that fails gives an error, after which disposing and the CPU still work", async () => {
    const seen = await failDriverCalls(13);
    assert(seen["lost: device_lost"] > 0 && seen["short of memory once: finished"] > 0, JSON.stringify(seen));
  });
}

driverTest('"auto" takes a conformant GPU that opens, and else the CPU', async (auto) => {
  assertRanOn(await auto(posingAs(drivers.radv)), "vulkan");
  assertRanOn(await auto(posingAs(drivers.dozen, 0)), "cpu");
  const failures = { vkEnumeratePhysicalDevices: -1, vkCreateDevice: -3, vkCreateSemaphore: -2, vkAllocateMemory: -2 };
  for (const [command, result] of Object.entries(failures)) {
    const failing = { MOCK_COMMAND: command, MOCK_RESULT: `${result}`, MOCK_COUNT: "1000" };
    assertRanOn(await auto({ ...posingAs(drivers.radv), ...failing }), "cpu");
  }
});

driverTest('GABBRO_DEVICE says what "auto" is, and a device that it names must work', async (auto) => {
  assertRanOn(await auto({ ...posingAs(drivers.radv), GABBRO_DEVICE: "cpu" }), "cpu");
  const onDozen = await auto({ ...posingAs(drivers.dozen, 0), GABBRO_DEVICE: "vulkan" });
  assertRanOn(onDozen, "vulkan");
  assertEquals(onDozen.gpus[0].conformant, false);
  assertMatch((await auto({ GABBRO_DEVICE: "cuda" })).error, /^invalid_argument: .*GABBRO_DEVICE.*"cuda"/);
  assertMatch((await auto({ GABBRO_DEVICE: "vulkan:31" })).error, /^no_device: .*GABBRO_DEVICE.*"vulkan:31"/);
  const failing = { MOCK_COMMAND: "vkCreateDevice", MOCK_RESULT: "-3", MOCK_COUNT: "1000" };
  assertMatch((await auto({ ...failing, GABBRO_DEVICE: "gpu" })).error, /^no_device: .*would not open/);
});

driverTest("AMD's own drivers get cooperative matrices only from RDNA 3 on", async (auto) => {
  const features = async (driver, isRdna3) => {
    return (await auto({ ...posingAs(drivers[driver]), MOCK_DOT_PRODUCT: `${Number(isRdna3)}` })).gpus[0].features;
  };
  const listed = await features("radv", false), plain = listed.filter((name) => !name.startsWith("cooperative"));
  assertEquals([await features("amd", false), await features("amdvlk", false)], [plain, plain]);
  assertEquals(await features("amd", true), listed);
});

driverTest("a GPU opens though its driver cannot compile the probe of its matrices", async (auto) => {
  const { gpus } = await auto(posingAs(drivers.radv));
  // Without matrices there is no probe, and the first pipeline is the program's own.
  const probes = Number(gpus[0].features.some((name) => name.startsWith("cooperative")));
  const failing = { MOCK_COMMAND: "vkCreateComputePipelines", MOCK_RESULT: "-13", MOCK_COUNT: `${probes}` };
  assertRanOn(await auto({ ...posingAs(drivers.radv), ...failing }), "vulkan");
});

driverTest("MoltenVK is trusted, and has no pipeline cache", async (auto) => {
  using cache = scratch();
  assertRanOn(await auto({ ...posingAs(drivers.moltenVk, 0), GABBRO_CACHE: cache.path }), "vulkan");
  assertEquals(readdirSync(cache.path), []);
  await auto({ ...posingAs(drivers.radv), GABBRO_CACHE: cache.path });
  assertEquals(readdirSync(cache.path).length, 1);
});

driverTest("exit waits for a Worker to leave the driver, though the main thread never used Gabbro", async (_, base) => {
  using folder = scratch();
  const endings = { vkCreateInstance: "exit", vkCreateDevice: "throw", vkCreateComputePipelines: "exit" };
  await Promise.all(
    Object.entries(endings).map(async ([command, ending]) => {
      const env = { ...base, MOCK_COMMAND: command, MOCK_STALL: folder.file(command) };
      const { status, stderr } = await runCommand(program("exit_in_driver", ending), { env });
      assertEquals(status, ending === "throw" ? 1 : 0, `${command}\n${stderr}`);
    }),
  );
});
