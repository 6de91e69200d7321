// A list of tensors that flows along one edge of a graph.

import { reshape } from "../../ops/shape.ts";
import type { Dtype } from "../../tensor/dtype.ts";
import type { Shape } from "../../tensor/layout.ts";
import { outsideScopes } from "../../tensor/scope.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { Value } from "./value.ts";

/** A view that no scope frees, since any number of later sequences may share it. */
const held = (item: Value): Value => item instanceof Tensor ? outsideScopes(() => reshape(item, item.shape)) : item;

/** It never changes. To whatever asks for a value's shape, it is a vector of its items. */
export class Sequence {
  /** Stands for an optional that holds nothing. One that holds a value is that value. */
  static readonly none: Sequence = new Sequence([]);
  /** Stands, in a trace, for one that was made outside it. As an argument, each length would need a plan. */
  static readonly unseen: Sequence = new Sequence([]);

  readonly size: number;
  /** Its items come first. Longer sequences may share the list, so appending copies nothing. */
  readonly #shared: Value[];

  private constructor(shared: Value[]) {
    this.#shared = shared;
    this.size = shared.length;
  }

  static of(items: readonly Value[]): Sequence {
    return new Sequence(items.map(held));
  }

  /** jit finds the tensors of a result only in plain lists. */
  static asResult(value: Value): Value | Value[] {
    return value instanceof Sequence && value.size > 0 ? value.items() : value;
  }

  get shape(): Shape {
    return [this.size];
  }

  get dtype(): Dtype {
    return this.#shared[0]?.dtype ?? "f32";
  }

  items(): Value[] {
    return this.#shared.slice(0, this.size);
  }

  at(position: number): Value {
    return this.#shared[position];
  }

  inserted(position: number, item: Value): Sequence {
    // An empty one may be the constant result of a plan, and must not keep the tensors of a run.
    const canShare = position > 0 && position === this.#shared.length;
    const list = canShare ? this.#shared : this.items();
    list.splice(position, 0, held(item));
    return new Sequence(list);
  }

  erased(position: number): Sequence {
    return new Sequence(this.items().toSpliced(position, 1));
  }

  /** For the end of a run: it frees the items of related sequences too. The collector finds any others. */
  dispose(): void {
    for (const item of this.#shared) if (item instanceof Tensor) item.dispose();
  }
}
