// Ties native handles to the JS objects that own them, and frees those whose owner is gone.

import { collector } from "./collector.ts";
import { library } from "./library.ts";
import { checked, nativeText } from "./status.ts";
import { StatusCode } from "./table.generated.ts";

/** A handle's low bits are a small dense number. */
const slotMask = (1 << 23) - 1;
/** A sweep is due when a device's bytes, or the handles, pass both their floor and twice what last survived. */
const floorHandles = 100_000;
let floorBytes: number | undefined;
/** Bytes under a device's new handles between two looks at its total. */
const bytesBetweenChecks = 16 * 2 ** 20;

/** Most tensors are disposed before this many more are made. */
const mostYoung = 256;

/**
 * A weak reference that is strong while it is young. Making a WeakRef takes a third of a small op's time, and keeps
 * its target from the collector until the next sweep or turn of the event loop.
 */
export class Reference<Owner extends object = object> {
  #strong: Owner | undefined;
  #weak: WeakRef<Owner> | undefined;

  constructor(owner: Owner, readonly slot: number) {
    this.#strong = owner;
  }

  deref(): Owner | undefined {
    return this.#strong ?? this.#weak?.deref();
  }

  /** A disposed owner that has given up its handle is forgotten at once. */
  weaken(): void {
    const owner = this.#strong as Owner & { isDisposed?: boolean };
    if (owners[this.slot] === this || !owner.isDisposed) this.#weak = new WeakRef(owner);
    this.#strong = undefined;
  }
}

const young: Reference[] = [];

function weakenYoung(): void {
  while (young.length > 0) young.pop()?.weaken();
}

const owners: (Reference | undefined)[] = [];
const handles: number[] = [];
/** For each device: what survived the last sweep, and the least that has been seen since. */
const survivingBytes: number[] = [];
const leastBytes: number[] = [];
/** A loop that frees its own tensors may reach this many bytes in every round, and no sweep is due below it. */
const usualPeakBytes: number[] = [];
const newBytes: number[] = [];
let liveHandles = 0;
let survivingHandles = 0;
let newHandles = 0;

/**
 * Has the handle freed some time after `owner` is unreachable. `bytes` is what it holds on the device, even if that is
 * shared: a view is left holding all of it once its source is assigned.
 */
export function watch<Owner extends object>(
  owner: Owner,
  handle: number,
  device: number,
  bytes: number,
): Reference<Owner> {
  newBytes[device] = (newBytes[device] ?? 0) + bytes;
  if (++newHandles >= floorHandles || newBytes[device] >= bytesBetweenChecks) sweepIfDue(device);
  if (young.length === mostYoung) weakenYoung();
  const reference = new Reference(owner, handle & slotMask);
  young.push(reference);
  if (!owners[handle & slotMask]) liveHandles++;
  owners[handle & slotMask] = reference;
  handles[handle & slotMask] = handle;
  return reference;
}

/** The reference to a handle's owner. Once it is released, there is none, or that of a later handle in its place. */
export function referenceTo(handle: number): Reference | undefined {
  return owners[handle & slotMask];
}

/** Frees a watched handle. */
export function release(handle: number): void {
  owners[handle & slotMask] = undefined;
  liveHandles--;
  const native = library();
  native.release(native.context, handle);
}

/** Makes a native call that allocates. If memory is short, sweeps and calls once more. */
export function allocating(op: string, call: () => number): number {
  const result = call();
  if (result !== -StatusCode.out_of_memory) return checked(op, result);
  sweep();
  return checked(op, call());
}

const accounts = new Float64Array(3);

/** The device's tensors, bytes and peak bytes. The array is reused. */
export function deviceAccounts(device: number): Float64Array {
  checked("memory", library().memory(library().context, device, accounts));
  return accounts;
}

/** Dead tensors must leave a small container room for JavaScript, whose allocations start no sweep. */
function findFloorBytes(): number {
  checked("memory", library().describe(0));
  return Math.min(256 * 2 ** 20, JSON.parse(nativeText())[0].memory / 8);
}

function sweepIfDue(device: number): void {
  newBytes[device] = 0;
  const bytes = deviceAccounts(device)[1];
  leastBytes[device] = Math.min(leastBytes[device] ?? 0, bytes);
  if (bytes > Math.max(floorBytes ??= findFloorBytes(), 2 * leastBytes[device], usualPeakBytes[device] ?? 0)) {
    const hasComeBack = bytes <= 2 * survivingBytes[device];
    freeUnreachable();
    const wasInVain = survivingBytes[device] > 0.75 * bytes;
    usualPeakBytes[device] = hasComeBack && wasInVain ? 1.5 * survivingBytes[device] : 0;
    return;
  }
  if (liveHandles >= Math.max(floorHandles / 2, 2 * survivingHandles)) return sweep();
  if (newHandles < floorHandles) return;
  newHandles = 0;
  collector().releaseWeakRefs();
}

/** Frees every handle whose owner is unreachable, and forgets what was usual. */
export function sweep(): void {
  usualPeakBytes.length = 0;
  freeUnreachable();
}

function freeUnreachable(): void {
  weakenYoung();
  collector().releaseWeakRefs();
  collector().collect();
  for (let slot = 0; slot < owners.length; slot++) {
    if (owners[slot] && !owners[slot]?.deref()) release(handles[slot]);
  }
  newHandles = 0;
  survivingHandles = liveHandles;
  leastBytes.forEach((_, device) => leastBytes[device] = survivingBytes[device] = deviceAccounts(device)[1]);
}
