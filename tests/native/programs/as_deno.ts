// Imports Gabbro in a Deno that claims the version given.

import process from "node:process";

Object.defineProperty(Deno, "version", { value: { deno: process.argv[2] } });
console.log(await import("gabbro").then(() => "imported", (error) => `${error.code}: ${error.message}`));
