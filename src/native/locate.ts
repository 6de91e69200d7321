import process from "node:process";
import { fileURLToPath } from "node:url";

/** The file of the native library. */
export function libraryPath(): string {
  return process.env.GABBRO_LIBRARY ?? fileURLToPath(new URL("../../zig-out/lib/libgabbro.so", import.meta.url));
}
