// Recurrent cells in ordinary ops, for the variants that the fused ones in cells.ts do not cover. They are also the
// definitions that those are tested against.

import { gradientsThrough } from "../autograd/pullback.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { add, clamp, mul, sub } from "./binary.ts";
import { type Cell, gatesOf, type LstmOrder } from "./cells.ts";
import { split } from "./join.ts";
import { matmul } from "./matmul.ts";

export type Activation = (x: Tensor) => Tensor;

export interface Variant {
  /** Of the gates, then of the candidate, then of an LSTM's memory. */
  readonly activations: readonly Activation[];
  /** Bounds the input of each gate and of the candidate. */
  readonly clip: number;
}

function plainCell(
  kind: string,
  gates: number,
  states: number,
  step: (projected: Tensor, recurrent: Tensor, states: readonly Tensor[]) => Tensor[],
): Cell {
  return {
    kind,
    gates,
    states,
    constants: () => [],
    forward: (...given) => ({ states: step(given[0], given[1], given[2]), saved: [] }),
  };
}

function clipped({ activations, clip }: Variant): Activation[] {
  return activations.map((activation) => (x) => activation(clip === Infinity ? x : clamp(x, -clip, clip)));
}

/** `capturesNothing` says that the activation has no weights, so that its gradient is all that a step's needs. */
export function plainRnnCell(variant: Variant, capturesNothing = true): Cell {
  const [activation] = clipped(variant), kind = "rnn";
  const backward: Cell["backward"] = (saved, ofStates) => {
    const ofSum = gradientsThrough(kind, ([sum]) => [activation(sum as Tensor)], saved, ofStates, [true]);
    return { ofGates: ofSum as Tensor[], ofStates: [undefined] };
  };
  return {
    kind,
    gates: 1,
    states: 1,
    constants: () => [],
    forward(projected, recurrent): ReturnType<Cell["forward"]> {
      const sum = add(recurrent, projected);
      return { states: [activation(sum)], saved: [sum] };
    },
    backward: capturesNothing ? backward : undefined,
  };
}

/**
 * Gates in the order update, reset, candidate. With `resetFirst`, the reset applies before the candidate's product,
 * whose kernel and bias it gives; the recurrence's own are then those of the two gates alone.
 */
export function plainGruCell(variant: Variant, resetFirst?: { kernel: Tensor; bias: Tensor }): Cell {
  const [ofGate, ofCandidate] = clipped(variant);
  return plainCell("gru", 3, 1, (projected, recurrent, [old]) => {
    const inputs = gatesOf(projected, 3), products = gatesOf(recurrent, resetFirst ? 2 : 3);
    const [update, reset] = [0, 1].map((gate) => ofGate(add(products[gate], inputs[gate])));
    const carried = resetFirst
      ? add(matmul(mul(reset, old), resetFirst.kernel), resetFirst.bias)
      : mul(products[2], reset);
    return [add(mul(sub(1, update), ofCandidate(add(carried, inputs[2]))), mul(update, old))];
  });
}

export interface LstmVariant extends Variant {
  readonly order: LstmOrder;
  /** `[3 * units]`: how much the input, output and forget gates see of the memory. */
  readonly peepholes?: Tensor;
  /** It forgets as much as it admits. */
  readonly isCoupled: boolean;
}

export function plainLstmCell(variant: LstmVariant): Cell {
  const { order, peepholes, isCoupled, activations } = variant, [ofGate, ofCandidate] = clipped(variant);
  const peeps = peepholes && split(peepholes, Array(3).fill(peepholes.size / 3));
  const gate = (sum: Tensor, which: number, memory: Tensor) =>
    ofGate(peeps ? add(sum, mul(peeps[which], memory)) : sum);
  return plainCell("lstm", 4, 2, (projected, recurrent, [, memory]) => {
    const sums = gatesOf(add(recurrent, projected), 4), sumOf = (name: LstmOrder[number]) => sums[order.indexOf(name)];
    const admitted = gate(sumOf("input"), 0, memory),
      kept = isCoupled ? sub(1, admitted) : gate(sumOf("forget"), 2, memory);
    const next = add(mul(kept, memory), mul(admitted, ofCandidate(sumOf("candidate"))));
    return [mul(gate(sumOf("output"), 1, next), activations[2](next)), next];
  });
}
