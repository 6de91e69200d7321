// What is kept for each way in which an op has been called. A small op takes less time than building a string of its
// inputs' layouts would, so they are hashed, and compared where they lie.

import { type Layout, sameLayout } from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import type { Tensor } from "../tensor/tensor.ts";

interface Form extends Layout, Pick<Tensor, "dtype" | "deviceId" | "stored"> {
  readonly isTaped: boolean;
}

interface Entry<Value> {
  readonly op: string;
  readonly settings: string;
  readonly dtype: string;
  readonly forms: readonly Form[];
  readonly value: Value;
}

/** More than the distinct ops of one eager training step of a large model. */
const mostEntries = 2048;
const mostBytes = 2 ** 25;

const mixed = (hash: number, word: number): number => Math.imul(hash ^ word, 0x01000193);

function hashOf(op: string, settings: string, inputs: readonly Tensor[]): number {
  let hash = mixed(op.length, op.charCodeAt(op.length - 1));
  for (let i = 0; i < settings.length; i++) hash = mixed(hash, settings.charCodeAt(i));
  for (let i = 0; i < inputs.length; i++) {
    const { shape, start } = inputs[i];
    hash = mixed(hash, start);
    for (let axis = 0; axis < shape.length; axis++) hash = mixed(hash, shape[axis]);
  }
  return hash >> 2;
}

const isTaped = (x: Tensor): boolean => modes.taping && x.requiresGrad;

function fits(entry: Entry<unknown>, op: string, settings: string, inputs: readonly Tensor[]): boolean {
  const { forms } = entry;
  if (entry.op !== op || entry.settings !== settings || entry.dtype !== modes.dtype) return false;
  for (let i = 0; i < inputs.length; i++) {
    const form = forms[i], x = inputs[i];
    const isAlike = form?.dtype === x.dtype && form.deviceId === x.deviceId && form.stored === x.stored;
    if (!isAlike || form.isTaped !== isTaped(x) || !sameLayout(form, x)) return false;
  }
  return forms.length === inputs.length;
}

/** The oldest entries go first. */
export class Signatures<Value extends { readonly bytes: number }> {
  readonly #entries = new Map<number, Entry<Value>[]>();
  #count = 0;
  #bytes = 0;

  get(op: string, settings: string, inputs: readonly Tensor[]): Value | undefined {
    const entries = this.#entries.get(hashOf(op, settings, inputs));
    for (let i = 0; entries && i < entries.length; i++) {
      if (fits(entries[i], op, settings, inputs)) return entries[i].value;
    }
  }

  add(op: string, settings: string, inputs: readonly Tensor[], value: Value): Value {
    if (value.bytes > mostBytes / 8) return value;
    this.#count++;
    this.#bytes += value.bytes;
    for (const [hash, entries] of this.#entries) {
      if (this.#count <= mostEntries && this.#bytes <= mostBytes) break;
      this.#entries.delete(hash);
      this.#count -= entries.length;
      for (const each of entries) this.#bytes -= each.value.bytes;
    }
    const forms = inputs.map((x): Form => {
      const { shape, strides, start, dtype, deviceId, stored } = x;
      return { shape, strides, start, dtype, deviceId, stored, isTaped: isTaped(x) };
    });
    const hash = hashOf(op, settings, inputs), entry = { op, settings, dtype: modes.dtype, forms, value };
    this.#entries.set(hash, [...this.#entries.get(hash) ?? [], entry]);
    return value;
  }
}
