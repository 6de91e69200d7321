// What a conformance case is, and the seeded inputs that both sides are given.

import { backward } from "../autograd/backward.ts";
import { withGradTape } from "../autograd/tape.ts";
import { Formula, position } from "../graph/formula.ts";
import { mapTo } from "../graph/dispatch.ts";
import { add, cast, mul, sum, tensor } from "../ops/mod.ts";
import { type Dtype, isFloat } from "../tensor/dtype.ts";
import { type Shape, sizeOf } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";

export interface Input {
  readonly shape: Shape;
  readonly dtype: Dtype;
  /** One element, from uniform numbers in (0, 1) and its position. */
  readonly draw: (next: () => number, index: number) => number;
}

export interface Case {
  /**
   * It ends in `_as_f16` or `_as_bf16` if, and only if, results or intermediates are rounded to 16 bits, and in
   * `_quantized` if it has a product with quantised weights.
   */
  readonly name: string;
  readonly inputs: readonly Input[];
  /** Traced once. Every tensor that it returns is compared. */
  readonly run: (...inputs: Tensor[]) => Tensor | readonly Tensor[];
  /** NaN and infinities are then allowed, in the same places on both sides. */
  readonly expectsNonFinite?: boolean;
}

export function normal(shape: Shape, dtype: Dtype = "f32"): Input {
  return { shape, dtype, draw: (next) => Math.sqrt(-2 * Math.log(next())) * Math.cos(2 * Math.PI * next()) };
}

export function uniform(shape: Shape, low: number, high: number, dtype: Dtype = "f32"): Input {
  return { shape, dtype, draw: (next) => low + (high - low) * next() };
}

/** From `low` up to, but not including, `high`. */
export function integers(shape: Shape, low: number, high: number, dtype: Dtype = "i32"): Input {
  return { shape, dtype, draw: (next) => Math.floor(low + (high - low) * next()) };
}

/** The values over and over, so that each meets every vector lane and the tail. */
export function repeating(shape: Shape, values: readonly number[], dtype: Dtype = "f32"): Input {
  return { shape, dtype, draw: (_, index) => values[index % values.length] };
}

/** A case that compares what `run` returns. */
export function forward(name: string, inputs: readonly Input[], run: Case["run"]): Case {
  return { name, inputs, run };
}

/** Uneven, so that a gradient sent to the wrong place shows; and exact in every float dtype. */
const upstream = new Formula(() => position.mul(40503).xor(position.div(7)).and(63).to("f32").sub(24).div(32));

/** A case that compares what `run` returns, and the gradient of that for every float input. */
export function withBackward(name: string, inputs: readonly Input[], run: Case["run"]): Case {
  return forward(name, inputs, (...tensors) => {
    const parameters = tensors.filter(({ dtype }) => isFloat(dtype));
    for (const parameter of parameters) parameter.requiresGrad = true;
    const [loss, ...results] = withGradTape(() => {
      const outputs = [run(...tensors)].flat();
      const terms = outputs.filter((y) => y.requiresGrad)
        .map((y) => sum(mul(cast(y, "f32"), mapTo(name, upstream, [], y.shape, "f32", y.device))));
      return [terms.reduce((total, term) => add(total, term)), ...outputs];
    });
    return [...results, ...backward(loss).values()];
  });
}

/** Uniform numbers in (0, 1) that depend on the text alone. They leave the user's random stream as it is. */
export function seededUniform(text: string): () => number {
  let state = [...text].reduce((hash, character) => Math.imul(hash ^ character.charCodeAt(0), 16777619), 2166136261);
  return () => {
    state = state + 0x9e3779b9 | 0;
    const mixed = Math.imul(state ^ state >>> 16, 0x85ebca6b);
    const again = Math.imul(mixed ^ mixed >>> 13, 0xc2b2ae35);
    return (((again ^ again >>> 16) >>> 0) + 0.5) / 2 ** 32;
  };
}

/** On the CPU. */
export function drawInputs({ name, inputs }: Pick<Case, "name" | "inputs">): Tensor[] {
  const next = seededUniform(name);
  return inputs.map(({ shape, dtype, draw }) => {
    const values = isFloat(dtype) ? new Float32Array(sizeOf(shape)) : new Float64Array(sizeOf(shape));
    for (let index = 0; index < values.length; index++) values[index] = draw(next, index);
    return tensor(values, { shape, dtype, device: "cpu" });
  });
}
