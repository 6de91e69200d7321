import { mkdirSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import process from "node:process";

/** This user's cache folder, created if it is missing. */
export function cacheFolder(): string {
  const folder = process.env.GABBRO_CACHE || join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "gabbro");
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  return folder;
}
