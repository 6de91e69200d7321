// Short versions of what `deno task soak` runs.

import { deviceTest } from "../support/each_device.ts";
import { failFit, failSaveAndLoad, failTrainingStep } from "./allocation_faults.ts";
import { longRun, longRuns } from "./long_runs.ts";

for (
  const [name, fail] of Object.entries({
    "a training step": failTrainingStep,
    "fit": failFit,
    "a save and a load": failSaveAndLoad,
  })
) {
  deviceTest(`running out of memory in ${name} is an error that loses and leaks nothing`, async (device) => {
    await fail(device, device === "cpu" ? 11 : 29);
  });
}

for (const [name, { rounds }] of Object.entries(longRuns)) {
  // Its plans are all made only after hundreds of rounds, and tests/llm has the short checks.
  if (name.includes("language model")) continue;
  deviceTest(`memory stays flat: ${name}`, async (device) => {
    // Shapes must first fill the cache of plans.
    await longRun(name, device, name.includes("shapes") ? 200 : rounds / (device === "cpu" ? 50 : 250));
  });
}
