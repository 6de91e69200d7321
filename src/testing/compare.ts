// Runs a case on two devices and measures how far apart they are.

import { jit } from "../jit/jit.ts";
import { GabbroError } from "../native/error.ts";
import { checkArguments } from "../tensor/arguments.ts";
import { isFloat } from "../tensor/dtype.ts";
import { withMode } from "../tensor/modes.ts";
import { setRandomState, withoutDrawing } from "../tensor/random_state.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { type Case, drawInputs } from "./case.ts";

/** The outcome of one case. */
export interface OpRow {
  /** The case's name. */
  op: string;
  /** The worst `sum((device - cpu)^2) / sum(cpu^2)` of any result in any run; null if `note` says why there is none. */
  nmse: number | null;
  /** `"unsupported by backend"`, which is no failure, or what went wrong. */
  note: string | null;
}

type Elements = ArrayLike<number | bigint>;

const runs = 3;
const unsupported = "unsupported by backend";

/** The largest NMSE that a case may have. */
export function nmseLimit(op: string): number {
  checkArguments("nmseLimit", arguments, 1);
  return op.endsWith("_as_bf16") || op.endsWith("_quantized") ? 1e-4 : op.endsWith("_as_f16") ? 1e-5 : 1e-6;
}

/** Whether a row is a failure: over its limit, or without a figure for any reason but lack of support. */
export function isFailure({ op, nmse, note }: OpRow): boolean {
  checkArguments("isFailure", arguments, 1);
  return nmse === null ? note !== unsupported : !(nmse <= nmseLimit(op));
}

/** The results of each run of one plan. Its outputs and scratch memory are filled with NaN before every run. */
function execute({ run }: Case, inputs: readonly Tensor[], device: string, times: number): Elements[][] {
  const jitted = jit((...tensors: Tensor[]) => [run(...tensors)].flat());
  using _plans = jitted;
  return tidy(() => {
    const moved = inputs.map((x) => x.to(device));
    return Array.from({ length: times }, () =>
      withoutDrawing(() => {
        setRandomState({ seed: 2024, draws: 0 });
        return withMode("poison", true, () => jitted(...moved)).map((y) =>
          isFloat(y.dtype) ? y.data("f32") : y.data("i64")
        );
      }));
  });
}

/** Integers have no rounding to excuse a difference. */
function nmse(expected: Elements, actual: Elements, expectsNonFinite: boolean): number {
  if (expected.length !== actual.length) {
    throw new Error(`${actual.length} elements where the CPU has ${expected.length}`);
  }
  let error = 0, energy = 0;
  for (let i = 0; i < expected.length; i++) {
    const a = expected[i], b = actual[i];
    if (typeof a === "number" && typeof b === "number" && Number.isFinite(a) && Number.isFinite(b)) {
      error += (a - b) ** 2;
      energy += a ** 2;
    } else if (!Object.is(a, b) || (typeof a === "number" && !expectsNonFinite)) {
      throw new Error(`element ${i} is ${b}, and on the CPU ${a}`);
    }
  }
  if (error > 0 && energy === 0) throw new Error("the CPU gives only zeros, and the device does not");
  return error === 0 ? 0 : error / energy;
}

/** `subject` runs on the device. It differs from `reference` only where a test plants a fault. */
export function compare(reference: Case, device: string, subject: Case = reference): OpRow {
  const op = reference.name;
  let place = "on the CPU";
  try {
    return tidy(() => {
      const inputs = drawInputs(reference);
      const [expected] = execute(reference, inputs, "cpu", 1);
      place = `on ${device}`;
      const errors = execute(subject, inputs, device, runs).flatMap((results, run) =>
        results.map((actual, result) => {
          place = `run ${run + 1}, result ${result}`;
          return nmse(expected[result], actual, reference.expectsNonFinite ?? false);
        })
      );
      return { op, nmse: Math.max(...errors), note: null };
    });
  } catch (error) {
    const isUnsupported = error instanceof GabbroError && error.code === "unsupported";
    return { op, nmse: null, note: isUnsupported ? unsupported : `${place}: ${(error as Error).message}` };
  }
}
