// One step of an LSTM and of a GRU, forward and backward. A step's formulas fuse into one kernel.

import { constant, type Expression, Formula } from "../graph/formula.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { logistic } from "./activations.ts";
import { tensor } from "./create.ts";
import { split } from "./join.ts";
import { tapedMap } from "./taped_map.ts";

/** The states are `[n, units]`, the output first. `projected` and `recurrent` are `[n, gates * units]`. */
export interface Cell {
  readonly kind: string;
  readonly gates: number;
  readonly states: number;
  /** For export, if it is a usual cell: an LSTM's order of gates, or the name of a simple cell's activation. */
  readonly form?: LstmOrder | string;
  /** Tensors that every step needs. */
  constants(units: number, device: string): Tensor[];
  /** From the products of the input and of the last output: the new states, and what `backward` needs. */
  forward(
    projected: Tensor,
    recurrent: Tensor,
    states: readonly Tensor[],
    constants: readonly Tensor[],
  ): { states: Tensor[]; saved: Tensor[] };
  /**
   * From the gradients of the new states. Those of the old ones leave out the path through `recurrent`.
   * Without it, the step is taped.
   */
  backward?(saved: readonly Tensor[], ofStates: readonly Tensor[]): CellGradients;
}

export interface CellGradients {
  /** For each gate of `recurrent`. */
  readonly ofGates: readonly Tensor[];
  /** The gradient of `projected` is that of `recurrent`, but for its last gate if this is given. */
  readonly ofLastGate?: Tensor;
  readonly ofStates: readonly (Tensor | undefined)[];
}

/** A formula as a function of tensors, of which the first has the full shape. Gates are f32 whatever the products' dtype. */
function fused(build: (...operands: Expression[]) => Expression): (...operands: Tensor[]) => Tensor {
  const formula = new Formula(build);
  return (...operands) => tapedMap("recurrence", formula, operands, operands[0].shape, "f32", operands[0].device);
}

export function gatesOf(x: Tensor, count: number): Tensor[] {
  return split(x, Array(count).fill(x.shape[1] / count), 1);
}

const complement = (x: Expression) => constant(1, "f32").sub(x);
const sum = fused((a, b) => a.add(b));
const product = fused((a, b) => a.mul(b));
/** A sigmoid is `(tanh(x / 2) + 1) / 2`, so one formula serves all four gates and can be the product's epilogue. */
const lstmGates = fused((a, b, scale, shift) => a.add(b).mul(scale).tanh().mul(scale).add(shift));
const tanh = fused((x) => x.tanh());
/** The gradient before a sigmoid or a tanh, whose result `y` was multiplied by `factor`. */
const throughSigmoid = fused((g, factor, y) => g.mul(factor).mul(y).mul(complement(y)));
const throughTanh = fused((g, factor, y) => g.mul(factor).mul(complement(y.square())));
const nextMemory = fused((forget, memory, input, candidate) => forget.mul(memory).add(input.mul(candidate)));

export type LstmOrder = readonly ("input" | "forget" | "candidate" | "output")[];

/** As in both Keras and PyTorch. */
const usualOrder: LstmOrder = ["input", "forget", "candidate", "output"];

/** `order` is that of the gates in the weights. */
export function lstmCellWith(order: LstmOrder): Cell {
  const at = order.indexOf("candidate");
  return {
    kind: "lstm",
    gates: 4,
    states: 2,
    form: order,
    constants: (units, device) =>
      [1, 0].map((own) =>
        tensor(new Float32Array(4 * units).fill(0.5).fill(own, at * units, (at + 1) * units), { device })
      ),
    forward(projected, recurrent, [, memory], [scales, shifts]) {
      const gates = gatesOf(lstmGates(recurrent, projected, scales, shifts), 4);
      const [input, forget, candidate, output] = usualOrder.map((name) => gates[order.indexOf(name)]);
      const next = nextMemory(forget, memory, input, candidate);
      const squashed = tanh(next);
      return { states: [product(output, squashed), next], saved: [input, forget, candidate, output, memory, squashed] };
    },
    backward([input, forget, candidate, output, memory, squashed], [ofOutput, ofNext]) {
      const ofMemory = sum(throughTanh(ofOutput, output, squashed), ofNext);
      const ofOld = product(ofMemory, forget);
      const ofEach = {
        input: throughSigmoid(ofMemory, candidate, input),
        forget: throughSigmoid(ofMemory, memory, forget),
        candidate: throughTanh(ofMemory, input, candidate),
        output: throughSigmoid(ofOutput, squashed, output),
      };
      return { ofGates: order.map((name) => ofEach[name]), ofStates: [undefined, ofOld] };
    },
  };
}

export const lstmCell: Cell = lstmCellWith(usualOrder);

const gate = fused((a, b) => logistic(a.add(b)));
const resetCandidate = fused((projected, reset, recurrent) => projected.add(reset.mul(recurrent)).tanh());
const blend = fused((update, old, candidate) => update.mul(old).add(complement(update).mul(candidate)));
const beforeCandidate = fused((g, update, candidate) => g.mul(complement(update)).mul(complement(candidate.square())));
const beforeUpdate = fused((g, update, old, candidate) =>
  g.mul(old.sub(candidate)).mul(update).mul(complement(update))
);

/** Gates in Keras's order: update, reset, candidate. The reset applies after the product, as in both. */
export const gruCell: Cell = {
  kind: "gru",
  gates: 3,
  states: 1,
  constants: () => [],
  forward(projected, recurrent, [old]) {
    const [xUpdate, xReset, xCandidate] = gatesOf(projected, 3), [hUpdate, hReset, hCandidate] = gatesOf(recurrent, 3);
    const update = gate(xUpdate, hUpdate), reset = gate(xReset, hReset);
    const candidate = resetCandidate(xCandidate, reset, hCandidate);
    return { states: [blend(update, old, candidate)], saved: [update, reset, candidate, hCandidate, old] };
  },
  backward([update, reset, candidate, hCandidate, old], [g]) {
    const ofCandidate = beforeCandidate(g, update, candidate);
    const ofUpdate = beforeUpdate(g, update, old, candidate), ofReset = throughSigmoid(ofCandidate, hCandidate, reset);
    const ofGates = [ofUpdate, ofReset, product(ofCandidate, reset)];
    return { ofGates, ofLastGate: ofCandidate, ofStates: [product(g, update)] };
  },
};
