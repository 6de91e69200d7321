// The per-user cache. A library in it is named for its SHA-256, and is checked against that before every load.
import { createHash, randomUUID } from "node:crypto";
import { lstatSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import process from "node:process";
import { GabbroError } from "./error.ts";
import { renameSyncWithRetries } from "./rename.ts";

/** Enough for every version that one user's projects are likely to hold at once. */
const KEPT_LIBRARIES = 16;

/** The file name ending of a shared library on this system. */
export const LIBRARY_EXTENSION: string = { darwin: ".dylib", win32: ".dll" }[process.platform as string] ?? ".so";

/** The SHA-256 of some bytes, in hex. */
export function sha256(bytes: Uint8Array | string): string {
  return createHash("sha256").update(bytes).digest("hex");
}

/** This user's cache folder, created if it is missing. Throws if other users could change what is in it. */
export function cacheFolder(): string {
  const folder = resolve(process.env.GABBRO_CACHE || join(systemCacheFolder(), "gabbro"));
  const { mode, uid } = usingFolder(folder, () => {
    if (!statSync(folder, { throwIfNoEntry: false })?.isDirectory()) {
      mkdirSync(folder, { recursive: true, mode: 0o700 });
    }
    return statSync(folder);
  });
  // Windows has no such bits, and its profile folders are private already.
  if (process.platform !== "win32" && ((mode & 0o022) !== 0 || !isTrustedOwner(uid))) {
    throw new GabbroError(
      "library",
      `other users can change the cache folder ${folder}, so no code is loaded from it. ` +
        "Make it yours alone (chmod 700), or set GABBRO_CACHE to a folder that is.",
    );
  }
  return folder;
}

function systemCacheFolder(): string {
  const variable = (name: string): string => {
    const value = process.env[name];
    if (value) return value;
    throw new GabbroError(
      "library",
      `there is no cache folder, since ${name} is not set. Set GABBRO_CACHE to a folder.`,
    );
  };
  if (process.platform === "win32") return variable("LOCALAPPDATA");
  if (process.platform === "darwin") return join(variable("HOME"), "Library", "Caches");
  return process.env.XDG_CACHE_HOME || join(variable("HOME"), ".cache");
}

function isTrustedOwner(uid: number): boolean {
  // Deno tells the user id only under --allow-sys, which is not worth a prompt of its own.
  const permissions = Reflect.get(globalThis, "Deno")?.permissions;
  const hidden = permissions && permissions.querySync({ name: "sys", kind: "uid" }).state !== "granted";
  return hidden || uid === 0 || uid === process.geteuid?.();
}

/** Runs file operations in the cache, and turns the system's refusal into advice. */
function usingFolder<T>(folder: string, work: () => T): T {
  try {
    return work();
  } catch (cause) {
    if (!(cause instanceof Error && "code" in cause && cause.code)) throw cause;
    throw new GabbroError(
      "library",
      `cannot write to the cache folder ${folder} (${cause.code}). Set GABBRO_CACHE to a folder that you can write to.`,
      { cause },
    );
  }
}

/** Writes a file in the cache by rename, so that no process sees half of it and a loaded one is never overwritten. */
export function writeToCache(name: string, contents: Uint8Array | string): string {
  const folder = cacheFolder(), path = join(folder, name);
  const staging = join(folder, `${randomUUID()}.tmp`);
  usingFolder(folder, () => {
    try {
      writeFileSync(staging, contents, { mode: 0o755 });
      // Windows refuses to replace the copy that a faster process has just stored and loaded.
      renameSyncWithRetries(staging, path, () => holds(path, sha256(contents)));
    } finally {
      rmSync(staging, { force: true });
    }
  });
  return path;
}

function holds(path: string, digest: string): boolean {
  return Boolean(lstatSync(path, { throwIfNoEntry: false })?.isFile()) && sha256(readFileSync(path)) === digest;
}

const libraryName = (digest: string): string => `library-${digest.slice(0, 32)}${LIBRARY_EXTENSION}`;

/** The cached library with this SHA-256, unless it is missing or holds anything else. */
export function findLibrary(digest: string): string | undefined {
  const folder = cacheFolder();
  const path = join(folder, libraryName(digest));
  return usingFolder(folder, () => holds(path, digest)) ? path : undefined;
}

/** Puts a library in the cache, in place of a damaged copy if there is one, and returns its path. */
export function storeLibrary(library: Uint8Array): string {
  dropOldLibraries();
  return writeToCache(libraryName(sha256(library)), library);
}

function dropOldLibraries(): void {
  const folder = cacheFolder();
  const paths = readdirSync(folder).filter((name) => /^library-[0-9a-f]{32}\./.test(name)).map((name) =>
    join(folder, name)
  );
  const written = (path: string): number => lstatSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;
  for (const path of paths.sort((a, b) => written(b) - written(a)).slice(KEPT_LIBRARIES - 1)) {
    try {
      rmSync(path);
    } catch {
      // It is loaded (on Windows), or another process removed it.
    }
  }
}
