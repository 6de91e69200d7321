// Any formula as a taped op, with derivatives of every order worked out from its expression.

import { isTaped, withGradient } from "../autograd/tape.ts";
import { derivative } from "../graph/derivative.ts";
import { mapTo } from "../graph/dispatch.ts";
import { Expression, Formula, load } from "../graph/formula.ts";
import { Scalar, type Source } from "../graph/node.ts";
import { limits } from "../native/table.generated.ts";
import { type Dtype, isFloat } from "../tensor/dtype.ts";
import type { Shape } from "../tensor/layout.ts";
import { Tensor } from "../tensor/tensor.ts";
import { sumTo } from "./reduction.ts";

/** `mapTo`, taped. */
export function tapedMap(
  op: string,
  formula: Formula,
  sources: readonly Source[],
  shape: Shape,
  dtype: Dtype,
  device: string,
): Tensor {
  const y = mapTo(op, formula, sources, shape, dtype, device);
  if (!isFloat(dtype) || !isTaped(sources)) return y;
  const { expression, used } = formula.program(sources, dtype);
  const operands = sources.map((source, i) => used.includes(i) ? source : new Scalar(0, source.dtype));
  const keeps = operands.filter((source) => source instanceof Tensor);
  const upstream = load(operands.length, "f32");
  const rules = operands.flatMap((of, i) => {
    const slope = of instanceof Tensor && of.requiresGrad && derivative(expression, i, upstream);
    if (!slope) return [];
    return {
      of,
      keeps,
      gradient: (g: Tensor) => sumTo(evaluate(op, slope, [...operands, g], shape, device), of.shape),
    };
  });
  return withGradient(op, y, ...rules);
}

/** Derivatives grow with their order, so one that is too long for a program is worked out in parts. */
function evaluate(op: string, root: Expression, sources: readonly Source[], shape: Shape, device: string): Tensor {
  const parts = new Map<Expression, Tensor>();
  const valueOf = (expression: Expression): Tensor => {
    const value = parts.get(expression) ?? compute(expression);
    parts.set(expression, value);
    return value;
  };
  const compute = (expression: Expression): Tensor => {
    const { opcode, type, operands, low, high } = expression;
    const whole = new Formula(() => expression);
    const { words: [instructions], used } = whole.program(sources, type);
    // The planner may add a rounding for each load, and two instructions for the store.
    if (instructions + used.length + 2 <= limits.instructions && used.length <= limits.loads) {
      return tapedMap(op, whole, sources, shape, type, device);
    }
    const lastStep = new Formula((...values) => new Expression(opcode, type, values, low, high));
    return tapedMap(op, lastStep, operands.map(valueOf), shape, type, device);
  };
  return valueOf(root);
}
