// Several batches to one step of the optimizer. Each gradient counts for the samples or real steps that it is the mean
// of, so the step is that of one large batch, however unequal the small ones are.

import type { Gradients } from "../autograd/backward.ts";
import { relocate } from "../ops/convert.ts";
import { persistent } from "../ops/create.ts";
import { zeros } from "../ops/mod.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { WeightState } from "./weight_state.ts";

export class Accumulation {
  /** How many batches the sums hold. */
  batches = 0;
  readonly sums: WeightState = new WeightState(({ shape, device }) => zeros(shape, { dtype: "f32", device }));
  /** The samples or real steps of those batches. */
  readonly count: Tensor = persistent(() => zeros([], { dtype: "f32", device: "cpu" }));

  add(gradients: Gradients, count: Tensor): void {
    relocate(this.count, count.device);
    this.count.assign(this.count.add(count));
    for (const [weight, gradient] of gradients) {
      const sum = this.sums.of(weight);
      sum.assign(sum.add(gradient.cast("f32").mul(count.to(weight.device))));
    }
  }

  /** The mean gradients, and a bool that is false if nothing counted. The sums start again. */
  take(device: string): { gradients: Gradients; hasAny: Tensor } {
    relocate(this.count, device);
    const count = this.count.maximum(1), hasAny = this.count.greater(0);
    const trained = this.sums.weights().filter((weight) => weight.requiresGrad);
    const gradients = new Map(trained.map((weight) => [weight, this.sums.of(weight).div(count.to(weight.device))]));
    this.zero();
    return { gradients, hasAny };
  }

  zero(): void {
    for (const x of [this.count, ...this.sums.weights().map((weight) => this.sums.of(weight))]) {
      x.assign(zeros(x.shape, { dtype: "f32", device: x.device }));
    }
  }

  dispose(): void {
    this.sums.clear();
    this.count.dispose();
  }
}
