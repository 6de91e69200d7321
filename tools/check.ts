// The checks that run no test. All run, even after one fails.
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

function filesIn(folders: string[], pattern: RegExp): string[] {
  return folders.flatMap((folder) =>
    readdirSync(join(root, folder), { recursive: true, encoding: "utf8" }).map((name) => join(folder, name))
  ).filter((file) => pattern.test(file)).sort();
}

function textOf(file: string): string {
  return readFileSync(join(root, file), "utf8");
}

/** `zig fmt` never breaks a line, and GLSL has no formatter. */
function linesFit(): boolean {
  const most = manifest.fmt.lineWidth;
  const files = ["build.zig", ...filesIn(["zig-src", "shaders", "tests"], /\.(zig|glsl|comp)$/)];
  const faults = files.flatMap((file) =>
    textOf(file).split(/\r?\n/).flatMap((line, index) =>
      line.length > most ? [`${file}:${index + 1} has ${line.length} columns, and the limit is ${most}`] : []
    )
  );
  for (const fault of faults) console.error(fault);
  return faults.length === 0;
}

function generatedFiles(): string {
  return filesIn(["src", "shaders"], /\.generated\./).map(textOf).join("\0");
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
  "line lengths": linesFit,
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
