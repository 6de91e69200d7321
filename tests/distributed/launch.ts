// Starts test programs under a real launcher. GABBRO_TEST_MPI names it, and GABBRO_TEST_RANKS the sizes to try.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { assertEquals } from "@std/assert";
import { installedLaunchers } from "../../tools/lib/mpi.ts";
import { type Finished, runCommand, scriptCommand, temporaryFolder } from "../support/subprocess.ts";

export const launcher: string | undefined = process.env.GABBRO_TEST_MPI || installedLaunchers()[0];

export const sizes: number[] = (process.env.GABBRO_TEST_RANKS || "3").split(",").map(Number);

/** Lets Open MPI 4 and 5 run as root, with more ranks than cores, and within this machine alone. */
const openMpiSettings = {
  OMPI_ALLOW_RUN_AS_ROOT: "1",
  OMPI_ALLOW_RUN_AS_ROOT_CONFIRM: "1",
  OMPI_MCA_rmaps_base_oversubscribe: "1",
  PRTE_MCA_rmaps_default_mapping_policy: ":oversubscribe",
  OMPI_MCA_pml: "ob1",
  OMPI_MCA_btl: "self,vader",
};

export function mpiTest(name: string, fn: () => Promise<void>): void {
  test(name, { skip: !launcher && "no MPI: install Open MPI or MPICH" }, fn);
}

/** A job that hangs is ended by its launcher, with a status of its own. */
export function launch(size: number, program: string, args: string[], env: object = {}): Promise<Finished> {
  const command = scriptCommand(new URL(`programs/${program}.ts`, import.meta.url), ...args);
  const settings = { ...openMpiSettings, MPIEXEC_TIMEOUT: "400", GABBRO_DEVICE: "cpu", ...env };
  return runCommand([launcher as string, "-n", String(size), ...command], { env: settings });
}

/** Runs a program that is given a folder, and leaves a JSON file there for each rank. */
export async function resultsOf<Result>(
  size: number,
  program: string,
  args: string[] = [],
  env?: object,
): Promise<Finished & { results: Result[] }> {
  using folder = temporaryFolder();
  const finished = await launch(size, program, [folder.path, ...args], env);
  assertEquals(finished.status, 0, finished.stdout + finished.stderr);
  const read = (rank: number) => JSON.parse(readFileSync(join(folder.path, `${rank}.json`), "utf8"));
  return { ...finished, results: Array.from({ length: size }, (_, rank) => read(rank)) };
}
