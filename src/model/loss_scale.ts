// f16 gradients underflow unless the loss is scaled up first. The scale halves when they overflow, and doubles after a
// long run without. All of it is decided on the device.

import type { Gradients } from "../autograd/backward.ts";
import { storedValues, withStoredValues } from "../autograd/rows.ts";
import { withGradTape } from "../autograd/tape.ts";
import { relocate } from "../ops/convert.ts";
import { persistent } from "../ops/create.ts";
import { full, where, zeros } from "../ops/mod.ts";
import type { Tensor } from "../tensor/tensor.ts";

const initialScale = 2 ** 15;
/** Below 1, for gradients that overflow f16 without any scaling. */
const smallestScale = 2 ** -14;
const largestScale = 2 ** 30;
const stepsBeforeGrowth = 2000;

export class LossScale {
  readonly state: { readonly scale: Tensor; readonly goodSteps: Tensor } = persistent(() => ({
    scale: full([], initialScale, { dtype: "f32", device: "cpu" }),
    goodSteps: zeros([], { dtype: "i32", device: "cpu" }),
  }));

  to(device: string): void {
    for (const x of Object.values(this.state)) relocate(x, device);
  }

  /** The true gradients of a taped loss. They are not finite if the scaled ones overflowed. */
  gradients(loss: Tensor, backward: (loss: Tensor) => Gradients): Gradients {
    const { scale } = this.state;
    this.to(loss.device);
    const scaled = backward(withGradTape(() => loss.mul(scale)));
    const unscaled = (gradient: Tensor) => withStoredValues(gradient, storedValues(gradient).cast("f32").div(scale));
    return new Map(Array.from(scaled, ([weight, gradient]) => [weight, unscaled(gradient)]));
  }

  /** One bool: whether a smaller scale is left to try. */
  canShrink(): Tensor {
    return this.state.scale.greater(smallestScale);
  }

  /** Takes two bools: whether the step's gradients were finite, and whether the step counts at all. */
  update(isFinite: Tensor, counts: Tensor): void {
    const { scale, goodSteps } = this.state;
    const run = where(isFinite, goodSteps.add(1), 0), grows = run.greaterEqual(stepsBeforeGrowth);
    const next = scale.mul(where(isFinite, grows.cast("f32").add(1), 0.5)).clamp(smallestScale, largestScale);
    scale.assign(where(counts, next, scale));
    goodSteps.assign(where(counts, where(grows, 0, run), goodSteps));
  }
}
