// Runs the Zig tests, then the TypeScript suite under Deno and under Bun. Given paths, it runs those files alone.
import { resolve } from "node:path";
import process from "node:process";
import { devices } from "../mod.ts";
import { libraryPath } from "../src/native/locate.ts";
import { bunTests, denoTests, finish, type Outcome, runStage, strict, zigTests } from "./lib/stages.ts";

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

const paths = Deno.args.length > 0 ? Deno.args.map((path) => resolve(path)) : ["./tests"];
const stages = [...(Deno.args.length > 0 ? [] : [zigTests("Zig")]), denoTests("Deno", paths), bunTests("Bun", paths)];
const outcomes: Outcome[] = [];
for (const stage of stages) outcomes.push(await runStage(stage));
finish(outcomes, lacksDriver ? NO_DRIVER : undefined);
