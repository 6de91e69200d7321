// Installs the packages in dist/, and the checkout through git, in folders outside the checkout, and uses them there.
import { existsSync } from "node:fs";
import { tarball } from "./lib/dist.ts";
import { denoTests, finish, runStage } from "./lib/stages.ts";

if (!existsSync(tarball)) {
  console.error('There is nothing in dist/ to install. Run "deno task package" first.');
  Deno.exit(1);
}
// These are not named *.test.ts, which keeps them out of the plain suite.
const routes = Deno.args.length > 0 ? Deno.args : ["npm", "jsr", "git"];
finish([await runStage(denoTests("Installs", routes.map((route) => `tests/package/${route}.ts`)))]);
