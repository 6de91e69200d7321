// Layers that run another layer, or a function.

import { maskOf, withMask } from "../../ops/mask.ts";
import { kept, marked, sequenceMask } from "../../ops/padding/views.ts";
import { checkArguments, checkSynchronous, isRecord, shapeMismatch, shown } from "../../tensor/arguments.ts";
import { checkTensor, type Tensor } from "../../tensor/tensor.ts";
import { checkLayer, Layer, type LayerOptions } from "../layer.ts";
import { recordFunction, type SavedFunction } from "../saved_op.ts";
import type { Tensors } from "../symbolic.ts";
import { checkLayerOptions, UnaryLayer } from "./builtin.ts";

/** Options of {@linkcode timeDistributed}. */
export interface TimeDistributedOptions extends LayerOptions {
  /** A layer or a model, of one input and one output. */
  layer: Layer | Layer<Tensors>;
}

class TimeDistributed extends UnaryLayer {
  readonly layer: Layer;

  constructor(options: TimeDistributedOptions) {
    super("timeDistributed", options, {});
    this.layer = checkLayer(this.kind, options.layer, "layer") as Layer;
  }

  protected forward(x: Tensor): Tensor {
    if (x.shape.length < 3) {
      throw shapeMismatch(this.name, `the input must have shape [n, steps, ...sample], not ${shown(x.shape)}`);
    }
    const [n, steps, ...sample] = x.shape, real = maskOf(x), first = { axis: 0, inner: 1 };
    const rows = (real ? withMask(x, null) : x).reshape([n * steps, ...sample]);
    // As one long sequence, whose steps no reshape of a sample can take for one of its own axes of size 1.
    if (real) marked(rows, [{ real: kept(real.reshape([1, n * steps])), batch: first, steps: first }]);
    const y = checkTensor(this.name, this.layer.apply(rows), "its layer's output");
    const shape = [n, steps, ...y.shape.slice(1)];
    return real ? marked(withMask(y, null).reshape(shape), [sequenceMask(real)]) : y.reshape(shape);
  }
}

/**
 * Applies one layer to each step of `[n, steps, ...]` as if that were a sample, such as each frame of a video.
 *
 * @example
 * ```ts
 * const layer = gb.layers.conv2d({ filters: 4, kernelSize: 3 });
 * gb.layers.timeDistributed({ layer }).apply(gb.randn([2, 5, 8, 8, 3])); // shape [2, 5, 6, 6, 4]
 * ```
 */
export function timeDistributed(options: TimeDistributedOptions): Layer {
  checkArguments("timeDistributed", arguments, 1);
  return new TimeDistributed(checkLayerOptions("timeDistributed", options, ["layer"]));
}

/** Options of {@linkcode lambda}. */
export interface LambdaOptions<In extends Tensors, Out extends Tensors> extends LayerOptions {
  /** Computes the output with ordinary ops. */
  function: (x: In) => Out;
}

export class Lambda<In extends Tensors, Out extends Tensors> extends Layer<In, Out> {
  readonly #compute: (x: In) => Out;

  constructor(options: LambdaOptions<In, Out>) {
    super("lambda", options);
    this.#compute = options.function;
  }

  protected forward(x: In): Out {
    return this.#compute(x);
  }

  /** Its function in a form that a model file can hold, if there is one. */
  recorded(): SavedFunction | undefined {
    return this.firstInputs && recordFunction(this.#compute, this.firstInputs);
  }
}

/**
 * A function of a tensor, or of a list of them, as a layer with no weights. One that only calls ops on its input is
 * saved as those calls. `loadModel` needs any other in `custom`: under its name, or if it has none, under the layer's.
 *
 * @example
 * ```ts
 * gb.layers.lambda((x) => x.square().sum(-1)).apply(gb.randn([2, 8]));
 * ```
 */
export function lambda<In extends Tensors = Tensor, Out extends Tensors = Tensor>(
  fn: (x: In) => Out,
  options?: LayerOptions,
): Layer<In, Out>;
/** With the function among the options, as in Keras. */
export function lambda<In extends Tensors = Tensor, Out extends Tensors = Tensor>(
  options: LambdaOptions<In, Out>,
): Layer<In, Out>;
export function lambda<In extends Tensors, Out extends Tensors>(
  first: LambdaOptions<In, Out> | ((x: In) => Out),
  rest: LayerOptions = {},
): Layer<In, Out> {
  const kind = "lambda";
  checkArguments(kind, arguments, isRecord(first) ? 1 : 2);
  const options = typeof first === "function"
    ? { ...checkLayerOptions(kind, rest, []), function: first }
    : checkLayerOptions(kind, first, ["function"]);
  const fn = options.function;
  checkSynchronous(kind, fn);
  const isAnonymous = fn.name === "" || fn.name === "function";
  const named = isAnonymous ? Object.defineProperty((x: In) => fn(x), "name", { value: options.name ?? kind }) : fn;
  return new Lambda({ ...options, function: named });
}
