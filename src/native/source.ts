// A checkout or a git install has no embedded library, so its Zig sources are built, once for each state of them.
import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";
import { cacheFolder, findLibrary, LIBRARY_EXTENSION, sha256, storeLibrary, writeToCache } from "./cache.ts";
import { GabbroError } from "./error.ts";
import { execute, findZig, ZIG_VERSION } from "./zig.ts";

const ROOT = new URL("../../", import.meta.url);

/** Where `zig build` leaves the library for a system, below its install prefix. */
export function builtLibrary(prefix: string, extension: string = LIBRARY_EXTENSION): string {
  return extension === ".dll" ? join(prefix, "bin", "gabbro.dll") : join(prefix, "lib", `libgabbro${extension}`);
}

/** The library built from the sources around this module. `onBuild` is called if they have to be compiled first. */
export function libraryFromSource(onBuild?: () => void): string {
  if (ROOT.protocol !== "file:" || !existsSync(new URL("build.zig", ROOT))) {
    throw new GabbroError(
      "library",
      "this copy of Gabbro has neither a native library nor the sources to build one. " +
        'Install the package that "deno task package" makes, or set GABBRO_LIBRARY to a built library.',
    );
  }
  const root = fileURLToPath(ROOT);
  const receipt = `sources-${fingerprint(root).slice(0, 32)}.sha256`;
  const receiptPath = join(cacheFolder(), receipt);
  const cached = existsSync(receiptPath) && findLibrary(readFileSync(receiptPath, "utf8"));
  if (cached) return cached;

  onBuild?.();
  const library = build(root);
  const path = storeLibrary(library);
  writeToCache(receipt, sha256(library));
  return path;
}

function fingerprint(root: string): string {
  const files = readdirSync(join(root, "zig-src"), { recursive: true, withFileTypes: true })
    .filter((entry) => !entry.isDirectory())
    .map((entry) => join(entry.parentPath, entry.name));
  const digests = [join(root, "build.zig"), ...files].sort()
    .map((file) => `${file.slice(root.length)} ${sha256(readFileSync(file))}`);
  return sha256([ZIG_VERSION, process.platform, process.arch, ...digests].join("\n"));
}

function build(root: string): Uint8Array {
  const zig = findZig();
  const prefix = mkdtempSync(join(cacheFolder(), "build-"));
  // A checkout shares Zig's cache with `zig build`. An installed copy is not ours to write in.
  const zigCache = existsSync(join(root, ".git")) ? join(root, ".zig-cache") : join(cacheFolder(), "zig-cache");
  try {
    const { ok, output } = execute(zig, ["build", "--prefix", prefix, "--cache-dir", zigCache], root);
    if (!ok) throw new GabbroError("library", `"zig build" failed in ${root}:\n${output}`);
    return readFileSync(builtLibrary(prefix));
  } finally {
    rmSync(prefix, { recursive: true, force: true });
  }
}
