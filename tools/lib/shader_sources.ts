/** The GLSL sources, and the hash that ties the committed SPIR-V to them. */

import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const shaderFolder: string = fileURLToPath(new URL("../../shaders", import.meta.url));
export const spirvFolder: string = fileURLToPath(new URL("../../zig-src/vulkan/spirv", import.meta.url));
export const hashFile: string = join(spirvFolder, "sources.sha256");

/** The text of every shader by its path within the folder, in order, whatever the checkout's line ends. */
export function shaderSources(): Map<string, string> {
  const names = readdirSync(shaderFolder, { recursive: true, encoding: "utf8" })
    .map((name) => name.replaceAll("\\", "/"))
    .filter((name) => /\.(comp|glsl)$/.test(name))
    .sort();
  return new Map(names.map((name) => [name, readFileSync(join(shaderFolder, name), "utf8").replaceAll("\r\n", "\n")]));
}

export function hashOf(sources: Map<string, string>): string {
  return createHash("sha256").update(JSON.stringify([...sources])).digest("hex");
}
