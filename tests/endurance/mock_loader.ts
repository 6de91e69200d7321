import { readFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";
import * as gb from "gabbro";
import { findZig } from "../../src/native/zig.ts";
import { mustRun, temporaryFolder } from "../support/subprocess.ts";

const pathOf = (file: string): string => fileURLToPath(new URL(file, import.meta.url));

/** Builds mock_loader.zig. A process on Linux that has `env` gets it for its Vulkan loader. */
export async function mockLoader(): Promise<{ env: Record<string, string> } & Disposable> {
  const folder = temporaryFolder();
  const modules = [`-Mroot=${pathOf("mock_loader.zig")}`, `-Mvk=${pathOf("../../zig-src/vulkan/vk.zig")}`];
  const options = ["-dynamic", "-lc", `-femit-bin=${join(folder.path, "libvulkan.so.1")}`, "--dep", "vk"];
  await mustRun([findZig(), "build-lib", ...options, ...modules], { cwd: folder.path });
  gb.devices();
  const [real] = readFileSync("/proc/self/maps", "utf8").match(/\/.*\/libvulkan\.so.*/) ?? [];
  const libraries = [folder.path, process.env.LD_LIBRARY_PATH].filter(Boolean).join(":");
  return { ...folder, env: { MOCK_LOADER: real, LD_LIBRARY_PATH: libraries } };
}
