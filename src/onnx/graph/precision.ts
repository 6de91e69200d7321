// Exporters spell out norms and variances in f16, where a square of 256 already overflows. So an f16 value that only
// further arithmetic reads stays in f32, as it does on onnxruntime's CPU. Fusion stores few of those.

import { castInOrder } from "../../ops/storage_order.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { Values } from "./evaluate.ts";
import type { Step } from "./graph.ts";
import { described, kindOf } from "./kinds.ts";
import { Call, type Operator } from "./operator.ts";

const arithmetic = new Set([
  ...["Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Reciprocal", "Neg", "Abs", "Exp", "Log", "Relu"],
  ...["Sum", "Mean", "Max", "Min", "Clip", "Where", "AveragePool", "GlobalAveragePool"],
  ...["ReduceSum", "ReduceMean", "ReduceMax", "ReduceL1", "ReduceL2", "ReduceSumSquare"],
]);
export const views: ReadonlySet<string> = new Set([
  "Identity",
  "Reshape",
  "Flatten",
  "Squeeze",
  "Unsqueeze",
  "Expand",
  "Transpose",
]);

const floats: readonly unknown[] = ["f16", "f32"];

/** The largest float input becomes f32, and promotes the others. */
class WideCall extends Call {
  override input(input: number): Tensor {
    const x = super.input(input);
    const isLargest = this.values.every((other) => !other || other.dtype === "bool" || other.size <= x.size);
    return x.dtype === "f16" && (isLargest || input === 0) ? castInOrder(x, "f32") : x;
  }
}

export function withWideArithmetic(steps: readonly Step[], outputs: readonly string[]): Step[] {
  const needRounding = new Set(outputs);
  for (const { type, inputs, outputs, attributes, operator } of steps.toReversed()) {
    const takesF32 = arithmetic.has(type) || operator.isFree || (type === "Cast" && floats.includes(attributes.to)) ||
      (views.has(type) && !needRounding.has(outputs[0]));
    if (!takesF32) inputs.forEach((name) => needRounding.add(name));
  }
  /** The values that have turned out to be f16 in the file, and are f32 here. Dtypes are known only in a run. */
  const widened = new Set<string>();
  const totals = new Set(steps.filter(({ type }) => type.startsWith("Reduce")).map(({ outputs }) => outputs[0]));

  /** A step that runs as `wide` where `isWide` says so. Its result is then f32 if it `staysWide`. */
  function widening(step: Step, staysWide: boolean, isWide: (values: Values) => boolean, wide: Operator["run"]): Step {
    const { operator, outputs: [output] } = step;
    const decide = (values: Values): boolean => {
      const decision = isWide(values);
      if (decision && staysWide) widened.add(output);
      return decision;
    };
    const run = described(
      (call: Call, given: never) => (decide(call.values) ? wide : operator.run)(call, given),
      (values) => `${kindOf(step, values)} ${decide(values) && (staysWide ? "wide" : "rounded")}`,
    );
    return { ...step, operator: { ...operator, run } };
  }

  return steps.map((step) => {
    const { type, inputs, outputs: [output], attributes, operator } = step, staysWide = !needRounding.has(output);
    if (type === "Cast" && attributes.to === "f16" && staysWide) {
      // Exporters sum in f32 and cast back, and also cast values to the dtype that they have. Neither means to round.
      const isWide = ([x]: Values) => widened.has(inputs[0]) || (totals.has(inputs[0]) && x?.dtype === "f32");
      return widening(step, true, isWide, (call) => call.input(0));
    }
    if (!arithmetic.has(type) && !views.has(type)) return step;
    const isWide = (values: Values) =>
      (staysWide && arithmetic.has(type) && values[type === "Where" ? 1 : 0]?.dtype === "f16") ||
      inputs.slice(0, type === "Pow" ? 1 : undefined).some((name) => widened.has(name));
    return widening(step, staysWide, isWide, (call, given) => {
      const y = operator.run(new WideCall(call.step, call.values, call.evaluation), given) as Tensor;
      return staysWide ? y : castInOrder(y, "f16");
    });
  });
}
