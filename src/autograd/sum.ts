// What has reached one tensor so far in a backward pass.

import { copy } from "../graph/dispatch.ts";
import type { Dtype } from "../tensor/dtype.ts";
import { type Shape, sizeOf } from "../tensor/layout.ts";
import { Tensor } from "../tensor/tensor.ts";
import { added, indicesOf, type Part, type Place, sumOfParts } from "./parts.ts";
import { areFew, gradientOf, Rows, summedRows } from "./rows.ts";
import { sameAs } from "./tape.ts";

/** It is kept in f32, so that a 16-bit tensor used many times loses nothing. Its tensors are its own. */
export class Sum {
  #total: Tensor | undefined;
  /** Not yet in the total. */
  #parts: Part[] = [];
  #partsSize = 0;
  /** Of every part so far. */
  readonly #places: Place[] = [];
  #hasOnlyParts = true;

  constructor(readonly shape: Shape, readonly dtype: Dtype) {}

  /** Gives the new tensors that it holds, which the caller's scope must not free. */
  add(op: string, gradient: Tensor | Part): Tensor[] {
    if (gradient instanceof Tensor) {
      this.#hasOnlyParts = false;
      using before = this.#parts.length > 0 ? this.total(op) : this.#total;
      return [this.#total = added(op, before, gradient)];
    }
    const part = gradient.owned(op), { entries } = part.place;
    this.#parts.push(part);
    this.#places.push(part.place);
    this.#partsSize += part.values.size;
    // Parts never take much more memory than their sum, which by now costs no more than they did.
    const held = this.#partsSize >= sizeOf(this.shape) ? this.total(op) : part.values;
    return entries instanceof Tensor ? [held, entries] : [held];
  }

  total(op: string): Tensor {
    if (this.#parts.length === 0) return this.#total as Tensor;
    using before = this.#total;
    this.#total = sumOfParts(op, this.shape, before, this.#parts);
    for (const { values } of this.#parts.splice(0)) values.dispose();
    this.#partsSize = 0;
    return this.#total;
  }

  /** In the tensor's dtype. */
  finished(op: string): Tensor {
    const total = this.total(op);
    return total.dtype === this.dtype ? total : sameAs(op, copy(op, total, this.dtype), total);
  }

  /** `finished`, knowing its rows if it is made of entries of one axis. It must not be taped. */
  finishedWithRows(op: string, device: string): Tensor {
    const { shape } = this, places = this.#places, axis = places[0]?.from;
    const isRows = this.#hasOnlyParts && places.every(({ from, to }) => from === axis && to === axis + 1);
    if (!isRows || sizeOf(shape) === 0) return this.finished(op);
    const indices = indicesOf(op, shape, places, device);
    if (areFew(shape, places)) return gradientOf(summedRows(shape, this.dtype, indices, this.#parts));
    const gradient = this.finished(op);
    gradient.rows = new Rows(shape, axis, indices);
    return gradient;
  }

  dispose(): void {
    this.#total?.dispose();
    for (const { values } of this.#parts) values.dispose();
    for (const { entries } of this.#places) if (entries instanceof Tensor) entries.dispose();
  }
}
