// The reduce primitive, and the taped sum that gradients are made with.

import { withGradient } from "../autograd/tape.ts";
import { copy, input, isBetterCopied, mapTo, primitive, view } from "../graph/dispatch.ts";
import { Formula } from "../graph/formula.ts";
import { operand } from "../graph/node.ts";
import type { ReductionCode } from "../native/table.generated.ts";
import { type Dtype, isFloat } from "../tensor/dtype.ts";
import { type Layout, narrowed, permuted, rowMajor, sameShape, type Shape, sizeOf } from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { broadcastTo, withShape } from "./shape.ts";

/** A reduction whose arguments have been checked. */
export interface Reduction {
  readonly op: string;
  /** Rising. */
  readonly axes: readonly number[];
  /** How many elements go into each result. */
  readonly count: number;
  /** The result's shape with the reduced axes kept, and as it is wanted. */
  readonly kept: Shape;
  readonly shape: Shape;
}

export function reductionOver(op: string, shape: Shape, axes: readonly number[], keepDims: boolean): Reduction {
  const kept: number[] = [], others: number[] = [];
  let count = 1;
  for (let axis = 0; axis < shape.length; axis++) {
    const isReduced = axes.includes(axis);
    kept.push(isReduced ? 1 : shape[axis]);
    if (isReduced) count *= shape[axis];
    else others.push(shape[axis]);
  }
  return { op, axes, count, kept, shape: keepDims ? kept : others };
}

function withAxesTogether(x: Layout, axes: readonly number[], end: number): Layout {
  const all = x.shape.map((_, axis) => axis);
  return permuted(x, [...all.slice(0, end).filter((axis) => !axes.includes(axis)), ...axes, ...all.slice(end)]);
}

/** What tells one reduction of a shape from another, as the settings of a `composite`. */
export function settingsOf({ axes, shape }: Reduction): string {
  let bits = shape.length;
  for (let i = 0; i < axes.length; i++) bits |= 16 << axes[i];
  return `${bits}`;
}

/** Not taped. Axes that are not neighbours are first moved next to the last of them, which costs only a view. */
export function reduce(
  kind: keyof typeof ReductionCode,
  x: Tensor,
  { op, axes, count, shape }: Reduction,
  dtype: Dtype,
): Tensor {
  const end = axes.length > 0 ? axes[axes.length - 1] + 1 : x.shape.length, inner = sizeOf(x.shape, end);
  let outer = 1;
  for (let axis = 0; axis < end; axis++) if (!axes.includes(axis)) outer *= x.shape[axis];
  const areNeighbours = axes.length === 0 || end - axes[0] === axes.length;
  // Down wide columns, the kernel transposes in tiles by itself.
  const isTiled = areNeighbours && end === x.shape.length - 1 && inner >= 16;
  const read = !modes.trace && !isTiled && isBetterCopied(input(op, x)) ? copy(op, x) : input(op, x);
  using _copied = read === x ? undefined : read;
  const source = operand(read, areNeighbours ? read : withAxesTogether(read, axes, end));
  const y = primitive(op, "reduce", [source], { kind, axis: { outer, size: count, inner } }, shape, dtype);
  modes.exporter?.saw(op, "reduce", [kind, x, axes], y);
  return y;
}

/** The most terms that are added as views, and the fewest rows of results for which that beats a reduction. */
const fewTerms = 4, manyRows = 256;
const sumOfAll = new Formula((...terms) => terms.reduce((sum, term) => sum.add(term)));

/** A reduction would start anew for each short row of results, as in the gradient of an enlarged image. */
function sumOfViews(x: Tensor, { op, axes, count, kept, shape }: Reduction, dtype: Dtype): Tensor | undefined {
  if (count < 2 || count > fewTerms || !isFloat(x.dtype) || modes.exporter) return undefined;
  const last = axes[axes.length - 1];
  if (sizeOf(kept, last) < 2 || sizeOf(kept, 0, last) < manyRows) return undefined;
  const terms = axes.reduce(
    (layouts: Layout[], axis) =>
      layouts.flatMap((each) => Array.from({ length: x.shape[axis] }, (_, i) => narrowed(each, axis, i, 1))),
    [input(op, x)],
  );
  using sums = mapTo(op, sumOfAll, terms.map((layout) => operand(x, layout)), kept, dtype, x.device);
  return view(op, sums, rowMajor(shape));
}

/** `x` is a float, or of the result's class. */
export function total(x: Tensor, reduction: Reduction, dtype: Dtype): Tensor {
  const { op, kept } = reduction;
  const { shape } = x;
  return withGradient(op, sumOfViews(x, reduction, dtype) ?? reduce("sum", x, reduction, dtype), {
    of: x,
    gradient: (g) => broadcastTo(withShape(op, g, kept), shape),
  });
}

/** The gradient of a broadcast: `g` itself if there was none. */
export function sumTo(g: Tensor, shape: Shape): Tensor {
  if (sameShape(g.shape, shape)) return g;
  const lead = g.shape.length - shape.length;
  const axes = g.shape.flatMap((size, axis) => axis < lead || shape[axis - lead] !== size ? [axis] : []);
  return total(g, { ...reductionOver("sum", g.shape, axes, true), shape }, "f32");
}
