// Orders of rows. They are drawn on the host, so they are the same for every device.

import { drawKey, nextDraw } from "../tensor/random_state.ts";

export function rowNumbers(count: number): Int32Array {
  return new Int32Array(count).map((_, row) => row);
}

/** MurmurHash3's finalizer. */
function mixed(word: number): number {
  word = Math.imul(word ^ word >>> 16, 0x85ebca6b);
  word = Math.imul(word ^ word >>> 13, 0xc2b2ae35);
  return (word ^ word >>> 16) >>> 0;
}

/** A copy in the order that a 32-bit key stands for. Without one, it takes the next draw of the random stream. */
export function shuffled(rows: Int32Array, key: number = mixed(drawKey()) + nextDraw()): Int32Array {
  const order = rows.slice();
  const salt = mixed(key);
  for (let last = order.length - 1; last > 0; last--) {
    const other = Math.floor(mixed(mixed(last) ^ salt) / 2 ** 32 * (last + 1));
    const row = order[other];
    order[other] = order[last];
    order[last] = row;
  }
  return order;
}
