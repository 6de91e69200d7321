// A fused op is a quick way to what a plain definition in other ops gives. The definition is the oracle in its tests,
// and the route to derivatives for which it has no kernel.

import { view } from "../graph/dispatch.ts";
import { modes } from "../tensor/modes.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { gradientsThrough, type Optionals } from "./pullback.ts";
import { record, type Rule, untaped } from "./tape.ts";

export type Definition = (inputs: Optionals) => Optionals;

const present = (tensors: Optionals): Tensor[] => tensors.filter((x) => x !== undefined);

/** What `fused` gives, with the gradients of `definition`. */
export function definedAs(op: string, inputs: Optionals, fused: () => Optionals, definition: Definition): Optionals {
  if (!modes.taping) return fused();
  // Views, because each output of a node must be a new tensor.
  const outputs = untaped(fused).map((y) => y && view(op, y, y));
  const places = outputs.flatMap((y, i) => y ? [i] : []);
  const defined = (watched: Optionals): Optionals => {
    const all = definition(watched);
    return places.map((i) => all[i]);
  };
  record(op, present(outputs), inputs, present(inputs), (gradients, needed) => {
    return gradientsThrough(op, defined, inputs, gradients, needed);
  });
  return outputs;
}

/** `record` for an op whose rule is fused too. It keeps the inputs, beside what is `kept`. */
export function recordFused(
  op: string,
  outputs: readonly Tensor[],
  inputs: Optionals,
  kept: readonly Tensor[],
  rule: Rule,
  definition: Definition,
): void {
  if (!modes.taping) return;
  const count = inputs.length;
  record(op, outputs, inputs, [...present(inputs), ...kept], (gradients, needed) =>
    definedAs(
      op,
      [...inputs, ...gradients],
      () => rule(gradients, needed).map((gradient, i) => needed[i] ? gradient : undefined),
      (both) => gradientsThrough(op, definition, both.slice(0, count), both.slice(count), needed),
    ));
}
