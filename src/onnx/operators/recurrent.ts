// RNN, GRU and LSTM. With the usual activations they are the cells of Gabbro's own layers.

import { unstack } from "../../ops/axes.ts";
import { gruCell, lstmCellWith, type LstmOrder } from "../../ops/cells.ts";
import * as ops from "../../ops/mod.ts";
import { type Activation, plainGruCell, plainLstmCell, plainRnnCell, type Variant } from "../../ops/plain_cells.ts";
import { recur, type Recurrence } from "../../ops/recurrence.ts";
import { swapAxes } from "../../ops/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { type Attribute, flag, float, floats, ignored, oneOf, Refusal, texts } from "../graph/attributes.ts";
import { type AttributesOf, type Call, operator, type Operators } from "../graph/operator.ts";
import { namedActivations } from "./named_activations.ts";

const activationNames: Attribute<string[] | undefined> = (...given) => {
  const names = texts(undefined)(...given), unknown = names?.find((name) => !namedActivations.has(name.toLowerCase()));
  if (unknown !== undefined) throw new Refusal(`with the activation ${unknown}`);
  return names?.map((name) => name.toLowerCase());
};

const shared = {
  direction: oneOf("forward", "reverse", "bidirectional"),
  layout: oneOf(0, 1),
  // The weights give it.
  hidden_size: ignored,
  clip: float(Infinity),
  activations: activationNames,
  activation_alpha: floats([]),
  activation_beta: floats([]),
};

/** One direction's part of a node. */
interface Direction extends Variant, Pick<Recurrence, "kernel" | "bias"> {
  readonly peepholes: Tensor | undefined;
  /** It has the default activations, and neither a clip nor peepholes. */
  readonly isUsual: boolean;
}

/** Stands in for one direction's products with W and with R. */
export interface Products {
  readonly ofInputs: (x: Tensor) => Tensor;
  readonly ofState: (state: Tensor) => Tensor;
}

function runDirections(
  call: Call,
  given: AttributesOf<typeof shared>,
  defaults: readonly string[],
  stepOf: (direction: Direction) => Pick<Recurrence, "cell"> & Partial<Recurrence>,
  products?: readonly Products[],
): Tensor[] {
  const timeFirst = (x: Tensor) => given.layout ? swapAxes(x, 0, 1) : x;
  const x = timeFirst(call.input(0)), { shape: [steps, batch], dtype, device } = x;
  const backwards = { forward: [false], reverse: [true], bidirectional: [false, true] }[given.direction];
  const [, width, hidden] = call.value(2).shape, lengths = call.optional(4)?.reshape([batch, 1]);
  const isLive = lengths?.greater(ops.arange(steps, { device }).reshape([steps, 1, 1]));
  const biases = call.optional(3) ?? ops.zeros([backwards.length, 2 * width], { dtype, device });
  const names = given.activations ?? [...defaults, ...defaults];
  const isUsual = names.every((name, i) => name === defaults[i % defaults.length]) && given.clip === Infinity &&
    !call.has(7);
  const alphas = [...given.activation_alpha], betas = [...given.activation_beta];
  const functions = names.map((name): Activation => {
    const [fn, ...usual] = namedActivations.get(name) ?? call.refuse(name);
    const settings = usual.map((value, i) => [alphas, betas][i].shift() ?? value) as [number, number];
    return (input) => fn(input, ...settings);
  });

  const results = backwards.map((isBackward, direction) => {
    const own = (all: Tensor) => unstack(all)[direction], inTime = (all: Tensor) => isBackward ? all.flip(0) : all;
    const [inputBias, bias] = ops.split(own(biases), [width, width]), kernel = own(call.input(2)).transpose();
    const peepholes = call.has(7) ? own(call.input(7)) : undefined,
      activations = functions.slice(direction * defaults.length);
    const step = stepOf({ kernel, bias, peepholes, activations, clip: given.clip, isUsual });
    const initial = Array.from({ length: step.cell.states }, (_, i) => {
      return call.has(5 + i)
        ? own(timeFirst(call.input(5 + i))).cast("f32")
        : ops.zeros([batch, hidden], { dtype: "f32", device });
    });
    const { ofInputs, ofState: multiply } = products?.[direction] ?? {}, inputKernel = own(call.input(1)).transpose();
    const projected = inTime((ofInputs?.(x) ?? x.matmul(inputKernel)).add(inputBias));
    const projection = { steps: inTime(x), kernel: inputKernel, bias: inputBias };
    const [outputs, ...last] = steps > 0
      ? recur({ projected, projection, kernel, multiply, bias, initial, keep: isLive && inTime(isLive), ...step })
      : [ops.zeros([0, batch, hidden], { dtype, device }), ...initial];
    if (!lengths || !isLive) return [inTime(outputs), ...last];
    // As in onnxruntime, a sequence of no steps ends in zeros, not in its initial state.
    return [ops.where(isLive, inTime(outputs), 0), ...last.map((state) => ops.where(lengths.greater(0), state, 0))];
  });
  const [y, ...states] = results[0].map((_, i) =>
    ops.stack(results.map((each) => each[i].cast(dtype)), i === 0 ? 1 : 0)
  );
  return [given.layout ? y.transpose([2, 0, 1, 3]) : y, ...states.map(timeFirst)];
}

const order: LstmOrder = ["input", "output", "forget", "candidate"];

export const lstmAttributes = { ...shared, input_forget: flag(false) };

export function lstm(call: Call, given: AttributesOf<typeof lstmAttributes>, products?: readonly Products[]): Tensor[] {
  const isCoupled = given.input_forget;
  return runDirections(call, given, ["sigmoid", "tanh", "tanh"], (own) => ({
    cell: own.isUsual && !isCoupled ? lstmCellWith(order) : plainLstmCell({ ...own, order, isCoupled }),
  }), products);
}

export const recurrent: Operators = {
  RNN: operator(shared, (call, given) => runDirections(call, given, ["tanh"], (own) => ({ cell: plainRnnCell(own) }))),
  GRU: operator({ ...shared, linear_before_reset: flag(false) }, (call, given) => {
    return runDirections(call, given, ["sigmoid", "tanh"], (own) => {
      if (given.linear_before_reset) return { cell: own.isUsual ? gruCell : plainGruCell(own) };
      const [hidden] = own.kernel.shape;
      const [kernels, biases] = [own.kernel, own.bias].map((all) => ops.split(all, [2 * hidden, hidden], -1));
      return { cell: plainGruCell(own, { kernel: kernels[1], bias: biases[1] }), kernel: kernels[0], bias: biases[0] };
    });
  }),
  LSTM: operator(lstmAttributes, (call, given) => lstm(call, given)),
};
