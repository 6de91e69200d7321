// A layer or a loss of the user's may sum over its samples, divide by their number, or draw numbers for them along any
// axis. To tell where, it is first traced on twice the rows: whatever then differs in a call has to do with the batch.

import { Trace } from "../graph/trace.ts";
import type { OpName } from "../ops/call.ts";
import { persistent } from "../ops/create.ts";
import { maskOf, withMask } from "../ops/mask.ts";
import * as ops from "../ops/mod.ts";
import { isFloat } from "../tensor/dtype.ts";
import { rowMajor, sameShape, type Shape, sizeOf } from "../tensor/layout.ts";
import { modes, withMode } from "../tensor/modes.ts";
import type { BatchShare } from "../tensor/share.ts";
import { Tensor } from "../tensor/tensor.ts";
import { pooled } from "./pooling.ts";
import type { Share } from "./share.ts";

/** What is compared of a call. */
interface Outline {
  readonly name: OpName;
  /** Of its tensor arguments. */
  readonly shapes: readonly Shape[];
  readonly number: number | undefined;
  result?: Shape;
}

type Intercept = NonNullable<BatchShare["intercept"]>;

/** Their values depend on where in the batch their first tensor lies, or without one, their result. */
const placedOps: readonly OpName[] = ["rand", "randn", "randInt", "dropout", "categorical", "batchNorm"];

const warned = new Set<OpName>();

export function overBatch<Result>(
  share: Share,
  samples: readonly Tensor[],
  fn: (samples: readonly Tensor[]) => Result,
): Result {
  const twins = traceDoubled(share, samples, fn).values(), known = new Map<string, Outline>();
  const intercept: Intercept = (name, args, run) => {
    const own = outlineOf(name, args), key = JSON.stringify([own, args.filter(isShape)]);
    // `recompute` makes some of the calls again, out of turn.
    const twin = modes.inGradientRule ? known.get(key) : twins.next().value;
    if (twin?.name !== name || twin.shapes.length !== own.shapes.length) return share.within(run);
    known.set(key, twin);
    if (placedOps.includes(name)) return withMode("share", placedLike(share, own, twin, args), run);
    return share.within(() => corrected(share, own, twin, args, run()));
  };
  return withMode("share", varied(share, { intercept }), () => fn(samples));
}

function varied(share: Share, changes: Partial<BatchShare>): BatchShare {
  return Object.assign(Object.create(share), changes);
}

function isShape(argument: unknown): argument is Shape {
  return Array.isArray(argument) && argument.every((each) => typeof each === "number");
}

function outlineOf(name: OpName, args: readonly unknown[]): Outline {
  const shapes = args.flat().flatMap((each) => each instanceof Tensor ? [each.shape] : []);
  return { name, shapes, number: args.find((each) => typeof each === "number") };
}

/** Empty if the code refuses: it is then run as it is. */
function traceDoubled(share: Share, samples: readonly Tensor[], fn: (samples: Tensor[]) => unknown): Outline[] {
  const trace = new Trace(), outlines: Outline[] = [];
  const doubled = ({ shape, dtype, device }: Tensor): Tensor => {
    const sizes = shape.with(0, 2 * shape[0]);
    return trace.standIn(new Tensor(rowMajor(sizes), dtype, device, sizeOf(sizes)), trace.inputs.size);
  };
  const intercept: Intercept = (name, args, run) => {
    const outline = outlineOf(name, args), result = withMode("share", undefined, run);
    outlines.push({ ...outline, result: result instanceof Tensor ? result.shape : undefined });
    return result;
  };
  try {
    const masks = samples.map(maskOf);
    persistent(() =>
      trace.record(() => {
        const standIns = samples.map((x, i) => masks[i] ? withMask(doubled(x), doubled(masks[i])) : doubled(x));
        withMode("share", varied(share, { intercept }), () => fn(standIns));
      })
    );
    return outlines;
  } catch {
    return [];
  } finally {
    for (const constant of trace.constants) constant.dispose();
  }
}

function batchAxes(own: Shape, twin: Shape | undefined): number[] {
  return own.flatMap((size, axis) => size === twin?.[axis] ? [] : [axis]);
}

/** The share as a random op or a batch norm should see it. Without samples, it does the same on all ranks. */
function placedLike(share: Share, own: Outline, twin: Outline, args: readonly unknown[]): BatchShare | undefined {
  const [axis] = batchAxes(own.shapes[0] ?? args.find(isShape) ?? [], twin.shapes[0] ?? twin.result);
  return axis === undefined ? undefined : varied(share, { spanOf: (shape) => share.spanOf(shape, axis) });
}

/** What the call would have given on the whole batch, for this rank's rows. `y` is what it gave. */
function corrected(share: Share, own: Outline, twin: Outline, args: readonly unknown[], y: unknown): unknown {
  const { name } = own;
  if (!(y instanceof Tensor) || !twin.result) return y;
  if ((name === "mul" || name === "div") && isFloat(y.dtype) && !Object.is(own.number, twin.number)) {
    const number = extrapolation(own.number as number, twin.number as number);
    if (!number) return unfollowed(share, name, y);
    const [a, b] = args.map((each) => each instanceof Tensor ? each : share.ofGrowth(name, y.device, number));
    return ops[name](a, b).cast(y.dtype);
  }
  const given = Math.max(0, ...own.shapes.map((shape, i) => batchAxes(shape, twin.shapes[i]).length));
  if (given === 0) return y;
  if (sameShape(y.shape, twin.result)) return pooled(share, name, args, y) ?? unfollowed(share, name, y);
  return batchAxes(y.shape, twin.result).length > given ? unfollowed(share, name, y) : y;
}

/** A number as a function of the batch's growth, from its values at 1 and 2. It is a power of the size, or linear. */
function extrapolation(once: number, twice: number): ((growth: number) => number) | undefined {
  const power = Math.round(2 * Math.log2(twice / once)) / 2;
  if (Math.abs(once * 2 ** power / twice - 1) < 1e-12) return (growth) => once * growth ** power;
  return Number.isInteger(once) && Number.isInteger(twice)
    ? (growth) => once + (twice - once) * (growth - 1)
    : undefined;
}

function unfollowed(share: Share, name: OpName, y: Tensor): Tensor {
  if (share.sharing.team.isLeader && !warned.has(name)) {
    const effect = "it sees only each rank's own, so the results depend on the number of ranks";
    console.warn(`gabbro: ${name} mixes the samples of a batch; ${effect}`);
  }
  warned.add(name);
  return y;
}
