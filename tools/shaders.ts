/** Compiles shaders/*.comp into zig-src/vulkan/spirv/, with the `glslc` on the PATH. */

import { spawnSync } from "node:child_process";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { hashFile, hashOf, shaderFolder, shaderSources, spirvFolder } from "./lib/shader_sources.ts";

const op = { source: 3, sourceExtension: 4, name: 5, memberName: 6, function: 54, moduleProcessed: 330 };
const debugOps = new Set([op.source, op.sourceExtension, op.name, op.memberName, op.moduleProcessed]);
const headerWords = 5;

/** A call to each routine in shaders/program/, since the compiler drops functions that nothing calls. */
function callEveryRoutine(sources: Map<string, string>): string {
  const text = [...sources].filter(([name]) => name.startsWith("program/")).map(([, source]) => source).join("\n");
  return [...text.matchAll(/^(?:precise )?\w+ (\w+)\(((?:const \w+ \w+(?:, )?)+)\)/gm)]
    .map(([, name, parameters]) => `${name}(${parameters.replace(/const (\w+) \w+/g, "$1(0)")});`)
    .join("");
}

/** Drops all debug information but the functions' names, by which programs are spliced in. */
function strip(module: Uint32Array): Uint32Array {
  const instructions: Uint32Array[] = [];
  for (let at = headerWords; at < module.length; at += module[at] >>> 16) {
    instructions.push(module.subarray(at, at + (module[at] >>> 16)));
  }
  const opcode = (words: Uint32Array): number => words[0] & 0xffff;
  const functions = new Set(instructions.filter((words) => opcode(words) === op.function).map((words) => words[2]));
  const kept = instructions.filter((words) =>
    !debugOps.has(opcode(words)) || (opcode(words) === op.name && functions.has(words[1]))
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

const sources = shaderSources();
const routines = `CALL_EVERY_ROUTINE=${callEveryRoutine(sources)}`;
const modules = new Map<string, Uint32Array>();
for (const name of [...sources.keys()].filter((name) => name.endsWith(".comp"))) {
  const stem = name.slice(0, -".comp".length);
  if (stem.endsWith("_cooperative")) {
    for (const dtype of ["f16", "bf16"]) {
      modules.set(`${stem}_${dtype}`, compile(name, [routines, dtype.toUpperCase()]));
    }
  } else {
    modules.set(stem, compile(name, [routines]));
  }
}

rmSync(spirvFolder, { recursive: true, force: true });
mkdirSync(spirvFolder);
for (const [name, words] of modules) writeFileSync(join(spirvFolder, `${name}.spv`), words);
writeFileSync(hashFile, `${hashOf(sources)}\n`);
console.log(`Compiled ${modules.size} shaders.`);
