// All that an operator can tell about a value while it is traced. Equal forms are one object, so a step whose inputs
// have the forms that another's had will do just what that one did.

import { snapshot } from "../../graph/trace.ts";
import { identity } from "../../jit/signature.ts";
import { type Layout, rowMajor } from "../../tensor/layout.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { contentsText } from "./kinds.ts";
import { Known, type Value } from "./value.ts";

export interface Form {
  readonly id: number;
  /** Of a tensor. */
  readonly layout: Layout | undefined;
  /** Of any other value: that value, or one equal to it. */
  readonly value: Value | undefined;
  /** It is a tensor, but follows from shapes and constants alone, so its contents could be worked out. */
  readonly isDeferred: boolean;
}

/** Of an input that is left out. */
export const absent: Form = { id: 0, layout: undefined, value: undefined, isDeferred: false };

/** A larger known value is told from others by its identity. */
const mostComparedElements = 64;

/** A table that forgets what the last two traces did not use. */
export class Recent<Key, Item> {
  #young = new Map<Key, Item>();
  #old = new Map<Key, Item>();

  get(key: Key): Item | undefined {
    const young = this.#young.get(key), item = young ?? this.#old.get(key);
    if (item !== young) this.#young.set(key, item as Item);
    return item;
  }

  set(key: Key, item: Item): Item {
    this.#young.set(key, item);
    return item;
  }

  age(): void {
    [this.#old, this.#young] = [this.#young, new Map()];
  }
}

export class Forms extends Recent<string, Form> {
  #count = 0;

  of(value: Value, isDeferred = false): Form {
    if (value instanceof Tensor) {
      // A trace makes what it captures dense.
      const { shape, strides, start } = value.traced ? value : rowMajor(value.shape);
      let key = `${value.dtype} ${value.deviceId} ${value.traced ? value.stored : value.size} ${start} ${isDeferred}`;
      for (let axis = 0; axis < shape.length; axis++) key += ` ${shape[axis]}*${strides[axis]}`;
      return this.get(key) ?? this.#add(key, snapshot({ shape, strides, start }), undefined, isDeferred);
    }
    const isSmall = value instanceof Known && value.size <= mostComparedElements;
    const key = isSmall ? `${value.isConstant} ${contentsText(value)}` : identity(value);
    return this.get(key) ?? this.#add(key, undefined, value, false);
  }

  #add(key: string, layout: Layout | undefined, value: Value | undefined, isDeferred: boolean): Form {
    return this.set(key, { id: ++this.#count | 0, layout, value, isDeferred });
  }
}
