// The op-level record of a trace, read backwards: from a tensor to the call that made it.

import type { Trace } from "../../graph/trace.ts";
import type { OpCall, OpName } from "../../ops/call.ts";
import { isRecord } from "../../tensor/arguments.ts";
import { isFloat } from "../../tensor/dtype.ts";
import { Quantized } from "../../tensor/quantized.ts";
import { Tensor } from "../../tensor/tensor.ts";

/** The tensors among a call's arguments or results, also those in a list or an options object. */
export function tensorsAmong(items: readonly unknown[]): Tensor[] {
  const found: Tensor[] = [];
  for (const item of items) {
    if (item instanceof Tensor) found.push(item);
    else if (item instanceof Quantized) found.push(item.blocks);
    else if (Array.isArray(item) ? item[0] instanceof Tensor : isRecord(item)) {
      for (const inner of Object.values(item as object)) if (inner instanceof Tensor) found.push(inner);
    }
  }
  return found;
}

export const reshapes: readonly OpName[] = ["reshape", "flatten", "squeeze", "unsqueeze"];

/** Whether the call gives its first argument in another float dtype, or on another device. */
export function isConversion(call: OpCall): call is OpCall<"cast" | "to"> {
  return call.name === "to" || (call.name === "cast" && isFloat(call.result.dtype));
}

function isRandom(call: OpCall): boolean {
  if (call.name === "attention") return Boolean(call.args[3]?.dropout);
  return ["dropout", "rand", "randn", "categorical"].includes(call.name);
}

/** Far enough to see that `z.sub(z.max(-1)).exp()`, written twice, is one value. */
const signatureDepth = 4;

export class OpRecord {
  /** The place in the record of the call that made each tensor. */
  readonly #places = new Map<unknown, number>();
  #read = 0;
  #assignedSignatures = 0;

  constructor(readonly trace: Trace) {}

  /** Undefined for a tensor that no public op of this trace made. */
  placeOf(x: unknown): number | undefined {
    for (const { calls } = this.trace; this.#read < calls.length; this.#read++) {
      const { result, args } = calls[this.#read];
      if (!(result instanceof Tensor)) { for (const y of tensorsAmong([result])) this.#places.set(y, this.#read); }
      else if (result !== args[0]) this.#places.set(result, this.#read);
    }
    return this.#places.get(x);
  }

  /** The record does not say what such a tensor held at each call. */
  isAssigned(x: Tensor): boolean {
    const input = this.trace.inputs.get(x);
    return input ? input.current !== input.initial : x.traced !== undefined && x.version > 0;
  }

  /** The call that made `x`, if its arguments and its result still hold what they did then. */
  producerOf(x: unknown): OpCall | undefined {
    const call = this.trace.calls[this.placeOf(x) ?? -1] as OpCall | undefined;
    return call && tensorsAmong([x, ...call.args]).some((y) => this.isAssigned(y)) ? undefined : call;
  }

  /** What `x` was before any conversions, and any of these ops. */
  before(x: Tensor, skipped: readonly OpName[] = []): Tensor {
    for (let call; (call = this.producerOf(x)) && (isConversion(call) || skipped.includes(call.name));) {
      x = call.args[0] as Tensor;
    }
    return x;
  }

  /** Tensors with the same signature hold the same values, up to rounding. */
  signatureOf(given: Tensor, depth: number = signatureDepth): string {
    const x = this.before(given, ["detach"]), call = depth > 0 ? this.producerOf(x) : undefined;
    const isRepeatable = call?.result === x && !isRandom(call) && call.args[0] instanceof Tensor;
    if (!isRepeatable) return this.isAssigned(x) ? `@${this.#assignedSignatures++}` : `#${x.order}`;
    const shown = (item: unknown): string =>
      item instanceof Tensor
        ? this.signatureOf(item, depth - 1)
        : typeof item === "object" && item !== null
        ? `(${Object.entries(item).map(([key, inner]) => `${key}:${shown(inner)}`)})`
        : String(item);
    return call.name + shown(call.args);
  }

  isSame(a: unknown, b: unknown): boolean {
    return a instanceof Tensor && b instanceof Tensor && this.signatureOf(a) === this.signatureOf(b);
  }
}
