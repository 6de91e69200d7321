// What must still hold, apart from the signature, for the plans of one trace to be used: the state of the tensors that
// it captured or is tied to.

import type { Trace } from "../graph/trace.ts";
import { noteMaskDropped } from "../tensor/mask.ts";
import type { Tensor } from "../tensor/tensor.ts";

/** A tensor that the plan is tied to, as it was then. */
interface TensorGuard {
  readonly tensor: Tensor;
  readonly device: string;
  readonly isParameter: boolean;
  /** Its place among the arguments, unless it was captured. */
  readonly argument: number | undefined;
}

export class Guards {
  /** The trace's inputs after its arguments. */
  readonly captured: Tensor[] = [];
  readonly #tensorGuards: TensorGuard[] = [];
  /** The position of each captured tensor among the inputs. */
  readonly #positions = new Map<Tensor, number>();
  readonly #written = new Set<number>();
  readonly #constants: readonly Tensor[];
  readonly #beforeRun: readonly (() => void)[];
  readonly #dropsMask: boolean;
  #users = 0;

  /** If it `dropsMask`, the layer that calls it must hear of that at each replay. */
  constructor(trace: Trace, dropsMask: boolean) {
    this.#constants = trace.constants;
    this.#beforeRun = trace.beforeRun;
    this.#dropsMask = dropsMask;
    trace.inputs.values().forEach(({ tensor, argument, isPinned, initial, current }, position) => {
      if (isPinned) {
        this.#tensorGuards.push({ tensor, argument, device: tensor.device, isParameter: tensor.isParameter });
      }
      if (initial !== current) this.#written.add(position);
      if (argument !== undefined) return;
      this.#positions.set(tensor, position);
      this.captured.push(tensor);
    });
  }

  /** "other" if it was traced for other tensors as arguments, and "stale" if it can never be used again. */
  fit(tensors: readonly Tensor[]): "fits" | "other" | "stale" {
    for (const { tensor, device, isParameter, argument } of this.#tensorGuards) {
      if (tensor.isDisposed || tensor.deviceId !== device || tensor.isParameter !== isParameter) return "stale";
      if (argument !== undefined && tensors[argument] !== tensor) return "other";
    }
    return "fits";
  }

  /** Whether an argument is also captured, where it matters that the plan sees them as two tensors. */
  hasAlias(tensors: readonly Tensor[]): boolean {
    return tensors.some((x, argument) => {
      const position = this.#positions.get(x);
      return position !== undefined && (x.isParameter || this.#written.has(position) || this.#written.has(argument));
    });
  }

  beforeRun(): void {
    for (const check of this.#beforeRun) check();
    if (this.#dropsMask) noteMaskDropped();
  }

  hold(): this {
    this.#users++;
    return this;
  }

  release(): void {
    if (--this.#users === 0) { for (const constant of this.#constants) constant.dispose(); }
  }
}
