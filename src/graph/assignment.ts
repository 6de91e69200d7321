// Tracing a small assignment takes longer than running it, so its graph is kept for each signature.

import { modes } from "../tensor/modes.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { asOneGraph, overwrite } from "./dispatch.ts";
import { handleOf, makeDense } from "./eager.ts";
import { Replay } from "./replay.ts";
import { Signatures } from "./signatures.ts";
import { Trace } from "./trace.ts";

const signatures = new Signatures<{ readonly replay: Replay; readonly bytes: number }>();

/**
 * Overwrites the first of the checked tensors with what `contents` gives. That may read only these tensors and fed
 * numbers, and `settings` must tell apart all else on which it depends.
 */
export function assignFrom(op: string, settings: string, tensors: readonly Tensor[], contents: () => Tensor): void {
  const [target] = tensors, write = (trace: Trace) => overwrite(op, trace, target, contents());
  const isUsual = !modes.trace && !modes.observer && !modes.share &&
    tensors.every((x, i) => !x.masks && tensors.indexOf(x) === i);
  if (!isUsual) return void asOneGraph(op, write);
  for (const x of tensors) handleOf(op, x);
  makeDense(op, tensors);
  let known = signatures.get(op, settings, tensors);
  if (!known) {
    const trace = new Trace();
    for (const x of tensors) trace.capture(op, x);
    trace.record(() => write(trace));
    known = signatures.add(op, settings, tensors, { replay: new Replay(op, trace.graph(op, [])), bytes: 0 });
  }
  target.leaveTape();
  known.replay.run(tensors);
}
