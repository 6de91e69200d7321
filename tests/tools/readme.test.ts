import { readFileSync } from "node:fs";
import { test } from "node:test";
import { assert, assertStringIncludes } from "@std/assert";
import { packagedReadme } from "../../tools/lib/readme.ts";

test("the README in a package installs from the registries", () => {
  const packaged = packagedReadme(readFileSync(new URL("../../README.md", import.meta.url), "utf8"));
  for (const text of ["bun add gabbro\n", "jsr:@gabbro/gabbro", 'import * as gb from "gabbro"']) {
    assertStringIncludes(packaged, text);
  }
  assert(!/not on (JSR|npm)|\/path\/to\/gabbro/.test(packaged), packaged);
});
