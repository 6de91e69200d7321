// What the user's code does to a batch. It is traced on the rows of the whole batch, as one process would, and on
// twice as many: whatever then differs in a call has to do with the batch.

import { Trace } from "../graph/trace.ts";
import { persistent } from "../ops/create.ts";
import { maskOf } from "../ops/mask.ts";
import { marked, sequenceMask } from "../ops/padding/views.ts";
import { isRecord } from "../tensor/arguments.ts";
import { rowMajor, sameShape, sizeOf } from "../tensor/layout.ts";
import { modes, withMode } from "../tensor/modes.ts";
import type { Intercept, StepName } from "../tensor/share.ts";
import { Tensor } from "../tensor/tensor.ts";
import { mapTensors, tensorsIn } from "../tensor/tree.ts";
import type { Share } from "./share.ts";

/** A call as it was traced. Its tensors are good only for their shapes and masks. */
export interface Outline {
  readonly name: StepName;
  readonly args: readonly unknown[];
  readonly results: readonly Tensor[];
  /** The calls within a compound step. */
  readonly inner: readonly Outline[];
  /** Whether it lies in the body of a loop, where no exchange can be made. */
  readonly isInLoop: boolean;
}

/** The call on the whole batch, and what the doubled batch shows about it. */
export interface BatchCall extends Outline {
  readonly inputs: readonly Tensor[];
  /** Undefined if they are not the same calls on both batches. */
  readonly parts: readonly BatchCall[] | undefined;
  /** Whether an argument that is neither a tensor nor a shape follows the size of the batch. */
  readonly readsSize: boolean;
  /** The axes of one of its tensors whose sizes follow that of the batch. */
  axesOf(x: unknown): readonly number[];
  /** The first of those that has a run of entries for each sample. A rank holds its own run, or else the whole. */
  splitOf(x: unknown): number | undefined;
}

type Code = (samples: readonly Tensor[]) => unknown;

/** Traces `fn` on stand-ins for so many rows, and throws the trace away. False if `fn` has refused them. */
export function rehearse(samples: readonly Tensor[], rows: number, fn: Code): boolean {
  const trace = new Trace(), masks = samples.map(maskOf);
  const resized = ({ shape, dtype, device }: Tensor): Tensor => {
    const sizes = shape.with(0, rows);
    return trace.standIn(new Tensor(rowMajor(sizes), dtype, device, sizeOf(sizes)), trace.inputs.size);
  };
  const standIn = (x: Tensor, i: number) => marked(resized(x), masks[i] && [sequenceMask(resized(masks[i]))]);
  try {
    persistent(() => trace.record(() => void fn(samples.map(standIn))));
    return true;
  } catch {
    return false;
  } finally {
    for (const constant of trace.constants) constant.dispose();
  }
}

function outlinesOf(share: Share, fn: () => unknown): Outline[] {
  const outlines: Outline[] = [], { trace } = modes;
  const intercept: Intercept = (name, given, run) => {
    const args = mapTensors(given, (x) => x) as unknown[], isInLoop = modes.trace !== trace;
    let result: unknown, inner: Outline[] = [];
    if (name !== "compound") result = withMode("share", undefined, () => run(given));
    else {
      const backward = given[1] as ((output: unknown) => void) | undefined;
      inner = outlinesOf(share, () => {
        result = run(given);
        backward?.(result);
      });
    }
    outlines.push({ name, args, results: tensorsIn(name, "the result", result), inner, isInLoop });
    return result;
  };
  withMode("share", share.with({ intercept }), fn);
  return outlines;
}

/** The calls that `fn` makes, in order. Undefined if it makes others for another size of batch, or refuses one. */
export function batchCalls(share: Share, samples: readonly Tensor[], fn: Code): BatchCall[] | undefined {
  const { total } = share.portion(), traced: Outline[][] = [];
  const isTraced = [total, 2 * total].every((rows) =>
    rehearse(samples, rows, (standIns) => traced.push(outlinesOf(share, () => fn(standIns))))
  );
  return isTraced ? compared(traced[0], traced[1], total) : undefined;
}

function compared(whole: readonly Outline[], doubled: readonly Outline[], rows: number): BatchCall[] | undefined {
  if (whole.length !== doubled.length) return undefined;
  const calls: BatchCall[] = [];
  for (const [i, call] of whole.entries()) {
    const twin = doubled[i], [inputs, others] = [call, twin].map(({ name, args }) => tensorsIn(name, "a call", args));
    const own = [...inputs, ...call.results], twins = [...others, ...twin.results];
    const ranksOf = (all: Tensor[]) => all.map(({ shape }) => shape.length);
    if (call.name !== twin.name || !sameShape(ranksOf(own), ranksOf(twins))) return undefined;
    const sizes = new Map<unknown, readonly number[]>(own.map((x, place) => [x, twins[place].shape]));
    const axesOf = (x: unknown): number[] =>
      sizes.get(x)?.flatMap((size, axis) => size === (x as Tensor).shape[axis] ? [] : [axis]) ?? [];
    const splitOf = (x: unknown) =>
      axesOf(x).find((axis) => {
        const size = (x as Tensor).shape[axis];
        return size % rows === 0 && sizes.get(x)?.[axis] === 2 * size;
      });
    const readsSize = settingsOf(call.name, call.args) !== settingsOf(twin.name, twin.args);
    calls.push({ ...call, inputs, parts: compared(call.inner, twin.inner, rows), readsSize, axesOf, splitOf });
  }
  return calls;
}

/** Where an op is given the shape of its result, which speaks for itself. */
const shapeArguments: Partial<Record<StepName, number>> = {
  ...{ zeros: 0, ones: 0, full: 0, rand: 0, randn: 0, randInt: 2 },
  ...{ reshape: 1, broadcastTo: 1 },
};

/** The arguments of a call that are neither tensors nor shapes, as a text to compare. */
export function settingsOf(name: StepName, given: readonly unknown[]): string {
  const args = given.filter((_, i) => i !== shapeArguments[name]);
  if (name === "slice" && args[0] instanceof Tensor && Array.isArray(args[2])) {
    const { shape } = args[0];
    args[2] = args[2].map((end, axis) => end >= shape[axis] ? null : end);
  }
  return textOf(args);
}

function textOf(item: unknown): string {
  if (ArrayBuffer.isView(item)) return `[${item}]`;
  if (Array.isArray(item) || isRecord(item)) return `{${Object.entries(item).map(([k, v]) => `${k}:${textOf(v)}`)}}`;
  return item !== null && /object|function/.test(typeof item) ? "" : String(item);
}
