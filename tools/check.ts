// The checks that run no test: formatting, lints, types, doc comments and generated files. All run, even after one fails.
import { spawnSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import manifest from "../deno.json" with { type: "json" };
import { findZig } from "../src/native/zig.ts";
import { root } from "./lib/command.ts";

const deno = Deno.execPath();
const zig = findZig();
const entryPoints = Object.values(manifest.exports);

function succeeds(command: string, ...args: string[]): boolean {
  return spawnSync(command, args, { cwd: root, stdio: "inherit" }).status === 0;
}

function generatedFiles(): string {
  const files = ["src", "shaders"].flatMap((folder) =>
    readdirSync(join(root, folder), { recursive: true, encoding: "utf8" })
      .filter((name) => name.includes(".generated."))
      .map((name) => join(root, folder, name))
  );
  return files.sort().map((file) => readFileSync(file, "utf8")).join("\0");
}

function generatedFilesAreCurrent(): boolean {
  const before = generatedFiles();
  if (!succeeds(zig, "build", "generate")) return false;
  if (generatedFiles() === before) return true;
  console.error('Generated files were stale and are now rewritten. Commit them, after "deno task shaders".');
  return false;
}

const checks: Record<string, () => boolean> = {
  "deno fmt": () => succeeds(deno, "fmt", "--check"),
  "zig fmt": () => succeeds(zig, "fmt", "--check", "build.zig", "zig-src", "tests"),
  "deno lint": () => succeeds(deno, "lint"),
  "types": () => succeeds(deno, "check", "--quiet", "mod.ts", "src", "tools", "examples", "bench"),
  "doc comments": () => succeeds(deno, "doc", "--lint", ...entryPoints),
  "generated files": generatedFilesAreCurrent,
};

const failures = Object.keys(checks).filter((name) => {
  console.log(`== ${name}`);
  return !checks[name]();
});
console.log(failures.length > 0 ? `Checks that failed: ${failures.join(", ")}` : "Every check passed.");
Deno.exit(failures.length > 0 ? 1 : 0);
