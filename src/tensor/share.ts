// What the core knows of data-parallel training. The code is all in src/distributed/, and comes with the user's group,
// so a program without one never loads it.

import type { Group } from "../distributed/group.ts";
import type { Team } from "../distributed/team.ts";
import type { AnyLayer } from "../nn/layer.ts";
import type { OpName } from "../ops/call.ts";
import { invalidArgument, shown } from "./arguments.ts";
import type { Shape } from "./layout.ts";
import { modes } from "./modes.ts";
import type { Tensor } from "./tensor.ts";

/** Where one rank's tensor lies in that of the whole batch. Each replay reads the numbers anew. */
export interface Span {
  readonly axis: number;
  /** How many entries of that axis the ranks before it have, and all ranks together. */
  before(): number;
  whole(): number;
}

/** Of some values, in f32. Their mean is `estimate + offset`, in two parts so that a large one costs no accuracy. */
export interface Moments {
  readonly count: Tensor | number;
  readonly estimate: Tensor | number;
  readonly offset: Tensor | number;
  readonly variance: Tensor;
}

/**
 * A public op, or one of the steps that are none:
 * - `"rowwise"` has a list of tensors, and treats each entry of their first axis alone.
 * - `"compound"` has a list of tensors, and is known by the ops that it calls. A function after the list calls those
 *   of its gradient, given its result.
 * - `"loop"` has the number of its steps, and `"gradient"` marks a backward pass. Neither does any work.
 */
export type StepName = OpName | "rowwise" | "compound" | "loop" | "gradient";

/** `run` does the step. That of a public op does it as it was called, whatever it is given. */
export type Intercept = (
  name: StepName,
  args: readonly unknown[],
  run: (args: readonly unknown[]) => unknown,
) => unknown;

/** While other ranks hold the rest of the batch: what ops need, to give what they would on all of it. */
export interface BatchShare {
  /** Undefined if a tensor of this shape has no axis of samples. */
  spanOf(shape: Shape): Span | undefined;
  /** Of an f32 tensor, over the ranks. */
  sum(op: string, x: Tensor): Tensor;
  /** The sum of an i32 over the ranks before this one. */
  sumBefore(op: string, count: Tensor): Tensor;
  /** The sum over the ranks of an f32 count of samples or steps. */
  wholeCount(op: string, count: Tensor): Tensor;
  /** This rank's part, as an f32, of the rows of the batch. */
  fraction(op: string, device: string): Tensor;
  /** Those of all the ranks' values together. */
  moments(op: string, own: Moments): Record<keyof Moments, Tensor>;
  /** Takes over each step of the user's code. */
  readonly intercept?: Intercept;
  /** The same, for making the calls from here on a second time. */
  fork?(): BatchShare;
  /** Whether a layer is one `"rowwise"` step. */
  isRowwise(layer: AnyLayer): boolean;
  /** Runs a model, or other code of the user's, on this rank's samples. It gives their part of the whole's result. */
  overBatch<Result>(samples: readonly Tensor[], fn: (samples: readonly Tensor[]) => Result, model?: AnyLayer): Result;
}

/** `BatchShare.overBatch`, which in one process is a plain call. */
export function overBatch<Result>(
  samples: readonly Tensor[],
  fn: (samples: readonly Tensor[]) => Result,
  model?: AnyLayer,
): Result {
  return modes.share ? modes.share.overBatch(samples, fn, model) : fn(samples);
}

/** Runs a step that is no public op. In a group, it may be given the rows of all ranks in place of its own. */
export function asStep<Args extends unknown[], Result>(
  name: Exclude<StepName, OpName>,
  args: [...Args],
  run: (...args: NoInfer<Args>) => Result,
): Result {
  const intercept = modes.insideOp ? undefined : modes.share?.intercept;
  return intercept ? intercept(name, args, (given) => run(...given as Args)) as Result : run(...args);
}

/** Checks the option `group`. Undefined without one, and for a group of one. */
export function teamOf(op: string, group: Group | undefined): Team | undefined {
  if (group === undefined || (typeof group === "object" && group !== null && "team" in group)) return group?.team;
  throw invalidArgument(op, `group must be what await join() of "gabbro/distributed" gives, not ${shown(group)}`);
}

/** Runs a call that may have a group. */
export function inTurn<Result>(op: string, team: Team | undefined, run: () => Promise<Result>): Promise<Result> {
  return team ? team.task(op, run) : run();
}
