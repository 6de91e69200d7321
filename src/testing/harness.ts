import { setImmediate } from "node:timers/promises";
import { jit } from "../jit/jit.ts";
import { mul, param, square, sub, sum } from "../ops/mod.ts";
import { adamw } from "../optim/rules.ts";
import { checkArguments, checkOptions, invalidArgument, shown } from "../tensor/arguments.ts";
import { type Device, resolveDevice } from "../tensor/device.ts";
import { tidy } from "../tensor/scope.ts";
import { drawInputs, normal, uniform } from "./case.ts";
import { cases } from "./cases/mod.ts";
import { compare, type OpRow } from "./compare.ts";

/** Options of {@linkcode testBackendOps}. */
export interface BackendOpsOptions {
  /** Keeps only the cases whose name contains this. */
  filter?: string;
}

/**
 * Runs every registered case on the CPU and on a device, with the same seeded inputs. Each graph is planned once and
 * run three times, with its outputs and scratch memory overwritten by NaN in between.
 *
 * @example
 * ```ts
 * import { isFailure, testBackendOps } from "gabbro/testing";
 *
 * const rows = await testBackendOps("auto", { filter: "soft_max" });
 * console.log(rows.filter(isFailure));
 * ```
 */
export async function testBackendOps(device: Device, options: BackendOpsOptions = {}): Promise<OpRow[]> {
  const op = "testBackendOps";
  checkArguments(op, arguments, 2);
  const { filter = "" } = checkOptions(op, options, ["filter"]);
  if (typeof filter !== "string") throw invalidArgument(op, `the filter must be a string, not ${shown(filter)}`);
  const id = resolveDevice(op, device);
  const rows: OpRow[] = [];
  for (const each of cases.filter(({ name }) => name.includes(filter))) {
    rows.push(compare(each, id));
    await setImmediate();
  }
  return rows;
}

/** One step of {@linkcode testAdamwSteps}. */
export interface AdamwRow {
  /** From 1. */
  step: number;
  /** The sum of the weights on the CPU. */
  wCpu: number;
  /** The same on the device. */
  wBackend: number;
  /** Their difference, which must stay within 1e-4. */
  absDiff: number;
}

const adamwSteps = 12;
export const adamwLimit = 1e-4;

function adamwSums(device: string): number[] {
  return tidy(() => {
    const inputs = [normal([64]), normal([64]), uniform([64], 0.5, 2)];
    const [start, target, stiffness] = drawInputs({ name: "adamw", inputs }).map((x) => x.to(device));
    using weights = param(start);
    const optimizer = adamw({ lr: 0.05, weightDecay: 0.1 });
    using step = jit(() => optimizer.minimize(() => sum(mul(square(sub(weights, target)), stiffness))));
    return Array.from({ length: adamwSteps }, () => {
      step();
      return weights.data("f32").reduce((total, weight) => total + weight, 0);
    });
  });
}

/**
 * Takes 64 weights through AdamW steps of one reused plan, on the CPU and on a device.
 *
 * @example
 * ```ts
 * import { testAdamwSteps } from "gabbro/testing";
 *
 * console.table(await testAdamwSteps("auto"));
 * ```
 */
export async function testAdamwSteps(device: Device): Promise<AdamwRow[]> {
  checkArguments("testAdamwSteps", arguments, 1);
  const id = resolveDevice("testAdamwSteps", device);
  const onCpu = adamwSums("cpu");
  await setImmediate();
  return adamwSums(id).map((wBackend, i) => ({
    step: i + 1,
    wCpu: onCpu[i],
    wBackend,
    absDiff: Math.abs(wBackend - onCpu[i]),
  }));
}
