import { relocate } from "../ops/convert.ts";
import { persistent } from "../ops/create.ts";
import { invalidArgument, shown } from "../tensor/arguments.ts";
import { sameShape } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";

/** For each of some weights, a tensor of its shape that follows it between devices and into a model file. */
export class WeightState {
  readonly #tensors = new Map<Tensor, Tensor>();

  /** `first` gives what a weight's tensor starts as. */
  constructor(readonly first: (weight: Tensor) => Tensor) {}

  /** Made at first use, which may be in a trace. */
  of(weight: Tensor): Tensor {
    const x = this.#tensors.get(weight) ?? persistent(() => this.first(weight));
    this.#tensors.set(weight, x);
    relocate(x, weight.device);
    return x;
  }

  /** The live weights that have one. */
  weights(): Tensor[] {
    return [...this.#tensors.keys()].filter((weight) => !weight.isDisposed);
  }

  saved(weights: Record<string, Tensor>): Record<string, Tensor> {
    return Object.fromEntries(
      Object.entries(weights).flatMap(([name, x]) => this.#tensors.has(x) ? [[name, this.of(x)]] : []),
    );
  }

  load(weights: Record<string, Tensor>, saved: Record<string, Tensor>): void {
    for (const [name, contents] of Object.entries(saved)) {
      if (!Object.hasOwn(weights, name) || !sameShape(weights[name].shape, contents.shape)) {
        throw invalidArgument("training", `the state of ${shown(name)} fits no weight`);
      }
      this.of(weights[name]).assign(contents);
    }
  }

  /** `load`, after which the weights that `saved` leaves out have none. */
  replace(weights: Record<string, Tensor>, saved: Record<string, Tensor>): void {
    for (const [name, weight] of Object.entries(weights)) {
      if (Object.hasOwn(saved, name)) continue;
      this.#tensors.get(weight)?.dispose();
      this.#tensors.delete(weight);
    }
    this.load(weights, saved);
  }

  clear(): void {
    for (const x of this.#tensors.values()) x.dispose();
    this.#tensors.clear();
  }
}
