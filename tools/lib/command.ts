import { spawnSync, type SpawnSyncOptions } from "node:child_process";
import process from "node:process";
import { fileURLToPath } from "node:url";
import { ZIG_ENV } from "../../src/native/zig.ts";

// Every command that a task starts inherits it.
Object.assign(process.env, ZIG_ENV);

/** The root of the checkout. */
export const root: string = fileURLToPath(new URL("../..", import.meta.url));

/** Runs a command in the checkout with its output shown, and ends this process if it fails. */
export function run(command: string, args: string[], options: SpawnSyncOptions = {}): void {
  const { status, error } = spawnSync(command, args, { cwd: root, stdio: "inherit", ...options });
  if (status === 0) return;
  console.error(`failed: ${command} ${args.join(" ")}${error ? `: ${error.message}` : ""}`);
  process.exit(status ?? 1);
}
