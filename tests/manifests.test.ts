import { assertEquals } from "@std/assert";
import { readFileSync } from "node:fs";
import { posix } from "node:path";
import { test } from "node:test";
import { version } from "../src/version.ts";

const read = (path) => JSON.parse(readFileSync(new URL(`../${path}`, import.meta.url), "utf8"));
const [deno, npm] = [read("deno.json"), read("package.json")];

test("deno.json and package.json describe one package", () => {
  for (const key of ["version", "license", "exports"]) assertEquals(npm[key], deno[key]);
  assertEquals(version, deno.version);
});

test("deno.json names each dependency too, since Deno reads no package.json in a linked clone", () => {
  for (const [name, range] of Object.entries(npm.dependencies)) {
    assertEquals(deno.imports[name], `npm:${name}@${range}`);
  }
});

test("the reference covers every entry point", () => {
  const words = deno.tasks.reference.command.split(" ");
  assertEquals(Object.values(deno.exports).filter((file) => !words.includes(posix.normalize(file))), []);
});

test("every entry point has the same name under Deno, the tests' import map and Bun", () => {
  for (const [entry, file] of Object.entries(deno.exports)) {
    const name = posix.join("gabbro", entry);
    assertEquals(deno.imports[name], file);
    assertEquals(read("tests/support/import-map.json").imports[name], posix.join("../..", file));
    assertEquals(read("tsconfig.json").compilerOptions.paths[name], [file]);
  }
});
