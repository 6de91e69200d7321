// A write to storage that views share copies all of it first. That is far too much when the views are a few rows of a
// replay buffer, which nobody has disposed. So the small views of large storage are listed, and are copied instead.

import { type Reference, referenceTo, release } from "../native/handles.ts";
import { dtypeBytes } from "../tensor/dtype.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { densify } from "./eager.ts";

/** Smaller storage is copied as quickly as a view of it. */
const leastBytes = 2 ** 17;

interface Slices {
  /** By handle. An entry is stale once its handle has another owner, or none. */
  readonly owners: Map<number, Reference>;
  /** The size at which stale entries are next dropped. */
  limit: number;
}

/** Tensors on the same storage have the same list. */
const lists = new WeakMap<Tensor, Slices>();

function dropStale(slices: Slices): void {
  for (const [handle, owner] of slices.owners) if (referenceTo(handle) !== owner) slices.owners.delete(handle);
  slices.limit = 2 * slices.owners.size + 64;
}

/** Lists a new view, if its storage is large. */
export function noteView(view: Tensor, source: Tensor): void {
  if (view.stored * dtypeBytes[view.dtype] < leastBytes) return;
  let slices = lists.get(source);
  if (!slices) lists.set(source, slices = { owners: new Map(), limit: 0 });
  lists.set(view, slices);
  if (slices.owners.size >= slices.limit) dropStale(slices);
  slices.owners.set(view.handle, referenceTo(view.handle) as Reference);
}

/**
 * Before a run on these inputs writes `x`: frees its unreachable views, and gives the others storage of their own if
 * that copies less.
 */
export function partFromViews(op: string, x: Tensor, inputs: readonly Tensor[]): void {
  const slices = lists.get(x);
  if (!slices) return;
  lists.delete(x);
  dropStale(slices);
  const views: Tensor[] = [];
  for (const [handle, owner] of slices.owners) {
    const view = owner.deref() as Tensor | undefined;
    if (!view) release(handle);
    else if (view !== x) views.push(view);
  }
  // Each copy also costs a call, which takes as long as moving some tens of kilobytes.
  const copiedBytes = views.reduce((total, { size }) => total + size * dtypeBytes[x.dtype] + leastBytes / 2, 0);
  if (copiedBytes > x.stored * dtypeBytes[x.dtype] || views.some((view) => inputs.includes(view))) return;
  for (const view of views) {
    densify(op, view);
    lists.delete(view);
  }
}
