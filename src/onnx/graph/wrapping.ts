// INT16, UINT16 and UINT32 are held in wider dtypes, so a result that leaves their range is brought back round.

import { mod } from "../../ops/remainder.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { typeName } from "../file/tensors.ts";
import type { Operator } from "./operator.ts";

const ranges: Partial<Record<string, readonly [least: number, count: number]>> = {
  INT16: [-(2 ** 15), 2 ** 16],
  UINT16: [0, 2 ** 16],
  UINT32: [0, 2 ** 32],
};

const overflowing = /^(Add|Sub|Mul|Div|Neg|Abs|Pow|Bit.*|Cast.*|MatMul|Gemm|Einsum|Reduce.*|Cum.*|Scatter.*)$/;

/** The operator of a node whose result has that element type in the file. */
export function wrappingRound(type: string, operator: Operator, elementType = 0): Operator {
  const range = ranges[typeName(elementType)];
  if (!range || !overflowing.test(type)) return operator;
  const [least, count] = range;
  return { ...operator, run: (...given) => mod((operator.run(...given) as Tensor).sub(least), count).add(least) };
}
