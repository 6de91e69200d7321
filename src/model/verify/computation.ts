// One call of a user's code, traced on stand-ins. It runs no kernel, and changes no weight and no random number.

import { backward } from "../../autograd/backward.ts";
import { withGradTape } from "../../autograd/tape.ts";
import { type Graph, Trace } from "../../graph/trace.ts";
import { type AnyLayer, Layer } from "../../nn/layer.ts";
import { listOf, type SymbolicTensor } from "../../nn/symbolic.ts";
import { persistent } from "../../ops/create.ts";
import { arange, zeros } from "../../ops/mod.ts";
import { type Dtype, isFloat } from "../../tensor/dtype.ts";
import type { Shape } from "../../tensor/layout.ts";
import { withModes } from "../../tensor/modes.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { withFixedDraws } from "../rehearsal.ts";

export interface InputSpec {
  readonly shape: Shape;
  readonly dtype: Dtype;
}

export interface Call {
  readonly inputs: readonly InputSpec[];
  readonly device: string;
  readonly withGradients: boolean;
  run(inputs: Tensor[]): Tensor[];
  /** The tensors whose contents a model file restores, by name. It is asked after `run`, which may make some. */
  weights(): Record<string, Tensor>;
}

/** What the computation reads: an input, a weight, or a tensor that the code keeps in some other way. */
export type Source =
  | { readonly role: "input"; readonly tensor: Tensor; readonly position: number }
  | { readonly role: "weight"; readonly tensor: Tensor; readonly name: string }
  | { readonly role: "constant"; readonly tensor: Tensor };

export interface Computation extends Disposable {
  /** Its results are the outputs, their masks, the weights' new contents and the gradients. It assigns nothing. */
  readonly graph: Graph;
  /** One for each of the graph's inputs. */
  readonly sources: readonly Source[];
  /** One for each of the graph's results. */
  readonly labels: readonly string[];
}

export function traceCall(call: Call): Computation {
  const { device } = call, trace = new Trace();
  const inputs = persistent(() => call.inputs.map(({ shape, dtype }) => zeros(shape, { dtype, device })));
  const dispose = () => [...inputs, ...trace.constants].forEach((x) => x.dispose());
  try {
    for (const x of inputs) x.requiresGrad = call.withGradients && isFloat(x.dtype);
    const record = () => withFixedMathRandom(() => trace.record(() => labelledResults(trace, call, inputs)));
    const results = persistent(() => withFixedDraws(() => withModes({ device, dtype: "f32", probing: true }, record)));
    const graph = trace.graph("save", [...results.values()]);
    const names = new Map(Object.entries(call.weights()).map(([name, weight]) => [weight, name]));
    const sources = Array.from(trace.inputs.keys(), (tensor): Source => {
      const position = inputs.indexOf(tensor), name = names.get(tensor);
      if (position >= 0) return { role: "input", tensor, position };
      return name === undefined ? { role: "constant", tensor } : { role: "weight", tensor, name };
    });
    return {
      graph: { ...graph, inputs: graph.inputs.map(({ initial }) => ({ initial, current: initial })) },
      sources,
      labels: Array.from(results, ([label, { dtype, shape }]) => `${label} ${dtype}[${shape}]`),
      [Symbol.dispose]: dispose,
    };
  } catch (error) {
    dispose();
    throw error;
  }
}

/** Code that tosses a coin in JavaScript, as stochastic depth may, must take the same branches at every tracing. */
function withFixedMathRandom<Result>(fn: () => Result): Result {
  const { random } = Math;
  let draws = 0;
  Reflect.set(Math, "random", () => ++draws * 0.6180339887 % 1);
  try {
    return fn();
  } finally {
    Reflect.set(Math, "random", random);
  }
}

function labelledResults(trace: Trace, call: Call, inputs: Tensor[]): Map<string, Tensor> {
  const outputs = call.withGradients ? withGradTape(() => call.run(inputs)) : call.run(inputs);
  const results = new Map(outputs.map((y, i) => [`output ${i}`, y]));
  outputs.forEach((y, i) => y.masks?.forEach(({ real }, k) => results.set(`mask ${i}.${k}`, real)));
  const weights = Object.entries(call.weights());
  for (const [name, weight] of weights) {
    const input = trace.inputs.get(weight);
    if (input && input.current !== input.initial) results.set(`state ${name}`, weight.detach());
  }
  const taped = call.withGradients ? outputs.filter((y) => y.node) : [];
  if (taped.length === 0) return results;
  // A plain sum would give a softmax or a norm no gradient.
  const uneven = ({ size, shape, device }: Tensor) => arange(size, { dtype: "f32", device }).sin().reshape(shape);
  const total = withGradTape(() => taped.map((y) => y.cast("f32").mul(uneven(y)).sum()).reduce((a, b) => a.add(b)));
  const gradients = backward(total);
  for (const [name, x] of [...inputs.map((x, i) => [`input ${i}`, x] as const), ...weights]) {
    const gradient = gradients.get(x);
    if (gradient) results.set(`gradient ${name}`, gradient);
  }
  return results;
}

/** The sizes with which layers were connected, so those that they are known to take. */
export const batch = 3, openSizes = [64, 8, 2048];

export function specsOf(values: readonly SymbolicTensor[], openSize: number): InputSpec[] {
  return values.map(({ shape, dtype }) => ({ shape: [batch, ...shape.map((size) => size ?? openSize)], dtype }));
}

/** One way of applying a layer. With `masked`, the last of the inputs is the mask. */
export interface LayerUse {
  readonly inputs: readonly InputSpec[];
  readonly isList: boolean;
  readonly training: boolean;
  readonly masked: boolean;
}

export function layerCall(layer: AnyLayer, { inputs, isList, training, masked }: LayerUse): Call {
  return {
    inputs,
    device: layer.allWeights()[0]?.device ?? "cpu",
    withGradients: training,
    run(given): Tensor[] {
      const tensors = masked ? given.slice(0, -1) : given;
      const outputs = layer.apply(isList ? tensors : tensors[0], { training, mask: masked ? given.at(-1) : undefined });
      // Not `layer.losses()`: a user's layer may have a member of that name.
      return [...listOf(outputs), ...Layer.prototype.losses.call(layer)];
    },
    weights: () => layer.weights(),
  };
}
