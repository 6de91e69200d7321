// The plans of a function for one signature.

import { makeDense } from "../graph/eager.ts";
import type { Replay } from "../graph/replay.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { FoldedPlan } from "./folding.ts";
import type { Guards } from "./guards.ts";
import type { ResultForm } from "./result_form.ts";

/** A plan, and the tensors to run it on. */
type Launch = [replay: Replay, inputs: Tensor[]];

interface Parts {
  readonly guards: Guards;
  readonly form: ResultForm;
  /** For when the results of folding cannot be kept. A function makes it then. */
  readonly whole: Replay | (() => Replay);
  readonly folded: FoldedPlan | undefined;
  /** The inputs that follow the arguments. */
  readonly captured: readonly Tensor[];
  /** The constants that are freed with it, rather than with its guards. */
  readonly own: readonly Tensor[];
}

export class TracedCall {
  readonly guards: Guards;
  readonly #parts: Parts;
  #whole: Replay | undefined;

  constructor(parts: Parts) {
    this.guards = parts.guards.hold();
    this.#parts = parts;
  }

  prepare(tensors: readonly Tensor[]): Launch {
    makeDense("jit", tensors);
    const { folded, whole, captured } = this.#parts, ready = folded?.keptResults();
    if (folded && ready) return [folded.replay, tensors.concat(captured, ready)];
    return [this.#whole ??= typeof whole === "function" ? whole() : whole, tensors.concat(captured)];
  }

  /** Does the planning that its first run would. */
  compile(): void {
    const { folded, whole } = this.#parts;
    if (folded) folded.replay.compile();
    else if (typeof whole !== "function") (this.#whole = whole).compile();
  }

  run(tensors: readonly Tensor[]): unknown {
    this.guards.beforeRun();
    const [replay, inputs] = this.prepare(tensors);
    return this.#parts.form.fill(replay.run(inputs), tensors);
  }

  dispose(): void {
    this.#whole?.dispose();
    this.#parts.folded?.dispose();
    for (const constant of this.#parts.own) constant.dispose();
    this.guards.release();
  }
}
