// Gradients as functions of functions.

import { alias, commonDevice, filled, input } from "../graph/dispatch.ts";
import { GabbroError } from "../native/error.ts";
import { filledWith, marked, masksOf } from "../ops/padding/views.ts";
import {
  checkArguments,
  checkSynchronous,
  invalidArgument,
  isRecord,
  refusePromise,
  shapeMismatch,
  shown,
} from "../tensor/arguments.ts";
import { sameShape } from "../tensor/layout.ts";
import { modes, withMode } from "../tensor/modes.ts";
import { isBlocks } from "../tensor/quantized.ts";
import { tidy } from "../tensor/scope.ts";
import { checkFloatTensor, checkTensor, Tensor } from "../tensor/tensor.ts";
import { mapTensors, tensorsIn } from "../tensor/tree.ts";
import { seedFor } from "./backward.ts";
import { type Optionals, Pullback } from "./pullback.ts";

/** What {@linkcode valueAndGrad} gives. */
export interface ValueAndGrad<Input> {
  /** What the function returned. */
  value: Tensor;
  /** In the form of the first argument. */
  grad: Input;
}

/** What {@linkcode vjp} gives. Disposing it frees the tape at once, and leaves `value` alone. */
export interface Vjp<Input, Output> extends Disposable {
  /** What the function returned. */
  value: Output;
  /** From a seed in the form of `value`, the gradient in the form of the input. It may be called many times. */
  pullback(seed: Output): Input;
}

/** A function called with its first argument watched. */
class WatchedCall<Input, Output> {
  readonly pullback: Pullback;
  /** The function's result. Outside a tape its tensors are not taped. */
  readonly value: Output;
  /** The input, with a blank of the same shape for each tensor, since the caller may dispose those. */
  readonly #form: unknown;

  constructor(readonly op: string, x: Input, fn: (x: Input) => Output) {
    const inputs = tensorsIn(op, "the first argument", x);
    if (inputs.length === 0) {
      throw invalidArgument(op, `the first argument must be a tensor, or an array or record of them, not ${shown(x)}`);
    }
    if (inputs.some(isBlocks)) {
      const advice = "pass them as a later argument, or let the function capture them";
      throw new GabbroError(
        "dtype_mismatch",
        `${op}: what it differentiates by holds quantised weights, which take no gradient; ${advice}`,
      );
    }
    for (const each of inputs) checkFloatTensor(op, each, "what it differentiates by");
    this.#form = mapTensors(x, (each) => marked(new Tensor(each, each.dtype, each.device, 0), each.masks));
    this.pullback = new Pullback(op);
    const watched = mapTensors(x, (each) => this.pullback.watch(each)) as Input;
    const result = refusePromise(op, withMode("taping", true, () => fn(watched)));
    this.pullback.hold(tensorsIn(op, "the function's result", result).map((y) => input(op, y)));
    this.value = modes.taping ? result : mapTensors(result, (y) => alias(op, y)) as Output;
    this.#checkUsesArgument(inputs);
  }

  /** Its gradient would be zeros, which is right but never what was meant. */
  #checkUsesArgument(inputs: readonly Tensor[]): void {
    const ignored = inputs.some((x) => x.isParameter) && this.pullback.bypassed(inputs);
    if (!ignored) return;
    this.pullback[Symbol.dispose]();
    const which = `the parameter of shape ${shown(ignored.shape)}`;
    const problem = `the function ignores its first argument, and uses ${which} directly`;
    throw new GabbroError("autograd", `${this.op}: ${problem}; compute with the argument, or use backward()`);
  }

  gradient(seeds: Optionals, keepsTape: boolean): Input {
    const found = this.pullback.pull(seeds, keepsTape).values();
    const zerosLike = ({ shape, dtype, device }: Tensor): Tensor => filled(this.op, shape, 0, dtype, device);
    return mapTensors(this.#form, (blank) => marked(found.next().value ?? zerosLike(blank), blank.masks)) as Input;
  }
}

function differentiate<Input>(op: string, x: Input, fn: (x: Input) => Tensor): ValueAndGrad<Input> {
  const name = "the function's result";
  const call = new WatchedCall(op, x, (watched) => checkFloatTensor(op, fn(watched), name));
  using _tape = call.pullback;
  using seed = seedFor(op, name, call.value);
  return { value: call.value, grad: call.gradient([seed], false) };
}

