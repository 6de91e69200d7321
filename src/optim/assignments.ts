// The state that a step's forward pass assigns, such as running statistics, so that a skipped step can take it back.
// The assignments themselves are watched, so no layer is known by its kind, and state counts wherever it is kept.

import { contentsOf } from "../autograd/recompute.ts";
import { asOneGraph, overwrite } from "../graph/dispatch.ts";
import { full, where } from "../ops/mod.ts";
import { isFloat } from "../tensor/dtype.ts";
import { modes, type Observer, withMode } from "../tensor/modes.ts";
import type { Tensor } from "../tensor/tensor.ts";

export class Assignments {
  /** The contents that each tensor had before its first assignment. */
  readonly #before = new Map<Tensor, Tensor>();

  record<Result>(fn: () => Result): Result {
    const { observer: outer, trace } = modes;
    const observer: Observer = {
      read: (x) => outer?.read(x),
      draw: (fresh) => outer?.draw(fresh) ?? fresh(),
      assign: (target) => {
        outer?.assign(target);
        if (!this.#before.has(target)) this.#before.set(target, contentsOf(target, trace));
      },
    };
    return withMode("observer", observer, fn);
  }

  /** Without the step's own scratch tensors, which have been freed or exist only in its trace. */
  #live(): [Tensor, Tensor][] {
    return [...this.#before].filter(([x]) => !x.isDisposed && !x.masks && (!x.traced || x.traced.trace.inputs.has(x)));
  }

  targets(): Tensor[] {
    return this.#live().map(([x]) => x);
  }

  /** One bool: whether every element of state that was finite still is. A running minimum may start at infinity. */
  staysFinite(device: string): Tensor {
    const floats = this.#live().filter(([x]) => isFloat(x.dtype));
    const sums = floats.map(([x, before]) => where(before.sub(before).equal(0), x.sub(x), 0).sum().to(device));
    return sums.reduce((total, sum) => total.add(sum), full([], 0, { dtype: "f32", device })).equal(0);
  }

  /** Takes back each assignment for which the bool is false. It must not be taped. */
  keepOnlyIf(op: string, condition: (x: Tensor) => Tensor): void {
    asOneGraph(op, (trace) => {
      for (const [x, before] of this.#live()) overwrite(op, trace, x, where(condition(x).to(x.device), x, before));
    });
  }

  [Symbol.dispose](): void {
    for (const before of this.#before.values()) before.dispose();
  }
}
