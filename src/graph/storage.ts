// Bytes into, out of and between real tensors. Nothing here is traced or taped.

import { GabbroError } from "../native/error.ts";
import { allocating } from "../native/handles.ts";
import { library } from "../native/library.ts";
import { checked } from "../native/status.ts";
import { queuedWork } from "../native/wait.ts";
import { deviceNumber } from "../tensor/device.ts";
import { type Dtype, dtypeBytes } from "../tensor/dtype.ts";
import { type Layout, rowMajor, type Shape, sizeOf } from "../tensor/layout.ts";
import { adoptHandle, outsideScopes } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { handleOf } from "./eager.ts";
import { noteView } from "./slices.ts";

/** A dense tensor whose contents `writeBytes` has yet to fill. */
export function allocateTensor(op: string, shape: Shape, dtype: Dtype, device: string): Tensor {
  const native = library();
  const handle = allocating(
    op,
    () => native.allocate(native.context, deviceNumber(device), sizeOf(shape) * dtypeBytes[dtype]),
  );
  return adoptHandle(handle, rowMajor(shape), dtype, device);
}

/** Fills part of a tensor from `allocateTensor`. Doubles fill one of f32 on the CPU. */
export function writeBytes(op: string, x: Tensor, offset: number, bytes: ArrayBufferView, areDoubles = false): void {
  if (bytes.byteLength === 0) return;
  const native = library(), form = Number(areDoubles);
  allocating(op, () => native.write(native.context, handleOf(op, x), offset, bytes, bytes.byteLength, form));
}

/** A second tensor on the same storage. */
export function aliasTensor(op: string, x: Tensor, layout: Layout): Tensor {
  const native = library();
  const handle = allocating(op, () => native.alias(native.context, handleOf(op, x)));
  const view = adoptHandle(handle, layout, x.dtype, x.device, x.stored);
  noteView(view, x);
  return view;
}

// From here on, `x` is row-major: its bytes are one range of its storage.

function byteRange(x: Tensor): [offset: number, length: number] {
  return x.size === 0 ? [0, 0] : [x.start * dtypeBytes[x.dtype], x.size * dtypeBytes[x.dtype]];
}

const somewhere = new Uint8Array(1), nowhere = new Uint8Array();

/** Waits for the contents. Even an empty read reports what went wrong in making them. */
export function readBytes(op: string, x: Tensor, byteOffset: number, into: ArrayBufferView): void {
  const native = library();
  const offset = byteRange(x)[0] + byteOffset;
  checked(
    op,
    native.read(native.context, handleOf(op, x), offset, into.byteLength > 0 ? into : somewhere, into.byteLength),
  );
}

export function copyToDevice(op: string, x: Tensor, device: string): Tensor {
  if (x.device !== "cpu" && device !== "cpu") {
    using onHost = copyToDevice(op, x, "cpu");
    return copyToDevice(op, onHost, device);
  }
  const native = library();
  const handle = allocating(
    op,
    () => native.move(native.context, handleOf(op, x), ...byteRange(x), deviceNumber(device)),
  );
  return adoptHandle(handle, rowMajor(x.shape), x.dtype, device);
}

/**
 * A copy on the CPU, of the contents as they are at this call, made without blocking the event loop.
 * It rejects with whatever went wrong on the device since the last read.
 */
export async function copyToHost(op: string, x: Tensor): Promise<Tensor> {
  return (await copiesToHost(op, [x]))[0];
}

/** Less is copied as quickly as it is held. */
const leastHeldBytes = 2 ** 16;

/** `copyToHost` for one who will only read the result. A view of what is on the CPU keeps its contents just as well. */
export async function readyOnHost(op: string, x: Tensor): Promise<Tensor> {
  if (x.device !== "cpu" || byteRange(x)[1] < leastHeldBytes) return await copyToHost(op, x);
  const held = outsideScopes(() => aliasTensor(op, x, x));
  try {
    using nothing = outsideScopes(() => aliasTensor(op, x, rowMajor([0])));
    (await copyToHost(op, nothing)).dispose();
    return held;
  } catch (error) {
    held.dispose();
    throw error;
  }
}

/** `copyToHost` for one or more tensors of one device, with one wait for all. */
export async function copiesToHost(op: string, tensors: readonly Tensor[]): Promise<Tensor[]> {
  const native = library(), copies: Tensor[] = [];
  try {
    for (const x of tensors) {
      const handle = allocating(op, () => native.stage(native.context, handleOf(op, x), ...byteRange(x)));
      copies.push(outsideScopes(() => adoptHandle(handle, rowMajor(x.shape), x.dtype, "cpu")));
    }
    await queuedWork(deviceNumber(tensors[0].device));
    for (const copy of copies) readBytes(op, copy, 0, nowhere);
    return copies;
  } catch (error) {
    for (const copy of copies) copy.dispose();
    throw error;
  }
}

/**
 * Waits for the work queued so far, and rejects if that failed. A device reports a bad index to whoever reads next, and
 * skips stores until then, so a task that gives up or pauses must queue this before it lets another go on.
 */
export async function settle(op: string, device: string): Promise<void> {
  try {
    using nothing = outsideScopes(() => allocateTensor(op, [0], "u8", device));
    (await copyToHost(op, nothing)).dispose();
  } catch (error) {
    // With no memory even for that read, a failure would be left for the next reader.
    if (error instanceof GabbroError && error.code === "out_of_memory") {
      await queuedWork(deviceNumber(device));
      library().synchronize(library().context, deviceNumber(device));
    }
    throw error;
  }
}
