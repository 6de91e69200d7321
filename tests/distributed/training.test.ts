// Any number of ranks train the model that one process would, and all hold the same bits.

import process from "node:process";
import { assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertClose } from "../support/close.ts";
import { testDevices } from "../support/devices.ts";
import { temporaryFolder } from "../support/subprocess.ts";
import { mpiTest, resultsOf, sizes } from "./launch.ts";
import { runScenarios, scenarios } from "./scenarios.ts";

/** Each rank compiles its own shaders, which is slow on a software driver. */
const isBrief = !process.env.GABBRO_TEST_RANKS;

async function inOneProcess(names: string[], size: number, device: string): ReturnType<typeof runScenarios> {
  using folder = temporaryFolder();
  const previous = gb.setDefaultDevice(device);
  try {
    return await runScenarios(names, { size, folder: folder.path });
  } finally {
    gb.setDefaultDevice(previous);
  }
}

/** What the scenarios make every rank compute on the whole batch. All else must be shared out. */
const repeatedWork = [
  "has an ONNX graph or a custom op that mixes the samples",
  "has a loop that mixes the samples",
  "makes other calls for another size of batch",
  "takes a gradient in its forward pass",
];

for (const device of testDevices) {
  const isShort = isBrief && device === "vulkan";
  const names = isShort ? ["the steps that f16 skips"] : Object.keys(scenarios);
  for (const size of isShort ? [2] : sizes) {
    mpiTest(`${size} ranks train as one process does, on ${device}`, async () => {
      const expected = await inOneProcess(names, size, device);
      const { results, stderr } = await resultsOf<typeof expected>(size, "scenarios", names, { GABBRO_DEVICE: device });
      const warnings = isShort || size === 1 ? [] : repeatedWork;
      assertEquals(stderr.match(/(?<=gabbro: the model ).*?(?=, so)/g) ?? [], warnings);
      for (const name of names) {
        for (const other of results) assertEquals(other[name], results[0][name], `${name}: the ranks differ`);
        assertEquals(Object.keys(results[0][name]), Object.keys(expected[name]));
        for (const [key, values] of Object.entries(expected[name])) {
          assertClose(results[0][name][key], values, 2e-5, `${name}: ${key}`);
        }
      }
    });
  }
}
