// f16 gradients underflow unless the loss is scaled up first. The scale halves when they overflow, and doubles after a
// long run without. All of it is decided on the device.

import { backward, type Gradients } from "../autograd/backward.ts";
import { withGradTape } from "../autograd/tape.ts";
import { relocate } from "../ops/convert.ts";
import { persistent } from "../ops/create.ts";
import { full, where, zeros } from "../ops/mod.ts";
import { allFinite } from "../optim/gradients.ts";
import type { Tensor } from "../tensor/tensor.ts";

const initialScale = 2 ** 15;
const largestScale = 2 ** 30;
const stepsBeforeGrowth = 2000;

export class LossScale {
  readonly state: { readonly scale: Tensor; readonly goodSteps: Tensor } = persistent(() => ({
    scale: full([], initialScale, { dtype: "f32", device: "cpu" }),
    goodSteps: zeros([], { dtype: "i32", device: "cpu" }),
  }));

  /** The true gradients of a taped loss, and a bool that is false if they overflowed. */
  gradients(loss: Tensor): [Gradients, Tensor] {
    const { scale, goodSteps } = this.state;
    for (const x of [scale, goodSteps]) relocate(x, loss.device);
    const scaled = backward(withGradTape(() => loss.mul(scale)));
    const gradients = new Map(Array.from(scaled, ([weight, gradient]) => [weight, gradient.cast("f32").div(scale)]));
    const isFinite = allFinite([...gradients.values()]);
    const run = where(isFinite, goodSteps.add(1), 0), grows = run.greaterEqual(stepsBeforeGrowth);
    scale.assign(scale.mul(where(isFinite, grows.cast("f32").add(1), 0.5)).clamp(1, largestScale));
    goodSteps.assign(where(grows, 0, run));
    return [gradients, isFinite];
  }
}
