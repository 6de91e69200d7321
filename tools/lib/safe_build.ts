import { join } from "node:path";
import { builtLibrary } from "../../src/native/source.ts";
import { findZig } from "../../src/native/zig.ts";
import { root } from "./command.ts";

/** The command that builds the library with Zig's safety checks on, and the file that it makes. */
export function safeBuild(options: string[] = []): { command: string[]; library: string } {
  const prefix = join(root, ".cache", "safe");
  return {
    command: [findZig(), "build", "-Doptimize=safe", "--prefix", prefix, ...options],
    library: builtLibrary(prefix),
  };
}
