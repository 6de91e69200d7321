// The conformance cases that a subgroup's size can matter to. The matrix runs this at each size; the suite does not.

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

for (const each of cases.filter((each) => !indifferent.has(each))) {
  vulkanTest(`${each.name} agrees with the CPU`, () => {
    const row = compare(each, resolveDevice("conformance", "vulkan"));
    assertEquals([row].filter(isFailure), []);
  });
}
