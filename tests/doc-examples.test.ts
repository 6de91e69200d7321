// Runs every ts block under an @example in the sources, with `gb` in scope. A block marked "ts ignore" is left out.
import { assert } from "@std/assert";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { fileURLToPath, pathToFileURL } from "node:url";
import * as gb from "gabbro";
import { temporaryFolder } from "./support/subprocess.ts";

const root = fileURLToPath(new URL("..", import.meta.url));

function examplesIn(file) {
  const source = readFileSync(join(root, file), "utf8");
  return [...source.matchAll(/@example[^]*?\*\//g)].flatMap((tag) =>
    [...tag[0].matchAll(/```ts\r?\n([^]*?)```/g)].map((block) => ({
      place: `${file}:${source.slice(0, tag.index + block.index).split("\n").length}`,
      code: block[1].replace(/^ *\* ?/gm, ""),
    }))
  );
}

/** The example as a module that runs outside the checkout, where bare names do not resolve. */
function asModule(code) {
  const whole = /import \* as gb\b/.test(code) ? code : `import * as gb from "gabbro"; ${code}`;
  return whole.replace(/from "(gabbro[^"]*|@std\/assert)"/g, (_, name) => `from "${import.meta.resolve(name)}"`);
}

async function runExample(code) {
  using folder = temporaryFolder();
  const file = join(folder.path, "example.mts");
  writeFileSync(file, asModule(code));
  const before = { cwd: process.cwd(), device: gb.defaultDevice(), dtype: gb.defaultDtype() };
  process.chdir(folder.path);
  const { log, table } = console;
  console.log = console.table = () => {};
  try {
    await import(pathToFileURL(file).href);
  } finally {
    Object.assign(console, { log, table });
    process.chdir(before.cwd);
    if (gb.defaultDevice() !== before.device) gb.setDefaultDevice(before.device);
    gb.setDefaultDtype(before.dtype);
  }
}

const sources = readdirSync(join(root, "src"), { recursive: true }).filter((name) => name.endsWith(".ts"));
const examples = ["mod.ts", ...sources.sort().map((name) => join("src", name))].flatMap(examplesIn);

test("the sources have examples to run", () => assert(examples.length > 0));
for (const { place, code } of examples) test(`the example at ${place} runs`, () => runExample(code));
