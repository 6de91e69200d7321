// The reduce primitive, and the taped sum that gradients are made with.

import { withGradient } from "../autograd/tape.ts";
import { input, primitive } from "../graph/dispatch.ts";
import { operand } from "../graph/node.ts";
import type { ReductionCode } from "../native/table.generated.ts";
import type { Dtype } from "../tensor/dtype.ts";
import { permuted, sameShape, type Shape, sizeOf } from "../tensor/layout.ts";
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
  const kept = shape.map((size, axis) => axes.includes(axis) ? 1 : size);
  const count = sizeOf(axes.map((axis) => shape[axis]));
  return { op, axes, count, kept, shape: keepDims ? kept : shape.filter((_, axis) => !axes.includes(axis)) };
}

/** Not taped. Axes that are not neighbours are first moved last, which costs only a view. */
export function reduce(
  kind: keyof typeof ReductionCode,
  x: Tensor,
  { op, axes, count, shape }: Reduction,
  dtype: Dtype,
): Tensor {
  const first = axes[0] ?? x.shape.length;
  const others = x.shape.map((_, axis) => axis).filter((axis) => !axes.includes(axis));
  const areNeighbours = axes.every((axis, i) => axis === first + i);
  const [outer, inner] = areNeighbours
    ? [sizeOf(x.shape, 0, first), sizeOf(x.shape, first + axes.length)]
    : [sizeOf(shape), 1];
  const source = operand(input(op, x), areNeighbours ? x : permuted(x, [...others, ...axes]));
  const y = primitive(op, "reduce", [source], { kind, axis: { outer, size: count, inner } }, shape, dtype);
  modes.witness?.saw(op, "reduce", [kind, x, axes], y);
  return y;
}

/** `x` is a float, or of the result's class. */
export function total(x: Tensor, reduction: Reduction, dtype: Dtype): Tensor {
  const { op, kept } = reduction;
  const { shape } = x;
  return withGradient(op, reduce("sum", x, reduction, dtype), {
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
