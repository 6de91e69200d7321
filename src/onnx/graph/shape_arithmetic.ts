// Exporters compute each shape with a chain of nodes, which runs again for every new size. The commonest of those are
// worked out here in plain JavaScript, for a tenth of the cost of their operators. Any other case is left to those.

import type { Step } from "./graph.ts";
import { Known, type Value } from "./value.ts";

/** Two amounts of padding for each axis. */
export const longestShapeList = 16;

type Attributes = { axis?: number; axes?: number[]; starts?: number[]; to?: string; value?: Known };

/** Its inputs are lists or single numbers. Undefined if it does not apply. */
type Rule = (inputs: readonly Known[], attributes: Attributes) => Known | undefined;

const entries = (x: Known) => x.contents as BigInt64Array;
const isInteger = ({ dtype }: Known) => dtype === "i64";
const isOnlyAxis = (axes: ArrayLike<number | bigint> | undefined) =>
  axes?.length === 1 && (Number(axes[0]) === 0 || Number(axes[0]) === -1);

/** The shape of a list, or of a number, that all broadcast to. */
function commonShape(inputs: readonly Known[]): readonly number[] | undefined {
  let { shape } = inputs[0];
  for (const { shape: own } of inputs) {
    if (shape.length === 0 || (shape[0] === 1 && own.length > 0)) shape = own;
    else if (own.length > 0 && own[0] !== 1 && own[0] !== shape[0]) return undefined;
  }
  return shape;
}

const entry = (x: Known, i: number) => entries(x)[x.contents.length === 1 ? 0 : i];

function pointwise(count: number, dtype: "i64" | "bool", fn: (inputs: readonly Known[], i: number) => unknown): Rule {
  return (inputs) => {
    const shape = inputs.length === count && inputs.slice(-2).every(isInteger) ? commonShape(inputs) : undefined;
    if (!shape) return undefined;
    const contents = new (dtype === "i64" ? BigInt64Array : Uint8Array)(shape[0] ?? 1);
    for (let i = 0; i < contents.length; i++) contents[i] = fn(inputs, i) as never;
    return new Known(shape, dtype, contents);
  };
}

const binary = (dtype: "i64" | "bool", fn: (a: bigint, b: bigint) => bigint | boolean) =>
  pointwise(2, dtype, ([a, b], i) => fn(entry(a, i), entry(b, i)));
const divided = binary("i64", (a, b) => a / b);
const selected = pointwise(3, "i64", ([test, a, b], i) => entry(entry(test, i) ? a : b, i));

const rules: Readonly<Record<string, Rule>> = {
  Add: binary("i64", (a, b) => a + b),
  Sub: binary("i64", (a, b) => a - b),
  Mul: binary("i64", (a, b) => a * b),
  Div: (inputs, attributes) => entries(inputs[1]).every((by) => by > 0n) ? divided(inputs, attributes) : undefined,
  Equal: binary("bool", (a, b) => a === b),
  Where: (inputs, attributes) => inputs[0].dtype === "bool" ? selected(inputs, attributes) : undefined,
  Cast: ([x], { to }) => isInteger(x) && to === "i64" ? x : undefined,
  Gather([x, indices], { axis = 0 }) {
    if (!isInteger(x) || !isInteger(indices) || x.shape.length !== 1 || !isOnlyAxis([axis])) return undefined;
    if (entries(indices).some((index) => index < -x.size || index >= x.size)) return undefined;
    return new Known(indices.shape, "i64", entries(indices).map((index) => entries(x).at(Number(index)) as bigint));
  },
  Slice([x, starts, ends, axes, steps], given) {
    if (given.starts || !isInteger(x) || x.shape.length !== 1 || starts.size !== 1 || ends.size !== 1) return undefined;
    if ((axes && !isOnlyAxis(axes.contents)) || (steps && (steps.size !== 1 || entry(steps, 0) !== 1n))) {
      return undefined;
    }
    const part = entries(x).slice(Number(entry(starts, 0)), Number(entry(ends, 0)));
    return new Known([part.length], "i64", part);
  },
  Concat(parts, { axis = 0 }) {
    if (!isOnlyAxis([axis]) || !parts.every((part) => isInteger(part) && part.shape.length === 1)) return undefined;
    const joined = new BigInt64Array(parts.reduce((length, { size }) => length + size, 0));
    parts.reduce((start, part) => (joined.set(entries(part), start), start + part.size), 0);
    return new Known([joined.length], "i64", joined);
  },
  Unsqueeze([x, axes], given) {
    const fits = x.shape.length === 0 && isOnlyAxis(given.axes ?? axes?.contents);
    return fits ? new Known([1], x.dtype, x.contents) : undefined;
  },
  Squeeze([x, axes], given) {
    const fits = x.shape[0] === 1 && isOnlyAxis(given.axes ?? axes?.contents ?? [0]);
    return fits ? new Known([], x.dtype, x.contents) : undefined;
  },
  Reshape([x, shape]) {
    const fits = x.size > 0 && shape.size === 1 && [-1, x.size].includes(Number(shape.contents[0]));
    return fits ? new Known([x.size], x.dtype, x.contents) : undefined;
  },
  ConstantOfShape([shape], { value }) {
    const length = Number(shape.contents[0]);
    if (!value || !isInteger(value) || shape.size !== 1 || !(length >= 0 && length <= longestShapeList)) {
      return undefined;
    }
    return new Known([length], "i64", new BigInt64Array(length).fill(entry(value, 0)));
  },
};

const leastInputs: Readonly<Record<string, number>> = { Div: 2, Gather: 2, Slice: 3, Reshape: 2 };

/** The result of a step on short lists of integers, if there is a rule for it. */
export function shapeArithmetic(step: Step, values: readonly (Value | undefined)[]): Known | undefined {
  const { type, operator, outputs, attributes } = step;
  if (!Object.hasOwn(rules, type) || operator.isPattern || outputs.length !== 1) return undefined;
  const isShort = (x: Value | undefined): x is Known =>
    x instanceof Known && x.shape.length <= 1 && x.size <= longestShapeList && (isInteger(x) || x.dtype === "bool");
  if (values.length < (leastInputs[type] ?? 1) || !values.every(isShort)) return undefined;
  const result = rules[type](values, attributes);
  return result && new Known(result.shape, result.dtype, result.contents, values.every((x) => x.isConstant));
}
