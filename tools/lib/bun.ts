import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { root, run } from "./command.ts";

/** The oldest Bun that Gabbro supports, and the one installed for the tests where there is no newer. */
const BUN_VERSION = "1.5.0";

/** A command that runs Bun: the one on the PATH if it is new enough, else Oven's npm package, kept in .cache/. */
export function findBun(): string {
  const version = spawnSync("bun", ["--version"], { encoding: "utf8" }).stdout?.trim();
  if (version && version.localeCompare(BUN_VERSION, "en", { numeric: true }) >= 0) return "bun";

  const name = `@oven/bun-${Deno.build.os}-${process.arch === "arm64" ? "aarch64" : "x64"}`;
  const folder = join(root, ".cache", `bun-${BUN_VERSION}`);
  const bun = join(folder, "node_modules", name, "bin", process.platform === "win32" ? "bun.exe" : "bun");
  if (!existsSync(bun)) {
    mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, "package.json"), JSON.stringify({ dependencies: { [name]: BUN_VERSION } }));
    run(Deno.execPath(), ["install", "--no-lock"], { cwd: folder });
  }
  return bun;
}
