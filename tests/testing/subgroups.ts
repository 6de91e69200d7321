// The conformance cases that a subgroup's size can matter to. The matrix runs this at each size; the suite does not.

import process from "node:process";
import { assertEquals } from "@std/assert";
import { isFailure } from "gabbro/testing";
import { convolutionCases } from "../../src/testing/cases/convolution.ts";
import { elementwiseCases } from "../../src/testing/cases/elementwise.ts";
import { cases } from "../../src/testing/cases/mod.ts";
import { movementCases } from "../../src/testing/cases/movement.ts";
import { compare } from "../../src/testing/compare.ts";
import { resolveDevice } from "../../src/tensor/device.ts";
import { vulkanTest } from "../support/devices.ts";

/** Maps, copies, windows and plain products use no subgroups. Other cases have convolutions too. */
const indifferent = new Set([...elementwiseCases, ...movementCases, ...convolutionCases]);

// Cases that share a shader stand together, so a part that takes every other one still reaches nearly all the shaders.
const [part, parts] = (process.env.GABBRO_TEST_PART ?? "1/1").split("/").map(Number);

for (const each of cases.filter((each) => !indifferent.has(each)).filter((_, i) => i % parts === part - 1)) {
  vulkanTest(`${each.name} agrees with the CPU`, () => {
    const row = compare(each, resolveDevice("conformance", "vulkan"));
    assertEquals([row].filter(isFailure), []);
  });
}
