// A plan whose intermediates are more than the device can allocate at once.

import { assert, assertEquals, assertMatch } from "@std/assert";
import { libraryPath } from "../../src/native/locate.ts";
import { deviceTest } from "../support/each_device.ts";
import { mustRun, scriptCommand } from "../support/subprocess.ts";

async function train(device, largestAllocation) {
  const { stdout } = await mustRun(scriptCommand(new URL("programs/deep_step.ts", import.meta.url), device), {
    env: { GABBRO_LIBRARY: libraryPath(), GABBRO_LARGEST_ALLOCATION: largestAllocation?.toString() },
  });
  return JSON.parse(stdout);
}

deviceTest(
  "an arena in several allocations gives the bits of one, and is freed whole if memory runs out",
  async (device) => {
    const whole = await train(device);
    assertMatch(whole.digest, /^[0-9a-f]{64}$/);
    for (const limit of [100_000, 2 ** 18]) {
      const split = await train(device, limit);
      assertEquals(split.digest, whole.digest, split.error);
      assertEquals(split.leaked, 0);
      assert(split.arenaBytes > 2 * limit && split.arenaBytes < 1.25 * whole.arenaBytes, `${split.arenaBytes} bytes`);
    }
  },
);

deviceTest("one intermediate that is too large, or a limit that is no number, is a clear error", async (device) => {
  assertMatch((await train(device, 40_000)).error, /^out_of_memory: .*cannot allocate \d+ bytes at once/);
  assertMatch((await train(device, "2G")).error, /GABBRO_LARGEST_ALLOCATION is "2G": set it to a count of bytes/);
});
