// Which JavaScript runtime this is. A Deno that is too old is refused at import, since it would fail only at the first
// sweep, deep in a run.

import { GabbroError } from "./error.ts";

/** The first whose `node:v8` can expose the garbage collector. */
const OLDEST_DENO = "2.8.2";

export const isBun: boolean = "Bun" in globalThis;

const denoVersion: string | undefined = Reflect.get(globalThis, "Deno")?.version?.deno;
if (denoVersion && isOlder(denoVersion, OLDEST_DENO)) {
  throw new GabbroError(
    "library",
    `Gabbro needs Deno ${OLDEST_DENO} or later to free tensors, and this is Deno ${denoVersion}. Run "deno upgrade".`,
  );
}

// Not `localeCompare`, whose first call takes milliseconds.
function isOlder(version: string, than: string): boolean {
  const [found, wanted] = [version, than].map((text) => text.split(".").map((part) => parseInt(part)));
  const first = wanted.findIndex((part, i) => part !== found[i]);
  return first >= 0 && found[first] < wanted[first];
}
