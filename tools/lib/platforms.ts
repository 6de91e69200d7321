/**
 * The platforms that a package carries, by `process.platform` and `process.arch`, each with its Zig target. Those of
 * one processor are neighbours, so that they compress well.
 */
export const PLATFORMS: Record<string, { target: string; extension: string }> = {
  "linux-x64": { target: "x86_64-linux-gnu.2.28", extension: ".so" },
  "darwin-x64": { target: "x86_64-macos.13.0", extension: ".dylib" },
  "win32-x64": { target: "x86_64-windows-gnu", extension: ".dll" },
  "linux-arm64": { target: "aarch64-linux-gnu.2.28", extension: ".so" },
  "darwin-arm64": { target: "aarch64-macos.13.0", extension: ".dylib" },
};
