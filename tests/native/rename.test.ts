import { test } from "node:test";
import { assertEquals } from "@std/assert";
import { scratch } from "../support/files.ts";
import { mustRun, scriptCommand } from "../support/subprocess.ts";

async function withFailingRenames(code, failures) {
  using folder = scratch();
  for (const name of ["saved", "cached"]) folder.file(name, "old");
  const program = new URL("programs/locked_rename.ts", import.meta.url);
  const { outcomes, files } = JSON.parse((await mustRun(scriptCommand(program, folder.path, code, failures))).stdout);
  assertEquals(files, ["cached", "saved"]);
  return outcomes;
}

test("saving and caching wait for a brief lock on the file", async () => {
  for (const code of ["EPERM", "EACCES", "EBUSY"]) {
    assertEquals(await withFailingRenames(code, 3), [["written", 4, "new"], ["written", 4, "new"]]);
  }
});

test("a rename that fails for another reason is an error at once, and leaves the old file", async () => {
  assertEquals(await withFailingRenames("EIO", 1), [["io", 1, "old"], ["library", 1, "old"]]);
});
