import type { Rows } from "../autograd/rows.ts";
import type { TapeNode } from "../autograd/tape.ts";
import type { TraceValue } from "../graph/trace.ts";
import { GabbroError } from "../native/error.ts";
import { type Reference, release, watch } from "../native/handles.ts";
import type { TensorMethods } from "../ops/methods.ts";
import { checkArguments, checkBoolean, invalidArgument, shown } from "./arguments.ts";
import { deviceNumber } from "./device.ts";
import { type Dtype, dtypeBytes, isFloat } from "./dtype.ts";
import { isRowMajor, type Layout, type Shape, sizeOf } from "./layout.ts";
import type { Mask } from "./mask.ts";
import { modes } from "./modes.ts";

let tensorsMade = 0;
/** Freezing is slow even when it has been done, and a run of elementwise ops passes one shape along. */
let lastFrozen: Shape | undefined;

/** The `order` of the next tensor. */
export function tensorCount(): number {
  return tensorsMade;
}

/** The methods are ops, so ops/methods.ts adds them. */
export interface Tensor extends TensorMethods {}

/**
 * An array of rank 0 to 8 on a device. Ops never change a tensor, and none has to be freed.
 *
 * @example
 * ```ts
 * const x = gb.tensor([[1, 2], [3, 4]]);
 * console.log(x.matmul(x).add(1).toArray());
 * ```
 */
export class Tensor {
  /** The size of each axis. The array is frozen. */
  readonly shape: Shape;
  /** How the elements are stored. */
  readonly dtype: Dtype;
  /** @internal Changes only when a model moves its weights. */
  deviceId: string;
  /** @internal */
  strides: readonly number[];
  /** @internal */
  start: number;
  /** @internal Elements in the storage, of which this may be a view. */
  stored: number;
  /** @internal The native storage; 0 for a traced tensor, while `rows` stand for it, and once freed. */
  handle = 0;
  /** @internal What it stands for in the trace that made it. */
  traced: TraceValue | undefined = undefined;
  /** @internal Set, and never empty, if some of its steps are padding. */
  masks: readonly Mask[] | undefined = undefined;
  /** @internal Of a gradient that is 0 outside some rows. */
  rows: Rows | undefined = undefined;
  /** @internal Counts assignments. */
  version = 0;
  /** @internal */
  isParameter = false;
  /** @internal It has been a parameter. */
  isFrozen = false;
  /** @internal The taped op that made it, and which of its outputs it is. */
  node: TapeNode | undefined = undefined;
  /** @internal */
  outputIndex = 0;
  /** @internal Tape nodes that keep its storage alive, even past `dispose`. */
  pins = 0;
  /** @internal */
  isDisposed = false;
  /** @internal Later tensors have larger numbers. */
  readonly order: number = tensorsMade++;

  /** @internal Use `tensor`, `zeros` and the like. */
  constructor(layout: Layout, dtype: Dtype, device: string, stored: number) {
    if (!Array.isArray(layout?.strides)) {
      throw invalidArgument("Tensor", "make tensors with tensor(), zeros() and the like");
    }
    // Tensors share their shapes, so one `x.shape.reverse()` would spoil them all.
    if (layout.shape !== lastFrozen) lastFrozen = Object.freeze(layout.shape);
    this.shape = layout.shape;
    this.dtype = dtype;
    this.deviceId = device;
    this.strides = layout.strides;
    this.start = layout.start;
    this.stored = stored;
  }

  /** An id from `devices()`. */
  get device(): string {
    return this.deviceId;
  }

  /** The number of elements. */
  get size(): number {
    return sizeOf(this.shape);
  }

  /** Whether gradients flow to it or through it. Clear it to freeze a parameter. */
  get requiresGrad(): boolean {
    return this.isParameter || this.node !== undefined;
  }

  set requiresGrad(wanted: boolean) {
    if (checkBoolean("requiresGrad", "it", wanted) === this.requiresGrad) return;
    if (this.node) throw new GabbroError("autograd", "requiresGrad: this tensor is a taped result; use detach()");
    if (!isFloat(this.dtype)) throw new GabbroError("dtype_mismatch", `requiresGrad: ${this.dtype} has no gradients`);
    this.isParameter = wanted;
    this.isFrozen = !wanted;
  }

  /** Frees it now, rather than some time after it is unreachable. Views of it keep their contents. */
  dispose(): void {
    checkArguments("dispose", arguments, 0);
    if (this.isDisposed) return;
    this.isDisposed = true;
    // It keeps its node while it is pinned: the nodes that pin it hold that one for their rules.
    this.node?.release();
    this.freeIfUnused();
  }

  /** Frees it at the end of a `using` block. */
  [Symbol.dispose](): void {
    this.dispose();
  }

  /** @internal */
  leaveTape(): void {
    const { node } = this;
    this.node = undefined;
    node?.release();
  }

  /** @internal */
  freeIfUnused(): void {
    if (!this.isDisposed || this.pins > 0) return;
    // A model's loss may go back to a traced tensor, through the trace's record.
    if (!this.traced) this.node = undefined;
    if (this.handle !== 0) release(this.handle);
    this.handle = 0;
    this.rows?.dispose();
    this.rows = undefined;
  }
}

/** Whether the tensor is all of its storage, in row-major order. */
export function isDense(x: Tensor): boolean {
  return x.start === 0 && x.stored === x.size && isRowMajor(x);
}

/** Gives a tensor its handle. */
export function attachHandle(x: Tensor, handle: number): Reference<Tensor> {
  x.handle = handle;
  return watch(x, handle, deviceNumber(x.deviceId), x.stored * dtypeBytes[x.dtype]);
}

/** Moves the storage of `donor`, which has the same shape and dtype and is used up, into `x`. */
export function replaceStorage(x: Tensor, donor: Tensor): void {
  const old = x.handle;
  x.deviceId = donor.deviceId;
  x.strides = donor.strides;
  x.start = donor.start;
  x.stored = donor.stored;
  attachHandle(x, donor.handle);
  donor.handle = 0;
  donor.dispose();
  if (old !== 0) release(old);
}

/** Refuses anything but a live tensor. */
export function checkTensor(op: string, x: unknown, name = "the argument"): Tensor {
  if (!(x instanceof Tensor)) throw invalidArgument(op, `${name} must be a Tensor, not ${shown(x)}`);
  if (x.isDisposed && !(modes.inGradientRule && x.pins > 0)) {
    throw new GabbroError("disposed", `${op}: the ${x.dtype} tensor of shape ${shown(x.shape)} has been disposed`);
  }
  modes.observer?.read(x);
  return x;
}

export function checkFloatTensor(op: string, x: unknown, name = "the argument"): Tensor {
  const checked = checkTensor(op, x, name);
  if (isFloat(checked.dtype)) return checked;
  throw new GabbroError(
    "dtype_mismatch",
    `${op}: ${name} must be a float tensor, not ${checked.dtype}; use cast("f32")`,
  );
}
