/**
 * The proof that a device agrees with the CPU. Run as a program, it prints the whole table.
 *
 * @example
 * ```ts
 * import { testBackendOps } from "gabbro/testing";
 *
 * console.table(await testBackendOps("auto", { filter: "mul_mat_vec" }));
 * ```
 *
 * @module
 */

import process from "node:process";
import { main } from "./cli.ts";

export { isFailure, nmseLimit, type OpRow } from "./compare.ts";
export { type AdamwRow, type BackendOpsOptions, testAdamwSteps, testBackendOps } from "./harness.ts";

if (import.meta.main) main(process.argv.slice(2)).then((code) => process.exitCode = code);
