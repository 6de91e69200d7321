import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { assertEquals, assertMatch, assertRejects } from "@std/assert";
import { GabbroError } from "gabbro";
import { temporaryFolder } from "./subprocess.ts";

export function fixture(name: string): URL {
  return new URL(`../fixtures/${name}`, import.meta.url);
}

/** A temporary folder. `file` gives the path of a name in it, and writes the contents if there are any. */
export function scratch() {
  const folder = temporaryFolder();
  const file = (name: string, contents?: Uint8Array | string) => {
    if (contents !== undefined) writeFileSync(join(folder.path, name), contents);
    return join(folder.path, name);
  };
  return { ...folder, file };
}

export async function assertRefuses(promise: Promise<unknown>, code: GabbroError["code"], message: RegExp) {
  const error = await assertRejects(() => promise, GabbroError);
  assertEquals(error.code, code, error.message);
  assertMatch(error.message, message);
}
