// Runs a cell over time as one taped op. Only what depends on the step before is done step by step: the gradient of
// the recurrent kernel is one product over all the steps, as the input's products are in the layer.

import { recordFused } from "../autograd/fused.ts";
import { isTaped, type Rule, untaped } from "../autograd/tape.ts";
import { map } from "../graph/dispatch.ts";
import { Formula } from "../graph/formula.ts";
import { modes } from "../tensor/modes.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { sliceAxis } from "./axes.ts";
import { where } from "./binary.ts";
import type { Cell } from "./cells.ts";
import { zeros } from "./create.ts";
import { concat } from "./join.ts";
import { repeat, type Step } from "./loop.ts";

export interface Recurrence {
  readonly cell: Cell;
  /** The input's products: `[steps, n, gates * units]`. */
  readonly projected: Tensor;
  /** For export: `projected` is `steps [steps, n, features]` times `kernel`, plus any `bias`. */
  readonly projection?: { readonly steps: Tensor; readonly kernel: Tensor; readonly bias?: Tensor };
  /** `[units, gates * units]`, in the dtype of `projected`. */
  readonly kernel: Tensor;
  /** Stands in for the product of a state with `kernel`, as one on bytes does. Gradients are still those of `kernel`. */
  readonly multiply?: (state: Tensor) => Tensor;
  /** Added to each product with the kernel. */
  readonly bias: Tensor;
  /** f32. */
  readonly initial: readonly Tensor[];
  /** Bools `[steps, n, 1]`. Where one is false, the states pass on unchanged. */
  readonly keep: Tensor | undefined;
  /** Dropout's factors `[n, units]`, in the dtype of `kernel`, for each output on its way into the next step's product. */
  readonly recurrentScale?: Tensor;
}

/** The output at every step, `[steps, n, units]`, then the last states. There is at least one step. */
export function recur(recurrence: Recurrence): Tensor[] {
  const { cell, projected, kernel, bias, initial, keep, recurrentScale } = recurrence, { backward } = cell;
  const inputs = [projected, kernel, bias, ...initial];
  if (!backward || !isTaped(inputs)) {
    const { results } = runForward(recurrence, false);
    modes.exporter?.saw(cell.kind, "recur", [recurrence], results);
    return results;
  }
  const { results, saved } = untaped(() => runForward(recurrence, true));
  const kept = [...saved, keep, recurrentScale].filter((x) => x !== undefined);
  const rule: Rule = (gradients) => runBackward(backward, recurrence, saved, gradients);
  recordFused(cell.kind, results, inputs, kept, rule, (watched) => {
    const [projected, kernel, bias, ...initial] = watched as Tensor[];
    return runForward({ cell, projected, kernel, bias, initial, keep, recurrentScale }, false).results;
  });
  return results;
}

function scaled(x: Tensor, scale: Tensor | undefined): Tensor {
  return scale ? x.mul(scale) : x;
}

/** If it `saves`, it also gives each step's factor of the kernel, and then what the cell's gradient needs. */
function runForward(recurrence: Recurrence, saves: boolean): { results: Tensor[]; saved: Tensor[] } {
  const { cell, projected, kernel, bias, initial, keep, recurrentScale } = recurrence, { dtype } = kernel;
  const constants = cell.constants(kernel.shape[0], kernel.device);
  // A factor that is not the output itself is carried too, so that the kernel which makes the one makes both.
  const withFactor = (states: readonly Tensor[]) =>
    dtype === "f32" && !recurrentScale ? states : [...states, scaled(states[0].cast(dtype), recurrentScale)];
  const step: Step = (carries, [input, keeps]) => {
    const old = carries.slice(0, cell.states), factor = carries[cell.states] ?? old[0];
    const product = recurrence.multiply?.(factor) ?? factor.matmul(kernel);
    const { states, saved } = cell.forward(input, product.add(bias), old, constants);
    const next = states.map((state, i) => keeps ? where(keeps, state, old[i]) : state.cast("f32"));
    const carried = withFactor(next);
    const output = recurrentScale ? next[0].cast(dtype) : carried[cell.states] ?? next[0];
    return [carried, saves ? [output, factor, ...saved] : [output]];
  };
  const [last, [outputs, ...saved]] = repeat(
    cell.kind,
    step,
    withFactor(initial),
    keep ? [projected, keep] : [projected],
  );
  return { results: [outputs, ...last.slice(0, cell.states)], saved };
}

function runBackward(
  backward: Required<Cell>["backward"],
  { cell, kernel, keep, recurrentScale }: Recurrence,
  [factors, ...saved]: readonly Tensor[],
  [ofSequence, ...ofLast]: readonly (Tensor | undefined)[],
): (Tensor | undefined)[] {
  const { dtype, device } = kernel, [, batch, units] = factors.shape, width = kernel.shape[1];
  // A step begins with the product that the one before left open, and so the cell's work is that product's epilogue.
  const ofStatesFrom = ([ofProduct, direct, ...others]: readonly Tensor[]) => [
    scaled(ofProduct.matmul(kernel.transpose()), recurrentScale).cast("f32").add(direct),
    ...others,
  ];
  const step: Step = (carries, entries) => {
    const keeps = keep && entries.pop(), ofOutput = ofSequence && entries.pop(), ofStates = ofStatesFrom(carries);
    const arriving = ofOutput ? ofStates.with(0, ofStates[0].add(ofOutput)) : ofStates;
    const found = backward(entries, arriving);
    const direct = arriving.map((g, i) => {
      return keeps ? where(keeps, found.ofStates[i] ?? 0, g) : found.ofStates[i] ?? map(cell.kind, cleared, [g], "f32");
    });
    const stored = (g: Tensor) => (keeps ? where(keeps, g, 0) : g).cast(dtype);
    const ofLastGate = found.ofLastGate && stored(found.ofLastGate), ofGates = found.ofGates.map(stored);
    // Last, since work that follows a concatenation cannot join the kernels before it.
    const ofProduct = ofGates.length > 1 ? concat(ofGates, 1) : ofGates[0];
    return [[ofProduct, ...direct], ofLastGate ? [ofProduct, ofLastGate] : [ofProduct]];
  };
  const ofEnd = Array.from({ length: cell.states }, (_, i) => {
    return ofLast[i] ?? zeros([batch, units], { dtype: "f32", device });
  });
  const first = [zeros([batch, width], { dtype, device }), ...ofEnd];
  const sequences = [...saved, ofSequence, keep].filter((x) => x !== undefined);
  const [last, [ofProducts, ofLastGates]] = repeat(cell.kind, step, first, sequences, true);
  const [rows, ofRows] = [factors, ofProducts].map((x) => x.reshape([x.shape[0] * x.shape[1], x.shape[2]]));
  return [
    ofLastGates ? concat([sliceAxis(ofProducts, 2, 0, -units), ofLastGates], 2) : ofProducts,
    rows.transpose().matmul(ofRows),
    ofRows.cast("f32").sum(0),
    ...ofStatesFrom(last),
  ];
}

/** Zeros that depend on a tensor, so that the kernel which makes it stores them too. */
const cleared = new Formula((x) => x.isNaN().select(x, 0));
