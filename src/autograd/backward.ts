import { filled, input } from "../graph/dispatch.ts";
import { GabbroError } from "../native/error.ts";
import { checkArguments, shapeMismatch, shown } from "../tensor/arguments.ts";
import { Tensor } from "../tensor/tensor.ts";
import { backpropagate, type Target } from "./backpropagation.ts";
import { edgeTo } from "./tape.ts";

/** A gradient for each parameter, with its shape, dtype and device. */
export type Gradients = Map<Tensor, Tensor>;

/**
 * The gradient of a one-element loss for every parameter that it depends on. The gradients are fresh each
 * time, so there is nothing to zero. It frees what the tape kept, and so works once for each loss. Called under a tape,
 * it frees nothing, and its results have gradients of their own.
 *
 * @example
 * ```ts
 * const w = gb.param([[0.5], [-1]]);
 * const loss = gb.withGradTape(() => gb.mse(gb.tensor([[1, 2]]).matmul(w), gb.tensor([[1]])));
 * for (const [parameter, gradient] of gb.backward(loss)) console.log(parameter.shape, gradient.toArray());
 * ```
 */
export function backward(loss: Tensor): Gradients {
  checkArguments("backward", arguments, 1);
  return gradientsOf(loss);
}

/** `backward`, for only the `wanted` parameters if some are given. No work is done for any other. */
export function gradientsOf(loss: Tensor, wanted?: ReadonlySet<Tensor>): Gradients {
  const op = "backward";
  using seed = seedFor(op, "the loss", loss);
  if (!loss.node) {
    throw new GabbroError(
      "autograd",
      `${op}: the loss was not taped; compute it inside withGradTape() or minimize(), from a layer or a param()`,
    );
  }
  const isWanted = (target: Target): boolean =>
    target instanceof Tensor && target.requiresGrad && (!wanted || wanted.has(target));
  return backpropagate(op, [edgeTo(loss)], [seed], { isWanted, since: 0, keepsTape: false }) as Gradients;
}

/** The gradient of a one-element tensor by itself. */
export function seedFor(op: string, name: string, value: Tensor): Tensor {
  if (input(op, value, name).size === 1) return filled(op, value.shape, 1, value.dtype, value.device);
  throw shapeMismatch(op, `${name} has shape ${shown(value.shape)}; reduce it with mean() or sum()`);
}
