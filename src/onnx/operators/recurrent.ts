// RNN, GRU and LSTM. The inputs of all steps are one product; the steps are then unrolled.

import * as ops from "../../ops/mod.ts";
import { swapAxes } from "../../ops/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { type Attribute, flag, float, floats, ignored, oneOf, Refusal, texts } from "../graph/attributes.ts";
import { type AttributesOf, type Call, operator, type Operators } from "../graph/operator.ts";
import { elu, hardSigmoid, softsign } from "./activations.ts";
import { unstack } from "./control.ts";

type Activation = (x: Tensor) => Tensor;

/** Each with the defaults of the alpha and beta that it takes. */
const activations = new Map<
  string,
  [(x: Tensor, alpha: number, beta: number) => Tensor, alpha?: number, beta?: number]
>([
  ["relu", [ops.relu]],
  ["tanh", [ops.tanh]],
  ["sigmoid", [ops.sigmoid]],
  ["softsign", [softsign]],
  ["softplus", [ops.softplus]],
  ["affine", [(x, alpha, beta) => x.mul(alpha).add(beta), 1, 0]],
  ["leakyrelu", [ops.leakyRelu, 0.01]],
  ["thresholdedrelu", [(x, alpha) => ops.where(x.greater(alpha), x, 0), 1]],
  ["scaledtanh", [(x, alpha, beta) => ops.tanh(x.mul(beta)).mul(alpha), 1, 1]],
  ["hardsigmoid", [hardSigmoid, 0.2, 0.5]],
  ["elu", [elu, 1]],
]);

