// The tensors that a model holds: those of its file, and those worked out from them once rather than on each run.

import { copy } from "../../graph/dispatch.ts";
import { detach, relocate } from "../../ops/convert.ts";
import { persistent } from "../../ops/create.ts";
import { sameShape } from "../../tensor/layout.ts";
import { replaceStorage, type Tensor } from "../../tensor/tensor.ts";
import type { Step } from "./graph.ts";
import { Known, type Value } from "./value.ts";

interface Folded {
  readonly sources: readonly Value[];
  readonly compute: () => readonly Tensor[];
  readonly results: readonly Tensor[];
  /** The sum of the sources' versions when the results were computed. */
  version: number;
}

function versionOf(values: readonly Value[]): number {
  return values.reduce((total, value) => total + (value instanceof Known ? 0 : value.version), 0);
}

export class Store {
  readonly #tensors = new Set<Tensor>();
  readonly #uploaded = new Map<Known, Tensor>();
  readonly #slots = new Map<Step, Map<string, Folded>>();
  /** Each after those that it reads. */
  readonly #folded: Folded[] = [];
  /** The running means and variances that each belong to one batch norm alone. */
  readonly statistics: Set<Tensor> = new Set();
  /** The results of steps that read only small constants. */
  readonly constants: Map<Step, { sources: readonly (Value | undefined)[]; results: (Value | undefined)[] }> =
    new Map();

  constructor(public device: string) {}

  add(x: Tensor): Tensor {
    this.#tensors.add(x);
    return x;
  }

  /** Whether it is the same for every input of the model. */
  holds(value: Value): boolean {
    return value instanceof Known ? value.isConstant : this.#tensors.has(value);
  }

  /** A constant on the device. */
  tensor(constant: Known): Tensor {
    const x = this.#uploaded.get(constant) ?? this.add(persistent(() => constant.upload(this.device)));
    this.#uploaded.set(constant, x);
    return x;
  }

  /** `compute` reads only the sources, which the store holds. Undefined if the slot is taken by other sources. */
  fold(step: Step, slot: string, sources: readonly Value[], compute: () => readonly Tensor[]): Tensor[] | undefined {
    const slots = this.#slots.get(step) ?? new Map<string, Folded>();
    let folded = slots.get(slot);
    if (!folded) {
      // Each result is a tensor of its own, even where an op returns its input, so that refreshing can fill it.
      const results = persistent(() => compute().map(detach)).map((x) => this.add(x));
      this.#folded.push(folded = { sources, compute, results, version: versionOf(sources) });
      this.#slots.set(step, slots.set(slot, folded));
    }
    return folded.sources.every((source, i) => source === sources[i]) ? [...folded.results] : undefined;
  }

  /**
   * Computes again whatever rests on a weight that has changed, into the tensors that the plans already read.
   * False if a result has changed its shape, as that of NonZero can: all are then forgotten, and no plan holds.
   */
  refresh(): boolean {
    for (const folded of this.#folded) {
      const version = versionOf(folded.sources);
      if (version === folded.version) continue;
      const fresh = persistent(() => folded.compute().map((x) => copy("run", x)));
      if (!fresh.every((x, i) => sameShape(x.shape, folded.results[i].shape))) {
        for (const x of fresh) x.dispose();
        this.#forgetFolded();
        return false;
      }
      // Not `assign`: a device skips those while anybody's bad index is yet to be reported.
      folded.results.forEach((result, i) => {
        replaceStorage(result, fresh[i]);
        result.version++;
      });
      folded.version = version;
    }
    return true;
  }

  #forgetFolded(): void {
    for (const x of this.#folded.splice(0).flatMap(({ results }) => results)) {
      this.#tensors.delete(x);
      x.dispose();
    }
    this.#slots.clear();
  }

  moveTo(device: string): void {
    for (const x of this.#tensors) persistent(() => relocate(x, device));
    this.device = device;
  }

  dispose(): void {
    for (const x of this.#tensors) x.dispose();
  }
}
