// Checks every value of a column, on the device where it lies and without blocking the event loop.

import { asOneGraph, map } from "../graph/dispatch.ts";
import { Formula } from "../graph/formula.ts";
import { Scalar } from "../graph/node.ts";
import { type ErrorCode, GabbroError } from "../native/error.ts";
import { persistent } from "../ops/create.ts";
import { inBackground } from "../ops/read.ts";
import { shown } from "../tensor/arguments.ts";
import { isFloat } from "../tensor/dtype.ts";
import { sizeOf } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";

/** What a column may hold, beyond being finite. */
export interface Range {
  readonly least: number;
  readonly most: number;
  readonly isWhole: boolean;
  readonly code: ErrorCode;
  /** Follows "y holds 7 at [3], but ". */
  readonly rule: string;
}

/** Values that may stand for a missing target. */
export interface Gaps {
  /** The class `ignoredClass`. */
  readonly ignored?: boolean;
  readonly nan?: boolean;
}

/** As in PyTorch, a label that leaves its sample or step out. */
export const ignoredClass = -100;

const largestFloat = 3.4028234663852886e38;
const sound = 0, gap = 1, invalid = 2;
const verdict = new Formula((x, least, most, isWhole, mayIgnore, mayBeNaN) => {
  const isInvalid = x.ge(least).and(x.le(most)).eq(0).or(isWhole.and(x.ne(x.floor())));
  const isGap = mayIgnore.and(x.to("f32").eq(ignoredClass)).or(mayBeNaN.and(x.ne(x)));
  return isGap.select(gap, isInvalid.select(invalid, sound));
});

/** Whether it holds any of the gaps that it may. */
export async function checkValues(
  op: string,
  name: string,
  x: Tensor,
  range: Range | undefined,
  { ignored = false, nan = false }: Gaps = {},
): Promise<boolean> {
  if (x.size === 0 || (!range && !ignored && !isFloat(x.dtype))) return false;
  const { least = -Infinity, most = Infinity, isWhole = false } = range ?? {};
  const bounds = [Math.max(least, -largestFloat), Math.min(most, largestFloat)].map((bound) => new Scalar(() => bound));
  const flags = [isWhole, ignored, nan].map((flag) => new Scalar(Number(flag), "i32"));
  const verdicts = () => map(op, verdict, [x, ...bounds, ...flags], "i32");
  const [found] = await readGraph(op, () => verdicts().max());
  if (found !== invalid) return found === gap;

  const [index] = await readGraph(op, () => verdicts().argMax());
  const place = x.shape.map((size, axis) => Math.floor(index / sizeOf(x.shape, axis + 1)) % size);
  const [value] = await readGraph(op, () => x.slice(place, place.map((at) => at + 1)).cast("f32"));
  const problem = `${op}: ${name} holds ${Number(value.toPrecision(7))} at ${shown(place)}`;
  if (range && Number.isFinite(value)) throw new GabbroError(range.code, `${problem}, but ${range.rule}`);
  throw new GabbroError("not_finite", `${problem}; drop that row or fill in the missing value`);
}

async function readGraph(op: string, compute: () => Tensor): Promise<ArrayLike<number> & Iterable<number>> {
  using result = persistent(() => inBackground(() => asOneGraph(op, () => [compute()])[0]));
  return await result.read() as Float32Array | Int32Array;
}
