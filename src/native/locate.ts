import { Buffer } from "node:buffer";
import { resolve } from "node:path";
import process from "node:process";
import { findLibrary, sha256, storeLibrary } from "./cache.ts";
import { embedded, type EmbeddedLibrary } from "./embedded.ts";
import { GabbroError } from "./error.ts";
import { libraryFromSource } from "./source.ts";

const isPackage = Object.keys(embedded).length > 0;
const BUILD_YOUR_OWN = 'Run "zig build" in a checkout of Gabbro and set GABBRO_LIBRARY to the library in zig-out.';

/** The file of the native library: GABBRO_LIBRARY, else the package's own, else one built from the sources. */
export function libraryPath(): string {
  if (!("Deno" in globalThis || "Bun" in globalThis)) {
    throw new GabbroError(
      "library",
      "Gabbro needs the FFI of Deno or Bun. Run this program with one of them, not Node.",
    );
  }
  try {
    const chosen = process.env.GABBRO_LIBRARY;
    if (chosen) return resolve(chosen);
    if (isPackage) return unpack(embedded, `${process.platform}-${process.arch}`);
    return libraryFromSource(() =>
      console.error("gabbro: building the native library, once; this takes a minute or two")
    );
  } catch (error) {
    throw isPermissionError(error) ? missingPermission(error) : error;
  }
}

/** The cached copy of a platform's embedded library, unpacked first if it is missing or damaged. */
export function unpack(libraries: Readonly<Record<string, EmbeddedLibrary>>, platform: string): string {
  const packed = libraries[platform];
  if (!packed) {
    const known = Object.keys(libraries).join(", ");
    throw new GabbroError(
      "library",
      `this package has no library for ${platform}, only for ${known}. ${BUILD_YOUR_OWN}`,
    );
  }
  const cached = findLibrary(packed.sha256);
  if (cached) return cached;
  const all = process.getBuiltinModule("node:zlib").brotliDecompressSync(Buffer.from(packed.data, "base64"));
  const library = all.subarray(packed.start, packed.end);
  if (sha256(library) !== packed.sha256) {
    throw new GabbroError("library", "the library in this package is damaged. Install the package again.");
  }
  return storeLibrary(library);
}

/** The error to throw when the runtime could not open the library at `path`: the cause, and the way out. */
export function loadFailure(path: string, cause: unknown, system: string = process.platform): GabbroError {
  if (isPermissionError(cause)) return missingPermission(cause);
  const reason = cause instanceof Error ? cause.message : String(cause);
  return new GabbroError("library", `cannot load ${path}. ${loadAdvice(reason, system)}\n${reason}`, { cause });
}

/** For each system: what a ready-made library needs of it, and how it words a refusal to run code from a file. */
const systems: Readonly<Record<string, { needs: string; refusal: RegExp; why: string }>> = {
  linux: {
    needs: "glibc 2.28 or later, not musl",
    refusal: /failed to map segment|operation not permitted/i,
    why: "Its folder seems to be mounted noexec.",
  },
  darwin: {
    needs: "macOS 13 or later",
    refusal: /code signature|system policy|sandbox blocked|noexec/i,
    why: "macOS will not run it: it is quarantined, its folder is restricted, or this program loads only signed code.",
  },
  win32: {
    needs: "Windows 10 or later",
    // Bun gives only the error's number.
    refusal: /policy|virus|access is denied|error (code )?(5|225|1260|4551)\b/i,
    why: "Windows will not run it: an antivirus program or an application control policy has blocked it.",
  },
};

function loadAdvice(reason: string, systemName: string): string {
  const system = systems[systemName], isChosen = Boolean(process.env.GABBRO_LIBRARY);
  if (system?.refusal.test(reason)) {
    const remedy = isChosen ? "Move the library" : "Set GABBRO_CACHE";
    return `${system.why} ${remedy} to a folder that allows programs to run.`;
  }
  if (isChosen) {
    return "GABBRO_LIBRARY must name a library of this version of Gabbro. Correct it, or unset it to use Gabbro's own.";
  }
  return system ? `Gabbro's own library needs ${system.needs}. ${BUILD_YOUR_OWN}` : BUILD_YOUR_OWN;
}

function isPermissionError(error: unknown): error is Error {
  return error instanceof Error && error.name === "NotCapable";
}

function missingPermission(cause: Error): GabbroError {
  const flags = isPackage
    ? "--allow-ffi --allow-env --allow-read --allow-write (the last two only for its cache folder)"
    : "-A, since it builds its library from the sources";
  return new GabbroError("library", `Deno lacks a permission. Gabbro needs ${flags}.\n${cause.message}`, { cause });
}
