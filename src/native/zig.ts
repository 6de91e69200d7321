// Finds the pinned Zig compiler, or installs it. Used by the loader for a source install, and by the tasks.
import { spawnSync } from "node:child_process";
import { existsSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { cacheFolder } from "./cache.ts";
import { GabbroError } from "./error.ts";

/** The one Zig release that the sources are written for. */
export const ZIG_VERSION = "0.17.1";

/** A command that runs the pinned Zig: `zig` on the PATH if it matches, else the Zig project's wheel from PyPI. */
export function findZig(): string {
  if (spawnSync("zig", ["version"], { encoding: "utf8" }).stdout?.trim() === ZIG_VERSION) return "zig";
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
    const pip = spawnSync(python, ["-m", "pip", "install", ...options, `ziglang==${ZIG_VERSION}`], {
      encoding: "utf8",
    });
    if (pip.status !== 0) {
      throw new GabbroError(
        "library",
        `building Gabbro from source needs Zig ${ZIG_VERSION}, and "${python} -m pip" could not install it. ` +
          `Put that Zig on the PATH, or install Python with pip.\n${pip.error?.message ?? pip.stderr}`,
      );
    }
    renameSync(staging, folder);
  } catch (error) {
    // Another process may have finished the same install first.
    if (!existsSync(folder)) throw error;
  } finally {
    rmSync(staging, { recursive: true, force: true });
  }
}
