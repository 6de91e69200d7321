import { writeFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { assertEquals, assertMatch } from "@std/assert";
import { bunFailures, denoFailures } from "../../tools/lib/failures.ts";
import { runCommand, temporaryFolder } from "../support/subprocess.ts";

test("each failure is picked out of this runtime's own report, with its file and the start of its error", async () => {
  using folder = temporaryFolder();
  // Bun repeats the names of the failures only after many passes.
  const tests = `import { test } from "node:test";
    for (let i = 0; i < 30; i++) test("fine " + i, () => console.log("noise"));
    test("first", () => { throw new Error("one cause"); });
    test("fine again", () => {});
    test("second", async () => { await 1; throw new Error("another cause" + "\\nand more".repeat(500)); });`;
  writeFileSync(join(folder.path, "a.test.ts"), tests);
  writeFileSync(join(folder.path, "b.test.ts"), 'throw new Error("cannot load");');
  const isDeno = "Deno" in globalThis;
  const { stdout, stderr } = await runCommand([process.execPath, "test", ...isDeno ? ["-A", "--no-check"] : []], {
    cwd: folder.path,
  });
  const failures = isDeno ? denoFailures(stdout) : bunFailures(stderr);
  const about = (cause) => failures.find((failure) => failure.includes(cause));
  assertEquals(failures.length, 3, failures.join("\n\n"));
  assertMatch(about("one cause"), /^first .*a\.test\.ts.*\nerror: .*one cause/);
  assertMatch(about("another cause"), /^second .*a\.test\.ts.*\nerror: .*another cause(\nand more){14}$/);
  assertMatch(about("cannot load"), /b\.test\.ts.*\nerror: .*cannot load/);
});
