// Preloaded by the test tasks. A program's own first seed is random, which would give a test new inputs in every run.

import process from "node:process";
import { isBun } from "../../src/native/runtime.ts";
import { seed } from "../../src/tensor/random_state.ts";

// Bun runs all files in one process, and only its own hook lasts from one to the next.
const runner = isBun ? "bun:test" : "node:test";
const { beforeEach } = await import(runner);
const start = (): void => seed(Number(process.env.GABBRO_TEST_SEED ?? 0));

start();
beforeEach(start);
