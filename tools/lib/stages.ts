// Runs the test runners of Zig, Deno and Bun as stages, and adds up what their closing lines report.
import { spawn, spawnSync } from "node:child_process";
import { appendFileSync } from "node:fs";
import process from "node:process";
import { stripVTControlCharacters } from "node:util";
import { findZig } from "../../src/native/zig.ts";
import { findBun } from "./bun.ts";
import { root } from "./command.ts";
import { bunFailures, denoFailures, zigFailures } from "./failures.ts";

export interface Counts {
  passed: number;
  failed: number;
  skipped: number;
}

export interface Stage {
  name: string;
  command: string[];
  env?: Record<string, string>;
  /** Reads the counts from all that the command printed. Without it, the command is one test. */
  count?(output: string): Counts;
  /** Picks each failed test and its error out of the same text. */
  failures?(output: string): string[];
}

export interface Outcome extends Counts {
  name: string;
  seconds: number;
  failures: string[];
}

/** In a strict run, as in CI, a skipped test is a failure. */
export const strict: boolean = process.env.GABBRO_TEST_STRICT === "1";

/** For a stage whose shaders an earlier one has put through the validation layer. Its calls are still checked. */
export const knownShaders: Record<string, string> = {
  VK_LAYER_CHECK_SHADERS: "0",
  // The layer warns that it must parse them all the same.
  VK_LAYER_MESSAGE_ID_FILTER: "VALIDATION-SETTINGS",
};

/** The number that `pattern` captures last. Tests may print anything before the runner's closing lines. */
function lastNumber(output: string, pattern: RegExp): number {
  return Number([...output.matchAll(pattern)].at(-1)?.[1] ?? 0);
}

export function zigTests(name: string, options: string[] = []): Stage {
  return {
    name,
    command: [findZig(), "build", "test", "--summary", "all", ...options],
    count(output) {
      const passed = lastNumber(output, /^Build Summary: .* (\d+)\/\d+ tests passed/gm);
      const total = lastNumber(output, /^Build Summary: .*\/(\d+) tests passed/gm);
      const skipped = lastNumber(output, /^Build Summary: .*?(\d+) skipped/gm);
      return { passed, skipped, failed: Math.max(0, total - passed - skipped) };
    },
    failures: zigFailures,
  };
}

const SEEDED = "--preload=./tests/support/seed.ts";

/** The real @std/assert is used once `deno install` has fetched it, and the stand-in otherwise. */
function assertOptions(): string[] {
  const probe = spawnSync(Deno.execPath(), ["run", "--cached-only", "-"], {
    cwd: root,
    input: 'import "@std/assert";',
  });
  return probe.status === 0 ? [] : ["--import-map=tests/support/import-map.json"];
}

export function denoTests(name: string, paths: string[], env?: Record<string, string>): Stage {
  return {
    name,
    command: [Deno.execPath(), "test", "-A", "--no-check", SEEDED, ...assertOptions(), ...paths],
    env,
    count: (output) => ({
      passed: lastNumber(output, /^(?:ok|FAILED) \| (\d+) passed/gm),
      failed: lastNumber(output, /^(?:ok|FAILED) \|.*\| (\d+) failed/gm),
      skipped: lastNumber(output, /^(?:ok|FAILED) \|.*\| (\d+) ignored/gm),
    }),
    failures: denoFailures,
  };
}

export function bunTests(name: string, paths: string[], env?: Record<string, string>): Stage {
  return {
    name,
    // Bun's own 5 s a test is too short for a software Vulkan driver.
    command: [findBun(), "test", "--timeout=600000", SEEDED, ...paths],
    env,
    count: (output) => ({
      passed: lastNumber(output, /^ *(\d+) pass$/gm),
      failed: lastNumber(output, /^ *(\d+) fail$/gm),
      skipped: lastNumber(output, /^ *(\d+) skip$/gm),
    }),
    failures: bunFailures,
  };
}

/** Runs a stage. Its output is shown as it comes or, when `quiet`, at the end and only if it failed. */
export async function runStage(stage: Stage, { quiet = false } = {}): Promise<Outcome> {
  if (!quiet) console.log(`\n== ${stage.name}`);
  const start = performance.now();
  const [command, ...args] = stage.command;
  const child = spawn(command, args, {
    cwd: root,
    env: { ...process.env, ...stage.env },
    stdio: ["ignore", "pipe", "pipe"],
  });
  let printed = "";
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding("utf8").on("data", (text: string) => {
      printed += text;
      if (!quiet) process.stdout.write(text);
    });
  }
  const status = await new Promise((resolve, reject) => child.on("close", resolve).on("error", reject));

  const output = stripVTControlCharacters(printed).replaceAll("\r\n", "\n");
  const counts = stage.count?.(output) ?? { passed: Number(status === 0), failed: Number(status !== 0), skipped: 0 };
  const faults = [
    status !== 0 && counts.failed === 0 && `it ended with ${child.signalCode ?? `exit code ${status}`}`,
    output.includes("Vulkan validation:") && "the Vulkan validation layer reported a fault",
    strict && counts.skipped > 0 && `${counts.skipped} skipped, which a strict run does not allow`,
    status === 0 && counts.passed + counts.skipped === 0 && "it ran no test",
  ].filter((fault) => fault !== false);
  const failures = counts.failed > 0 ? stage.failures?.(output) ?? [`it ended with exit code ${status}`] : [];
  const outcome = {
    ...counts,
    failed: counts.failed + faults.length,
    name: stage.name,
    seconds: Math.round((performance.now() - start) / 1000),
    failures: [...failures, ...faults].map((failure) => `FAILED in ${stage.name}: ${failure}`),
  };
  if (quiet) console.log(outcome.failed > 0 ? `\n== ${stage.name}\n${printed}` : `finished: ${stage.name}`);
  return outcome;
}

/**
 * Prints a table of the stages, any advice, what failed and the totals, and exits. The last two go to the files that
 * GABBRO_TEST_FAILURES and GABBRO_TEST_TALLY name, if they do, so that a longer run can end with them.
 */
export function finish(outcomes: Outcome[], advice?: string): never {
  console.log();
  console.table(Object.fromEntries(outcomes.map(({ name, failures: _, ...figures }) => [name, figures])));
  if (advice) console.log(`${advice}\n`);
  const failures = outcomes.flatMap((outcome) => outcome.failures).map((failure) => `${failure}\n\n`).join("");
  if (process.env.GABBRO_TEST_FAILURES) appendFileSync(process.env.GABBRO_TEST_FAILURES, failures);
  else process.stdout.write(failures);
  const [passed, failed, skipped] = (["passed", "failed", "skipped"] as const)
    .map((key) => outcomes.reduce((sum, outcome) => sum + outcome[key], 0));
  const tally = process.env.GABBRO_TEST_TALLY;
  if (tally) appendFileSync(tally, `${passed} ${failed}\n`);
  else console.log(`${passed} passed, ${failed} failed${skipped > 0 ? `, ${skipped} skipped` : ""}`);
  Deno.exit(failed > 0 ? 1 : 0);
}
