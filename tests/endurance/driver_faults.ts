// Fails each call of the Vulkan driver in turn, on Linux.

import { assert } from "@std/assert";
import { mustRun, scriptCommand } from "../support/subprocess.ts";
import { mockLoader } from "./mock_loader.ts";

const faults = [
  { name: "lost", result: -4, count: 2 ** 30, endings: ["no_device", "device_lost"] },
  { name: "short of memory once", result: -2, count: 1 },
  { name: "short of memory for good", result: -2, count: 2 ** 30 },
];
/** A failed submit drops the commands of calls that have returned, so it loses the device. */
const anyEnding = ["finished", "no_device", "out_of_memory", "device_lost"];

/** Fails about one call in `spacing`, each in a process of its own. Returns how often each fault led to each ending. */
export async function failDriverCalls(spacing: number): Promise<Record<string, number>> {
  using loader = await mockLoader();
  const seen: Record<string, number> = {};
  await Promise.all(faults.map(async ({ name, result, count, endings = anyEnding }, first) => {
    // Few calls can lose the device.
    const stride = name === "lost" ? Math.ceil(spacing / 4) : spacing;
    for (let skip = first % stride;; skip += stride) {
      const env = { ...loader.env, MOCK_RESULT: `${result}`, MOCK_SKIP: `${skip}`, MOCK_COUNT: `${count}` };
      const runs = await Promise.all(["sync", "queued"].map((mode) => {
        return mustRun(scriptCommand(new URL("programs/faulty_driver.ts", import.meta.url), mode), { env });
      }));
      const struck = runs.filter(({ stderr }) => stderr.includes("failing vk"));
      if (struck.length === 0) return assert(skip >= stride, "the mock loader was not used");
      for (const { stdout, stderr } of struck) {
        const ending = stdout.trim();
        assert(endings.includes(ending), `${name} after ${skip} calls: ${ending}\n${stderr}`);
        seen[`${name}: ${ending}`] = (seen[`${name}: ${ending}`] ?? 0) + 1;
      }
    }
  }));
  return seen;
}
