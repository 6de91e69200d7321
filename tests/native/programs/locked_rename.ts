// Saves a file and caches another while renames fail, and prints how each ended and the renames that it tried.
// Arguments: a folder, the error's code, and how many renames of each fail.

import fs, { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { replaceFile } from "../../../src/io/output.ts";
import { writeToCache } from "../../../src/native/cache.ts";

const [folder, code, failures] = process.argv.slice(2);
let tries = 0;

function locked(rename) {
  return (...paths) => {
    tries += 1;
    if (tries <= Number(failures)) throw Object.assign(new Error(code), { code });
    return rename(...paths);
  };
}

fs.renameSync = locked(fs.renameSync);
fs.promises.rename = locked(fs.promises.rename);
process.env.GABBRO_CACHE = folder;

const writers = {
  saved: () => replaceFile("save", join(folder, "saved"), (write) => write(new TextEncoder().encode("new"))),
  cached: () => writeToCache("cached", "new"),
};
const outcomes = [];
for (const [name, write] of Object.entries(writers)) {
  tries = 0;
  const ending = await Promise.try(write).then(() => "written", (error) => error.code);
  outcomes.push([ending, tries, readFileSync(join(folder, name), "utf8")]);
}
console.log(JSON.stringify({ outcomes, files: readdirSync(folder).sort() }));
