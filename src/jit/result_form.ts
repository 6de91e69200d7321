// The result of a traced function with a blank for each tensor, which each run fills in.

import { GabbroError } from "../native/error.ts";
import { kept } from "../ops/padding/views.ts";
import { checkTensor, Tensor } from "../tensor/tensor.ts";
import { mapTensors, reachableTensors } from "../tensor/tree.ts";

export class ResultForm {
  readonly #template: unknown;
  readonly #blanks = new Map<Tensor, number>();
  /** The blanks that stand for the results' padding masks. */
  readonly #blankReals: readonly Tensor[];

  /** Adds the result's tensors to `results`, in the order in which `fill` takes them. */
  constructor(result: unknown, standIns: readonly Tensor[], results: Tensor[]) {
    const blank = (x: Tensor, position: number) => {
      const placeholder = new Tensor(x, x.dtype, x.device, 0);
      this.#blanks.set(placeholder, position);
      return placeholder;
    };
    // A key that is an argument, as in a Map of gradients, stands for the argument of each later call.
    const key = (x: Tensor) => standIns.includes(x) ? blank(x, standIns.indexOf(x)) : x;
    const reals = new Map<Tensor, Tensor>();
    const output = (x: Tensor): Tensor => {
      results.push(checkTensor("jit", x));
      const placeholder = blank(x, results.length - 1);
      placeholder.masks = x.masks?.map((mask) => {
        if (!reals.has(mask.real)) reals.set(mask.real, output(mask.real));
        return { ...mask, real: reals.get(mask.real) as Tensor };
      });
      return placeholder;
    };
    this.#template = mapTensors(result, output, key);
    this.#blankReals = [...reals.values()];
  }

  /** Refuses a tensor of that trace which has no blank. */
  checkComplete(trace: object): void {
    if (![...reachableTensors(this.#template)].some((x) => x.traced?.trace === trace)) return;
    throw new GabbroError(
      "tracing",
      "jit: tensors can be returned in arrays, plain objects and Maps, but not in a class",
    );
  }

  /** `given` are the distinct tensors among the arguments. */
  fill(results: Tensor[], given: readonly Tensor[]): unknown {
    const position = (blank: Tensor) => this.#blanks.get(blank) as number;
    for (const blank of this.#blankReals) {
      using real = results[position(blank)];
      results[position(blank)] = kept(real);
    }
    const filled = (blank: Tensor): Tensor => {
      const result = results[position(blank)];
      result.masks = blank.masks?.map((mask) => ({ ...mask, real: results[position(mask.real)] }));
      return result;
    };
    return mapTensors(this.#template, filled, (key) => given[position(key)] ?? key);
  }
}
