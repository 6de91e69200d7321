// Turns a line of tests/fixtures/ops.jsonl into a call.

import * as gb from "gabbro";
import { numbers } from "./fixtures.ts";

/** Such as `"add"` or `"fft.rfft"`. */
export const named = (op) => op.split(".").reduce((owner, name) => owner[name], gb);

/** Replaces each random input of a call, in order. */
export function substitute(args, replace) {
  let count = 0;
  const visit = (item) => {
    if (item === null || typeof item !== "object") return item;
    if ("random" in item) return replace(item.random, count++);
    return Array.isArray(item)
      ? item.map(visit)
      : Object.fromEntries(Object.entries(item).map(([key, value]) => [key, visit(value)]));
  };
  return visit(args);
}

export function makeInputs({ args }, device, floatDtype = "f32") {
  const inputs = [];
  substitute(args, (spec, seed) => {
    const make = spec.grad ? gb.param : gb.tensor;
    inputs.push(
      make(numbers(seed, spec), { shape: spec.shape, dtype: spec.dtype === "f32" ? floatDtype : spec.dtype, device }),
    );
  });
  return inputs;
}
