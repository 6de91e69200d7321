// What all elementwise ops share: promotion, broadcasting, and gradients written as formulas.

import { type InputRule, isTaped, withGradient } from "../autograd/tape.ts";
import { input, map } from "../graph/dispatch.ts";
import { type Expression, Formula } from "../graph/formula.ts";
import { Scalar, type Source } from "../graph/node.ts";
import { invalidArgument, shown } from "../tensor/arguments.ts";
import { defaultDtype } from "../tensor/device.ts";
import { classOf, type Dtype, fitsDtype, isFloat, promote } from "../tensor/dtype.ts";
import { sameShape } from "../tensor/layout.ts";
import { Tensor } from "../tensor/tensor.ts";
import { sumTo } from "./reduction.ts";
import { tapedMap } from "./taped_map.ts";

/** A tensor, or a number that takes the dtype and device of the tensors beside it. */
export type TensorOrNumber = Tensor | number;

/** The gradient of one input, from the upstream gradient `g`, the result `y` and the inputs. */
export type Derivative = (g: Expression, y: Expression, ...inputs: Expression[]) => Expression;

/** A formula with a derivative for each of its first inputs. The tape keeps only what the derivatives read. */
export class Elementwise {
  readonly #forward: Formula;
  readonly #derivatives: readonly Formula[];

  constructor(forward: (...inputs: Expression[]) => Expression, ...derivatives: Derivative[]) {
    this.#forward = new Formula(forward);
    this.#derivatives = derivatives.map((derivative) => new Formula(derivative));
  }

  apply(op: string, sources: readonly Source[], dtype: Dtype): Tensor {
    const y = map(op, this.#forward, sources, dtype);
    if (!isFloat(dtype) || !isTaped(sources)) return y;
    return withGradient(
      op,
      y,
      ...this.#derivatives.map((derivative, i) => rule(op, derivative, sources[i], y, sources)),
    );
  }
}

function rule(op: string, derivative: Formula, of: Source, y: Tensor, sources: readonly Source[]): InputRule {
  const { used, words } = derivative.program([y, y, ...sources], "f32");
  const passesThrough = words[0] === 1 && used[0] === 0;
  const dtype = sameShape(of.shape, y.shape) ? of.dtype : "f32";
  // Stand-ins for what it does not read, so that the closure holds on to none of it.
  const operands = [y, ...sources].map((source, i) => used.includes(i + 1) ? source : new Scalar(0, source.dtype));
  const { shape } = of;
  return {
    of,
    keeps: operands.filter((source) => source instanceof Tensor),
    gradient: gradientOf(op, passesThrough ? undefined : derivative, operands, shape, dtype),
  };
}

function gradientOf(
  op: string,
  derivative: Formula | undefined,
  operands: Source[],
  shape: Tensor["shape"],
  dtype: Dtype,
) {
  return (g: Tensor): Tensor =>
    sumTo(derivative ? tapedMap(op, derivative, [g, ...operands], g.shape, dtype, g.device) : g, shape);
}

export function checkOperand(op: string, value: unknown): TensorOrNumber {
  if (value instanceof Tensor) return input(op, value);
  if (typeof value === "number") return value;
  const found = typeof value === "bigint" ? `the bigint ${value}` : shown(value);
  throw invalidArgument(op, `expected a Tensor or a number, not ${found}`);
}

const category = (dtype: Dtype) => isFloat(dtype) ? 2 : dtype === "bool" ? 0 : 1;

/** PyTorch's rule: a tensor of rank 0, and then a number, only counts if it is of a higher kind than the rest. */
export function resultDtype(op: string, operands: readonly unknown[]): Dtype {
  let shaped: Dtype | undefined, single: Dtype | undefined, plain: Dtype | undefined;
  for (const given of operands) {
    const each = checkOperand(op, given);
    if (typeof each === "number") plain = Number.isInteger(each) ? plain ?? "i32" : defaultDtype();
    else if (each.shape.length > 0) shaped = promote(shaped ?? each.dtype, each.dtype);
    else single = promote(single ?? each.dtype, each.dtype);
  }
  const dtype = shaped && single && category(single) > category(shaped) ? single : shaped ?? single;
  if (!dtype) return defaultDtype();
  return plain && category(plain) > category(dtype) ? plain : dtype;
}

export function floatDtype(dtype: Dtype): Dtype {
  return isFloat(dtype) ? dtype : defaultDtype();
}

/** A number enters in the class that the result is computed in, so it is not rounded to 16 bits first. */
export function asSource(op: string, value: TensorOrNumber, dtype: Dtype): Source {
  if (typeof value !== "number") return value;
  if (!fitsDtype(value, classOf(dtype))) {
    throw invalidArgument(op, `${value} is beyond ${dtype}; cast the tensor to "i64" or "f32"`);
  }
  return new Scalar(value, classOf(dtype));
}

/** Applies an op whose result has the promoted dtype, or with `float`, a float dtype in any case. */
export function promoted(
  op: string,
  definition: Elementwise,
  operands: readonly TensorOrNumber[],
  float = false,
): Tensor {
  const dtype = float ? floatDtype(resultDtype(op, operands)) : resultDtype(op, operands);
  const sources: Source[] = [];
  for (let i = 0; i < operands.length; i++) sources.push(asSource(op, operands[i], dtype));
  return definition.apply(op, sources, dtype);
}