/**
 * The function that gives the gradient of `fn`, which returns one number, by its first argument: a tensor, or an array
 * or record of them. It nests to any depth. Under a tape, gradients flow through its result to captured parameters.
 *
 * @example
 * ```ts
 * const slope = gb.grad((x) => x.pow(3).sum());
 * slope(gb.tensor([1, 2])); // [3, 12]
 * gb.grad((x) => slope(x).sum())(gb.tensor([1, 2])); // [6, 12]
 * ```
 */
export function grad<Input = Tensor, Rest extends unknown[] = Tensor[]>(
  fn: (x: Input, ...rest: Rest) => Tensor,
): (x: Input, ...rest: Rest) => Input {
  checkArguments("grad", arguments, 1);
  checkSynchronous("grad", fn);
  return (x, ...rest) => differentiate("grad", x, (watched) => fn(watched, ...rest)).grad;
}

/**
 * Like {@linkcode grad}, but it also gives the value of `fn`.
 *
 * @example
 * ```ts
 * const { value, grad } = gb.valueAndGrad((x) => x.square().sum())(gb.tensor([1, 2])); // 5 and [2, 4]
 * ```
 */
export function valueAndGrad<Input = Tensor, Rest extends unknown[] = Tensor[]>(
  fn: (x: Input, ...rest: Rest) => Tensor,
): (x: Input, ...rest: Rest) => ValueAndGrad<Input> {
  checkArguments("valueAndGrad", arguments, 1);
  checkSynchronous("valueAndGrad", fn);
  return (x, ...rest) => differentiate("valueAndGrad", x, (watched) => fn(watched, ...rest));
}

/**
 * Calls `fn` on `x`, and gives its value with a function that multiplies a seed by its Jacobian. The input and the
 * value are each a tensor, or an array or record of them.
 *
 * @example
 * ```ts
 * const { value, pullback } = gb.vjp((x) => x.softmax(), gb.tensor([1, 2]));
 * pullback(gb.tensor([1, 0])); // the first row of the Jacobian
 * pullback(gb.tensor([0, 1])); // the second
 * ```
 */
export function vjp<Input, Output>(fn: (x: Input) => Output, x: Input): Vjp<Input, Output> {
  const op = "vjp";
  checkArguments(op, arguments, 2);
  checkSynchronous(op, fn);
  const call = new WatchedCall(op, x, fn);
  if (tensorsIn(op, "the value", call.value).length === 0) {
    throw invalidArgument(op, `the function must return tensors, not ${shown(call.value)}`);
  }
  let isDisposed = false;
  return {
    value: call.value,
    pullback(seed: Output): Input {
      checkArguments("pullback", arguments, 1);
      if (isDisposed) throw new GabbroError("disposed", "pullback: its vjp has been disposed");
      return tidy(() => call.gradient(seedsFor(call.value, seed), true));
    },
    [Symbol.dispose](): void {
      isDisposed = true;
      call.pullback[Symbol.dispose]();
    },
  };
}

/** The seed of each tensor of the value, found by its place. */
function seedsFor(value: unknown, seed: unknown): Tensor[] {
  const op = "pullback";
  if (value instanceof Tensor) {
    const checked = checkTensor(op, seed, "the seed");
    commonDevice(op, [value, checked]);
    if (sameShape(checked.shape, value.shape)) return [withoutPadding(checked, value)];
    throw shapeMismatch(op, `the seed has shape ${shown(checked.shape)}, but the value ${shown(value.shape)}`);
  }
  if (tensorsIn(op, "the value", value).length === 0) return [];
  if (value instanceof Map && seed instanceof Map) return [...value].flatMap(([key, y]) => seedsFor(y, seed.get(key)));
  if (Array.isArray(value) ? Array.isArray(seed) && seed.length === value.length : isRecord(seed)) {
    return Object.entries(value as object).flatMap(([key, y]) => seedsFor(y, Reflect.get(seed as object, key)));
  }
  throw invalidArgument(op, `the seed must have the form of the value, ${shown(value)}, not ${shown(seed)}`);
}

/** No gradient may come from a value's padding, whatever its seed holds there. */
function withoutPadding(seed: Tensor, value: Tensor): Tensor {
  return withMode("insideOp", true, () => filledWith(seed, 0, masksOf(value)));
}
