// The gradient of a function by its arguments, whether or not they are parameters.

import { alias, input } from "../graph/dispatch.ts";
import { modes, withMode } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { backpropagate, nodesBehind, type Target } from "./backpropagation.ts";
import { type Edge, edgeTo, TapeNode, tapePosition } from "./tape.ts";

export type Optionals = readonly (Tensor | undefined)[];

/** One taped call of a function. */
export class Pullback {
  readonly #since = tapePosition();
  /** A node for each watched input. The pass stops at them, so a gradient around this one is not mixed up with it. */
  readonly #inputs: TapeNode[] = [];
  #outputs: readonly (Edge | undefined)[] = [];

  constructor(readonly op: string) {}

  /** A tensor to pass in place of a float input. Under a tape, a gradient flows on through it to the input. */
  watch(x: Tensor): Tensor {
    const watched = alias(this.op, input(this.op, x));
    const node = new TapeNode(this.op, [modes.taping ? edgeTo(x) : undefined], [], (gradients) => gradients);
    node.own([watched]);
    this.#inputs.push(node);
    return watched;
  }

  /** Keeps the tape of the function's outputs, until it is disposed. */
  hold(outputs: Optionals): void {
    this.#outputs = outputs.map(edgeTo);
    for (const node of this.#outputNodes()) node.holders++;
  }

  /** From a seed for each output, the gradient of each watched input that they depend on. */
  pull(seeds: Optionals, keepsTape: boolean): Optionals {
    const wanted = new Set<Target>(this.#inputs);
    const goal = { isWanted: (target: Target) => wanted.has(target), since: this.#since, keepsTape };
    const gradients = backpropagate(this.op, this.#outputs, seeds, goal);
    return this.#inputs.map((node) => gradients.get(node));
  }

  /** One of the tensors that were watched, given in that order, which the outputs depend on only directly. */
  bypassed(inputs: readonly Tensor[]): Tensor | undefined {
    const nodes = new Set(nodesBehind(this.#outputs, this.#since));
    const used = new Set(inputs.filter((_, i) => nodes.has(this.#inputs[i])));
    const captured = new Set([...nodes].flatMap(({ edges }) => edges.map((edge) => edge?.to)));
    return inputs.find((x) => captured.has(x) && !used.has(x));
  }

  #outputNodes(): TapeNode[] {
    return this.#outputs.map((edge) => edge?.to).filter((to) => to instanceof TapeNode);
  }

  [Symbol.dispose](): void {
    for (const node of this.#outputNodes()) node.release();
    this.#outputs = [];
  }
}

/** Calls `fn`, and gives the gradient of each `needed` input from a seed for each output. */
export function gradientsThrough(
  op: string,
  fn: (inputs: Optionals) => Optionals,
  inputs: Optionals,
  seeds: Optionals,
  needed: readonly boolean[],
): Optionals {
  return tidy(() => {
    using pullback = new Pullback(op);
    const watched = inputs.map((x, i) => x && needed[i] ? pullback.watch(x) : x);
    pullback.hold(withMode("taping", true, () => fn(watched)));
    const gradients = pullback.pull(seeds, false).values();
    return inputs.map((x, i) => x && needed[i] ? gradients.next().value : undefined);
  });
}
