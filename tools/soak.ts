// The long runs: deno task soak [--device D]... [--runtime deno|bun]... [--filter REGEX]
// Each scenario has a process of its own. The fuzzer runs against a build with Zig's safety checks.
import { spawnSync } from "node:child_process";
import process from "node:process";
import { parseArgs } from "node:util";
import { devices } from "../mod.ts";
import { libraryPath } from "../src/native/locate.ts";
import { findBun } from "./lib/bun.ts";
import { root, run } from "./lib/command.ts";
import { safeBuild } from "./lib/safe_build.ts";

const { values: options } = parseArgs({
  options: {
    device: { type: "string", multiple: true, default: devices().length > 1 ? ["cpu", "vulkan"] : ["cpu"] },
    runtime: { type: "string", multiple: true, default: ["deno", "bun"] },
    filter: { type: "string", default: "" },
  },
});

function safeLibrary(): string {
  const { command: [zig, ...args], library } = safeBuild();
  run(zig, args);
  return library;
}

function scenario(runtime: string, args: string[]): { ok: boolean; output: string } {
  const [command, ...flags] = runtime === "bun"
    ? [findBun()]
    : [Deno.execPath(), "run", "-A", "--import-map=tests/support/import-map.json"];
  const env = { ...process.env, GABBRO_LIBRARY: args[0] === "fuzz" ? safeLibrary() : libraryPath() };
  const { status, stdout, stderr } = spawnSync(command, [...flags, "tests/endurance/programs/soak.ts", ...args], {
    cwd: root,
    env,
    encoding: "utf8",
  });
  const ok = status === 0 && !stderr.includes("Vulkan validation:");
  return { ok, output: (ok ? stdout : stdout + stderr).trim() };
}

const names: string[] = JSON.parse(scenario("deno", []).output);
const verdicts: boolean[] = [];
for (const name of names.filter((each) => new RegExp(options.filter).test(each))) {
  for (const device of options.device) {
    for (const runtime of options.runtime) {
      const start = performance.now();
      const { ok, output } = scenario(runtime, [name, device]);
      console.log(
        `${ok ? "ok" : "FAILED"}  ${name}, ${device}, ${runtime}, ${
          ((performance.now() - start) / 1000).toFixed(0)
        } s  ${output}`,
      );
      verdicts.push(ok);
    }
  }
}
console.log(`${verdicts.filter(Boolean).length} passed, ${verdicts.filter((ok) => !ok).length} failed`);
process.exitCode = verdicts.every(Boolean) ? 0 : 1;
