// Two optimizers that alternate on one parameter are nearly always a mistake, as in a GAN where each was meant for one
// network: without `params`, an optimizer updates everything that its loss depends on. Handing a parameter from one
// optimizer to the next is not, nor is sharing one that each has in a group.

import { GabbroError } from "../native/error.ts";
import { shown } from "../tensor/arguments.ts";
import type { Tensor } from "../tensor/tensor.ts";

/** Stands for an optimizer without keeping it, and so its state, alive. */
export interface Stepper {
  readonly name: string;
  readonly grouped: WeakSet<Tensor>;
}

/** Which optimizers have stepped one parameter. */
interface Turns {
  readonly parameter: Tensor;
  readonly earlier: WeakSet<Stepper>;
  latest: Stepper | undefined;
  /** How many steps in a row the latest has taken. */
  steps: number;
  hasChangedBack: boolean;
}

const turnsOf = new WeakMap<Tensor, Turns>();

/** What to call before each step that `stepper` takes on these parameters. If it throws, it has counted nothing. */
export function turnTaker(stepper: Stepper, parameters: readonly Tensor[]): () => void {
  const all = parameters.map((parameter) => {
    const turns = turnsOf.get(parameter) ??
      { parameter, earlier: new WeakSet(), latest: undefined, steps: 0, hasChangedBack: false };
    turnsOf.set(parameter, turns);
    return turns;
  });
  return () => {
    for (const turns of all) if (turns.latest !== stepper) checkTurn(stepper, turns);
    for (const turns of all) countTurn(stepper, turns);
  };
}

/** Going back to an optimizer once, after several steps of another, is still a run in phases. */
function checkTurn(stepper: Stepper, { parameter, earlier, latest, steps, hasChangedBack }: Turns): void {
  if (!earlier.has(stepper) || (steps > 1 && !hasChangedBack)) return;
  if (stepper.grouped.has(parameter) && latest?.grouped.has(parameter)) return;
  const problem = `it and another optimizer (${latest?.name}) take turns on a parameter of shape ` +
    `${shown(parameter.shape)}, since each updates all that its loss depends on, whatever its groups`;
  const advice = `give each the parameters that are its own, as in ${stepper.name}({ params: generator.weights() })`;
  throw new GabbroError("invalid_state", `${stepper.name}: ${problem}; ${advice}`);
}

function countTurn(stepper: Stepper, turns: Turns): void {
  if (turns.latest !== stepper) {
    turns.hasChangedBack ||= turns.earlier.has(stepper);
    turns.earlier.add(stepper);
    turns.latest = stepper;
    turns.steps = 0;
  }
  turns.steps++;
}
