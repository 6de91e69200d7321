// Tells which steps compute the same function of their inputs, as those of a model's repeated blocks do.

import { identity } from "../../jit/signature.ts";
import type { Values } from "./evaluate.ts";
import type { Step } from "./graph.ts";
import type { Operator } from "./operator.ts";
import { Known } from "./value.ts";

type Description = (values: Values) => string;

const descriptions = new WeakMap<Operator["run"], Description>();

/** For a function that is made anew for each step: says all that it depends on, given the step's inputs. */
export function described<Run extends Operator["run"]>(run: Run, description: Description): Run {
  descriptions.set(run, description);
  return run;
}

/** The bits, so that zeros of either sign differ. */
export function contentsText({ dtype, shape, contents }: Known): string {
  const bits = contents instanceof Float32Array
    ? new Int32Array(contents.buffer, contents.byteOffset, contents.length)
    : contents;
  return `${dtype} ${shape} ${bits}`;
}

function attributeText(value: unknown): string {
  if (value instanceof Known) return contentsText(value);
  if (Array.isArray(value)) return `[${value.map(attributeText)}]`;
  if (typeof value === "string") return JSON.stringify(value);
  if (Object.is(value, -0)) return "-0";
  return Object(value) === value ? identity(value as object) : String(value);
}

/** The same for two steps only if they do the same to inputs of these dtypes. */
export function kindOf({ type, opset, operator, attributes, outputs }: Step, values: Values): string {
  const run = descriptions.get(operator.run)?.(values) ?? identity(operator.run);
  return `${type} ${opset} (${run}) ${attributeText(Object.values(attributes))} ${outputs.map(Boolean)}`;
}

/** The same for two runs of steps only if they are wired alike, and each does the same. */
export function kindOfAll(
  steps: readonly Step[],
  inputs: readonly string[],
  named: Iterable<readonly string[]>,
): string {
  const names = [...inputs, ...steps.flatMap(({ outputs }) => outputs)];
  const parts = steps.map((step) => `${kindOf(step, [])} ${step.inputs.map((name) => names.indexOf(name))}`);
  return `${parts.join(";")} ${Array.from(named, ([role, name]) => `${role}=${names.indexOf(name)}`)}`;
}
