// The keys and values of every call, on the device: for each layer, two tensors `[1, heads, tokens, width]`.

import { jit } from "../../jit/jit.ts";
import * as ops from "../../ops/mod.ts";
import { capacityOf } from "../../tensor/device.ts";
import { dtypeBytes, type FloatDtype } from "../../tensor/dtype.ts";
import { outsideScopes } from "../../tensor/scope.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { CacheLimits, Storage } from "./ranges.ts";

export interface CacheLayout {
  readonly layers: number;
  readonly heads: number;
  readonly width: number;
  readonly dtype: FloatDtype;
  readonly device: string;
}

/** Where a pass through the model writes and reads. All are i32. */
export interface Addresses {
  /** `[n * steps]`: the place of each new token. */
  readonly places: Tensor;
  /** `[n]`: each row's range, up to its last new token. */
  readonly starts: Tensor;
  readonly lengths: Tensor;
}

/** Tokens that one run of the copying plan moves. */
const copiedAtOnce = 128;
/** Keeps each tensor within what every driver allocates at once. */
const mostTensorBytes = 2 ** 30;
const mostRemembered = 8192;
/** There growing costs only a new trace, and all that is allocated is resident. */
const firstBytesOnCpu = 32 * 2 ** 20;

export function bytesPerToken({ layers, heads, width, dtype }: CacheLayout): number {
  return 2 * layers * heads * width * dtypeBytes[dtype];
}

/** The tokens that fit in half of the memory which the weights leave. */
export function tokensThatFit(layout: CacheLayout, weightBytes: number): number {
  const bytes = Math.min((capacityOf(layout.device) - weightBytes) / 2, 2 * layout.layers * mostTensorBytes);
  return Math.floor(bytes / bytesPerToken(layout));
}

export function cacheLimits(layout: CacheLayout, context: number, most: number): CacheLimits {
  const remembered = Math.min(context, mostRemembered, most);
  const bytes = Math.min(capacityOf(layout.device) / 256, layout.device === "cpu" ? firstBytesOnCpu : Infinity);
  const unnoticed = 2 ** Math.floor(Math.log2(bytes / bytesPerToken(layout)));
  return { first: Math.min(Math.max(unnoticed, 256), remembered), remembered, most };
}

/** Writes `source`, which is `[1, heads, places.size, width]`, in place. */
function write(target: Tensor, places: Tensor, source: Tensor): void {
  const indices = places.reshape([-1, 1]).broadcastTo(source.shape);
  target.assign(ops.scatter(target, indices, source.cast(target.dtype), 2));
}

export class Cache implements Storage {
  /** Each tensor has one more place, with this number, to which padding is written. */
  capacity = 0;
  /** Each layer's keys, and then its values. */
  #tensors: Tensor[] = [];
  readonly #copy = jit((from: Tensor, to: Tensor) => {
    const parts = this.#tensors.map((x) => x.take(from, 2));
    this.#tensors.forEach((x, index) => write(x, to, parts[index]));
  });

  /** `onGrown` is told that plans which captured the tensors are of no more use. */
  constructor(readonly layout: CacheLayout, readonly onGrown: () => void) {}

  grow(capacity: number): void {
    const { layers, heads, width, dtype, device } = this.layout, old = this.#tensors;
    const grown = outsideScopes(() =>
      old.length > 0
        ? old.map((x) => ops.pad(x, [[0, 0], [0, 0], [0, capacity - this.capacity], [0, 0]]))
        : Array.from({ length: 2 * layers }, () => ops.zeros([1, heads, capacity + 1, width], { dtype, device }))
    );
    this.dispose();
    this.#tensors = grown;
    this.capacity = capacity;
    this.onGrown();
  }

  copy(from: number, to: number, count: number): void {
    const offsets = Array.from({ length: Math.ceil(count / copiedAtOnce) }, (_, piece) => piece * copiedAtOnce);
    for (const offset of to > from ? offsets.reverse() : offsets) {
      const placesFrom = (start: number) => {
        const places = new Int32Array(copiedAtOnce).map((_, i) =>
          offset + i < count ? start + offset + i : this.capacity
        );
        return ops.tensor(places, { device: this.layout.device });
      };
      using sources = placesFrom(from), targets = placesFrom(to);
      this.#copy(sources, targets);
    }
  }

  /** Stores a layer's new keys and values, `[n, heads, steps, width]`, and attends to all that each row has. */
  attend(layer: number, [q, ...added]: Tensor[], addresses: Addresses, options: ops.AttentionOptions): Tensor {
    const { places, starts, lengths } = addresses, { heads, width } = this.layout;
    const [keys, values] = added.map((x, index) => {
      const stored = this.#tensors[2 * layer + index];
      write(stored, places, x.transpose([1, 0, 2, 3]).reshape([1, heads, -1, width]));
      return stored;
    });
    // A GPU's matrix units take many queries only in the keys' own 16 bits.
    const queries = q.device !== "cpu" && q.shape[2] > 1 ? q.cast(keys.dtype) : q;
    return ops.attention(queries, keys, values, { ...options, causal: true, starts, lengths });
  }

  /** It may grow again afterwards. */
  dispose(): void {
    this.#copy.dispose();
    for (const x of this.#tensors.splice(0)) x.dispose();
    this.capacity = 0;
  }
}
