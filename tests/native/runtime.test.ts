import { test } from "node:test";
import { assertMatch } from "@std/assert";
import { mustRun, scriptCommand } from "../support/subprocess.ts";

async function importAs(version) {
  return (await mustRun(scriptCommand(new URL("programs/as_deno.ts", import.meta.url), version))).stdout;
}

if ("Deno" in globalThis) {
  test("a Deno that cannot free tensors is refused at import", async () => {
    for (const old of ["1.46.3", "2.7.14", "2.8.1+0a1b2c3"]) {
      assertMatch(await importAs(old), /^library: Gabbro needs Deno 2.8.2 .*"deno upgrade"/);
    }
    for (const recent of ["2.8.2", "2.10.0", "3.0.0-rc.1"]) assertMatch(await importAs(recent), /^imported/);
  });
}
