// Rewrites the GLSL that comes from Zig's tables, then compiles shaders/*.comp into zig-src/vulkan/spirv/ with the
// `glslc` on the PATH.

import { spawnSync } from "node:child_process";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { findZig } from "../src/native/zig.ts";
import { run } from "./lib/command.ts";
import { hashFile, hashOf, shaderFolder, shaderSources, spirvFolder } from "./lib/shader_sources.ts";

const op = { source: 3, sourceExtension: 4, name: 5, function: 54, decorate: 71, moduleProcessed: 330 };
const specIdDecoration = 1;
const debugOps = new Set([op.source, op.sourceExtension, op.name, op.moduleProcessed]);
const headerWords = 5;

/** A call to each routine in shaders/program/, since the compiler drops functions that nothing calls. */
function callEveryRoutine(sources: Map<string, string>): string {
  const text = [...sources].filter(([name]) => name.startsWith("program/")).map(([, source]) => source).join("\n");
  return [...text.matchAll(/^(?:precise )?\w+ (\w+)\(((?:const \w+ \w+(?:, )?)+)\)/gm)]
    .map(([, name, parameters]) => `${name}(${parameters.replace(/const (\w+) \w+/g, "$1(0)")});`)
    .join("");
}

/**
 * Drops debug information, except the names of functions, by which programs are spliced in, and those of constants and
 * members, by which a test holds the module to the shader table.
 */
function strip(module: Uint32Array): Uint32Array {
  const instructions: Uint32Array[] = [];
  for (let at = headerWords; at < module.length; at += module[at] >>> 16) {
    instructions.push(module.subarray(at, at + (module[at] >>> 16)));
  }
  const opcode = (words: Uint32Array): number => words[0] & 0xffff;
  const named = new Set(instructions.flatMap((words) => {
    if (opcode(words) === op.function) return [words[2]];
    return opcode(words) === op.decorate && words[2] === specIdDecoration ? [words[1]] : [];
  }));
  const kept = instructions.filter((words) =>
    !debugOps.has(opcode(words)) || (opcode(words) === op.name && named.has(words[1]))
  );
  return Uint32Array.from([module.subarray(0, headerWords), ...kept].flatMap((words) => [...words]));
}

/** Not optimised: that would inline the routines, and drivers optimise for themselves. */
function compile(name: string, defines: string[]): Uint32Array {
  const flags = ["--target-env=vulkan1.2", "-Werror", ...defines.map((define) => `-D${define}`), "-o", "-"];
  const { error, status, stdout } = spawnSync("glslc", [...flags, name], {
    cwd: shaderFolder,
    stdio: ["ignore", "pipe", "inherit"],
  });
  if (error) console.error("shaders: glslc is not on the PATH. Install shaderc 2025.2 or later, or the Vulkan SDK.");
  if (error || status !== 0) process.exit(1);
  return strip(new Uint32Array(Uint8Array.from(stdout).buffer));
}

run(findZig(), ["build", "generate"]);
const sources = shaderSources();
const routines = `CALL_EVERY_ROUTINE=${callEveryRoutine(sources)}`;
const modules = new Map<string, Uint32Array>();
for (const name of [...sources.keys()].filter((name) => name.endsWith(".comp"))) {
  const stem = name.slice(0, -".comp".length);
  // Picks the shader's section of interface.generated.glsl.
  const defines = [routines, `SHADER_${stem.replace(/_(plain|cooperative)$/, "").toUpperCase()}`];
  if (stem.endsWith("_cooperative")) {
    const takesF32 = sources.has(name.replace("_cooperative", "_plain"));
    for (const dtype of ["f16", "bf16", ...takesF32 ? ["f32"] : []]) {
      modules.set(`${stem}_${dtype}`, compile(name, [...defines, dtype.toUpperCase()]));
    }
  } else {
    modules.set(stem, compile(name, defines));
  }
}

rmSync(spirvFolder, { recursive: true, force: true });
mkdirSync(spirvFolder);
for (const [name, words] of modules) writeFileSync(join(spirvFolder, `${name}.spv`), words);
writeFileSync(hashFile, `${hashOf(sources)}\n`);
console.log(`Compiled ${modules.size} shaders.`);