const activationNames: Attribute<string[] | undefined> = (...given) => {
  const names = texts(undefined)(...given), unknown = names?.find((name) => !activations.has(name.toLowerCase()));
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
interface Direction {
  /** `[hidden, gates * hidden]`. */
  readonly recurrent: Tensor;
  readonly recurrentBias: Tensor;
  readonly peepholes: Tensor | undefined;
  readonly activations: readonly Activation[];
  /** Bounds the input of a gate. */
  readonly clip: Activation;
}

/** From a step's projected input and the states before it, the states after it. The first is the output. */
type Cell = (input: Tensor, states: Tensor[]) => Tensor[];

function gates(x: Tensor, count: number): Tensor[] {
  return ops.split(x, Array(count).fill(x.shape[x.shape.length - 1] / count), -1);
}

function recur(
  call: Call,
  given: AttributesOf<typeof shared>,
  defaults: readonly string[],
  stateCount: number,
  cellFor: (direction: Direction) => Cell,
): Tensor[] {
  const timeFirst = (x: Tensor) => given.layout ? swapAxes(x, 0, 1) : x;
  const x = timeFirst(call.input(0)), [steps, batch] = x.shape, like = { dtype: x.dtype, device: x.device };
  const backwards = { forward: [false], reverse: [true], bidirectional: [false, true] }[given.direction];
  const [, width, hidden] = call.value(2).shape, lengths = call.optional(4)?.reshape([batch, 1]);
  const biases = call.optional(3) ?? ops.zeros([backwards.length, 2 * width], like);
  const alphas = [...given.activation_alpha], betas = [...given.activation_beta];
  const functions = (given.activations ?? [...defaults, ...defaults]).map((name): Activation => {
    const [fn, ...usual] = activations.get(name) ?? call.refuse(name);
    const [alpha, beta] = usual.map((value, i) => [alphas, betas][i].shift() ?? value) as number[];
    return (input) => fn(input, alpha, beta);
  });

  const results = backwards.map((isBackward, direction) => {
    const own = (all: Tensor) => unstack(call, all)[direction];
    const [inputBias, recurrentBias] = gates(own(biases), 2);
    const cell = cellFor({
      recurrent: call.prepare(`recurrent ${direction}`, [2], (all) => [own(all).transpose()])[0],
      recurrentBias,
      peepholes: call.has(7) ? own(call.input(7)) : undefined,
      activations: functions.slice(direction * defaults.length),
      clip: (input) => given.clip === Infinity ? input : ops.clamp(input, -given.clip, given.clip),
    });
    const inputs = unstack(call, ops.matmul(x, own(call.input(1)).transpose()).add(inputBias)), outputs: Tensor[] = [];
    let states = Array.from({ length: stateCount }, (_, i) => {
      return call.has(5 + i) ? own(timeFirst(call.input(5 + i))) : ops.zeros([batch, hidden], like);
    });
    for (let count = 0; count < steps; count++) {
      const step = isBackward ? steps - 1 - count : count,
        next = cell(inputs[step], states),
        isLive = lengths?.greater(step);
      outputs[step] = isLive ? ops.where(isLive, next[0], 0) : next[0];
      states = isLive ? next.map((state, i) => ops.where(isLive, state, states[i])) : next;
    }
    // As in onnxruntime, a sequence of no steps ends in zeros, not in its initial state.
    const last = lengths ? states.map((state) => ops.where(lengths.greater(0), state, 0)) : states;
    return [steps > 0 ? ops.stack(outputs) : ops.zeros([0, batch, hidden], like), ...last];
  });
  const [y, ...states] = results[0].map((_, i) => ops.stack(results.map((each) => each[i]), i === 0 ? 1 : 0));
  return [given.layout ? y.transpose([2, 0, 1, 3]) : y, ...states.map(timeFirst)];
}

function simpleCell({ recurrent, recurrentBias, activations: [f], clip }: Direction): Cell {
  return (input, [h]) => [f(clip(ops.matmul(h, recurrent).add(recurrentBias).add(input)))];
}

function gruCell({ recurrent, recurrentBias, activations: [f, g], clip }: Direction, isLinearFirst: boolean): Cell {
  const hidden = recurrent.shape[0], parts = (x: Tensor) => ops.split(x, [2 * hidden, hidden], -1);
  const [ofGates, ofCandidate] = parts(recurrent), [gateBias, candidateBias] = parts(recurrentBias);
  return (input, [h]) => {
    const [gateInput, candidateInput] = parts(input);
    const [update, reset] = gates(f(clip(ops.matmul(h, ofGates).add(gateBias).add(gateInput))), 2);
    const carried = isLinearFirst
      ? ops.matmul(h, ofCandidate).add(candidateBias).mul(reset)
      : ops.matmul(reset.mul(h), ofCandidate).add(candidateBias);
    return [ops.sub(1, update).mul(g(clip(carried.add(candidateInput)))).add(update.mul(h))];
  };
}

function lstmCell(
  { recurrent, recurrentBias, peepholes, activations: [f, g, squash], clip }: Direction,
  isCoupled: boolean,
): Cell {
  const peeps = peepholes && gates(peepholes, 3);
  const gate = (sum: Tensor, which: number, c: Tensor) => f(clip(peeps ? sum.add(peeps[which].mul(c)) : sum));
  return (input, [h, c]) => {
    const [enter, leave, forget, candidate] = gates(ops.matmul(h, recurrent).add(recurrentBias).add(input), 4);
    const admitted = gate(enter, 0, c), kept = isCoupled ? ops.sub(1, admitted) : gate(forget, 2, c);
    const next = kept.mul(c).add(admitted.mul(g(clip(candidate))));
    return [gate(leave, 1, next).mul(squash(next)), next];
  };
}

export const recurrent: Operators = {
  RNN: operator(shared, (call, given) => recur(call, given, ["tanh"], 1, simpleCell)),
  GRU: operator({ ...shared, linear_before_reset: flag(false) }, (call, given) => {
    return recur(call, given, ["sigmoid", "tanh"], 1, (direction) => gruCell(direction, given.linear_before_reset));
  }),
  LSTM: operator({ ...shared, input_forget: flag(false) }, (call, given) => {
    return recur(call, given, ["sigmoid", "tanh", "tanh"], 2, (direction) => lstmCell(direction, given.input_forget));
  }),
};
