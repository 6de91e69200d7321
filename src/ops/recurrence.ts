// Runs a cell over time as one taped op. Only what depends on the step before is done step by step: the gradient of
// the recurrent kernel is one product over all the steps, as the input's products are in the layer.

import { recordFused } from "../autograd/fused.ts";
import { type Rule, untaped } from "../autograd/tape.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { unstack } from "./axes.ts";
import { where } from "./binary.ts";
import type { Cell } from "./cells.ts";
import { zeros } from "./create.ts";
import { stack } from "./join.ts";

export interface Recurrence {
  readonly cell: Cell;
  /** The input's products: `[steps, n, gates * units]`. */
  readonly projected: Tensor;
  /** `[units, gates * units]`, in the dtype of `projected`. */
  readonly kernel: Tensor;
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
  if (!backward) return resultsOf(runForward(recurrence));
  const run = untaped(() => runForward(recurrence));
  const outputs = untaped(() => resultsOf(run));
  const kept = [run.outputs, ...run.saved.flat(), ...run.keeps, keep, recurrentScale].filter((x) => x !== undefined);
  const rule: Rule = (gradients) => runBackward(backward, recurrence, run, gradients);
  recordFused(cell.kind, outputs, [projected, kernel, bias, ...initial], kept, rule, (inputs) => {
    const [projected, kernel, bias, ...initial] = inputs as Tensor[];
    return resultsOf(runForward({ cell, projected, kernel, bias, initial, keep, recurrentScale }));
  });
  return outputs;
}

function resultsOf({ outputs, last }: Run): Tensor[] {
  return [outputs.slice([1]), ...last.map((state) => state.reshape(state.shape))];
}

interface Run {
  /** The initial output, then that of each step. */
  readonly outputs: Tensor;
  readonly last: readonly Tensor[];
  readonly saved: readonly Tensor[][];
  /** Empty without a mask. */
  readonly keeps: readonly Tensor[];
}

function scaled(x: Tensor, scale: Tensor | undefined): Tensor {
  return scale ? x.mul(scale) : x;
}

function runForward({ cell, projected, kernel, bias, initial, keep, recurrentScale }: Recurrence): Run {
  const keeps = keep ? unstack(keep) : [];
  const outputs = [initial[0].cast(kernel.dtype)];
  const constants = cell.constants(kernel.shape[0], kernel.device);
  let states = initial;
  const saved = unstack(projected).map((input, t) => {
    const step = cell.forward(input, scaled(outputs[t], recurrentScale).matmul(kernel).add(bias), states, constants);
    states = keep ? step.states.map((state, i) => where(keeps[t], state, states[i])) : step.states;
    outputs.push(states[0].cast(kernel.dtype));
    return step.saved;
  });
  return { outputs: stack(outputs), last: states, saved, keeps };
}

function runBackward(
  backward: Required<Cell>["backward"],
  { kernel, recurrentScale }: Recurrence,
  { outputs, last, saved, keeps }: Run,
  [ofSequence, ...ofLast]: readonly (Tensor | undefined)[],
): (Tensor | undefined)[] {
  const { dtype, device } = kernel;
  const transposed = kernel.transpose();
  const ofOutputs = ofSequence && unstack(ofSequence);
  const ofProjected: Tensor[] = [], ofRecurrent: Tensor[] = [];
  let ofStates = last.map(({ shape }, i) => ofLast[i] ?? zeros(shape, { dtype: "f32", device }));
  for (let t = saved.length - 1; t >= 0; t--) {
    const arriving = ofOutputs ? ofStates.with(0, ofStates[0].add(ofOutputs[t])) : ofStates;
    const keep = keeps.at(t);
    const step = backward(saved[t], keep ? arriving.map((g) => where(keep, g, 0)) : arriving);
    ofProjected[t] = step.ofProjected;
    ofRecurrent[t] = step.ofRecurrent;
    const throughKernel = scaled(step.ofRecurrent.cast(dtype).matmul(transposed), recurrentScale).cast("f32");
    ofStates = arriving.map((g, i) => {
      const direct = step.ofStates[i];
      const own = i > 0 ? direct as Tensor : direct ? throughKernel.add(direct) : throughKernel;
      return keep ? where(keep, own, g) : own;
    });
  }
  const ofProducts = stack(ofRecurrent.map((g) => g.cast(dtype)));
  const rows = (x: Tensor) => x.reshape([x.shape[0] * x.shape[1], x.shape[2]]);
  return [
    ofProjected[0] === ofRecurrent[0] ? ofProducts : stack(ofProjected.map((g) => g.cast(dtype))),
    rows(scaled(outputs.slice([0], [-1]), recurrentScale)).transpose().matmul(rows(ofProducts)),
    rows(ofProducts).cast("f32").sum(0),
    ...ofStates,
  ];
}
