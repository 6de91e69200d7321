import { alias, commonDevice, input } from "../graph/dispatch.ts";
import { detach } from "../ops/convert.ts";
import { filledWith, masksOf } from "../ops/padding/views.ts";
import { checkArguments, checkList, checkOptions, checkSynchronous, invalidArgument } from "../tensor/arguments.ts";
import { modes, withModes } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import { asStep } from "../tensor/share.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { record, sameAs, untaped } from "./tape.ts";

/** An op and its gradient, both written with other ops. */
export interface CustomOpDefinition<Inputs extends Tensor[]> {
  /** For error messages. */
  name?: string;
  /** Not taped. A parameter that it captures, rather than takes as an input, gets no gradient. */
  forward: (...inputs: Inputs) => Tensor;
  /** A gradient for each input, or undefined for one that has none. Higher derivatives are those of its ops. */
  backward: (upstream: Tensor, inputs: Inputs, output: Tensor) => readonly (Tensor | undefined)[];
}

/**
 * Defines an op with a gradient of its own. It runs on every device, and fuses under `jit`.
 *
 * @example
 * ```ts
 * const roundStraightThrough = gb.customOp({ forward: (x: gb.Tensor) => x.round(), backward: (upstream) => [upstream] });
 * const w = gb.param([0.3, 1.8]);
 * gb.backward(gb.withGradTape(() => roundStraightThrough(w).square().sum())).get(w); // [0, 4]
 * ```
 */
export function customOp<Inputs extends Tensor[]>(
  definition: CustomOpDefinition<Inputs>,
): (...inputs: Inputs) => Tensor {
  checkArguments("customOp", arguments, 1);
  const { name = "customOp", forward, backward } = checkOptions("customOp", definition, [
    "name",
    "forward",
    "backward",
  ]);
  checkSynchronous("customOp", forward);
  checkSynchronous("customOp", backward);
  const apply = (inputs: Inputs): Tensor => {
    for (const x of inputs) input(name, x);
    const output = tidy(() => {
      const result = input(name, untaped(() => forward(...inputs)), "what forward returns");
      return detach(result);
    });
    const { maskUse } = modes;
    record(name, [output], inputs, [...inputs, output], ([upstream]) => {
      // It is the user's code, so its ops follow masks as they did in `forward`.
      const g = sameAs(name, alias(name, upstream as Tensor), upstream as Tensor);
      g.masks = output.masks;
      const returned = withModes({ insideOp: false, maskUse }, () => backward(g, inputs, output));
      const gradients = checkList(name, "what backward returns", returned);
      if (gradients.length !== inputs.length) {
        throw invalidArgument(name, `backward returned ${gradients.length} gradients for ${inputs.length} inputs`);
      }
      gradients.forEach((gradient, i) => commonDevice(name, [inputs[i], gradient]));
      return gradients.map((gradient, i) => gradient && filledWith(gradient, 0, masksOf(inputs[i])));
    });
    return output;
  };
  return (...inputs) => {
    const rehearse = (output: Tensor) => backward(output, inputs, output);
    return asStep("compound", [inputs, rehearse], (given, _rehearse) => apply(given));
  };
}
