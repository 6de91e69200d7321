// Runs the conformance cases whose names match CASES on Vulkan. Prints as JSON a hash of the bits that each gives.

import { createHash } from "node:crypto";
import process from "node:process";
import * as gb from "gabbro";
import { drawInputs } from "../../../src/testing/case.ts";
import { cases } from "../../../src/testing/cases/mod.ts";

function digest(results: readonly gb.Tensor[]): string {
  const hash = createHash("sha256");
  for (const result of results) {
    const data = result.data();
    // Which NaN an operation gives is left open.
    const bits = data instanceof Float32Array ? data.map((value) => Number.isNaN(value) ? NaN : value) : data;
    hash.update(new Uint8Array(bits.buffer, bits.byteOffset, bits.byteLength));
  }
  return hash.digest("hex");
}

const digests: Record<string, string> = {};
for (const each of cases.filter(({ name }) => new RegExp(process.env.CASES ?? "").test(name))) {
  gb.seed(1);
  const inputs = drawInputs(each).map((x) => x.to("vulkan"));
  digests[each.name] = digest([gb.jit(each.run)(...inputs)].flat());
}
console.log(JSON.stringify(digests));
