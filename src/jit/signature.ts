// What makes two calls of a jitted function the same plan.

import { checkDepth, isRecord } from "../tensor/arguments.ts";
import { sameShape, type Shape } from "../tensor/layout.ts";
import { type Modes, modes } from "../tensor/modes.ts";
import { checkLive, Quantized } from "../tensor/quantized.ts";
import { checkTensor, Tensor } from "../tensor/tensor.ts";

const identities = new WeakMap<WeakKey, number>();
let identitiesGiven = 0;

export function identity(item: WeakKey): string {
  if (!identities.has(item)) identities.set(item, identitiesGiven++);
  return `#${identities.get(item)}`;
}

/** Adds the distinct tensors among the arguments to `tensors`, in order. Without sizes, it has only their ranks. */
export function signature(receiver: unknown, args: readonly unknown[], tensors: Tensor[], hasSizes = true): string {
  const keys: unknown[] = [];
  const describe = (item: unknown, depth: number): string => {
    if (item instanceof Tensor) {
      const earlier = tensors.indexOf(checkTensor("jit", item));
      if (earlier >= 0) return `=${earlier}`;
      tensors.push(item);
      const own = `${item.dtype}<${hasSizes ? shapeText(item.shape) : item.shape.length}>${item.deviceId}${
        item.isParameter ? "+" : item.node ? "~" : ""
      }`;
      return item.masks ? own + describe(item.masks, depth) : own;
    }
    if (item instanceof Quantized) return item.format + describe(checkLive("jit", item).blocks, depth);
    checkDepth("jit", "an argument", depth);
    const inner = (value: unknown) => describe(value, depth + 1);
    if (Array.isArray(item)) return `[${item.map(inner)}]`;
    if (item instanceof Map) return `Map[${Array.from(item, ([key, value]) => (keys.push(key), inner(value)))}]`;
    if (isRecord(item)) {
      return `{${Object.entries(item).map(([key, value]) => `${JSON.stringify(key)}:${inner(value)}`)}}`;
    }
    if (ArrayBuffer.isView(item)) {
      return `${item.constructor.name}[${new Uint8Array(item.buffer, item.byteOffset, item.byteLength)}]`;
    }
    return typeof item === "object" && item !== null
      ? `${identity(item)}(${fieldsOf(item).map(opaque)})`
      : opaque(item);
  };
  const described = `${ambient()} ${opaque(receiver)} ${args.map((each) => describe(each, 0))}`;
  if (keys.length === 0) return described;
  // Last, because a key may be a tensor that comes later among the arguments.
  const places = new Map<unknown, string>(tensors.map((x, index) => [x, `=${index}`]));
  return `${described} ${keys.map((key) => places.get(key) ?? opaque(key))}`;
}

const kindOf = (x: Tensor): number => x.isParameter ? 2 : x.node ? 1 : 0;

/** `signature`, which takes as long as a small plan does to run, with the last one kept if it was of tensors alone. */
export class LatestSignature {
  #text = "";
  #modes: Pick<Modes, "device" | "dtype" | "training" | "computeDtype" | "maskUse"> | undefined;
  #forms: (Pick<Tensor, "shape" | "dtype" | "deviceId"> & { readonly kind: number })[] = [];

  of(receiver: unknown, args: readonly unknown[], tensors: Tensor[]): string {
    if (receiver === undefined && this.#fits(args)) {
      for (let i = 0; i < args.length; i++) tensors.push(checkTensor("jit", args[i]));
      return this.#text;
    }
    this.#modes = undefined;
    this.#text = signature(receiver, args, tensors);
    if (
      receiver === undefined && tensors.length === args.length && tensors.every((x, i) => x === args[i] && !x.masks)
    ) {
      const { device, dtype, training, computeDtype, maskUse } = modes;
      this.#modes = { device, dtype, training, computeDtype, maskUse };
      this.#forms = tensors.map((x) => ({ shape: x.shape, dtype: x.dtype, deviceId: x.deviceId, kind: kindOf(x) }));
    }
    return this.#text;
  }

  #fits(args: readonly unknown[]): boolean {
    const known = this.#modes, forms = this.#forms;
    if (!known || args.length !== forms.length || known.device !== modes.device || known.dtype !== modes.dtype) {
      return false;
    }
    if (known.training !== modes.training || known.computeDtype !== modes.computeDtype) return false;
    for (let i = 0; i < args.length; i++) {
      const x = args[i], { shape, dtype, deviceId, kind } = forms[i];
      if (!(x instanceof Tensor) || x.masks || args.indexOf(x) < i || kindOf(x) !== kind) return false;
      if (x.dtype !== dtype || x.deviceId !== deviceId || !sameShape(x.shape, shape)) return false;
    }
    return known.maskUse === modes.maskUse;
  }
}

/** The modes that a trace depends on. */
export function ambient(): string {
  const { device, dtype, training, computeDtype, maskUse } = modes;
  const isUsual = !training && !computeDtype && maskUse === "noLayer";
  return `${device} ${dtype}${isUsual ? "" : [training, computeDtype, maskUse]}`;
}

/** Several times quicker than `join`, which matters for a small call. */
function shapeText(shape: Shape): string {
  let text = "";
  for (let axis = 0; axis < shape.length; axis++) text += `${shape[axis]},`;
  return text;
}

/** An instance of a class is passed as it is, so a plan holds for it only while these stay the same. */
function fieldsOf(instance: object): unknown[] {
  if (instance instanceof Date) return [instance.getTime()];
  return instance instanceof Set ? [...instance] : Object.values(instance);
}

/** A primitive by value, and anything else by identity. */
function opaque(item: unknown): string {
  if (typeof item === "string") return JSON.stringify(item);
  if (typeof item === "function" || (typeof item === "object" && item !== null)) return identity(item);
  if (typeof item === "symbol") {
    return Symbol.keyFor(item) === undefined ? identity(item) : JSON.stringify([item.description]);
  }
  return Object.is(item, -0) ? "-0" : typeof item === "bigint" ? `${item}n` : String(item);
}
