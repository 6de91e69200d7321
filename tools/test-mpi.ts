// Runs all of tests/distributed under each launcher that is given, or else each that is installed: in both runtimes,
// with 1, 2 and 3 ranks, on every device. The suite itself runs a short set under one launcher.
import process from "node:process";
import { libraryPath } from "../src/native/locate.ts";
import { installedLaunchers, NO_MPI } from "./lib/mpi.ts";
import { bunTests, denoTests, finish, type Outcome, runStage } from "./lib/stages.ts";

const launchers = Deno.args.length > 0 ? Deno.args : installedLaunchers();
if (launchers.length === 0) {
  console.error(NO_MPI);
  Deno.exit(1);
}
process.env.GABBRO_LIBRARY = libraryPath();

const outcomes: Outcome[] = [];
for (const launcher of launchers) {
  const env = { GABBRO_TEST_MPI: launcher, GABBRO_TEST_RANKS: process.env.GABBRO_TEST_RANKS ?? "1,2,3" };
  outcomes.push(await runStage(denoTests(`Deno, ${launcher}`, ["./tests/distributed"], env)));
  outcomes.push(await runStage(bunTests(`Bun, ${launcher}`, ["./tests/distributed"], env)));
}
finish(outcomes);
