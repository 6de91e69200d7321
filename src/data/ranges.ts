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

const largestFloat = 3.4028234663852886e38;
const isInvalid = new Formula((x, least, most, isWhole) => {
  return x.ge(least).and(x.le(most)).eq(0).or(isWhole.and(x.ne(x.floor())));
});

export async function checkValues(op: string, name: string, x: Tensor, range: Range | undefined): Promise<void> {
  if (x.size === 0 || (!range && !isFloat(x.dtype))) return;
  const { least = -Infinity, most = Infinity, isWhole = false } = range ?? {};
  const bounds = [Math.max(least, -largestFloat), Math.min(most, largestFloat)].map((bound) => new Scalar(() => bound));
  const invalid = () => map(op, isInvalid, [x, ...bounds, new Scalar(Number(isWhole), "i32")], "i32");
  const [found] = await readGraph(op, () => invalid().max());
  if (found === 0) return;

  const [index] = await readGraph(op, () => invalid().argMax());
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
