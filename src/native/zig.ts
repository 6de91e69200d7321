// Finds the pinned Zig compiler, or installs it. Used by the loader for a source install, and by the tasks.
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { cacheFolder } from "./cache.ts";
import { GabbroError } from "./error.ts";
import { renameSyncWithRetries } from "./rename.ts";

/** The one Zig release that the sources are written for. */
export const ZIG_VERSION = "0.17.1";

/**
 * The environment for `zig build`. Zig first compiles its own build runner, which takes about 100 s optimised and 15 s
 * this way. The library comes out the same.
 */
export const ZIG_ENV = { ZIG_DEBUG_CMD: "1" };

/** Runs a program to its end, and gives what it printed or why it could not start. */
export function execute(command: string, args: string[], cwd?: string): { ok: boolean; output: string } {
  // Loaded here so that an install with a ready library does not pay for it at import.
  const { spawnSync } = process.getBuiltinModule("node:child_process");
  const env = { ...process.env, ...ZIG_ENV };
  const { status, stdout, stderr, error } = spawnSync(command, args, { cwd, env, encoding: "utf8" });
  if (error?.name === "NotCapable") throw error;
  return { ok: status === 0, output: error?.message ?? (stdout + stderr).trim() };
}

/** A command that runs the pinned Zig: `zig` on the PATH if it matches, else the Zig project's wheel from PyPI. */
export function findZig(): string {
  if (execute("zig", ["version"]).output === ZIG_VERSION) return "zig";
  const folder = join(cacheFolder(), `zig-${ZIG_VERSION}`);
  const zig = join(folder, "ziglang", process.platform === "win32" ? "zig.exe" : "zig");
  if (!existsSync(zig)) installWheel(folder);
  return zig;
}

function installWheel(folder: string): void {
  console.error(`gabbro: installing Zig ${ZIG_VERSION} into ${folder}`);
  const staging = mkdtempSync(`${folder}-`);
  try {
    const python = process.platform === "win32" ? "python" : "python3";
    const options = ["--quiet", "--no-deps", "--no-compile", "--only-binary=:all:", "--target", staging];
    const pip = execute(python, ["-m", "pip", "install", ...options, `ziglang==${ZIG_VERSION}`]);
    if (!pip.ok) {
      throw new GabbroError(
        "library",
        `building Gabbro from source needs Zig ${ZIG_VERSION}, and "${python} -m pip" could not install it. ` +
          `Put that Zig on the PATH, or install Python with pip.\n${pip.output}`,
      );
    }
    // Another process may have finished the same install first.
    renameSyncWithRetries(staging, folder, () => existsSync(folder));
  } finally {
    rmSync(staging, { recursive: true, force: true });
  }
}
