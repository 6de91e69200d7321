// How the results of a run reach its caller.

import { view } from "../graph/dispatch.ts";
import { copiesToHost, readBytes, settle } from "../graph/storage.ts";
import { persistent } from "../ops/create.ts";
import { invalidArgument, shown } from "../tensor/arguments.ts";
import { rowMajor } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";

const nothing = new Uint8Array();

/** For each output, whether the option `keepOnDevice` asks for it. */
export function keptOutputs(op: string, names: readonly string[], kept: unknown = false): boolean[] {
  if (typeof kept === "boolean") return names.map(() => kept);
  if (!Array.isArray(kept)) {
    throw invalidArgument(op, `keepOnDevice must be true, false or a list of outputs, not ${shown(kept)}`);
  }
  const chosen = new Set(kept), [unknown] = chosen.difference(new Set(names));
  if (unknown === undefined) return names.map((name) => chosen.has(name));
  throw invalidArgument(op, `there is no output ${shown(unknown)} to keep; the outputs are ${shown(names)}`);
}

/**
 * Waits for row-major results of one device, and rejects with whatever went wrong in making any of them. Those on a GPU
 * that are not kept there are exchanged for copies on the CPU.
 */
export async function deliver(op: string, results: Tensor[], isKept: readonly boolean[]): Promise<Tensor[]> {
  if (results[0].device === "cpu") {
    await settle(op, "cpu");
    for (const y of results) readBytes(op, y, 0, nothing);
    return results;
  }
  const copies = await persistent(() => {
    return copiesToHost(op, results.map((y, i) => isKept[i] ? view(op, y, rowMajor([0])) : y));
  });
  for (const [i, y] of results.entries()) (isKept[i] ? copies[i] : y).dispose();
  return results.map((y, i) => isKept[i] ? y : copies[i]);
}
