// Things done to all the gradients together.

import type { Gradients } from "../autograd/backward.ts";
import { storedValues, withStoredValues } from "../autograd/rows.ts";
import { untaped } from "../autograd/tape.ts";
import { asOneGraph, commonDevice } from "../graph/dispatch.ts";
import { add, cast, div, minimum, mul, square, sub, sum, to, zeros } from "../ops/mod.ts";
import { checkArguments, invalidArgument, shapeMismatch, shown } from "../tensor/arguments.ts";
import { sameShape } from "../tensor/layout.ts";
import { checkFloatTensor, type Tensor } from "../tensor/tensor.ts";

export function checkGradients(op: string, gradients: Gradients): [Tensor, Tensor][] {
  if (!(gradients instanceof Map)) {
    throw invalidArgument(op, `expected the Map that backward returns, not ${shown(gradients)}`);
  }
  for (const [parameter, gradient] of gradients) {
    const { shape } = checkFloatTensor(op, parameter, "each parameter");
    if (!sameShape(shape, checkFloatTensor(op, gradient, "each gradient").shape)) {
      throw shapeMismatch(op, `a parameter has shape ${shown(shape)}, but its gradient ${shown(gradient.shape)}`);
    }
    commonDevice(op, [parameter, gradient]);
  }
  return [...gradients];
}

/** The f32 sum of `term` over every element of every tensor, on the first one's device. */
function grandTotal(tensors: readonly Tensor[], term: (x: Tensor) => Tensor): Tensor {
  const sums = tensors.map((x) => to(sum(term(cast(storedValues(x), "f32"))), tensors[0].device));
  return sums.length > 0 ? sums.reduce((total, part) => add(total, part)) : zeros([], { dtype: "f32" });
}

/** One bool. `x - x` is NaN exactly where `x` is not finite. */
export function allFinite(tensors: readonly Tensor[]): Tensor {
  return grandTotal(tensors, (x) => sub(x, x)).equal(0);
}

/** One f32: the sum of the squares of all the elements. */
export function squaredNorm(tensors: readonly Tensor[]): Tensor {
  return grandTotal(tensors, square);
}

/** What {@linkcode clipGradNorm} gives. */
export interface ClippedGradients {
  /** A new Map. */
  grads: Gradients;
  /** The norm before clipping: one f32. */
  norm: Tensor;
}

/**
 * Scales all the gradients down together, if need be, so that their joint L2 norm is at most `maxNorm`.
 *
 * @example
 * ```ts
 * const w = gb.param([3, 4]);
 * const { grads, norm } = gb.clipGradNorm(gb.backward(gb.withGradTape(() => w.square().sum())), 1);
 * gb.sgd({ lr: 0.1 }).step(grads);
 * console.log(norm.item()); // 10
 * ```
 */
export function clipGradNorm(gradients: Gradients, maxNorm: number): ClippedGradients {
  const op = "clipGradNorm";
  checkArguments(op, arguments, 2);
  const entries = checkGradients(op, gradients);
  if (typeof maxNorm !== "number" || !(maxNorm >= 0)) {
    throw invalidArgument(op, `maxNorm must be at least 0, not ${shown(maxNorm)}`);
  }
  const stored = entries.map(([, gradient]) => storedValues(gradient));
  const [norm, ...clipped] = untaped(() =>
    asOneGraph(op, () => {
      const length = squaredNorm(stored).sqrt();
      const scale = minimum(div(maxNorm, add(length, 1e-6)), 1);
      return [length, ...stored.map((values) => cast(mul(values, to(scale, values.device)), values.dtype))];
    })
  );
  const grads = new Map(entries.map(([parameter, old], i) => [parameter, withStoredValues(old, clipped[i])]));
  for (const [i, gradient] of [...grads.values()].entries()) if (gradient !== clipped[i]) clipped[i].dispose();
  return { grads, norm };
}
