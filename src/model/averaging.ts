// An exponential moving average of the trained weights. Between training passes the model holds the averages, so that
// validation, callbacks, `predict` and `save` all see them, and the weights that training goes on from wait here.

import { relocate } from "../ops/convert.ts";
import { persistent } from "../ops/create.ts";
import { where, zeros } from "../ops/mod.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { WeightState } from "./weight_state.ts";

export class Averaging {
  readonly averages: WeightState = new WeightState((weight) => weight.cast("f32").detach());
  /** Empty during a pass. */
  readonly trained: WeightState = new WeightState((weight) => weight.detach());
  /** 0 until a step has been taken, so that the random weights before it are no part of an average. */
  readonly decay: Tensor = persistent(() => zeros([], { dtype: "f32", device: "cpu" }));
  readonly #fullDecay: number;

  constructor(decay: number) {
    this.#fullDecay = decay;
  }

  /** Within a step, after the update. */
  follow(weights: Iterable<Tensor>, isTaken: Tensor): void {
    const { decay } = this;
    relocate(decay, isTaken.device);
    for (const weight of weights) {
      const average = this.averages.of(weight), now = weight.cast("f32");
      const next = now.add(average.sub(now).mul(decay.to(weight.device)));
      average.assign(where(isTaken.to(weight.device), next, average));
    }
    decay.assign(where(isTaken, this.#fullDecay, decay));
  }

  /** Before a pass. Values that have been set from outside since the last, or frozen, stay and start a new average. */
  restoreTrained(): void {
    persistent(() => {
      for (const weight of this.trained.weights()) {
        const average = this.averages.of(weight), now = weight.detach();
        const goesOn = now.equal(average.cast(now.dtype)).mul(Number(weight.requiresGrad)).cast("bool");
        weight.assign(where(goesOn, this.trained.of(weight), now));
        average.assign(where(goesOn, average, now));
      }
    });
    this.trained.clear();
  }

  /** After a pass. */
  showAverages(): void {
    for (const weight of this.averages.weights()) {
      this.trained.of(weight);
      weight.assign(this.averages.of(weight));
    }
  }

  dispose(): void {
    this.averages.clear();
    this.trained.clear();
    this.decay.dispose();
  }
}
