// Fills the memory in several ways, each of which must end in an error and not in the kernel's kill.
// Run it in a container with a small limit and no swap.

import assert from "node:assert";
import * as gb from "gabbro";

const limit = gb.devices()[0].memory;
assert(limit <= 2 ** 31, "this takes all the memory there is, so give it a container of at most 2 GiB");

const filled = (bytes: number) => gb.ones([Math.floor(bytes / 4)]);
const assertRefused = (fn: () => unknown) => assert.throws(() => gb.scope(fn), { code: "out_of_memory" });

assertRefused(() => filled(limit * 2));
assertRefused(() => filled(limit * 0.97));
for (const bytes of [4 << 20, 60_000]) {
  assertRefused(() => {
    for (const hoard = [];;) hoard.push(filled(bytes));
  });
  filled(limit * 0.5).dispose();
}

// Dead tensors must leave room for JavaScript's own arrays, which in turn leave less for tensors.
for (let bytes = 0; bytes < limit * 1.7; bytes += 4 << 20) filled(4 << 20);
const array = new Uint8Array(limit * 0.3).fill(1);
assertRefused(() => filled(limit * 0.68));
assert.strictEqual(gb.tensor(array.subarray(0, 3)).sum().item(), 3);
console.log(`ok in ${Math.round(limit / 2 ** 20)} MiB`);
