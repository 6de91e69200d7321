// Runs the Zig tests, then the TypeScript suite under Deno and under Bun. Given paths, it runs those files alone.
import { readdirSync } from "node:fs";
import { join, resolve, sep } from "node:path";
import process from "node:process";
import { devices } from "../mod.ts";
import { libraryPath } from "../src/native/locate.ts";
import { root } from "./lib/command.ts";
import { installedLaunchers, NO_MPI } from "./lib/mpi.ts";
import {
  bunTests,
  denoTests,
  finish,
  knownShaders,
  type Outcome,
  runStage,
  type Stage,
  strict,
  zigTests,
} from "./lib/stages.ts";

const NO_DRIVER = `The Vulkan tests were skipped, and the rest ran on the CPU alone: this machine has no Vulkan driver.
Install your GPU's driver, or Mesa's lavapipe, which needs no GPU:
  Debian, Ubuntu   sudo apt-get install libvulkan1 mesa-vulkan-drivers
  Fedora           sudo dnf install vulkan-loader mesa-vulkan-drivers
  macOS            brew install molten-vk vulkan-loader`;

// Every stage tests this one build, even if a source file is saved meanwhile.
process.env.GABBRO_LIBRARY = libraryPath();

const wantsVulkan = (process.env.GABBRO_TEST_DEVICES || "vulkan").includes("vulkan");
const lacksDriver = wantsVulkan && devices().every((device) => device.kind === "cpu");
if (lacksDriver && strict) {
  console.error("A strict run needs a Vulkan driver, and this machine has none.");
  Deno.exit(1);
}

/**
 * The runtimes differ in how they call the library, wait for it and collect garbage, never in what a shader computes.
 * So these tests of values, which Deno has run on every device, run on the CPU alone in Bun.
 */
const OF_VALUES = new RegExp(
  [
    "^(autograd|distributed|nn|onnx|ops|optim|testing|vulkan)/",
    "^endurance/sizes",
    "^jit/(folding|fusion|property)",
    "^llm/(decoder|lora)/",
    "^model/(metrics|outputs|released|resume|skipped_steps|training_options)",
  ].join("|"),
);

function wholeSuite(): Stage[] {
  const files = readdirSync(join(root, "tests"), { recursive: true, encoding: "utf8" })
    .map((file) => file.replaceAll(sep, "/")).filter((file) => file.endsWith(".test.ts")).sort();
  const onCpuAlone = (file: string) => !process.env.GABBRO_TEST_DEVICES && OF_VALUES.test(file);
  const { values = [], rest = [] } = Object.groupBy(files, (file) => onCpuAlone(file) ? "values" : "rest");
  const paths = (group: string[]) => group.map((file) => `./tests/${file}`);
  return [
    zigTests("Zig"),
    denoTests("Deno", ["./tests"]),
    bunTests("Bun", paths(rest), knownShaders),
    ...values.length > 0 ? [bunTests("Bun, CPU alone", paths(values), { GABBRO_TEST_DEVICES: "cpu" })] : [],
  ];
}

const given = Deno.args.map((path) => resolve(path));
const stages = given.length > 0 ? [denoTests("Deno", given), bunTests("Bun", given)] : wholeSuite();
const outcomes: Outcome[] = [];
for (const stage of stages) outcomes.push(await runStage(stage));
const lacksMpi = given.length === 0 && !process.env.GABBRO_TEST_MPI && installedLaunchers().length === 0;
finish(outcomes, [lacksDriver && NO_DRIVER, lacksMpi && NO_MPI].filter(Boolean).join("\n\n"));
