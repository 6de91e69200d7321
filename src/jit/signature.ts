// What makes two calls of a jitted function the same plan.

import { isRecord } from "../tensor/arguments.ts";
import { defaultDevice, defaultDtype } from "../tensor/device.ts";
import { checkTensor, Tensor } from "../tensor/tensor.ts";

const identities = new WeakMap<WeakKey, number>();
let identitiesGiven = 0;

function identity(item: WeakKey): string {
  if (!identities.has(item)) identities.set(item, identitiesGiven++);
  return `#${identities.get(item)}`;
}

/** Adds the distinct tensors among the arguments to `tensors`, in order. */
export function signature(receiver: unknown, args: readonly unknown[], tensors: Tensor[]): string {
  const describe = (item: unknown): string => {
    if (item instanceof Tensor) {
      const earlier = tensors.indexOf(checkTensor("jit", item));
      if (earlier >= 0) return `=${earlier}`;
      tensors.push(item);
      return `${item.dtype}<${item.shape}>${item.deviceId}${item.isParameter ? "+" : item.node ? "~" : ""}`;
    }
    if (Array.isArray(item)) return `[${item.map(describe)}]`;
    if (item instanceof Map) return `Map[${Array.from(item, ([key, value]) => `${opaque(key)}:${describe(value)}`)}]`;
    if (isRecord(item)) {
      return `{${Object.entries(item).map(([key, value]) => `${JSON.stringify(key)}:${describe(value)}`)}}`;
    }
    if (ArrayBuffer.isView(item)) {
      return `${item.constructor.name}[${new Uint8Array(item.buffer, item.byteOffset, item.byteLength)}]`;
    }
    return opaque(item);
  };
  return `${defaultDevice()} ${defaultDtype()} ${opaque(receiver)} ${args.map(describe)}`;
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
