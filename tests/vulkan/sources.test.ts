import { spawnSync } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import { findZig } from "../../src/native/zig.ts";
import { root } from "../../tools/lib/command.ts";
import { hashFile, hashOf, shaderSources } from "../../tools/lib/shader_sources.ts";

test("the committed SPIR-V was compiled from the shaders as they are", () => {
  assertEquals(readFileSync(hashFile, "utf8").trim(), hashOf(shaderSources()), "run `deno task shaders`");
});

const headers = process.env.VULKAN_HEADERS || "/usr/include";
const headerPath = join(headers, "vulkan", "vulkan_core.h");
const recent = existsSync(headerPath) && readFileSync(headerPath, "utf8").includes("VK_KHR_shader_bfloat16");
const skip = !recent && "set VULKAN_HEADERS to the include folder of Vulkan headers 1.4.311 or later";

test("the declared Vulkan types, constants and commands match Khronos's headers", { skip }, () => {
  const zig = (...args) => spawnSync(findZig(), args, { cwd: root, encoding: "utf8" });
  const claims = zig("run", "zig-src/vulkan/header_check.zig");
  assert(claims.stdout.includes("offsetof(VkSubmitInfo, pCommandBuffers)"), claims.stderr);
  const folder = mkdtempSync(join(tmpdir(), "gabbro-"));
  try {
    writeFileSync(join(folder, "claims.c"), claims.stdout);
    const compiled = zig("cc", "-w", `-I${headers}`, "-c", join(folder, "claims.c"), "-o", join(folder, "claims.o"));
    assertEquals(compiled.status, 0, compiled.stderr);
  } finally {
    rmSync(folder, { recursive: true });
  }
});
