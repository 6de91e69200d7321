// Every attention node of a decoder may take the length of its cache from one tensor. If that is not known beforehand,
// each would end a plan to read it. Here a step of its own reads it once, and the others get a known value.

import type { Step } from "./graph.ts";
import { operator } from "./operator.ts";
import { contentsOf, Known } from "./value.ts";

const read = operator({}, (call) => {
  const value = call.value(0);
  return value instanceof Known ? value : new Known(value.shape, value.dtype, contentsOf(value));
});

const onHost = (name: string) => `${name}\0on the host`;

/** Each is read as soon as it is made, so that little runs before it. */
export function withSizesReadOnce(steps: readonly Step[]): readonly Step[] {
  const sizesOf = ({ operator, inputs }: Step) => (operator.sizes ?? []).flatMap((input) => inputs[input] || []);
  const readers = new Map(steps.flatMap((step) => {
    return sizesOf(step).map((name): [string, Step] => {
      return [name, {
        ...step,
        type: "Identity",
        operator: read,
        attributes: {},
        inputs: [name],
        outputs: [onHost(name)],
      }];
    });
  }));
  if (readers.size === 0) return steps;
  const readersOf = (names: Iterable<string>) => [...names].flatMap((name) => readers.get(name) ?? []);
  const given = new Set(readers.keys()).difference(new Set(steps.flatMap(({ outputs }) => outputs)));
  const rewired = steps.flatMap((step) => {
    const inputs = step.inputs.map((name, input) => name && step.operator.sizes?.includes(input) ? onHost(name) : name);
    return [{ ...step, inputs }, ...readersOf(step.outputs)];
  });
  return [...readersOf(given), ...rewired];
}
